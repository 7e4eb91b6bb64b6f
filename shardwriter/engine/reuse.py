"""Copying finished tasks' records from the last build, in place of running those tasks."""

import itertools
import operator
from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardwriter.changes.fingerprints import Fingerprint
from shardwriter.changes.samples import RecordSample
from shardwriter.engine.keys import POSITION_BITS
from shardwriter.engine.last_build import NOT_FOUND, Details, LastBuild
from shardwriter.errors import DamageError
from shardwriter.format.references import Record

_MAX_TASKS_AT_ONCE = 2048
_MAX_RECORDS_AT_ONCE = 16_384


class PlacedRecords(NamedTuple):
    """Finished records, each with its position: its task's number, and its place in that task."""

    keys: Sequence[Any]
    records: Sequence[Record]
    positions: Sequence[int]


class Reuser:
    """Copies from the last build the records of the tasks of one job, from number `start` on."""

    def __init__(
        self, last: LastBuild, start: int, fingerprints: Sequence[Fingerprint], chunk_bytes: int, references: bool
    ) -> None:
        self._last = last
        self._start = start
        self._rows = last.find(fingerprints)
        self._chunk_bytes = chunk_bytes
        self._references = references

    def has(self, task: int) -> bool:
        return self._rows[task - self._start] != NOT_FOUND

    def in_place(self, stop: int) -> int:
        """How many of the job's first tasks, before `stop`, have the number that they had in the last build."""
        return sum(1 for _ in itertools.takewhile(bool, map(operator.eq, self._rows, range(self._start, stop))))

    def copy(self, first: int, stop: int) -> Generator[PlacedRecords, None, list[Details]]:
        """Yield the records of some tasks from `first` on, and return those tasks' details.

        It ends before a task that must be run after all, since one of its records is damaged.
        """
        details = self._details(first, stop)
        lengths = np.array([len(each.keys) for each in details], np.int64)
        places = self._last.positions(self._rows[first - self._start : first - self._start + len(details)])
        ends = np.cumsum(self._last.sizes(places))
        bounds = np.cumsum(lengths)
        fitting = int(np.searchsorted(bounds, np.searchsorted(ends, self._chunk_bytes, "right"), "right"))
        if details and not fitting:
            return (yield from self._copy_large(first, details[0], places[: lengths[0]], ends[: lengths[0]]))
        records = self._last.read(places[: bounds[fitting - 1] if fitting else 0], references=self._references)
        if None in records:
            fitting = int(np.searchsorted(bounds, records.index(None), "right"))
            self._rows[first + fitting - self._start] = NOT_FOUND
        details, lengths = details[:fitting], lengths[:fitting]
        if count := int(lengths.sum()):
            firsts = (np.arange(first, first + fitting) << POSITION_BITS) - (bounds[:fitting] - lengths)
            positions = (np.repeat(firsts, lengths) + np.arange(count)).tolist()
            yield PlacedRecords([key for each in details for key in each.keys], records[:count], positions)  # type: ignore[arg-type]
        return details

    def sample(self, task: int) -> str | None:
        """The digest that running the task should give. None if it would not be reused."""
        if not (details := self._details(task, task + 1)):
            return None
        sample, places = RecordSample(), self._last.positions([self._rows[task - self._start]])
        for at, key in enumerate(details[0].keys):
            if sample.is_full:
                break
            if (record := self._last.read(places[at : at + 1], references=False)[0]) is None:
                return None
            sample.add([key], [record])
        return sample.digest

    def _details(self, first: int, stop: int) -> list[Details]:
        at = first - self._start
        rows = list(itertools.takewhile(NOT_FOUND.__ne__, self._rows[at : at + min(stop - first, self._at_once)]))
        found: list[Details] = []
        count = 0
        for details in self._last.details(rows):
            found.append(details)
            if (count := count + len(details.keys)) >= _MAX_RECORDS_AT_ONCE:
                break
        return found

    @property
    def _at_once(self) -> int:
        """About as many tasks as a chunk holds, so that few are looked at twice."""
        return min(_MAX_TASKS_AT_ONCE, self._chunk_bytes // self._last.bytes_a_task + 1)

    def _copy_large(
        self, task: int, details: Details, places: NDArray[np.int64], ends: NDArray[np.int64]
    ) -> Generator[PlacedRecords, None, list[Details]]:
        """All is checked before any is yielded, since a task is copied whole or not at all."""
        cuts = [
            *np.unique(np.searchsorted(ends, np.arange(0, ends[-1], self._chunk_bytes), "right")).tolist(),
            len(ends),
        ]
        chunks = list(itertools.pairwise(cuts))
        if any(None in self._last.read(places[a:b], references=self._references) for a, b in chunks):
            self._rows[task - self._start] = NOT_FOUND
            return []
        for a, b in chunks:
            records = self._last.read(places[a:b], references=self._references)
            if None in records:
                raise DamageError("a shard of the last build changed while it was copied")
            positions = range((task << POSITION_BITS) + a, (task << POSITION_BITS) + b)
            yield PlacedRecords(details.keys[a:b], records, positions)  # type: ignore[arg-type]
        return [details]
