"""What one job's tasks read and gave. It is kept in the work folder, for a resumed run and for the recipe."""

import collections
import os
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from shardwriter.changes.fingerprints import Fingerprint
from shardwriter.errors import DamageError
from shardwriter.format import frames
from shardwriter.format.recipe import Dependency, pack, unpack
from shardwriter.format.task_log import TASK, TaskLogPart
from shardwriter.sort.later_repeats import KEYED

_MAX_RECORDS = 2_000_000  # Keys are held until the job ends. Only a job of a single task gets this far.
_SUFFIX = ".log"

LogPlace = tuple[str, int, int, int]  # file, offset, size, CRC-32C


class JobLog(NamedTuple):
    part: TaskLogPart | None  # None if the tasks can't be reused
    named: Sequence[Dependency]  # by the tasks' inputs, unless the digest of all inputs covers them
    shared: Sequence[Dependency]  # all else that the tasks used
    cache_entries: dict[str, bytes]
    keyed: bytes = b""  # rows for `later_repeats`


class LogWriter:
    """Appends to a file of its own."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / f"{uuid.uuid4().hex[:12]}{_SUFFIX}"

    def write(self, log: JobLog) -> LogPlace:
        data = pack(log)
        with self._path.open("ab") as file:
            offset = file.tell()
            file.write(data)
        return self._path.name, offset, len(data), frames.crc32c(data)


def read_log(folder: Path, place: LogPlace) -> JobLog:
    name, offset, size, crc = place
    try:
        with (folder / name).open("rb") as file:
            data = os.pread(file.fileno(), size, offset)
    except FileNotFoundError:
        data = b""
    if frames.crc32c(data) != crc or len(data) != size:
        raise DamageError(f"{folder / name} is damaged at offset {offset}")
    part, *rest = unpack(data)
    return JobLog(part and TaskLogPart(*part), *rest)


def log_files(folder: Path) -> list[Path]:
    return list(folder.glob(f"*{_SUFFIX}"))


class JobRecorder:
    """Gathers a job's share of the task log as its tasks run."""

    def __init__(self, start: int, fingerprints: Sequence[Fingerprint], *, reusable: bool, ints_are_text: bool) -> None:
        self._start = start
        self._fingerprints = fingerprints
        self._reusable = reusable
        self._ints_are_text = ints_are_text  # In a shuffled split, NumPy's ints and Python's sort alike.
        self._keys: list[Any] = []
        self._counted: dict[int, int] = {}  # By task: how many of its first keys were 0, 1, 2 and on, and are not held.
        self._records = 0
        self._ranks: list[NDArray[np.int64]] = []
        self._keyed: list[NDArray[np.void]] = []
        self.lengths: collections.Counter[int] = collections.Counter()
        self.counters: dict[int, dict[str, int]] = {}
        self.must_rerun: set[int] = set()

    def add(self, tasks: NDArray[np.int64], keys: Sequence[Any], ranks: NDArray[np.int64]) -> None:
        self._records += len(keys)
        if len(tasks) and (task := int(tasks[0])) == tasks[-1]:
            before, self.lengths[task] = self.lengths[task], self.lengths[task] + len(tasks)
            if self._counted.get(task, 0) == before and keys == range(before, self.lengths[task]):
                self._counted[task], keys = self.lengths[task], ()
        else:
            self.lengths.update(tasks.tolist())
        self._reusable = self._reusable and self._records <= _MAX_RECORDS
        if self._reusable:
            self._keys += keys
            self._ranks.append(ranks)

    def note_keys(self, keys: Sequence[bytes], ranks: NDArray[np.int64]) -> None:
        rows = np.empty(len(ranks), KEYED)
        rows["hash"] = np.frombuffer(b"".join(map(xxhash.xxh3_128_digest, keys)), "<u8").reshape(-1, 2)
        rows["rank"] = ranks
        self._keyed.append(rows)

    def keyed(self, stop: int) -> bytes:
        count = sum(length for task, length in self.lengths.items() if task < stop)
        return np.concatenate(self._keyed)[:count].tobytes() if self._keyed else b""

    def part(self, stop: int) -> TaskLogPart | None:
        """Return the log of the tasks before `stop`. None if they can't be reused."""
        if not self._reusable:
            return None
        rows = np.zeros(stop - self._start, TASK)
        digests = b"".join(each.digest or bytes(16) for each in self._fingerprints[: len(rows)])
        rows["fingerprint"] = np.frombuffer(digests, "<u8").reshape(-1, 2)
        rows["records"] = lengths = [self.lengths.get(task, 0) for task in range(self._start, stop)]
        details, at = [], 0
        for task, length, fingerprint in zip(range(self._start, stop), lengths, self._fingerprints, strict=False):
            counted = self._counted.get(task, 0)
            held, at = self._keys[at : at + length - counted], at + length - counted
            keys: list[Any] | int = [*range(counted), *held] if held else counted
            may_reuse = fingerprint.digest and task not in self.must_rerun
            details.append(self._details(keys, self.counters.get(task)) if may_reuse else b"")
        rows["details_size"] = list(map(len, details))
        ranks = np.concatenate([np.empty(0, np.int64), *self._ranks])[: sum(lengths)]
        return TaskLogPart(rows.tobytes(), ranks.astype("<i8").tobytes(), b"".join(details))

    def _details(self, keys: Any, counters: dict[str, int] | None) -> bytes:
        try:
            return pack((keys, counters))
        except (TypeError, OverflowError):
            if self._ints_are_text and all(isinstance(key, int | np.integer) for key in keys):
                plain = [int(key) for key in keys]
                return pack((plain, counters)) if max(map(abs, plain), default=0) < 1 << 63 else b""
            return b""
