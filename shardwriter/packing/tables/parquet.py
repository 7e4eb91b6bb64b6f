"""Parquet. Its sizes say little about how far a value expands, so each row group is read in steps that suit it."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from shardwriter.compat.arrow import CHECKING_PAGES
from shardwriter.packing.tables import arrow_types
from shardwriter.packing.tables.arrow import SchemaReader
from shardwriter.packing.tables.batch import BATCH_BYTES, BATCH_ROWS, Batch
from shardwriter.packing.tables.reader import open_seekable
from shardwriter.units import MIB
from shardwriter.writing.values import files

_CHUNK_BYTES = 4 * MIB
_MAX_CHUNKS = 256  # of one file, since each parses its footer again
_MAX_READ_BYTES = 16 * MIB
_LARGE_COLUMN = 64 * MIB
_FEW_ROWS = 64


class RowGroups(NamedTuple):
    groups: range | None  # None for all
    first_row: int


class Parquet(SchemaReader):
    name = "Parquet"

    def schema(self, path: str) -> Any:
        return self._metadata(path).schema.to_arrow_schema()

    def _metadata(self, path: str) -> Any:
        with self.reading(path), open_seekable(path, self.scratch) as file:
            return pyarrow.parquet.read_metadata(file)

    def may_name_files(self, path: str, names: Iterable[str]) -> bool:
        metadata, wanted = self._metadata(path), {f"{name}.bytes" for name in names}
        numbers = [at for at, column in enumerate(metadata.schema) if column.path in wanted]
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        return len(numbers) < len(wanted) or any(_may_have_nulls(group, at) for group in groups for at in numbers)

    def chunks(self, path: str) -> Iterator[RowGroups]:
        if files.is_compressed(path):  # Each chunk would unpack the file again.
            yield RowGroups(None, 1)
            return
        metadata = self._metadata(path)
        groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
        enough = max(_CHUNK_BYTES, sum(group.total_byte_size for group in groups) // _MAX_CHUNKS)
        first, first_row, size, rows = 0, 1, 0, 0
        for end, group in enumerate(groups, 1):
            size, rows = size + group.total_byte_size, rows + group.num_rows
            if size >= enough or end == len(groups):
                yield RowGroups(range(first, end), first_row)
                first, first_row, size, rows = end, first_row + rows, 0, 0

    def batches(self, path: str, chunk: RowGroups, may_skip: int) -> Iterator[Batch]:
        with self.reading(path), open_seekable(path, self.scratch) as file:
            metadata = pyarrow.parquet.read_metadata(file)
            opener = functools.partial(
                pyarrow.parquet.ParquetFile,
                file,
                metadata=metadata,
                buffer_size=BATCH_BYTES,
                pre_buffer=False,
                **CHECKING_PAGES,
            )
            groups = chunk.groups or range(metadata.num_row_groups)
            steps = (step for group in groups for step in _gathered(_steps(opener, group)))
            schema = opener().schema_arrow
            indexes = _range_indexes(schema, metadata.num_rows)
            for batch in self.cut(path, schema, chunk.first_row, steps):
                batch.beside = {name: it[batch.lines[0] - 1 : batch.lines[-1]] for name, it in indexes.items()}
                yield batch


def _range_indexes(schema: Any, rows: int) -> dict[str, range]:
    """pandas writes an index of evenly spaced numbers as no column, but as a note. One with a name is data."""
    indexes = {}
    for note in (schema.pandas_metadata or {}).get("index_columns", ()):
        match note:
            case {"kind": "range", "name": str(name), "start": int(start), "stop": int(stop), "step": int(step)}:
                if len(numbers := range(start, stop, step)) == rows:  # Else the note is about a larger table.
                    indexes[name] = numbers
    return indexes


def _may_have_nulls(group: Any, column: int) -> bool:
    statistics = group.column(column).statistics
    return statistics is None or statistics.null_count != 0


def _steps(opener: Callable[..., Any], group: int) -> Iterator[Any]:
    table = opener()
    about = table.metadata.row_group(group)
    columns = [about.column(at) for at in range(about.num_columns)]
    rows = _rows_a_step(opener, group, about.num_rows, columns)
    steps = table.iter_batches(rows, [group], use_threads=False)
    if not any(column.physical_type == "INT96" for column in columns):
        yield from steps
        return
    # Spark's timestamps span more years than 64 bits of nanoseconds do. Read in two units, they come out exact.
    coarse_steps = opener(coerce_int96_timestamp_unit="ms").iter_batches(rows, [group], use_threads=False)
    for step, coarse in zip(steps, coarse_steps, strict=True):
        pairs = zip(step.columns, coarse.columns, strict=True)
        exact = [fine if fine.type == it.type else arrow_types.simplified(fine, it) for fine, it in pairs]
        yield pa.record_batch(exact, step.schema.names)


def _rows_a_step(opener: Callable[..., Any], group: int, count: int, columns: list[Any]) -> int:
    # A run of equal numbers takes no room in the file.
    size = sum(max(column.total_uncompressed_size, 4 * column.num_values) for column in columns)
    rows = min(BATCH_ROWS, count * BATCH_BYTES // max(1, size))
    strings = {at: column for at, column in enumerate(columns) if column.physical_type.endswith("BYTE_ARRAY")}
    # The long values of a large column may lie together, and a value may be stored as "like the one before".
    if any(it.total_uncompressed_size > _LARGE_COLUMN or "DELTA_BYTE_ARRAY" in it.encodings for it in strings.values()):
        rows = min(rows, _FEW_ROWS)
    if rows > 1 and sum(it.total_uncompressed_size * it.num_values for it in strings.values()) > _MAX_READ_BYTES:
        # At worst, every value is the longest one in its column's dictionary.
        worst = sum(_longest_entry(opener, group, at, rows) * column.num_values for at, column in strings.items())
        rows = min(rows, count * _MAX_READ_BYTES // max(1, worst))
    return max(1, rows)


def _longest_entry(opener: Callable[..., Any], group: int, column: int, rows: int) -> int:
    table = opener(read_dictionary=[column])
    leaf, about = table.schema.column(column), table.metadata.row_group(group).column(column)
    if leaf.physical_type == "FIXED_LEN_BYTE_ARRAY":
        return int(leaf.length)
    if not about.has_dictionary_page or "DELTA" in "".join(about.encodings):
        return 0
    # The dictionary comes with the first value that is not null.
    for step in table.reader.iter_batches(min(rows, 1024), [group], [column], use_threads=False):
        if len(dictionary := _dictionary(step.column(0))):
            return int(np.max(arrow_types.value_sizes(dictionary)))
    return 0


def _dictionary(array: Any) -> Any:
    """Return the dictionary of an array with one leaf."""
    if isinstance(array, pa.ExtensionArray):
        return _dictionary(array.storage)
    if pa.types.is_nested(array.type):
        return _dictionary(array.field(0) if pa.types.is_struct(array.type) else array.values)
    return array.dictionary if pa.types.is_dictionary(array.type) else array


def _gathered(steps: Iterator[Any]) -> Iterator[Any]:
    """Small steps, joined to a batch's size."""
    held: list[Any] = []
    size = 0
    for step in steps:
        held.append(step)
        size += step.get_total_buffer_size()
        if size >= BATCH_BYTES or len(held) * len(step) >= BATCH_ROWS:
            yield from pa.Table.from_batches(held).combine_chunks().to_batches()
            held, size = [], 0
    if held:
        yield from pa.Table.from_batches(held).combine_chunks().to_batches()
