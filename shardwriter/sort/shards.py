"""Phase 2: each range is sorted and written straight to its final place, so even one shard is written in parallel."""

import bisect
import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from shardwriter.errors import DamageError
from shardwriter.format import durable, frames, index
from shardwriter.sort.merge import AnyRange, RepeatedKey, SortedRange
from shardwriter.sort.orders import HashOrder, stable_order
from shardwriter.sort.pieces import Piece
from shardwriter.sort.ranges import Entries
from shardwriter.sort.whole_file import write_whole

_CHECK_BYTES = 1 << 20


@dataclass(frozen=True)
class Layout:
    """A split's files. The two lists have one more entry than there are shards: the split's end."""

    shards: list[Path]
    index: Path
    first_records: list[int]
    first_bytes: list[int]
    standing: frozenset[Path] = frozenset()  # Shards that exist already, of which only the index is written.

    def around(self, start: int, stop: int) -> "Layout":
        """Keep only the shards that hold these records, so that a job's size does not grow with the split."""
        first, end = bisect.bisect_right(self.first_records, start) - 1, bisect.bisect_left(self.first_records, stop)
        edges, standing = slice(first, end + 1), self.standing.intersection(self.shards[first:end])
        return Layout(self.shards[first:end], self.index, self.first_records[edges], self.first_bytes[edges], standing)


@dataclass(frozen=True)
class Span:
    """Bytes that were written to a file, by which a later run can tell that they are still there."""

    file: str
    offset: int
    size: int
    crc: int
    sha256: str = ""  # of the whole file, if this span is all of it and was hashed as it was written


def survey(source: AnyRange) -> tuple[int, int] | RepeatedKey:
    """Return the range's count of records and of bytes, or the first key that came twice."""
    if isinstance(source.order, HashOrder) and (totals := _totals_if_distinct(source)):
        return totals
    records = SortedRange(source)
    return records.break_ties() or (len(records.sizes), int(records.sizes.sum()))


def _totals_if_distinct(source: AnyRange) -> tuple[int, int] | None:
    """Without two equal ranks no key repeats, and the index need not be put in order to be counted."""
    entries = Entries.join(source.entry_blocks())
    ranks = entries.ranks[stable_order(entries.ranks)]
    return None if (ranks[1:] == ranks[:-1]).any() else (len(ranks), int(entries.sizes.sum(dtype=np.int64)))


def locate(source: AnyRange, positions: Sequence[int]) -> list[tuple[int, int | None]]:
    """Return, for each of these records, its offset in the range, and its rank unless the record before shares that."""
    records = SortedRange(source)
    records.break_ties()
    ends, ranks = np.cumsum(records.sizes), records.ranks
    return [(int(ends[at - 1]), int(ranks[at]) if ranks[at] > ranks[at - 1] else None) for at in positions]


def count_within(source: AnyRange, sizes: Sequence[int]) -> list[int]:
    """Return, for each size, how many of the range's first records fit in it."""
    records = SortedRange(source)
    records.break_ties()
    counts: list[int] = np.cumsum(records.sizes).searchsorted(sizes, "right").tolist()
    return counts


def copy_range(
    source: AnyRange, layout: Layout, first_record: int, first_byte: int, buffer_bytes: int, seals: bool = False
) -> list[Span]:
    """Write a range's records and their part of the index, and sync both.

    With `seals`, the span of a shard that lies wholly in this range gets its SHA-256.
    """
    records = SortedRange(source)
    records.break_ties()
    offsets = first_byte + np.append(0, np.cumsum(records.sizes))
    spans = []
    at = 0
    while at < len(records.sizes):
        shard = bisect.bisect_right(layout.first_records, first_record + at) - 1
        stop = min(len(records.sizes), layout.first_records[shard + 1] - first_record)
        begin, size = int(offsets[at]) - layout.first_bytes[shard], int(offsets[stop] - offsets[at])
        if layout.shards[shard] in layout.standing:
            at = stop
            continue
        pieces = records.pieces(at, stop, buffer_bytes)
        with _writing(layout.shards[shard]) as descriptor:
            if seals and size == layout.first_bytes[shard + 1] - layout.first_bytes[shard]:
                crc, sha256 = write_whole(descriptor, pieces)
            else:
                crc, sha256 = _write_at(descriptor, pieces, begin), ""
        spans.append(Span(layout.shards[shard].name, begin, size, crc, sha256))
        at = stop
    ends = offsets[1:].astype(index.OFFSET).tobytes()
    position = index.HEADER_BYTES + (first_record + 1) * index.OFFSET.itemsize
    with _writing(layout.index) as descriptor:
        durable.write_parts(descriptor, [ends], len(ends), position)
    return [*spans, Span(layout.index.name, position, len(ends), frames.crc32c(ends))]


def _write_at(descriptor: int, pieces: Iterable[Piece], offset: int) -> int:
    crc = 0
    for piece in pieces:
        data = piece.read()
        crc = frames.crc32c(data, crc)
        durable.write_parts(descriptor, [data], piece.size, offset)
        offset += piece.size
        del data  # Or two pieces would be in memory at once.
    return crc


def delete_files(paths: Sequence[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)


def create_files(layout: Layout) -> list[Span]:
    """Each gets its full size here. On NFS, machines that extend one file at once can overwrite each other's bytes."""
    for path, (begin, end) in zip(layout.shards, itertools.pairwise(layout.first_bytes), strict=True):
        if path not in layout.standing:
            path.touch()
            os.truncate(path, end - begin)
    start = index.index_header(layout.first_records[-1]) + bytes(index.OFFSET.itemsize)
    layout.index.write_bytes(start)
    os.truncate(layout.index, len(start) + layout.first_records[-1] * index.OFFSET.itemsize)
    durable.sync(layout.index)
    durable.sync(layout.index.parent)
    return [Span(layout.index.name, 0, len(start), frames.crc32c(start))]


def blocks(path: Path, offset: int = 0, size: int | None = None) -> Iterator[bytes]:
    with path.open("rb", buffering=0) as file:
        end = os.fstat(file.fileno()).st_size if size is None else offset + size
        for position in range(offset, end, _CHECK_BYTES):
            yield os.pread(file.fileno(), min(_CHECK_BYTES, end - position), position)


def is_intact(folder: Path, span: Span) -> bool:
    crc = size = 0
    with contextlib.suppress(FileNotFoundError):
        for block in blocks(folder / span.file, span.offset, span.size):
            crc, size = frames.crc32c(block, crc), size + len(block)
        return (crc, size) == (span.crc, span.size)
    return False


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[int]:
    try:
        descriptor = os.open(path, os.O_WRONLY)
    except FileNotFoundError:
        raise DamageError(f"{path} is missing") from None
    try:
        yield descriptor
    finally:
        os.close(descriptor)
    durable.sync(path)
