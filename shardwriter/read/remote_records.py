"""TFRecords in a bucket, many requests at a time.

A piece is the records that start within one stretch of a shard, cut again where a shuffle window ends. Pieces go
through the cache, and are fetched only when it can keep them until the rest of their records are wanted. Otherwise just
the wanted records are fetched.
"""

import contextlib
import functools
import os
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from shardwriter.errors import DamageError, ShardwriterError
from shardwriter.format import index
from shardwriter.format.frames import OVERHEAD, damaged_frames
from shardwriter.read.framed import ReadRanges, read_frames
from shardwriter.read.indexing import index_parts
from shardwriter.read.metadata import Split
from shardwriter.read.records import Fetched, Numbers, TFRecords, equal_runs
from shardwriter.storage.cache import Cache
from shardwriter.storage.object_store.folder import RemoteFolder
from shardwriter.units import MIB

_REQUESTS, _REQUESTS_AHEAD = 32, 16
_SMALLEST_PIECE, _LARGEST_PIECE = 32 << 10, MIB
_PIECES_A_WINDOW = 4  # Enough to keep the link busy. Each request costs some milliseconds of CPU.
_WINDOW_ENDS_KEPT = 24
_WINDOWS_HELD = 4  # The present one, the next, and room for ranks that lag.


class _Piece(NamedTuple):
    shard: int
    first: int
    stop: int


class RemoteRecords(TFRecords):
    folder: RemoteFolder

    def __init__(self, folder: RemoteFolder, split: Split, cache: Cache) -> None:
        self._cache, self._piece_bytes = cache, 0
        self._window_ends: tuple[int, ...] = ()  # Of the windows that were announced last.
        super().__init__(folder, split)

    def _find_index(self) -> str:
        name = index.index_name(self.split.name)
        return self.folder.place(name) if name in self.folder else f"its index in {self._cache.folder}"

    def _map_index(self) -> Numbers:
        folder, split, name = self.folder, self.split, index.index_name(self.split.name)
        if name in folder:
            return folder.map_index(name)
        size = index.HEADER_BYTES + (split.examples + 1) * index.OFFSET.itemsize
        key = f"{folder.key(*split.shards)}.idx"
        return folder.open_cached(index.map_index, name, key, size, lambda: index_parts(folder, split))

    def expect(self, total: int, window: int | None) -> bool:
        taken, self._piece_bytes, self.max_ahead = self._index.nbytes, 0, None
        if self._cache.holds(taken + total):
            self._piece_bytes = _LARGEST_PIECE
        elif (
            window
            and window >= _PIECES_A_WINDOW * _SMALLEST_PIECE
            and self._cache.holds(taken + _WINDOWS_HELD * window)
        ):
            self._piece_bytes = min(_LARGEST_PIECE, 1 << (window // _PIECES_A_WINDOW).bit_length() - 1)
            self.max_ahead = window  # A reader that ran further ahead would evict what the others still need.
        return bool(self._piece_bytes)

    def expect_repeats(self) -> None:
        self._piece_bytes = self._piece_bytes or 1  # Each record is a piece, so the cache need hold only the latest.

    def _fetch_sorted(self, numbers: Numbers) -> list[Fetched]:
        pool, shards = _pool(os.getpid()), self._shards_of(numbers)
        groups: list[list[Fetched] | Future[list[Fetched]]] = []
        if self._piece_bytes:
            for piece, run in self._pieces_of(numbers, shards):
                groups.append(self._from_cache(piece, run) or pool.submit(self._through_cache, piece, run))
        else:
            for neighbours in equal_runs(np.cumsum(np.diff(numbers, prepend=0) > 1), shards):
                run = numbers[neighbours]
                piece = _Piece(int(shards[neighbours.start]), int(run[0]), int(run[-1]) + 1)
                groups.append(pool.submit(self._directly, piece, run))
        return [record for group in groups for record in (group if isinstance(group, list) else group.result())]

    def read_ahead(self, start: int, stop: int) -> None:
        if self.max_ahead:  # The cache will have dropped a piece by the time that the neighbouring window is read.
            self._window_ends = (start, stop, *self._window_ends)[:_WINDOW_ENDS_KEPT]
        while self._piece_bytes and start < stop:
            number = np.array([start])
            ((piece, _),) = self._pieces_of(number, self._shards_of(number))
            _background(os.getpid()).put(functools.partial(self._fill, piece))
            start = piece.stop

    def _pieces_of(self, numbers: Numbers, shards: Numbers) -> Iterator[tuple[_Piece, Numbers]]:
        bases = self._bases[shards]
        begins = bases + (self._index[numbers] - bases) // self._piece_bytes * self._piece_bytes
        ends = np.unique([0, *self._window_ends, self.split.examples])
        windows = ends.searchsorted(numbers, "right") - 1
        for run in equal_runs(begins, shards, windows):
            shard, begin, window = int(shards[run.start]), int(begins[run.start]), int(windows[run.start])
            bounds = self._index.searchsorted([begin, begin + self._piece_bytes])
            bounds = bounds.clip(*self._firsts[shard : shard + 2]).clip(*ends[window : window + 2])
            # A sound index makes the min and max needless. With a damaged one, they keep the piece around its records.
            first, stop = min(bounds[0], numbers[run.start]), max(bounds[1], numbers[run.stop - 1] + 1)
            yield _Piece(shard, int(first), int(stop)), numbers[run]

    def _key(self, piece: _Piece) -> str:
        return f"{self.folder.key(self.split.shards[piece.shard])}-{self._index[piece.first]}-{self._index[piece.stop]}"

    def _download(self, piece: _Piece) -> bytes:
        begin, end = (self._index[[piece.first, piece.stop]] - self._bases[piece.shard]).tolist()
        return self.folder.read(self.split.shards[piece.shard], begin, end - begin) if begin >= 0 else b""

    def _take(self, piece: _Piece, numbers: Numbers, read: ReadRanges) -> list[Fetched]:
        starts, begin = self._index[numbers], self._index[piece.first]
        sizes = self._index[numbers + 1] - starts
        possible = (starts >= begin) & (sizes >= OVERHEAD) & (starts + sizes <= self._index[piece.stop])
        frames = read_frames(read, (starts - begin) * possible, sizes * possible) or ()
        return self._all_checked(frames, self.split.shards[piece.shard], starts - self._bases[piece.shard], sizes)

    def _directly(self, piece: _Piece, numbers: Numbers, content: bytes | None = None) -> list[Fetched]:
        try:
            held = self._download(piece) if content is None else content
        except DamageError as error:
            return [error] * len(numbers)
        return self._take(piece, numbers, lambda ranges: [held[at : at + size] for at, size in ranges])

    def _from_cache(self, piece: _Piece, numbers: Numbers) -> list[Fetched]:
        """Read records from a cached piece. The list is empty if the piece is not there."""
        if self.split.shards[piece.shard] not in self.folder:
            return []
        key = self._key(piece)
        fetched = self._take(piece, numbers, functools.partial(self._cache.read, key))
        if DamageError in map(type, fetched):  # It was sound when it came, so the local disk is at fault.
            self._cache.drop(key)
            return []
        return fetched

    def _through_cache(self, piece: _Piece, numbers: Numbers) -> list[Fetched]:
        content = self._fill(piece)
        return (content is None and self._from_cache(piece, numbers)) or self._directly(piece, numbers, content)

    def _fill(self, piece: _Piece) -> bytes | None:
        """The piece's bytes, if it fell to this call to fetch them."""
        bounds, content = self._index[piece.first : piece.stop + 1] - self._index[piece.first], None

        def checked() -> Iterator[bytes]:
            nonlocal content
            content = self._download(piece)
            if len(damaged_frames(content, bounds[:-1], bounds[1:])):
                raise DamageError("")  # Each record is reported when it is read.
            yield content

        with contextlib.suppress(DamageError, OSError):  # A full disk only costs the caching.
            self._cache.fill(self._key(piece), int(bounds[-1]), checked())
        return content


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_REQUESTS, "shardwriter-s3")


@functools.cache
def _background(process: int) -> "queue.SimpleQueue[Callable[[], object]]":
    """Daemon threads, since a pool's would finish their queue before the program could exit."""
    jobs: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()

    def serve() -> None:
        while True:
            with contextlib.suppress(ShardwriterError):  # The read that needs the piece meets the same error.
                jobs.get()()

    for _ in range(_REQUESTS_AHEAD):
        threading.Thread(target=serve, name="shardwriter-s3-ahead", daemon=True).start()
    return jobs
