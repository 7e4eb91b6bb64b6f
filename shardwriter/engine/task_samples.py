"""The jobs by which a worker runs a sample of tasks again, to see whether stored work still holds."""

import time
from collections.abc import Callable, Iterable

from shardwriter.changes import samples
from shardwriter.changes.samples import RecordSample
from shardwriter.codec.encoder import Encoder
from shardwriter.engine.faults import Fault, blame, fault_of
from shardwriter.engine.last_build import LastBuild
from shardwriter.engine.reuse import Reuser
from shardwriter.engine.source import EncodedBatch, Pair
from shardwriter.engine.task_run import TaskContext
from shardwriter.errors import DamageError
from shardwriter.runtime.executor import HEARTBEAT, TASK, Worker


def stored_samples(worker: Worker, last_build: LastBuild) -> dict[int, str]:
    """What the last build holds for a sample of the tasks that would be copied from it."""
    context: TaskContext = worker.context
    found = {}
    for first in samples.spread(len(context.tasks)):
        for task in range(first, min(first + 8, len(context.tasks))):  # If that one is new, a neighbour will do.
            if digest := Reuser(last_build, task, [context.fingerprint(task)], 0, references=False).sample(task):
                found[task] = digest
                break
    return found


def rerun_samples(worker: Worker, tasks: list[int], seconds: float = samples.ENOUGH_SECONDS) -> list[str | None]:
    """The digests that these tasks give now, for as many as are begun in so many seconds. Nothing is stored."""
    context: TaskContext = worker.context
    context.start(worker, 0)
    deadline, digests = time.monotonic() + seconds, []
    for task in tasks:
        worker.flags[TASK], worker.flags[HEARTBEAT] = task, worker.flags[HEARTBEAT] + 1
        digest = _sample(context, task)
        while context.seeding and context.seeding.needs_rerun():
            digest = _sample(context, task)
        digests.append(digest)
        if time.monotonic() > deadline:
            break
    return digests


def _sample(context: TaskContext, task: int) -> str | None:
    """Run a task and return its sample's digest, or None if the task can't be run just now."""
    if context.seeding:
        context.seeding.seed_for(task)
    try:
        items = context.tasks.pairs(task, lambda _: None)
        return fill_sample(RecordSample(), items, (lambda: context.encoder) if context.plan.encodes else None)
    except DamageError:  # It reads a spill that was deleted when its split was done.
        return None
    except (Exception, SystemExit) as error:
        return None if fault_of(blame(error)) is Fault.TRANSIENT else samples.FAILED


def fill_sample(sample: RecordSample, items: Iterable[Pair], make_encoder: Callable[[], Encoder] | None) -> str:
    """Fill a sample from a task's items, and return its digest.

    No more items are read than it needs. Without an encoder, the pairs hold bytes already.
    """
    for item in items:
        if type(item) is EncodedBatch:
            sample.add(item.keys, item.records)
        elif make_encoder is None:
            sample.add([item[0]], [item[1]])
        elif encoded := make_encoder().encode_pairs(iter([item]), 0):
            sample.add(encoded.keys, encoded.records)
        if sample.is_full:
            break
    return sample.digest
