"""What a build is made from: what it declares before it starts, and the recipe that it leaves when it ends."""

import itertools
import json
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from shardwriter.changes.digest import digest_values
from shardwriter.changes.files import ABSENT, is_within, place_state
from shardwriter.changes.survey import PYTHON
from shardwriter.engine.checkpoints import StageJournal
from shardwriter.engine.context import BuildContext
from shardwriter.engine.factory import BuilderFactory
from shardwriter.engine.job_log import JobLog, read_log
from shardwriter.engine.signals import Restart, Shortcut
from shardwriter.format import checksums, manifest
from shardwriter.format.input_list import Input, write_input_list
from shardwriter.format.recipe import Dependency, Kind, Recipe, SplitRecipe, StoredRecipe, write_recipe
from shardwriter.format.task_log import write_task_log
from shardwriter.options import Options
from shardwriter.sort.later_repeats import as_first
from shardwriter.storage.input_files import input_files

_FILES = (Kind.FILE, Kind.PLACE, Kind.NAMED, Kind.DOWNLOAD)
_MAX_REMEMBERED = 100_000


@dataclass
class SplitSources:
    """What a split's build leaves for the recipe."""

    recipe: SplitRecipe = field(default_factory=SplitRecipe)
    stages: list[StageJournal] = field(default_factory=list)  # those of tasks, the split's own last
    caches: set[str] = field(default_factory=set)  # the user's variables that its workers filled for themselves


def declare(factory: BuilderFactory, builder: Any, options: Options, ours: Collection[str]) -> list[Dependency]:
    settings = options.num_shards, options.max_shard_size_mb, options.check_images, options.ignore_duplicates
    return [
        *factory.declared_code(builder),
        (Kind.CONFIG, "", factory.digest_config(builder)),
        (Kind.OPTIONS, "", digest_values(settings)),
        (Kind.INPUTS, "", factory.digest_inputs(builder, options, ours)),
        *((Kind.WATCHED, place, place_state(place, ours)) for place in options.watch or ()),
    ]


def digest_settings(factory: BuilderFactory, builder: Any, options: Options, declared: list[Dependency]) -> str:
    chosen = [each for each in declared if each[0] == Kind.OPTIONS], options.max_examples_per_split
    return digest_values(factory.digest_code_alone(builder, declared), chosen)


class RecipeWriter:
    """Writes down what a build was made from. `kept` are the splits that come from the build whose recipe is `old`."""

    def __init__(
        self, build: BuildContext, built: dict[str, SplitSources], old: StoredRecipe | None, kept: Collection[str]
    ) -> None:
        self._build = build
        self._built = built
        self._kept = kept
        self._old = old if kept or build.reused_inputs else None  # What did not run was not seen to read anything.
        self._stages = [stage for sources in built.values() for stage in sources.stages]
        self._named = _PathSet(name for log in self._logs() for _, name, _ in log.named)
        self._unnamed_inputs = self._digest_unnamed_inputs()

    def require_reuse_was_safe(self) -> None:
        """Which manual files no input names is known only once every split has listed its inputs."""
        if self._build.reused_inputs and self._old and self._old.header.unnamed_inputs != self._unnamed_inputs:
            self._build.store.discard_work()
            raise Restart("Every input is run, since a manual file has changed that no input names.", Shortcut.REUSE)

    def write(self, name: str, has_downloads: bool, inputs: Iterable[Input] | None) -> set[str]:
        """Put the recipe, the task logs and the list of skipped inputs beside the dataset. Returns their names."""
        build, old = self._build, self._old
        splits = {split: old.header.splits[split] for split in self._kept} if old else {}
        for split, sources in self._built.items():
            splits[split] = sources.recipe
            sources.recipe.task_log = sources.recipe.shared and self._write_task_log(sources.stages[-1])
        saw_files = has_downloads or self._saw_files() or bool(old and old.header.saw_files)
        settings = digest_settings(build.factory, build.builder, build.options, build.work.declared)
        recipe = Recipe(build.work.declared, splits, PYTHON, saw_files, self._unnamed_inputs, settings)
        if inputs is not None:
            write_input_list(path := build.store.scratch / "inputs", inputs)
            recipe.input_list = f"shardwriter.{checksums.sha256_of(path)[:32]}.inputs"
            build.store.write_private(recipe.input_list, path)
        write_recipe(path := build.store.scratch / name, recipe, _once_each(self._shared()), _once_each(self._others()))
        build.store.write_private(name, path)
        names = {name, *filter(None, [recipe.input_list, *(each.task_log for each in splits.values())])}
        if skipped := build.skips.entries():
            (path := build.store.scratch / manifest.SKIPPED_NAME).write_text(
                "".join(f"{json.dumps(e)}\n" for e in skipped)
            )
            build.store.write_private(path.name, path)
            names.add(path.name)
        return names

    def _logs(self, stages: Iterable[StageJournal] | None = None) -> Iterator[JobLog]:
        return (read_log(stage.folder, each.log) for stage in stages or self._stages for each in stage.in_order())

    def _shared(self) -> Iterator[Dependency]:
        yield from self._build.observations.used_elsewhere()
        yield from filter(self._is_shared, self._build.observations.used_here())
        yield from (each for log in self._logs() for each in log.shared)
        checkpoints = (each for stage in self._stages for each in stage.in_order())
        yield from ((Kind.RANDOM, name, None) for each in checkpoints for name in each.random)
        yield from self._old.shared() if self._old else ()

    def _others(self) -> Iterator[Dependency]:
        observations = self._build.observations
        yield from itertools.filterfalse(self._is_shared, observations.used_here())
        named = (each for log in self._logs() for each in log.named)
        yield from (each for each in named if not f"{each[1]}/".startswith(observations.digested))
        yield from self._old.others() if self._old and self._kept else ()

    def _is_shared(self, used_here: Dependency) -> bool:
        """The build process sets up in every build, and what it learns from a listing reaches tasks as their inputs."""
        kind, name, _ = used_here
        return kind not in (Kind.LISTING, Kind.TESTED) and not is_within(name, self._named)

    def _saw_files(self) -> bool:
        build = self._build
        has_inputs = build.factory.inputs_are_files and (Kind.INPUTS, "", ABSENT) not in build.work.declared
        names_files = any(each.names_files for stage in self._stages for each in stage.in_order())
        used = itertools.chain(build.work.declared, self._shared())
        return has_inputs or names_files or any(kind in _FILES and state != ABSENT for kind, _, state in used)

    def _digest_unnamed_inputs(self) -> str | None:
        """C code may have read them, so all inputs share them."""
        if not any(each.recipe.shared for each in self._built.values()):
            return None
        digest, observations = xxhash.xxh3_128(), self._build.observations
        for folder in observations.digested:
            for file in input_files(folder, observations.scope.ours):
                if not is_within(file.path, self._named):
                    digest.update(ascii(file).encode())
        return digest.hexdigest()

    def _write_task_log(self, stage: StageJournal) -> str | None:
        """Write a split's task log, and return its name.

        None if a task's records may depend on other tasks, through random state or a dict.
        """
        tasks = records = 0
        for checkpoint in stage.in_order():
            if checkpoint.random or not checkpoint.is_logged:
                return None
            if checkpoint.caches and any(read_log(stage.folder, checkpoint.log).cache_entries.values()):
                return None
            tasks, records = checkpoint.stop, records + checkpoint.count
        path = Path(self._build.store.scratch, "task-log")
        parts = (log.part for log in self._logs([stage]) if log.part)
        write_task_log(
            path, tasks, records, (part._replace(ranks=as_first(stage.folder, part.ranks)) for part in parts)
        )
        name = task_log_name(path)
        self._build.store.write_private(name, path)
        return name


def task_log_name(path: Path) -> str:
    return f"shardwriter.{checksums.sha256_of(path)[:32]}.tasks"


class _PathSet:
    """Holds 8 bytes for each of what may be millions."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._hashes = np.sort(np.fromiter(map(hash, paths), np.int64))

    def __contains__(self, path: object) -> bool:
        at = self._hashes.searchsorted(hash(path))
        return bool(at < len(self._hashes) and self._hashes[at] == hash(path))


def _once_each(dependencies: Iterable[Dependency]) -> Iterator[Dependency]:
    """Drop repeated dependencies, as far as a bounded memory tells."""
    seen: set[Dependency] = set()
    for each in dependencies:
        if each not in seen:
            if len(seen) < _MAX_REMEMBERED:
                seen.add(each)
            yield each
