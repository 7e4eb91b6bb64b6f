"""The second pass over a table. Each batch that the survey kept is a task."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwriter.codec.slices import Starts, starts_of
from shardwriter.compat.arrow import with_column
from shardwriter.engine.keys import as_array
from shardwriter.engine.source import EncodedBatch, Pair, Skip, Source, StageRunner, Tasks
from shardwriter.errors import BuildError
from shardwriter.packing.tables.batch import Batch, Row, rows_of
from shardwriter.packing.tables.columns import Column
from shardwriter.packing.tables.reader import Reader
from shardwriter.packing.tables.survey import Piece
from shardwriter.sort.orders import Keys
from shardwriter.writing.values import files, kinds
from shardwriter.writing.values.by_column import encode_columns, rows_at_once
from shardwriter.writing.values.kinds import Unstorable

_FEW_ROWS = 64  # Each column has a fixed cost, so fewer are encoded faster one by one.


@dataclass
class Rows(Source, Tasks):
    """A row's key is its number in the source's split. A task yields only its number in the batch."""

    split: str
    origin: str  # the source's split, of which a hold-out makes several
    pieces: list[Piece]
    folder: Path
    reader: Reader
    columns: list[Column]
    kind: kinds.Record
    convert: Callable[[Any], Any]

    def plan(self, stages: StageRunner) -> Tasks:
        return self

    def __len__(self) -> int:
        return len(self.pieces)

    def describe(self, number: int) -> str:
        return self.pieces[number].place

    def identity(self, number: int) -> object:
        return self.pieces[number].digest

    def shared_identity(self) -> object:
        return ascii([self.split, self.reader.settings.given(), self.reader.columns, self.reader.identity(), self.kind])

    def final_keys(self, numbers: NDArray[np.int64], keys: Sequence[Any]) -> Keys:
        rows: NDArray[np.int64] = self._first_rows[numbers] + as_array(keys)
        return rows

    @functools.cached_property
    def _first_rows(self) -> Starts:
        return starts_of([piece.rows for piece in self.pieces])

    def pairs(self, number: int, skip: Skip) -> Iterable[Pair]:
        batch = self.pieces[number].load(self.folder)
        if self.split == self.origin:
            for fault in batch.faults:
                skip(BuildError(fault))
        places: Sequence[int] = range(len(batch.lines))
        data = batch.data
        if batch.splits:
            places = [at for at, split in enumerate(batch.splits) if split == self.split]
            data = [data[at] for at in places] if isinstance(data, list) else data.take(np.array(places, np.intp))
        data, step = self.reader.typed(data) if places else [], rows_at_once(self.kind)
        for first in range(0, len(places), step):
            keys, part = places[first : first + step], data[first : first + step]
            if len(keys) >= _FEW_ROWS and (records := self._by_column(batch, part)):
                yield EncodedBatch(keys, records)
            else:
                yield from self._by_row(batch, keys, rows_of(part), skip)

    def _by_column(self, batch: Batch, data: Any) -> Sequence[bytes] | None:
        if any(column.names_files for column in self.columns):
            return None
        try:
            if isinstance(data, list):
                return encode_columns(self.kind, [self._cast(row, batch) for row in data] if self.columns else data)
            for column in self.columns:
                if column.name in data.schema.names and column.wanted != "drop":
                    cast = column.cast_array(data[column.name], batch.path)
                    data = with_column(data, column.name, cast)
        except Unstorable:
            return None
        return encode_columns(self.kind, data)

    def _by_row(self, batch: Batch, keys: Sequence[int], rows: list[Row], skip: Skip) -> Iterator[Pair]:
        paths = (path for row in rows for column in self.columns for path in column.paths(row, batch))
        with files.read_ahead(paths if files.is_remote(self.reader.settings.images or batch.path) else ()):
            for at, row in zip(keys, rows, strict=True):
                try:
                    example = self.convert(self._cast(row, batch))
                except Unstorable as error:
                    skip(BuildError(f"{self.reader.place(batch, at)}: {error}"))
                else:
                    yield at, example

    def _cast(self, row: Row, batch: Batch) -> Row:
        row = dict(row)
        for column in self.columns:
            value = row.pop(column.name, None)
            if column.wanted != "drop":
                row[column.name] = column.cast(value, batch.path)
        return row
