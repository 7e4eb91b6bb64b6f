"""A pass over all the records of a split, on all cores, within a memory budget."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from shardwriter.errors import DamageError
from shardwriter.read.prefetch import in_stored_order
from shardwriter.read.records import Fetched, has_damage
from shardwriter.read.selection import Selection
from shardwriter.runtime.budget import Budget
from shardwriter.runtime.executor import HEARTBEAT, Executor, Inline, Job, Lost, Setup, Worker
from shardwriter.runtime.pool import Pool
from shardwriter.units import MIB

Found = TypeVar("Found")
Chunks = Iterator[Sequence[Any]]
_JOB_BYTES, _JOB_RECORDS = 64 * MIB, 1 << 18
_JOB_MEMORY = 96 * MIB


def map_records(
    selection: Selection,
    spans: Sequence[range],
    function: Callable[[Chunks], Found],
    take: Callable[[Found], None],
    budget: Budget,
) -> None:
    """Run a function over records, on workers.

    `take` gets the results in order, and the cuts don't depend on the workers, so neither does any sum.
    """
    step = max(1, min(_JOB_RECORDS, _JOB_BYTES * selection.count // max(selection.bytes, 1)))
    parts = [span[at : at + step] for span in spans for at in range(0, len(span), step)]
    jobs = (
        Job(_run, (selection, part, function), lambda _: str(selection.folder.path), _JOB_MEMORY, note=number)
        for number, part in enumerate(parts)
    )
    waiting: dict[int, Found] = {}
    due = 0

    def next_job() -> Job | None:
        if len(waiting) > budget.workers:  # Results are held only while an earlier job is still at work.
            return None
        return next(jobs, None)

    def done(job: Job, result: Found | Lost) -> None:
        nonlocal due
        if isinstance(result, Lost):
            raise result.error
        waiting[job.note] = result
        while due in waiting:
            take(waiting.pop(due))
            due += 1

    with tempfile.TemporaryDirectory() as scratch:
        executor: Executor = Pool(Setup(), budget, Path(scratch), None, lambda _: None) if parts[1:] else Inline()
        executor.run(next_job, done)


def _run(worker: Worker, selection: Selection, part: range, function: Callable[[Chunks], Found]) -> Found:
    def chunks() -> Iterator[Sequence[Fetched]]:
        for _, fetched in in_stored_order(selection, part.start, part.stop):
            worker.flags[HEARTBEAT] += 1
            if has_damage(fetched):
                raise next(each for each in fetched if isinstance(each, DamageError))
            yield fetched

    return function(chunks())
