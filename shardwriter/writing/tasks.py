"""One split of `write` as tasks: one for each call of the function."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwriter.engine.source import DROPPED_INPUTS, EncodedBatch, Pair, Skip, Source, StageRunner, Tasks, shorten
from shardwriter.errors import BuildError
from shardwriter.sort.orders import Keys
from shardwriter.writing.calls import Calls
from shardwriter.writing.values.kinds import Unstorable, without_marks
from shardwriter.writing.values.observe import plain


@dataclass
class FunctionTasks(Source, Tasks):
    calls: Calls
    convert: Callable[[Any], Any]  # Gives what the encoder takes, or a finished record.
    key: str | None
    shuffle: bool
    shared: object

    def __post_init__(self) -> None:
        self._dropped = 0

    def plan(self, stages: StageRunner) -> Tasks:
        return self

    def users_state(self) -> dict[str, object]:
        function = self.calls.function
        return {"the function": function.fn, "what setup returned": next(iter(function.loaded), None)}

    def __len__(self) -> int:
        return len(self.calls)

    def set_up(self) -> None:
        self.calls.function.set_up()

    def pairs(self, number: int, skip: Skip) -> Iterable[Pair]:
        given = 0

        def skip_input(error: BuildError) -> None:
            nonlocal given
            given += 1
            skip(error)

        for position, example in self.calls.examples(number, skip_input):
            given += 1
            if pair := self._pair(number, position, example, skip):
                yield pair
        if given < (self.calls.function.batch_size or 1):
            self._dropped += max(0, len(self.calls.inputs_of(number)) - given)

    def _pair(self, number: int, position: int, example: Mapping[Any, Any], skip: Skip) -> Pair | None:
        try:
            key = position if self.shuffle and not self.key else self._key_of(example)
            stored = self.convert(example)
        except Unstorable as error:
            skip(BuildError(f"{self.calls.describe_example(number, position)}: {error}"))
            return None
        return (key, stored) if type(stored) is not bytes else EncodedBatch([key], [stored])

    def take_counters(self) -> dict[str, int]:
        dropped, self._dropped = self._dropped, 0
        return {DROPPED_INPUTS: dropped} if dropped else {}

    def final_keys(self, numbers: NDArray[np.int64], keys: Sequence[Any]) -> Keys:
        """The default key is "INPUT_POSITION". A batch's examples are dealt out to its inputs in turn."""
        if self.key or not self.shuffle:
            return keys
        size, places = self.calls.function.batch_size or 1, zip(numbers.tolist(), keys, strict=True)
        if size == 1:
            return [b"%d_%d" % place for place in places]
        return [b"%d_%d" % (number * size + position % size, position // size) for number, position in places]

    def _key_of(self, example: Mapping[Any, Any]) -> Any:
        if not self.key:
            return None
        if self.key not in example:
            raise Unstorable(f"key={self.key!r} names none of its fields, {shorten(list(example))}.")
        key = plain(without_marks(example[self.key]))
        key = os.fspath(key) if isinstance(key, os.PathLike) else key.tolist() if hasattr(key, "tolist") else key
        if type(key) not in (int, str, bytes):
            raise Unstorable(f"its key is {shorten(key)}. A key must be a whole number, text or bytes.")
        return key if self.shuffle else None

    def count_inputs(self, start: int, stop: int) -> int:
        size, count = self.calls.function.batch_size or 1, len(self.calls.items)
        return min(stop * size, count) - min(start * size, count)

    def describe(self, number: int) -> str:
        return self.calls.describe(number)

    def identity(self, number: int) -> object:
        items = self.calls.items
        if not self.calls.function.batch_size:
            return items.identity(number)
        return items.batch_identity(self.calls.inputs_of(number))

    def shared_identity(self) -> object | None:
        return self.shared, self.calls.items.shared_identity()
