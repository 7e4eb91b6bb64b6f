"""One dataset, from its factory to its published version folder."""

import contextlib
import dataclasses
import functools
import gc
import itertools
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from shardwriter.builders import construct
from shardwriter.builders.splits import Splits, loop_qualifies, require_runnable
from shardwriter.changes.choice import Plan, Policy, Request, Standing, Survey, Verdict, choose
from shardwriter.changes.dependencies import Prober
from shardwriter.changes.digest import digest_values
from shardwriter.changes.downloads import digest_unchecked, download_dependencies, served_state
from shardwriter.changes.explanation import explain, refusal
from shardwriter.changes.modules import ModuleObserver
from shardwriter.changes.observations import Observations
from shardwriter.changes.observer import Observer, Scope, as_prefixes, stop_observing
from shardwriter.changes.published import Published, read_published, recipe_name
from shardwriter.changes.survey import Surveyor
from shardwriter.compat import tfds_builders
from shardwriter.engine.clock import CHECKING, GENERATOR, SETTING_UP, Clock
from shardwriter.engine.context import BuildContext
from shardwriter.engine.factory import BuilderFactory
from shardwriter.engine.faults import blame
from shardwriter.engine.signals import NotPublished, Shortcut
from shardwriter.engine.skips import Skips
from shardwriter.engine.source import DROPPED_INPUTS
from shardwriter.engine.work import Work
from shardwriter.errors import BuildError, DamageError, UsageError
from shardwriter.events import Message, Report, Working
from shardwriter.format import checksums
from shardwriter.format.input_list import Input
from shardwriter.format.recipe import Dependency
from shardwriter.options import Options, download_dir_of, local_data_dir
from shardwriter.preparation import guard
from shardwriter.preparation.dry_run import foresee
from shardwriter.preparation.environment import seldom_collecting
from shardwriter.preparation.failure import explaining_failure
from shardwriter.preparation.held_back import Finished, hold_back, take_held_back
from shardwriter.preparation.kept_splits import KeptSplits
from shardwriter.preparation.publishing import is_same, prune_kept, publish, stage_metadata
from shardwriter.preparation.recipe import RecipeWriter, declare, digest_settings
from shardwriter.preparation.sample_check import sample_doubt
from shardwriter.preparation.splits_in_turn import build_splits
from shardwriter.preparation.stage_runner import SplitStageRunner
from shardwriter.result import Result, SplitResult
from shardwriter.runtime.budget import Budget
from shardwriter.runtime.child import kill_all
from shardwriter.runtime.dask.executor import Cluster
from shardwriter.runtime.dask.lease import revoke_leases
from shardwriter.runtime.pool import Pool
from shardwriter.storage.backends import open_store, storage_at
from shardwriter.storage.input_files import file_at, input_files
from shardwriter.storage.kept import kept_builds


class DatasetBuild:
    def __init__(
        self,
        factory: BuilderFactory,
        options: Options,
        budget: Budget,
        clock: Clock,
        report: Report,
        shortcuts: Shortcut,
    ) -> None:
        self._factory = factory
        self._options = options
        self._budget = budget
        self._clock = clock
        self._report = report
        self._shortcuts = shortcuts
        self._started_ns = time.time_ns()
        self._surveys: dict[str | None, Survey] = {}  # by build, since a plan is made again once the lock is held
        # A builder's module or `_info` may read files too, before it is known which folders are ours.
        self._modules = ModuleObserver() if factory.runs_users_code else None
        observer = Observer(Scope(self._started_ns))
        if factory.runs_users_code:
            observer.start()
        with seldom_collecting():
            self.builder = factory.builder(options, report)
        stop_observing()
        # An older TFDS lists the dataset's own folder as it makes a builder.
        own = as_prefixes([Path(local_data_dir(options.data_dir), self.builder.name)])
        used = [each for each in observer.take() if not f"{each[1]}/".startswith(own)]
        self._used_early = [*used, *factory.files_named_in_code(self.builder)]
        self._store = open_store(str(options.data_dir), self.builder.info.full_name, options.work_dir)

    def run(self) -> Result:
        builder, options, store = self.builder, self._options, self._store
        if options.download_only and not options.dry_run:
            self._require_buildable()
            _require_known(options.splits, self._open_splits().names)
            return self._result("downloaded", None)
        declared = declare(self._factory, builder, options, self._own_folders())
        if options.dry_run:
            return self._dry_run(declared)
        with contextlib.ExitStack() as stack:
            # A dataset that is complete needs no lock, and so no right to write.
            old, survey, plan = self._plan(declared) if store.is_idle() else (None, None, Plan(Verdict.BUILD))
            if plan.verdict is Verdict.BUILD or self._keeps_too_many():
                stack.enter_context(store.lock(pid=self._budget.caller, wait=options.wait, report=self._report))
                store.recover()
                old, survey, plan = self._plan(declared)
            if plan.verdict is Verdict.LEAVE:
                prune_kept(store, old.build if old else None, options.keep if self._keeps_too_many() else None)
                return self._result("unchanged", old)
            assert survey
            for message in explain(plan, survey, store.folder):
                self._report(message)
            self._require_buildable()
            is_guarded = guard.is_guarded(old, digest_settings(self._factory, builder, options, declared), options)
            build = self._context(declared, old, is_guarded)
            with explaining_failure(build), self._working(build):
                finished = take_held_back(build, old) or self._build(build, plan, old)
                with self._clock.stage("publishing"):
                    published, has_changed = finished.dataset, self._publish(build, old, finished, is_guarded)
        stop_observing()
        # The hook is for reading the dataset, which TFDS can't do in every object store.
        if has_changed and not store.place.remote:
            tfds_builders.place(builder, str(options.data_dir), store.folder)
            builder.info.update_data_dir(builder.data_dir)
            tfds_builders.after_publishing(builder)
        return dataclasses.replace(
            self._result("built" if has_changed else "unchanged", published),
            dropped_inputs=build.counters.pop(DROPPED_INPUTS, 0),
            duplicates=build.duplicates,
            counters=dict(sorted(build.counters.items())),
            cluster_threads=build.cluster.max_threads if build.cluster else 0,
            reused_inputs=build.reused_inputs,
            encoded_inputs=build.encoded_inputs,
            loop_qualifies=GENERATOR in self._clock.seconds and loop_qualifies(self.builder, self._options),
        )

    def _keeps_too_many(self) -> bool:
        return self._options.keep is not None and len(kept_builds(self._store.place)) > self._options.keep

    def _dry_run(self, declared: list[Dependency]) -> Result:
        old, survey, plan = self._plan(declared)
        if plan.verdict is Verdict.BUILD:
            self._require_buildable()
            self._factory.require_no_open_question()
        found = foresee(self._store, old, survey, plan, self._options, self._inputs(), Prober(self._own_folders()))
        return dataclasses.replace(
            self._result("would build" if found.would_build else "unchanged", old), dry_run=found
        )

    def _inputs(self) -> Iterable[Input] | None:
        ours = self._own_folders()
        listed = self._factory.list_inputs(self.builder, self._options, ours)
        watched = (file for place in self._options.watch or () for file in _files_at(place, ours))
        return None if listed is None else itertools.chain(listed, watched)

    @property
    def _policy(self) -> Policy:
        if self._options.if_missing:
            return Policy.NEVER
        return Policy.UNLESS_KNOWN_TO_HOLD if self._options.if_changed else self._factory.default_policy

    def _plan(self, declared: list[Dependency]) -> tuple[Published | None, Survey, Plan]:
        options, store = self._options, self._store
        try:
            old = read_published(store)
        except DamageError as error:
            old, survey = None, Survey(Standing.UNREADABLE, reason=str(error))
        else:
            survey = self._survey(old, declared)
        request = Request(self._policy, options.splits, options.overwrite, options.max_examples_per_split)
        plan = choose(survey, request)
        if refused := refusal(plan, survey, store.folder):
            raise refused
        if Shortcut.REUSE not in self._shortcuts:
            plan = dataclasses.replace(plan, kept=(), reuses=False)
        return old, survey, plan

    def _survey(self, old: Published | None, declared: list[Dependency]) -> Survey:
        factory, options = self._factory, self._options
        if old is None or (options.overwrite and not options.splits):
            return Survey(Standing.ABSENT)
        if old.file_format != self.builder.info.file_format.value:
            raise BuildError(
                f"{self._store.folder} holds {old.file_format} files, not {self.builder.info.file_format.value}. Pass "
                f"--file-format {old.file_format} to keep them, --overwrite (for all splits) to replace them, or "
                "another --data-dir."
            )

        def doubt(published: Published) -> str | None:
            if options.skip_sample_check or not factory.runs_users_code:
                return None
            return sample_doubt(factory, self._store, published, options, self._budget)

        if old.build not in self._surveys or old.damage:
            asks_server = functools.partial(served_state, options.download_config) if options.if_changed else None
            is_all_declared = options.watch is not None or not factory.runs_users_code
            surveyor = Surveyor(
                declared, self._policy, Prober(self._own_folders(), asks_server), is_all_declared, doubt
            )
            with self._clock.stage(CHECKING):
                self._surveys[old.build] = survey = surveyor.survey(old)
            if survey.standing in (Standing.CURRENT, Standing.FOREIGN):
                _require_known(options.splits, [*survey.splits, *survey.missing])
        return self._surveys[old.build]

    def _context(self, declared: list[Dependency], old: Published | None, is_guarded: bool) -> BuildContext:
        factory, options, store = self._factory, self._options, self._store
        downloads = download_dir_of(options)
        dataset = None if store.place.remote else Path(str(options.data_dir), self.builder.info.full_name)
        ignored = as_prefixes([store.scratch, store.staged, downloads, options.extract_dir, dataset])
        manual = as_prefixes([downloads / "manual"])
        scope = Scope(self._started_ns, self._own_folders(), ignored, manual, looks_at_remote_files=options.if_changed)
        digested = factory.digested_folders(self.builder, options)
        is_there_already = old and not (old.damage or options.overwrite)
        is_read = store.place.remote and (
            options.check or (is_guarded and guard.has_classes(guard.published_features(store)))
        )
        return BuildContext(
            factory,
            self.builder,
            options,
            self._budget,
            store,
            Work(store, declared, self._digest_inputs, self._report),
            self._clock,
            self._report,
            Skips(options.skip_bad, digest_values(declared)),
            Observations(scope, digested, store.scratch, self._modules),
            shortcuts=self._shortcuts,
            published_files={digest: name for name, digest in old.digests.items()} if old and is_there_already else {},
            published_build=old.build if old else None,
            holds_shards=bool(is_read),
        )

    def _require_buildable(self) -> None:
        construct.require_buildable(self.builder)
        require_runnable(self.builder)

    def _digest_inputs(self, leave_out: Collection[str]) -> str | None:
        return self._factory.digest_inputs(self.builder, self._options, {*leave_out, *self._own_folders()})

    def _own_folders(self) -> set[str]:
        """Any of them may lie inside the input's folder."""
        options = self._options
        data_dirs = options.data_dir, local_data_dir(options.data_dir)
        ours = [*data_dirs, *(f"{each}/{self.builder.name}" for each in data_dirs), download_dir_of(options)]
        return {str(folder) for folder in [*ours, options.extract_dir, self._store.scratch, options.work_dir] if folder}

    def _open_splits(self, *, asks_servers: bool = False) -> Splits:
        options = self._options
        with self._clock.stage(SETTING_UP), seldom_collecting():
            try:
                return Splits(
                    self.builder, options, options.splits, self._budget.workers, self._report, asks_servers=asks_servers
                )
            except (Exception, SystemExit) as error:
                raise blame(error, "Setting the builder up") from None

    @contextlib.contextmanager
    def _working(self, build: BuildContext) -> Iterator[None]:
        options, store = self._options, self._store
        revoke_leases(store.scratch)
        build.work.open(options.resume, build.observations)
        build.observations.open(self._used_early)
        self._report(Working((store.scratch,)))
        if options.scheduler:
            inputs = [folder for folder in (options.manual_dir, options.download_dir) if folder and folder.exists()]
            with self._clock.stage("reaching the cluster"):
                build.cluster = Cluster(options.scheduler, store.scratch, store.staged, inputs, self._report)
        try:
            yield
        finally:
            kill_all(build.kept_workers)
            if build.cluster:
                build.cluster.close()

    def _build(self, build: BuildContext, plan: Plan, old: Published | None) -> Finished:
        builder, options, store = self.builder, self._options, self._store
        self._factory.scratch = build.work.factory_folder
        self._factory.executor = lambda setup: Pool(
            setup, build.budget, store.scratch, options.task_timeout, build.report, build.kept_workers
        )
        tfds_builders.place(builder, local_data_dir(options.data_dir), build.work.builders_folder)
        splits = self._open_splits(asks_servers=options.if_changed or options.overwrite or old is not None)
        build.work.downloads = digest_unchecked(splits.manager.obtained())
        _require_known(options.splits, splits.names)
        kept_splits = KeptSplits(store, old, plan.kept, builder.info) if old and plan.kept else None
        gc.freeze()  # What is loaded by now stays, so collections need not walk it.
        build.observations.record()
        shared: dict[str, Any] = {}
        builds = build_splits(build, splits, plan, old, shared)
        with self._clock.stage("publishing"):
            splits.finish(SplitStageRunner(build, None, shared), build.counters)
            if build.cluster:
                build.cluster.close()  # No straggler may add a file to what is published.
            build.observations.record()
            stop_observing()
            downloads = splits.manager.obtained()
            build.observations.add(download_dependencies(builder, downloads))
            recipe = RecipeWriter(
                build, {name: each.sources for name, each in builds.items()}, old.recipe if old else None, plan.kept
            )
            recipe.require_reuse_was_safe()
            builder.info.download_size = splits.manager.downloaded_size
            is_capped = self._factory.has_unread_inputs or any(each.reached_cap for each in builds.values())
            cap = options.max_examples_per_split if is_capped else None
            if kept_splits and old and old.manifest:
                cap = cap or old.manifest.max_examples_per_split
            new = stage_metadata(
                build, kept_splits, splits.names, {name: each.written for name, each in builds.items()}, cap
            )
            # The recipe goes first, so that no published dataset is ever without its own.
            name = recipe_name(new.splits.values(), new.digests)
            return Finished(new, recipe.write(name, bool(downloads), self._inputs()))

    def _publish(self, build: BuildContext, old: Published | None, finished: Finished, is_guarded: bool) -> bool:
        """Publish the new build. Return True if a reader would see a change."""
        store, new, check = self._store, finished.dataset, self._options.check
        stop_observing()
        has_changed = not is_same(build, old, new)
        if has_changed and (is_guarded or check):
            (store.staged / checksums.NAME).write_text(checksums.format_checksums(new.digests), encoding="utf-8")
            try:
                if is_guarded and old:
                    guard.require_like_last_build(store, old, new)
                if check:
                    guard.run_check(check, store.staged)
            except NotPublished:
                hold_back(build, finished)
                raise
        # An earlier release left files in the folder that name the inputs, and those should go.
        if has_changed or not old or old.digests.keys() != new.digests.keys():
            publish(build, new)
        else:
            store.discard_work()
            prune_kept(store, new.build, self._options.keep)
        store.prune_private(finished.private_files)
        return has_changed

    def _result(self, status: Any, published: Published | None) -> Result:
        name, _, version = self.builder.info.full_name.rpartition("/")
        built = published.manifest if published else None
        if built and built.has_partial_splits:
            text = f"This dataset is {built.shortfall}. tfds.load cannot tell, and will take it for the whole one."
            self._report(Message(text, warning=True))
        return Result(
            name=f"{name}:{version}",
            path=self._store.folder,
            data_dir=str(self._options.data_dir),
            status=status,
            file_format=self.builder.info.file_format.value,
            splits={
                name: SplitResult(examples=split.examples, bytes=split.bytes, shards=len(split.shards))
                for name, split in (published.splits if published else {}).items()
            },
            partial=built.shortfall if built else None,
            skipped=built.skipped if built else 0,
            build=published.build if published else None,
            seconds_by_stage=dict(self._clock.seconds),
        )


def _files_at(place: str, ours: Collection[str]) -> Iterable[Input]:
    return [file] if (file := file_at(place)) else input_files(place, ours) if storage_at(place).is_dir() else ()


def _require_known(asked: Iterable[str], names: Sequence[str]) -> None:
    for name in asked:
        if name not in names:
            raise UsageError(f"There is no split {name!r}. The splits are {', '.join(names)}.")
