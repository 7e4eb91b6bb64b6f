"""The records of a split expression, numbered from 0."""

import hashlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np
from numpy.typing import NDArray

from shardwriter.errors import ShardwriterError, UsageError
from shardwriter.format.references import StoredRecord
from shardwriter.read.metadata import Metadata, Split
from shardwriter.read.records import ArrayRecords, Fetched, Numbers, Records, TFRecords
from shardwriter.read.remote_records import RemoteRecords
from shardwriter.read.slices import resolve_slices
from shardwriter.storage.folder import Folder
from shardwriter.storage.object_store.folder import RemoteFolder
from shardwriter.units import format_size


class Selection:
    def __init__(self, folder: Folder, metadata: Metadata, split: str) -> None:
        self.folder, self.metadata = folder, metadata
        self.is_partial = bool(metadata.manifest and metadata.manifest.has_partial_splits)
        self.parts = resolve_slices(split, metadata.splits)
        used = {part.split.name: part.split for part in self.parts}
        self._records = {name: _open_records(folder, each, metadata.file_format) for name, each in used.items()}
        self._firsts = np.cumsum([0, *(part.stop - part.start for part in self.parts)])
        self.count = int(self._firsts[-1])
        self.bytes = sum(self._records[split.name].bytes_between(start, stop) for split, start, stop in self.parts)
        self.expect(None)

    def expect(self, window: int | None) -> bool:
        """Reads will be shuffled within `window` examples. False if each record will then cost a request."""
        window_bytes = window and window * self.bytes // max(self.count, 1)
        answers = [records.expect(self.bytes, window_bytes) for records in self._records.values()]
        return all(answers)

    def expect_repeats(self) -> None:
        for records in self._records.values():
            records.expect_repeats()

    def max_ahead(self, readers: int) -> float:
        """The stored bytes by which each of this many readers may run ahead."""
        return min((each.max_ahead / readers for each in self._records.values() if each.max_ahead), default=math.inf)

    def check_sizes(self) -> None:
        for records in self._records.values():
            records.check_sizes()

    def fingerprint(self) -> str:
        """Equal for copies of one build. Without digests, only the shards' lengths and sizes tell builds apart."""
        folder, digests = self.folder, self.folder.digests
        facts = [
            (start, stop, split.lengths, [digests.get(shard) or folder.size(shard) for shard in split.shards])
            for split, start, stop in self.parts
        ]
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]

    def fetch(self, numbers: Numbers, by_column: bool = False) -> Sequence[Fetched]:
        if len(self.parts) == 1:
            return self._records[self.parts[0].split.name].fetch(numbers + self.parts[0].start, by_column)
        fetched: dict[int, Fetched] = {}
        for split, places, within in self._by_part(numbers):
            fetched.update(zip(places.tolist(), self._records[split].fetch(within), strict=True))
        return [fetched[place] for place in range(len(numbers))]

    def references(self, numbers: Numbers) -> list[StoredRecord] | None:
        """Where the records lie, if they are of one split in TFRecord shards on a disk."""
        (split, _, within), *others = self._by_part(numbers)
        records = self._records[split]
        return records.references(within) if type(records) is TFRecords and not others else None

    def shards(self) -> Iterator[tuple[str, int, int, int]]:
        """Yield each shard's name, the first record selected from it, that one's number here, and a count."""
        for (split, start, stop), first in zip(self.parts, self._firsts.tolist(), strict=False):
            ends = itertools.accumulate(split.lengths)
            for shard, length, end in zip(split.shards, split.lengths, ends, strict=True):
                begin = max(start, end - length)
                if (count := min(stop, end) - begin) > 0:
                    yield shard, begin - (end - length), first + begin - start, count

    def sizes(self, numbers: Numbers) -> Numbers:
        if len(self.parts) == 1:
            return self._records[self.parts[0].split.name].sizes(numbers + self.parts[0].start)
        sizes = np.empty_like(numbers)
        for split, places, within in self._by_part(numbers):
            sizes[places] = self._records[split].sizes(within)
        return sizes

    def place(self, number: int) -> str:
        ((split, _, within),) = self._by_part(np.array([number]))
        return self._records[split].place(int(within[0]))

    def read_ahead(self, start: int, stop: int) -> None:
        for part, first in zip(self.parts, self._firsts.tolist(), strict=False):
            begin, end = max(part.start, part.start + start - first), min(part.stop, part.start + stop - first)
            if begin < end:
                self._records[part.split.name].read_ahead(begin, end)

    def _by_part(self, numbers: Numbers) -> Iterator[tuple[str, NDArray[np.intp], Numbers]]:
        """Yield, for each part, its split, which of `numbers` fall in it, and their numbers within that split."""
        owners = self._firsts.searchsorted(numbers, "right") - 1
        for owner in np.unique(owners).tolist():
            places, part = np.flatnonzero(owners == owner), self.parts[owner]
            yield part.split.name, places, numbers[places] - self._firsts[owner] + part.start


def _open_records(folder: Folder, split: Split, file_format: str) -> Records:
    cache = folder.cache
    if file_format == "tfrecord":
        return RemoteRecords(cast(RemoteFolder, folder), split, cache) if cache else TFRecords(folder, split)
    if file_format != "array_record":
        raise ShardwriterError(
            f"{folder.path} is stored as {file_format}. Build it as tfrecord or array_record to read it."
        )
    if cache and not cache.holds(size := sum(folder.size(shard) for shard in split.shards if shard in folder)):
        raise UsageError(
            f"ArrayRecord shards are read from whole copies, and the {format_size(size)} of {split.name} don't fit in "
            "the cache. Pass a larger cache_size, or build the dataset as tfrecord."
        )
    return ArrayRecords(folder, split)
