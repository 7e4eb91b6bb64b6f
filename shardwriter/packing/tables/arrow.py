"""Formats whose files have typed columns, and Arrow's own files among them."""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from shardwriter.compat.arrow import TENSOR_TYPE
from shardwriter.errors import BuildError
from shardwriter.packing.settings import Settings
from shardwriter.packing.tables import arrow_types, hf_features
from shardwriter.packing.tables.batch import BATCH_BYTES, BATCH_ROWS, Batch
from shardwriter.packing.tables.hf_features import Classes
from shardwriter.packing.tables.reader import Reader, open_seekable
from shardwriter.writing.values import files, kinds
from shardwriter.writing.values.kinds import Unstorable, ValueType

# Arrow sees only numbers in these, and pandas keeps what they mean.
_OPAQUE_TYPES = {"pandas.period": "counts of periods since 1970"}


class ArrowReader(Reader):
    """A batch's data is a record batch of simplified types."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._classes: Classes = {}

    def observe(self, batch: Batch) -> tuple[ValueType, Classes]:
        names = sorted(set(batch.names()) - self.columns.keys())
        return kinds.Record({name: arrow_types.kind_of(batch.data[name]) for name in names}), batch.about or {}

    def merge(self, observed: tuple[ValueType, Classes], path: str, load: Callable[[], Batch]) -> None:
        kind, classes = observed
        try:
            self._kind = kinds.join(self._kind, kind)
        except Unstorable as error:
            remedy = f" Give --column {error.path[0]}=text." if error.path else ""
            raise BuildError(f"{path} does not agree with the files before it: {error}{remedy}") from None
        for field, names in classes.items():
            if self._classes.get(field, names)[: len(names)] != names[: len(self._classes.get(field, names))]:
                self.warn(f"{path} numbers the classes of {'/'.join(field)!r} differently. They are matched by name.")
            self._classes[field] = tuple(dict.fromkeys(self._classes.get(field, ()) + names))

    def kinds(self) -> dict[str, ValueType]:
        self._kind = hf_features.with_labels(self._kind, self._classes)
        return super().kinds()


class SchemaReader(ArrowReader):
    """Reads files that carry an Arrow schema, and perhaps Hugging Face's features in it."""

    line_word = "row"
    options = ("time_unit",)

    def schema(self, path: str) -> Any:
        raise NotImplementedError

    def read_schema(self, path: str) -> None:
        with self.reading(path):
            declared = hf_features.declared(self.schema(path))
        self.columns = {name: kind for name, kind in declared.media.items() if name not in self.settings.columns} | {
            name: kind for name, kind in self.columns.items() if kind != "label" or (name,) not in declared.classes
        }

    @contextlib.contextmanager
    def reading(self, path: str) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        except (pa.ArrowException, OSError, ValueError, Unstorable) as error:
            raise BuildError(f"{path} can't be read as {self.name}: {error}") from None

    def cut(self, path: str, schema: Any, first_row: int, record_batches: Iterable[Any]) -> Iterator[Batch]:
        """Batches that are small in bytes, however far their values expand."""
        if len(set(schema.names)) < len(schema.names):
            raise BuildError(f"{path} has two columns of one name. Rename one.")
        kept_raw = {name for name, kind in self.settings.columns.items() if kind == "raw"} | self.columns.keys()
        classes = {field: it for field, it in hf_features.declared(schema).classes.items() if field[0] not in kept_raw}
        warnings = [warning for field in schema if field.name not in kept_raw and (warning := _about_type(field))]
        units = {field.name: " and ".join(re.findall(r"duration\[(\w+)\]", str(field.type))) for field in schema}
        units = {
            name: it for name, it in units.items() if it and not self.settings.time_unit and not self._is_unused(name)
        }
        # pyarrow has no class for these, and fails on any look at such a column.
        opaque = [field.name for field in schema if re.search("month_interval|day_time_interval", str(field.type))]
        for name in opaque:
            if self.columns.get(name) != "drop":
                raise Unstorable(f"no feature holds an interval. --column {name}=drop leaves it out.").within(name)
        for whole in record_batches:
            names = whole.schema.names
            if opaque:
                whole = pa.record_batch([pa.nulls(len(whole)) if it in opaque else whole[it] for it in names], names)
            for part in small_parts(whole):
                data = pa.record_batch([self._simplified(name, part[name]) for name in names], names)
                yield Batch(
                    path, range(first_row, first_row + len(part)), data, [], warnings, classes, time_units=units
                )
                first_row += len(part)

    def _simplified(self, name: str, column: Any) -> Any:
        try:
            column = (
                pa.nulls(len(column))
                if self._is_unused(name)
                else arrow_types.simplified(column, None, self.settings.time_unit)
            )
            column.validate(full=True)  # Text may not be UTF-8.
        except (Unstorable, pa.ArrowInvalid) as error:
            reason = f"{str(error).rstrip('.')}. --column {name}=drop leaves it out."
            raise Unstorable(reason).within(name) from None
        return column

    def _is_unused(self, name: str) -> bool:
        """A hold-out goes by all the values of a row, the dropped ones too."""
        judged = self.settings.holdout.shares and self.settings.holdout_by in (None, name)
        return self.columns.get(name) == "drop" and not judged

    def complete(self, batch: Batch) -> None:
        with self.reading(batch.path):
            batch.data = hf_features.with_class_names(batch.data, batch.about)
        super().complete(batch)


def small_parts(data: Any) -> Iterator[Any]:
    ends = np.cumsum(np.broadcast_to(sum(map(arrow_types.value_sizes, data.columns)), len(data)))
    first = 0
    while first < len(data):
        end = int(ends.searchsorted((ends[first - 1] if first else 0) + 2 * BATCH_BYTES, "right"))
        end = min(max(end, first + 1), first + BATCH_ROWS)
        yield data[first:end]
        first = end


def _about_type(field: Any) -> str | None:
    if isinstance(field.type, TENSOR_TYPE) and not arrow_types.has_clear_axes(field.type):
        return f"The column {field.name!r} is stored flat, since the order of its axes is unclear. Save it in C order."
    name = (
        getattr(field.type, "extension_name", None) or (field.metadata or {}).get(b"ARROW:extension:name", b"").decode()
    )
    if name not in _OPAQUE_TYPES:
        return None
    return f"The column {field.name!r} is a {name}, and is stored as {_OPAQUE_TYPES[name]}. For dates, save it as text."


class ArrowFiles(SchemaReader):
    """Streams, as Hugging Face saves them, and Feather files."""

    name = "Arrow"

    def schema(self, path: str) -> Any:
        with self._opened(path) as (schema, _):
            return schema

    def batches(self, path: str, chunk: None, may_skip: int) -> Iterator[Batch]:
        with self.reading(path), self._opened(path) as (schema, record_batches):
            yield from self.cut(path, schema, 1, record_batches)

    @contextlib.contextmanager
    def _opened(self, path: str) -> Iterator[tuple[Any, Iterable[Any]]]:
        options = pa.ipc.IpcReadOptions(use_threads=False)
        with files.open_unzipped(path) as file:
            is_stream = file.read(6) != b"ARROW1"
        with files.open_unzipped(path) if is_stream else open_seekable(path, self.scratch) as file:
            table = (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(file, options=options)
            yield (
                table.schema,
                map(_checked, table if is_stream else map(table.get_batch, range(table.num_record_batches))),
            )


def _checked(data: Any) -> Any:
    """Arrow trusts the offsets in a file, and would crash on damaged ones."""
    data.validate(full=True)
    return data
