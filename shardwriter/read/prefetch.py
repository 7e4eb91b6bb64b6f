"""Read records in the background, no more than a number of bytes ahead."""

import collections
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from shardwriter.read.records import Fetched, Numbers
from shardwriter.read.selection import Selection
from shardwriter.units import MIB

DEFAULT_BYTES = 32 * MIB
_CHUNK_BYTES, _REMOTE_CHUNK_BYTES = 8 * MIB, 2 * MIB
_REMOTE_CHUNKS_AT_ONCE = 4
_BLOCK = 16384
_OBJECT_BYTES = 250  # What a record costs beyond its bytes, once it is parsed. For a table's row that is most.

Ranges = Sequence[tuple[int, int]]
# Numbers to read in this order, and ranges to announce to the disk before that.
Block = tuple[Numbers, Ranges]
Chunk = tuple[Numbers, Sequence[Fetched]]


def fetch_ahead(
    selection: Selection,
    blocks: Iterable[Block],
    budget: int,
    readers: int = 1,
    batch_size: int = 1,
    by_column: bool = False,
) -> Generator[Chunk, None, None]:
    """Yield the records chunk by chunk. The budget counts the chunk in hand, and gives way only to a single record."""

    def fetch(numbers: Numbers, ahead: Ranges) -> Chunk:
        for start, stop in ahead:
            selection.read_ahead(start, stop)
        return numbers, selection.fetch(numbers, by_column)

    max_stored = selection.max_ahead(readers)
    chunk_bytes = min(_REMOTE_CHUNK_BYTES if selection.folder.remote else _CHUNK_BYTES, max_stored / 2)
    chunks = _chunks(selection, blocks, (budget or DEFAULT_BYTES) // 4, chunk_bytes, batch_size)
    keep_freed_memory()
    if budget == 0:
        yield from (fetch(numbers, ahead) for numbers, ahead, _ in chunks)
        return
    pool = ThreadPoolExecutor(_REMOTE_CHUNKS_AT_ONCE if selection.folder.remote else 1, "shardwriter-prefetch")
    pending: collections.deque[tuple[Future[Chunk], int, int]] = collections.deque()
    stored = records = 0  # Of the pending chunks, and the one about to join them.
    try:
        for numbers, ahead, size in chunks:
            stored, records = stored + size, records + len(numbers)
            while pending and (stored + records * _OBJECT_BYTES > budget or stored > max_stored):
                stored, records = stored - pending[0][1], records - pending[0][2]
                yield pending.popleft()[0].result()
            pending.append((pool.submit(fetch, numbers, ahead), size, len(numbers)))
        while pending:
            yield pending.popleft()[0].result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def in_stored_order(
    selection: Selection, start: int = 0, stop: int | None = None, *, by_column: bool = False
) -> Generator[Chunk, None, None]:
    stop = selection.count if stop is None else stop
    blocks = ((np.arange(first, min(first + _BLOCK, stop)), ()) for first in range(start, stop, _BLOCK))
    return fetch_ahead(selection, blocks, DEFAULT_BYTES, by_column=by_column)


def keep_freed_memory() -> None:
    """glibc keeps twice as much freed memory as the largest block that it has unmapped, up to a block of 32 MiB.

    Otherwise it returns each batch's memory to the system, and faulting it in again costs more than the reading does.
    """
    np.empty(31 * MIB, np.uint8)


def _chunks(
    selection: Selection, blocks: Iterable[Block], max_memory: int, max_stored: float, batch_size: int
) -> Iterator[tuple[Numbers, Ranges, int]]:
    """Yield chunks of record numbers, each with its stored bytes.

    They end where a batch does, if they can, which spares joining their columns.
    """
    for numbers, ahead in blocks:
        stored = np.concatenate([[0], np.cumsum(selection.sizes(numbers))])
        limits = (stored, int(max_stored)), (stored + np.arange(len(stored)) * _OBJECT_BYTES, max_memory)
        start = 0
        while start < len(numbers):
            stop = min(int(totals.searchsorted(totals[start] + most, "right")) - 1 for totals, most in limits)
            whole_batches = stop - stop % batch_size
            stop = whole_batches if whole_batches > start else max(start + 1, stop)
            yield numbers[start:stop], () if start else ahead, int(stored[stop] - stored[start])
            start = stop
