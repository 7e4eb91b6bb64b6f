"""Phase 2 of one split: from its buckets to its sealed shards."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from shardwriter.changes.digest import digest_bytes, digest_values
from shardwriter.compat import tfds_builders
from shardwriter.engine import sort_plan as planning
from shardwriter.engine.checkpoints import StageJournal
from shardwriter.engine.context import BuildContext
from shardwriter.engine.job_log import read_log
from shardwriter.engine.last_build import LastBuild
from shardwriter.engine.sort_copy import Copying
from shardwriter.engine.standing_shards import standing_shards
from shardwriter.errors import BuildError, DamageError
from shardwriter.events import Message
from shardwriter.format import frames
from shardwriter.runtime.executor import Executor, Inline, Setup
from shardwriter.sort import shards
from shardwriter.sort.buckets import SortedRun
from shardwriter.sort.later_repeats import find_repeats
from shardwriter.sort.orders import NumberOrder, Order
from shardwriter.sort.ranges import Buckets
from shardwriter.units import MIB

_WORTH_WORKERS_BYTES = 4 * MIB
_WORTH_WORKERS_RECORDS = 100_000


@dataclass(frozen=True)
class WrittenSplit:
    lengths: list[int]
    bytes: int  # as TFDS counts them
    digests: dict[str, str]


def write_split(
    context: BuildContext,
    split: str,
    stage: StageJournal,
    order: Order,
    describe: Callable[[int], str],
    shard_records: list[int] | None,
    on_consumed: Callable[[], None],
    *,
    counts_framing: bool,
    last_build: LastBuild | None = None,
) -> WrittenSplit:
    """Sort a split's buckets into its shards.

    `shard_records` is for a builder that cuts its own shards. `describe` names a task in an error.
    """
    options = context.options
    is_in_input_order = isinstance(order, NumberOrder) and context.factory.keeps_input_order
    if is_in_input_order and options.ignore_duplicates:
        order = NumberOrder(drops_later_repeats=True)
        logs = (read_log(stage.folder, each.log).keyed for each in stage.in_order())
        find_repeats(stage.folder, logs, sum(each.count for each in stage.in_order()))
    else:
        order = dataclasses.replace(order, drops_repeats=options.ignore_duplicates)
    buckets = Buckets(stage.folder, order, StoredRuns(stage))
    if not buckets.count:
        raise BuildError("The builder gave no examples. Check that its input exists, and that its patterns match.")
    template = tfds_builders.filename_template(context.builder, split)

    def cut_shards(count: int, size: int, records_within: planning.RecordsWithin) -> list[int]:
        if is_in_input_order and not options.num_shards:
            return planning.appendable_shard_starts(count, size, options, records_within)
        return shard_records or planning.shard_starts(count, size, options)

    # ArrayRecord's writer leaves a thread behind, and workers that this process forked afterwards would crash.
    on_workers = buckets.bytes > _WORTH_WORKERS_BYTES or context.builder.info.file_format.value == "array_record"
    executor: Executor = context.executor(Setup(), waits_for_disk=True) if on_workers else Inline()

    # A line of the journal may have been lost, so the plan says which checkpoints it was made from.
    settings = [shard_records, options.num_shards, options.max_shard_size_mb, options.ignore_duplicates]
    made_from = digest_values(settings, template.sharded_filenames(1))
    for run in stage.runs():
        made_from = digest_bytes(f"{made_from} {run.writer} {list(run.keys_at)}".encode())
    stored = [note for note in stage.noted("plan") if note["made_from"] == made_from]
    if not stage.consumed:
        stage.free_room()
    with executor.keeping_workers():
        indexed = None
        if stored:
            plan = planning.Plan(**stored[-1]["plan"])
        elif stage.consumed:
            raise DamageError("the stored plan is for other shards")
        else:
            bounds = planning.cut_ranges(buckets, executor.workers, executor.buffer_bytes)
            planner = executor if buckets.count > _WORTH_WORKERS_RECORDS else Inline()
            indexed = planning.index_ranges(buckets, bounds, planner)
            plan, ranks = planning.make_plan(indexed[0], buckets.count, cut_shards, planner, describe)
            if (whole := planning.by_whole_shards(plan, ranks, buckets, executor)) is not plan:
                shards.delete_files([stage.folder / each.entries.name for each in indexed[0] if each.entries])
                plan, indexed = whole, None
            stage.note("plan", {"made_from": made_from, "plan": dataclasses.asdict(plan)})

        starts, names = plan.shard_records, template.sharded_filenames(len(plan.shard_records) - 1)
        if dropped := buckets.count - starts[-1]:
            context.duplicates += dropped
            context.report(Message(f"{split}: dropped {dropped:,} examples whose keys had come before."))
        standing = standing_shards(context, stage, last_build, starts, executor)
        seals = Copying(context, split, stage, buckets, plan, names, executor, standing).run(indexed, on_consumed)
    stage.delete_buckets()
    lengths = [stop - start for start, stop in itertools.pairwise(starts)]
    bare = plan.range_bytes[-1] - frames.OVERHEAD * starts[-1]
    size = sum(seals[name].whole.size for name in names) if counts_framing and shard_records else bare
    return WrittenSplit(lengths, size, {name: each.sha256 for name, each in seals.items()})


def shards_on_disk(context: BuildContext, split: str) -> list[Path]:
    template = tfds_builders.filename_template(context.builder, split)
    return [path for path in context.store.staged.iterdir() if template.is_valid(path.name)]


@dataclass(frozen=True)
class StoredRuns:
    """A stage's runs, asked for anew on each pass, so that none need stay in memory."""

    stage: StageJournal

    def __iter__(self) -> Iterator[SortedRun]:
        return iter(self.stage.runs())
