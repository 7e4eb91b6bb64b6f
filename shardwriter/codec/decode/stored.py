"""One leaf's values as the record stores them: cast, shaped, and cut into the rows of nested sequences."""

import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwriter.codec.decode.message import Lists
from shardwriter.codec.schema import Shape, row_lengths_name, values_name

Getter = Callable[[Lists], Any]
_WIRE_DTYPES: dict[str, Any] = {"bytes_list": object, "float_list": np.float32, "int64_list": np.int64}


def stored_getter(name: str, dtype: np.dtype[Any], shape: Shape, lengths: Shape, optional: bool = False) -> Getter:
    """An array, for a leaf within at most one sequence. Each further sequence around it is a list."""
    if len(lengths) > 1:
        return _ragged_getter(name, dtype, shape, len(lengths))
    if lengths or shape:
        return _array_getter(name, dtype, lengths + shape, optional)
    return _scalar_getter(name, dtype, optional)


def any_list(stored: Any) -> NDArray[Any]:
    """A list of which nothing is known."""
    kind = stored.WhichOneof("kind") or "bytes_list"
    return np.array(getattr(stored, kind).value[:], _WIRE_DTYPES[kind])


def _list_kind(dtype: np.dtype[Any]) -> str:
    return "bytes_list" if dtype.kind == "O" else "int64_list" if dtype.kind in "biu" else "float_list"


def sentinel(dtype: np.dtype[Any]) -> Any:
    """What TFDS reads for an optional value that is absent."""
    if dtype.kind in "Ob":
        return b"" if dtype.kind == "O" else np.False_
    return dtype.type(np.iinfo(dtype).min) if dtype.kind in "iu" else np.finfo(dtype).min


def _scalar_getter(name: str, dtype: np.dtype[Any], optional: bool) -> Getter:
    values_of = operator.attrgetter(f"{_list_kind(dtype)}.value")
    as_array = _array_getter(name, dtype, (), optional)
    cast: Any = bytes if dtype.kind == "O" else dtype.type

    def get(lists: Lists) -> Any:
        try:
            (value,) = values_of(lists.get(name))[:]
            return cast(value)
        except (AttributeError, ValueError, OverflowError):  # Absent, malformed, or a uint64 stored as negative.
            return as_array(lists)[()]

    return get


def _array_getter(name: str, dtype: np.dtype[Any], shape: Shape, optional: bool = False) -> Getter:
    kind = _list_kind(dtype)
    values_of, wire_dtype = operator.attrgetter(f"{kind}.value"), _WIRE_DTYPES[kind]
    # With several sizes open, the values can only be given flat.
    sizes = (-1,) if shape.count(None) > 1 else tuple(-1 if size is None else size for size in shape)
    empty = tuple(size or 0 for size in shape)

    def get(lists: Lists) -> Any:
        stored = lists.get(name)
        if stored is None:
            if None in shape:
                return np.empty(empty, dtype)
            if optional:
                return np.full(sizes, sentinel(dtype), dtype)
            raise ValueError(f"{name} is absent")
        values = values_of(stored)[:]
        if not values:
            if stored.WhichOneof("kind") not in (kind, None):
                raise ValueError(f"{name} is stored as {stored.WhichOneof('kind')}, not {kind}")
            if math.prod(empty) == 0:
                return np.empty(empty, dtype)
        array = np.fromiter(values, wire_dtype, len(values)).astype(dtype, copy=False)
        try:
            return array.reshape(sizes)
        except ValueError:
            raise ValueError(f"{name} has {len(values)} values, which don't make the shape {shape}") from None

    return get


def _ragged_getter(name: str, dtype: np.dtype[Any], shape: Shape, depth: int) -> Getter:
    get_values = _array_getter(values_name(name, depth), dtype, (None,))
    levels = [_array_getter(row_lengths_name(name, n), np.dtype(np.int64), (None,)) for n in range(depth - 1)]

    def get(lists: Lists) -> Any:
        lengths, rows = [level(lists).tolist() for level in levels], get_values(lists)
        count = sum(lengths[-1])
        rows = rows.reshape(count, *((-1 if count else 0) if size is None else size for size in shape))
        for row_lengths in reversed(lengths):
            if sum(row_lengths) != len(rows) or min(row_lengths, default=0) < 0:
                raise ValueError(f"the row lengths of {name} don't add up")
            rows = [rows[start:end] for start, end in itertools.pairwise(itertools.accumulate(row_lengths, initial=0))]
        return rows

    return get
