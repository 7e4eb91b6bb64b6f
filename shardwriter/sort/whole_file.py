"""Writing a file from start to end, with its checksums taken on the way, so that nothing need read it back."""

import contextlib
import errno
import fcntl
import hashlib
import mmap
import os
from collections.abc import Iterable
from typing import Protocol

import numpy as np

from shardwriter.format import durable, frames

_DIRECT = getattr(os, "O_DIRECT", 0)


class Readable(Protocol):
    """Bytes that are yet to be read. The writer says where to, so that they need no second copy."""

    @property
    def size(self) -> int: ...

    def read_into(self, target: memoryview) -> None: ...


def write_whole(descriptor: int, pieces: Iterable[Readable]) -> tuple[int, str]:
    """Returns the CRC-32C and the SHA-256 of what was written. The caller syncs the file."""
    crc, sha256, offset = 0, hashlib.sha256(), 0
    rest = b""  # A direct write takes whole pages, so the end of a piece waits for the next.
    _set_direct(descriptor, True)
    for piece in pieces:
        block = _aligned_buffer(len(rest) + piece.size)
        block[: len(rest)] = rest
        piece.read_into(block[len(rest) :])
        crc = frames.crc32c(block[len(rest) :], crc)
        sha256.update(block[len(rest) :])
        whole_pages = len(block) - len(block) % mmap.PAGESIZE
        _write(descriptor, block[:whole_pages], offset)
        offset, rest = offset + whole_pages, bytes(block[whole_pages:])
        del block  # Or two pieces would be in memory at once.
    _set_direct(descriptor, False)
    _write(descriptor, memoryview(rest), offset)
    return crc, sha256.hexdigest()


def _aligned_buffer(size: int) -> memoryview:
    memory = np.empty(size + mmap.PAGESIZE, np.uint8)
    start = -memory.ctypes.data % mmap.PAGESIZE
    return memory[start : start + size].data


def _write(descriptor: int, block: memoryview, offset: int) -> None:
    try:
        durable.write_parts(descriptor, [block], len(block), offset)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        _set_direct(descriptor, False)  # This file system takes the flag, but not such a write.
        durable.write_parts(descriptor, [block], len(block), offset)


def _set_direct(descriptor: int, direct: bool) -> None:
    """Filling the page cache costs more CPU than all the rest of a copy, and evicts the input that is still to come."""
    with contextlib.suppress(OSError):  # Not every file system can write past it.
        flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
        fcntl.fcntl(descriptor, fcntl.F_SETFL, flags | _DIRECT if direct else flags & ~_DIRECT)
