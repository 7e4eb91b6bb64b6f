"""What a forked process must not share with its parent: positions in files, and pipes to other programs."""

import contextlib
import fcntl
import os
import stat
from collections.abc import Collection, Iterator

import psutil

PipeId = tuple[int, int]  # device and inode


def reserve_standard_descriptors() -> None:
    """Open any of the first three descriptors that is closed.

    If stdin, stdout or stderr is closed, our next file or socket would take its number, and be written into.
    """
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def unshare_open_files() -> None:
    """A fork shares each open file's position, so workers reading one archive would move each other's.

    A file that is open for writing alone stays shared, so that lines logged to it don't overwrite each other.
    """
    has_proc = os.path.isdir("/proc/self/fd")  # Through it, a file that has no name can be opened again too.
    paths = {} if has_proc else {file.fd: file.path for file in psutil.Process().open_files()}
    for descriptor, status in _open_descriptors():
        with contextlib.suppress(OSError, KeyError):
            flags = fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND)
            if stat.S_ISREG(status.st_mode) and flags & os.O_ACCMODE != os.O_WRONLY:
                own = os.open(f"/proc/self/fd/{descriptor}" if has_proc else paths[descriptor], flags)
                os.lseek(own, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
                _replace(descriptor, own)


def pipes_to_programs(ancestor: int) -> set[PipeId]:
    """The pipes that are the stdin or stdout of a program started by this process or by `ancestor`. Linux only."""
    pipes = set()
    ours = {_pipe_id(status) for _, status in _open_descriptors() if stat.S_ISFIFO(status.st_mode)}
    with contextlib.suppress(psutil.Error):
        if ours:
            for process in psutil.Process(ancestor).children(recursive=True):
                if process.pid != os.getpid():
                    for descriptor in (0, 1):
                        with contextlib.suppress(OSError):
                            pipes.add(_pipe_id(os.stat(f"/proc/{process.pid}/fd/{descriptor}")))
    return pipes & ours


def close_pipes(only: Collection[PipeId] | None = None) -> None:
    """A program sees the end of its input only once every process has closed the pipe to it.

    Each number stays taken, by a descriptor on which reading or writing fails as on a closed one.
    """
    for descriptor, status in _open_descriptors():
        if stat.S_ISFIFO(status.st_mode) and (only is None or _pipe_id(status) in only):
            reads = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
            _replace(descriptor, os.open(os.devnull, os.O_WRONLY if reads else os.O_RDONLY))


def _open_descriptors() -> Iterator[tuple[int, os.stat_result]]:
    for descriptor in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):  # One was the listing's own.
            if descriptor > 2:
                yield descriptor, os.fstat(descriptor)


def _pipe_id(status: os.stat_result) -> PipeId:
    return status.st_dev, status.st_ino


def _replace(descriptor: int, new: int) -> None:
    os.dup2(new, descriptor, inheritable=False)
    os.close(new)
