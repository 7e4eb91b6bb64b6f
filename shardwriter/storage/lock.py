"""Lock files. The kernel holds the lock, so it ends with its process and is never stale.

`filelock` would not do. A build's forked workers must hold its lock too, or a second run could start while they still
write, and the file must go with the lock, since its absence tells a run without write access that none is at work.
"""

import contextlib
import datetime
import fcntl
import os
import socket
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from shardwriter.errors import LockedError
from shardwriter.events import Message, Report
from shardwriter.storage.mounts import needed_to

_SECONDS_TO_DIE = 1.0  # The workers of a run that was just killed hold the lock until they are gone.


@contextlib.contextmanager
def lock_file(path: Path, wait: Callable[[], None] | None = None) -> Iterator[int]:
    """Hold `path` against other threads and processes, and remove it afterwards. Gives its descriptor.

    `wait` runs between tries, and raises to give up. Without it, the kernel does the waiting.
    """
    while True:
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)  # NFS locks only a file that is open for writing.
        try:
            if _take(path, descriptor, blocking=wait is None):
                try:
                    yield descriptor
                finally:
                    path.unlink(missing_ok=True)
                    fcntl.flock(descriptor, fcntl.LOCK_UN)  # Closing would not wake a waiter if a fork has a copy.
                return
        finally:
            os.close(descriptor)
        if wait:
            wait()


def is_at(descriptor: int, path: Path) -> bool:
    """A lock on a file that has since been removed keeps nobody out."""
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


def _take(path: Path, descriptor: int, *, blocking: bool) -> bool:
    try:
        with needed_to("lock a file", path.parent):
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if blocking else fcntl.LOCK_NB))
    except BlockingIOError:
        return False
    if is_at(descriptor, path):
        return True
    fcntl.flock(descriptor, fcntl.LOCK_UN)
    return False


def describe_run(pid: int) -> str:
    since = datetime.datetime.now().astimezone().isoformat(" ", "seconds")
    return f"process {pid} on {socket.gethostname()}, since {since}"


@contextlib.contextmanager
def build_lock(path: Path, *, pid: int, wait: bool, report: Report) -> Iterator[None]:
    """One build of a dataset at a time. `pid` is the process that a second run is told about."""
    deadline: float | None = time.monotonic() + _SECONDS_TO_DIE

    def pause() -> None:
        nonlocal deadline
        if deadline is not None and time.monotonic() > deadline:
            holder = ""
            with contextlib.suppress(FileNotFoundError):
                holder = path.read_text(errors="replace")[:300]
            holder = holder or "another process"
            if not wait:
                raise LockedError(f"This dataset is being built by {holder}. Run again later, or pass --wait.")
            report(Message(f"Waiting for {holder}."))
            deadline = None
        time.sleep(0.1)

    with lock_file(path, pause) as descriptor:
        with contextlib.suppress(OSError):  # A full disk gets its own message from the build.
            os.ftruncate(descriptor, 0)
            os.write(descriptor, describe_run(pid).encode())
        yield
