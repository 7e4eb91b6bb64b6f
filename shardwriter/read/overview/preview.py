"""Features and values as short lines of text."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardwriter.codec.decode.example import compile_decoder
from shardwriter.codec.decode.media import open_image
from shardwriter.codec.schema import Feature, Group, Leaf, Repeated, child_path, leaves
from shardwriter.read.type_names import label_name
from shardwriter.units import format_size

_TEXT_LENGTH = 160
_ITEMS = 6


@dataclass(frozen=True)
class Field:
    """One leaf of one example."""

    path: str
    leaf: Leaf
    nested: bool
    items: list[Any]  # One value, or those of all its sequences in a row. Images and audio files stay bytes.
    error: str = ""


def _as_columns(feature: Feature, path: str, wanted: str) -> Feature | None:
    """The tree with one leaf left, and its `Dataset`s as plain sequences."""
    if isinstance(feature, Leaf):
        return feature if path == wanted else None
    if isinstance(feature, Repeated):
        item = _as_columns(feature.item, path, wanted)
        return item and Repeated(item, feature.length)
    for name, child in feature.children.items():
        if kept := _as_columns(child, child_path(path, name), wanted):
            return Group({name: kept})
    return None


def read_fields(features: Feature, record: bytes | memoryview) -> Iterator[Field]:
    """Leaf by leaf, so that one which doesn't decode hides no other."""
    for path, leaf, lengths in leaves(features):
        node = _as_columns(features, "", path)
        assert node
        try:
            value = compile_decoder(node, decode=leaf.encoding in ("bytes", "zlib"))(record)
        except Exception as error:
            yield Field(path, leaf, False, [], str(error))
            continue
        while not isinstance(node, Leaf):
            if isinstance(node, Group):
                ((name, node),) = node.children.items()
                value = value[name]
            else:
                node = node.item
        items = [value]
        if leaf.kind != "custom":
            for _ in lengths:
                items = [item for row in items for item in row]
        yield Field(path, leaf, bool(lengths), items)


def describe(field: Field) -> str:
    if field.error:
        return f"(doesn't decode: {field.error})"
    if not field.nested:
        return _item(field.leaf, field.items[0])
    simple = field.leaf.kind == "label" or (field.leaf.kind == "tensor" and not field.leaf.shape)
    shown = [_item(field.leaf, item) for item in field.items[: _ITEMS if simple else 1]]
    more = len(field.items) - len(shown)
    return f"[{', '.join(shown)}{f', and {more:,} more' if more else ''}]"


def _item(leaf: Leaf, value: Any) -> str:
    if leaf.kind == "label":
        return label_name(leaf, int(value))
    if leaf.kind == "image":
        try:
            image = open_image(value)
        except Exception:
            return f"(no readable image, {format_size(len(value))})"
        return f"{image.format} {image.width} x {image.height}, {format_size(len(value))}"
    if leaf.encoding == "file":
        return f"audio file, {format_size(len(value))}"
    return _value(value)


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name}: {_value(each)}" for name, each in value.items())
    if isinstance(value, np.ndarray):
        values = ", ".join(map(_value, value.flat[:_ITEMS]))
        return f"[{values}]" if value.ndim == 1 and value.size <= _ITEMS else f"shape {value.shape}: {values}, ..."
    if isinstance(value, bytes):
        try:
            text = value.decode()
        except UnicodeDecodeError:
            return f"{format_size(len(value))} of binary data"
        return f'"{text}"' if len(text) <= _TEXT_LENGTH else f'"{text[:_TEXT_LENGTH]}..." ({len(text):,} characters)'
    return str(value)
