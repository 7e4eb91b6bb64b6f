"""A split's records by number, each checked as it is read."""

import functools
import itertools
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardwriter import native
from shardwriter.codec.decode.columns import LargeRecords
from shardwriter.codec.slices import starts_of
from shardwriter.errors import DamageError
from shardwriter.format.frames import (
    FOOTER_BYTES,
    HEADER_BYTES,
    OVERHEAD,
    Frames,
    damaged_frames,
    header,
    masked_crc,
    views_of,
)
from shardwriter.format.references import StoredRecord
from shardwriter.read.array_records import ArrayRecordShard
from shardwriter.read.framed import FrameList, are_many_and_small, read_frames, sound_records
from shardwriter.read.indexing import find_or_build_index
from shardwriter.read.metadata import INFO_NAME, Split
from shardwriter.read.scan import checksum_error
from shardwriter.sort.orders import stable_order
from shardwriter.storage.disk.folder import DiskFolder
from shardwriter.storage.folder import REMEDY, Folder

Numbers = NDArray[np.int64]
# Damage comes back in the record's place, so that its neighbours in a batch are not lost with it.
Fetched = bytes | memoryview | DamageError
_LARGE_RECORD = 16 << 10


def equal_runs(*columns: Numbers) -> Iterator[slice]:
    """Cut the rows wherever a value changes in any of the columns."""
    changes = functools.reduce(np.logical_or, [column[1:] != column[:-1] for column in columns])
    cuts = [0, *(changes.nonzero()[0] + 1).tolist(), len(columns[0])] if len(columns[0]) else []
    return itertools.starmap(slice, itertools.pairwise(cuts))


def has_damage(fetched: Sequence[Fetched]) -> bool:
    return not isinstance(fetched, Frames | LargeRecords) and DamageError in map(type, fetched)


def one_by_one(fetched: Sequence[Fetched]) -> Sequence[Fetched]:
    """Return the records as a sequence that copies none of them."""
    return views_of(fetched.data, *fetched.record_spans()) if isinstance(fetched, Frames) else fetched


def bytes_in(fetched: Sequence[Fetched]) -> int:
    if isinstance(fetched, Frames):
        return len(fetched.framed) - OVERHEAD * len(fetched)
    if isinstance(fetched, LargeRecords):
        return sum(map(len, fetched.strings + fetched.rests))
    return sum(len(each) for each in fetched if not isinstance(each, DamageError))


class _Reads(NamedTuple):
    """Frames of one shard, in stored order."""

    shard: str
    offsets: Numbers
    sizes: Numbers
    places: NDArray[np.intp]  # among the records that were asked for


def _read_into_one_buffer(folder: Folder, reads: list[_Reads], count: int) -> Frames | None:
    sizes = np.empty(count, np.int64)
    for each in reads:
        sizes[each.places] = each.sizes
    bounds = starts_of(sizes)
    buffer = np.empty(bounds[-1], np.uint8).data

    def read(some: _Reads, file: int) -> bool:
        return native.core.read_spans(file, some.offsets, some.sizes, buffer, bounds[some.places])

    are_whole = all(folder.with_descriptor(each.shard, functools.partial(read, each)) for each in reads)
    return Frames(buffer, bounds) if are_whole and not len(damaged_frames(buffer, bounds[:-1], bounds[1:])) else None


def _read_large(folder: Folder, reads: list[_Reads], count: int) -> LargeRecords | None:
    names, strings, rests = set(), [b""] * count, [b""] * count

    def read(some: _Reads, file: int) -> tuple[bytes, list[bytes], list[bytes]] | None:
        return native.core.read_large_records(file, some.offsets, some.sizes)

    for each in reads:
        if (found := folder.with_descriptor(each.shard, functools.partial(read, each))) is None:
            return None
        names.add(found[0].decode(errors="replace"))
        for place, string, rest in zip(each.places.tolist(), *found[1:], strict=True):
            strings[place], rests[place] = string, rest
    return LargeRecords(names.pop(), strings, rests) if len(names) == 1 else None


class Records(ABC):
    max_ahead: int | None = None  # The bytes by which all readers together may run ahead, if that is limited.

    def __init__(self, folder: Folder, split: Split) -> None:
        self.folder, self.split = folder, split
        self._firsts = np.cumsum([0, *split.lengths])

    def _shards_of(self, numbers: Numbers) -> Numbers:
        return self._firsts.searchsorted(numbers, "right") - 1

    def fetch(self, numbers: Numbers, by_column: bool = False) -> Sequence[Fetched]:
        """Read in stored order, which opens each shard once and spares a disk its seeks, and given back as asked.

        `by_column` says that they will be decoded as a batch.
        """
        order = stable_order(numbers)
        fetched = self._fetch_sorted(numbers[order]) if len(numbers) else []
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        return list(map(fetched.__getitem__, places.tolist()))

    def _fetch_sorted(self, numbers: Numbers) -> list[Fetched]:
        fetched, shards = list[Fetched](), self._shards_of(numbers)
        for run in equal_runs(shards):
            fetched += self._fetch_from(int(shards[run.start]), numbers[run])
        return fetched

    @abstractmethod
    def _fetch_from(self, shard: int, numbers: Numbers) -> list[Fetched]: ...

    @abstractmethod
    def sizes(self, numbers: Numbers) -> Numbers:
        """The bytes that each record takes, known without reading it."""

    @abstractmethod
    def bytes_between(self, start: int, stop: int) -> int: ...

    def expect(self, total: int, window: int | None) -> bool:
        """Say that `total` bytes will be read, shuffled within `window` bytes.

        False if each record then costs a request.
        """
        return True

    def expect_repeats(self) -> None:  # noqa: B027
        """Say that the readers of this machine will each want the same records, at about the same time."""

    @abstractmethod
    def place(self, number: int) -> str: ...

    def check_sizes(self) -> None:
        """Raise for a shard that is missing or half copied."""
        for shard in self.split.shards:
            self.folder.size(shard)

    def read_ahead(self, start: int, stop: int) -> None:  # noqa: B027 (a hint that a format may ignore)
        """Records `start` to `stop` are about to be read."""


class TFRecords(Records):
    def __init__(self, folder: Folder, split: Split) -> None:
        super().__init__(folder, split)
        self._index_place = self._find_index()
        if len(self._index) != split.examples + 1:
            raise DamageError(f"{self._index_place} and {INFO_NAME} disagree on the number of records. {REMEDY}")
        self._bases = self._index[self._firsts]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_index"}

    @functools.cached_property
    def _index(self) -> Numbers:
        return self._map_index()

    def _find_index(self) -> str:
        """Returns its place, for messages."""
        assert isinstance(self.folder, DiskFolder)
        self._index_folder, self._index_name = find_or_build_index(self.folder, self.split)
        return self._index_folder.place(self._index_name)

    def _map_index(self) -> Numbers:
        return self._index_folder.map_index(self._index_name)

    def bytes_between(self, start: int, stop: int) -> int:
        return int(self._index[stop] - self._index[start])

    def check_sizes(self) -> None:
        for shard, expected in zip(self.split.shards, np.diff(self._bases).tolist(), strict=True):
            if (size := self.folder.size(shard)) != expected:
                raise DamageError(
                    f"{self.folder.place(shard)}, offset {min(size, expected)}: "
                    f"the file has {size} bytes, but the index says {expected}. {REMEDY}"
                )

    def fetch(self, numbers: Numbers, by_column: bool = False) -> Sequence[Fetched]:
        if native.is_available and len(numbers) > 1 and not self.folder.remote:
            return self._fetch_in_bulk(numbers, by_column) or super().fetch(numbers)
        return super().fetch(numbers)

    def _fetch_in_bulk(self, numbers: Numbers, by_column: bool) -> Frames | LargeRecords | None:
        """Read many records in one call.

        Return None if any record is damaged. Reading them one by one then shows which.
        """
        order = stable_order(numbers)
        stored = numbers[order]
        shards, starts = self._shards_of(stored), self._index[stored]
        offsets, sizes = starts - self._bases[shards], self._index[stored + 1] - starts
        if ((sizes < OVERHEAD) | (sizes > self._shard_sizes[shards] - offsets) | (offsets < 0)).any():
            return None
        runs = [(self.split.shards[shards[run.start]], run) for run in equal_runs(shards)]
        reads = [_Reads(name, offsets[run], sizes[run], order[run]) for name, run in runs]
        large = _read_large(self.folder, reads, len(numbers)) if by_column and sizes.min() >= _LARGE_RECORD else None
        return large or _read_into_one_buffer(self.folder, reads, len(numbers))

    @functools.cached_property
    def _shard_sizes(self) -> Numbers:
        return np.array([self.folder.size(shard) if shard in self.folder else 0 for shard in self.split.shards])

    def _fetch_from(self, shard: int, numbers: Numbers) -> list[Fetched]:
        name, starts = self.split.shards[shard], self._index[numbers]
        offsets, sizes = starts - self._bases[shard], self._index[numbers + 1] - starts
        try:
            possible = (offsets >= 0) & (sizes >= OVERHEAD) & (sizes <= self.folder.size(name) - offsets)
            frames = (
                read_frames(functools.partial(self.folder.read_ranges, name), offsets * possible, sizes * possible)
                or ()
            )
        except DamageError as error:
            if len(numbers) == 1:
                return [error]
            return [self._fetch_from(shard, each)[0] for each in numbers[:, None]]
        return self._all_checked(frames, name, offsets, sizes)

    def _all_checked(self, frames: FrameList, shard: str, offsets: Numbers, sizes: Numbers) -> list[Fetched]:
        if frames and are_many_and_small(sizes) and (records := sound_records(frames, sizes)):
            return list(records)
        return list(map(self._checked, frames, itertools.repeat(shard), offsets.tolist(), sizes.tolist()))

    def references(self, numbers: Numbers) -> list[StoredRecord]:
        shards, starts = self._shards_of(numbers), self._index[numbers]
        paths = {shard: self.folder.place(self.split.shards[shard]) for shard in set(shards.tolist())}
        offsets, sizes = starts - self._bases[shards], self._index[numbers + 1] - starts - OVERHEAD
        return list(map(StoredRecord, map(paths.__getitem__, shards.tolist()), offsets.tolist(), sizes.tolist()))

    def _checked(self, frame: bytes | memoryview, shard: str, offset: int, size: int) -> Fetched:
        if not frame or frame[:HEADER_BYTES] != header(size - OVERHEAD):
            return DamageError(
                f"{self.folder.place(shard)}, offset {offset}: the record of {size} bytes that {self._index_place} "
                f"names is not there, so one of the two files is damaged. {REMEDY}"
            )
        record = memoryview(frame)[HEADER_BYTES:-FOOTER_BYTES]
        if masked_crc(record) != int.from_bytes(frame[-FOOTER_BYTES:], "little"):
            return checksum_error(self.folder, shard, offset)
        return record

    def sizes(self, numbers: Numbers) -> Numbers:
        sizes: Numbers = self._index[numbers + 1] - self._index[numbers]
        return sizes.clip(0, 1 << 40)  # A damaged index must not upset sums of these.

    def place(self, number: int) -> str:
        shard = int(self._shards_of(np.array(number)))
        return f"{self.folder.place(self.split.shards[shard])}, offset {self._index[number] - self._bases[shard]}"

    def read_ahead(self, start: int, stop: int) -> None:
        first, last = self._shards_of(np.array([start, stop - 1])).tolist()
        for shard in range(first, last + 1):
            base, end = self._bases[shard : shard + 2].tolist()
            begin, end = max(base, int(self._index[start])), min(end, int(self._index[stop]))
            self.folder.read_ahead(self.split.shards[shard], begin - base, end - begin)


class ArrayRecords(Records):
    _OPEN_SHARDS = 8

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_local"}

    @functools.cached_property
    def _local(self) -> threading.local:
        return threading.local()

    def _fetch_from(self, shard: int, numbers: Numbers) -> list[Fetched]:
        if getattr(self._local, "process", None) != os.getpid():  # A reader serves one thread of one process.
            self._local.process = os.getpid()
            self._local.open = functools.lru_cache(self._OPEN_SHARDS)(functools.partial(ArrayRecordShard, self.folder))
        fetched: list[Fetched] = []
        for number in (numbers - self._firsts[shard]).tolist():
            try:
                fetched.append(self._local.open(self.split.shards[shard], self.split.lengths[shard]).read(number))
            except DamageError as error:
                self._local.open.cache_clear()
                fetched.append(error)
        if self.split.shards[shard] in self.folder and not self.folder.remote:  # A cached copy never changes.
            self.folder.check_unchanged(self.split.shards[shard])
        return fetched

    @functools.cached_property
    def _mean_size(self) -> int:
        stored = sum(self.folder.size(shard) for shard in self.split.shards if shard in self.folder)
        return stored // max(self.split.examples, 1)

    def bytes_between(self, start: int, stop: int) -> int:
        return (stop - start) * self._mean_size

    def sizes(self, numbers: Numbers) -> Numbers:
        return np.full(len(numbers), self._mean_size)  # Only reading tells a record's own.

    def place(self, number: int) -> str:
        shard = int(self._shards_of(np.array(number)))
        return f"{self.folder.place(self.split.shards[shard])}, record {number - self._firsts[shard]}"
