"""Whether what tasks left in their workers only saved time, or decided what later inputs gave.

A few inputs run again on new workers: twice over in one, and backwards in another. With a mere cache, an input gives
the same whatever ran before it.
"""

import collections
import math

from shardwriter.changes.task_state import has_conflict
from shardwriter.engine.checkpoints import StageJournal
from shardwriter.engine.context import BuildContext
from shardwriter.engine.job_log import read_log
from shardwriter.engine.signals import RunHere
from shardwriter.engine.stored_work import run_apart
from shardwriter.engine.task_samples import rerun_samples
from shardwriter.runtime.executor import Setup

_MAX_TRIED = 8
_SLOW_SECONDS = 0.5  # Of inputs that take longer, only two are tried.


def require_mere_caches(build: BuildContext, stage: StageJournal, setup: Setup, seconds_a_task: float) -> None:
    """Raises RunHere unless the stage's records are those of a plain loop."""
    caches: dict[str, None] = {}
    entries: dict[str, bytearray] = collections.defaultdict(bytearray)
    writers: list[int] = []
    unwatched = None
    for checkpoint in stage.in_order():
        caches |= dict.fromkeys(checkpoint.caches)
        unwatched = unwatched or checkpoint.unwatched
        writers += checkpoint.writers[: _MAX_TRIED - len(writers)]
        if checkpoint.caches:
            for name, added in read_log(stage.folder, checkpoint.log).cache_entries.items():
                entries[name] += added
    for name, gathered in entries.items():
        if has_conflict(bytes(gathered)):
            raise RunHere(f"its inputs leave different values under one key of `{name}`")
    count = len(setup.inherited.tasks)
    if count < 2 or not (caches or unwatched):
        return
    tasks = list(dict.fromkeys([*writers, 0, count - 1, count // 2]))[: 2 if seconds_a_task > _SLOW_SECONDS else None]

    def run(numbers: list[int]) -> list[str | None] | None:
        digests: list[str | None] | None = run_apart(build, setup, rerun_samples, numbers, math.inf)
        return digests

    twice = run(tasks * 2) or [None]
    first = twice[: len(tasks)]
    if None not in twice and twice == first * 2 and run(tasks[:0:-1]) == first[:0:-1]:
        return
    # If the function differs from itself anyway, that says nothing against a variable that was not seen to change.
    if caches or run(tasks * 2) == twice:
        raise RunHere(f"what an input gives may depend on what others have left in `{next(iter(caches), unwatched)}`")
