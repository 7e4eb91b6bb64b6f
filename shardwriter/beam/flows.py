"""A collection that is computed as it is read: inputs cut into tasks, and the element-wise steps that follow them."""

import abc
import bisect
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from shardwriter.beam import steps
from shardwriter.beam.dofns import RunningDoFn, Tags
from shardwriter.beam.metrics import Counters
from shardwriter.changes.digest import digest_of
from shardwriter.changes.walk import walk
from shardwriter.compat import beam_sdk
from shardwriter.engine.source import Pair, Skip, Tasks

FEW_TASKS = 32


class Root(abc.ABC):
    """Where a branch's elements come from, cut into tasks: listed values, files, or a stage stored on disk."""

    # True if one task can give many elements, which must be spilled before other workers can share them.
    can_fan_out = False
    # True if a few tasks hold so much of the input that the other cores would idle.
    is_skewed = False

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def elements(self, number: int, worker: "WorkerState", skip: Skip) -> Iterable[Any]: ...

    @abc.abstractmethod
    def describe(self, number: int) -> str: ...

    @abc.abstractmethod
    def identity(self, number: int) -> object: ...

    def reader(self) -> object | None:
        """What turns a task's input into elements. None if a later build cannot tell that they would be the same."""
        return None

    def in_bundles(self) -> "Root":
        """The same elements in fewer tasks, for a step that does work at the start or end of each."""
        return self


@dataclass(frozen=True)
class Link:
    """One step of a branch, with the output that the branch takes from it and its side inputs."""

    step: steps.Apply
    tag: str | Tags | None
    side_inputs: tuple[Any, ...]
    side_identities: tuple[object, ...]


@dataclass(frozen=True)
class Branch:
    """A root, and the steps that each of its tasks runs one after the other."""

    root: Root
    links: tuple[Link, ...] = ()

    def then(self, link: Link) -> "Branch":
        return replace(
            self, root=self.root.in_bundles() if link.step.uses_bundles else self.root, links=(*self.links, link)
        )

    @functools.cached_property
    def route(self) -> str:
        """Tells its tasks from those of another branch. A label may hold an address, which differs from run to run."""
        return re.sub(r"0x[0-9a-f]+", "", repr([(link.step.label, link.tag) for link in self.links]))

    @property
    def fans_out(self) -> bool:
        return any(link.step.fans_out for link in self.links)


class WorkerState:
    """What one process has set up and counted while running a stage's tasks."""

    def __init__(self) -> None:
        self.counters = Counters()
        self._running: dict[steps.Apply, RunningDoFn] = {}

    def running(self, link: Link) -> RunningDoFn:
        step = link.step
        if step not in self._running:
            self._running[step] = RunningDoFn(step, link.side_inputs)
        return self._running[step]

    def close(self) -> None:
        while self._running:
            self._running.popitem()[1].close()


class Flow:
    """The tasks of several branches, as after a Flatten, in one numbering."""

    def __init__(self, branches: Sequence[Branch]) -> None:
        self.branches = tuple(branches)
        self._starts = [0, *itertools.accumulate(len(branch.root) for branch in branches)]

    def __len__(self) -> int:
        return self._starts[-1]

    def _locate(self, number: int) -> tuple[Branch, int]:
        at = bisect.bisect_right(self._starts, number) - 1
        return self.branches[at], number - self._starts[at]

    def elements(self, number: int, worker: WorkerState, skip: Skip) -> Iterator[Any]:
        branch, number = self._locate(number)
        stream = branch.root.elements(number, worker, skip)
        for link in branch.links:
            stream = worker.running(link).outputs(stream, link.tag, skip)
        return iter(stream)

    def describe(self, number: int) -> str:
        branch, number = self._locate(number)
        return branch.root.describe(number)

    def identity(self, number: int) -> object:
        branch, number = self._locate(number)
        return branch.root.identity(number), branch.route, [link.side_identities for link in branch.links]

    def shared_identity(self) -> object | None:
        """The steps' functions and arguments, with all that they reach."""
        readers = [branch.root.reader() for branch in self.branches]
        if any(reader is None for reader in readers):
            return None
        # Many files may each have a branch of their own, all read alike, and one more of them changes nothing here.
        roots = {f"reader {digest_of(reader).text}": reader for reader in readers}
        for step in dict.fromkeys(link.step for branch in self.branches for link in branch.links):
            views = [beam_sdk.view_settings(view) for view in step.views]
            roots[f"step {len(roots)}"] = step.dofn, step.args, step.kwargs, views
        return walk(roots).identity()


# Turns the elements of the task with this number into the pairs that its stage stores.
Sink = Callable[[Iterator[Any], int, Skip], Iterable[Pair]]


class FlowTasks(Tasks):
    def __init__(self, flow: Flow, sink: Sink) -> None:
        self._flow = flow
        self._sink = sink
        self._worker = WorkerState()

    def __len__(self) -> int:
        return len(self._flow)

    def pairs(self, number: int, skip: Skip) -> Iterable[Pair]:
        counters = self._worker.counters
        beam_sdk.send_metrics_to(counters.count, counters.sample)
        return self._sink(self._flow.elements(number, self._worker, skip), number, skip)

    def describe(self, number: int) -> str:
        return self._flow.describe(number)

    def identity(self, number: int) -> object:
        return self._flow.identity(number)

    def shared_identity(self) -> object | None:
        return self._flow.shared_identity()

    def take_counters(self) -> dict[str, int]:
        return self._worker.counters.take()

    def close(self) -> None:
        try:
            self._worker.close()
        finally:
            beam_sdk.stop_sending_metrics()
