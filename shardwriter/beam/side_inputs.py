"""Side inputs, read from their spills. What is loaded here is shared by the workers forked afterwards."""

import bisect
import pickle
from collections.abc import Iterator, Sequence
from typing import Any

from shardwriter.beam import groups
from shardwriter.beam.elements import key_digest
from shardwriter.beam.stored import read_records
from shardwriter.sort.merge import SortedRange
from shardwriter.sort.spill import Spill


def _is_small(spill: Spill) -> bool:
    return spill.bytes <= groups.MAX_BYTES_HELD and spill.count <= groups.MAX_VALUES_HELD


def elements_of(spill: Spill) -> Sequence[Any]:
    """The elements of a spill made by `store_or_fail`: a list if they are few, else a sequence that reads from disk."""
    elements = _ElementsOnDisk(spill)
    return list(elements) if _is_small(spill) else elements


class _ElementsOnDisk(groups.ValuesOnDisk):
    def __init__(self, spill: Spill) -> None:
        self._spill = spill

    def __iter__(self) -> Iterator[Any]:
        source = None
        for part in self._spill.parts:
            if part.source is not source:
                source, records = part.source, SortedRange(part.source)
            yield from map(pickle.loads, read_records(records, part.start, part.stop or 0))

    def _count(self) -> int:
        return self._spill.count


class MultiMap:
    """Beam's `AsMultiMap` over a spill made by `store_by_key`. Of a large one, a worker holds only the index."""

    __iter__ = None  # Else a loop over it would look up 0, 1, 2 and so on for ever.

    def __init__(self, spill: Spill) -> None:
        self._sources = [part.source for part in spill.parts]
        self._indexes: dict[int, SortedRange] = {}
        self._held = None
        if _is_small(spill):
            found = (group for source in self._sources for group in groups.groups_in(source))
            self._held = {key_digest(key): values for key, values in found}

    def __getitem__(self, key: Any) -> Sequence[Any]:
        digest = key_digest(key)
        if self._held is not None:
            return self._held.get(digest, [])
        rank = int(self._sources[0].order.ranks([digest])[0])
        at = max(0, bisect.bisect_right(self._sources, rank, key=lambda source: source.low) - 1)
        if at not in self._indexes:
            self._indexes[at] = SortedRange(self._sources[at])
        return groups.values_of(self._indexes[at], self._sources[at], digest, rank)
