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
from shardwriter.packing.tables.dialect import shape_of
from shardwriter.packing.tables.reader import Reader
from shardwriter.packing.tables.text import open_text, read_lines
from shardwriter.writing.values import kinds

_TOTALS = ("total", "totals", "grand total", "sum")


class _Observed(NamedTuple):
    names: set[str]
    columns: dict[str, Sighting]
    has_semicolons: bool
    totals: str | None  # the place of the last row, if it looks like a row of totals


class Delimited(Reader):
    """A batch's columns are text until `typed` parses them."""

    name = "CSV or TSV"
    options = ("delimiter", "quote", "decimal", "encoding", "header_line")

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._possible = readings_for(settings.decimal)
        self._cells: dict[str, Cells] = {}
        self._readings: dict[str, Reading | None] = {}
        self._first_names: tuple[str, set[str]] | None = None
        self._has_semicolons = False
        self._totals: dict[str, str] = {}  # by file

    def chunks(self, path: str) -> Iterator[Block]:
        with open_text(path, self.settings.encoding, "") as file:
            shape = shape_of(path, iter(lambda: read_lines(file, path), ""), self.settings.dialect)
        return blocks(path, shape, self.settings.encoding)

    def batches(self, path: str, chunk: Block, may_skip: int) -> Iterator[Batch]:
        batch = read_block(path, chunk, may_skip)
        batch.warnings += filter(None, [chunk.shape.warning])
        batch.about = chunk.shape.settings["delimiter"]
        yield batch

    def add_column(self, batch: Batch, name: str, values: list[Any]) -> None:
        batch.add_column(name, ["" if value is None else str(value) for value in values])

    def observe(self, batch: Batch) -> _Observed:
        names = set(batch.names())
        columns = {name: sight(batch.data[name], self._possible) for name in names - self.columns.keys()}
        is_totals = batch.data[0][-1].as_py().strip(" :").lower() in _TOTALS
        return _Observed(names, columns, batch.about == ";", self.place(batch, -1) if is_totals else None)

    def merge(self, observed: _Observed, path: str, load: Callable[[], Batch]) -> None:
        self._has_semicolons |= observed.has_semicolons
        self._totals.pop(path, None)
        if observed.totals:
            self._totals[path] = observed.totals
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
        for totals in self._totals.values():
            self.warn(f"{totals} looks like a row of totals, and is stored as an example. Delete it.")
        has_commas = any(each.readings and each.readings[0].mark == "," for each in self._cells.values())
        found: dict[str, kinds.ValueType] = {}
        for name, cells in sorted(self._cells.items()):
            try:
                reading = self._readings[name] = cells.reading(has_commas or self._has_semicolons)
            except ValueError as error:
                raise BuildError(
                    f"The column {name!r} has numbers such as {error}, where the mark may stand before decimals or "
                    f"between thousands. Give --decimal . or --decimal , or --column {name}=text."
                ) from None
            if reading is None:
                found[name] = kinds.Text(optional=cells.is_lacking)
                if cells.doubt:
                    remedy = "If it should be numbers or true and false, fix that cell."
                    self.warn(f"The column {name!r} is stored as text, since {cells.doubt}. {remedy}")
                continue
            found[name] = kinds.Number(reading.dtype, optional=cells.has_gaps or cells.is_lacking)
            if cells.markers:
                self.warn(f"In the column {name!r}, {' and '.join(sorted(cells.markers))} counts as missing.")
            if reading.mark and not self.settings.dialect.decimal and not self._has_semicolons:
                number = reading.parser()(str(cells.example))
                self.warn(f"In the column {name!r}, {cells.example} is read as {number}. Or: --column {name}=text.")
        return found

    def typed(self, data: Any) -> Any:
        columns = zip(data.schema.names, data.columns, strict=True)
        return record_batch(
            {name: reading.parse(cells) if (reading := self._readings.get(name)) else cells for name, cells in columns}
        )

    def identity(self) -> object:
        return self._readings
