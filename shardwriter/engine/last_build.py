"""The published build of a split, as a store of finished tasks whose records can be copied."""

import functools
import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardwriter.changes.fingerprints import Fingerprint
from shardwriter.errors import DamageError
from shardwriter.format import frames
from shardwriter.format.index import map_index
from shardwriter.format.recipe import unpack
from shardwriter.format.references import SMALLEST_REFERENCE, Record, StoredRecord
from shardwriter.format.task_log import map_task_log
from shardwriter.storage.folder import Folder

NOT_FOUND = -1
_MAX_OPEN_SHARDS = 64
_STEP = 1 << 18


class Details(NamedTuple):
    keys: Sequence[Any]
    counters: dict[str, int] | None


@dataclass(frozen=True)
class LastBuild:
    """The published split that records may be copied from.

    It pickles as its paths. Its tables are files that each process maps, so their size costs no memory.
    """

    tables: Path  # a folder
    task_log: Path
    shards: Sequence[Path]
    shard_lengths: Sequence[int]
    index: Path | None  # None for ArrayRecord shards, which have their own
    build: str | None = None
    refers_to_all: bool = False  # Even small records stay unread until phase 2, which may then keep whole shards.
    elsewhere: Folder | None = None  # Where the shards are, while there are no local copies at their paths.

    def __reduce__(self) -> tuple[Any, ...]:
        return LastBuild, tuple(getattr(self, each.name) for each in fields(self))

    def make_tables(self) -> None:
        """Write the tables that find a task's records.

        Raises DamageError if the log does not say where every record is.
        """
        rows, ranks, unpack_details = map_task_log(self.task_log)
        unpack_details(self.tables / "details")
        for name, column in (("first_record", "records"), ("first_detail", "details_size")):
            np.cumsum(rows[column], dtype=np.int64, out=self._create(name, len(rows) + 1)[1:])
        by_fingerprint, in_order = self._create("by_fingerprint", len(rows)), self._create("ranks", len(ranks))
        for at in range(0, len(rows), _STEP):  # The leading bits of a fingerprint, above the number of its row.
            leading = self._leading_bits(rows["fingerprint"][at : at + _STEP])
            by_fingerprint[at : at + _STEP] = leading | np.arange(at, at + len(leading))
        by_fingerprint.sort()
        in_order[:] = ranks
        in_order.sort()
        if len(ranks) - self._drop_repeats(in_order, ranks) != sum(self.shard_lengths):
            raise DamageError("some of its keys are too alike to tell their places")

    def _drop_repeats(self, in_order: NDArray[np.int64], ranks: NDArray[np.int64]) -> int:
        """A record whose key had come before was not stored, so its task must run again. Returns how many there are."""
        must_run, kept, repeated = self._create("must_run", len(self._log[0])), 0, []
        for at in range(0, len(ranks), _STEP):
            part = in_order[at : at + _STEP]
            is_new = np.append(not at or part[0] != in_order[kept - 1], part[1:] != part[:-1])
            repeated.append(np.unique(part[~is_new]))
            in_order[kept : (kept := kept + int(is_new.sum()))] = part[is_new]
        in_order[kept:] = np.iinfo(np.int64).max
        if len(keys := np.unique(np.concatenate(repeated))):
            is_met = np.zeros(len(keys), bool)
            for at in range(0, len(ranks), _STEP):
                key_numbers = keys.searchsorted(ranks[at : at + _STEP]).clip(max=len(keys) - 1)
                places = np.flatnonzero(keys[key_numbers] == ranks[at : at + _STEP])
                met, firsts = np.unique(key_numbers[places], return_index=True)
                dropped = at + np.delete(places, firsts[~is_met[met]])
                must_run[self._table("first_record").searchsorted(dropped, "right") - 1] = is_met[met] = True
        return len(ranks) - kept

    def records_of_first(self, tasks: int) -> int | None:
        """Count the records of the first `tasks` tasks. None if those are all the tasks."""
        return None if tasks == len(self._log[0]) else int(self._table("first_record")[tasks])

    def readable(self, record: Record) -> Record:
        """Make one of its records readable before the shards are fetched."""
        if self.elsewhere and type(record) is StoredRecord and Path(record.path).parent == self.tables:
            return self.elsewhere.read(Path(record.path).name, record.offset + frames.HEADER_BYTES, record.size)
        return record

    def find(self, fingerprints: Sequence[Fingerprint]) -> list[int]:
        """The row of each of these tasks, or NOT_FOUND."""
        rows = self._log[0]
        wanted = np.frombuffer(b"".join(each.digest or bytes(16) for each in fingerprints), "<u8").reshape(-1, 2)
        table = self._table("by_fingerprint")
        nearest = np.searchsorted(table, self._leading_bits(wanted)).clip(max=len(table) - 1)
        found = table[nearest] & self._row_mask
        candidates = rows[found]
        holds = (
            (candidates["fingerprint"] == wanted).all(1)
            & (candidates["details_size"] > 0)
            & (self._table("must_run")[found] == 0)
        )
        numbers: list[int] = np.where(holds, found, NOT_FOUND).tolist()
        return numbers

    def details(self, rows: Sequence[int]) -> Iterator[Details]:
        table, at, content = self._table("first_detail"), np.array(rows, np.int64), self._details
        for start, stop in zip(table[at].tolist(), table[at + 1].tolist(), strict=True):
            keys, counters = unpack(content[start:stop])
            yield Details(range(keys) if type(keys) is int else keys, counters)

    def positions(self, rows: Sequence[int]) -> NDArray[np.int64]:
        """Where the records of these tasks lie in the split, in the order they were yielded."""
        table, at = self._table("first_record"), np.array(rows, np.int64)
        lengths = table[at + 1] - table[at]
        numbers = np.repeat(table[at] - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())
        return np.asarray(np.searchsorted(self._table("ranks"), self._log[1][numbers]), np.int64)

    def sizes(self, positions: NDArray[np.int64]) -> NDArray[np.int64]:
        if self.index is None:  # A guess that errs high, since these records are compressed.
            return np.full(len(positions), 8 * self.bytes_a_task * len(self._log[0]) // len(self._log[1]) + 1)
        sizes: NDArray[np.int64] = self._offsets[positions + 1] - self._offsets[positions]
        return sizes

    def read(self, positions: NDArray[np.int64], *, references: bool) -> list[Record | None]:
        """Return these records, with None for a damaged one. A reference is checked when it is copied."""
        shards = np.searchsorted(self._shard_starts, positions, "right") - 1
        if self.index is None:
            return self._read_array_records(shards, positions - self._shard_starts[shards])
        offsets, sizes = self._offsets[positions] - self._offsets[self._shard_starts[shards]], self.sizes(positions)
        records: list[Record | None] = [None] * len(positions)
        is_large = ((sizes >= SMALLEST_REFERENCE) | self.refers_to_all) & references
        for at in np.flatnonzero(is_large).tolist():
            records[at] = StoredRecord(str(self.shards[shards[at]]), int(offsets[at]), int(sizes[at]) - frames.OVERHEAD)
        small = np.flatnonzero(~is_large)
        small = small[np.argsort(positions[small])]
        places = zip(shards[small].tolist(), sizes[small].tolist(), offsets[small].tolist(), strict=True)
        framed = list(itertools.starmap(self._read_frame, places))
        ends = np.cumsum(list(map(len, framed)), dtype=np.int64)
        damaged = set(frames.damaged_frames(b"".join(framed), ends - sizes[small], ends).tolist())
        for number, (at, frame) in enumerate(zip(small.tolist(), framed, strict=True)):
            records[at] = None if number in damaged else frame[frames.HEADER_BYTES : -frames.FOOTER_BYTES]
        return records

    def _read_frame(self, shard: int, size: int, offset: int) -> bytes:
        if self.elsewhere:
            return self.elsewhere.read(self.shards[shard].name, offset, size)
        return os.pread(self._open(shard).fileno(), size, offset)

    def _read_array_records(self, shards: NDArray[np.intp], numbers: NDArray[np.int64]) -> list[Record | None]:
        from array_record.python.array_record_module import ArrayRecordReader

        records: list[Record | None] = [None] * len(numbers)
        for shard, group in itertools.groupby(np.argsort(shards, kind="stable").tolist(), shards.tolist().__getitem__):
            places = list(group)
            try:
                reader = ArrayRecordReader(str(self.shards[shard]), "readahead_buffer_size:0,max_parallelism:0")
                for at, record in zip(places, reader.read(numbers[places].tolist()), strict=True):
                    records[at] = record
                reader.close()
            except RuntimeError:
                continue
        return records

    def _leading_bits(self, fingerprints: NDArray[np.uint64]) -> NDArray[np.int64]:
        bits: NDArray[np.int64] = (fingerprints[:, 0] >> np.uint64(1)).astype(np.int64) & ~self._row_mask
        return bits

    def _create(self, name: str, length: int) -> NDArray[np.int64]:
        return np.asarray(np.memmap(self.tables / name, np.int64, "w+", shape=(length,)))

    @functools.cached_property
    def bytes_a_task(self) -> int:
        size = int(self._offsets[-1]) if self.index else sum(shard.stat().st_size for shard in self.shards)
        return size // len(self._log[0]) + 1

    @functools.cached_property
    def _table(self) -> Any:
        return functools.cache(lambda name: np.asarray(np.memmap(self.tables / name, np.int64, "r")))

    @functools.cached_property
    def _open(self) -> Any:
        return functools.lru_cache(_MAX_OPEN_SHARDS)(lambda shard: self.shards[shard].open("rb", buffering=0))

    @functools.cached_property
    def _log(self) -> tuple[NDArray[np.void], NDArray[np.int64]]:
        return map_task_log(self.task_log)[:2]

    @functools.cached_property
    def _details(self) -> memoryview:
        path = self.tables / "details"
        return np.memmap(path, np.uint8, "r").data if path.stat().st_size else memoryview(b"")

    @functools.cached_property
    def _row_mask(self) -> int:
        return (1 << len(self._log[0]).bit_length()) - 1

    @functools.cached_property
    def _offsets(self) -> NDArray[np.int64]:
        assert self.index
        return map_index(self.index)

    @functools.cached_property
    def _shard_starts(self) -> NDArray[np.int64]:
        return np.cumsum([0, *self.shard_lengths[:-1]], dtype=np.int64)
