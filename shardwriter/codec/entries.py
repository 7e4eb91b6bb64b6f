"""A record taken apart into its stored fields and put together again, without decoding their values."""

from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pb2

from shardwriter.codec.varints import varint
from shardwriter.compat.protobuf import message_class


def _declare() -> Any:
    """Declare `tf.train.SequenceExample`, with each field's values left as bytes.

    A `tf.train.Example` is its first half.
    """
    repeated = descriptor_pb2.FieldDescriptorProto.LABEL_REPEATED
    file = descriptor_pb2.FileDescriptorProto(name="entries.proto", syntax="proto3")
    pair = [{"name": "key", "number": 1, "type": "TYPE_STRING"}, {"name": "value", "number": 2, "type": "TYPE_BYTES"}]
    file.message_type.add(
        name="Fields",
        nested_type=[{"name": "ByNameEntry", "field": pair, "options": {"map_entry": True}}],
        field=[{"name": "by_name", "number": 1, "label": repeated, "type_name": ".Fields.ByNameEntry"}],
    )
    halves = [
        {"name": "fields", "number": 1, "type_name": ".Fields"},
        {"name": "feature_lists", "number": 2, "type": "TYPE_BYTES"},
    ]
    file.message_type.add(name="Record", field=halves)
    return message_class(file, "Record")


_parse = _declare().FromString


def split_record(record: bytes | memoryview) -> dict[str, bytes]:
    """Each field's serialized `tf.train.Feature`, by name."""
    return dict(_parse(record).fields.by_name)


def is_sequence_example(record: bytes | memoryview) -> bool:
    return bool(_parse(record).feature_lists)


def join_record(entries: Mapping[str, bytes]) -> bytes:
    """Make a record of these fields, in order of name, as the encoder writes them."""
    parts = []
    for name, values in sorted(entries.items()):
        key = name.encode()
        head = b"\x0a%b%b\x12%b" % (varint(len(key)), key, varint(len(values)))
        parts += [b"\x0a", varint(len(head) + len(values)), head, values]
    return b"".join([b"\x0a", varint(sum(map(len, parts))), *parts])


def int64_entry(numbers: list[int]) -> bytes:
    packed = b"".join(varint(number % 2**64) for number in numbers)
    values = b"\x0a" + varint(len(packed)) + packed if packed else b""
    return b"\x1a" + varint(len(values)) + values
