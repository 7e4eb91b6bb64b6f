"""The one interface through which all work runs: a job takes a description, writes files and returns a checkpoint."""

import dataclasses
import pickle
import traceback
from collections.abc import Callable, Iterable, MutableSequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Protocol

from shardwriter.errors import BuildError, ShardwriterError

# The numbers that a worker and its build process share while a job runs.
TASK, HEARTBEAT, WRAP_UP, CAREFUL = range(4)
FLAGS = 4
SETTING_UP = -1  # in place of the heartbeat, while a worker makes its context


@dataclass
class Worker:
    """What a job's function is given first.

    It keeps `flags[TASK]` at the task in hand, raises `flags[HEARTBEAT]` as it gets on, and returns early, with what it
    has, once `flags[WRAP_UP]` is set. Under `flags[CAREFUL]` it ends each task before it begins the next, so that a
    crash is laid to the right one.
    """

    context: Any
    flags: MutableSequence[int] = field(default_factory=lambda: [0] * FLAGS)


@dataclass
class Job:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    describe: Callable[[int], str]  # from the task in hand
    memory: int = 0  # what a worker will need for it, in bytes
    first_task: int = 0
    note: Any = None  # for the build process; the worker never sees it


@dataclass(frozen=True)
class Lost:
    """A job's result when the task killed its worker twice, timed out, or does not fit in the budget."""

    task: int
    error: BuildError


@dataclass(frozen=True)
class Setup:
    """How workers get their context: `inherited` by a fork where that is safe, or else by building it again.

    `describe` gives the function that does so. It may be slow, and is called only if a fork will not do.
    """

    inherited: Any = None
    describe: Callable[[], Callable[[], Any]] | None = None
    runs_users_code: bool = False
    takes_kept_workers: bool = False  # Those that an earlier stage started afresh will do,
    leaves_workers: bool = False  # and a later stage will want this one's.


class Executor(Protocol):
    @property
    def buffer_bytes(self) -> int:
        """How many bytes of records one job may hold."""

    @property
    def workers(self) -> int: ...

    def run(self, next_job: Callable[[], Job | None], done: Callable[[Job, Any], None]) -> None:
        """Run jobs until none is running and `next_job` has none. It is asked again after each `done`.

        `done` gets a job's result, or `Lost`. An exception that a job raises is raised here.
        """

    def keeping_workers(self) -> AbstractContextManager[None]:
        """Within this, one `run` leaves its workers to the next, since starting them is a serial step."""


class Inline:
    """Runs each job in this process: for work too small to be worth a fork, or that must see this very builder."""

    workers = 1
    buffer_bytes = 4 << 20
    keeping_workers = nullcontext[None]

    def __init__(self, context: Any = None) -> None:
        self._context = context

    def run(self, next_job: Callable[[], Job | None], done: Callable[[Job, Any], None]) -> None:
        while job := next_job():
            done(job, job.function(Worker(self._context), *job.arguments))
        if hasattr(self._context, "close"):
            self._context.close()


def run_all(executor: Executor, jobs: Iterable[Job]) -> list[Any]:
    """The results of jobs that depend on nothing, in their order."""
    results: dict[int, Any] = {}
    numbered = (dataclasses.replace(job, note=number) for number, job in enumerate(jobs))

    def done(job: Job, result: Any) -> None:
        if isinstance(result, Lost):
            raise result.error
        results[job.note] = result

    executor.run(lambda: next(numbered, None), done)
    return [results[number] for number in range(len(results))]


def portable(error: BaseException) -> BaseException:
    """An error in a form that is sure to reach another process."""
    if isinstance(error, ShardwriterError) or (type(error).__module__ == "builtins" and isinstance(error, OSError)):
        try:
            copy: BaseException = pickle.loads(pickle.dumps(error))
            return copy
        except Exception:
            pass
    return BuildError(f"{type(error).__name__}: {error}", "".join(traceback.format_exception(error)))
