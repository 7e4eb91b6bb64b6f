"""One stored field's values for a whole batch, in wire form, and the records made of such columns."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from shardwriter import native
from shardwriter.codec.faults import BadExample, Faults
from shardwriter.codec.schema import row_lengths_name, values_name
from shardwriter.codec.slices import Buffer, Slices, Starts, starts_of
from shardwriter.codec.varints import pack_varints, varint
from shardwriter.format.frames import Frames
from shardwriter.format.references import LARGE_RECORD, SMALLEST_REFERENCE, Spliced, splice

__all__ = ["MAX_RECORD_BYTES", "TOO_BIG", "Buffer", "Column", "join_records", "numbers", "starts_of", "strings"]

MAX_RECORD_BYTES = 2**31 - 1
TOO_BIG = "The record would be over 2 GiB, the most that TensorFlow reads. Cut the example into smaller ones."

Shape = tuple[int, ...]
Piece = Buffer | Spliced

# The tags of tf.train.Feature's three lists, and of fields 1 and 2 of any message.
BYTES_LIST, FLOAT_LIST, INT64_LIST = 0x0A, 0x12, 0x1A
_FIRST, _SECOND = 0x0A, 0x12
_NUMBERS_A_PIECE = 1 << 18
_NO_ITEMS = np.zeros(1, np.int64)


@dataclass
class Values:
    """The pieces of a batch's lists. Each is a byte string, or for a list of numbers some packed numbers."""

    tag: int
    pieces: Sequence[Piece]
    starts: Starts  # of each item's pieces

    def grouped(self, starts: Starts) -> "Values":
        return Values(self.tag, self.pieces, self.starts[starts])


def strings(pieces: Sequence[Piece], starts: Starts | None = None) -> Values:
    """Make the values of a list of byte strings. Without `starts`, each string is an item."""
    return Values(BYTES_LIST, pieces, np.arange(len(pieces) + 1) if starts is None else starts)


def numbers(values: NDArray[Any], starts: Starts | None = None) -> Values:
    """Make the values of a list of numbers. Without `starts`, each value is an item."""
    if starts is None:
        starts = np.arange(len(values) + 1)
    return Values(_tag_of(values), Slices(*_packed(values, starts)), np.arange(len(starts)))


def large_numbers(tensors: Sequence[NDArray[Any]]) -> Values:
    """Each of the flat `tensors` is an item. They are packed piece by piece, which spares copying them whole."""
    firsts = [range(0, len(tensor), _NUMBERS_A_PIECE) for tensor in tensors]
    slices = (tensor[at : at + _NUMBERS_A_PIECE] for tensor, ats in zip(tensors, firsts, strict=True) for at in ats)
    pieces = [_packed(each, _NO_ITEMS)[0] for each in slices]
    return Values(_tag_of(tensors[0]), pieces, starts_of(list(map(len, firsts))))


def _tag_of(values: NDArray[Any]) -> int:
    return FLOAT_LIST if values.dtype.kind == "f" else INT64_LIST


def _packed(values: NDArray[Any], starts: Starts) -> tuple[Buffer, Starts]:
    if values.dtype.kind != "f":
        return pack_varints(values, starts)
    with np.errstate(all="ignore"):
        return np.ascontiguousarray(values, "<f4").view(np.uint8).data, starts * 4


@dataclass
class Column:
    """An item is an example or, until `grouped` is called, an element of a sequence."""

    name: str
    values: Values
    absent: Sequence[int] = ()  # Items in which an optional tensor is None.
    shapes: Sequence[Shape | None] | None = None  # Of each item's tensors, if the spec leaves a dimension open.
    counts: Starts | None = None  # Each item's length, if it is a sequence.
    row_lengths: list[Values] = field(default_factory=list)  # The lengths of sequences within it, outermost first.

    def grouped(self, starts: Starts, faults: Faults) -> "Column":
        """The column in which each run of items has become one sequence."""
        row_lengths = self.row_lengths if self.counts is None else [numbers(self.counts), *self.row_lengths]
        return Column(
            self.name,
            self.values.grouped(starts),
            shapes=self._shared_shapes(starts, faults),
            counts=np.diff(starts),
            row_lengths=[lengths.grouped(starts) for lengths in row_lengths],
        )

    def _shared_shapes(self, starts: Starts, faults: Faults) -> list[Shape | None] | None:
        if self.shapes is None:
            return None
        shared = []
        for item, (start, end) in enumerate(pairwise(starts.tolist())):
            found = sorted({shape for shape in self.shapes[start:end] if shape is not None})
            if len(found) > 1:
                reason = (
                    f"The sequence mixes shapes {found[0]} and {found[1]}. "
                    "Pad them, or declare a Sequence for the dimension that varies."
                )
                faults.setdefault(item, BadExample(self.name, reason))
            shared.append(found[0] if found else None)
        return shared

    def entries(self) -> list[tuple[str, Values]]:
        if not self.row_lengths:
            return [(self.name, self.values)]
        lengths = [(row_lengths_name(self.name, level), rows) for level, rows in enumerate(self.row_lengths)]
        return [(values_name(self.name, len(lengths) + 1), self.values), *lengths]


def join_records(columns: list[Column], count: int, faults: Faults) -> Sequence[bytes | Spliced]:
    """A tf.train.Example for each of `count` items, but for those in `faults`, to which this may add."""
    entries: list[_Entry] = []
    for column in columns:
        _refuse_shapeless(column, faults)
        entries += [_Entry(name.encode(), values, column.absent) for name, values in column.entries()]
    entries.sort(key=lambda entry: entry.name)
    if not (native.is_available and _are_small(entries, count)):
        return _join_one_by_one(entries, count, faults)
    records = Frames(*native.core.join_columns(count, [_for_core(entry, count) for entry in entries]))
    return [record for item, record in enumerate(records) if item not in faults] if faults else records


class _Entry(NamedTuple):
    name: bytes
    values: Values
    absent: Sequence[int]


def _are_small(entries: list[_Entry], count: int) -> bool:
    """Large pieces are better left where they lie, and a reference to a file must stay one."""
    total = 0
    for entry in entries:
        pieces = entry.values.pieces
        if not isinstance(pieces, Slices) and Spliced in map(type, pieces):
            return False
        total += len(pieces.data) if isinstance(pieces, Slices) else sum(map(len, pieces))
    return total < min(SMALLEST_REFERENCE * count, 4 * LARGE_RECORD)


def _for_core(entry: _Entry, count: int) -> tuple[Any, ...]:
    pieces, absent = (
        Slices.of(cast(Sequence[Buffer], entry.values.pieces)),
        np.zeros(count if entry.absent else 0, bool),
    )
    absent[list(entry.absent)] = True
    return entry.name, entry.values.tag, pieces.data, pieces.offsets, entry.values.starts, absent


def _join_one_by_one(entries: list[_Entry], count: int, faults: Faults) -> list[bytes | Spliced]:
    fields: list[list[Piece]] = [[] for _ in range(count)]
    for name, values, absent in entries:
        key, left_out = _field(_FIRST, [name]), {*absent, *faults}
        for item, (start, stop) in enumerate(pairwise(values.starts.tolist())):
            if item not in left_out:
                feature = _field(values.tag, _list_of(values, start, stop))
                fields[item] += _field(_FIRST, key + _field(_SECOND, feature))
    records = []
    for item, pieces in enumerate(_field(_FIRST, each) for each in fields):
        if sum(map(len, pieces)) > MAX_RECORD_BYTES:
            faults.setdefault(item, BadExample("", TOO_BIG))
        if item not in faults:
            records.append(splice(pieces))
    return records


def _list_of(values: Values, start: int, stop: int) -> list[Piece]:
    pieces = values.pieces
    if values.tag == BYTES_LIST:
        return [part for number in range(start, stop) for part in _field(_FIRST, [pieces[number]])]
    if isinstance(pieces, Slices):  # Its pieces adjoin.
        packed: list[Piece] = [memoryview(pieces.data)[pieces.offsets[start] : pieces.offsets[stop]]]
    else:
        packed = list(pieces[start:stop])
    return _field(_FIRST, packed) if any(map(len, packed)) else []


def _field(tag: int, content: list[Piece]) -> list[Piece]:
    return [_head(tag, sum(map(len, content))), *content]


@functools.lru_cache(maxsize=1 << 12)
def _head(tag: int, size: int) -> bytes:
    return bytes([tag]) + varint(size)


def _refuse_shapeless(column: Column, faults: Faults) -> None:
    if column.shapes is None or column.counts is None:
        return
    reason = (
        "TFDS can't store an empty sequence of tensors with an open dimension. "
        "Declare a Sequence for that dimension, or give the Tensor encoding='bytes'."
    )
    for item, shape in enumerate(column.shapes):
        if shape is None:
            faults.setdefault(item, BadExample(column.name, reason))
