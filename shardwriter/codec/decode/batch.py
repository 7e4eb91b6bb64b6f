"""A batch: a dict like an example's, with a column in place of each value.

Users get a column as one array where all the field's values are numbers of one shape, and otherwise as a list. On the
way there, it may also be a `Ragged`, a `Varying`, or a list that is not yet stacked.
"""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwriter.codec.schema import Feature, Group, Repeated, child_path


@dataclass(frozen=True)
class Ragged:
    """A list of arrays that differ only in length, held as one, which is far cheaper to cut and to pickle."""

    values: NDArray[Any]
    bounds: NDArray[np.int64]

    def __getitem__(self, rows: slice) -> "Ragged":
        bounds = self.bounds[rows.start : rows.stop + 1]
        return Ragged(self.values[bounds[0] : bounds[-1]], bounds - bounds[0])

    def __iter__(self) -> Any:
        return iter(cut(self.values, self.bounds))


def cut(items: Any, bounds: NDArray[np.int64]) -> list[Any]:
    return [items[start:end] for start, end in itertools.pairwise(bounds.tolist())]


@dataclass(frozen=True)
class Varying:
    """The column of a field whose shapes differ, though perhaps not within this batch."""

    rows: Any


def with_varying(batch: Any, paths: Collection[str], path: str = "") -> Any:
    if not paths:
        return batch
    if isinstance(batch, dict):
        return {name: with_varying(each, paths, child_path(path, str(name))) for name, each in batch.items()}
    if isinstance(batch, tuple):
        return _tuple_like(batch, [with_varying(it, paths, child_path(path, str(at))) for at, it in enumerate(batch)])
    return Varying(batch) if path in paths else batch


def map_columns(function: Callable[..., Any], *batches: Any) -> Any:
    first = batches[0]
    if isinstance(first, dict):
        return {name: map_columns(function, *(batch[name] for batch in batches)) for name in first}
    if isinstance(first, tuple):
        return _tuple_like(first, [map_columns(function, *columns) for columns in zip(*batches, strict=True)])
    return function(*batches)


def stacked(column: Any) -> Any:
    """One array, if the column's values are numbers of one shape. Otherwise the column as it is."""
    if isinstance(column, Varying):
        return list(column.rows) if isinstance(column.rows, np.ndarray) else column.rows
    if isinstance(column, Ragged):
        lengths = np.diff(column.bounds)
        if (lengths == lengths[0]).all():
            return column.values.reshape(len(lengths), lengths[0], *column.values.shape[1:])
    elif isinstance(column, list) and column:
        shape = getattr(column[0], "shape", None)
        if all(isinstance(each, np.ndarray | np.generic) and each.shape == shape for each in column):
            array = np.array(column)
            return column if array.dtype.kind in "OSU" else array
    return column


def finished(column: Any) -> Any:
    """Return a column as a user gets it."""
    column = stacked(column)
    return list(column) if isinstance(column, Ragged) else column


def joined(*columns: Any, order: NDArray[np.intp] | None = None) -> Any:
    """The rows of all `columns`, end to end or in this `order`."""
    columns = tuple(map(stacked, columns))
    if all(isinstance(each, np.ndarray) and each.shape[1:] == columns[0].shape[1:] for each in columns):
        array = np.concatenate(columns)
        return array if order is None else array[order]
    rows = list(itertools.chain(*columns))
    return rows if order is None else [rows[place] for place in order.tolist()]


def transpose_stored(feature: Feature, values: Sequence[Any]) -> Any:
    """A batch from the decoded values of `feature`."""
    if isinstance(feature, Group):
        children = feature.children.items()
        return {name: transpose_stored(child, [value[name] for value in values]) for name, child in children}
    if isinstance(feature, Repeated) and not feature.as_steps:
        return transpose_stored(feature.item, values)
    return list(values)


def transpose(values: Sequence[Any]) -> Any:
    """A batch from whatever a transform returned."""
    first = values[0]
    if isinstance(first, Mapping) and all(isinstance(each, Mapping) and each.keys() == first.keys() for each in values):
        return {name: transpose([value[name] for value in values]) for name in first}
    if isinstance(first, tuple) and all(isinstance(each, tuple) and len(each) == len(first) for each in values):
        return _tuple_like(first, [transpose(column) for column in zip(*values, strict=True)])
    return list(map(_as_numbers, values))


def _as_numbers(value: Any) -> Any:
    """Python's numbers, flat lists of them, and other libraries' tensors become arrays. All else stays."""
    numbers = value if isinstance(value, list) else [value]
    if all(isinstance(each, int | float | np.number) for each in numbers):
        return np.asarray(value) if numbers else np.empty(0, np.int64)
    try:
        return np.asarray(value) if hasattr(value, "__array__") else value
    except (TypeError, RuntimeError):  # A tensor on a GPU, or of a type that NumPy lacks.
        return value


def _tuple_like(model: tuple[Any, ...], items: list[Any]) -> tuple[Any, ...]:
    return type(model)(*items) if hasattr(model, "_fields") else tuple(items)
