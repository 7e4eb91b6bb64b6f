"""GroupByKey on the external sort. A key's values keep their order by task and position."""

import abc
import collections
import itertools
import pickle
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shardwriter.beam.dofns import step_fault
from shardwriter.beam.elements import DIGEST_BYTES, key_digest, to_bytes
from shardwriter.beam.flows import Root, WorkerState
from shardwriter.beam.stored import read_records
from shardwriter.engine.source import Pair, Skip, shorten
from shardwriter.errors import BuildError
from shardwriter.sort.merge import SortedRange
from shardwriter.sort.ranges import Range
from shardwriter.sort.spill import Spill

# A group beyond either of these stays on disk.
MAX_BYTES_HELD = 16 << 20
MAX_VALUES_HELD = 1 << 17


def store_by_key(label: str, elements: Iterator[Any], number: int, skip: Skip) -> Iterator[Pair]:
    """The sort tells keys apart by only 64 bits, so each record starts with the whole digest."""
    for element in elements:
        try:
            key, value = element
            digest = key_digest(key)
            record = digest + to_bytes((key, value))
        except Exception as error:
            skip(step_fault(label, f"on {shorten(element)}", error))
        else:
            yield digest, record


class Groups(Root):
    def __init__(self, label: str, spill: Spill) -> None:
        self._label = label
        self._parts = spill.parts

    def __len__(self) -> int:
        return len(self._parts)

    def elements(self, number: int, worker: WorkerState, skip: Skip) -> Iterator[tuple[Any, Sequence[Any]]]:
        return groups_in(self._parts[number].source)

    def describe(self, number: int) -> str:
        return f"part {number + 1} of {len(self)} of the groups of '{self._label}'"

    def identity(self, number: int) -> object:
        return self._parts[number].identity()


def groups_in(source: Range) -> Iterator[tuple[Any, Sequence[Any]]]:
    """A range's groups. A key with very many values is read apart, since even its index is too large to hold."""
    low = source.low
    for rank in _crowded_ranks(source):
        if low < rank:
            yield from _indexed_groups(replace(source, low=low, high=rank - 1))
        yield _group_on_disk(source, rank)
        low = rank + 1
    if low <= source.high:
        yield from _indexed_groups(replace(source, low=low))


def _slices(source: Range) -> Iterator[SortedRange]:
    """The range a few extents at a time. A key's records come in the order that they have in the whole."""
    numbers = np.cumsum(source.extents["count"]) // MAX_VALUES_HELD
    bounds = [0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist(), len(numbers)]
    for share in itertools.starmap(slice, itertools.pairwise(bounds)):
        yield SortedRange(replace(source, extents=source.extents[share]))


def _crowded_ranks(source: Range) -> list[int]:
    """Sort positions with over MAX_VALUES_HELD records. Any that this misses is found when its range is indexed."""
    if source.extents["count"].sum() <= 2 * MAX_VALUES_HELD:
        return []
    totals: collections.Counter[int] = collections.Counter()
    for records in _slices(source):
        ranks, counts = np.unique(records.ranks, return_counts=True)
        frequent = counts > MAX_VALUES_HELD >> 10
        totals.update(dict(zip(ranks[frequent].tolist(), counts[frequent].tolist(), strict=True)))
    return sorted(rank for rank, total in totals.items() if total > MAX_VALUES_HELD)


def _indexed_groups(source: Range) -> Iterator[tuple[Any, Sequence[Any]]]:
    records = SortedRange(source)
    ranks, starts, counts = np.unique(records.ranks, return_index=True, return_counts=True)
    if not len(ranks):
        return
    large = (counts > MAX_VALUES_HELD) | (np.add.reduceat(records.sizes, starts) > MAX_BYTES_HELD)
    bounds = np.append(starts, len(records.ranks))
    first = 0
    for last in [*np.flatnonzero(large).tolist(), len(ranks)]:
        stream = read_records(records, int(bounds[first]), int(bounds[last]))
        for count in counts[first:last].tolist():
            yield from _held_groups(itertools.islice(stream, count)).values()
        if last < len(ranks):
            yield _group_on_disk(source, int(ranks[last]))
        first = last + 1


def _held_groups(records: Iterable[memoryview]) -> dict[bytes, tuple[Any, list[Any]]]:
    groups: dict[bytes, tuple[Any, list[Any]]] = {}
    for record in records:
        key, value = pickle.loads(record[DIGEST_BYTES:])
        groups.setdefault(bytes(record[:DIGEST_BYTES]), (key, []))[1].append(value)
    return groups


def values_of(records: SortedRange, source: Range, digest: bytes, rank: int) -> Sequence[Any]:
    """One key's values, from the index of the range that holds its rank."""
    start, stop = (int(np.searchsorted(records.ranks, rank, side)) for side in ("left", "right"))
    if stop - start > MAX_VALUES_HELD or records.sizes[start:stop].sum() > MAX_BYTES_HELD:
        return _group_on_disk(source, rank)[1]
    return _held_groups(read_records(records, start, stop)).get(digest, (None, []))[1]


def _group_on_disk(source: Range, rank: int) -> tuple[Any, Sequence[Any]]:
    values = _ValuesOfKey(replace(source, low=rank, high=rank))
    return next(values.pairs())[0], values


class ValuesOnDisk(Sequence[Any]):
    """Stands in for a list, and reads its values anew on each pass. It pickles as a reference to them."""

    _length: int | None = None
    _cursor: tuple[int, Iterator[Any]] | None = None

    @abc.abstractmethod
    def __iter__(self) -> Iterator[Any]: ...

    def _count(self) -> int:
        return sum(1 for _ in self)

    def __len__(self) -> int:
        if self._length is None:
            self._length = self._count()
        return self._length

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            wanted = range(len(self))[index]
            rising = wanted if wanted.step > 0 else wanted[::-1]
            return [self[position] for position in rising][:: 1 if wanted.step > 0 else -1]
        position = range(len(self))[index]
        # Going on from the last look-up keeps a loop over rising indexes to one pass.
        at, values = self._cursor if self._cursor and self._cursor[0] <= position else (0, iter(self))
        self._cursor = position + 1, values
        return next(itertools.islice(values, position - at, None))

    def __reversed__(self) -> Iterator[Any]:
        yield from reversed(list(self))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, list | ValuesOnDisk):
            return NotImplemented
        return len(self) == len(other) and all(ours == theirs for ours, theirs in zip(self, other, strict=True))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_cursor": None}

    def __repr__(self) -> str:
        return "<values on disk>"


class _ValuesOfKey(ValuesOnDisk):
    def __init__(self, source: Range) -> None:
        self._source = source

    def pairs(self) -> Iterator[Any]:
        digest = None
        for records in _slices(self._source):
            for record in read_records(records, 0, len(records.ranks)):
                digest = digest or bytes(record[:DIGEST_BYTES])
                if record[:DIGEST_BYTES] != digest:
                    raise BuildError("Two keys of a GroupByKey have the same 64-bit hash. Change the keys' form.")
                yield pickle.loads(record[DIGEST_BYTES:])

    def __iter__(self) -> Iterator[Any]:
        return (value for _, value in self.pairs())

    def _count(self) -> int:
        return sum(len(records.ranks) for records in _slices(self._source))


class ValuesWithTag(ValuesOnDisk):
    """One input's share of a group of CoGroupByKey."""

    def __init__(self, tagged: Iterable[tuple[str, Any]], tag: str) -> None:
        self._tagged = tagged
        self._tag = tag

    def __iter__(self) -> Iterator[Any]:
        return (value for tag, value in self._tagged if tag == self._tag)
