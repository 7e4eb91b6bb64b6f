"""Arrow columns to finished records. The bytes are those that `values.layout` and the encoder give row by row."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwriter.codec import columns
from shardwriter.codec.columns import Column, join_records
from shardwriter.codec.faults import Faults
from shardwriter.codec.schema import PRESENT, child_path
from shardwriter.codec.slices import Slices, starts_of
from shardwriter.writing.values import kinds
from shardwriter.writing.values.kinds import ValueType
from shardwriter.writing.values.layout import is_hollow

_STORED_AS_BYTES = ("float64", "uint64")
_MAX_ROWS = 8192
_NAME_BYTES_AT_ONCE = 8 << 20


class _NotByColumn(Exception):
    """The column's type, such as an image, needs a look at each value."""


def encode_columns(kind: kinds.Record, data: Any) -> Sequence[bytes] | None:
    """A record for each row of a record batch, whose types are those of `arrow_types.simplified`, or a list of rows.

    None if they must go row by row, as images must, or if one of them is bad, which that way will then name.
    """
    faults: Faults = {}
    try:
        rows = pa.array(data, _arrow_type(kind)) if isinstance(data, list) else data.to_struct_array()
        records = join_records(list(_columns(kind, rows, "", False)), len(rows), faults)
    except (_NotByColumn, pa.ArrowException, UnicodeError, OverflowError):
        return None
    return None if faults else cast(Sequence[bytes], records)  # Only a reference to a file gives another type.


def rows_at_once(kind: kinds.Record) -> int:
    """Every field adds its name to every record, so records can be far larger than the table that they come from."""
    return max(1, min(_MAX_ROWS, _NAME_BYTES_AT_ONCE // max(1, _name_bytes(kind, 0))))


def _name_bytes(kind: ValueType, path_length: int) -> int:
    if isinstance(kind, kinds.Record):
        return sum(_name_bytes(member, path_length + len(name) + 1) for name, member in kind.members.items())
    if isinstance(kind, kinds.ListOf):
        return _name_bytes(kind.element, path_length)
    return (path_length + 10) * (1 + kind.optional)


def bytes_of(strings: Any) -> Slices:
    """The values of a text or binary array, without a copy."""
    if not len(strings):
        return Slices.of([])
    _, offsets, data = strings.buffers()
    starts = np.frombuffer(offsets, np.int32, len(strings) + 1, 4 * strings.offset).astype(np.int64)
    return Slices(memoryview(data or b"").cast("B")[starts[0] : starts[-1]], starts - starts[0])


def _arrow_type(kind: ValueType) -> Any:
    match kind:
        case kinds.Record(members):
            return pa.struct({name: _arrow_type(member) for name, member in members.items()})
        case kinds.ListOf(element):
            return pa.list_(_arrow_type(element))
        case kinds.Number(dtype) if dtype != kinds.LONG_INTEGER and "complex" not in dtype and dtype != "bfloat16":
            return pa.from_numpy_dtype(np.dtype(dtype))
        case kinds.Label():
            return pa.string()
        case kinds.Text() | kinds.Bytes() | kinds.Nothing():
            return pa.binary()
    raise _NotByColumn


def _columns(kind: ValueType, array: Any, path: str, in_list: bool) -> Iterator[Column]:
    """A null is stored as its type's blank: zero, empty text, an empty list, or the label -1."""
    if pa.types.is_null(array.type):
        array = pa.nulls(len(array), _arrow_type(kind))
    match kind:
        case kinds.Record(members):
            children = dict(zip((member.name for member in array.type), array.flatten(), strict=True))
            for name, member in members.items():
                child = children[name] if name in children else pa.nulls(len(array))
                yield from _columns(member, child, child_path(path, name), in_list)
                if member.optional and not isinstance(member, kinds.Label):
                    yield Column(child_path(path, name + PRESENT), columns.numbers(_numbers(child.is_valid(), "bool")))
        case kinds.ListOf(element):
            yield from _list_columns(element, array, path, in_list)
        case kinds.Label(names):
            yield Column(path, columns.numbers(_label_numbers(array, names)))
        case kinds.Number(dtype):
            values = _numbers(array.cast(_arrow_type(kind)), dtype)
            yield Column(
                path, _raw(values, np.arange(len(values) + 1)) if dtype in _STORED_AS_BYTES else columns.numbers(values)
            )
        case _:
            strings = array.cast(_arrow_type(kind))
            yield Column(path, columns.strings(bytes_of(strings.fill_null(b"") if strings.null_count else strings)))


def _list_columns(element: ValueType, array: Any, path: str, in_list: bool) -> Iterator[Column]:
    starts, values = starts_of(_numbers(array.value_lengths(), "int32")), array.flatten()
    if element == kinds.Number("float64") and not in_list:
        yield Column(path, _raw(_numbers(values.cast(pa.float64()), "float64"), starts))
        return
    if is_hollow(element) or (element.optional and not isinstance(element, kinds.Label)):
        element = kinds.Record({"value": replace(element, optional=True)})
        values = pa.StructArray.from_arrays([values], ["value"])
    for column in _columns(element, values, path, True):
        yield column.grouped(starts, {})


def _label_numbers(labels: Any, names: tuple[str, ...]) -> Any:
    numbers = pc.index_in(labels, pa.array(names, pa.string()))
    if numbers.null_count > labels.null_count:
        raise _NotByColumn
    return numbers.fill_null(-1).to_numpy()


def _numbers(array: Any, dtype: str) -> Any:
    if array.null_count:
        values = np.zeros(len(array), dtype)
        values[array.is_valid().to_numpy(False)] = array.drop_null().to_numpy(False)
        return values
    return array.to_numpy(False)


def _raw(values: Any, starts: Any) -> columns.Values:
    return columns.strings(Slices(values.tobytes(), starts * values.itemsize))
