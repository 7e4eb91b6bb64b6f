"""Tables as a dataset. One pass settles the types, and keeps the rows in batches that workers then take by number."""

import difflib
import functools
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from shardwriter.codec.faults import shown
from shardwriter.errors import BuildError, UsageError
from shardwriter.events import Message, Progress, Report
from shardwriter.format import durable
from shardwriter.packing.settings import IMAGE_OPTIONS, Packer, Survey
from shardwriter.packing.tables.columns import Column, named_files
from shardwriter.packing.tables.folder_names import Constants
from shardwriter.packing.tables.reader import Reader
from shardwriter.packing.tables.survey import Piece, Seen, Surveyor
from shardwriter.packing.tables.tasks import Rows
from shardwriter.units import counted
from shardwriter.writing.values import kinds
from shardwriter.writing.values.files import File
from shardwriter.writing.values.layout import describe, layout

_READING = "reading the table"
_FOLDER = "table"
_MAX_WARNINGS = 10


class Table(Packer):
    def __init__(self, splits: dict[str, list[File]], reader: Reader, constants: Constants) -> None:
        settings = reader.settings
        super().__init__(settings)
        self._files = splits
        self._origins = settings.holdout.origins(self._files)
        self._constants = constants
        self._reader = reader
        reader.read_schema(next(iter(self._files.values()))[0].path)
        wanted = set(reader.columns.values())
        media = ["images"] if wanted & {"image", "audio", "video"} else []
        if "image" in wanted:
            media += IMAGE_OPTIONS
        if list(reader.columns.values()).count("label") == 1:
            media.append("labels")
        settings.refuse_all_but([*reader.options, "column", "holdout_by", *media], f"{reader.name} with these columns")
        self._columns = [Column(name, reader) for name in reader.columns]
        self._pieces: dict[str, list[Piece]] = {name: [] for name in self._files}
        self.split_sizes = {name: counted(len(its_files), "file") for name, its_files in splits.items()}
        self._classes: dict[str, dict[str, set[str]]] = {}  # by column and split
        self._time_units: dict[str, tuple[str, str]] = {}  # by column, with the first file that has it
        self._names: set[str] = set()
        self._kind = kinds.Record({})
        self.expected_files: set[str] = set()  # A warning names those that no row does.

    def named_files(self) -> Iterator[File]:
        names = [column.name for column in self._columns if column.names_files]
        if names:
            for file in (file for files in self._files.values() for file in files):
                if self._reader.may_name_files(file.path, names):
                    for batch in self._reader.whole_file(file.path):
                        if batch.lines:
                            self._reader.complete(batch)
                            for named in named_files(self._columns, batch):
                                self.expected_files.discard(named.path)
                                yield named

    def survey(self, survey: Survey) -> None:
        folder = self._reader.scratch = survey.scratch / _FOLDER
        shutil.rmtree(folder, ignore_errors=True)  # What a run left that was killed.
        folder.mkdir()
        rows, faults, due = 0, 0, time.monotonic()

        def take(seen: Seen) -> None:
            nonlocal rows, faults, due
            rows, faults = rows + seen.piece.rows, faults + len(seen.faults)
            if faults > survey.may_skip:
                advice = "" if survey.may_skip else "\n--skip-bad N would drop up to N like it."
                raise BuildError(seen.faults[survey.may_skip - faults] + advice)
            self._merge(seen, folder)
            if time.monotonic() > due:
                due = time.monotonic() + 0.25
                survey.report(Progress(_READING, rows))

        Surveyor(self._reader, self._constants, folder, survey.may_skip).run(self._files, survey.executor, take)
        for path in [*folder.iterdir(), folder]:
            durable.sync(path)
        survey.report(Progress(_READING, rows, finished=True))
        self._conclude()

    def _merge(self, seen: Seen, folder: Path) -> None:
        self._pieces[seen.split].append(seen.piece)
        for warning in seen.warnings:
            self._reader.warn(warning)
        self.questions += [question for question in seen.questions if question not in self.questions[-100:]]
        for name, unit in seen.time_units.items():
            first_unit, first = self._time_units.setdefault(name, (unit, seen.path))
            if unit != first_unit and not any(f"column {name!r} counts" in each for each in self.questions):
                self.questions.append(
                    f"The column {name!r} counts {first_unit} in {first}, and {unit} in {seen.path}. "
                    "Save all with one unit, or for Parquet and Arrow give --time-unit, such as ns."
                )
        if seen.piece.rows:
            self._names.update(seen.names)
            self._reader.merge(seen.observed, seen.path, functools.cache(lambda: seen.piece.load(folder)))
            try:
                for column, part in zip(self._columns, seen.columns, strict=True):
                    column.merge(part)
                    self._classes.setdefault(column.name, {}).setdefault(seen.split, set()).update(part.classes)
            except kinds.Unstorable as error:
                raise BuildError(f"{seen.path}: {error}") from None

    def _conclude(self) -> None:
        for split, files in self._files.items():
            if not any(piece.rows for piece in self._pieces[split]):
                raise BuildError(f"{split}: {files[0].path} has no rows.")
        for name in [*self.settings.columns, *filter(None, [self.settings.holdout_by])]:
            if name not in self._names:
                close = difflib.get_close_matches(name, self._names, 1)
                hint = f"Did you mean {close[0]!r}?" if close else f"It has {shown(sorted(self._names))}."
                raise UsageError(f"The table has no column {name!r}. {hint}")
        for column in self._columns:
            self.questions += column.photos.questions(is_beside_other_fields=True)
            if column.wanted == "label":
                column.spellings = self.settle_classes(self._classes.pop(column.name))
                column.labels = tuple(self.classes)
        given = {column.name: column.kind() for column in self._columns if column.wanted != "drop"}
        self._kind = kinds.Record(dict(sorted((self._reader.kinds() | given).items())))
        self.questions += self._reader.questions
        if unnamed := self.expected_files:
            more = f" and {len(unnamed) - 1:,} more" if len(unnamed) > 1 else ""
            self.warnings.append(f"Left out, as no row of the metadata names it: {min(unnamed)}{more}.")
            unnamed.clear()
        self.warnings += self._reader.warnings[:_MAX_WARNINGS]
        if others := len(self._reader.warnings[_MAX_WARNINGS:]):
            self.warnings.append(f"There are {others:,} more warnings about the files and their columns.")

    def splits(self, scratch: Path, report: Report) -> tuple[Any, dict[str, Any]]:
        storage = layout(self._kind, self.settings.image_options)
        report(Message(describe(storage)))
        shared = scratch / _FOLDER, self._reader, self._columns, self._kind, storage.convert
        splits = {name: Rows(name, origin, self._pieces[origin], *shared) for name, origin in self._origins.items()}
        return storage.feature, splits
