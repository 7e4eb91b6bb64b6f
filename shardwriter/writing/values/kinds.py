"""The types of value that can be stored, and the narrowest type that holds two others.

`join` is commutative and associative, so inferred features do not depend on the order of the input.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from shardwriter.writing.values import limits

LONG_INTEGER = "long"  # In place of a dtype, for integers past 64 bits.


class Unstorable(Exception):
    """A value that no feature can hold. Each dict around it adds its key, so that the message names the field."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.path: list[str] = []

    def within(self, name: str) -> "Unstorable":
        self.path.insert(0, name)
        return self

    def __str__(self) -> str:
        return (f"field {'/'.join(self.path)!r}: " if self.path else "") + str(self.args[0])


class Mixed(Unstorable):
    """No one feature holds both of two values."""


class TooManyKeys(Mixed):
    pass


@dataclass(frozen=True)
class ValueType:
    optional: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class Nothing(ValueType):
    """No value has been seen yet."""


@dataclass(frozen=True)
class Number(ValueType):
    dtype: str


@dataclass(frozen=True)
class Text(ValueType):
    pass


@dataclass(frozen=True)
class Bytes(ValueType):
    pass


@dataclass(frozen=True)
class Label(ValueType):
    names: tuple[str, ...]


@dataclass(frozen=True)
class Shaped(ValueType):
    """An array or an image. `uneven` is true if shapes differed within one list, which TensorFlow can't stack."""

    uneven: bool = field(default=False, kw_only=True)
    shape: tuple[int, ...] = field(default=(), kw_only=True, compare=False, repr=False)


@dataclass(frozen=True)
class Array(Shaped):
    dtype: str
    rank: int
    empty: bool = False  # Such as np.array([]), whose dtype and rank say nothing about the field's.


@dataclass(frozen=True)
class Picture(Shaped):
    channels: int
    bits: int = 8
    # Its files have palettes. With one channel their indices are stored, and otherwise that is yet to be decided.
    palette: bool = False


@dataclass(frozen=True)
class Sound(ValueType):
    channels: int
    rate: int | None  # None if it varies.
    deep: bool  # More than 16 bits a sample.


@dataclass(frozen=True)
class Video(ValueType):
    pass


@dataclass(frozen=True)
class ListOf(ValueType):
    element: ValueType
    may_be_empty: bool = False  # Noted only where it matters: see `_either_is_empty`.


@dataclass(frozen=True)
class Record(ValueType):
    members: Mapping[str, ValueType]


@dataclass(frozen=True)
class Copied(ValueType):
    """Passed on from another dataset in at least one example, and so stored under the feature that it had there."""

    feature: str  # Its digest.


ABSENT = Nothing(optional=True)


@dataclass(eq=False, slots=True)
class Untouched:
    """Stands in an example for a value that the user's function passed on from another dataset."""

    value: Any
    origin: Any  # The source's `PlacedFeature`.
    record: bytes | memoryview


def without_marks(value: Any) -> Any:
    if type(value) is dict:
        return {name: without_marks(member) for name, member in value.items()}
    return value.value if type(value) is Untouched else value


def join_all(kinds: Sequence[ValueType], in_one_list: bool = False) -> ValueType:
    """Joins the two halves of the list, which stays quick when each of many dicts brings a new key."""
    if len(kinds) < 2:
        return kinds[0] if kinds else Nothing()
    middle = len(kinds) // 2
    return join(join_all(kinds[:middle], in_one_list), join_all(kinds[middle:], in_one_list), in_one_list)


def join(one: ValueType, other: ValueType, in_one_list: bool = False) -> ValueType:
    if one is other:
        return one
    joined = _join(one, other, in_one_list) or _join(other, one, in_one_list)
    if joined is None:
        raise Mixed("it holds both {} and {}.".format(*sorted([_in_words(one), _in_words(other)])))
    if isinstance(joined, Shaped) and isinstance(one, Shaped) and isinstance(other, Shaped):
        joined = replace(joined, uneven=one.uneven or other.uneven or (in_one_list and one.shape != other.shape))
    optional = one.optional or other.optional
    return joined if joined.optional == optional else replace(joined, optional=optional)


def _join(one: ValueType, other: ValueType, in_one_list: bool) -> ValueType | None:
    match one, other:
        case Nothing(), _:
            return other
        case Copied(), _:
            return one if not isinstance(other, Copied) or one.feature == other.feature else None
        case Record(ours), Record(theirs):
            return Record(_join_members(ours, theirs, in_one_list))
        case ListOf(), ListOf():
            return ListOf(join(one.element, other.element), _either_is_empty(one, other))
        case ListOf(Nothing(optional=False)), Array(empty=False):
            return replace(other, uneven=other.uneven or in_one_list)
        case (ListOf(Nothing(optional=False)), Array(empty=True)) | (Array(empty=True), ListOf()):
            return _join(ListOf(Nothing()), other if isinstance(other, ListOf) else one, in_one_list)
        case Number(first), Number(second) if (first == "bool") == (second == "bool"):
            return Number(_wider_number(first, second))
        case Array(empty=True), Array():
            return other if not other.empty else max(one, other, key=lambda each: (each.rank, each.dtype))
        case Array(), Array() if (one.dtype, one.rank, one.empty) == (other.dtype, other.rank, other.empty):
            return one
        case Picture(), Picture() if one.bits == other.bits:
            channels = 4 if {one.channels, other.channels} == {2, 3} else max(one.channels, other.channels)
            return replace(one, channels=channels, palette=one.palette and other.palette)
        case Sound(), Sound() if one.channels in (1, other.channels):
            return Sound(other.channels, one.rate if one.rate == other.rate else None, one.deep or other.deep)
        case (Text(), Text()) | (Bytes(), Bytes()) | (Label(), Label()) | (Video(), Video()):
            return other
    return None


def _either_is_empty(one: ListOf, other: ListOf) -> bool:
    """TensorFlow can't read an empty list of arrays that have several open dimensions."""
    if one.may_be_empty or other.may_be_empty:
        return True
    return any(a.element == Nothing() and _holds_grids(b.element) for a, b in ((one, other), (other, one)))


def _holds_grids(kind: ValueType) -> bool:
    if isinstance(kind, Record):
        return any(map(_holds_grids, kind.members.values()))
    return isinstance(kind, Array) and kind.rank > 1


def _join_members(
    ours: Mapping[str, ValueType], theirs: Mapping[str, ValueType], in_one_list: bool
) -> dict[str, ValueType]:
    members = {}
    for name in sorted(ours.keys() | theirs.keys()):
        try:
            members[name] = join(ours.get(name, ABSENT), theirs.get(name, ABSENT), in_one_list)
        except Unstorable as error:
            raise error.within(name) from None
    require_few(members)
    return members


def require_few(members: Mapping[str, object]) -> None:
    if len(members) > limits.FIELDS:
        raise TooManyKeys(f"it has over {limits.FIELDS:,} different keys, and each would become a feature.")


def _wider_number(one: str, other: str) -> str:
    """A float64 can't hold every integer, so each is checked as it is stored."""
    if one == other:
        return one
    if any("float" in dtype for dtype in (one, other)):
        return "complex128" if "complex" in one + other else "float64"
    if "complex" in one + other:
        return "complex128"
    return LONG_INTEGER if {LONG_INTEGER, "uint64"} & {one, other} else "int64"


def _in_words(kind: ValueType) -> str:
    match kind:
        case Number(dtype):
            return "true or false" if dtype == "bool" else "numbers"
        case Array(dtype, rank):
            return f"{rank}-dimensional {dtype} arrays"
        case Picture(bits=bits):
            return f"{bits}-bit images"
        case Copied(feature):
            return f"the source's values of one feature ({feature[:4]})"
        case Sound(channels):
            return f"{channels}-channel audio"
    return {Text: "text", Bytes: "bytes", Video: "video", ListOf: "lists", Record: "dicts"}.get(type(kind), "labels")
