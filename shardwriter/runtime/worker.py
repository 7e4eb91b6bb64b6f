"""A local worker: the loop in its process, and the build process's handle on it."""

import contextlib
import faulthandler
import functools
import gc
import mmap
import os
import pickle
import signal
import sys
import time
from collections.abc import Callable, MutableSequence, Sequence
from pathlib import Path
from typing import Any, cast

from shardwriter.runtime.channel import Channel
from shardwriter.runtime.child import Child
from shardwriter.runtime.descriptors import PipeId, close_pipes, unshare_open_files
from shardwriter.runtime.executor import (
    CAREFUL,
    FLAGS,
    HEARTBEAT,
    SETTING_UP,
    TASK,
    WRAP_UP,
    Job,
    Setup,
    Worker,
    portable,
)
from shardwriter.runtime.forking import limit_library_threads

WAITING = "waiting for another stage"
_OBJECTS_BETWEEN_COLLECTIONS = 500_000  # Our own jobs make objects for each record, and hardly a cycle.


def map_flags(status_file: Path, slots: int) -> list[MutableSequence[int]]:
    """Each slot's numbers in the file that the build process and all its workers map."""
    with status_file.open("r+b") as file:
        numbers = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
    return [cast(MutableSequence[int], numbers[slot * 8 : slot * 8 + FLAGS]) for slot in range(slots)]


def create_status_file(status_file: Path, slots: int) -> list[MutableSequence[int]]:
    status_file.write_bytes(bytes(64 * slots))  # A cache line each.
    return map_flags(status_file, slots)


def _stack_path(status_file: Path, slot: int) -> Path:
    return status_file.with_name(f"{status_file.name}.{slot}.stack")


def _serve(make_context: Callable[[], Any], users_code: bool, status_file: Path, slot: int, channel: Channel) -> bool:
    """Do jobs until told to stop. True if this process may then serve another stage."""
    with _stack_path(status_file, slot).open("a") as stack:
        faulthandler.register(signal.SIGUSR1, stack, all_threads=False)  # It answers even from inside a C call.
        if users_code:
            unshare_open_files()
            limit_library_threads()
        else:
            if "numpy.random" in sys.modules:  # A feature of the user's own may draw as it encodes.
                sys.modules["numpy.random"].seed()
            gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        flags = map_flags(status_file, slot + 1)[slot]
        worker = None
        with contextlib.suppress(EOFError):
            while order := channel.receive():
                try:
                    if worker is None:
                        flags[HEARTBEAT] = SETTING_UP
                        worker = Worker(make_context(), flags)
                        flags[HEARTBEAT] = 0
                    answer = order[0](worker, *order[1])
                except BaseException as error:
                    answer = portable(error)
                del order
                channel.send(answer)
        try:
            if worker and hasattr(worker.context, "close"):
                worker.context.close()
        except Exception as error:
            channel.send(portable(error))
            return False
        return bool(worker and getattr(worker.context, "may_serve_again", False))


def _serve_afresh(pickled_rebuild: bytes, status_file: Path, slot: int, channel: Channel) -> None:
    """A process that set the builder up for itself may have loaded a model, and is worth keeping for later stages."""
    with contextlib.suppress(EOFError):
        while _serve(functools.partial(_call_pickled, pickled_rebuild), True, status_file, slot, channel):
            channel.send(WAITING)
            pickled_rebuild, status_file, slot = channel.receive()


class WorkerProcess:
    def __init__(self, child: Child, status_file: Path, slot: int, flags: MutableSequence[int]) -> None:
        self.child = child
        self.slot = slot
        self.flags = flags
        self.job: Job | None = None
        self.jobs_done = 0
        self.started = time.monotonic()
        self.baseline_size = 0  # its private memory once it had done a job
        self.worn_out = False
        self.stall_reported = False
        self._stack = _stack_path(status_file, slot)
        self._last_flags = (0, 0)
        self._last_change = self.started

    @staticmethod
    def fork(
        setup: Setup, status_file: Path, slot: int, siblings: Sequence["WorkerProcess"], pipes: set[PipeId]
    ) -> Child:
        """The user's code keeps its pipes, such as a queue's, but for `pipes`. Our own jobs need none."""

        def main(channel: Channel) -> None:
            for sibling in siblings:
                sibling.child.channel.close()
                sibling.job = None
            close_pipes(pipes if setup.runs_users_code else None)
            _serve(lambda: setup.inherited, setup.runs_users_code, status_file, slot, channel)

        return Child.fork(main)

    @staticmethod
    def spawn(pickled_rebuild: bytes, status_file: Path, slot: int, kept: list[Child]) -> Child:
        """Start a worker afresh.

        `kept` are processes that wait for another stage. One of them is taken in place of a new one.
        """
        while kept:
            child = kept.pop()
            with contextlib.suppress(ConnectionError):
                child.channel.send((pickled_rebuild, status_file, slot))
                return child
            child.kill()
        return Child.spawn(pickle.dumps(functools.partial(_serve_afresh, pickled_rebuild, status_file, slot)))

    def give(self, job: Job, *, one_task_only: bool, careful: bool) -> None:
        self.job, self.stall_reported, self._last_change = job, False, time.monotonic()
        self.flags[TASK], self.flags[WRAP_UP], self.flags[CAREFUL] = job.first_task, one_task_only, careful
        with contextlib.suppress(ConnectionError):  # Its death shows when we wait for the answer.
            self.child.channel.send((job.function, job.arguments))

    def seconds_stalled(self) -> float:
        flags = self.flags[TASK], self.flags[HEARTBEAT]
        if flags != self._last_flags:
            self._last_flags, self._last_change, self.stall_reported = flags, time.monotonic(), False
        return time.monotonic() - self._last_change

    def stack(self) -> str:
        """Where the process is now. Empty if it is too young to say."""
        if not self._stack.exists():
            return ""
        os.truncate(self._stack, 0)
        os.kill(self.child.pid, signal.SIGUSR1)
        for _ in range(20):
            time.sleep(0.05)
            if self._stack.stat().st_size:
                break
        time.sleep(0.05)
        return self._stack.read_text(errors="replace")

    def end(self) -> str:
        ending = self.child.kill()
        self._stack.unlink(missing_ok=True)
        return ending


def _call_pickled(pickled: bytes) -> Any:
    return pickle.loads(pickled)()
