"""Before a dataset is called unchanged: set its builder up in a throwaway worker, and run a sample of each split."""

import dataclasses
import functools
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensorflow_datasets import features as tfds_features

from shardwriter.builders.splits import Splits
from shardwriter.changes import samples
from shardwriter.changes.observer import Scope
from shardwriter.changes.published import Published
from shardwriter.changes.randomness import global_states, restore_globals, saved_globals
from shardwriter.changes.samples import RecordSample
from shardwriter.codec.encoder import Encoder
from shardwriter.compat import tfds_builders
from shardwriter.engine.factory import BuilderFactory
from shardwriter.engine.source import Source, Tasks
from shardwriter.engine.spool import Spool
from shardwriter.engine.task_run import StagePlan, TaskContext
from shardwriter.engine.task_samples import fill_sample, rerun_samples
from shardwriter.options import Options, local_data_dir
from shardwriter.runtime.budget import Budget
from shardwriter.runtime.executor import HEARTBEAT, Inline, Job, Lost, Setup, Worker
from shardwriter.runtime.pool import Pool
from shardwriter.sort.orders import NumberOrder
from shardwriter.sort.spill import Spill
from shardwriter.storage.store import Store


class _CannotCheck(BaseException):
    """Ends the check of a sample. Not an Exception, so that the builder's own handlers let it through."""


def sample_doubt(factory: BuilderFactory, store: Store, old: Published, options: Options, budget: Budget) -> str | None:
    """Why the sample does not show that the stored dataset still holds. None if it does."""
    with tempfile.TemporaryDirectory() as scratch:
        check = _Check(factory, store, old, options, saved_globals())
        jobs, answers = [Job(_run_check, (Path(scratch),), lambda _: "the sample")], []
        pool = Pool(Setup(check, runs_users_code=True), budget, Path(scratch), options.task_timeout, _ignore)
        pool.run(lambda: jobs.pop() if jobs else None, lambda _, answer: answers.append(answer))
    return _cannot_check(answers[0].error) if isinstance(answers[0], Lost) else answers[0]


def _cannot_check(reason: object) -> str:
    return f"no sample of it could be checked ({str(reason).rstrip('.')}). --skip-sample-check would trust it without"


def _run_check(worker: Worker, folder: Path) -> str | None:
    try:
        split = worker.context.differing_split(worker, folder)
    except (_CannotCheck, Exception, SystemExit) as reason:
        return _cannot_check(reason)
    return split and f"a sample of {split} now gives other examples, though no code or file is seen to have changed"


@dataclass
class _Check:
    factory: BuilderFactory
    store: Store
    old: Published
    options: Options
    random_state: Any

    def differing_split(self, worker: Worker, folder: Path) -> str | None:
        assert self.old.recipe
        restore_globals(self.random_state)
        builder = self._builder(folder)
        splits = Splits(builder, self.options, list(self.old.splits), 1, _ignore, may_download=False)
        for split in filter(self.old.splits.__contains__, splits.names):
            worker.flags[HEARTBEAT] += 1
            recipe = self.old.recipe.header.splits[split]
            stored, source = dict(recipe.samples), splits.open(split)
            if samples.GENERATOR in stored:
                pairs = (source.serially() or ()) if isinstance(source, Source) else source
                encoder = functools.cache(
                    lambda: Encoder(builder.info.features, check_images=self.options.check_images)
                )
                digests: list[str | None] = [
                    fill_sample(RecordSample.as_long_as(stored[samples.GENERATOR]), pairs, encoder)
                ]
            elif stored and isinstance(source, Source):
                digests = self._run_tasks(worker, builder, split, source.plan(_FirstStage(folder)), list(stored))
            else:
                raise _CannotCheck(f"no part of {split} can be run alone")
            if digests != list(stored.values())[: len(digests)]:
                return split
            if recipe.carried_state:  # Later splits depend on all of this one having run.
                break
        return None

    def _builder(self, folder: Path) -> Any:
        self.factory = self.factory.with_features(self._stored_features(folder / "features")) or self.factory
        self.options = dataclasses.replace(self.options, register_checksums=False, scheduler=None)
        builder = self.factory.builder(self.options, _ignore)
        self.factory.scratch, self.factory.executor = folder, lambda setup: Inline(setup.inherited)
        (folder / "builder").mkdir()
        tfds_builders.place(builder, local_data_dir(self.options.data_dir), folder / "builder")
        return builder

    def _stored_features(self, folder: Path) -> Any:
        if type(self.factory).with_features is BuilderFactory.with_features:
            return None
        folder.mkdir()
        for name, content in self.old.feature_files(self.store).items():
            (folder / name).write_bytes(content)
        return tfds_features.FeatureConnector.from_config(str(folder))

    def _run_tasks(
        self, worker: Worker, builder: Any, split: str, tasks: Tasks, numbers: list[int]
    ) -> list[str | None]:
        plan = StagePlan(split, self.factory.scratch, NumberOrder(), Scope(0), global_states())
        context = TaskContext(tasks, plan, self.factory, builder, self.options, lambda: None)
        return rerun_samples(Worker(context, worker.flags), numbers, samples.ENOUGH_SECONDS / len(self.old.splits))


@dataclass
class _FirstStage:
    """A `StageRunner` for a source whose tasks come straight from its inputs."""

    folder: Path
    capped = False

    def spill(self, name: str, tasks: Tasks, *, grouped: bool, shared: bool = False) -> Spill:
        raise _CannotCheck("its pipeline groups its inputs, so no part of it can be run alone")

    def spool(self, name: str, items: Iterable[Any]) -> Sequence[Any]:
        return Spool.write(Path(tempfile.mkdtemp(dir=self.folder), "items"), items)


def _ignore(event: object) -> None:
    pass
