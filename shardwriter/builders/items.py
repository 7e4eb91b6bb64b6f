"""Sources with one task for each item of a list: `parallel`, and the shards of a `ShardBasedBuilder`."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np

from shardwriter.builders.parallel import Parallel
from shardwriter.changes.walk import walk
from shardwriter.engine.source import Pair, Skip, Source, StageRunner, Tasks, shorten
from shardwriter.errors import BuildError


class ParallelSource(Source):
    may_change_builder = True

    def __init__(self, split: str, work: Parallel) -> None:
        self._split = split
        self._work = work

    def plan(self, stages: StageRunner) -> Tasks:
        items: Any = self._work.items
        if not isinstance(items, Sequence | np.ndarray):
            # What is in memory already need not go to disk, and so need not pickle.
            items = list(items) if isinstance(items, Collection) else stages.spool(f"{self._split} inputs", items)
        return _Items(self._work.fn, items)

    def serially(self) -> Iterable[Pair] | None:
        return None if isinstance(self._work.items, Collection) else self._work


class _Items(Tasks):
    def __init__(self, fn: Callable[[Any], Iterable[Pair]], items: Sequence[Any]) -> None:
        self._fn = fn
        self._items = items

    def __len__(self) -> int:
        return len(self._items)

    def pairs(self, number: int, skip: Skip) -> Iterable[Pair]:
        pairs = self._fn(self._items[number])
        if pairs is None or isinstance(pairs, tuple | dict):
            if isinstance(pairs, tuple) and all(isinstance(pair, tuple) for pair in pairs):
                return pairs
            raise BuildError(
                f"The function given to shardwriter.parallel returned {shorten(pairs)} for {self.describe(number)}. "
                "It must yield (key, example) pairs."
            )
        return pairs

    def describe(self, number: int) -> str:
        return f"input {shorten(self._items[number])}"

    def identity(self, number: int) -> object:
        return self._items[number]

    def users_state(self) -> dict[str, object]:
        return {"the function": self._fn}

    def shared_identity(self) -> object | None:
        return walk(self.users_state()).identity()


class ShardSource(Source, Tasks):
    """Each task is one shard, which keeps its examples in the order they come.

    `origin` identifies data that the generators get from a library, where their own variables don't show it.
    """

    cuts_own_shards = True
    may_change_builder = True

    def __init__(
        self, generators: Sequence[Callable[[], Iterable[Pair]]], origin: str = "", *, counts_framing: bool = False
    ) -> None:
        self.counts_framing = counts_framing
        self._generators = list(generators)
        self._origin = origin
        self._identities: list[object] = []
        self._is_complete = True

    def plan(self, stages: StageRunner) -> Tasks:
        known: dict[int, Any] = {}
        for generator in self._generators[len(self._identities) :]:
            state = walk({"the shard": generator}, known=known)
            self._identities.append([str(state.identity()).encode(), *state.names_in_arguments()])
            self._is_complete &= state.is_complete
        return self

    def __len__(self) -> int:
        return len(self._generators)

    def pairs(self, number: int, skip: Skip) -> Iterable[Pair]:
        return self._generators[number]()

    def describe(self, number: int) -> str:
        return f"shard {number}"

    def identity(self, number: int) -> object:
        return self._identities[number]

    def shared_identity(self) -> object | None:
        return self._origin if self._is_complete else None
