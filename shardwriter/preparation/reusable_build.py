"""Making the published build of a split ready to be copied from."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from shardwriter.changes.published import Published
from shardwriter.engine.context import BuildContext
from shardwriter.engine.last_build import LastBuild
from shardwriter.errors import DamageError
from shardwriter.events import Message
from shardwriter.format import checksums
from shardwriter.format.index import index_name
from shardwriter.preparation.recipe import task_log_name

_FETCHES_AT_ONCE = 4
_FETCH_BYTES = 8 << 20


def open_last_build(build: BuildContext, old: Published, split: str, shared: str) -> LastBuild | None:
    """`shared` is the digest of all that this build's tasks have in common."""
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
    info = old.splits[split]
    last = LastBuild(folder, folder / "tasks", _local_files(build, list(info.shards), folder), info.lengths, index)
    last.make_tables()
    return last


def _local_files(build: BuildContext, names: list[str], folder: Path) -> list[Path]:
    """From a bucket they are fetched whole: the records are shuffled, so each would take a request of its own."""
    if isinstance(build.store.folder, Path):
        return [build.store.folder / name for name in names]
    published = build.store.published()
    assert published

    def fetch(name: str) -> Path:
        size = published.size(name)
        with (folder / name).open("wb") as file:
            for offset in range(0, size, _FETCH_BYTES):
                file.write(published.read(name, offset, min(_FETCH_BYTES, size - offset)))
        return folder / name

    with ThreadPoolExecutor(_FETCHES_AT_ONCE) as threads:
        return list(threads.map(fetch, names))
