"""What is counted of each field, as its records go by. No image or audio file is decoded."""

import collections
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardwriter.codec.decode.batch import Ragged
from shardwriter.codec.decode.columns import compile_column_decoder
from shardwriter.codec.decode.stored import sentinel
from shardwriter.codec.schema import PRESENT, Feature, Leaf, Shape, leaves, numpy_dtype
from shardwriter.read.measures import Field
from shardwriter.read.statistics.numbers import Numbers, NumberSummary
from shardwriter.read.type_names import label_name, type_name

_MAX_DIMENSIONS = 1024  # Beyond this, as for raw pixels, only the last axis is told apart, or none.
_SWELLING_AT_ONCE = 4


@dataclass(frozen=True)
class FieldStatistics:
    type: str
    missing: int  # values that are marked absent, labels of -1, and numbers that are NaN or infinite
    classes: dict[str, int] | None = None  # how often each occurs, in the order of their numbers
    values: NumberSummary | None = None  # of numbers
    lengths: NumberSummary | None = None  # of each text in characters, or of each file or byte string in bytes
    sequence_lengths: NumberSummary | None = None  # of each example's sequence, or first open dimension


class FieldCounter:
    def __init__(self, path: str, leaf: Leaf, lengths: Shape, mark: Field | None, dimensions: tuple[int, ...]) -> None:
        """`mark` is the field that says whether a value is present."""
        self.field, self._mark = (path, leaf, lengths), mark
        self._is_bytes = leaf.encoding == "file" or leaf.dtype == "string"
        self._is_counted = leaf.kind != "custom" and not leaf.dtype.startswith("complex")
        self._missing, self._classes = 0, collections.Counter[int]()
        self._values, self._sequence_lengths = Numbers(() if self._is_bytes else dimensions), Numbers(())

    def add(self, records: Sequence[Any]) -> None:
        _, leaf, lengths = self.field
        if not self._is_counted:
            return
        read = compile_column_decoder(*self.field, decode=leaf.encoding not in ("file", "none"))
        step = _SWELLING_AT_ONCE if leaf.encoding == "zlib" else len(records)
        for some in (records[at : at + step] for at in range(0, len(records), step)):
            column = read(some)
            if self._mark:
                column = self._present(column, compile_column_decoder(*self._mark)(some), len(self._mark[2]))
            if isinstance(column, Ragged):
                self._sequence_lengths.add(np.diff(column.bounds))
            elif lengths or (leaf.shape[:1] == (None,) and leaf.encoding != "file"):
                self._sequence_lengths.add(np.array(list(map(len, column)), np.int64))
            self._add_values(column)

    def _present(self, values: Any, marks: Any, depth: int) -> Any:
        """Keep the values that are marked as present. `depth` sequences lie around each mark."""
        if depth:
            return [self._present(*pair, depth - 1) for pair in zip(values, marks, strict=True)]
        flags = np.asarray(marks, bool)
        self._missing += int((~flags).sum())
        return values[flags] if isinstance(values, np.ndarray) else list(itertools.compress(values, flags))

    def _add_values(self, column: Any) -> None:
        leaf = self.field[1]
        if self._is_bytes:
            texts = (each for part in _parts(column) for each in ([part] if type(part) is bytes else part.ravel()))
            lengths = [len(it.decode(errors="replace")) if leaf.kind == "text" else len(it) for it in texts]
            self._values.add(np.array(lengths, np.int64))
            return
        if not (parts := [np.ravel(part) for part in _parts(column)]):
            return
        values = np.concatenate(parts)
        if leaf.optional:
            rows = values.reshape(-1, self._values.width)
            is_absent = (rows == sentinel(numpy_dtype(leaf.dtype))).all(axis=1) & (leaf.dtype != "bool")
            self._missing, values = self._missing + int(is_absent.sum()), rows[~is_absent]
        if leaf.kind == "label":
            self._classes.update(dict(zip(*(it.tolist() for it in np.unique(values, return_counts=True)), strict=True)))
        else:
            self._values.add(values)

    def merge(self, other: "FieldCounter") -> None:
        self._missing += other._missing
        self._classes += other._classes
        self._values.merge(other._values)
        self._sequence_lengths.merge(other._sequence_lengths)

    def summary(self) -> FieldStatistics:
        _, leaf, lengths = self.field
        numbers = sorted({*range(leaf.classes), *self._classes} - {-1})
        return FieldStatistics(
            type=type_name(leaf, lengths),
            missing=self._missing + self._classes[-1] + self._values.not_finite,
            classes={label_name(leaf, it): self._classes[it] for it in numbers} if leaf.kind == "label" else None,
            values=None if self._is_bytes else self._values.summary(),
            lengths=self._values.summary() if self._is_bytes else None,
            sequence_lengths=self._sequence_lengths.summary(),
        )


def count_fields(features: Feature, shapes: Mapping[str, Shape], chunks: Iterable[Sequence[Any]]) -> list[FieldCounter]:
    """Count each field of these records.

    `shapes` has the shapes that fields turn out to have, where their features leave them open.
    """
    fields = {field[0]: field for field in leaves(features)}

    def mark_of(path: str, lengths: Shape) -> Any:
        marks = (fields.get(path.rsplit("/", up)[0] + PRESENT) for up in range(path.count("/") + 1))
        return next((it for it in marks if it and it[1].dtype == "bool" and len(it[2]) <= len(lengths)), None)

    counters = [
        FieldCounter(path, leaf, lengths, mark_of(path, lengths), _dimensions(shapes.get(path, leaf.shape)))
        for path, leaf, lengths in fields.values()
    ]
    for records in chunks:
        for counter in counters:
            counter.add(records)
    return counters


def open_tensors(features: Feature) -> list[Field]:
    """Those of which only the data can tell whether the last axes are dimensions, as in what `write` infers."""
    found = (each for each in leaves(features) if each[1].kind == "tensor" and each[1].encoding in ("bytes", "zlib"))
    return [each for each in found if each[1].shape[-1:] == (None,)]


def shapes_in(fields: Sequence[Field], chunks: Iterable[Sequence[Any]]) -> dict[str, Shape]:
    """Return the fields' shapes, with None for each size that varies."""
    found: dict[str, Shape] = {}
    for records in chunks:
        for path, leaf, lengths in fields:
            if found.get(path, (1,))[-1] is not None:
                column = compile_column_decoder(path, leaf, lengths)(records)
                arrays = _parts(list(column) if isinstance(column, Ragged) and not lengths else column)
                for shape in {each.shape[-len(leaf.shape) :] for each in arrays if each.size}:
                    join_shapes(found, {path: shape})
    return found


def join_shapes(found: dict[str, Shape], more: Mapping[str, Shape]) -> None:
    for path, shape in more.items():
        found[path] = tuple(a if a == b else None for a, b in zip(found.get(path, shape), shape, strict=False))


def _dimensions(shape: Shape) -> tuple[int, ...]:
    """The axes that are told apart: the last ones whose size is fixed. The rest, and sequences, are pooled."""
    fixed: list[int] = []
    for size in reversed(shape):
        if not size:
            break
        fixed.insert(0, size)
    return next(tuple(each) for each in (fixed, fixed[-1:], []) if math.prod(each) <= _MAX_DIMENSIONS)


def _parts(column: Any) -> Iterator[Any]:
    """The arrays, numbers or byte strings in a column."""
    if isinstance(column, list):
        for each in column:
            yield from _parts(each)
    else:
        yield column.values if isinstance(column, Ragged) else column
