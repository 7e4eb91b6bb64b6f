"""Compile a feature tree into one function from many records to a batch."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardwriter import native
from shardwriter.codec.columns import BYTES_LIST, FLOAT_LIST, INT64_LIST, Column, join_records, strings
from shardwriter.codec.decode.batch import Ragged, transpose_stored
from shardwriter.codec.decode.example import feature_getter, value_decoder
from shardwriter.codec.decode.message import Lists, parse_lists
from shardwriter.codec.schema import Feature, Group, Leaf, Repeated, Shape, child_path, numpy_dtype
from shardwriter.codec.slices import Slices, starts_of
from shardwriter.format import frames
from shardwriter.format.frames import Frames, Offsets
from shardwriter.format.references import record_bytes

Records = Sequence[bytes | memoryview]


@dataclass(frozen=True)
class LargeRecords(Sequence[bytes]):
    """Records that are mostly one byte string each, which was read into an object of its own."""

    name: str
    strings: list[bytes]
    rests: list[bytes]  # each record without that field

    def __len__(self) -> int:
        return len(self.strings)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return LargeRecords(self.name, self.strings[index], self.rests[index])
        # Protobuf reads two messages, end to end, as one.
        (field,) = join_records([Column(self.name, strings([self.strings[index]]))], 1, {})
        return self.rests[index] + record_bytes(field)


class _Unusual(Exception):
    """An optional value is absent, say. Protobuf's parser and the row's getter know what that means."""


class _Lists(NamedTuple):
    """One field of all records: the values end to end, and how many each record has."""

    values: bytearray
    counts: Offsets
    records: frames.Bytes  # which the values of a list of byte strings are spans of
    large: list[bytes] | None = None  # in place of those, each record's one string

    def numbers(self, dtype: np.dtype[Any]) -> NDArray[Any]:
        return np.frombuffer(self.values, np.int64 if dtype.kind in "biu" else np.float32).astype(dtype, copy=False)

    def single_spans(self) -> tuple[Offsets, Offsets]:
        if (self.counts != 1).any():
            raise _Unusual
        spans = np.frombuffer(self.values, np.int64)
        return spans[::2], spans[1::2]

    def single_bytes(self) -> list[bytes]:
        return self.large or frames.split(self.records, *self.single_spans())

    def _gathered(self) -> Slices:
        starts, ends = self.single_spans()
        return Slices(frames.gather(self.records, starts, ends), starts_of(ends - starts))

    def memory(self, dtype: np.dtype[Any]) -> tuple[NDArray[Any], Offsets]:
        """Where each record's one byte string is an array's memory: the values, and how many each record has."""
        joined = Slices.of(self.large) if self.large else self._gathered()
        counts, spare = np.divmod(np.diff(joined.offsets), dtype.itemsize)
        if spare.any():
            raise _Unusual
        return np.frombuffer(joined.data, dtype).copy(), counts


class _Parsed:
    """Records, parsed by column or one by one, whichever the fields ask for."""

    def __init__(self, records: Records, fields: dict[str, int]) -> None:
        self._records, self._fields = records, fields

    @functools.cached_property
    def columns(self) -> dict[str, _Lists]:
        """Return the fields by name, without those whose layout is unusual."""
        if not native.is_available:
            return {}
        large = self._records if isinstance(self._records, LargeRecords) else None
        if isinstance(self._records, Frames):
            data, (starts, ends) = self._records.data, self._records.record_spans()
        else:
            joined = Slices.of(large.rests if large else self._records)
            data, starts, ends = joined.data, joined.offsets[:-1], joined.offsets[1:]
        names = sorted(self._fields)
        found = native.core.parse_columns(
            data, starts, ends, tuple((name.encode(), self._fields[name]) for name in names)
        )
        pairs = zip(names, found, strict=True)
        columns = {name: _Lists(each[0], np.frombuffer(each[1], np.int64), data) for name, each in pairs if each}
        if (
            large
            and (rest := columns.pop(large.name, None))
            and self._fields[large.name] == BYTES_LIST
            and not rest.values
        ):
            columns[large.name] = rest._replace(large=large.strings)
        return columns

    @functools.cached_property
    def rows(self) -> list[Lists]:
        return list(map(parse_lists, self._records))


def compile_batch_decoder(feature: Feature, *, decode: bool = True) -> Callable[[Records], Any]:
    """The values are those that `compile_decoder` gives."""
    fields: dict[str, int] = {}
    get = _column_getter(feature, "", (), decode, fields)
    return lambda records: get(_Parsed(records, fields))


def compile_column_decoder(path: str, leaf: Leaf, lengths: Shape, *, decode: bool = True) -> Callable[[Records], Any]:
    """Make the decoder of one leaf, as `leaves` gives it. Steps count as any other sequence."""
    fields: dict[str, int] = {}
    get = _column_getter(leaf, path, lengths, decode, fields)
    return lambda records: get(_Parsed(records, fields))


def _column_getter(
    feature: Feature, path: str, lengths: Shape, decode: bool, fields: dict[str, int]
) -> Callable[[_Parsed], Any]:
    """Adds to `fields` the name and tag of each list that is read by column."""
    if isinstance(feature, Group):
        getters = {
            name: _column_getter(child, child_path(path, name), lengths, decode, fields)
            for name, child in feature.children.items()
        }
        return lambda parsed: {name: get(parsed) for name, get in getters.items()}
    if isinstance(feature, Repeated) and not feature.as_steps:
        return _column_getter(feature.item, path, (*lengths, feature.length), decode, fields)
    get_value = feature_getter(feature, path, lengths, decode)
    by_column = _leaf_reader(feature, lengths, decode) if isinstance(feature, Leaf) else None
    if by_column and isinstance(feature, Leaf):
        fields[path] = _tag_of(feature)

    def get(parsed: _Parsed) -> Any:
        if by_column and path in parsed.columns:
            with contextlib.suppress(_Unusual):
                return by_column(parsed.columns[path])
        return transpose_stored(feature, list(map(get_value, parsed.rows)))

    return get


def _tag_of(leaf: Leaf) -> int:
    if leaf.encoding != "none" or leaf.dtype == "string":
        return BYTES_LIST
    return INT64_LIST if numpy_dtype(leaf.dtype).kind in "biu" else FLOAT_LIST


def _leaf_reader(leaf: Leaf, lengths: Shape, decode: bool) -> Callable[[_Lists], Any] | None:
    """Return what makes a leaf's column, or None for a leaf that is read row by row.

    Those are nested sequences, lists of strings or files, and tensors with several open sizes.
    """
    shape, dtype = lengths + leaf.shape, numpy_dtype(leaf.dtype)
    only_length_open = None not in shape[1:] and 0 not in shape
    if leaf.kind == "custom" or len(lengths) > 1:
        return None
    if leaf.encoding == "none" and leaf.dtype != "string":
        return (lambda lists: _shaped(lists.numbers(dtype), lists.counts, shape)) if only_length_open else None
    if leaf.encoding == "none":
        return None if shape else _Lists.single_bytes
    if lengths or (leaf.encoding != "file" and shape.count(None) > 1):
        return None
    if not decode:
        return _Lists.single_bytes
    if leaf.encoding == "bytes" and only_length_open:
        return lambda lists: _shaped(*lists.memory(dtype), shape)
    decode_value = value_decoder(leaf)
    return lambda lists: list(map(decode_value, lists.single_bytes()))


def _shaped(values: NDArray[Any], counts: Offsets, shape: Any) -> Any:
    if None not in shape:
        if (counts != math.prod(shape)).any():
            raise _Unusual
        return values.reshape(len(counts), *shape)
    lengths, spare = np.divmod(counts, math.prod(shape[1:]))
    if spare.any():
        raise _Unusual
    return Ragged(values.reshape(-1, *shape[1:]), starts_of(lengths))
