"""Tasks that each turn one file into one example."""

import abc
import contextlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwriter.engine.source import Pair, Skip, Source, StageRunner, Tasks
from shardwriter.errors import BuildError
from shardwriter.sort.orders import Keys
from shardwriter.writing.values import files
from shardwriter.writing.values.kinds import Unstorable


class FileTasks(Source, Tasks):
    entries: Sequence[Any]  # each with a `path`
    _reading: contextlib.ExitStack | None = None

    @abc.abstractmethod
    def example(self, entry: Any) -> Any: ...

    @abc.abstractmethod
    def inputs(self, entry: Any) -> object:
        """All that the example is made from, with the sizes and times of its files, and without the entry's place."""

    def paths(self, entry: Any) -> list[str]:
        """The files that `example` reads, in order."""
        return [entry.path]

    def plan(self, stages: StageRunner) -> Tasks:
        return self

    def __len__(self) -> int:
        return len(self.entries)

    def pairs(self, number: int, skip: Skip) -> Iterable[Pair]:
        try:
            return [(0, self.example(self.entries[number]))]
        except Unstorable as error:
            raise BuildError(error.args[0]) from None

    def before_job(self, numbers: Iterable[int]) -> None:
        """A bucket is asked for the next files while one is encoded."""
        self.close()
        if len(self.entries) and files.is_remote(self.entries[0].path):
            entries = (self.entries[number] for number in numbers if number < len(self.entries))
            self._reading = contextlib.ExitStack()
            self._reading.enter_context(files.read_ahead(path for entry in entries for path in self.paths(entry)))

    def close(self) -> None:
        if self._reading:
            self._reading.close()
        self._reading = None

    def final_keys(self, numbers: NDArray[np.int64], keys: Sequence[Any]) -> Keys:
        """Names may repeat where several folders make one split, so the key is the file's place."""
        return numbers

    def describe(self, number: int) -> str:
        return str(self.entries[number].path)

    def identity(self, number: int) -> object:
        # As bytes, so that the engine does not take the paths in it for files to look at again.
        return ascii(self.inputs(self.entries[number])).encode()
