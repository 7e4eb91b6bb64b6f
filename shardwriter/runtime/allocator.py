"""Having the C allocator reuse a job's buffers, but not hoard them."""

import ctypes
import functools
import os

from shardwriter.runtime.budget import resident
from shardwriter.units import MIB

_LARGEST_NOTED = 31 * MIB  # glibc learns nothing from a block of 32 MiB or more.
_GROWTH_WORTH_A_TRIM = 48 * MIB
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # Only glibc has it.


@functools.cache  # A second block would come from the heap, and be cleared page by page.
def reuse_freed_memory(buffer_bytes: int) -> None:
    """Have this process and its forks keep up to two buffers' worth, which the next job would only fault in again.

    glibc keeps free memory up to twice the largest mapped block that it has seen freed (see mallopt(3)). The block is
    never touched, and to other allocators it means nothing.
    """
    bytes(min(buffer_bytes, _LARGEST_NOTED))


class Trimmer:
    """Gives back the holes in this process's heap, since it can't be replaced as a worker that has grown is.

    A checkpoint that lands in a freed batch leaves a hole too small for the next, and glibc keeps holes for good.
    """

    def __init__(self) -> None:
        self._least = resident(os.getpid())

    def trim_if_grown(self) -> None:
        size = resident(os.getpid())
        self._least = min(self._least, size)
        if _malloc_trim and size > self._least + _GROWTH_WORTH_A_TRIM:
            _malloc_trim(ctypes.c_size_t(0))
            self._least = resident(os.getpid())
