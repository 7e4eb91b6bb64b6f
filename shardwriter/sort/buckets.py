"""Phase 1: records go to bucket files on disk, in sorted runs.

A run is one buffer of records, sorted by rank and cut into extents. An extent is an index, with an entry for each
record, followed by a frame for each: of the record, or of a reference to it. The run's keys and the table of its
extents go to a file of their own. A file has one writer, and only what a `SortedRun` names counts, so the bytes left
by a killed or repeated task do no harm.
"""

import itertools
import os
import pickle
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from isal import isal_zlib
from numpy.typing import ArrayLike, NDArray

from shardwriter.errors import DamageError
from shardwriter.format import frames
from shardwriter.format.durable import write_parts
from shardwriter.format.frames import Frames
from shardwriter.format.references import (
    Record,
    Spliced,
    check_references,
    pack_reference,
    record_size,
    unpack_reference,
)
from shardwriter.sort.orders import HashOrder, Keys, Order, as_list, stable_order

KEYS_SUFFIX = ".keys"
BUCKET_BITS = 6
BUCKETS = 1 << BUCKET_BITS
# `size` is of the framed record, and `reference` of the framed reference that stands in for it, or else 0.
ENTRY = np.dtype([("rank", "<i8"), ("size", "<u4"), ("reference", "<u4")])
# `bytes` is of the framed records, and `stored` of the frames that are in the file. `crc` is of the index.
EXTENT = np.dtype([(name, "<i8") for name in ("file", "offset", "count", "bytes", "stored", "first", "last", "crc")])
_FILE_NUMBER_BITS = 16
_MEMORY_FOR_EACH_RECORD = 150  # Its key, its entry, and what sorting those takes.
_LARGE_FRAME = 16 << 10  # From here on a record is written from where it lies, and not copied into the buffer.
_SMALLEST_ORDERED_EXTENT = 256 << 10
_SMALLEST_ORDERED_FILE = 16 << 20


class SortedRun(NamedTuple):
    writer: int
    keys_at: tuple[int, int]  # offset and size in the writer's key file, where the table of extents follows
    extent_count: int
    count: int  # type: ignore[assignment]
    bytes: int  # of the framed records
    stored: int  # of the frames in the buckets, which is less where those are references

    @property
    def end(self) -> int:
        """Where the run ends in the writer's key file."""
        return sum(self.keys_at) + self.extent_count * EXTENT.itemsize + frames.OVERHEAD

    def to_json(self) -> list[Any]:
        return list(self)

    @classmethod
    def from_json(cls, fields: list[Any]) -> "SortedRun":
        writer, keys_at, *rest = fields
        return cls(writer, tuple(keys_at), *rest)


def writer_of(file: int) -> int:
    """A bucket file is known by one number: its writer's, followed by its own among that writer's files."""
    return file >> _FILE_NUMBER_BITS


def bucket_path(folder: Path, file: int) -> Path:
    return folder / f"{writer_of(file):012x}.{file % (1 << _FILE_NUMBER_BITS):02d}.bucket"


def keys_path(folder: Path, writer: int) -> Path:
    return folder / f"{writer:012x}{KEYS_SUFFIX}"


def bucket_files(folder: Path) -> list[Path]:
    """List a folder's bucket files, with those of keys, and the indexes that phase 2 makes."""
    return [path for path in folder.iterdir() if path.suffix in (".bucket", KEYS_SUFFIX, ".extents", ".entries")]


def stored_sizes(entries: NDArray[np.void]) -> NDArray[np.uint32]:
    return np.where(entries["reference"], entries["reference"], entries["size"])


def read_keys(folder: Path, run: SortedRun) -> tuple[list[Any], NDArray[np.int64]]:
    """A run's keys in the order they were added, and the task that each came from."""
    return read_keys_at(folder, run.writer, *run.keys_at)


def read_keys_at(folder: Path, writer: int, offset: int, size: int) -> tuple[list[Any], NDArray[np.int64]]:
    path = keys_path(folder, writer)
    try:
        batches, tasks = pickle.loads(isal_zlib.decompress(read_part(path, offset, size)))
    except isal_zlib.error:  # type: ignore[misc]
        raise DamageError(f"{path} is damaged at offset {offset}") from None
    return [key for batch in batches for key in as_list(batch)], tasks


def read_extents(folder: Path, run: SortedRun) -> NDArray[np.void]:
    path, offset = keys_path(folder, run.writer), sum(run.keys_at)
    table = frames.unframe(read_part(path, offset, run.end - offset))
    if table is None:
        raise DamageError(f"{path} is damaged at offset {offset}")
    return np.frombuffer(table, EXTENT)


def read_part(path: Path, offset: int, size: int) -> bytes:
    """Fewer bytes if the file is cut short, which the caller's checksum shows."""
    try:
        with open(path, "rb") as file:
            file.seek(offset)
            return file.read(size)
    except FileNotFoundError:
        raise DamageError(f"{path} is missing") from None


def is_sound(folder: Path, run: SortedRun) -> bool:
    """Whether all that a run names is on disk as it was written, and the files that it refers to are unchanged."""
    try:
        read_keys(folder, run)
        for file, offset, count, _, stored, _, _, crc in read_extents(folder, run).tolist():
            extent = memoryview(read_part(bucket_path(folder, file), offset, count * ENTRY.itemsize + stored))
            index, records = extent[: count * ENTRY.itemsize], extent[count * ENTRY.itemsize :]
            if frames.crc32c(index) != crc:
                return False
            entries = np.frombuffer(index, ENTRY)
            ends = np.cumsum(stored_sizes(entries), dtype=np.int64)
            starts = ends - stored_sizes(entries)
            if len(frames.damaged_frames(records, starts, ends)):
                return False
            starts, ends = starts + frames.HEADER_BYTES, ends - frames.FOOTER_BYTES
            referring = np.flatnonzero(entries["reference"])
            check_references([unpack_reference(records[starts[at] : ends[at]]) for at in referring])
    except DamageError:
        return False
    return True


class BucketWriter:
    """Holds records up to `buffer_bytes`, then writes them out as a run. At most one file is open at a time."""

    def __init__(self, folder: Path, order: Order, buffer_bytes: int) -> None:
        self._folder = folder
        self._order = order
        self._buffer_bytes = buffer_bytes
        self._name = secrets.randbits(63 - _FILE_NUMBER_BITS)
        self._ordered_file = self._ordered_bytes = self._ordered_file_start = 0
        self._runs: list[SortedRun] = []
        self._last_written_task = -1
        self._framed = memoryview(bytearray())  # Its pages serve one run after the other.
        self._empty_buffer()

    def _empty_buffer(self) -> None:
        # Each of the lists has an item for each batch.
        self._keys: list[Keys] = []
        self._entries: list[NDArray[np.void]] = []
        self._tasks: list[NDArray[np.int64]] = []
        self._ends: list[NDArray[np.int64]] = []  # of each record's frame in `_framed`
        self._large: dict[int, list[frames.Bytes]] = {}  # By position: the parts of a frame that is not in there.
        self._count = self._held = 0

    def add(
        self, keys: Keys, records: Sequence[Record], tasks: ArrayLike, ranks: NDArray[np.int64] | None = None
    ) -> None:
        """Add a batch of records.

        `tasks` names the task behind each record, and never falls. `ranks` are the keys', if they are known.
        """
        if not len(records):
            return
        entries = np.zeros(len(records), ENTRY)
        entries["rank"] = self._order.ranks(keys) if ranks is None else ranks
        if isinstance(records, Frames):
            entries["size"], stored, is_borrowed = np.diff(records.bounds), records, False
        else:
            stored, is_borrowed = self._frames_for(records, entries)
        self._keys.append(keys)
        self._entries.append(entries)
        self._tasks.append(np.broadcast_to(np.asarray(tasks, np.int64), len(records)))
        self._ends.append(stored.bounds[1:] + (self._hold(stored.framed) - stored.bounds[0]))
        self._count += len(records)
        self._held += int(stored_sizes(entries).sum(dtype=np.int64)) + _MEMORY_FOR_EACH_RECORD * len(records)
        if self._held >= self._buffer_bytes or is_borrowed:
            self._write_run()

    def _hold(self, framed: frames.Bytes) -> int:
        """Copy frames to the buffer's end, and return where they start."""
        start = int(self._ends[-1][-1]) if self._ends else 0
        end = start + len(framed)
        if end > len(self._framed):
            # Growing by steps would hold two copies. Pages that are never written take no memory.
            held, self._framed = self._framed[:start], np.empty(self._buffer_bytes + 2 * len(framed), np.uint8).data
            self._framed[:start] = held
        self._framed[start:end] = framed
        return start

    def _frames_for(self, records: Sequence[Record], entries: NDArray[np.void]) -> tuple[Frames, bool]:
        """What goes into the buffer, and whether a large record points into a batch's. Fills in the entries' sizes."""
        small: list[Any] = list(records)
        entries["size"] = np.fromiter(map(record_size, small), np.int64, len(small)) + frames.OVERHEAD
        is_borrowed = False
        for at, record in enumerate(small):
            if isinstance(record, bytes):
                if len(record) >= _LARGE_FRAME:
                    self._large[self._count + at], small[at] = frames.frame_around([record]), b""
            elif isinstance(record, Spliced) and not record.has_references:
                self._large[self._count + at], small[at] = frames.frame_around(record.parts), b""  # type: ignore[arg-type]
                is_borrowed = True
            else:
                small[at] = pack_reference(record)
                entries["reference"][at] = len(small[at]) + frames.OVERHEAD
        return Frames.of(small), is_borrowed

    def take_back(self, task: int) -> bool:
        """Forget the latest task's records. If some are on disk already, forget all since `finish`, and say False."""
        if self._last_written_task == task:
            self._empty_buffer()
            self._runs = []
            return False
        while self._tasks and self._tasks[-1][-1] == task:
            kept = int(self._tasks[-1].searchsorted(task))
            self._count -= len(self._tasks[-1]) - kept
            columns: tuple[list[Any], ...] = self._keys, self._entries, self._tasks, self._ends
            for batches in columns:
                batches[-1:] = [batches[-1][:kept]] if kept else []
        self._large = {position: parts for position, parts in self._large.items() if position < self._count}
        return True

    def finish(self) -> list[SortedRun]:
        """Write what is held, and return the runs since the last call."""
        self._write_run()
        runs, self._runs, self._last_written_task = self._runs, [], -1
        return runs

    def _write_run(self) -> None:
        if not self._count:
            return
        unsorted, bounds = np.concatenate(self._entries), np.concatenate([[0], *self._ends])
        by_rank = stable_order(unsorted["rank"])
        index = unsorted.take(by_rank)
        ends = np.cumsum(index["size"], dtype=np.int64)
        numbers, cuts = self._cut(index["rank"], ends)
        extents = np.empty(len(numbers), EXTENT)
        extents["file"], extents["count"] = np.array(numbers) + (self._name << _FILE_NUMBER_BITS), np.diff(cuts)
        extents["bytes"] = np.diff(ends[cuts[1:] - 1], prepend=0)
        extents["stored"] = np.add.reduceat(stored_sizes(index), cuts[:-1], dtype=np.int64)
        extents["first"], extents["last"] = index["rank"][cuts[:-1]], index["rank"][cuts[1:] - 1]
        offsets, crcs = [], []
        stretches = itertools.pairwise(cuts.tolist())
        for (file, size), (start, stop) in zip(extents[["file", "stored"]].tolist(), stretches, strict=True):
            entries = index[start:stop].tobytes()
            framed = self._frames_at(by_rank[start:stop], bounds)
            crcs.append(frames.crc32c(entries))
            offsets.append(append(bucket_path(self._folder, file), [entries, *framed], len(entries) + size))
        extents["offset"], extents["crc"] = offsets, crcs

        keys = isal_zlib.compress(pickle.dumps((self._keys, np.concatenate(self._tasks))), 1)
        tail = [keys, *frames.frame_parts([extents.tobytes()])]
        keys_offset = append(keys_path(self._folder, self._name), tail, sum(map(len, tail)))
        sizes = int(ends[-1]), int(extents["stored"].sum())
        self._runs.append(SortedRun(self._name, (keys_offset, len(keys)), len(extents), len(index), *sizes))
        self._last_written_task = int(self._tasks[-1][-1])
        self._empty_buffer()

    def _frames_at(self, positions: NDArray[np.intp], bounds: NDArray[np.int64]) -> Sequence[frames.Bytes]:
        starts, ends = bounds[positions], bounds[positions + 1]
        if not self._large:
            return [frames.gather(self._framed, starts, ends)]
        held = zip(positions.tolist(), frames.views_of(self._framed, starts, ends), strict=True)
        return [part for position, frame in held for part in self._large.get(position, [frame])]

    def _cut(self, ranks: NDArray[np.int64], ends: NDArray[np.int64]) -> tuple[list[int], NDArray[np.intp]]:
        """The number of each extent's file, and the positions between extents."""
        if isinstance(self._order, HashOrder):
            starts = np.searchsorted((ranks >> (64 - BUCKET_BITS)) + BUCKETS // 2, np.arange(BUCKETS + 1))
            used = np.flatnonzero(np.diff(starts))
            return used.tolist(), np.append(starts[used], len(ranks))
        # Numbers have no known range. Even extents tell phase 2 how they are spread, and it can delete a file as soon
        # as it has passed it. Files grow with the data, so that they stay few.
        total = int(ends[-1])
        step = max(total // BUCKETS, _SMALLEST_ORDERED_EXTENT)
        starts = np.unique(np.searchsorted(ends, np.arange(0, total, step), "right"))
        if self._ordered_bytes - self._ordered_file_start >= max(_SMALLEST_ORDERED_FILE, self._ordered_bytes // 32):
            self._ordered_file, self._ordered_file_start = self._ordered_file + 1, self._ordered_bytes
        self._ordered_bytes += total
        return [self._ordered_file] * len(starts), np.append(starts, len(ranks))


def append(path: Path, parts: Sequence[frames.Bytes], size: int) -> int:
    """Returns the offset at which the parts, `size` bytes in all, were written."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
    try:
        offset = os.lseek(descriptor, 0, os.SEEK_END)
        write_parts(descriptor, parts, size, offset)
    finally:
        os.close(descriptor)
    return offset
