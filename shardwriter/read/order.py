"""The order of an epoch, as a pure function from a position to an example's number.

Saved positions rest on these exact numbers. They use no random generator, whose output a library may change.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shardwriter.read.records import Numbers, equal_runs

_Words = NDArray[np.uint64]
_ROUNDS = 8
_WORTH_ANNOUNCING = 16
_MIN_HALF_BITS = 3  # Narrower halves give a visibly uneven shuffle.


@dataclass(frozen=True)
class Order:
    count: int
    seed: int
    epoch: int
    shuffle: bool = True
    window: int | None = None

    def numbers(self, positions: Numbers) -> Numbers:
        if not self.shuffle:
            return positions
        if self.window is None or self.window >= self.count:
            return permute(positions, self.count, self.keys("all", positions))
        slots, within = np.divmod(positions, self.window)
        whole = slots < self.count // self.window
        keys = scramble(self.keys("within", slots) + slots.astype(np.uint64))
        within[whole] = permute(within[whole], self.window, keys[whole])
        within[~whole] = permute(within[~whole], self.count % self.window, keys[~whole])
        numbers: Numbers = (self._window_starts(slots, self.window) + within) % self.count
        return numbers

    def runs(self, positions: Numbers) -> Iterator[tuple[slice, int | None]]:
        """Cut `positions` where the window changes. Each run comes with its window's slot in the epoch."""
        if self.window is None or not _WORTH_ANNOUNCING <= self.window < self.count:
            yield slice(None), None
            return
        slots = positions // self.window
        for run in equal_runs(slots):
            yield run, int(slots[run.start])

    def ranges(self, slot: int) -> list[tuple[int, int]]:
        """The examples of a slot's window: two ranges where it wraps around, and none past the last slot."""
        assert self.window
        size = min(self.window, self.count - slot * self.window)
        if size <= 0:
            return []
        first = int(self._window_starts(np.array([slot]), self.window)[0])
        wrapped = first + size - self.count
        return [(first, self.count), (0, wrapped)] if wrapped > 0 else [(first, first + size)]

    def _window_starts(self, slots: Numbers, size: int) -> Numbers:
        """The first example of the window read in each slot. The short window is read last.

        The cuts move with each epoch, so that neighbours change and no example is always in the dropped remainder.
        """
        windows, whole = slots.copy(), slots < self.count // size
        windows[whole] = permute(slots[whole], self.count // size, self.keys("windows", slots[whole]))
        return (windows * size + self._key("cuts") % self.count) % self.count

    def _key(self, purpose: str) -> int:
        # Hashed together, not added: seed 1 in epoch 0 must differ from seed 0 in epoch 1.
        return int.from_bytes(hashlib.sha256(f"{purpose} {self.seed} {self.epoch}".encode()).digest()[:8], "big")

    def keys(self, purpose: str, like: Numbers) -> _Words:
        return np.full(len(like), self._key(purpose), np.uint64)


def scramble(words: _Words) -> _Words:
    """SplitMix64's finalizer: every bit of the input reaches every bit of the output."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))


def permute(values: Numbers, size: int | Numbers, keys: _Words) -> Numbers:
    """A Feistel network permutes a range of whole bits. A value that lands past `size` goes through it again."""
    sizes = np.broadcast_to(size, values.shape).astype(np.uint64)
    bits = (size - 1).bit_length() if isinstance(size, int) else np.frexp(size - 1)[1]
    halves = np.maximum(_MIN_HALF_BITS, (bits + 1) // 2).astype(np.uint64)
    words, outside = values.astype(np.uint64), np.arange(len(values))
    while len(outside):
        half = halves[outside] if halves.ndim else halves
        mask = (np.uint64(1) << half) - np.uint64(1)
        left, right, key = words[outside] >> half, words[outside] & mask, keys[outside]
        for round_number in range(_ROUNDS):
            left, right = right, (left + scramble(key ^ right ^ np.uint64(round_number << 56))) & mask
        words[outside] = left << half | right
        outside = outside[words[outside] >= sizes[outside]]
    return words.astype(np.int64)
