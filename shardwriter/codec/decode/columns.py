"""Compile a feature tree into one function from many records to a batch."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardwriter import native
from shardwriter.codec.columns import BYTES_LIST, Column, join_records, strings
from shardwriter.codec.decode.batch import transpose_stored
from shardwriter.codec.decode.example import as_steps, feature_getter
from shardwriter.codec.decode.leaves import ParsedLists, Unusual, leaf_reader
from shardwriter.codec.decode.message import Lists, parse_lists
from shardwriter.codec.schema import Feature, Group, Leaf, Repeated, Shape, child_path, leaves
from shardwriter.codec.slices import Slices
from shardwriter.format.frames import Frames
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


class _Parsed:
    """Records, parsed by column or one by one, whichever the fields ask for."""

    def __init__(self, records: Records, fields: dict[str, int]) -> None:
        self._records, self._fields = records, fields

    @functools.cached_property
    def columns(self) -> dict[str, ParsedLists]:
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
        columns = {
            name: ParsedLists(each[0], np.frombuffer(each[1], np.int64), each[2], data)
            for name, each in zip(names, found, strict=True)
            if each
        }
        if (
            large
            and (rest := columns.pop(large.name, None))
            and self._fields[large.name] == BYTES_LIST
            and not rest.values
        ):
            columns[large.name] = rest._replace(counts=rest.counts + 1, present=len(large), large=large.strings)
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
    if isinstance(feature, Repeated) and any(leaves(feature)):
        get_columns = _column_getter(feature.item, path, (*lengths, feature.length), decode, fields)
        return lambda parsed: as_steps(get_columns(parsed), len(lengths) + 2)  # The batch is one more sequence.
    get_value = feature_getter(feature, path, lengths, decode)
    reader = leaf_reader(path, feature, lengths, decode) if isinstance(feature, Leaf) else None
    fields.update(reader.tags if reader else {})

    def get(parsed: _Parsed) -> Any:
        if reader and reader.tags.keys() <= parsed.columns.keys():
            with contextlib.suppress(Unusual):
                return reader.read(*map(parsed.columns.get, reader.tags))
        return transpose_stored(feature, list(map(get_value, parsed.rows)))

    return get
