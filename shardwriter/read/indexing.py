"""Files that a reader works out once and keeps beside the shards, such as the index of a dataset that has none."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from shardwriter.errors import ShardwriterError
from shardwriter.format.index import OFFSET, index_header, index_name
from shardwriter.read.metadata import Split
from shardwriter.read.scan import check_count, scan_frames
from shardwriter.storage.cache import user_cache_dir
from shardwriter.storage.disk.folder import DiskFolder
from shardwriter.storage.folder import Folder
from shardwriter.storage.lock import lock_file


def own_index_name(folder: Folder, split: Split) -> str:
    """The name of an index that a reader builds. It changes with the shards, so a stale index is never found."""
    stamps = [(shard, folder.stamp(shard)[:2] if shard in folder else None) for shard in split.shards]
    return index_name(f"{split.name}.{hashlib.sha256(repr((stamps, split.lengths)).encode()).hexdigest()[:16]}")


def find_or_build_index(folder: DiskFolder, split: Split) -> tuple[Folder, str]:
    """The folder that holds the index, and its name there."""
    if index_name(split.name) in folder:
        return folder, index_name(split.name)
    name = own_index_name(folder, split)
    return find_or_write(folder, name, lambda: index_parts(folder, split)), name


def find_or_write(folder: Folder, name: str, parts: Callable[[], Iterable[bytes]]) -> Folder:
    """The folder that holds this file: the dataset's, or one in the user's cache if that can't be written."""
    if name in folder:
        return folder
    cache = user_cache_dir() / "indexes" / hashlib.sha256(os.fsencode(folder.place(""))).hexdigest()[:16]
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError, ShardwriterError):  # The lock only spares a job's processes the same work.
            stack.enter_context(lock_file(cache.with_suffix(".lock")))
        for home in [cache] if folder.remote else [cache, Path(str(folder.location))]:
            if os.path.exists(home / name):
                return DiskFolder(home)
        if isinstance(folder, DiskFolder):
            with contextlib.suppress(OSError):
                folder.add(name, parts())
                return folder
        try:
            cache.mkdir(parents=True, exist_ok=True)
            (found := DiskFolder(cache)).add(name, parts())
            return found
        except OSError as error:
            raise ShardwriterError(
                f"{folder.path} has no index, and one can be written neither there nor in {cache} ({error.strerror}). "
                "Set XDG_CACHE_HOME to a folder that you can write."
            ) from None


def index_parts(folder: Folder, split: Split) -> Iterator[bytes]:
    yield index_header(split.examples) + bytes(OFFSET.itemsize)
    base = 0
    for shard, expected in zip(split.shards, split.lengths, strict=True):
        found = 0
        for offset, _, bounds in scan_frames(folder, shard, skim=True):
            found += len(bounds) - 1
            yield (bounds[1:] + base + offset).astype(OFFSET).tobytes()
        check_count(folder, shard, found, expected)
        base += folder.size(shard)
