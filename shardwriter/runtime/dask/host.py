"""The process that works for one run on one Dask worker. It sets the builder up, and runs jobs on a local pool.

So a cluster's workers share the builder's memory, keep to a budget and survive crashes just as one machine's do.
"""

import contextlib
import dataclasses
import gc
import importlib
import os
import pickle
import sys
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any, cast

import xxhash

from shardwriter.errors import BuildError, ShardwriterError, UsageError
from shardwriter.owners import is_users_module
from shardwriter.runtime.budget import Budget
from shardwriter.runtime.channel import Channel
from shardwriter.runtime.dask.lease import Lease
from shardwriter.runtime.executor import Job, Setup, portable
from shardwriter.runtime.pool import Pool

# Only the build process can put a task into words, so a message holds the job's and the task's number in their place.
TASK_IN_MESSAGE = r"\0(\d+):(-?\d+)\0"
_SECONDS_FOR_NEXT_JOB = 0.02  # Dask hands one over a moment after the last has ended.


@dataclass(frozen=True)
class StageSetup:
    pickled_rebuild: bytes | None
    timeout: float | None
    directory: str
    import_paths: list[str]
    code: dict[str, str]


@dataclass(frozen=True)
class Order:
    """A job, or the file that the agent is to read it from. None ends the stage, and gets its teardown's error."""

    stage: int
    pickled_job: bytes | Path | None


def users_code() -> dict[str, str]:
    """A digest of the file behind each of the user's modules."""
    digests = {}
    for name, module in list(sys.modules.items()):
        if is_users_module(module):
            with contextlib.suppress(OSError, KeyError, TypeError):
                digests[name] = xxhash.xxh3_128_hexdigest(Path(vars(module)["__file__"]).read_bytes())
    return digests


def serve(lease: Lease, worker: str, threads: int, memory: int | None, folder: Path, channel: Channel) -> None:
    budget = dataclasses.replace(Budget.here(None, threads), exempt=0)
    budget = dataclasses.replace(budget, limit=min(budget.limit, memory or budget.limit))
    with contextlib.suppress(EOFError, ConnectionError):
        _Host(lease, worker, budget, folder, channel).run()


class _Host:
    """Runs the jobs of one machine. It receives (number, order), and sends (number, pickled answer) or a `Message`."""

    def __init__(self, lease: Lease, worker: str, budget: Budget, folder: Path, channel: Channel) -> None:
        self._lease = lease
        self._worker = worker
        self._budget = budget
        self._folder = folder
        self._channel = channel
        self._stage = 0
        self._error: BaseException | None = None  # that ended the stage
        self._held: tuple[int, Order] | None = None
        self._open: set[int] = set()

    def run(self) -> None:
        while True:
            number, order = self._held = self._held or self._channel.receive()
            if order.stage > self._stage and order.pickled_job:
                self._stage, self._error = order.stage, None
                try:
                    self._run_stage()
                except BaseException as error:
                    self._error = portable(error)
                for number in list(self._open):
                    self._answer(number, self._error)
            else:
                self._held = None
                self._answer(number, self._error if order.stage == self._stage else None)

    def _run_stage(self) -> None:
        gc.collect()  # The last stage's data must be gone before this one's is loaded.
        stage: StageSetup = pickle.loads(self._lease.stage_file(self._stage).read_bytes())
        setup = self._set_up(stage, stage.pickled_rebuild) if stage.pickled_rebuild else Setup()
        pool = Pool(setup, self._budget, self._folder, stage.timeout, self._channel.send)
        pool.run(self._next_job, lambda job, result: self._answer(job.note, result))

    def _set_up(self, stage: StageSetup, pickled_rebuild: bytes) -> Setup:
        with contextlib.suppress(OSError):  # It matters only if a relative path is used, which then fails by itself.
            os.chdir(stage.directory)
        sys.path[:0] = [path for path in stage.import_paths if path not in sys.path]
        importlib.invalidate_caches()
        try:
            rebuild: Callable[[], Any] = pickle.loads(pickled_rebuild)
            context = rebuild()
        except (Exception, SystemExit) as error:
            if isinstance(error, ShardwriterError) and not isinstance(error, BuildError | UsageError):
                raise
            cause = portable(error)
            text = (
                f"The builder could not be set up on the Dask worker {self._worker}: {cause}\n"
                "Its code, its packages and its inputs must be there as they are here."
            )
            raise BuildError(text, getattr(cause, "details", "")) from None
        for name, digest in users_code().items():
            if stage.code.get(name, digest) != digest:
                raise BuildError(
                    f"On the Dask worker {self._worker}, {sys.modules[name].__file__} is not the code that this build "
                    "began with. Keep one copy, on the shared file system, and leave it alone while the build runs."
                )
        return Setup(context, lambda: rebuild, runs_users_code=True)

    def _next_job(self) -> Job | None:
        while True:
            if self._held is None:
                patience = _SECONDS_FOR_NEXT_JOB if len(self._open) < self._budget.workers else 0
                if not wait([cast(Any, self._channel)], patience if self._open else None):
                    return None
            number, order = self._held = self._held or self._channel.receive()
            if order.stage < self._stage:  # Nobody is waiting for it.
                self._held = None
                self._answer(number, None)
            elif order.stage > self._stage or order.pickled_job is None:
                return None
            else:
                self._held = None
                self._open.add(number)
                assert isinstance(order.pickled_job, bytes)
                return _job(number, *pickle.loads(order.pickled_job))

    def _answer(self, number: int, answer: object) -> None:
        self._open.discard(number)
        self._channel.send((number, pickle.dumps(answer, 5)))


def _job(note: int, name: int, function: Callable[..., Any], arguments: Any, memory: int, first_task: int) -> Job:
    return Job(function, arguments, lambda task: f"\0{name}:{task}\0", memory, first_task, note)
