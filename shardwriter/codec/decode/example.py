"""Compile a feature tree into one function from a record to an example."""

import functools
import itertools
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwriter.codec.decode import media
from shardwriter.codec.decode.message import Lists, parse_lists
from shardwriter.codec.decode.stored import Getter, any_list, stored_getter
from shardwriter.codec.schema import Feature, Group, Leaf, Repeated, Shape, child_path, is_within, numpy_dtype
from shardwriter.errors import UsageError

_BYTES = np.dtype(object)


def compile_decoder(feature: Feature, *, decode: bool = True) -> Callable[[bytes | memoryview], Any]:
    """Return a function from a record to an example.

    Without `decode`, images, audio files and packed tensors stay the bytes that are stored.
    """
    get = feature_getter(feature, "", (), decode)
    return lambda record: get(parse_lists(record))


def feature_getter(feature: Feature, path: str, lengths: Shape, decode: bool) -> Getter:
    if isinstance(feature, Group):
        getters = [
            (name, feature_getter(each, child_path(path, name), lengths, decode))
            for name, each in feature.children.items()
        ]
        return lambda lists: {name: get(lists) for name, get in getters}
    if isinstance(feature, Repeated):
        get_columns = feature_getter(feature.item, path, (*lengths, feature.length), decode)
        return (lambda lists: as_steps(get_columns(lists), len(lengths) + 1)) if feature.as_steps else get_columns
    if feature.kind == "custom":
        return functools.partial(_custom_values, path)
    if feature.encoding != "none":
        return _encoded_getter(feature, path, lengths, decode)
    if decode and len(lengths) < 2 and (lengths + feature.shape).count(None) > 1:
        raise UsageError(
            f"{path} is a sequence of tensors of open size, which TFDS stores without their sizes. "
            "Leave it out with fields=, or read its values flat with decode=False."
        )
    return stored_getter(path, numpy_dtype(feature.dtype), feature.shape, lengths, feature.optional)


def as_steps(columns: Any, depth: int) -> Any:
    """A dict of lists as a list of dicts, `depth` levels down."""
    items = columns
    if isinstance(columns, dict):
        rows = zip(*(as_steps(column, 1) for column in columns.values()), strict=True)
        items = map(dict, map(zip, itertools.repeat(list(columns)), rows))
    return list(items) if depth == 1 else [as_steps(item, depth - 1) for item in items]


def _custom_values(path: str, lists: Lists) -> Any:
    if path in lists:
        return any_list(lists[path])
    names = sorted(name for name in lists if not path or is_within(name, path))
    return {name.removeprefix(f"{path}/"): any_list(lists[name]) for name in names}


def value_decoder(leaf: Leaf) -> Callable[..., Any]:
    """Return a function that decodes one image, audio file or packed tensor, from its bytes and any stored shape."""
    dtype = numpy_dtype(leaf.dtype)
    sizes = tuple(-1 if size is None else size for size in leaf.shape)
    open_sizes = (None, 0) if leaf.kind == "image" else (None,)

    def decode_one(content: bytes, shape: Any = sizes) -> Any:
        if leaf.encoding == "file":
            array = (media.decode_image if leaf.kind == "image" else media.decode_audio)(content, dtype, leaf.shape)
        else:
            content = zlib.decompress(content) if leaf.encoding == "zlib" else content
            array = np.frombuffer(content, dtype).reshape(shape).copy()
        if any(size != found and size not in open_sizes for size, found in zip(leaf.shape, array.shape, strict=True)):
            raise ValueError(f"its shape is {array.shape}, not {leaf.shape}")
        return array[()]

    return decode_one


def nested_decoder(leaf: Leaf) -> Callable[..., Any]:
    """Return `value_decoder`'s function, with a first argument that says how many sequences lie around the values."""
    decode_one, dtype = value_decoder(leaf), numpy_dtype(leaf.dtype)

    def decode_nested(depth: int, *stored: Any) -> Any:
        if depth == 0:
            return decode_one(*stored)
        items = [decode_nested(depth - 1, *item) for item in zip(*stored, strict=True)]
        return stack(items, dtype, leaf.shape) if depth == 1 else items

    return decode_nested


def _encoded_getter(leaf: Leaf, path: str, lengths: Shape, decode: bool) -> Getter:
    if leaf.encoding != "file" and leaf.shape.count(None) > 1:
        parts = {
            "value": stored_getter(f"{path}/value", _BYTES, (), lengths),
            "shape": stored_getter(f"{path}/shape", np.dtype(np.int32), (len(leaf.shape),), lengths),
        }
    else:
        parts = {"value": stored_getter(path, _BYTES, (), lengths)}
    if not decode:
        return parts["value"] if len(parts) == 1 else lambda lists: {name: get(lists) for name, get in parts.items()}
    decode_nested = nested_decoder(leaf)

    def get(lists: Lists) -> Any:
        stored = [part(lists) for part in parts.values()]
        try:
            return decode_nested(len(lengths), *stored)
        except (OSError, SyntaxError, ValueError, zlib.error) as error:  # Pillow raises the first three.
            raise ValueError(f"{path}: {error}") from error

    return get


def stack(items: list[NDArray[Any]], dtype: np.dtype[Any], shape: Shape) -> Any:
    """One array where the items' shapes agree, and otherwise the list."""
    if not items:
        return np.empty((0, *(size or 0 for size in shape)), dtype)
    return np.stack(items) if len({item.shape for item in items}) == 1 else items
