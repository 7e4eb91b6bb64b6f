"""The first records of a split and a sample of the rest, read without writing anything."""

import itertools
from collections.abc import Iterator

import numpy as np

from shardwriter.errors import DamageError
from shardwriter.format.frames import FOOTER_BYTES, HEADER_BYTES, damaged_frames
from shardwriter.format.index import index_name
from shardwriter.read.array_records import ArrayRecordShard
from shardwriter.read.metadata import Metadata, Split
from shardwriter.read.order import Order
from shardwriter.read.prefetch import fetch_ahead
from shardwriter.read.scan import check_count, checksum_error, scan_frames
from shardwriter.read.selection import Selection
from shardwriter.storage.folder import Folder
from shardwriter.units import MIB

MAX_RECORDS = 100_000
MAX_BYTES = 256 * MIB
_BLOCK = 1024

Record = bytes | memoryview


def first_records(folder: Folder, metadata: Metadata, split: Split, count: int) -> Iterator[Record]:
    return itertools.islice(_records(folder, metadata, split, shuffle=False), count)


def sampled_records(folder: Folder, metadata: Metadata, split: Split) -> Iterator[Record]:
    """Drawn from the whole split. In a bucket or without an index, the first records of shards spread over it."""
    total = 0
    for record in itertools.islice(_records(folder, metadata, split, shuffle=True), MAX_RECORDS):
        yield record
        total += len(record)
        if total > MAX_BYTES:
            return


def _records(folder: Folder, metadata: Metadata, split: Split, shuffle: bool) -> Iterator[Record]:
    if metadata.file_format == "tfrecord" and (folder.remote or index_name(split.name) not in folder):
        # Building an index would mean reading all of the split, and writing to a folder that we only look at.
        # In a bucket, using one would mean a request for each record.
        shards = [_scanned(folder, *each) for each in zip(split.shards, split.lengths, strict=True)]
        if not shuffle:
            yield from itertools.chain.from_iterable(shards)
            return
        stride = -(-len(shards) // 16)
        for first in range(stride):
            for turn in itertools.zip_longest(*shards[first::stride]):
                yield from (record for record in turn if record is not None)
        return
    if folder.remote:  # An ArrayRecord shard must be fetched whole, so the first one stands for all.
        shard, length = next(each for each in zip(split.shards, split.lengths, strict=True) if each[1])
        yield from map(ArrayRecordShard(folder, shard, length).read, range(length))
        return
    selection, order = Selection(folder, metadata, split.name), Order(split.examples, 0, 0, shuffle)
    selection.check_sizes()
    starts = range(0, split.examples, _BLOCK)
    blocks = ((order.numbers(np.arange(start, min(start + _BLOCK, split.examples))), ()) for start in starts)
    for _, fetched in fetch_ahead(selection, blocks, 0):
        for record in fetched:
            if isinstance(record, DamageError):
                raise record
            yield record


def _scanned(folder: Folder, shard: str, expected: int) -> Iterator[Record]:
    found = 0
    for offset, block, bounds in scan_frames(folder, shard):
        if len(damaged := damaged_frames(block, bounds[:-1], bounds[1:])):
            raise checksum_error(folder, shard, offset + int(bounds[damaged[0]]))
        found += len(bounds) - 1
        for start, end in itertools.pairwise(bounds.tolist()):
            yield memoryview(block)[start + HEADER_BYTES : end - FOOTER_BYTES]
    check_count(folder, shard, found, expected)
