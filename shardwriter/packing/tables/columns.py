"""The columns whose kind is given, by the user or by the file's schema."""

import contextlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from shardwriter.codec.faults import shown
from shardwriter.packing.classes import class_name
from shardwriter.packing.tables.batch import Batch
from shardwriter.packing.tables.cells import MISSING, fits, readings_for
from shardwriter.packing.tables.reader import Reader
from shardwriter.writing.values import audio, files, kinds
from shardwriter.writing.values.kinds import Unstorable, ValueType
from shardwriter.writing.values.observe import INT64
from shardwriter.writing.values.photos import Photos

_DTYPES = {"int": "int64", "float": "float64", "bool": "bool"}
_TRUTHS = {"true": True, "false": False, "yes": True, "no": False, "1": True, "0": False, "t": True, "f": False}
_TRUTHS |= {"y": True, "n": False}


class Column:
    """Each batch is observed by a column of its own, and these are merged into one."""

    def __init__(self, name: str, reader: Reader) -> None:
        settings = reader.settings
        self.name = name
        self.wanted = reader.columns[name]
        self.names_files = self.wanted in ("image", "audio", "video")
        self._folder = settings.images
        self._readings = [each for each in readings_for(settings.decimal) if each.dtype != "bool"]
        if not settings.decimal:  # One cell can't tell a decimal comma from one between thousands.
            self._readings = [each for each in self._readings if not each.mark]
        self._shape: ValueType = kinds.Nothing()  # The lists and gaps, with Text for a value.
        self.classes: set[str] = set()
        self.labels: tuple[str, ...] = ()  # the classes in order, once all have been seen
        self.spellings: dict[str, str] = {}
        self._sound: ValueType | None = None
        self.photos = Photos(settings.image_options)

    def observe(self, batch: Batch) -> None:
        if self.wanted == "drop":
            return
        cast = self._readable(batch)
        self._widen(list(dict.fromkeys(map(self._shape_of, cast))))
        if self.wanted == "image":
            self.photos.add_files(source for source in _sources(cast) if isinstance(source, str))
            for data in (source for source in _sources(cast) if isinstance(source, bytes)):
                self.photos.add(data, f"one in {batch.path}")
        if self.wanted == "audio":
            for source in _sources(cast):
                try:
                    found = audio.kind_of(source)
                except Unstorable:
                    continue
                self._sound = kinds.join(self._sound or found, found)

    def merge(self, other: "Column") -> None:
        self._widen([other._shape])
        self.classes |= other.classes
        self.photos.merge(other.photos)
        if other._sound:
            self._sound = kinds.join(self._sound or other._sound, other._sound)

    def _readable(self, batch: Batch) -> list[Any]:
        cast = []
        for value in batch.distinct(self.name):
            with contextlib.suppress(Unstorable):  # It is reported, with its line, when it is stored.
                cast.append(self.cast(value, batch.path))
        return cast

    def _widen(self, shapes: list[ValueType]) -> None:
        try:
            self._shape = kinds.join_all([self._shape, *shapes])
        except Unstorable as error:
            raise error.within(self.name) from None

    def _shape_of(self, value: Any) -> ValueType:
        if isinstance(value, list):
            return kinds.ListOf(kinds.join_all(list(dict.fromkeys(map(self._shape_of, value)))))
        if value is not None and self.wanted == "label":
            self.classes.add(value)
        return kinds.ABSENT if value is None else _VALUE

    def kind(self) -> ValueType:
        leaf: ValueType = kinds.Number(_DTYPES[self.wanted]) if self.wanted in _DTYPES else kinds.Text()
        if self.wanted == "label":
            leaf = kinds.Label(self.labels)
        elif self.wanted == "image":
            leaf = self.photos.kind
        elif self.names_files:
            leaf = kinds.Video() if self.wanted == "video" else self._sound or kinds.Sound(1, None, False)

        def filled(shape: ValueType) -> ValueType:
            inner = kinds.ListOf(filled(shape.element)) if isinstance(shape, kinds.ListOf) else leaf
            return replace(inner, optional=shape.optional)

        return filled(self._shape)

    def named_files(self, batch: Batch) -> Iterator[files.File]:
        if self.names_files:
            for source in _sources(self._readable(batch)):
                if isinstance(source, str) and (file := files.file_at(source)):
                    yield file

    def paths(self, row: dict[str, Any], batch: Batch) -> Iterator[str]:
        """The files that this column's cell names."""
        with contextlib.suppress(Unstorable):  # It is reported, with its line, when it is stored.
            if self.names_files:
                cast = self.cast(row.get(self.name), batch.path)
                yield from (source for source in _sources([cast]) if isinstance(source, str))

    def cast_array(self, array: Any, path: str) -> Any:
        """Do `cast` for an Arrow column, once for each distinct value. Raises Unstorable."""
        if self.wanted == "text" and array.type in (pa.string(), pa.binary()):
            return array
        if pa.types.is_nested(array.type) or array.type in (pa.null(), pa.float16()):
            return pa.array([self.cast(value, path) for value in array.to_pylist()])
        distinct = array.dictionary_encode()
        return pa.array([self.cast(value, path) for value in distinct.dictionary.to_pylist()]).take(distinct.indices)

    def cast(self, value: Any, path: str) -> Any:
        """Convert a value to the column's type. `path` is the table's. Raises Unstorable."""
        if value is None:
            return None
        if isinstance(value, np.ndarray | np.generic):
            value = value.tolist()
        if self.wanted == "text":
            return value if isinstance(value, str | bytes) else json.dumps(value, ensure_ascii=False, default=repr)
        if isinstance(value, str) and not value.strip():
            return None
        if isinstance(value, list):
            return [self.cast(each, path) for each in value]
        if self.names_files:
            return self._source(value, path)
        if self.wanted == "label" and isinstance(value, str | int | float):
            name = class_name(value if isinstance(value, str) else _as_written(value))
            return None if value != value else self.spellings.get(name, name)
        if isinstance(value, str) and value.strip() in MISSING:
            return None
        if self.wanted == "bool" and (truth := _TRUTHS.get(_as_written(value).strip().lower())) is not None:
            return truth
        if self.wanted in ("int", "float") and (number := self._number(value)) is not None:
            return number
        hint = " For grouped digits or a decimal comma, give --decimal." if self.wanted in ("int", "float") else ""
        raise Unstorable(f"{shown(value)} is no {self.wanted}.{hint}").within(self.name)

    def _source(self, value: Any, path: str) -> str | bytes | None:
        if isinstance(value, dict) and value.keys() & {"bytes", "path"}:  # as Hugging Face stores a file
            return self.cast(value.get("bytes") or value.get("path"), path)  # type: ignore[no-any-return]
        if not isinstance(value, str | bytes):
            raise Unstorable(f"{shown(value)} is neither a file's path nor its bytes.").within(self.name)
        return value if isinstance(value, bytes) else files.beside(self._folder or os.path.dirname(path), value.strip())

    def _number(self, value: Any) -> int | float | None:
        if isinstance(value, str):
            # Asked for, a number may have leading zeros or a plus.
            cell = re.sub(r"^(-?)\+?0*(?=[0-9])", r"\1", value.strip())
            value = next((each.parser()(cell) for each in self._readings if fits(each, cell)), None)
        if not isinstance(value, int | float):
            return None
        if self.wanted == "float":
            return value if isinstance(value, float) else float(value) if abs(value) <= 2**53 else None
        is_whole = isinstance(value, int) or (value.is_integer() and abs(value) <= 2**53)
        return int(value) if is_whole and int(value) in INT64 else None


_VALUE = kinds.Text()


def named_files(columns: Sequence[Column], batch: Batch) -> Iterator[files.File]:
    return (file for column in columns for file in column.named_files(batch))


def _sources(values: Sequence[Any]) -> Iterator[str | bytes]:
    for value in filter(None, values):
        yield from _sources(value) if isinstance(value, list) else [value]


def _as_written(value: Any) -> str:
    """pandas writes whole numbers as 1.0 once their column has a gap."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
