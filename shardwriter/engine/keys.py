"""From the keys that a builder yields to the keys that the sort orders by, as TFDS does it."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from shardwriter.engine.source import shorten
from shardwriter.errors import BuildError
from shardwriter.sort.orders import HashOrder, NumberOrder, Order

NUMBERS, POSITIONS = "numbers", "positions"
POSITION_BITS = 32  # A task's place goes above these, and an example's place in its task below.


def order_of(split: str, shuffled: bool) -> Order:
    return HashOrder(_as_bytes(split)) if shuffled else NumberOrder()


def sort_keys(order: Order, keys: Sequence[Any], positions: Iterable[int]) -> tuple[list[Any], set[str]]:
    """The keys to sort by and, for an unshuffled split, which of NUMBERS and POSITIONS were among them."""
    return (hash_keys(keys), set()) if isinstance(order, HashOrder) else number_keys(keys, positions)


def hash_keys(keys: Sequence[Any]) -> list[bytes]:
    kinds = set(map(type, keys))
    if kinds == {int}:
        return [b"%d" % key for key in keys]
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
    """For an unshuffled split: an int stands, and any other key gives way to its position. Also, which were met."""
    kinds = {NUMBERS if issubclass(kind, int) else POSITIONS for kind in set(map(type, keys))}
    return [int(key) if isinstance(key, int) else at for key, at in zip(keys, positions, strict=True)], kinds


def show_key(key: Any) -> str:
    text = key.decode("utf-8", "backslashreplace") if isinstance(key, bytes) else key
    return str(text) if isinstance(text, str) and text.isdecimal() and len(text) < 100 else shorten(text)
