"""The first pass over a table. Workers read the files, keep the rows in the work folder, and report what they saw."""

import contextlib
import functools
import itertools
import json
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from shardwriter.changes.digest import digest_bytes
from shardwriter.compat.arrow import keep_arrow_from_pandas
from shardwriter.errors import BuildError
from shardwriter.packing.tables.batch import Batch, Row, freeze, rows_of, unfreeze
from shardwriter.packing.tables.columns import Column, named_files
from shardwriter.packing.tables.folder_names import Constants
from shardwriter.packing.tables.reader import Reader
from shardwriter.runtime.executor import HEARTBEAT, Executor, Inline, Job, Lost, Setup, Worker
from shardwriter.units import MIB
from shardwriter.writing.values.files import File
from shardwriter.writing.values.kinds import Unstorable

_SMALL_FILE = 2 * MIB  # A job reads about this much of such files, and cuts them itself.
_MAX_FILES_A_JOB = 256
_JOB_MEMORY = 24 * MIB


def _spelled_out(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else repr(value)  # An array's repr leaves most of it out.


_canonical = json.JSONEncoder(sort_keys=True, default=_spelled_out).encode


class Piece(NamedTuple):
    """A batch in the work folder."""

    file: str
    offset: int
    size: int
    rows: int
    digest: str  # of the rows, and of the sizes and times of the files that they name
    place: str

    def load(self, folder: Path) -> Batch:
        with (folder / self.file).open("rb") as file:
            file.seek(self.offset)
            return unfreeze(file.read(self.size))


class Seen(NamedTuple):
    """What a worker reports about one batch."""

    split: str
    path: str
    piece: Piece
    faults: list[str]
    warnings: list[str]
    questions: list[str]
    time_units: dict[str, str]
    names: list[str]
    observed: Any  # for the reader to merge
    columns: list[Column]


class _Part(NamedTuple):
    split: str
    path: str
    chunks: Sequence[Any] | None  # None for the whole file


@dataclass
class Surveyor:
    reader: Reader
    constants: Constants
    folder: Path
    may_skip: int

    def run(
        self, splits: dict[str, list[File]], executor: Callable[[Setup], Executor], take: Callable[[Seen], None]
    ) -> None:
        """Survey all files.

        `take` gets the batches in the files' order, so that the first fault is the same for any workers.
        """
        keep_arrow_from_pandas()
        is_small = sum(file.size for files in splits.values() for file in files) <= _SMALL_FILE // 8
        pool = Inline(self) if is_small else executor(Setup(self, lambda: functools.partial(_same, self)))
        jobs, numbers = self._jobs(splits, pool.workers), itertools.count()
        waiting: dict[int, list[Seen | BuildError]] = {}
        due = 0

        def finish(number: int, results: list[Seen | BuildError]) -> None:
            nonlocal due
            waiting[number] = results
            while due in waiting:
                for result in waiting.pop(due):
                    if isinstance(result, BuildError):
                        raise result
                    take(result)
                due += 1

        def next_job() -> Job | None:
            try:
                parts = next(jobs, None)
            except BuildError as error:
                finish(next(numbers), [error])
                return None
            return Job(_read, (parts,), lambda _: parts[0].path, _JOB_MEMORY, note=next(numbers)) if parts else None

        pool.run(next_job, lambda job, result: finish(job.note, [result.error] if isinstance(result, Lost) else result))

    def _jobs(self, splits: dict[str, list[File]], workers: int) -> Iterator[list[_Part]]:
        """A file is cut in the same places whoever cuts it. This process does so only if workers would else be idle."""
        held: list[_Part] = []
        size, total = 0, sum(file.size for files in splits.values() for file in files)
        for split, file in ((split, file) for split, files in splits.items() for file in files):
            is_whole = file.size <= max(_SMALL_FILE // 8, total // (4 * workers))
            if is_whole:
                held.append(_Part(split, file.path, None))
                size += file.size
            if held and (not is_whole or size >= _SMALL_FILE or len(held) == _MAX_FILES_A_JOB):
                yield held
                held, size = [], 0
            if not is_whole:
                yield from ([_Part(split, file.path, [chunk])] for chunk in self.reader.chunks(file.path))
        if held:
            yield held

    def read(self, parts: list[_Part]) -> Iterator[Seen]:
        reader = self.reader
        with (self.folder / f"batches-{os.getpid()}").open("ab") as kept:
            for split, path, chunks in parts:
                for chunk in chunks or reader.chunks(path):
                    for batch in reader.batches(path, chunk, self.may_skip):
                        yield self._see(split, batch, kept)

    def _see(self, split: str, batch: Batch, kept: Any) -> Seen:
        reader, columns = self.reader, [Column(name, self.reader) for name in self.reader.columns]
        observed, place = None, batch.path
        if batch.lines:
            self._complete(split, batch)
            observed, place = reader.observe(batch), f"{reader.place(batch, 0)} to {batch.lines[-1]}"
            try:
                for column in columns:
                    column.observe(batch)
            except Unstorable as error:
                raise BuildError(f"{batch.path}: {error}") from None
        frozen, digest = freeze(batch)
        digest += digest_bytes(ascii(list(named_files(columns, batch))).encode())
        piece = Piece(Path(kept.name).name, kept.tell(), len(frozen), len(batch.lines), digest, place)
        kept.write(frozen)
        return Seen(
            split,
            batch.path,
            piece,
            batch.faults,
            batch.warnings,
            batch.questions,
            batch.time_units,
            batch.names(),
            observed,
            columns,
        )

    def _complete(self, split: str, batch: Batch) -> None:
        """A hold-out judges a row as its file has it, so that what is added here moves no row to another split."""
        settings = self.reader.settings
        holdout, by = settings.holdout, settings.holdout_by or settings.key  # Duplicates must meet in one split.
        is_added = by is not None and by not in batch.names()
        identities = _identities(batch, by) if holdout.divides(split) and not is_added else None
        for name, value in self.constants.get(batch.path, {}).items():
            self.reader.add_column(batch, name, [value] * len(batch.lines))
        self.reader.complete(batch)
        if holdout.divides(split):
            batch.splits = list(map(functools.partial(holdout.split_of, split), identities or _identities(batch, by)))


def _identities(batch: Batch, by: str | None) -> list[str]:
    if by is None:
        return list(map(_identity, rows_of(batch.data)))
    return [value.strip() if isinstance(value, str) else _canonical(value) for value in batch.column(by)]


def _identity(row: Row) -> str:
    """Identify a row by its content, so that its place, the columns' order and a new empty column don't move it."""
    return _canonical({name: it for name, it in row.items() if it is not None and not (type(it) is str and not it)})


def _read(worker: Worker, parts: list[_Part]) -> list[Seen | BuildError]:
    results: list[Seen | BuildError] = []
    faults = 0
    try:
        with contextlib.closing(worker.context.read(parts)) as batches:
            for seen in batches:
                worker.flags[HEARTBEAT] += 1
                results.append(seen)
                if (faults := faults + len(seen.faults)) > worker.context.may_skip:
                    break
    except BuildError as error:
        results.append(error)
    return results


def _same(value: Any) -> Any:
    return value
