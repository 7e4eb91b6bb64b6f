"""A child process with a channel to its parent: forked, or started afresh. It never outlives its parent.

Neither kind imports the caller's `__main__`, so scripts need no guard.
"""

import contextlib
import ctypes
import gc
import os
import pickle
import signal
import socket
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Sequence
from typing import NoReturn

import psutil

from shardwriter.runtime.channel import Channel

Main = Callable[[Channel], None]
_PR_SET_PDEATHSIG = 1
_BOOT = "import sys; sys.path[:] = sys.argv[3:]; from shardwriter.runtime.child import _boot; _boot()"


class Child:
    def __init__(self, pid: int, connection: socket.socket) -> None:
        self.pid = pid
        self.channel = Channel(connection)
        self._status: int | None = None

    @classmethod
    def fork(cls, main: Main, output: int | None = None) -> "Child":
        """Run `main` in a forked process. `output` replaces the child's stdout and stderr."""
        ours, theirs = socket.socketpair()
        parent = os.getpid()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # About threads; see forking.fork_hazard.
            pid = os.fork()
        if pid == 0:
            gc.freeze()  # A collection would touch, and so copy, every page shared with the parent.
            ours.close()
            if output is not None:
                os.dup2(output, 1)
                os.dup2(output, 2)
            _live(main, Channel(theirs), parent)
        theirs.close()
        return cls(pid, ours)

    @classmethod
    def spawn(cls, pickled_main: bytes, output: int | None = None) -> "Child":
        ours, theirs = socket.socketpair()
        with theirs:
            theirs.set_inheritable(True)
            arguments = [sys.executable, "-c", _BOOT, str(theirs.fileno()), str(os.getpid()), *map(str, sys.path)]
            actions = [] if output is None else [(os.POSIX_SPAWN_DUP2, output, target) for target in (1, 2)]
            child = cls(os.posix_spawn(sys.executable, arguments, os.environ, file_actions=actions), ours)
        with contextlib.suppress(ConnectionError):  # Its death is reported like any other.
            child.channel.send(pickled_main)
        return child

    def ending(self, wait: bool = False) -> str | None:
        """How the process ended, or None while it runs."""
        if self._status is None:
            try:
                pid, status = os.waitpid(self.pid, 0 if wait else os.WNOHANG)
            except ChildProcessError:  # The caller ignores SIGCHLD, so the status is gone.
                pid, status = self.pid, 0
            if pid == 0:
                return None
            self._status = os.waitstatus_to_exitcode(status)
        if self._status >= 0:
            return f"exited with status {self._status}"
        return f"was killed by {_signal_name(-self._status)}"

    def kill(self) -> str:
        """How it ended."""
        kill_all([self])
        return self.ending() or ""


def kill_all(children: Sequence[Child]) -> None:
    """End these processes and all that they started. Stored work is safe at any moment, so none is asked first.

    All are signalled before any is waited for, so that they free their memory side by side.
    """
    running = {child.pid for child in children if child.ending() is None}
    descendants = _descendants(running) if running else []
    for pid in running:
        os.kill(pid, signal.SIGKILL)
    for process in descendants:
        with contextlib.suppress(psutil.Error):
            process.kill()
    for child in children:
        child.channel.close()
        child.ending(wait=True)


def _descendants(children: set[int]) -> list[psutil.Process]:
    """Find the children's descendants from one listing of the machine's processes, which is slow to make."""
    found = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if process.pid not in children and any(parent.pid in children for parent in process.parents()):
                found.append(process)
    return found


def _signal_name(number: int) -> str:
    return signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"


def _boot() -> NoReturn:
    descriptor, parent = map(int, sys.argv[1:3])
    del sys.argv[1:]
    os.set_inheritable(descriptor, False)
    _live(lambda channel: pickle.loads(channel.receive())(channel), Channel(socket.socket(fileno=descriptor)), parent)


def _live(main: Main, channel: Channel, parent: int) -> NoReturn:
    status = 1
    try:
        _die_with(parent)
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the caller's process acts.
        for number in (signal.SIGTERM, signal.SIGCHLD):
            signal.signal(number, signal.SIG_DFL)
        # New objects, since the caller's may belong to a notebook, or hold text that it has yet to flush.
        sys.stdout, sys.stderr = (open(fd, "w", 1, "utf-8", "backslashreplace", closefd=False) for fd in (1, 2))  # noqa: SIM115
        nothing = os.open(os.devnull, os.O_RDONLY)
        if os.isatty(0):  # Nothing may ask a question. A pipe stays, since it may be the build's input.
            os.dup2(nothing, 0)
        sys.stdin = open(nothing)  # noqa: SIM115
        main(channel)
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)  # The parent's exit handlers and open files are not ours to finish.


def _die_with(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:
            os._exit(1)
    else:
        threading.Thread(target=watch, daemon=True).start()
