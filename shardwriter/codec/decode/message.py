"""The `tf.train.Example` message, declared here so that protobuf can parse it without TensorFlow."""

from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pb2

from shardwriter.compat.protobuf import message_class

# A record's lists by name. Each has a `bytes_list`, a `float_list` or an `int64_list`, and that has a `value`.
Lists = Mapping[str, Any]


def _declare() -> Any:
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    one_list = file.message_type.add(name="Feature", oneof_decl=[{"name": "kind"}])
    for number, kind in enumerate(("bytes", "float", "int64"), 1):
        values = {"name": "value", "number": 1, "label": field.LABEL_REPEATED, "type": f"TYPE_{kind.upper()}"}
        file.message_type.add(name=f"List{number}", field=[values])
        one_list.field.add(name=f"{kind}_list", number=number, type_name=f".List{number}", oneof_index=0)
    pair = [
        {"name": "key", "number": 1, "type": "TYPE_STRING"},
        {"name": "value", "number": 2, "type_name": ".Feature"},
    ]
    file.message_type.add(
        name="Features",
        nested_type=[{"name": "FeatureEntry", "field": pair, "options": {"map_entry": True}}],
        field=[{"name": "feature", "number": 1, "label": field.LABEL_REPEATED, "type_name": ".Features.FeatureEntry"}],
    )
    file.message_type.add(name="Example", field=[{"name": "features", "number": 1, "type_name": ".Features"}])
    return message_class(file, "Example")


_parse = _declare().FromString


def parse_lists(record: bytes | memoryview) -> Lists:
    lists: Lists = _parse(record).features.feature
    return lists
