"""Putting a range in order. Its index is sorted in memory, and its records are then read a piece at a time."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwriter.sort.buckets import ENTRY, read_keys_at, writer_of
from shardwriter.sort.later_repeats import first_ranks
from shardwriter.sort.orders import NumberOrder, stable_order
from shardwriter.sort.pieces import Piece
from shardwriter.sort.range_files import RangeOnDisk
from shardwriter.sort.ranges import Entries, Range, overlapping
from shardwriter.sort.repeats import first_of_each_key

MEMORY_FOR_EACH_RECORD = 80  # The peak while a range's index is sorted.
_MAX_RECORDS_A_PIECE = 1 << 15

AnyRange = Range | RangeOnDisk


@dataclass(frozen=True)
class RepeatedKey:
    key: Any
    tasks: tuple[int, int]


class SortedRange:
    """A range's index, sorted.

    `sizes` holds the framed size of each record, in order. Records of equal rank keep the order they came in.
    """

    def __init__(self, source: AnyRange) -> None:
        self._source = source
        entries = Entries.join(source.entry_blocks())
        self._entries = entries.take(stable_order(entries.ranks))
        del entries
        if source.order.drops_repeats:
            self._entries = self._entries.take(first_of_each_key(source, self._entries))
        if isinstance(source.order, NumberOrder) and source.order.drops_later_repeats:
            ranks = self._entries.ranks
            self._entries = self._entries.take(np.flatnonzero(first_ranks(source.folder, ranks) == ranks))
        self.ranks = self._entries.ranks
        self.sizes: NDArray[np.int64] = self._entries.sizes.astype(np.int64)

    def break_ties(self) -> RepeatedKey | None:
        """Put records of equal rank in the exact order of their keys. Returns the first key that came twice."""
        source = self._source
        if source.order.drops_repeats:  # That has put them in order already.
            return None

        @functools.lru_cache(maxsize=4)
        def keys_of(writer: int, offset: int, size: int) -> tuple[list[Any], NDArray[np.int64], NDArray[np.int64]]:
            keys, tasks = read_keys_at(source.folder, writer, offset, size)
            return keys, tasks, source.order.ranks(keys)

        for rank in np.unique(self.ranks[1:][self.ranks[1:] == self.ranks[:-1]]):
            start, stop = (int(np.searchsorted(self.ranks, rank, side)) for side in ("left", "right"))
            tied = []
            for run in self._runs_of(start, stop):
                keys, tasks, ranks = keys_of(*run)
                tied += [(keys[at], int(tasks[at])) for at in np.flatnonzero(ranks == rank)]
            exact = [source.order.exact(key) for key, _ in tied]
            in_order = sorted(range(len(tied)), key=exact.__getitem__)
            for earlier, later in itertools.pairwise(in_order):
                if exact[earlier] == exact[later]:
                    return RepeatedKey(tied[earlier][0], (tied[earlier][1], tied[later][1]))
            for column in (self.sizes, *self._entries):
                column[start:stop] = column[start:stop][in_order]
        return None

    def _runs_of(self, start: int, stop: int) -> list[tuple[int, int, int]]:
        """Find the runs that hold these records of one rank: each one's writer, and its keys' offset and size."""
        tied, rank = self._entries.take(slice(start, stop)), int(self.ranks[start])
        runs: dict[tuple[int, int, int], None] = {}
        for block in self._source.extent_blocks():
            extents = overlapping(block, rank, rank)
            extents = extents[np.isin(extents["file"], tied.files)]
            for extent in extents:
                begin, size = extent["offset"], extent["count"] * ENTRY.itemsize + extent["stored"]
                if ((tied.files == extent["file"]) & (tied.offsets >= begin) & (tied.offsets < begin + size)).any():
                    runs[writer_of(int(extent["file"])), int(extent["keys_offset"]), int(extent["keys_size"])] = None
        return list(runs)

    def pieces(self, start: int, stop: int, buffer_bytes: int) -> Iterator[Piece]:
        """The records from `start` to `stop`, in pieces that each fit the buffer or are one record."""
        while start < stop:
            ends = np.cumsum(self.sizes[start : min(stop, start + _MAX_RECORDS_A_PIECE)])
            count = max(1, int(np.searchsorted(ends, buffer_bytes, "right")))
            entries = self._entries.take(slice(start, start + count))
            yield Piece(self._source.folder, entries, np.append(0, ends[:count]))
            start += count
