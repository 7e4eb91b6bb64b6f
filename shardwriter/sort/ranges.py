"""Cutting all that phase 1 wrote into ranges of ranks, each small enough to sort in memory."""

import functools
import itertools
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardwriter.errors import DamageError
from shardwriter.format import frames
from shardwriter.sort.buckets import (
    BUCKET_BITS,
    BUCKETS,
    ENTRY,
    EXTENT,
    SortedRun,
    bucket_path,
    read_extents,
    stored_sizes,
)
from shardwriter.sort.orders import HIGHEST_RANK, LOWEST_RANK, HashOrder, Order

# An extent, with the place of its run's keys.
RUN_EXTENT = np.dtype([*EXTENT.descr, ("keys_offset", "<i8"), ("keys_size", "<i8")])
_MAX_ENTRIES_A_READ = 1 << 17
_MAX_EXTENTS_HELD = 1 << 15
_SAMPLES_FOR_EACH_RANGE = 16


class Entries(NamedTuple):
    """Index entries by column, with the file and offset of each one's frame."""

    ranks: NDArray[np.int64]
    sizes: NDArray[np.uint32]
    references: NDArray[np.uint32]
    files: NDArray[np.int64]
    offsets: NDArray[np.int64]

    @classmethod
    def join(cls, parts: Iterable["Entries"]) -> "Entries":
        empty = (np.empty(0, dtype) for dtype in ENTRY_COLUMNS)
        return cls(*map(np.concatenate, zip(empty, *parts, strict=True)))

    def take(self, which: NDArray[np.intp] | NDArray[np.bool_] | slice) -> "Entries":
        return Entries(*(column[which] for column in self))  # type: ignore[arg-type]


ENTRY_COLUMNS = tuple(map(np.dtype, ("<i8", "<u4", "<u4", "<i8", "<i8")))


@dataclass(frozen=True)
class Range:
    """The records with ranks from `low` to `high`, both included, and the extents that may hold them."""

    folder: Path
    order: Order
    low: int
    high: int
    extents: NDArray[np.void]  # of RUN_EXTENT, in the order of their runs

    def extent_blocks(self) -> Iterator[NDArray[np.void]]:
        yield self.extents

    def entry_blocks(self) -> Iterator[Entries]:
        """An extent may hold other ranges' entries too, so only a few are read at a time."""
        blocks = np.cumsum(self.extents["count"]) // _MAX_ENTRIES_A_READ
        for extents in np.split(self.extents, np.flatnonzero(np.diff(blocks)) + 1):
            entries = _read_entries(self.folder, extents)
            ours = (entries.ranks >= self.low) & (entries.ranks <= self.high)
            yield entries if ours.all() else entries.take(ours)


def overlapping(extents: NDArray[np.void], low: int, high: int) -> NDArray[np.void]:
    chosen: NDArray[np.void] = extents[(extents["first"] <= high) & (extents["last"] >= low)]
    return chosen


def _read_entries(folder: Path, extents: NDArray[np.void]) -> Entries:
    indexes = [b""] * len(extents)
    rows = sorted(enumerate(extents[["file", "offset", "count", "crc"]].tolist()), key=lambda row: row[1])
    for file, group in itertools.groupby(rows, lambda row: row[1][0]):
        with opened_bucket(folder, file) as descriptor:
            for number, (_, offset, count, crc) in group:
                indexes[number] = os.pread(descriptor, count * ENTRY.itemsize, offset)
                if frames.crc32c(indexes[number]) != crc:
                    raise DamageError(f"{bucket_path(folder, file)} is damaged at offset {offset}")
    entries = np.frombuffer(b"".join(indexes), ENTRY)
    counts, lengths, stored = extents["count"], extents["stored"], stored_sizes(entries)
    shifts = extents["offset"] + counts * ENTRY.itemsize - (np.cumsum(lengths) - lengths)
    offsets = np.cumsum(stored, dtype=np.int64) - stored + np.repeat(shifts, counts)
    return Entries(entries["rank"], entries["size"], entries["reference"], np.repeat(extents["file"], counts), offsets)


@contextmanager
def opened_bucket(folder: Path, file: int) -> Iterator[int]:
    path = bucket_path(folder, file)
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        raise DamageError(f"{path} is missing") from None
    try:
        yield descriptor
    finally:
        os.close(descriptor)


class Buckets:
    """The runs of one sort, which are gone through several times. Records of equal rank keep the order of `runs`."""

    def __init__(self, folder: Path, order: Order, runs: Iterable[SortedRun]) -> None:
        self.folder = folder
        self.order = order
        self._runs = runs
        self.count = self.bytes = self.stored = 0
        for run in runs:
            self.count += run.count
            self.bytes += run.bytes
            self.stored += run.stored

    def extent_blocks(self) -> Iterator[NDArray[np.void]]:
        """All extents, a bounded number at a time."""
        runs = iter(self._runs)
        while some := list(itertools.islice(runs, _MAX_EXTENTS_HELD // BUCKETS)):
            tables = b"".join([read_extents(self.folder, run).data for run in some])
            keys_at = np.repeat([run.keys_at for run in some], [run.extent_count for run in some], axis=0)
            rows = np.hstack([np.frombuffer(tables, "<i8").reshape(len(keys_at), -1), keys_at])
            yield rows.view(RUN_EXTENT).ravel()

    @functools.cached_property
    def _all_extents(self) -> NDArray[np.void]:
        return np.concatenate([np.empty(0, RUN_EXTENT), *self.extent_blocks()])

    def range(self, low: int, high: int) -> Range:
        """This holds every extent in memory. For a sort of any size, see `range_files`."""
        return Range(self.folder, self.order, low, high, overlapping(self._all_extents, low, high))

    def cut(self, max_records: int, max_bytes: int, fewest_bytes: int) -> list[tuple[int, int]]:
        """Bounds that cover every rank, for ranges of about the given size."""
        if isinstance(self.order, HashOrder):
            lows = self._cut_hashes(max_records, max_bytes, fewest_bytes)
        else:
            lows = self._cut_numbers(max_records, min(max_bytes, max(self.bytes // BUCKETS, fewest_bytes, 1)))
        lows = sorted({LOWEST_RANK, *lows})
        return [(low, following - 1) for low, following in itertools.pairwise([*lows, HIGHEST_RANK + 1])]

    def _cut_hashes(self, max_records: int, max_bytes: int, fewest_bytes: int) -> list[int]:
        """Hashes are spread evenly: join small buckets, and cut big ones into equal parts."""
        width = 1 << (64 - BUCKET_BITS)
        load = max(self.count / max_records, self.bytes / max_bytes) / BUCKETS
        if load > 1:
            parts = math.ceil(load)
            offsets = [width * part // parts for part in range(parts)]
            return [low + offset for low in range(LOWEST_RANK, HIGHEST_RANK, width) for offset in offsets]
        joined = max(1, int(min(fewest_bytes * BUCKETS / max(self.bytes, 1), 1 / max(load, 1e-9))))
        return list(range(LOWEST_RANK, HIGHEST_RANK, width * joined))

    def _cut_numbers(self, max_records: int, max_bytes: int) -> list[int]:
        """Numbers may be spread in any way, so the cuts come from a sample of the extents, weighted by their load."""
        samples, total = [np.empty(0, np.int64)], 0.0
        shuffling = np.random.default_rng(0)  # An even step could hit the same extent of every run.
        for block in self.extent_blocks():
            extents = block[shuffling.permutation(len(block))]
            load = np.maximum(extents["count"] / max_records, extents["bytes"] / max_bytes)
            totals = total + np.append(0, np.cumsum(load * _SAMPLES_FOR_EACH_RANGE))
            samples.append(np.repeat(extents["first"], np.diff(totals.astype(np.int64))))
            total = totals[-1]
        lows: list[int] = np.sort(np.concatenate(samples))[_SAMPLES_FOR_EACH_RANGE::_SAMPLES_FOR_EACH_RANGE].tolist()
        return lows
