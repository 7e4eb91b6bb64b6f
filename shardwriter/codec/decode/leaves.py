"""One leaf's column, from the lists that the core has parsed for a whole batch."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardwriter.codec.columns import BYTES_LIST, FLOAT_LIST, INT64_LIST
from shardwriter.codec.decode.batch import Ragged, cut
from shardwriter.codec.decode.example import value_decoder
from shardwriter.codec.decode.stored import sentinel
from shardwriter.codec.schema import Leaf, Shape, numpy_dtype, row_lengths_name, values_name
from shardwriter.codec.slices import starts_of
from shardwriter.format import frames
from shardwriter.format.frames import Offsets


class Unusual(Exception):
    """A value is absent, say. Protobuf's parser and the row's getter know what that means."""


class ParsedLists(NamedTuple):
    """One field of all records: the values end to end, and how many each record has."""

    values: bytearray
    counts: Offsets
    present: int  # how many records have the field, be it empty
    records: frames.Bytes  # which the values of a list of byte strings are spans of
    large: list[bytes] | None = None  # in place of those, each record's one string

    def flat(self, dtype: np.dtype[Any]) -> NDArray[Any]:
        if dtype.kind == "O":
            strings = self._strings()
            return np.fromiter(strings, object, len(strings))
        return np.frombuffer(self.values, np.int64 if dtype.kind in "biu" else np.float32).astype(dtype, copy=False)

    def single_bytes(self) -> list[bytes]:
        self._require_one_each()
        return self._strings()

    def memory(self, dtype: np.dtype[Any]) -> tuple[NDArray[Any], Offsets]:
        """Where each record's one byte string is an array's memory: the values, and how many each record has."""
        self._require_one_each()
        if self.large:
            data: frames.Bytes = bytearray().join(self.large)  # The arrays must be writable.
            sizes = np.fromiter(map(len, self.large), np.int64, len(self.large))
        else:
            starts, ends = self._spans()
            data, sizes = frames.gather(self.records, starts, ends), ends - starts
        return np.frombuffer(data, dtype), _divided(sizes, dtype.itemsize)

    def _require_one_each(self) -> None:
        if (self.counts != 1).any():
            raise Unusual

    def _spans(self) -> tuple[Offsets, Offsets]:
        spans = np.frombuffer(self.values, np.int64)
        return spans[::2], spans[1::2]

    def _strings(self) -> list[bytes]:
        return self.large or frames.split(self.records, *self._spans())


class LeafReader(NamedTuple):
    tags: dict[str, int]  # of the lists that it needs, by name
    read: Callable[..., Any]  # is given them in that order


def leaf_reader(path: str, leaf: Leaf, lengths: Shape, decode: bool) -> LeafReader | None:
    """Return what makes a leaf's column, or None for a leaf that is read row by row.

    Those are lists of files or of packed tensors, and tensors with an open size other than the first.
    """
    shape, dtype = lengths + leaf.shape, numpy_dtype(leaf.dtype)
    only_length_open = None not in shape[1:] and 0 not in shape
    if leaf.kind == "custom":
        return None
    if leaf.encoding == "none":
        tag = BYTES_LIST if dtype.kind == "O" else INT64_LIST if dtype.kind in "biu" else FLOAT_LIST
        if len(lengths) < 2:
            return LeafReader({path: tag}, functools.partial(_tensors, leaf, shape)) if only_length_open else None
        levels = {row_lengths_name(path, level): INT64_LIST for level in range(len(lengths) - 1)}
        tags = {values_name(path, len(lengths)): tag} | levels
        return LeafReader(tags, functools.partial(_nested_lists, leaf)) if all(leaf.shape) else None
    if lengths or (leaf.encoding != "file" and shape.count(None) > 1):
        return None
    if not decode:
        return LeafReader({path: BYTES_LIST}, ParsedLists.single_bytes)
    if leaf.encoding == "bytes" and only_length_open:
        return LeafReader({path: BYTES_LIST}, functools.partial(_packed_tensors, dtype, shape))
    decode_value = value_decoder(leaf)
    return LeafReader({path: BYTES_LIST}, lambda lists: list(map(decode_value, lists.single_bytes())))


def _tensors(leaf: Leaf, shape: Any, lists: ParsedLists) -> Any:
    dtype = numpy_dtype(leaf.dtype)
    if leaf.optional and None not in shape and lists.present < len(lists.counts):
        has_values = lists.counts > 0
        if has_values.sum() != lists.present:
            raise Unusual
        column = np.full((len(has_values), *shape), sentinel(dtype), dtype)
        column[has_values] = _shaped(lists.flat(dtype), lists.counts[has_values], shape)
    elif dtype.kind == "O" and not shape:
        return lists.single_bytes()
    else:
        column = _shaped(lists.flat(dtype), lists.counts, shape)
    return list(column) if dtype.kind == "O" else column  # A batch stacks only numbers.


def _packed_tensors(dtype: np.dtype[Any], shape: Shape, lists: ParsedLists) -> Any:
    return _shaped(*lists.memory(dtype), shape)


def _nested_lists(leaf: Leaf, values: ParsedLists, *levels: ParsedLists) -> list[Any]:
    """For a leaf within several sequences. `levels` hold the lengths of all but the outermost, from the outside in."""
    innermost = _shaped(values.flat(numpy_dtype(leaf.dtype)), values.counts, (None, *leaf.shape))
    items, bounds = innermost.values, innermost.bounds  # The bounds are of each record's items.
    for level in reversed(levels):
        lengths = level.flat(np.dtype(np.int64))
        starts, wider_bounds = starts_of(lengths), starts_of(level.counts)
        if ((lengths < 0) | (lengths > len(items))).any() or (starts[wider_bounds] != bounds).any():
            raise Unusual
        items, bounds = cut(items, starts), wider_bounds
    return cut(items, bounds)


def _shaped(values: NDArray[Any], counts: Offsets, shape: Any) -> Any:
    if None in shape:
        return Ragged(values.reshape(-1, *shape[1:]), starts_of(_divided(counts, math.prod(shape[1:]))))
    if (counts != math.prod(shape)).any():
        raise Unusual
    return values.reshape(len(counts), *shape)


def _divided(counts: Offsets, size: int) -> Offsets:
    wholes, spare = np.divmod(counts, size)
    if spare.any():
        raise Unusual
    return wholes
