"""CSV and TSV."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from shardwriter.codec.faults import shown
from shardwriter.compat.arrow import record_batch
from shardwriter.errors import BuildError
from shardwriter.packing.settings import Settings
from shardwriter.packing.tables.batch import Batch
from shardwriter.packing.tables.cells import Cells, Reading, Sighting, readings_for, sight
from shardwriter.packing.tables.csv_blocks import Block, blocks, read_block
from shardwriter.packing.tables.csv_doubts import ends_in_totals, swallowed_rows
from shardwriter.packing.tables.dialect import shape_of
from shardwriter.packing.tables.reader import Reader
from shardwriter.packing.tables.text import open_text, read_lines
from shardwriter.writing.values import kinds
from shardwriter.writing.values.suffixes import suffix_of


class _Observed(NamedTuple):
    names: set[str]
    columns: dict[str, Sighting]
    has_semicolons: bool


class Delimited(Reader):
    """A batch's columns are text until `typed` parses them."""

    name = "CSV or TSV"
    options = ("delimiter", "quote", "decimal", "encoding", "header_line", "totals")

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._possible = readings_for(settings.decimal)
        self._cells: dict[str, Cells] = {}
        self._readings: dict[str, Reading | None] = {}
        self._first_names: tuple[str, set[str]] | None = None
        self._has_semicolons = False

    def chunks(self, path: str) -> Iterator[Block]:
        with open_text(path, self.settings.encoding, "") as file:
            shape = shape_of(path, iter(lambda: read_lines(file, path), ""), self.settings.dialect)
        is_guessed = not (self.settings.source_format or self.settings.delimiter)
        if is_guessed and suffix_of(path) == ".txt" and (len(shape.names) < 2 or _is_prose(shape.names)):
            raise BuildError(
                f"{path} may be plain text, or a table with a header. Give --source-format lines, text-files or csv."
            )
        return blocks(path, shape, self.settings.encoding)

    def batches(self, path: str, chunk: Block, may_skip: int) -> Iterator[Batch]:
        batch = read_block(path, chunk, may_skip)
        batch.warnings += filter(None, [chunk.shape.warning])
        batch.about = chunk.shape.settings["delimiter"]
        batch.questions += filter(None, [chunk.shape.question])
        if self.settings.quote is None and (lines := swallowed_rows(batch, chunk)):
            batch.questions.append(
                f"{path}, lines {lines[0]} to {lines[-1]}: a quote joins these into one row, "
                "though each would be a row "
                """by itself. If the file quotes nothing, give --quote ''. Otherwise give --quote '"'."""
            )
        is_whole_file = chunk.lines.start == chunk.shape.lines_before + 1
        if chunk.is_last and batch.lines and self.settings.totals != "keep" and ends_in_totals(batch, is_whole_file):
            if not self.settings.totals:
                question = f"{self.place(batch, -1)} looks like a row of totals. Give --totals drop or --totals keep."
                batch.questions.append(question)
            batch.lines, batch.data = batch.lines[:-1], batch.data[:-1]
        yield batch

    def add_column(self, batch: Batch, name: str, values: list[Any]) -> None:
        batch.add_column(name, ["" if value is None else str(value) for value in values])

    def observe(self, batch: Batch) -> _Observed:
        names = set(batch.names())
        columns = {name: sight(batch.data[name], self._possible) for name in names - self.columns.keys()}
        return _Observed(names, columns, batch.about == ";")

    def merge(self, observed: _Observed, path: str, load: Callable[[], Batch]) -> None:
        self._has_semicolons |= observed.has_semicolons
        first_path, first_names = self._first_names = self._first_names or (path, observed.names)
        if odd := first_names ^ observed.names:
            self.warn(f"Only one of {first_path} and {path} has the columns {shown(sorted(odd))}.")
        for name in observed.columns.keys() | self._cells.keys():
            cells = self._cells.setdefault(name, Cells(self._possible))
            cells.is_lacking |= name in odd or name not in observed.names
            if name in observed.names:
                column = functools.partial(lambda name: load().column(name), name)
                cells.merge(observed.columns[name], column, lambda row: self.place(load(), row))

    def kinds(self) -> dict[str, kinds.ValueType]:
        has_commas = any(each.readings and each.readings[0].mark == "," for each in self._cells.values())
        found: dict[str, kinds.ValueType] = {}
        for name, cells in sorted(self._cells.items()):
            try:
                reading = self._readings[name] = cells.reading(has_commas or self._has_semicolons)
            except ValueError as error:
                self.questions.append(_about_mark(name, str(error)))
                continue
            if reading is None:
                found[name] = kinds.Text(optional=cells.is_lacking)
                if cells.doubt and cells.is_stray:
                    self.questions.append(
                        f"The column {name!r} holds numbers, or true and false, but {cells.doubt}. "
                        "Fix that cell, or give "
                        f"--column {name}=text, or --column {name}=float with --skip-bad N to drop such rows."
                    )
                elif cells.doubt:
                    self.warn(f"The column {name!r} is stored as text, as it is written, since {cells.doubt}.")
                continue
            found[name] = kinds.Number(reading.dtype, optional=cells.has_gaps or cells.is_lacking)
            if cells.markers:
                self.warn(f"In the column {name!r}, {' and '.join(sorted(cells.markers))} counts as missing.")
            is_grouped = "." in str(cells.example) and "," in str(cells.example)
            if (
                reading.mark == ","
                and not is_grouped
                and not self.settings.dialect.decimal
                and not self._has_semicolons
            ):
                self.questions.append(_about_mark(name, str(cells.example)))
        return found

    def typed(self, data: Any) -> Any:
        columns = zip(data.schema.names, data.columns, strict=True)
        return record_batch(
            {name: reading.parse(cells) if (reading := self._readings.get(name)) else cells for name, cells in columns}
        )

    def identity(self) -> object:
        return self._readings


def _about_mark(name: str, example: str) -> str:
    return (
        f"The column {name!r} has cells such as {example}, where the mark may stand before decimals, between "
        f"thousands, or between the items of a list. Give --decimal . or --decimal , or --column {name}=text."
    )


def _is_prose(names: list[str]) -> bool:
    return any(len(name.split()) > 4 or name.endswith((".", "!", "?")) for name in names)
