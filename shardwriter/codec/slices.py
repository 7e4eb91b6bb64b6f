"""Many short byte strings in one buffer, which NumPy can join without a Python object for each."""

from collections.abc import Sequence, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Buffer = bytes | memoryview
Sizes = NDArray[np.intp]
Starts = NDArray[np.intp]  # Where each run of items begins, and lastly where the final one ends.


def starts_of(counts: Sequence[int] | Sizes) -> Starts:
    starts = np.zeros(len(counts) + 1, np.intp)
    np.cumsum(counts, out=starts[1:], dtype=np.intp)
    return starts


@dataclass
class Slices:
    """String n is `data[firsts[n] : firsts[n] + sizes[n]]`. The strings may overlap or repeat."""

    data: Buffer
    firsts: Sizes
    sizes: Sizes

    @classmethod
    def cut(cls, data: Buffer, starts: Starts) -> "Slices":
        return cls(data, starts[:-1], starts[1:] - starts[:-1])

    @classmethod
    def of(cls, strings: "Sequence[Buffer] | Slices") -> "Slices":
        if isinstance(strings, Slices):
            return strings
        return cls.cut(b"".join(strings), starts_of(sizes_of(strings)))

    def take(self, which: Sizes) -> "Slices":
        return Slices(self.data, self.firsts[which], self.sizes[which])

    def tolist(self) -> list[Any]:
        data, count = self.data, len(self.sizes)
        if count and 0 < self.sizes.min() == self.sizes.max() <= 1024:
            strings: list[bytes] = _windows(data, int(self.sizes[0]))[self.firsts].tolist()
            return strings
        # Big strings are cheaper to point at, and small ones to copy.
        data = memoryview(data) if len(data) > 1024 * count else bytes(data)
        ends = (self.firsts + self.sizes).tolist()
        return [data[first:end] for first, end in zip(self.firsts.tolist(), ends, strict=True)]


def sizes_of(strings: Sequence[Sized] | Slices) -> Sizes:
    return strings.sizes if isinstance(strings, Slices) else np.fromiter(map(len, strings), np.intp, len(strings))


def join_each(parts: Sequence[Slices], sizes: Sizes) -> tuple[bytes, Starts]:
    """String n of the result is string n of each part, end to end. `sizes` is the sum of the parts' sizes."""
    starts = starts_of(sizes)
    joined = np.empty(starts[-1], np.uint8)
    places = starts[:-1].copy()
    if len(sizes):
        for part in parts:
            _copy(part, joined, places)
            places += part.sizes
    return joined.tobytes(), starts


def _copy(part: Slices, target: NDArray[np.uint8], places: Sizes) -> None:
    """NumPy copies items of one width at a time. Two that overlap cover a string of up to twice that width."""
    least, most = int(part.sizes.min()), int(part.sizes.max())
    width = max(least, 1)
    while width <= most:
        chosen: Any = slice(None)
        if not (width <= least and most <= 2 * width):
            chosen = np.flatnonzero((part.sizes >= width) & (part.sizes <= 2 * width))
        source, written = _windows(part.data, width), _windows(target, width)
        firsts, at = part.firsts[chosen], places[chosen]
        written[at] = source[firsts]
        if most > width:
            rest = part.sizes[chosen] - width
            written[at + rest] = source[firsts + rest]
        width = 2 * width + 1


def _windows(data: Any, width: int) -> NDArray[np.void]:
    """Item n is the `width` bytes from byte n on."""
    return np.ndarray((len(data) - width + 1,), f"V{width}", data, strides=(1,))
