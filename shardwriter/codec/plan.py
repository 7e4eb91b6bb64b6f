"""A tree of fields as the native core follows it, to encode plain examples as they are yielded."""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from shardwriter.codec.columns import BYTES_LIST, FLOAT_LIST, INT64_LIST
from shardwriter.codec.fields.field import Field
from shardwriter.codec.fields.images import ImageField
from shardwriter.codec.fields.labels import LabelField
from shardwriter.codec.fields.nesting import DatasetField, DictField, SequenceField
from shardwriter.codec.fields.tensors import BoxField, RawTensorField, TensorField
from shardwriter.codec.schema import Shape, row_lengths_name, values_name

_INTEGERS = (int, *dict.fromkeys(np.dtype(code).type for code in "lqihbBHILQ"))
_KEY_TYPES = (str, bytes, type(None), *_INTEGERS)  # None of them can change after it is yielded.
_MAX_RANK = 8


class _Kind(enum.IntEnum):
    """The kinds of node, as `NodeKind` in native/plan.h."""

    DICT = 0
    SEQUENCE = 1
    NUMBERS = 2
    MEMORY = 3  # A tensor that is stored as one byte string.
    STRING = 4
    LABEL = 5
    BOX = 6


class _Node(NamedTuple):
    kind: _Kind
    slot: int = -1  # The list that it adds to. A sequence has one, for its lengths, only within another.
    children: tuple[Any, ...] = ()
    names: tuple[Any, ...] = ()  # of a dict's members
    shape: Shape = ()  # For a sequence, its length.
    scalar_types: tuple[type, ...] = ()  # Except for NUMBERS, a single value must be of exactly one of these.
    array_kind: str = " "  # An array must be of this kind and item size.
    item_size: int = 1
    least: int = 0
    greatest: int = 0
    may_be_absent: bool = False
    known_labels: dict[Any, int] | None = None
    label_number: Callable[[Any], int] | None = None


class Plan(NamedTuple):
    root: _Node
    slot_count: int
    entries: tuple[tuple[bytes, int, int], ...]  # The name, tag and slot of each list of a record, in stored order.
    array_type: type = np.ndarray
    key_types: tuple[type, ...] = _KEY_TYPES
    bool_types: tuple[type, ...] = (bool, np.bool_)
    integer_types: tuple[type, ...] = _INTEGERS
    float_types: tuple[type, ...] = (float, np.float32, np.float64)


class _OnlyForPython(Exception):
    pass


def make_plan(root: Field) -> Plan | None:
    """Return the core's plan for a tree of fields, or None if the core can take no example of these features."""
    planner = _Planner()
    try:
        return Plan(planner.node(root, 0, ()), planner.slot_count, tuple(sorted(planner.entries)))
    except _OnlyForPython:
        return None


class _Planner:
    def __init__(self) -> None:
        self.slot_count = 0
        self.entries: list[tuple[bytes, int, int]] = []

    def node(self, field: Field, depth: int, length_slots: tuple[int, ...]) -> _Node:
        """Plan one field.

        `depth` sequences lie around the field. All but the outermost store their lengths, in `length_slots`.
        """
        if isinstance(field, DictField):
            children = tuple(self.node(member, depth, length_slots) for member in field.members.values())
            return _Node(_Kind.DICT, children=children, names=tuple(field.members))
        if isinstance(field, SequenceField) and type(field) in (SequenceField, DatasetField):
            slot = self._new_slot() if depth else -1
            element = self.node(field.element, depth + 1, (*length_slots, slot) if depth else ())
            return _Node(_Kind.SEQUENCE, slot, (element,), shape=(field.length,))
        leaf, tag = _leaf(field, in_sequence=depth > 0)
        slot, name = self._new_slot(), values_name(field.path, depth) if length_slots else field.path
        self.entries.append((name.encode(), tag, slot))
        for level, lengths in enumerate(length_slots):
            self.entries.append((row_lengths_name(field.path, level).encode(), INT64_LIST, lengths))
        return leaf._replace(slot=slot)

    def _new_slot(self) -> int:
        self.slot_count += 1
        return self.slot_count - 1


def _leaf(field: Field, *, in_sequence: bool) -> tuple[_Node, int]:
    """The node, and the tag of its list."""
    if isinstance(field, TensorField):
        return _tensor(field, in_sequence)
    if isinstance(field, LabelField):
        types = (str, np.str_, *_INTEGERS)
        return _Node(_Kind.LABEL, scalar_types=types, known_labels={}, label_number=field.number_of), INT64_LIST
    if isinstance(field, BoxField):
        return _Node(_Kind.BOX, scalar_types=(field.box_type,)), FLOAT_LIST
    if isinstance(field, ImageField) and field.stores_bytes_unseen:
        return _Node(_Kind.STRING, scalar_types=(bytes,)), BYTES_LIST
    raise _OnlyForPython


def _tensor(field: TensorField, in_sequence: bool) -> tuple[_Node, int]:
    dtype, shape, encoding = field.spec.dtype, tuple(field.spec.shape), field.spec.encoding
    if len(shape) > _MAX_RANK:
        raise _OnlyForPython
    node = _Node(_Kind.NUMBERS, shape=shape, may_be_absent=field.stored.omits_none)
    must_compare_shapes = in_sequence and None in shape
    if dtype.kind == "O" and encoding == "none" and not must_compare_shapes:
        return node._replace(kind=_Kind.STRING, scalar_types=(str, bytes, np.str_)), BYTES_LIST
    if dtype.kind not in "biuf":
        raise _OnlyForPython
    node = node._replace(array_kind=dtype.kind, item_size=dtype.itemsize)
    if isinstance(field, RawTensorField):
        if encoding != "bytes" or field.spec.stores_shape:
            raise _OnlyForPython
        floats = (float, np.float64) if dtype == np.float64 and not shape else ()
        return node._replace(kind=_Kind.MEMORY, scalar_types=floats), BYTES_LIST
    if dtype == np.float16 or must_compare_shapes:
        raise _OnlyForPython
    if dtype.kind in "iu":
        node = node._replace(least=int(np.iinfo(dtype).min), greatest=min(int(np.iinfo(dtype).max), 2**63 - 1))
    return node, FLOAT_LIST if dtype.kind == "f" else INT64_LIST
