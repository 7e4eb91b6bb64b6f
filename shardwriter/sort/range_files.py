"""Each range's extents and entries, in files, so that the build process holds none and each index is read once.

Neighbouring ranges form at most `BUCKETS` groups. The build process writes a table of each group's extents. If a group
has many ranges, a worker then reads its indexes once and deals their entries out to a file for each range. These
files are never synced: a resumed build makes them again.
"""

import dataclasses
import itertools
import math
import secrets
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

from shardwriter.errors import DamageError
from shardwriter.format import frames
from shardwriter.sort.buckets import BUCKETS, append, read_part
from shardwriter.sort.orders import Order, stable_order
from shardwriter.sort.ranges import ENTRY_COLUMNS, RUN_EXTENT, Buckets, Entries, Range, overlapping

# Up to this many ranges each read the whole of their group's indexes, which costs less than dealing them out.
MAX_RANGES_UNDEALT = 4
_ENTRY_BYTES = sum(dtype.itemsize for dtype in ENTRY_COLUMNS)


@dataclass
class BlockFile:
    """A file of framed blocks. Its size is kept here, so that a lost end is noticed."""

    name: str
    size: int = 0

    def append(self, folder: Path, parts: Sequence[frames.Bytes]) -> None:
        framed = frames.frame_around(parts)
        size = sum(map(len, framed))
        append(folder / self.name, framed, size)
        self.size += size

    def blocks(self, folder: Path) -> Iterator[memoryview]:
        path, offset = folder / self.name, 0
        while offset < self.size:
            size = int.from_bytes(read_part(path, offset, 8), "little") + frames.OVERHEAD
            block = frames.unframe(read_part(path, offset, min(size, self.size - offset)))
            if block is None:
                raise DamageError(f"{path} is damaged at offset {offset}")
            yield block
            offset += size


@dataclass(frozen=True)
class RangeOnDisk:
    """Like a `Range`, but of a fixed size in memory."""

    folder: Path
    order: Order
    low: int
    high: int
    extents: BlockFile  # of its group
    entries: BlockFile | None = None

    def extent_blocks(self) -> Iterator[NDArray[np.void]]:
        for block in self.extents.blocks(self.folder):
            yield overlapping(np.frombuffer(block, RUN_EXTENT), self.low, self.high)

    def entry_blocks(self) -> Iterator[Entries]:
        if self.entries is None:
            for extents in self.extent_blocks():
                yield from Range(self.folder, self.order, self.low, self.high, extents).entry_blocks()
            return
        for block in map(isal_zlib.decompress, self.entries.blocks(self.folder)):
            count = len(block) // _ENTRY_BYTES
            starts = itertools.accumulate((count * dtype.itemsize for dtype in ENTRY_COLUMNS), initial=0)
            yield Entries(*map(np.frombuffer, itertools.repeat(block), ENTRY_COLUMNS, itertools.repeat(count), starts))


class FileReaders:
    """Counts, for each bucket file, how many ranges have yet to read it.

    Ranges are known by their place in `bounds`.
    """

    def __init__(self) -> None:
        self._files = self._firsts = self._lasts = self._waiting = np.empty(0, np.int64)

    def note(self, files: NDArray[np.int64], firsts: NDArray[np.intp], lasts: NDArray[np.intp]) -> None:
        """Each of `files` has an extent that is read by the ranges from first to last."""
        firsts, lasts = np.append(self._firsts, firsts), np.append(self._lasts, lasts)
        self._files, which = np.unique(np.append(self._files, files), return_inverse=True)
        self._firsts, self._lasts = np.full_like(self._files, firsts.max(initial=0)), np.zeros_like(self._files)
        np.minimum.at(self._firsts, which, firsts)
        np.maximum.at(self._lasts, which, lasts)
        self._waiting = self._lasts - self._firsts + 1

    def release(self, place: int) -> list[int]:
        """The files that nobody needs, now that this range is done."""
        read = (self._firsts <= place) & (self._lasts >= place)
        self._waiting[read] -= 1
        unneeded: list[int] = self._files[read & (self._waiting == 0)].tolist()
        return unneeded


def gather_extents(buckets: Buckets, bounds: Sequence[Sequence[int]]) -> tuple[list[list[RangeOnDisk]], FileReaders]:
    """The ranges with these ascending bounds, in groups. Extents that lie between them are left out."""
    if not bounds:  # A finished split's tables are gone.
        return [], FileReaders()
    lows, highs = np.array(bounds, np.int64).reshape(-1, 2).T
    step = math.ceil(len(bounds) / BUCKETS)
    tables = [BlockFile(f"{name}.extents") for name in _names(math.ceil(len(bounds) / step))]
    readers = FileReaders()
    for extents in buckets.extent_blocks():
        firsts, lasts = np.searchsorted(highs, extents["first"]), np.searchsorted(lows, extents["last"], "right") - 1
        wanted = firsts <= lasts
        readers.note(extents["file"][wanted], firsts[wanted], lasts[wanted])
        first_groups, last_groups = firsts // step, np.where(wanted, lasts // step, -1)
        for group, table in enumerate(tables):
            if len(ours := extents[(first_groups <= group) & (last_groups >= group)]):
                table.append(buckets.folder, [ours.tobytes()])
    groups = [
        [RangeOnDisk(buckets.folder, buckets.order, low, high, table) for low, high in bounds[start : start + step]]
        for start, table in zip(itertools.count(0, step), tables)
    ]
    return groups, readers


def deal_entries(group: Sequence[RangeOnDisk], max_entries: int) -> list[BlockFile]:
    """A file of entries for each range of a group. About `max_entries` are held at a time."""
    whole = dataclasses.replace(group[0], high=group[-1].high)
    bounds = np.array([(each.low, each.high) for each in group], np.int64)
    files = [BlockFile(f"{name}.entries") for name in _names(len(group))]
    for entries in _joined(whole.entry_blocks(), max_entries):
        by_rank = stable_order(entries.ranks)
        ranks = entries.ranks[by_rank]
        starts, stops = np.searchsorted(ranks, bounds[:, 0]), np.searchsorted(ranks, bounds[:, 1], "right")
        for file, start, stop in zip(files, starts.tolist(), stops.tolist(), strict=True):
            if start < stop:
                block = b"".join([column.data for column in entries.take(by_rank[start:stop])])
                file.append(whole.folder, [isal_zlib.compress(block, 1)])  # Beside small records, it takes much room.
    return files


def _joined(blocks: Iterable[Entries], max_entries: int) -> Iterator[Entries]:
    held: list[Entries] = []
    count = 0
    for block in blocks:
        held.append(block)
        count += len(block.ranks)
        if count >= max_entries:
            joined, held, count = Entries.join(held), [], 0
            yield joined
    yield Entries.join(held)


def _names(count: int) -> list[str]:
    """New ones each time, since a cluster may run one job twice at once."""
    stem = secrets.token_hex(6)
    return [f"{stem}.{number}" for number in range(count)]
