"""The stages of a source that can be cut up: run in the build process, and replayed in a worker started afresh."""

import dataclasses
import functools
import gc
import pickle
import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardwriter.builders.splits import Splits
from shardwriter.changes.randomness import global_states
from shardwriter.compat import tfds_builders
from shardwriter.engine import builder_state
from shardwriter.engine.checkpoints import StageJournal
from shardwriter.engine.clock import TASKS_RUNNING
from shardwriter.engine.context import BuildContext
from shardwriter.engine.factory import BuilderFactory
from shardwriter.engine.last_build import LastBuild
from shardwriter.engine.signals import RunHere
from shardwriter.engine.source import Source, StageRunner, Tasks
from shardwriter.engine.spool import Spool
from shardwriter.engine.task_run import StagePlan, TaskContext
from shardwriter.engine.task_stage import run_task_stage
from shardwriter.engine.work import TASKS
from shardwriter.options import Options, local_data_dir
from shardwriter.preparation import environment
from shardwriter.runtime.forking import pickle_for_fresh_process
from shardwriter.sort.orders import HashOrder, NumberOrder, Order
from shardwriter.sort.spill import Spill, cut_spill


class SplitStageRunner:
    """Runs the stages that a split's source asks for.

    `stored` lasts as long as the build, for the stages that several splits share. `split` is None after the last.
    """

    def __init__(self, build: BuildContext, split: str | None, stored: dict[str, Any]) -> None:
        self._build = build
        self._split = split
        self._stored = stored
        self._own: list[StageJournal] = []
        self._spools: list[Path] = []
        self.capped = build.options.max_examples_per_split is not None
        self.opened: list[StageJournal] = []

    def spill(self, name: str, tasks: Tasks, *, grouped: bool, shared: bool = False) -> Spill:
        if name not in self._stored:
            stage = self._build.work.stage(name, TASKS, grouped)
            self.opened.append(stage)
            self._own += [] if shared else [stage]
            plan = self.plan(
                stage, HashOrder(b"") if grouped else NumberOrder(), by_position=not grouped, encodes=False
            )
            self.run(stage, name, tasks, plan, watch_builder=False)
            self._stored[name] = cut_spill(stage.folder, plan.order, list(stage.runs()))
        spill: Spill = self._stored[name]
        return spill

    def spool(self, name: str, items: Iterable[Any]) -> Sequence[Any]:
        folder = self._build.work.path_for(name, "spool")
        folder.mkdir(exist_ok=True)
        self._spools.append(folder)
        with self._build.clock.stage("listing the inputs"):
            spool = self._stored[name] = Spool.write(folder / "items", items)
        return spool

    def plan(self, stage: StageJournal, order: Order, **settings: Any) -> StagePlan:
        return StagePlan(stage.name, stage.folder, order, self._build.observations.scope, global_states(), **settings)

    def run(
        self,
        stage: StageJournal,
        label: str,
        tasks: Tasks,
        plan: StagePlan,
        *,
        watch_builder: bool,
        last_build: LastBuild | None = None,
    ) -> int:
        """How many examples the tasks yielded."""
        build = self._build
        context = _context(tasks, plan, build.factory, build.builder, build.options, watch_builder)
        build.observations.record()

        def describe() -> Callable[[], TaskContext]:
            stored = dict(self._stored)
            expected = _fingerprint(context)
            options = dataclasses.replace(build.options, scheduler=None)  # It may hold a private key.
            origin = build.factory, options, build.work.factory_folder, build.work.builders_folder
            arguments = self._split, stored, plan, watch_builder, expected, self.capped
            return _Rebuild(pickle_for_fresh_process(origin), *arguments)

        with build.clock.stage(TASKS_RUNNING):
            return run_task_stage(build, self._split or "all splits", label, stage, context, describe, last_build)

    def release(self) -> None:
        """The split's examples are stored, so what led up to them may go."""
        for stage in self._own:
            self._stored.pop(stage.name)
            stage.delete_buckets(keep_keys=True)
        for folder in self._spools:
            shutil.rmtree(folder)
        self._own, self._spools = [], []


def _context(
    tasks: Tasks, plan: StagePlan, factory: BuilderFactory, builder: Any, options: Options, watch: bool
) -> TaskContext:
    state = functools.partial(builder_state.features_and_metadata_state, builder.info) if watch else lambda: None
    return TaskContext(tasks, plan, factory, builder, options, state)


def _fingerprint(context: TaskContext) -> object:
    count = len(context.tasks)
    return count, context.identity_of(0, count), builder_state.features_state(context.builder.info)


class _Found(BaseException):
    def __init__(self, tasks: Tasks | None) -> None:
        self.tasks = tasks


class _Replica:
    """The builder in a process started afresh. Such a process serves one build, and on a cluster all its stages."""

    here: "_Replica | None" = None

    def __init__(self, factory: BuilderFactory, options: Options, factory_folder: Path, builders_folder: Path) -> None:
        skip_checksums = options.skip_checksums or options.register_checksums
        self.options = dataclasses.replace(options, register_checksums=False, skip_checksums=skip_checksums)
        environment.prepare_process(self.options)
        self.factory = factory
        self.builder = factory.builder(self.options, _ignore)
        factory.scratch = factory_folder
        tfds_builders.place(self.builder, local_data_dir(options.data_dir), builders_folder)
        self._splits = self._find_splits()
        self._opened: dict[str, object] = {}

    def plan(self, split: str | None, stages: StageRunner) -> Tasks | None:
        if split is None:
            self._find_splits().finish(stages, {})  # A graph can be finished only once.
        if split not in self._splits.names:
            return None
        if split not in self._opened:
            self._opened.clear()
            gc.collect()  # The last split's data must be gone before this one's is loaded.
            self._opened[split] = self._splits.open(split)
        source = self._opened[split]
        return source.plan(stages) if isinstance(source, Source) else None

    def _find_splits(self) -> Splits:
        return Splits(self.builder, self.options, self.options.splits, 1, _ignore)


@dataclass(frozen=True)
class _Rebuild:
    """Sets the builder up again, as far as one stage. It is the `StageRunner` of that replay."""

    pickled_origin: bytes  # the arguments of `_Replica`
    split: str | None
    stored: dict[str, Any]
    plan: StagePlan
    watch_builder: bool
    expected: object
    capped: bool

    def __call__(self) -> TaskContext:
        replica = _Replica.here = _Replica.here or _Replica(*pickle.loads(self.pickled_origin))
        try:
            tasks = replica.plan(self.split, self)
            tasks = tasks if self.plan.encodes else None
        except _Found as found:
            tasks = found.tasks
        if tasks is not None:
            context = _context(tasks, self.plan, replica.factory, replica.builder, replica.options, self.watch_builder)
            if _fingerprint(context) == self.expected:
                return context
        raise RunHere("its inputs or features come out differently each time that the builder is set up")

    def spill(self, name: str, tasks: Tasks, *, grouped: bool, shared: bool = False) -> Spill:
        if name not in self.stored:
            raise _Found(tasks if name == self.plan.name else None)
        spill: Spill = self.stored[name]
        return spill

    def spool(self, name: str, items: Iterable[Any]) -> Sequence[Any]:
        spool: Spool = self.stored[name]
        return spool


def _ignore(event: object) -> None:
    pass
