"""Stored records as tasks. They are copied as they are, unless a label must be renumbered or a field dropped."""

import abc
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwriter.changes.digest import digest_bytes
from shardwriter.codec.decode.message import parse_lists
from shardwriter.engine.source import EncodedBatch, Pair, Skip, Source, StageRunner, Tasks
from shardwriter.errors import BuildError
from shardwriter.format.references import Record
from shardwriter.packing.settings import Settings
from shardwriter.sort.orders import Keys
from shardwriter.units import MIB

BATCH_BYTES = 4 * MIB


class Span(abc.ABC):
    """Consecutive records of one file."""

    count: int

    @abc.abstractmethod
    def batches(self, by_reference: bool) -> Iterator[Sequence[Record | BuildError]]:
        """Yield the span's records in order, a few megabytes at a time.

        An error stands in the place of each bad one.
        """

    def rewrite(self, record: bytes) -> bytes:
        return record

    @abc.abstractmethod
    def describe(self) -> str: ...

    @abc.abstractmethod
    def identity(self) -> object: ...


class RecordTasks(Source, Tasks):
    """The tasks that copy a source's records.

    `origin` is the source's split, of which a hold-out may give `split` only a share.
    """

    def __init__(self, split: str, origin: str, spans: Sequence[Span], settings: Settings, may_skip: bool) -> None:
        self._split, self._origin, self._spans, self._settings = split, origin, spans, settings
        self._firsts = [0, *itertools.accumulate(span.count for span in spans)]
        self._divides = settings.holdout.divides(origin)
        # Damage behind a reference shows only while the shards are written, when it is too late to skip it.
        self._by_reference = not (self._divides or may_skip)

    def plan(self, stages: StageRunner) -> Tasks:
        return self

    def __len__(self) -> int:
        return len(self._spans)

    def pairs(self, number: int, skip: Skip) -> Iterable[Pair]:
        span, start = self._spans[number], 0
        for batch in span.batches(self._by_reference):
            positions: Sequence[int] = range(start, start + len(batch))
            start += len(batch)
            records: Sequence[Any] = batch
            if self._divides or BuildError in map(type, batch):
                positions = [at for at, record in zip(positions, batch, strict=True) if self._keeps(record, skip)]
                records = [batch[at - start] for at in positions]
            if records:
                yield EncodedBatch(positions, list(map(span.rewrite, records)))

    def _keeps(self, record: Any, skip: Skip) -> bool:
        if isinstance(record, BuildError):
            if self._split == self._origin:  # So that it counts once.
                skip(record)
            return False
        holdout = self._settings.holdout
        return not self._divides or holdout.split_of(self._origin, self._holdout_identity(record)) == self._split

    def _holdout_identity(self, record: bytes) -> str:
        """Identify a record by its values, since two writers may store equal examples as different bytes."""
        lists, by = parse_lists(record), self._settings.holdout_by
        values = {name: _values(lists[name]) for name in ([by] if by else sorted(lists))}
        if by and len(values[by]) == 1:
            value = values[by][0]
            return value.decode(errors="surrogateescape").strip() if isinstance(value, bytes) else str(value)
        return digest_bytes(b"\0".join(_as_bytes(value) for name in values for value in (name, *values[name])))

    def final_keys(self, numbers: NDArray[np.int64], keys: Sequence[Any]) -> Keys:
        firsts = self._firsts
        return [firsts[number] + position for number, position in zip(numbers.tolist(), keys, strict=True)]

    def describe(self, number: int) -> str:
        return self._spans[number].describe()

    def identity(self, number: int) -> object:
        return self._spans[number].identity()

    def shared_identity(self) -> object | None:
        return self._origin


def _values(stored: Any) -> list[Any]:
    kind = stored.WhichOneof("kind")
    return list(getattr(stored, kind).value) if kind else []


def _as_bytes(value: object) -> bytes:
    return value if isinstance(value, bytes) else repr(value).encode()
