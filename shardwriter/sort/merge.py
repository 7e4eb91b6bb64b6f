"""Reading a range back in order. Its index is sorted in memory; its records pass through a bounded buffer."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwriter.errors import DamageError
from shardwriter.format import frames
from shardwriter.format.references import read_frames, read_fully, unpack_reference
from shardwriter.sort.buckets import ENTRY, bucket_path, read_keys_at, writer_of
from shardwriter.sort.later_repeats import first_ranks
from shardwriter.sort.orders import NumberOrder, stable_order
from shardwriter.sort.range_files import RangeOnDisk
from shardwriter.sort.ranges import Entries, Range, opened_bucket, overlapping
from shardwriter.sort.repeats import first_of_each_key

MEMORY_FOR_EACH_RECORD = 80  # The peak while a range's index is sorted.
_MAX_RECORDS_A_PIECE = 1 << 15
_MANY_RECORDS = 1024
_FILE_SPACING = 0x1E3779B97F4A7C15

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

    def pieces(self, start: int, stop: int, buffer_bytes: int) -> Iterator[list[memoryview]]:
        """The framed records from `start` to `stop`, checked against their checksums, a buffer at a time."""
        return map(self._read_frames, self._cut(start, stop, buffer_bytes))

    def contents(self, start: int, stop: int, buffer_bytes: int) -> Iterator[Sequence[frames.Bytes]]:
        """The same bytes as `pieces`, with small records joined."""
        for entries in self._cut(start, stop, buffer_bytes):
            if len(entries.sizes) < _MANY_RECORDS or entries.references.any():
                yield self._read_frames(entries)
            else:
                yield [frames.gather(*self._read_stored(entries))]

    def _cut(self, start: int, stop: int, buffer_bytes: int) -> Iterator[Entries]:
        while start < stop:
            ends = np.cumsum(self.sizes[start : min(stop, start + _MAX_RECORDS_A_PIECE)])
            count = max(1, int(np.searchsorted(ends, buffer_bytes, "right")))
            yield self._entries.take(slice(start, start + count))
            start += count

    def _read_frames(self, entries: Entries) -> list[memoryview]:
        framed = frames.views_of(*self._read_stored(entries))
        if referring := np.flatnonzero(entries.references).tolist():
            references = [unpack_reference(framed[at][frames.HEADER_BYTES : -frames.FOOTER_BYTES]) for at in referring]
            for at, frame in zip(referring, read_frames(references), strict=True):
                framed[at] = frame
        return framed

    def _read_stored(self, entries: Entries) -> tuple[memoryview, frames.Offsets, frames.Offsets]:
        """A buffer, and where each entry's frame starts and ends in it."""
        folder = self._source.folder
        # Only neighbours on disk need meet, and one key sorts ten times as fast as two. The product wraps around.
        on_disk = stable_order(entries.files * _FILE_SPACING + entries.offsets)
        files, offsets = entries.files[on_disk], entries.offsets[on_disk]
        sizes = np.where(entries.references, entries.references, entries.sizes)[on_disk].astype(np.int64)
        ends = np.cumsum(sizes)
        starts = ends - sizes
        # Extents are sorted, so a piece takes one unbroken stretch from each.
        breaks = np.flatnonzero((files[1:] != files[:-1]) | (offsets[1:] != offsets[:-1] + sizes[:-1])) + 1
        firsts, lasts = np.append(0, breaks), np.append(breaks, len(files)) - 1
        buffer = np.empty(int(ends[-1]), np.uint8).data
        stretches = np.stack([files[firsts], offsets[firsts], starts[firsts], ends[lasts]], 1).tolist()
        for file, group in itertools.groupby(stretches, lambda stretch: stretch[0]):
            with opened_bucket(folder, file) as descriptor:
                for _, offset, begin, end in group:
                    if not read_fully(descriptor, buffer[begin:end], offset):
                        raise DamageError(f"{bucket_path(folder, file)} is cut short after offset {offset}")
        if len(damaged := frames.damaged_frames(buffer, starts, ends)):
            at = damaged[0]
            raise DamageError(f"{bucket_path(folder, int(files[at]))} is damaged at offset {offsets[at]}")
        in_order = np.empty_like(on_disk)
        in_order[on_disk] = np.arange(len(on_disk))
        return buffer, starts[in_order], ends[in_order]
