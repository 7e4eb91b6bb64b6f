"""A task for each input of a function that takes batches, so that a rebuild can reuse them one by one.

That holds only while each call gives one result for each input. Once one doesn't, a task is a whole batch again.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from shardwriter.engine.faults import is_fault_of_input
from shardwriter.engine.signals import RunCoarser
from shardwriter.engine.source import Pair, Skip, Tasks
from shardwriter.writing.calls import Calls, Function
from shardwriter.writing.tasks import FunctionTasks

_NOTHING = object()


class BatchMembers(FunctionTasks):
    def __init__(self, batches: FunctionTasks) -> None:
        function, items = batches.calls.function, batches.calls.items
        singly = Calls(Function(function.fn, None, None), items)  # It only numbers and names the inputs.
        super().__init__(singly, batches.convert, batches.key, batches.shuffle, ["by input", batches.shared])
        self._batches, self.together = batches, function.batch_size or 1
        self._is_copied: Callable[[int], bool] = lambda number: False
        self._waiting: list[int] = []  # The inputs of the latest call whose results are still to come.
        self._results: Iterator[Any] = iter(())
        self._failed: range = range(0)  # A batch whose inputs are tried alone, to name and drop only the bad ones.
        self._is_one_for_each = True

    def coarser(self) -> Tasks:
        return self._batches

    def users_state(self) -> dict[str, object]:
        return self._batches.users_state()

    def set_up(self) -> None:
        self._batches.set_up()

    def note_copied(self, is_copied: Callable[[int], bool]) -> None:
        self._is_copied, self._waiting = is_copied, []

    def pairs(self, number: int, skip: Skip) -> Iterable[Pair]:
        batch = self._batches.calls.inputs_of(number // self.together)
        try:
            result = self._result_of(number, [number] if number in self._failed else batch)
        except Exception as error:
            if number in self._failed or len(batch) == 1 or not is_fault_of_input(error):
                raise
            self._failed = batch
            result = self._result_of(number, [number])
        if result is None:
            self._dropped += 1
        elif not isinstance(result, Mapping):
            self._is_one_for_each = False  # The whole batch's task will say what is wrong with it.
        elif pair := self._pair(number, 0, self.calls.items.annotate(result), skip):
            yield pair
        if not self._waiting and next(self._results, _NOTHING) is not _NOTHING:
            self._is_one_for_each = False

    def _result_of(self, number: int, batch: Iterable[int]) -> Any:
        """Results are taken only as they are due, since a generator may fill one array again for each."""
        if not self._is_one_for_each:
            return _NOTHING
        waiting, self._waiting = self._waiting, []  # If the function raises, none is.
        if number not in waiting:
            waiting = [each for each in batch if each == number or not self._is_copied(each)]
            given = self._batches.calls.function(self.calls.items.load(waiting))
            self._results = iter(given if isinstance(given, Iterator | list) else [given])
            self._is_one_for_each = not isinstance(given, list) or len(given) == len(waiting)
        at = waiting.index(number)
        result = next(itertools.islice(self._results, at, None), _NOTHING)
        self._waiting = waiting[at + 1 :]
        return result if self._is_one_for_each else _NOTHING

    def after_job(self) -> None:
        with contextlib.suppress(Exception):  # The job that gets to those inputs meets the same error.
            self._is_one_for_each &= not self._waiting or sum(1 for _ in self._results) == len(self._waiting)
        if not self._is_one_for_each:
            raise RunCoarser("a call gave more or fewer results than it had inputs")
