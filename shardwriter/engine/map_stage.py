"""Phase 1 in the build process: hand out jobs, and journal a checkpoint for each that is done."""

import abc
import collections
from typing import Any

from shardwriter.engine.checkpoints import Checkpoint, StageJournal
from shardwriter.engine.context import BuildContext, ProgressTracker
from shardwriter.runtime.executor import Executor, Job


class MapStage(abc.ABC):
    """Tasks and a plain generator differ in where jobs come from, and in how stored work is recognised."""

    def __init__(self, build: BuildContext, split: str, label: str, journal: StageJournal) -> None:
        self._build = build
        self._split = split
        self._journal = journal
        self._progress = ProgressTracker(build, label, projects=True)
        self._tasks_done = 0
        self.yielded = 0  # bad examples too
        self.counters: collections.Counter[str] = collections.Counter()
        self.key_kinds: set[str] = set()

    @abc.abstractmethod
    def _next_job(self, executor: Executor) -> Job | None: ...

    @abc.abstractmethod
    def _take(self, job: Job, result: Any) -> None:
        """Commit what the job finished, and skip or raise what it did not."""

    @abc.abstractmethod
    def _fraction_done(self) -> float | None: ...

    def _run_jobs(self, executor: Executor) -> None:
        executor.run(lambda: self._next_job(executor), self._take)

    def _commit(self, checkpoint: Checkpoint) -> None:
        checkpoint.skipped_under = self._build.skips.fingerprint if checkpoint.skips else ""
        self._count(checkpoint)
        self._journal.add(checkpoint)

    def _count(self, checkpoint: Checkpoint) -> None:
        """Add a checkpoint to the progress: a new one, or one that an earlier run left."""
        self._build.skips.add(self._split, self._journal.name, checkpoint.start, checkpoint.skips)
        self._tasks_done += checkpoint.stop - checkpoint.start
        self.yielded += checkpoint.count + sum("key" in entry for entry in checkpoint.skips)
        self.counters.update(checkpoint.counters)
        self.key_kinds.update(checkpoint.key_kinds)
        self._progress.add(checkpoint.count, checkpoint.bytes, self._fraction_done())
