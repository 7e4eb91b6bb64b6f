"""The executor for one machine: worker processes, started as there is work and memory for them."""

import collections
import contextlib
import functools
import resource
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any, cast

import psutil

from shardwriter.errors import BuildError
from shardwriter.events import Message, Report
from shardwriter.runtime.allocator import reuse_freed_memory
from shardwriter.runtime.budget import Budget
from shardwriter.runtime.child import Child, kill_all
from shardwriter.runtime.descriptors import PipeId, pipes_to_programs
from shardwriter.runtime.executor import HEARTBEAT, SETTING_UP, TASK, WRAP_UP, Job, Lost, Setup
from shardwriter.runtime.forking import fork_hazard, limit_thread_pools, pickle_for_fresh_process
from shardwriter.runtime.governor import Governor
from shardwriter.runtime.stalls import judge_stall
from shardwriter.runtime.worker import WAITING, WorkerProcess, create_status_file
from shardwriter.units import format_size

_GRACE_SECONDS = 2.0  # After a failure, for the other workers to hand in what they have finished.
_TEARDOWN_SECONDS = 30.0
_SPARE_FILES = 16


@dataclass
class _Attempt:
    job: Job
    alone: bool = False  # Its worker died. If that was for want of memory, it may pass with no others running.
    one_task_only: bool = False


class Pool:
    def __init__(
        self,
        setup: Setup,
        budget: Budget,
        folder: Path,
        timeout: float | None,
        report: Report,
        kept: list[Child] | None = None,
    ) -> None:
        """`kept` holds the workers that wait between stages. They are the first to go when memory is short."""
        self._kept = [] if kept is None else kept
        self._setup = setup
        self._budget = budget
        self._timeout = timeout
        self._report = report
        self._governor = Governor(budget)
        self.buffer_bytes = self._governor.buffer_bytes
        reuse_freed_memory(self.buffer_bytes)
        free_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0] - psutil.Process().num_fds() - _SPARE_FILES
        self.workers = max(1, min(budget.workers, free_files))
        self._status_file = folder / "workers"
        self._processes: list[WorkerProcess] = []
        self._running: dict[WorkerProcess, _Attempt] = {}
        self._waiting: collections.deque[_Attempt] = collections.deque()
        self._is_open = False

    @contextlib.contextmanager
    def keeping_workers(self) -> Iterator[None]:
        if self._is_open:
            yield
            return
        self._flags, self._is_open = create_status_file(self._status_file, self.workers), True
        try:
            with limit_thread_pools() if self._setup.runs_users_code else contextlib.nullcontext():
                yield
            self._dismiss(*self._processes, may_keep=self._setup.leaves_workers)
        finally:
            self._is_open = False
            self._remove_all(self._processes)
            self._status_file.unlink(missing_ok=True)

    def run(self, next_job: Callable[[], Job | None], done: Callable[[Job, Any], None]) -> None:
        with self.keeping_workers():
            try:
                self._run(next_job, done)
            except Exception:
                with contextlib.suppress(Exception):
                    self._drain(done)
                raise

    def _run(self, next_job: Callable[[], Job | None], done: Callable[[Job, Any], None]) -> None:
        last_memory = 0
        while True:
            # The next job is made while the workers are busy, unless it might not fit beside them.
            may_prepare = not self._running or self._governor.has_slack(self._processes, last_memory // 2)
            if not self._waiting and may_prepare and (job := next_job()):
                last_memory = job.memory
                self._waiting.append(_Attempt(job))
                del job
                self._collect(done, 0)
            if not self._waiting and not self._running:
                if may_prepare:
                    return
            elif not (self._waiting and self._start()):
                self._collect(done, min(0.1, max(0.0, self._governor.due - time.monotonic())))

    def _start(self) -> bool:
        attempt = self._waiting[0]
        if self._running and (attempt.alone or any(other.alone for other in self._running.values())):
            return False
        if attempt.alone or attempt.one_task_only:
            self._dismiss(*self._idle())
        taker = next(iter(self._idle()), None)
        if taker is None and len(self._processes) == self.workers:
            return False
        may_take_kept = self._setup.takes_kept_workers and not (attempt.alone or attempt.one_task_only)
        if not (self._kept and may_take_kept) and not self._governor.admits(attempt.job, taker, self._processes):
            self._end_kept()
            return False
        taker = taker or self._spawn(self._kept if may_take_kept else [])
        self._running[taker] = self._waiting.popleft()
        taker.give(attempt.job, one_task_only=attempt.one_task_only, careful=attempt.alone)
        return True

    def _idle(self) -> list[WorkerProcess]:
        return [process for process in self._processes if process not in self._running]

    def _spawn(self, kept: list[Child]) -> WorkerProcess:
        slot = min(set(range(self.workers)) - {process.slot for process in self._processes})
        if self._setup.describe and fork_hazard() and self._pickled_rebuild:
            child = WorkerProcess.spawn(self._pickled_rebuild, self._status_file, slot, kept)
        else:
            sys.stdout.flush()
            child = WorkerProcess.fork(self._setup, self._status_file, slot, self._processes, self._pipes)
        self._processes.append(WorkerProcess(child, self._status_file, slot, self._flags[slot]))
        return self._processes[-1]

    @functools.cached_property
    def _pipes(self) -> set[PipeId]:
        """Workers that shared a pipe to one program would read each other's answers."""
        return pipes_to_programs(self._budget.caller) if self._setup.runs_users_code else set()

    @functools.cached_property
    def _pickled_rebuild(self) -> bytes | None:
        assert self._setup.describe
        try:
            return pickle_for_fresh_process(self._setup.describe())
        except Exception as error:
            text = f"{fork_hazard()} has already run, but the work cannot be sent to fresh processes ({error})."
            self._report(Message(f"{text} Workers are forked instead, and will stall if they use it too.", True))
            return None

    def _collect(self, done: Callable[[Job, Any], None], seconds: float) -> None:
        ready: list[Any] = wait([cast(Any, process.child.channel) for process in self._running], seconds)
        for process in list(self._running):
            if process.child.channel in ready:
                self._receive(process, done)
            elif process.child.ending():
                self._reap(process, done)
            else:
                self._check_stall(process, done)
        if self._governor.look(self._processes):
            self._relieve(done)
        for process in self._idle():
            if process.worn_out or process.child.ending():
                self._dismiss(process)

    def _receive(self, process: WorkerProcess, done: Callable[[Job, Any], None]) -> None:
        try:
            answer = process.child.channel.receive()
        except EOFError:
            self._reap(process, done)
            return
        job = self._running.pop(process).job
        process.job = None
        process.jobs_done += 1
        if isinstance(answer, BaseException):
            raise answer
        done(job, answer)

    def _reap(self, process: WorkerProcess, done: Callable[[Job, Any], None]) -> None:
        attempt, task = self._running[process], process.flags[TASK]
        time.sleep(0.05)  # Its socket closes a moment before its status is known.
        fate = f"the worker {self._remove(process)} on {attempt.job.describe(task)}"
        if attempt.alone:
            advice = "It died again when run alone. SIGKILL mostly means that the machine ran out of memory."
            done(attempt.job, Lost(task, BuildError(f"{fate}. {advice}")))
        else:
            self._report(Message(f"{fate}. Trying it again, alone.", warning=True))
            self._waiting.appendleft(_Attempt(attempt.job, alone=True))

    def _check_stall(self, process: WorkerProcess, done: Callable[[Job, Any], None]) -> None:
        seconds, job, task = process.seconds_stalled(), self._running[process].job, process.flags[TASK]
        timeout = None if process.flags[HEARTBEAT] == SETTING_UP else self._timeout
        verdict = judge_stall(seconds, timeout, process.stall_reported, lambda: (job.describe(task), process.stack()))
        if isinstance(verdict, BuildError):
            self._remove(process)
            done(job, Lost(task, verdict))
        elif verdict:
            process.stall_reported = True
            self._report(verdict)

    def _relieve(self, done: Callable[[Job, Any], None]) -> None:
        governor = self._governor
        idle = self._idle()[0 if self._running else 1 :]
        over = self._budget.strict and governor.meter.used > self._budget.limit
        if self._kept:
            self._end_kept()
        elif idle:
            self._dismiss(max(idle, key=governor.size_of))
        elif len(self._running) > 1 or (self._running and over):
            process = max(self._running, key=governor.size_of)
            attempt, task, size = self._running[process], process.flags[TASK], governor.size_of(process)
            sole, rest = len(self._running) == 1, governor.meter.used - size
            governor.note_eviction(process)
            self._remove(process)
            if sole and attempt.one_task_only:
                text = (
                    f"{attempt.job.describe(task)} does not fit in the budget of {format_size(self._budget.limit)}: "
                    f"its worker took {format_size(size)} beside the builder's {format_size(rest)}. Raise --memory."
                )
                raise BuildError(text)
            self._waiting.appendleft(_Attempt(attempt.job, alone=attempt.alone, one_task_only=sole))
        else:
            for process in self._running:
                process.flags[WRAP_UP] = True

    def _end_kept(self) -> None:
        if self._kept:
            kill_all(self._kept)
            self._kept.clear()
            self._governor.note_departure()

    def _drain(self, done: Callable[[Job, Any], None]) -> None:
        for process in self._running:
            process.flags[WRAP_UP] = True
        deadline = time.monotonic() + _GRACE_SECONDS
        while self._running and time.monotonic() < deadline:
            with contextlib.suppress(BuildError):
                self._collect(done, 0.05)

    def _dismiss(self, *processes: WorkerProcess, may_keep: bool = False) -> None:
        """Let idle workers run the user's teardown, whose failure is the build's."""
        answers = {}
        if self._setup.runs_users_code:
            for process in processes:
                with contextlib.suppress(ConnectionError):
                    process.child.channel.send(None)
            for process in processes:
                with contextlib.suppress(EOFError):
                    if wait([cast(Any, process.child.channel)], _TEARDOWN_SECONDS):
                        answers[process] = process.child.channel.receive()
        kept = [each for each in processes if may_keep and answers.get(each) == WAITING and not each.worn_out]
        self._kept += [process.child for process in kept]
        self._processes = [process for process in self._processes if process not in kept]
        self._remove_all([process for process in processes if process not in kept])
        errors = [answer for answer in answers.values() if answer != WAITING]
        if errors:
            raise errors[0]

    def _remove_all(self, processes: Sequence[WorkerProcess]) -> None:
        kill_all([process.child for process in processes])
        for process in list(processes):
            self._remove(process)

    def _remove(self, process: WorkerProcess) -> str:
        self._processes.remove(process)
        self._running.pop(process, None)
        self._governor.note_departure()
        return process.end()
