"""Some consecutive rows of one file, and how they wait in the work folder until their types are known."""

import dataclasses
import io
import os
import pickle
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from shardwriter.changes.digest import digest_bytes
from shardwriter.compat.arrow import with_column
from shardwriter.units import MIB

# A batch is a task, so these cut the work.
BATCH_ROWS = 32_768
BATCH_BYTES = MIB

Row = dict[str, Any]


@dataclass
class Batch:
    path: str
    lines: Sequence[int]  # where each row is in its file
    data: Any  # an Arrow record batch, or a list of rows
    faults: list[str] = field(default_factory=list)  # about the rows that could not be read
    warnings: list[str] = field(default_factory=list)
    about: Any = None  # what the reader wants to remember of the file
    beside: dict[str, Sequence[Any]] = field(default_factory=dict)  # columns that are still to be added
    questions: list[str] = field(default_factory=list)
    time_units: dict[str, str] = field(default_factory=dict)  # of the columns that hold durations
    splits: Sequence[str] | None = None  # each row's, if a hold-out divides them

    def names(self) -> list[str]:
        return list(set().union(*self.data)) if isinstance(self.data, list) else list(self.data.schema.names)

    def _has(self, name: str) -> bool:
        return bool(self.data.schema.get_field_index(name) >= 0)

    def column(self, name: str) -> list[Any]:
        """Return a column's values, with None where a row lacks it."""
        if isinstance(self.data, list):
            return [row.get(name) for row in self.data]
        return list(self.data[name].to_pylist()) if self._has(name) else [None] * len(self.lines)

    def distinct(self, name: str) -> Sequence[Any]:
        """Each of the column's values at least once."""
        if isinstance(self.data, list) or not self._has(name) or pa.types.is_nested(self.data[name].type):
            values = self.column(name)
            return list(dict.fromkeys(values)) if {str, type(None)}.issuperset(map(type, values)) else values
        return list(self.data[name].unique().to_pylist())

    def add_column(self, name: str, values: Sequence[Any]) -> None:
        if isinstance(self.data, list):
            for row, value in zip(self.data, values, strict=True):
                row.setdefault(name, value)
        elif not self._has(name):
            self.data = with_column(self.data, name, pa.array(values))

    def add_file_name(self, root: str) -> None:
        name = os.fsencode(self.path.removeprefix(root)).decode(errors="backslashreplace")
        self.add_column("file_name", [name] * len(self.lines))


def rows_of(data: Any) -> list[Row]:
    return data if isinstance(data, list) else list(data.to_pylist())


def freeze(batch: Batch) -> tuple[bytes, str]:
    """The batch as compressed bytes, and a digest of its rows that does not depend on where they are in the file."""
    if isinstance(batch.data, list):
        data = _pickled(batch.data)
    else:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.data.schema) as stream:
            stream.write_batch(batch.data)
        data = sink.getvalue()
    packed = pa.compress(data, "lz4", asbytes=True)
    frozen = dataclasses.replace(batch, data=(isinstance(batch.data, list), len(data), packed))
    return pickle.dumps(frozen, 5), digest_bytes(packed) + digest_bytes(_pickled([batch.faults, batch.splits]))


def unfreeze(frozen: bytes) -> Batch:
    batch: Batch = pickle.loads(frozen)
    is_list, size, packed = batch.data
    data = pa.decompress(packed, size, "lz4")
    batch.data = pickle.loads(data) if is_list else pa.ipc.open_stream(data).read_next_batch()
    return batch


def _pickled(value: object) -> bytes:
    file = io.BytesIO()
    pickler = pickle.Pickler(file, 5)
    pickler.fast = True  # No memo, which is slow, and would make equal batches differ.
    pickler.dump(value)
    return file.getvalue()
