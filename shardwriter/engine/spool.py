"""A lazy iterable's items, kept on disk so that workers can take them by number."""

import array
import os
import pickle
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from shardwriter.changes.observer import unobserved
from shardwriter.engine.source import shorten
from shardwriter.errors import BuildError

_BOUNDS = "q"


class Spool(Sequence[Any]):
    """A list of values on disk. It pickles as its path, and opens its files in the process that first reads it."""

    def __init__(self, path: Path, count: int) -> None:
        self._path = path
        self._count = count
        self._descriptors: tuple[int, int] | None = None

    @classmethod
    def write(cls, path: Path, items: Iterable[Any]) -> "Spool":
        count = 0
        with path.open("wb") as data, path.with_suffix(".bounds").open("wb") as bounds:
            end = 0
            bounds.write(array.array(_BOUNDS, [end]))
            for count, item in enumerate(items, 1):  # noqa: B007
                try:
                    pickled = pickle.dumps(item, 5)
                except Exception as error:
                    raise BuildError(
                        f"The input {shorten(item)} cannot be pickled ({error}), so it cannot be handed to a worker. "
                        "Pass the inputs as a list, or pass what names them, such as paths."
                    ) from None
                end += data.write(pickled)
                bounds.write(array.array(_BOUNDS, [end]))
        return cls(path, count)

    def __reduce__(self) -> tuple[Any, ...]:
        return Spool, (self._path, self._count)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, number: Any) -> Any:
        number = range(self._count)[number]
        if self._descriptors is None:
            with unobserved():  # These files are ours, and no input.
                self._descriptors = (
                    os.open(self._path, os.O_RDONLY),
                    os.open(self._path.with_suffix(".bounds"), os.O_RDONLY),
                )
        data, bounds = self._descriptors
        start, end = array.array(_BOUNDS, os.pread(bounds, 16, 8 * number))
        return pickle.loads(os.pread(data, end - start, start))

    def __del__(self) -> None:
        for descriptor in self._descriptors or ():
            os.close(descriptor)
