"""Records set aside on disk between two stages of a source, cut into parts for the next stage to read."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from shardwriter.format import frames
from shardwriter.sort.buckets import SortedRun
from shardwriter.sort.merge import SortedRange
from shardwriter.sort.orders import HIGHEST_RANK, LOWEST_RANK, HashOrder, Order
from shardwriter.sort.ranges import Buckets, Range

_READ_BYTES = 4 << 20
_MAX_RECORDS_A_PART = 1 << 18
_MAX_BYTES_A_PART = 256 << 20
_PARTS_WANTED = 512  # Enough to spread a slow next step over the cores of any machine.


@dataclass(frozen=True)
class Part:
    """A share of a spill. It pickles, and holds no records."""

    source: Range
    start: int = 0
    stop: int | None = None

    def read(self) -> Iterator[bytes]:
        return (record for _, record in self.read_ranked())

    def read_ranked(self) -> Iterator[tuple[int, bytes]]:
        """Each record with its key's 64-bit hash. Two different keys may, rarely, share one."""
        records = SortedRange(self.source)
        for piece in records.pieces(self.start, len(records.sizes) if self.stop is None else self.stop, _READ_BYTES):
            yield from zip(piece.entries.ranks.tolist(), piece.records(), strict=True)

    def identity(self) -> object:
        """Equal for two parts only if they hold the same records."""
        source = self.source
        return source.extents.tobytes(), source.low, source.high, self.start, self.stop


@dataclass(frozen=True)
class Spill:
    """Grouped, each key's records lie together in one part. Either way they keep their order by task and position."""

    parts: list[Part]
    count: int
    bytes: int


def cut_spill(folder: Path, order: Order, runs: Sequence[SortedRun]) -> Spill:
    buckets = Buckets(folder, order, runs)
    if isinstance(order, HashOrder):
        bounds = buckets.cut(_MAX_RECORDS_A_PART, _MAX_BYTES_A_PART, 0)
        parts = [Part(source) for source in itertools.starmap(buckets.range, bounds) if len(source.extents)]
    else:
        size = math.ceil(buckets.count / _PARTS_WANTED)
        parts = []
        for run in runs:
            source = Buckets(folder, order, [run]).range(LOWEST_RANK, HIGHEST_RANK)
            parts += [Part(source, at, min(at + size, run.count)) for at in range(0, run.count, size)]
    return Spill(parts, buckets.count, buckets.bytes - frames.OVERHEAD * buckets.count)
