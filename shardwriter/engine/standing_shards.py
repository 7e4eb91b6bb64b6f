"""The shards of the last build that the new one would write again byte for byte."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from shardwriter.engine.checkpoints import StageJournal
from shardwriter.engine.context import BuildContext
from shardwriter.engine.last_build import LastBuild
from shardwriter.engine.sort_plan import call_job
from shardwriter.format import checksums
from shardwriter.runtime.executor import Executor, run_all
from shardwriter.storage.fetching import fetch_published


@dataclass(frozen=True)
class Standing:
    name: str  # in the published dataset
    sha256: str


def standing_shards(
    build: BuildContext, stage: StageJournal, last: LastBuild | None, starts: Sequence[int], executor: Executor
) -> dict[int, Standing]:
    """Return the published shards that can stay, by number among the new shards, whose first records are `starts`.

    Fetches the others, if they are in a bucket.
    """
    if last is None or last.index is None:
        return {}
    digests = {name: digest for digest, name in build.published_files.items()}
    old_starts = [0, *itertools.accumulate(last.shard_lengths)]
    old = dict(zip(itertools.pairwise(old_starts), (shard.name for shard in last.shards), strict=True))
    same = 0 if build.holds_shards else _records_as_they_were(build, stage, last)
    found = {
        number: Standing(old[span], digests[old[span]])
        for number, span in enumerate(itertools.pairwise(starts))
        if span[1] <= same and old.get(span) in digests
    }
    if isinstance(folder := build.store.folder, Path):  # A file on a disk may have been damaged in place.
        jobs = (call_job(checksums.sha256_of, folder / it.name, doing="checking a shard") for it in found.values())
        found = {n: it for (n, it), now in zip(found.items(), run_all(executor, jobs), strict=True) if now == it.sha256}
    if last.elsewhere:
        standing = {each.name for each in found.values()}
        fetch_published(build.store, [name for name in old.values() if name not in standing], last.tables)
    return found


def _records_as_they_were(build: BuildContext, stage: StageJournal, last: LastBuild) -> int:
    """How many of the split's first records are those of the last build, in its order."""
    tasks, are_all_copied = 0, True
    for checkpoint in stage.in_order():
        tasks += checkpoint.in_place if checkpoint.copied_from == last.build else 0
        if tasks < checkpoint.stop:
            are_all_copied = False
            break
    records = last.records_of_first(tasks)
    is_in_order = build.factory.keeps_input_order and build.builder.info.disable_shuffling
    if records is None:
        return sum(last.shard_lengths) if are_all_copied or is_in_order else 0
    return records if is_in_order else 0
