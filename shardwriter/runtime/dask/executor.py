"""The executor for a Dask cluster whose workers share the work folder. This part runs in the build process.

A job goes from here to `client`, as a Dask task to a worker's `agent`, and on to the local pool of its `host`.
"""

import contextlib
import functools
import importlib.util
import itertools
import os
import pickle
import re
import sys
import sysconfig
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any, cast

from shardwriter.errors import BuildError, UsageError
from shardwriter.events import Message, Report
from shardwriter.options import Scheduler
from shardwriter.runtime.child import Child
from shardwriter.runtime.dask.client import Roster, serve
from shardwriter.runtime.dask.host import TASK_IN_MESSAGE, Order, StageSetup, users_code
from shardwriter.runtime.dask.lease import Lease
from shardwriter.runtime.executor import Job, Lost, Setup
from shardwriter.runtime.forking import pickle_for_fresh_process
from shardwriter.units import MIB

_JOBS_A_THREAD = 2  # One runs and one waits on the worker, which hides the way there and back.
# Sorting is cut by the number of workers, and every further range reads the buckets' indexes once more.
_MAX_SORTING_JOBS = 128
_LARGEST_JOB_SENT = MIB  # The scheduler holds all that passes through it, so a larger one goes by the shared folder.
_GRACE_SECONDS = 2.0  # After a failure, for the other jobs to hand in what they have finished.


class Cluster:
    """Making this connects, waits for a first worker, and refuses a cluster with an unfit one."""

    def __init__(self, scheduler: Scheduler, scratch: Path, staged: Path, inputs: Sequence[Path], report: Report):
        if importlib.util.find_spec("distributed") is None:
            raise UsageError("--scheduler needs Dask: pip install distributed")
        self._report = report
        self._lease = Lease.issue(scratch, staged, inputs)
        self._client = Child.spawn(pickle.dumps(functools.partial(serve, scheduler, self._lease)))
        self._stages = itertools.count(1)
        self._numbers = itertools.count()
        self._running: dict[int, Job] = {}
        self._filed: set[int] = set()
        self._code = users_code()
        self.roster = Roster(0, None)
        self.max_threads = 0
        try:
            while not self.max_threads:
                self._receive(None)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._client.kill()
        self._lease.revoke()

    def executor(self, setup: Setup, timeout: float | None) -> "ClusterExecutor":
        return ClusterExecutor(self, setup, timeout)

    def width(self, setup: Setup, jobs_a_thread: int = 1) -> int:
        jobs = jobs_a_thread * max(self.roster.threads, 1)
        return jobs if setup.runs_users_code else min(jobs, _MAX_SORTING_JOBS)

    def run(
        self, setup: Setup, timeout: float | None, next_job: Callable[[], Job | None], done: Callable[[Job, Any], None]
    ) -> None:
        stage = None
        try:
            while True:
                while len(self._running) < self.width(setup, _JOBS_A_THREAD) and (job := next_job()):
                    stage = stage or self._open_stage(setup, timeout)
                    self._submit(stage, job, setup)
                if not self._running:
                    break
                self._collect(done, None)
        except Exception:
            self._drain(done)
            raise
        if stage and setup.runs_users_code:
            self._end_stage(stage)

    def _open_stage(self, setup: Setup, timeout: float | None) -> int:
        try:
            rebuild = pickle_for_fresh_process(setup.describe()) if setup.describe else None
        except Exception as error:
            raise BuildError(
                f"The work can't be sent to the cluster, since it does not pickle: {error}. Create locks, connections "
                "and open files inside the function that uses them, or leave out --scheduler."
            ) from None
        self._code = users_code() | self._code
        # A worker has its own Python and packages, and takes only the places of the user's code from us.
        libraries = os.path.dirname(sysconfig.get_path("stdlib"))
        paths = [os.path.abspath(path) for path in sys.path if "-packages" not in str(path)]
        paths = [path for path in paths if not Path(path).is_relative_to(libraries)]
        stage = next(self._stages)
        content = pickle.dumps(StageSetup(rebuild, timeout, os.getcwd(), paths, self._code))
        self._lease.stage_file(stage).write_bytes(content)
        return stage

    def _submit(self, stage: int, job: Job, setup: Setup) -> None:
        number = next(self._numbers)
        fields = number, job.function, job.arguments, job.memory, job.first_task
        # Phase 1 writes only files that are its own, and needs no links.
        pickled = pickle.dumps(fields, 5) if setup.runs_users_code else self._lease.pickle_through_links(fields)
        self._running[number] = job
        if len(pickled) > _LARGEST_JOB_SENT:
            self._lease.job_file(number).write_bytes(pickled)
            self._filed.add(number)
        self._send((number, Order(stage, self._lease.job_file(number) if number in self._filed else pickled)))

    def _collect(self, done: Callable[[Job, Any], None], seconds: float | None) -> None:
        number, pickled = self._receive(seconds) or (None, b"")
        if number in self._running:
            answer = pickle.loads(pickled)
            error = answer.error if isinstance(answer, Lost) else answer
            if isinstance(error, BuildError):
                error.args = (self._in_words(str(error)),)
            job = self._running.pop(number)
            if number in self._filed:
                self._filed.remove(number)
                self._lease.job_file(number).unlink()
            if isinstance(answer, BaseException):
                raise answer
            done(job, answer)

    def _drain(self, done: Callable[[Job, Any], None]) -> None:
        deadline = time.monotonic() + _GRACE_SECONDS
        while self._running and (seconds := deadline - time.monotonic()) > 0:
            with contextlib.suppress(Exception):
                self._collect(done, seconds)
        self._running.clear()
        self._send(None)

    def _end_stage(self, stage: int) -> None:
        """Let the workers run the user's teardown, whose failure is the build's."""
        number, answer = next(self._numbers), None
        self._send((number, Order(stage, None)))
        while not answer or answer[0] != number:
            answer = self._receive(None)
        if error := pickle.loads(answer[1]):
            raise error

    def _send(self, message: tuple[int, Order] | None) -> None:
        with contextlib.suppress(ConnectionError):  # Its death shows when we wait for the answer.
            self._client.channel.send(message)

    def _receive(self, seconds: float | None) -> tuple[int, bytes] | None:
        """An answer, if that is what comes next."""
        try:
            message = self._client.channel.receive() if wait([cast(Any, self._client.channel)], seconds) else None
        except EOFError:
            raise BuildError(f"The process that talks to the Dask scheduler {self._client.ending(True)}.") from None
        if isinstance(message, BaseException):
            raise message
        if isinstance(message, Message):
            self._report(Message(self._in_words(message.text), message.warning))
        elif isinstance(message, Roster):
            self.roster, self.max_threads = message, max(self.max_threads, message.threads)
            if not message.threads:
                self._report(Message("The cluster has no workers left. Waiting for one to join."))
        return message if isinstance(message, tuple) else None

    def _in_words(self, text: str) -> str:
        def describe(found: re.Match[str]) -> str:
            job, task = self._running.get(int(found[1])), int(found[2])
            return job.describe(task) if job else f"task {task}"

        return re.sub(TASK_IN_MESSAGE, describe, text)


class ClusterExecutor:
    keeping_workers = contextlib.nullcontext[None]  # Each of the cluster's machines starts its own, side by side.

    def __init__(self, cluster: Cluster, setup: Setup, timeout: float | None) -> None:
        self._cluster = cluster
        self._setup = setup
        self.run = functools.partial(cluster.run, setup, timeout)
        # A job holds about three buffers, and the builder needs room beside them.
        self.buffer_bytes = min(max((cluster.roster.memory_a_thread or 1 << 40) // 8, 4 * MIB), 48 * MIB)

    @property
    def workers(self) -> int:
        return self._cluster.width(self._setup)
