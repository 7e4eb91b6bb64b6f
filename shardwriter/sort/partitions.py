"""Brings equal hashes together in bounded memory, by dealing rows into temporary files that each fit in it."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_BYTES_IN_MEMORY = 16 << 20
_MAX_FILES = 256


class Partitions(contextlib.ExitStack):
    """Holds about `count` rows. Two with the same type and count put equal hashes in the same partition."""

    def __init__(self, dtype: DTypeLike, count: int, folder: Path | None = None) -> None:
        super().__init__()
        self._dtype = np.dtype(dtype)
        parts = min(count * self._dtype.itemsize // _BYTES_IN_MEMORY + 1, _MAX_FILES)
        self._files = [self.enter_context(tempfile.TemporaryFile(dir=folder)) for _ in range(parts)]  # noqa: SIM115

    def add(self, rows: NDArray[Any], hashes: NDArray[np.uint64]) -> None:
        owners = hashes % np.uint64(len(self._files))
        for owner in np.unique(owners).tolist():
            self._files[owner].write(rows[owners == owner].tobytes())

    def __iter__(self) -> Iterator[NDArray[Any]]:
        for file in self._files:
            file.seek(0)
            yield np.frombuffer(file.read(), self._dtype)
