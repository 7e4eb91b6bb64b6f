"""Writing files, and the only routines that make them survive a power cut."""

import contextlib
import ctypes
import errno
import fcntl
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from shardwriter.format.frames import Bytes

_MAX_PARTS_A_WRITE = 1024  # IOV_MAX on Linux and macOS
_WORTH_JOINING = 2048  # Below this mean size, one copy is cheaper than the kernel's walk over the parts.


def write_parts(descriptor: int, parts: Sequence[Bytes], size: int, offset: int) -> None:
    """Write `parts`, `size` bytes in all, one after the other at `offset`."""
    if size < _WORTH_JOINING * len(parts):
        parts = [b"".join(parts)]
    for start in range(0, len(parts), _MAX_PARTS_A_WRITE):
        group = parts[start : start + _MAX_PARTS_A_WRITE]
        written = os.pwritev(descriptor, group, offset)
        for part in group:
            # A write may stop short. Going on from there either finishes it or raises the cause.
            while written < len(part):
                written += os.pwrite(descriptor, memoryview(part)[written:], offset + written)
            written -= len(part)
            offset += len(part)


def sync(path: Path) -> None:
    """Flush a file's content, or a folder's list of names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if sys.platform == "darwin":
            with contextlib.suppress(OSError):  # A network share has only fsync.
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)  # There, fsync stops at the drive's cache.
                return
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def rename(source: Path, target: Path) -> None:
    os.rename(source, target)
    sync(target.parent)


@contextlib.contextmanager
def drafting(path: Path, *, replaces: bool = True) -> Iterator[Path]:
    """Gives a file to write, which then becomes `path`. Whenever the machine stops, that is as it was or whole.

    Unless it `replaces`, a file that another process put there first stays.
    """
    draft = path.with_name(f"{path.name}.{os.urandom(6).hex()}.draft")
    try:
        yield draft
        sync(draft)
        if not replaces:
            with contextlib.suppress(OSError):  # Some file systems have no links.
                os.link(draft, path)
        if replaces or not path.exists():
            rename(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def replace_file(path: Path, content: str | Iterable[str]) -> None:
    with drafting(path) as draft, draft.open("w", encoding="utf-8") as file:
        file.writelines([content] if isinstance(content, str) else content)


def exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step. False where the system or file system cannot."""
    libc = ctypes.CDLL(None, use_errno=True)
    swap, working_directory = 2, -100  # RENAME_EXCHANGE and RENAME_SWAP; AT_FDCWD
    if hasattr(libc, "renameat2"):
        status = libc.renameat2(working_directory, bytes(first), working_directory, bytes(second), swap)
    elif hasattr(libc, "renamex_np"):
        status = libc.renamex_np(bytes(first), bytes(second), swap)
    else:
        return False
    if status != 0:
        code = ctypes.get_errno()
        if code in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EXDEV):
            return False
        raise OSError(code, os.strerror(code), str(second))
    sync(second.parent)
    return True
