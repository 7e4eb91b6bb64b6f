"""From the keys that a builder yields to the keys that the sort orders by, as TFDS does it."""

import contextlib
import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwriter.codec.decode.message import parse_lists
from shardwriter.codec.schema import PRESENT
from shardwriter.engine.source import shorten
from shardwriter.errors import BuildError, UsageError
from shardwriter.format.references import Record, record_bytes
from shardwriter.sort.orders import HashOrder, Keys, NumberOrder, Order

NUMBERS, POSITIONS = "numbers", "positions"
POSITION_BITS = 32  # A task's place goes above these, and an example's place in its task below.


def order_of(split: str, shuffled: bool, *, sorts_any_key: bool = False) -> Order:
    return HashOrder(_as_bytes(split)) if shuffled else NumberOrder(takes_any_key=sorts_any_key)


def sort_keys(order: Order, keys: Keys, positions: Iterable[int]) -> tuple[Keys, set[str]]:
    """The keys to sort by and, for an unshuffled split, which of NUMBERS and POSITIONS were among them."""
    if isinstance(order, HashOrder):
        return hash_keys(keys), set()
    if order.takes_any_key:
        return [int(key) if isinstance(key, int | np.integer) else key for key in keys], set()
    return number_keys(keys.tolist() if isinstance(keys, np.ndarray) else keys, positions)


def as_array(numbers: Sequence[int]) -> NDArray[np.int64]:
    if isinstance(numbers, range):
        return np.arange(numbers.start, numbers.stop, numbers.step, dtype=np.int64)
    return np.array(numbers, np.int64)


def hash_keys(keys: Keys) -> Keys:
    if isinstance(keys, np.ndarray):
        return keys
    kinds = set(map(type, keys))
    if kinds == {int}:
        with contextlib.suppress(OverflowError):
            return as_array(keys)
    if kinds == {str}:
        return [key.replace("\\", "/").encode("utf-8", "surrogatepass") for key in keys]
    return list(keys) if kinds == {bytes} else list(map(_as_bytes, keys))


def _as_bytes(key: Any) -> bytes:
    if isinstance(key, str):
        return key.replace("\\", "/").encode("utf-8", "surrogatepass")
    if isinstance(key, bytes):
        return bytes(key)
    if isinstance(key, int | np.integer):
        return str(key).encode()
    if isinstance(key, np.ndarray) and key.size == 1:
        return _as_bytes(key.item())
    raise BuildError(f"The key {shorten(key)} is a {type(key).__name__}. A key must be an int, a str or bytes.")


def number_keys(keys: Sequence[Any], positions: Iterable[int]) -> tuple[list[int], set[str]]:
    """Return the sort keys of an unshuffled split, and the kinds of key that were met.

    An int stands, and any other key gives way to its position.
    """
    kinds = {NUMBERS if issubclass(kind, int) else POSITIONS for kind in set(map(type, keys))}
    return [int(key) if isinstance(key, int) else at for key, at in zip(keys, positions, strict=True)], kinds


def keys_in(records: Iterable[Record], field: str, positions: Iterable[int]) -> list[bytes]:
    """Each record's value of a field. One that is missing or empty is no repeat of another, so its place stands in."""
    found = []
    for record, position in zip(records, positions, strict=False):
        lists = parse_lists(record_bytes(record))
        if field not in lists:
            raise UsageError(f"The key {field!r} is none of the fields, which are {shorten(sorted(lists))}.")
        stored, mark = lists[field], lists.get(field + PRESENT)
        values = getattr(stored, stored.WhichOneof("kind") or "bytes_list").value[:]
        if values in ([], [b""]) or (mark and not mark.int64_list.value[0]):
            found.append(b"\0missing at %d" % position)
        elif len(values) == 1 and len(text := values[0] if type(values[0]) is bytes else b"%a" % values[0]) < 200:
            found.append(text)
        else:
            found.append(b"\0" + hashlib.sha256(stored.SerializeToString()).hexdigest().encode())
    return found


def show_key(key: Any) -> str:
    text = key.decode("utf-8", "backslashreplace") if isinstance(key, bytes) else key
    return str(text) if isinstance(text, str) and text.isdecimal() and len(text) < 100 else shorten(text)
