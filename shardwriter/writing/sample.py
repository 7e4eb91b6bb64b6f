"""A first look at what the user's function gives, from which the features are inferred. It runs on workers."""

import collections
import contextlib
import itertools
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from shardwriter.changes.observer import stop_observing
from shardwriter.engine.faults import blame, is_fault_of_input
from shardwriter.engine.skips import too_many
from shardwriter.errors import BuildError
from shardwriter.runtime.executor import HEARTBEAT, SETTING_UP, TASK, Executor, Job, Lost, Setup, Worker, portable
from shardwriter.writing.calls import Calls
from shardwriter.writing.values.kinds import Mixed, Nothing, Unstorable, ValueType, join
from shardwriter.writing.values.observe import Observer
from shardwriter.writing.values.waste import Waste

_CALLS = 32  # of each split
_EXAMPLES = 32  # of each call
_SECONDS = 1.0  # The features do not depend on where the sample ends: what it misses widens them later.
_CALLS_A_JOB = 64  # past the first `_CALLS`


@dataclass
class _Findings:
    kind: ValueType
    waste: Waste
    faults: list[BaseException] = field(default_factory=list)
    seconds: float = 0.0


class TypeSample:
    """Infers the features from some examples.

    With `everything`, all examples of all inputs are looked at, on all workers.
    """

    def __init__(self, splits: Mapping[str, Calls], observer: Observer, may_skip: int, everything: bool) -> None:
        self._splits, self._observer, self._may_skip, self._everything = splits, observer, may_skip, everything
        self._seen = _Findings(Nothing(), Waste())
        self._places = self._spread()
        self._again: collections.deque[tuple[str, list[int]]] = collections.deque()
        self._started = self._running = self._lost = 0

    def take(self, executor: Callable[[Setup], Executor]) -> tuple[ValueType, Waste]:
        context, seen = (self._splits, self._observer), self._seen
        executor(Setup(context, lambda: lambda: context, runs_users_code=True)).run(self._next_job, self._done)
        if seen.kind == Nothing():
            raise next(iter(seen.faults), BuildError("The function gave no example for any input. Return a dict."))
        return seen.kind, seen.waste

    def _next_job(self) -> Job | None:
        seen = self._seen
        if not self._everything:
            is_enough = self._started >= _CALLS * len(self._splits) or seen.seconds > _SECONDS
            # One job at a time: only one worker then has to run `setup`, and types meet in a fixed order.
            if self._running or (is_enough and seen.kind != Nothing()):
                return None
        if not (place := self._again.popleft() if self._again else next(self._places, None)):
            return None
        split, numbers = place
        self._started, self._running = self._started + 1, self._running + 1
        arguments = split, numbers, _Findings(seen.kind, seen.waste), self._everything
        return Job(_look, arguments, lambda call: f"{split}: {self._splits[split].describe(call)}", 0, numbers[0])

    def _done(self, job: Job, found: _Findings | Lost) -> None:
        seen, (split, numbers, *_) = self._seen, job.arguments
        self._running -= 1
        if isinstance(found, Lost):
            self._lost += 1
            if self._lost > self._may_skip:
                raise too_many(found.error, self._may_skip)
            if others := [number for number in numbers if number != found.task]:
                self._again.append((split, others))
            found = _Findings(Nothing(), seen.waste, [found.error])
        with contextlib.suppress(Mixed):  # The build meets the same clash, and names the input.
            seen.kind = join(seen.kind, found.kind)
        seen.waste, seen.seconds = found.waste, seen.seconds + found.seconds
        # With features to go on, the build itself meets each fault, and can keep the work before it.
        if seen.kind == Nothing():
            seen.faults += found.faults
            if len(seen.faults) > self._may_skip + _CALLS:
                raise seen.faults[0]

    def _spread(self) -> Iterator[tuple[str, list[int]]]:
        """Calls from all over each split, the splits in turn, and then the rest."""

        def of_split(split: str) -> Iterator[tuple[str, list[int]]]:
            count = len(self._splits[split])
            steps = (int(f"{step:05b}"[::-1], 2) for step in range(_CALLS))  # 0, 16, 8, 24, ...
            first = dict.fromkeys(step * count // _CALLS for step in steps)
            yield from ((split, [number]) for number in first)
            rest = (number for number in range(count) if number not in first)
            while numbers := list(itertools.islice(rest, _CALLS_A_JOB)):
                yield split, numbers

        return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*map(of_split, self._splits))))


def _look(worker: Worker, split: str, numbers: list[int], seen: _Findings, everything: bool) -> _Findings:
    stop_observing()  # What these inputs read is noted when the build runs them.
    splits, observer = worker.context
    calls, flags = splits[split], worker.flags
    flags[HEARTBEAT] = SETTING_UP
    calls.function.set_up()
    flags[HEARTBEAT], began = 0, time.monotonic()

    def note(fault: BaseException) -> None:
        if not is_fault_of_input(fault):
            raise fault
        if seen.kind == Nothing():
            seen.faults.append(portable(fault))

    for number in numbers:
        flags[TASK] = number
        try:
            for count, (position, example) in enumerate(calls.examples(number, note), 1):
                flags[HEARTBEAT] += 1
                try:
                    seen.kind = join(seen.kind, observer.kind_of(example))
                    seen.waste.weigh(example)
                except Unstorable as error:
                    note(BuildError(f"{split}: {calls.describe_example(number, position)}: {error}"))
                if not everything and (count == _EXAMPLES or time.monotonic() > began + _SECONDS):
                    break
        except (Exception, SystemExit) as error:
            note(blame(error, f"{split}: {calls.describe(number)}"))
        if not everything and seen.kind != Nothing():
            break
    seen.seconds = time.monotonic() - began
    return seen
