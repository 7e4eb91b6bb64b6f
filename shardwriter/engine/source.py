"""What the engine asks of a source that can be cut up: numbered tasks, perhaps after earlier stages."""

import abc
import reprlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from shardwriter.errors import BuildError
from shardwriter.format.references import Record
from shardwriter.sort.orders import Keys
from shardwriter.sort.spill import Spill

Pair = tuple[Any, Any]
DROPPED_INPUTS = "shardwriter:dropped inputs"  # The counter of those that gave no example.

# Told of one bad element within a task. It returns if --skip-bad lets the task go on, and else raises the error.
Skip = Callable[[BuildError], None]


class EncodedBatch(NamedTuple):
    """Finished records, which a task that encodes for itself yields in place of (key, example) pairs."""

    keys: Sequence[Any]
    records: Sequence[Record]


class Tasks(abc.ABC):
    """Pieces of work, each cheap to name and safe to run twice. Their cut never depends on workers or budget.

    A worker gets this object by a fork, or by setting the builder up again; it is never pickled. The engine hands
    out runs of consecutive tasks, so a task may be as small as one input.
    """

    together = 1  # So many consecutive tasks are run by one call, and so may read each other's files.

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def pairs(self, number: int, skip: Skip) -> Iterable[Pair]:
        """Run a task. It may yield an `EncodedBatch` in place of any pair.

        A BuildError is shown as it is; any other exception gets `describe` and a traceback.
        """

    @abc.abstractmethod
    def describe(self, number: int) -> str:
        """The task's input, in a few words."""

    @abc.abstractmethod
    def identity(self, number: int) -> object:
        """What the task's output depends on, apart from code. Its digest decides whether stored work still holds.

        Each file and folder that it names adds its state.
        """

    def shared_identity(self) -> object | None:
        """What all tasks depend on, beside the builder's code, config and features. None if that cannot be told.

        A task's records are copied from the last build if this and its own `identity` are as they were, whatever
        the task's number is now. So the two must cover all that decides the records and the yielded keys.
        """
        return None

    def final_keys(self, numbers: NDArray[np.int64], keys: Sequence[Any]) -> Keys:
        """The keys to sort by, from the yielded ones and the number of the task behind each.

        Whatever depends on a task's place among the others is added here, so that the task can move and be reused.
        """
        return keys

    def coarser(self) -> "Tasks | None":
        """The same work in larger tasks, for when `after_job` raises RunCoarser."""
        return None

    def count_inputs(self, start: int, stop: int) -> int:
        """How many of the user's inputs these tasks cover, for the counts in the result."""
        return stop - start

    def take_counters(self) -> dict[str, int]:
        """What this process has counted since the last call. The engine adds it up over finished tasks."""
        return {}

    def users_state(self) -> dict[str, object]:
        """Return, by name, the function that a plain loop would call for each input, and what it is given every time.

        If a task changes what these can reach, and later inputs would see that, the tasks run on one core.
        """
        return {}

    def set_up(self) -> None:  # noqa: B027
        """Load what all tasks need. A worker calls it before its first task, and --task-timeout does not apply."""

    def before_job(self, numbers: Iterable[int]) -> None:  # noqa: B027
        """A hint that this worker is about to run these tasks, in this order."""

    def note_copied(self, is_copied: Callable[[int], bool]) -> None:  # noqa: B027
        """Learn, before a job, which of its tasks come from the last build."""

    def after_job(self) -> None:  # noqa: B027
        """Called in a worker after a run of tasks, before their work is kept. It may raise RunSerially."""

    def close(self) -> None:  # noqa: B027
        """Called once in each process that ran tasks, when it has run its last."""


class StageRunner(Protocol):
    """Runs the stages that come before a source's last."""

    @property
    def capped(self) -> bool:
        """Whether only the first few examples are wanted.

        Then a stage that only spreads the work is better left out.
        """

    def spill(self, name: str, tasks: Tasks, *, grouped: bool, shared: bool = False) -> Spill:
        """Run tasks that yield (key, record), both bytes, and keep the records on disk. Keys matter only if grouped.

        `name` is unique in the build and the same in every run: a stage that has already run is not run again.
        The spill lasts until its split is done or, if `shared`, until the build is.
        """

    def spool(self, name: str, items: Iterable[Any]) -> Sequence[Any]:
        """Read a lazy iterable to its end, into a sequence that lies on disk."""


class Source(abc.ABC):
    """A split whose examples workers can make for themselves."""

    cuts_own_shards = False  # Each task is one shard, which keeps its examples in the order they come.
    counts_framing = False  # The split's size is that of its files, and not of the bare records.
    may_change_builder = False  # Its tasks run the builder's code, which may set features or metadata.

    @abc.abstractmethod
    def plan(self, stages: StageRunner) -> Tasks:
        """The tasks that yield (key, example).

        A worker that sets the builder up again calls this too. There `stages` returns what was stored, and ends
        the call, by a BaseException, at the stage that the worker is to run.
        """

    def serially(self) -> Iterable[Pair] | None:
        """All pairs in task order, where planning would read more of the input than a capped build needs."""
        return None

    def finish(self) -> None:  # noqa: B027
        """Called in the build process once all the tasks of `plan` are done. Not called after `serially`."""


_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 160


def shorten(value: object) -> str:
    """An input as an error shows it."""
    text = str(value) if hasattr(value, "__fspath__") else _SHORT.repr(value)
    return text if len(text) <= 300 else text[:297] + "..."
