"""Locks and syncs, so that builds can share a folder and a crash leaves nothing that passes for done."""

import ctypes
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from shardwriter.format import durable
from shardwriter.storage.lock import lock_file

_FEW_FILES = 100


def remove_if_abandoned(lock: Path, *leftovers: Path) -> None:
    """Remove unfinished work, unless a live run holds its lock or the folder is read-only."""

    def give_up() -> None:
        raise BlockingIOError

    with suppress(OSError), lock_file(lock, give_up):
        for path in leftovers:
            remove(path)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_json(path: Path, contents: object) -> None:
    durable.replace_file(path, json.dumps(contents, sort_keys=True))


def publish(source: Path, target: Path) -> None:
    """Give a finished file or folder its name, once all of it is on the disk."""
    _sync_tree(source)
    target.parent.mkdir(parents=True, exist_ok=True)
    durable.rename(source, target)


def _sync_tree(root: Path) -> None:
    for count, path in enumerate(_everything_in(root)):
        # One sync a file would take minutes for an archive of photographs.
        if count == _FEW_FILES and _sync_file_system(root):
            return
        durable.sync(path)


def _everything_in(root: Path) -> Iterator[Path]:
    yield root
    for folder, folders, files in os.walk(root):
        yield from (Path(folder, name) for name in folders + files)


def _sync_file_system(folder: Path) -> bool:
    syncfs = getattr(ctypes.CDLL(None, use_errno=True), "syncfs", None)
    if syncfs is None:
        return False
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        if syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), os.fspath(folder))
    finally:
        os.close(descriptor)
    return True


def nearest_existing(path: Path) -> Path:
    return next(place for place in (path, *path.parents) if place.exists())
