"""Arrow's many types as the few that TFDS has a counterpart for."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardwriter.codec.slices import starts_of
from shardwriter.compat.arrow import TENSOR_TYPE, VERSION
from shardwriter.packing.tables.times import times_as_text
from shardwriter.writing.values import kinds, limits
from shardwriter.writing.values.kinds import Unstorable, ValueType

_KNOWN_TO_CONVERT_ALL = 25  # Older ones lack casts of views, and of times with a fixed offset.
_FLOATS = {"halffloat": "float16", "float": "float32", "double": "float64"}
# An older pyarrow lacks some of these types, and so never gives them.
_LIST_CLASSES = "ListType", "LargeListType", "FixedSizeListType", "ListViewType", "LargeListViewType"
_LISTS = tuple(getattr(pa, name) for name in _LIST_CLASSES if hasattr(pa, name))
_TEXT, _BINARY = ("string", "large_string", "string_view"), ("binary", "large_binary", "binary_view")


def simplified(array: Any, coarse: Any = None, time_unit: str | None = None, depth: int = 0) -> Any:
    """Convert an array so that only numbers, text, bytes, lists and structs are left. Raises Unstorable.

    Times and decimals become text, which keeps them exact, and a map becomes a list of keys and values. `coarse` is
    the same column with its INT96 timestamps in milliseconds, if it has any.
    """
    if depth > limits.NESTING:
        raise kinds.Mixed(f"it is nested more than {limits.NESTING} deep.")
    try:
        return _simplified(_unwrapped(array), coarse and _unwrapped(coarse), time_unit, depth)
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid) as error:
        if VERSION >= _KNOWN_TO_CONVERT_ALL:
            raise
        raise Unstorable(
            f"pyarrow {pa.__version__} can't convert {array.type} ({error}). Install {_KNOWN_TO_CONVERT_ALL} or later."
        ) from None


def _simplified(array: Any, coarse: Any, time_unit: str | None, depth: int) -> Any:
    kind = array.type
    if isinstance(kind, _LISTS):
        return _with_elements(array, simplified(array.flatten(), coarse and coarse.flatten(), time_unit, depth + 1))
    if pa.types.is_struct(kind):
        return _with_members(
            array, lambda name, it: simplified(it, coarse and _members(coarse)[name], time_unit, depth + 1)
        )
    if pa.types.is_duration(kind):
        try:
            return array.cast(pa.duration(time_unit or kind.unit)).cast(pa.int64())
        except pa.ArrowInvalid:
            raise Unstorable(
                f"its {kind.unit} can't all be given in {time_unit}. Choose another --time-unit."
            ) from None
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_time(kind):
        return times_as_text(array, coarse)
    if str(kind) in _TEXT or pa.types.is_decimal(kind):
        return array.cast(pa.string())
    if str(kind) in _BINARY or pa.types.is_fixed_size_binary(kind):
        return array.cast(pa.binary())
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind in (pa.bool_(), pa.null()):
        return array
    raise Unstorable(f"no feature holds its type, {kind}. Convert it to text or numbers.")


def _unwrapped(array: Any) -> Any:
    kind = array.type
    if isinstance(kind, TENSOR_TYPE) and has_clear_axes(kind):
        return _as_nested_lists(array)
    if isinstance(kind, pa.BaseExtensionType):
        return _unwrapped(array.storage.cast(pa.bool_()) if kind.extension_name == "arrow.bool8" else array.storage)
    if pa.types.is_dictionary(kind):
        return _unwrapped(array.dictionary_decode())
    if pa.types.is_map(kind):
        return array.cast(pa.list_(pa.struct([("key", kind.key_type), ("value", kind.item_type)])))
    return array


def has_clear_axes(tensor: Any) -> bool:
    """pyarrow writes the inverse of the permutation that Arrow's format asks for. Mostly the two are the same."""
    return all(tensor.permutation[axis] == at for at, axis in enumerate(tensor.permutation or ()))


def _as_nested_lists(tensors: Any) -> Any:
    """Arrow stores each tensor as one flat list, with the shape and the order of the axes in the column's type."""
    shape, flat = tensors.type.shape, tensors.storage.flatten()
    count = len(tensors) - tensors.null_count
    places = np.arange(len(flat)).reshape(count, *shape)
    places = places.transpose(0, *(axis + 1 for axis in tensors.type.permutation or range(len(shape))))
    nested = flat.take(places.ravel())
    for axis in reversed(range(1, places.ndim)):
        sizes = np.full(math.prod(places.shape[:axis]), places.shape[axis])
        nested = pa.ListArray.from_arrays(starts_of(sizes), nested)
    is_null = tensors.is_null().to_numpy(False)
    return nested.take(pa.array(np.cumsum(~is_null) - 1, mask=is_null)) if tensors.null_count else nested


def _lengths(lists: Any) -> NDArray[Any]:
    lengths: NDArray[Any] = pc.list_value_length(lists).fill_null(0).to_numpy()
    return lengths


def _with_elements(lists: Any, elements: Any) -> Any:
    starts = pa.array(starts_of(_lengths(lists)), pa.int32())
    return pa.ListArray.from_arrays(starts, elements, mask=lists.is_null() if lists.null_count else None)


def _members(structs: Any) -> dict[str, Any]:
    members = dict(zip((member.name for member in structs.type), structs.flatten(), strict=True))
    if len(members) < structs.type.num_fields:
        raise Unstorable("two of its fields have one name. Rename one.")
    return members


def _with_members(structs: Any, change: Callable[[str, Any], Any]) -> Any:
    if not (members := {name: change(name, member) for name, member in _members(structs).items()}):
        return structs
    mask = structs.is_null() if structs.null_count else None
    return pa.StructArray.from_arrays(list(members.values()), list(members), mask=mask)


def change_leaf(array: Any, path: tuple[str, ...], change: Callable[[Any], Any]) -> Any:
    """Change the values that these names of struct members lead to, through any lists. For a simplified array."""
    if pa.types.is_list(array.type):
        return _with_elements(array, change_leaf(array.flatten(), path, change))
    if pa.types.is_struct(array.type):
        return _with_members(array, lambda name, it: change_leaf(it, path[1:], change) if (name,) == path[:1] else it)
    return array if path else change(array)


def kind_of(array: Any) -> ValueType:
    """Return the type of a simplified array."""
    has_gaps, array = array.null_count > 0, array.drop_null() if array.null_count else array
    kind: ValueType
    if pa.types.is_null(array.type):
        kind = kinds.Nothing()
    elif pa.types.is_list(array.type):
        kind = kinds.ListOf(kind_of(array.flatten()))
    elif pa.types.is_struct(array.type):
        kind = kinds.Record({name: kind_of(member) for name, member in _members(array).items()})
    elif array.type in (pa.string(), pa.binary()):
        kind = kinds.Text() if array.type == pa.string() else kinds.Bytes()
    else:
        kind = kinds.Number(_FLOATS.get(str(array.type), str(array.type)))
    return replace(kind, optional=has_gaps)


def value_sizes(array: Any) -> Any:
    """About how many bytes each value will take once its dictionaries are looked up. One number if all are alike."""
    kind = array.type
    if pa.types.is_dictionary(kind):
        sizes = np.broadcast_to(value_sizes(array.dictionary), len(array.dictionary))
        return np.append(sizes, 0)[array.indices.cast(pa.int64()).fill_null(-1).to_numpy()]
    if isinstance(kind, pa.BaseExtensionType):
        return value_sizes(array.storage)
    if pa.types.is_map(kind):
        return value_sizes(_unwrapped(array))
    if isinstance(kind, _LISTS):
        inner, lengths = value_sizes(array.flatten()), _lengths(array).astype(np.int64)
        return lengths * inner if isinstance(inner, int) else np.diff(starts_of(inner)[starts_of(lengths)])
    if pa.types.is_struct(kind):
        return sum(map(value_sizes, array.flatten()))
    if str(kind) in ("string_view", "binary_view"):
        return 8 + np.frombuffer(array.buffers()[1], np.int32)[::4][array.offset :][: len(array)].astype(np.int64)
    if str(kind) in _TEXT + _BINARY:
        return 8 + pc.binary_length(array).fill_null(0).to_numpy().astype(np.int64)
    return kind.byte_width if pa.types.is_fixed_size_binary(kind) else 4
