"""The orders that records can be sorted in.

The sort works on a rank: 64 bits of a key, which never contradict the key's exact order. Keys are consulted only
where two ranks are equal.
"""

import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwriter import native

LOWEST_RANK = -(1 << 63)
HIGHEST_RANK = (1 << 63) - 1
_EXACT_BELOW = 1 << 62

_md5 = functools.partial(hashlib.md5, usedforsecurity=False)

# For a `HashOrder`, an array's numbers stand for their decimal digits.
Keys = Sequence[Any] | NDArray[np.int64]


def as_list(keys: Keys) -> Sequence[Any]:
    return [b"%d" % key for key in keys.tolist()] if isinstance(keys, np.ndarray) else keys


@dataclass(frozen=True)
class HashOrder:
    """Ascending MD5 of salt + key, for keys that are bytes."""

    salt: bytes
    drops_repeats: bool = False  # Of the records with one key, keep only the first.

    def ranks(self, keys: Keys) -> NDArray[np.int64]:
        if native.is_available:
            given = np.ascontiguousarray(keys) if isinstance(keys, np.ndarray) else list(keys)
            return np.frombuffer(native.core.rank_keys(self.salt, given), np.int64)
        digests = b"".join([_md5(self.salt + key).digest() for key in as_list(keys)])
        return np.frombuffer(digests, ">i8")[::2].astype(np.int64) ^ np.int64(LOWEST_RANK)

    def exact(self, key: bytes) -> int:
        return int(_md5(self.salt + key).hexdigest(), 16)


@dataclass(frozen=True)
class NumberOrder:
    """Ascending value, for keys that are ints of any size."""

    drops_repeats: bool = False
    drops_later_repeats: bool = False  # The keys are positions, and `later_repeats` has found which records go.
    takes_any_key: bool = False  # Other keys than ints all get one rank, and so are compared in memory.

    def ranks(self, keys: Keys) -> NDArray[np.int64]:
        if self.takes_any_key:
            keys = [key if type(key) is int else 0 for key in keys]
        if len(keys) and max(max(keys), -min(keys)) >= _EXACT_BELOW:
            keys = [_squeeze(key) for key in keys]
        return np.array(keys, np.int64)

    def exact(self, key: Any) -> Any:
        return (type(key) is int, key) if self.takes_any_key else key


def _squeeze(number: int) -> int:
    """Fit a huge number into a rank as a float would: by its length and leading bits."""
    size = abs(number)
    if size >= _EXACT_BELOW:
        length = size.bit_length()
        size = min(_EXACT_BELOW + (length << 50) + (size >> (length - 50)), HIGHEST_RANK)
    return size if number >= 0 else -size


def stable_order(ranks: NDArray[np.int64]) -> NDArray[np.intp]:
    """Return the positions that sort the ranks, with equal ones in the order they came."""
    if native.is_available:
        return np.frombuffer(native.core.order_ranks(np.ascontiguousarray(ranks, np.int64)), np.int64)
    return np.argsort(ranks, kind="stable")


Order = HashOrder | NumberOrder
