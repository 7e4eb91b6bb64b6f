"""Many byte strings in one buffer, with no Python object for each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Buffer = bytes | memoryview
Starts = NDArray[np.int64]  # Where each run of items begins, and lastly where the final one ends.


def starts_of(counts: Sequence[int] | NDArray[Any]) -> Starts:
    starts = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=starts[1:], dtype=np.int64)
    return starts


@dataclass
class Slices(Sequence[Buffer]):
    """String n is `data[offsets[n] : offsets[n + 1]]`."""

    data: Buffer
    offsets: Starts

    @classmethod
    def of(cls, strings: Sequence[Buffer]) -> "Slices":
        if isinstance(strings, Slices):
            return strings
        return cls(b"".join(strings), starts_of(np.fromiter(map(len, strings), np.int64, len(strings))))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, number: Any) -> Any:
        return memoryview(self.data)[self.offsets[number] : self.offsets[number + 1]]
