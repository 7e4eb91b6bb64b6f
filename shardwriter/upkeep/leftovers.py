"""Finding what our runs have left behind, each with the way to delete it. Nothing here writes until that is called."""

import collections
import contextlib
import fcntl
import functools
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from shardwriter.format.journal import Journal
from shardwriter.options import local_data_dir
from shardwriter.read.locate import VERSION_NAME
from shardwriter.storage import kept
from shardwriter.storage.backends import store_at
from shardwriter.storage.cache import cache_at, user_cache_dir
from shardwriter.storage.interface import Storage
from shardwriter.storage.lock import build_lock
from shardwriter.storage.object_store import lease, switch
from shardwriter.storage.object_store.storage import ObjectStorage
from shardwriter.storage.store import PRIVATE_SUFFIX

Kind = Literal["work", "cache", "uploads", "kept"]
_WORK_ELSEWHERE = re.compile(r"shardwriter-.+-[0-9a-f]{12}")
# All that a run puts in a work folder. Whatever else lies there is the user's.
_IN_WORK = re.compile(r"staged|scratch|replaced|outgoing|uploads|built\.json|(renamed-)?probe|in-use-[0-9a-f]{12}")
_RUNNING, _HALF_PUBLISHED = "a run is at work", "a run was publishing it: build again to finish that"
_IN_USE_SECONDS = 7 * 86_400


class Found(NamedTuple):
    kind: Kind
    path: str
    bytes: int
    stays_because: str | None
    delete: Callable[[], None]  # It may raise LockedError, if a run has started since.


def leftovers_in(root: Storage, keep: int | None) -> Iterator[Found]:
    for folder in _folders(root):
        version, _, suffix = folder.name.rpartition(".")
        place = folder.parent / version
        if VERSION_NAME.fullmatch(version) and f".{suffix}" == kept.SUFFIX:
            yield from _kept_builds(place, keep)
        elif not root.remote and VERSION_NAME.fullmatch(version) and suffix == "work":
            yield from _work(Path(str(folder)), Path(f"{place}.lock"))
        elif not root.remote and _WORK_ELSEWHERE.fullmatch(folder.name):
            yield from _work_elsewhere(Path(str(folder)))
    if isinstance(root, ObjectStorage):
        yield from _uploads(root)
        for folder_here in Path(local_data_dir(None), f".{root.scheme}-work").glob("shardwriter-*/"):
            if f"{_dataset_of(folder_here / 'scratch')}/".startswith(f"{root}/"):
                yield from _work_elsewhere(folder_here)
    yield from _caches()


def _folders(root: Storage, depth: int = 0) -> Iterator[Storage]:
    if VERSION_NAME.fullmatch(root.name) and not depth:
        yield from (root.with_suffix_added(suffix) for suffix in (kept.SUFFIX, ".work"))
    if not root.remote and not os.access(str(root), os.R_OK | os.X_OK):
        return
    for folder in root.subfolders():
        if folder.remote or not os.path.islink(str(folder)):
            yield folder
            is_ours = VERSION_NAME.match(folder.name) and "." in folder.name.split(".", 2)[2]
            if folder.name != "downloads" and not is_ours and not _WORK_ELSEWHERE.fullmatch(folder.name):
                yield from _folders(folder, depth + 1)


def _size_of(path: Path) -> int:
    size = 0
    for file in [path, *path.rglob("*")]:
        with contextlib.suppress(OSError):
            size += file.lstat().st_size if not file.is_dir() else 0
    return size


def _is_locked(path: Path) -> bool:
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _remove(paths: list[Path], folder: Path, lock: Path | None) -> None:
    with build_lock(lock, pid=os.getpid(), wait=False, report=lambda _: None) if lock else contextlib.nullcontext():
        if (folder / "publishing").exists():
            return
        for path in paths:
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            folder.rmdir()


def _work(folder: Path, lock: Path, ours: list[Path] | None = None) -> Iterator[Found]:
    if ours is None:
        ours = [each for each in folder.iterdir() if _IN_WORK.fullmatch(each.name)] if folder.is_dir() else []
    if ours:
        why = _RUNNING if _is_locked(lock) else _HALF_PUBLISHED if (folder / "publishing").exists() else None
        yield Found("work", str(folder), sum(map(_size_of, ours)), why, functools.partial(_remove, ours, folder, lock))


def _dataset_of(scratch: Path) -> str | None:
    return next(Journal(scratch / "journal").read(), {}).get("dataset")


def _work_elsewhere(folder: Path) -> Iterator[Found]:
    """Find the work that was left in a --work-dir, or the local side of a build in a bucket."""
    if (folder / "scratch").is_dir():
        yield from _work(folder, folder.with_name(f"{folder.name}.lock"))
    elif dataset := _dataset_of(folder):
        yield from _work(folder, Path(f"{dataset}.lock"), list(folder.iterdir()))


def _under_lock(place: Storage, action: Callable[..., None]) -> None:
    store = store_at(place)
    with store.lock(pid=os.getpid(), wait=False, report=lambda _: None):
        action(store)


def _kept_builds(place: Storage, keep: int | None) -> Iterator[Found]:
    builds = kept.kept_builds(place)
    whole = [each for each in builds if each.is_whole]
    for build in builds:
        is_beyond = not build.is_whole or (keep is not None and whole.index(build) >= keep)
        why = _is_busy(place) if is_beyond else "no --keep was given" if keep is None else f"within --keep {keep}"
        delete = functools.partial(_under_lock, place, lambda _, build=build: kept.remove(build))
        yield Found("kept", str(build.place), sum(build.sizes.values()), why, delete)


def _is_busy(place: Storage) -> str | None:
    if not isinstance(place, ObjectStorage):
        return _RUNNING if _is_locked(Path(f"{place}.lock")) else None
    if lease.is_renewed(place.with_suffix_added(lease.SUFFIX)):
        return _RUNNING
    return _HALF_PUBLISHED if place.with_suffix_added(switch.SUFFIX).is_file() else None


def _uploads(root: ObjectStorage) -> Iterator[Found]:
    sizes = collections.Counter[ObjectStorage]()
    for folder, size in (root.parent if VERSION_NAME.fullmatch(root.name) else root).open_uploads():
        place = folder.at(folder.key.removesuffix(PRIVATE_SUFFIX))
        if VERSION_NAME.fullmatch(place.name) and f"{place}/".startswith(f"{root}/"):
            sizes[place] += size
    for place, size in sizes.items():
        delete = functools.partial(_under_lock, place, lambda store: store.discard_work())
        yield Found("uploads", str(place), size, _is_busy(place), delete)


def _caches() -> Iterator[Found]:
    cache = cache_at(None, None)
    if cache.folder.is_dir() and (size := _size_of(cache.folder)) > 8:
        yield Found("cache", str(cache.folder), size, None, cache.clear)
    for folder in sorted(user_cache_dir().glob("indexes/" + "[0-9a-f]" * 16)):
        files = list(folder.glob("shardwriter.*"))
        # A job's workers open these again for each epoch.
        is_recent = any(time.time() - max(it.stat().st_atime, it.stat().st_mtime) < _IN_USE_SECONDS for it in files)
        why = "a reader has used it this week" if is_recent else None
        yield Found("cache", str(folder), _size_of(folder), why, functools.partial(_remove, files, folder, None))
