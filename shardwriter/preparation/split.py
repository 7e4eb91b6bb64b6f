"""One split, from the builder's examples to sealed shards."""

import functools
import itertools
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from shardwriter.builders.splits import Splits
from shardwriter.changes import samples
from shardwriter.changes.digest import digest_values
from shardwriter.changes.observations import ModuleEdited
from shardwriter.changes.published import Published
from shardwriter.compat import tfds_builders
from shardwriter.engine import builder_state, keys
from shardwriter.engine.checkpoints import StageJournal
from shardwriter.engine.clock import ENCODING, SETTING_UP, SORTING
from shardwriter.engine.context import BuildContext
from shardwriter.engine.faults import blame
from shardwriter.engine.generator_stage import GeneratorStage
from shardwriter.engine.last_build import LastBuild
from shardwriter.engine.signals import Restart, RunCoarser, RunSerially, Shortcut
from shardwriter.engine.sort_stage import WrittenSplit, shards_on_disk, write_split
from shardwriter.engine.source import Pair, Source, Tasks
from shardwriter.engine.work import BATCHES, TASKS
from shardwriter.errors import BuildError, DamageError, ShardwriterError
from shardwriter.events import Message
from shardwriter.format.recipe import Kind
from shardwriter.format.references import StaleReference
from shardwriter.preparation.environment import seldom_collecting
from shardwriter.preparation.recipe import SplitSources
from shardwriter.preparation.reusable_build import open_last_build
from shardwriter.preparation.stage_runner import SplitStageRunner
from shardwriter.sort.orders import Order

_NEEDS_COARSER = "needs-coarser-tasks"  # so that a resumed run does not find that out again


@dataclass(frozen=True)
class BuiltSplit:
    written: WrittenSplit
    sources: SplitSources
    reached_cap: bool


class SplitBuild:
    """Builds one split.

    `shared` holds the stages that several splits use. `old` is the build that records may be copied from.
    """

    def __init__(self, build: BuildContext, name: str, shared: dict[str, Any], old: Published | None) -> None:
        self._build = build
        self._name = name
        self._old = old if old and name in old.splits and name not in old.damage else None
        self._stages = SplitStageRunner(build, name, shared)
        self._shuffled = not build.builder.info.disable_shuffling
        self._cap = build.options.max_examples_per_split
        self._shard_records: list[int] | None = None
        self._counts_framing = False
        self._reached_cap = False
        self._sources = SplitSources()
        self._last_build: LastBuild | None = None

    def run(self, splits: Splits) -> BuiltSplit:
        build = self._build
        try:
            with build.clock.stage(ENCODING):
                stage, describe = self._store_examples(splits)
            with build.clock.stage(SORTING):
                written = write_split(
                    build,
                    self._name,
                    stage,
                    self._order,
                    describe,
                    self._shard_records,
                    self._stages.release,
                    counts_framing=self._counts_framing,
                    last_build=self._last_build,
                )
            shutil.rmtree(build.work.path_for(self._name, "last"), ignore_errors=True)
            return BuiltSplit(written, self._sources, self._reached_cap)
        except StaleReference as error:
            if self._stages.opened:
                self._stages.opened[-1].clear()
            if not build.references:
                raise BuildError(f"{self._name}: {error}. Run this again once it is whole and at rest.") from None
            raise Restart(f"{self._name}: starting over, since {error}.", Shortcut.REFERENCES) from None
        except DamageError as error:
            if not self._stages.opened:
                raise
            for stage in self._stages.opened:
                stage.invalidate()
            raise Restart(f"{self._name}: stored work is checked and repaired, since {error}.") from None
        except ModuleEdited as error:
            build.store.discard_work()
            raise Restart(f"Starting over, since {error}.") from None
        except Restart:
            raise
        except (Exception, SystemExit) as error:
            blamed = blame(error, "The builder")
            if isinstance(blamed, ShardwriterError):
                blamed.args = (f"{self._name}: {blamed}",)
            raise blamed from None

    def _store_examples(self, splits: Splits) -> tuple[StageJournal, Callable[[int], str]]:
        """The stage, and how an error names one of its tasks."""
        build = self._build
        with build.clock.stage(SETTING_UP), seldom_collecting():
            source = splits.open(self._name)
        state = splits.watch_carried_state()
        stored = self._run_source(source)
        carried = state.changed() if state else None
        self._sources.recipe.carried_state = carried or (min(self._sources.caches, default=None) if state else None)
        return stored

    def _run_source(self, source: Source | Iterable[Pair]) -> tuple[StageJournal, Callable[[int], str]]:
        build = self._build
        if isinstance(source, Source) and not (self._cap and (serial := source.serially()) is not None):
            try:
                return self._run_tasks(source)
            except RunSerially as reason:
                build.report(Message(f"{self._name}: the loop runs on one core, since {reason}."))
                for stage in self._stages.opened:
                    stage.clear()
                    build.skips.forget(stage.name)
                serial = source.serially()
        pairs = serial if isinstance(source, Source) else source
        assert pairs is not None
        return self._run_generator(pairs)

    def _run_generator(self, pairs: Iterable[Pair]) -> tuple[StageJournal, Callable[[int], str]]:
        if self._old:
            self._build.report(Message(f"{self._name}: a plain generator has no tasks to reuse, so it runs in full."))
        stage, order = self._stage(BATCHES), self._order
        pairs = pairs if self._cap is None else itertools.islice(pairs, self._cap)
        generator = GeneratorStage(self._build, self._name, stage, order, pairs)
        generator.run()
        self._reached_cap = generator.count == self._cap
        self._sources.recipe.samples = [
            each for first in itertools.islice(stage.in_order(), 1) for each in first.samples
        ]
        return stage, generator.describe

    def _run_tasks(self, source: Source) -> tuple[StageJournal, Callable[[int], str]]:
        build, are_shards = self._build, source.cuts_own_shards
        self._shuffled = self._shuffled and not are_shards
        self._counts_framing = source.counts_framing
        with build.clock.stage(SETTING_UP):
            tasks = source.plan(self._stages)
        is_grouped, coarser = bool(self._stages.opened), tasks.coarser()
        was_refuted = build.work.factory_folder / _NEEDS_COARSER
        recipe = self._old.recipe.header.splits.get(self._name) if self._old and self._old.recipe else None
        if coarser and not was_refuted.exists() and not (recipe and recipe.shared == self._shared_digest(coarser)):
            try:
                return self._run_stage(source, tasks, is_grouped)
            except RunCoarser:
                was_refuted.touch()
                build.skips.forget((stage := self._stages.opened.pop()).name)
                stage.clear()
        return self._run_stage(source, coarser or tasks, is_grouped)

    def _run_stage(self, source: Source, tasks: Tasks, is_grouped: bool) -> tuple[StageJournal, Callable[[int], str]]:
        build, are_shards = self._build, source.cuts_own_shards
        stage = self._stage(TASKS)
        shared = self._shared_digest(tasks)
        last_build = open_last_build(build, self._old, self._name, shared) if self._old and shared else None
        if self._old and not shared:
            build.report(Message(f"{self._name}: every input is run, since it can't be told what they depend on."))
        self._last_build = last_build
        plan = self._stages.plan(
            stage,
            self._order,
            by_position=are_shards,
            keeps_lengths=are_shards,
            logs_tasks=shared is not None,
            references=build.references,
            key_field=build.factory.key_field,
        )
        label, watch = f"{self._name}: encoding", source.may_change_builder
        yielded = self._stages.run(stage, label, tasks, plan, watch_builder=watch, last_build=last_build)
        source.finish()
        self._reached_cap = self._cap is not None and yielded >= self._cap
        self._sources.stages, self._sources.recipe.shared = list(self._stages.opened), shared
        self._sum_up(stage, tasks, samples.spread(len(tasks)) if not is_grouped else [], are_shards)
        return stage, tasks.describe

    def _sum_up(self, stage: StageJournal, tasks: Tasks, sampled: list[int], are_shards: bool) -> None:
        digests: dict[int, str] = {}
        lengths: list[int] = []
        reused = 0
        for checkpoint in stage.in_order():
            digests |= {task: digest for task, digest in checkpoint.samples if task in sampled}
            lengths += checkpoint.lengths
            reused += checkpoint.reused
            self._sources.caches.update(checkpoint.caches)
            self._build.encoded_inputs += tasks.count_inputs(checkpoint.start, checkpoint.stop) - checkpoint.reused
        self._build.reused_inputs += reused
        if self._cap is None:
            self._shard_records = [0, *itertools.accumulate(lengths)] if are_shards else None
            self._sources.recipe.samples = [(task, digests[task]) for task in sampled if task in digests]

    def _shared_digest(self, tasks: Tasks) -> str | None:
        """Return a digest of all that decides a task's records, but for its own input."""
        build = self._build
        if self._cap is not None or build.has_run_tasks_here:
            return None
        if (identity := tasks.shared_identity()) is None:
            return None
        code = [each for each in build.work.declared if each[0] not in (Kind.INPUTS, Kind.OPTIONS)]
        return digest_values(code, self._made_with, identity)

    @property
    def _order(self) -> Order:
        sorts_any_key = not self._build.factory.keeps_input_order and tfds_builders.sorts_unshuffled_by_any_key()
        return keys.order_of(self._name, self._shuffled, sorts_any_key=sorts_any_key)

    @functools.cached_property
    def _made_with(self) -> str:
        build, info = self._build, self._build.builder.info
        features = builder_state.saved_features(info, build.store.scratch)
        return digest_values(features, self._shuffled, info.file_format.value, build.options.check_images)

    def _stage(self, kind: str) -> StageJournal:
        build = self._build
        stage = build.work.stage(
            self._name, kind, self._made_with, functools.partial(shards_on_disk, build, self._name)
        )
        self._stages.opened.append(stage)
        return stage
