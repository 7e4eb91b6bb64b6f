"""Memory that one process fills and another reads in place. A `Channel` sends its descriptor and not its bytes."""

import ctypes
import io
import mmap
import os
import resource
import weakref
from typing import Any

_CAPACITY = 16 << 20  # Only the pages that are written take memory.
_MAX_KEPT = 4
_SHARE_OF_OPEN_FILES = 1 / 16


class SharedMemory(mmap.mmap):
    """A mapping of a file that has no name, so that nothing is left behind by a kill."""

    descriptor: int

    @classmethod
    def create(cls) -> "SharedMemory":
        descriptor = os.memfd_create("shardwriter batch")  # type: ignore[attr-defined, unused-ignore]
        os.ftruncate(descriptor, _CAPACITY)
        memory = cls(descriptor, _CAPACITY)
        memory.descriptor = descriptor
        weakref.finalize(memory, os.close, descriptor)
        return memory

    def offset_of(self, view: memoryview) -> int:
        return ctypes.addressof(ctypes.c_char.from_buffer(view)) - ctypes.addressof(ctypes.c_char.from_buffer(self))


class SharedBuffers:
    """Gives buffers to write in, and takes each back when its value is no longer referred to in this process."""

    def __init__(self) -> None:
        self._free: list[SharedMemory] = []
        self._lent = 0
        self._pid = os.getpid()
        open_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        # Only Linux has such files, and a limit on the size of files applies to them.
        usable = hasattr(os, "memfd_create") and resource.getrlimit(resource.RLIMIT_FSIZE)[0] == resource.RLIM_INFINITY
        self._max_lent = open_files * _SHARE_OF_OPEN_FILES if usable else 0

    def lend(self) -> "SharedBuffer | io.BytesIO":
        if self._lent >= self._max_lent:
            return io.BytesIO()
        return SharedBuffer(self._free.pop() if self._free else SharedMemory.create(), self)

    def view_of(self, memory: SharedMemory) -> memoryview:
        """Every view that is made from this one keeps `loan` alive, so its end tells that all of them are gone."""
        loan: Any = (ctypes.c_ubyte * len(memory)).from_buffer(memory)
        loan.memory = memory
        self._lent += 1
        weakref.finalize(loan, self._take_back, memory).atexit = False
        return memoryview(loan).cast("B")

    def _take_back(self, memory: SharedMemory) -> None:
        if os.getpid() != self._pid:
            return
        self._lent -= 1
        if len(memory) == _CAPACITY and len(self._free) < _MAX_KEPT:
            self._free.append(memory)
        else:
            os.ftruncate(memory.descriptor, 0)  # Workers that were forked meanwhile would keep the pages alive.


class SharedBuffer:
    """The part of `io.BytesIO` that a payload's writer uses."""

    def __init__(self, memory: SharedMemory, owner: SharedBuffers) -> None:
        memory.seek(0)
        self._memory = memory
        self._owner = owner

    def write(self, data: bytes | memoryview) -> int:
        try:
            return self._memory.write(data)
        except ValueError:
            self._memory.resize(1 << (self._memory.tell() + memoryview(data).nbytes).bit_length())
            return self._memory.write(data)

    def seek(self, position: int) -> None:
        self._memory.seek(position)

    def truncate(self) -> None:
        """The value ends at the position anyway."""

    def getvalue(self) -> memoryview:
        return self._owner.view_of(self._memory)[: self._memory.tell()]


def memory_of(view: memoryview) -> SharedMemory | None:
    """The shared memory that a view of a buffer's value lies in, if it does."""
    owner: object = view
    while isinstance(owner, memoryview):
        owner = owner.obj
    memory = getattr(owner, "memory", None)
    return memory if isinstance(memory, SharedMemory) and len(view) else None
