"""Making the published build of a split ready to be copied from."""

import shutil
from pathlib import Path

from shardwriter.changes.published import Published
from shardwriter.engine.context import BuildContext
from shardwriter.engine.last_build import LastBuild
from shardwriter.errors import DamageError
from shardwriter.events import Message
from shardwriter.format import checksums
from shardwriter.format.index import index_name
from shardwriter.preparation.recipe import task_log_name
from shardwriter.storage.fetching import fetch_published

_FETCH_BYTES = 8 << 20


def open_last_build(build: BuildContext, old: Published, split: str, shared: str) -> LastBuild | None:
    """Open the published split, if its records may be copied.

    `shared` is the digest of all that this build's tasks have in common.
    """
    recipe = old.recipe and old.recipe.header.splits.get(split)
    try:
        if not (recipe and recipe.task_log) or old.file_format == "parquet":
            raise DamageError("it left no log of its inputs")
        if recipe.shared != shared:
            raise DamageError("the features, the settings or a value that all inputs use have changed")
        with build.clock.stage("opening the last build"):
            return _open(build, old, split, recipe.task_log)
    except (DamageError, FileNotFoundError) as error:
        build.report(Message(f"{split}: every input is run, since the last build can't be copied from: {error}."))
        return None


def _open(build: BuildContext, old: Published, split: str, task_log: str) -> LastBuild:
    folder = build.work.path_for(split, "last")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    with (build.store.private / task_log).open() as stored, (folder / "tasks").open("wb") as copy:
        shutil.copyfileobj(stored, copy, _FETCH_BYTES)
    if task_log_name(folder / "tasks") != task_log:
        raise DamageError("its task log is damaged")
    index = _local_files(build, [index_name(split)], folder)[0] if old.file_format == "tfrecord" else None
    if index and checksums.sha256_of(index) != old.digests.get(index.name):
        raise DamageError(f"its {index.name} is damaged")
    info, is_remote = old.splits[split], build.store.place.remote
    # Shards can be left alone only if phase 1 needs no record's content.
    may_wait = index is not None and build.references and not build.factory.key_field
    refers_to_all = may_wait and (is_remote or build.builder.info.disable_shuffling)
    waits = refers_to_all and is_remote
    shards = [folder / name for name in info.shards] if waits else _local_files(build, list(info.shards), folder)
    elsewhere = build.store.published() if waits else None
    last = LastBuild(folder, folder / "tasks", shards, info.lengths, index, old.build, refers_to_all, elsewhere)
    last.make_tables()
    return last


def _local_files(build: BuildContext, names: list[str], folder: Path) -> list[Path]:
    if isinstance(build.store.folder, Path):
        return [build.store.folder / name for name in names]
    fetch_published(build.store, names, folder)
    return [folder / name for name in names]
