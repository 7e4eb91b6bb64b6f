"""The plan of phase 2: the ranges to sort, and where each shard begins. Making it finds any repeated key."""

import bisect
import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardwriter.compat import tfds_builders
from shardwriter.engine.keys import show_key
from shardwriter.errors import BuildError
from shardwriter.format import frames
from shardwriter.options import Options
from shardwriter.runtime.executor import Executor, Job, Worker, run_all
from shardwriter.sort import shards
from shardwriter.sort.merge import MEMORY_FOR_EACH_RECORD, RepeatedKey
from shardwriter.sort.orders import HIGHEST_RANK, LOWEST_RANK
from shardwriter.sort.range_files import MAX_RANGES_UNDEALT, FileReaders, RangeOnDisk, deal_entries, gather_extents
from shardwriter.sort.ranges import Buckets
from shardwriter.units import MIB

SORTING = "sorting a range of buckets"
_SHARE_IN_FLIGHT = 1 / 8
SLACK = 1.1  # Ranges differ a little in size.
_SMALL_RANGE = 4 * MIB
_LARGE_RANGE = 256 * MIB
_MAX_RANGES_BY_SIZE = 1024
_APPENDABLE_SHARD, _LARGEST_SHARD, _MAX_SMALL_SHARDS = 128 * MIB, 1024 * MIB, 1024  # About what TFDS's rule gives.

RecordsWithin = Callable[[Sequence[int]], list[int]]  # For each size, how many of the first records fit in it.


@dataclass(frozen=True)
class Plan:
    """Each list of starts ends with the split's total."""

    bounds: list[list[int]]
    range_records: list[int]
    range_bytes: list[int]
    shard_records: list[int]
    shard_bytes: list[int]

    def size_of(self, number: int) -> tuple[int, int]:
        """A range's count of records and of bytes."""
        records, size = self.range_records, self.range_bytes
        return records[number + 1] - records[number], size[number + 1] - size[number]


def call_job(function: Callable[..., Any], *arguments: Any, doing: str, memory: int = 0, note: Any = None) -> Job:
    """A job that needs nothing of its worker."""
    return Job(_call, (function, *arguments), lambda _: doing, memory, note=note)


def _call(worker: Worker, function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def bytes_in_flight(buckets: Buckets) -> int:
    """How much may be copied at a time: a range's buckets are on disk beside its copy until that is synced."""
    return int(buckets.bytes * min(1, _SHARE_IN_FLIGHT * buckets.bytes / buckets.stored))


def _max_records(buffer_bytes: int) -> int:
    return 2 * buffer_bytes // MEMORY_FOR_EACH_RECORD


def cut_ranges(buckets: Buckets, workers: int, buffer_bytes: int) -> list[tuple[int, int]]:
    for_all_workers = max(bytes_in_flight(buckets) // workers, _SMALL_RANGE)
    max_bytes = min(for_all_workers, max(_LARGE_RANGE, buckets.bytes // _MAX_RANGES_BY_SIZE))
    fewest_bytes = buckets.bytes if buckets.bytes < MIB else min(_SMALL_RANGE, buckets.bytes // 16)
    return buckets.cut(_max_records(buffer_bytes), max_bytes, fewest_bytes)


def index_ranges(
    buckets: Buckets, bounds: Sequence[Sequence[int]], executor: Executor
) -> tuple[list[RangeOnDisk], FileReaders]:
    """The ranges with these bounds, ready to be read, and which bucket files they need."""
    groups, readers = gather_extents(buckets, bounds)
    if not groups or len(groups[0]) <= MAX_RANGES_UNDEALT:
        return list(itertools.chain.from_iterable(groups)), readers
    memory = 2 * executor.buffer_bytes
    jobs = (
        call_job(deal_entries, group, memory // MEMORY_FOR_EACH_RECORD, doing="indexing buckets", memory=memory)
        for group in groups
    )
    dealt = zip(itertools.chain(*groups), itertools.chain(*run_all(executor, jobs)), strict=True)
    return [dataclasses.replace(source, entries=entries) for source, entries in dealt], readers


def shard_starts(count: int, size: int, options: Options) -> list[int]:
    """TFDS's rule, for `size` bytes of frames."""
    number = options.num_shards or tfds_builders.number_of_shards(size - frames.OVERHEAD * count, count)
    if options.max_shard_size_mb and not options.num_shards:
        number = max(number, min(count, math.ceil(size / (options.max_shard_size_mb * MIB))))
    if count < number:
        raise BuildError(f"{count} examples cannot fill {number} shards. Lower --num-shards.")
    return [round(count * shard / number) for shard in range(number + 1)]


def appendable_shard_starts(count: int, size: int, options: Options, records_within: RecordsWithin) -> list[int]:
    """A cut at each multiple of one size, so that records which are added at the end move none of them."""
    step = _APPENDABLE_SHARD
    while step < _LARGEST_SHARD and size > step * _MAX_SMALL_SHARDS:
        step *= 2
    step = min(step, (options.max_shard_size_mb or step) * MIB)
    return sorted({0, *records_within(range(step, size, step)), count})


def make_plan(
    ranges: list[RangeOnDisk],
    count: int,
    cut_shards: Callable[[int, int, RecordsWithin], list[int]],
    executor: Executor,
    describe: Callable[[int], str],
) -> tuple[Plan, list[int | None]]:
    """The plan, and the rank at which each shard but the first begins.

    That rank is None where a shard shares it with the one before. `cut_shards` is given the count and the bytes
    of the records that are left once repeats are dropped.
    """
    memory = MEMORY_FOR_EACH_RECORD * count // len(ranges)
    surveys = run_all(executor, (call_job(shards.survey, each, doing=SORTING, memory=memory) for each in ranges))
    for survey in surveys:
        if isinstance(survey, RepeatedKey):
            origins = " and ".join(dict.fromkeys(map(describe, survey.tasks)))
            raise BuildError(
                f"key {show_key(survey.key)} came twice, from {origins}. Keys must be unique within a split."
            )
    range_records, range_bytes = ([0, *itertools.accumulate(column)] for column in zip(*surveys, strict=True))

    def records_within(sizes: Sequence[int]) -> list[int]:
        groups = itertools.groupby(sizes, lambda size: bisect.bisect_right(range_bytes, size) - 1)
        asked = {number: [size - range_bytes[number] for size in some] for number, some in groups}
        calls = (call_job(shards.count_within, ranges[n], it, doing=SORTING, memory=memory) for n, it in asked.items())
        return [range_records[n] + it for n, some in zip(asked, run_all(executor, calls), strict=True) for it in some]

    shard_records = cut_shards(range_records[-1], range_bytes[-1], records_within)

    # For each record that begins a range or a shard: its offset, and the lowest rank of a range that begins with it.
    lows: list[int | None] = [*(each.low for each in ranges), None]
    found = dict(zip(range_records, zip(range_bytes, lows, strict=True), strict=True))
    inner = sorted(set(shard_records) - found.keys())
    by_range = itertools.groupby(inner, lambda record: bisect.bisect_right(range_records, record) - 1)
    wanted = {number: [record - range_records[number] for record in records] for number, records in by_range}
    jobs = (call_job(shards.locate, ranges[n], at, doing=SORTING, memory=memory) for n, at in wanted.items())
    for (number, positions), located in zip(wanted.items(), run_all(executor, jobs), strict=True):
        for position, (offset, rank) in zip(positions, located, strict=True):
            found[range_records[number] + position] = range_bytes[number] + offset, rank
    shard_bytes = [found[record][0] for record in shard_records]
    plan = Plan([[each.low, each.high] for each in ranges], range_records, range_bytes, shard_records, shard_bytes)
    return plan, [found[record][1] for record in shard_records[1:-1]]


def by_whole_shards(plan: Plan, ranks: list[int | None], buckets: Buckets, executor: Executor) -> Plan:
    """The plan with a range for each shard, if those are small and many enough. `ranks` are those of `make_plan`.

    A shard is then written from start to end by one worker, which takes its checksums on the way.
    """
    lows = [LOWEST_RANK, *(rank for rank in ranks if rank is not None)]
    records, size = np.diff(plan.shard_records), np.diff(plan.shard_bytes)
    if len(lows) < len(records) or not records.all() or records.max() > _max_records(executor.buffer_bytes):
        return plan
    if size.max() * executor.workers > bytes_in_flight(buckets) * SLACK:
        return plan
    bounds = [[low, following - 1] for low, following in itertools.pairwise([*lows, HIGHEST_RANK + 1])]
    return Plan(bounds, plan.shard_records, plan.shard_bytes, plan.shard_records, plan.shard_bytes)
