"""What a worker holds for a stage of tasks."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shardwriter.changes.files import NamedFiles
from shardwriter.changes.fingerprints import Fingerprint, Fingerprinter, digest_fingerprints
from shardwriter.changes.modules import ModuleObserver
from shardwriter.changes.observer import Observer, Scope, stop_observing
from shardwriter.changes.randomness import TaskSeeding
from shardwriter.changes.task_state import TaskState
from shardwriter.codec.encoder import Encoder
from shardwriter.engine.factory import BuilderFactory
from shardwriter.engine.faults import blame
from shardwriter.engine.job_log import LogWriter
from shardwriter.engine.source import Tasks
from shardwriter.format.recipe import Dependency
from shardwriter.options import Options
from shardwriter.runtime.executor import HEARTBEAT, SETTING_UP, Worker
from shardwriter.sort.buckets import BucketWriter
from shardwriter.sort.orders import Order


@dataclass(frozen=True)
class StagePlan:
    """How a stage's tasks are run and their records stored. A worker that is started afresh gets it by pickle."""

    name: str
    folder: Path
    order: Order
    scope: Scope
    random_states: dict[str, str]
    by_position: bool = False  # Keys are ignored.
    encodes: bool = True  # False for a spill, whose tasks yield bytes.
    keeps_lengths: bool = False
    logs_tasks: bool = False  # for the next build to reuse
    references: bool = False


@dataclass
class TaskContext:
    tasks: Tasks
    plan: StagePlan
    factory: BuilderFactory
    builder: Any
    options: Options
    state: Callable[[], str | None]  # of what a task might change in the builder, where a worker must not
    # The builder's own process has observers already. There, tasks draw from its random generators in turn.
    is_builders_process: bool = False
    # By task: what it used that its input does not name. That is kept if its job is dropped, since a cache may hold it.
    used: dict[int, list[Dependency]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.first_state = self.state()
        self.read_to_set_up: list[Dependency] = []
        self.modules = ModuleObserver() if self.factory.runs_users_code else None
        self.seeding: TaskSeeding | None = None
        self.task_state: TaskState | None = None
        self._is_started = False

    def start(self, worker: Worker, buffer_bytes: int) -> None:
        """Called in the worker before each job, and does its work once."""
        if self._is_started:
            return
        self._is_started = True
        self.writer = BucketWriter(self.plan.folder, self.plan.order, buffer_bytes)
        self.log_writer = LogWriter(self.plan.folder)
        self.observer = Observer(self.plan.scope)
        stop_observing()
        if self.factory.runs_users_code:
            self.observer.start()
        worker.flags[HEARTBEAT] = SETTING_UP
        try:
            self.tasks.set_up()
        except (Exception, SystemExit) as error:
            raise blame(error, "Setting a worker up") from None
        self.read_to_set_up = self.observer.take()
        if self.factory.runs_users_code and not self.is_builders_process:
            state = self.tasks.users_state()
            roots = [*state.items(), ("the source", self.tasks), ("self", self.builder)]
            self.seeding = TaskSeeding(roots, self.plan.random_states, f"{self.builder.name} {self.plan.name}")
            self.task_state = TaskState(state) if state else None
        worker.flags[HEARTBEAT] = 0

    def fingerprint(self, task: int) -> Fingerprint:
        return self._fingerprinter.of_task(self.tasks.identity, task)

    def identity_of(self, start: int, stop: int) -> str | None:
        return digest_fingerprints(map(self.fingerprint, range(start, stop)))

    def note_use(self, task: int, fingerprint: Fingerprint) -> list[Dependency]:
        """Lay what was seen since the last call to this task, and return all that it has used."""
        used = self.used.setdefault(task, [])
        used += self.observer.take_unnamed(fingerprint.files)
        return used

    @functools.cached_property
    def _fingerprinter(self) -> Fingerprinter:
        return Fingerprinter(NamedFiles(self.plan.scope.ours, buckets=self.plan.scope.looks_at_buckets))

    @functools.cached_property
    def encoder(self) -> Encoder:
        """The features are final only once a task has yielded."""
        return Encoder(
            self.builder.info.features,
            check_images=self.options.check_images,
            references=self.plan.references,
            started_ns=self.plan.scope.started_ns,
        )

    def close(self) -> None:
        try:
            self.tasks.close()
        except Exception as error:
            raise blame(error, "Closing the source") from None
