"""What all parts of one dataset's build share."""

import collections
import dataclasses
import shutil
import time
from dataclasses import dataclass, field
from typing import Any

from shardwriter.changes.observations import Observations
from shardwriter.engine.clock import Clock
from shardwriter.engine.factory import BuilderFactory
from shardwriter.engine.signals import Shortcut
from shardwriter.engine.skips import Skips
from shardwriter.engine.work import Work
from shardwriter.events import Message, Progress, Report
from shardwriter.options import Options
from shardwriter.runtime.budget import Budget
from shardwriter.runtime.child import Child
from shardwriter.runtime.dask.executor import Cluster
from shardwriter.runtime.executor import Executor, Setup
from shardwriter.runtime.pool import Pool
from shardwriter.storage.store import Store
from shardwriter.units import format_size

_SHARE_BEFORE_PROJECTING = 0.01
_DISK_FOR_EACH_BYTE = 1.15  # Buckets have an index, and are deleted a little after they are copied.
_SECONDS_BETWEEN_REPORTS = 0.2
_WORKERS_IN_SYNC = 2  # These keep the cores busy while others wait for the disk.


@dataclass
class BuildContext:
    factory: BuilderFactory
    builder: Any
    options: Options
    budget: Budget
    store: Store
    work: Work
    clock: Clock
    report: Report
    skips: Skips
    observations: Observations
    counters: collections.Counter[str] = field(default_factory=collections.Counter)
    bytes_to_come: int | None = None  # of the stage in hand, where that can be projected
    cluster: Cluster | None = None
    shortcuts: Shortcut = Shortcut.ALL
    published_files: dict[str, str] = field(default_factory=dict)  # by SHA-256: those that need not be sent again
    published_build: str | None = None
    holds_shards: bool = False  # They stay in `staged` until the end, even for a bucket, since a check will read them.
    duplicates: int = 0
    has_run_tasks_here: bool = False  # The user's variables may then have changed in this process.
    has_later_split: bool = False
    kept_workers: list[Child] = field(default_factory=list)
    reused_inputs: int = 0
    encoded_inputs: int = 0
    _warned: set[str] = field(default_factory=set)

    @property
    def references(self) -> bool:
        return Shortcut.REFERENCES in self.shortcuts

    @property
    def checks_samples(self) -> bool:
        return self.factory.runs_users_code and not self.options.skip_sample_check

    def warn_once(self, subject: str, text: str) -> None:
        if subject not in self._warned:
            self._warned.add(subject)
            self.report(Message(text, warning=True))

    def executor(self, setup: Setup, *, timeout: float | None = None, waits_for_disk: bool = False) -> Executor:
        """Workers get their context as `setup` says."""
        if self.cluster:
            return self.cluster.executor(setup, timeout)
        spare = _WORKERS_IN_SYNC if waits_for_disk and self.options.workers is None else 0
        budget = dataclasses.replace(self.budget, workers=self.budget.workers + spare)
        return Pool(setup, budget, self.store.scratch, timeout, self.report, self.kept_workers)


class ProgressTracker:
    """One activity's progress. With `projects`, it warns early if the whole will not fit on the disk."""

    def __init__(self, build: BuildContext, label: str, *, projects: bool = False) -> None:
        self._build = build
        self._label = label
        self._projects = self._may_warn = projects
        self._reported = 0.0
        self.examples = self.bytes = 0
        self.fraction: float | None = None
        build.bytes_to_come = None
        self.show()

    def add(self, examples: int, size: int, fraction: float | None) -> None:
        self.examples, self.bytes, self.fraction = self.examples + examples, self.bytes + size, fraction
        if self._projects and fraction and fraction >= _SHARE_BEFORE_PROJECTING:
            self._project(self.bytes / fraction)
        if time.monotonic() - self._reported > _SECONDS_BETWEEN_REPORTS:
            self.show()

    def show(self, *, examples: int = 0, finished: bool = False) -> None:
        self._reported = time.monotonic()
        self._build.report(Progress(self._label, max(examples, self.examples), self.bytes, self.fraction, finished))

    def _project(self, total: float) -> None:
        build = self._build
        build.bytes_to_come = int(total * _DISK_FOR_EACH_BYTE) - self.bytes
        if self._may_warn and self.bytes:
            free = shutil.disk_usage(build.store.scratch).free
            if build.bytes_to_come > free:
                self._may_warn = False
                text = (
                    f"{self._label}: this may not fit. It is heading for about {format_size(total)}, and "
                    f"{build.store.scratch} has {format_size(free)} free. Make room, or pass --work-dir."
                )
                build.report(Message(text, warning=True))
