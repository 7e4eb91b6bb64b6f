"""The state of files, folders and objects in a bucket, and which of them a value names."""

import functools
import os
import stat
from collections.abc import Collection, Container, Iterable
from typing import Any

import xxhash

from shardwriter.errors import ShardwriterError
from shardwriter.format.recipe import Dependency, Kind
from shardwriter.storage.backends import is_remote, storage_at
from shardwriter.storage.input_files import input_files, version_of
from shardwriter.storage.object_store.inputs import stamp_of

ABSENT = "absent"
_FOLDER = "folder"
_stat = os.stat  # The build replaces `os.stat`, to see which files the user's code tests.


def is_device(path: str) -> bool:
    """Whether this absolute path is the kernel's, and no stored file."""
    return f"{path}/".startswith(("/proc/", "/sys/", "/dev/")) and not path.startswith("/dev/shm/")


def is_within(path: str, places: Container[str]) -> bool:
    """Whether the path, or a folder above it, is one of these."""
    while path and path not in places:
        path = path.rpartition("/")[0]
    return bool(path)


def file_state(path: str) -> str:
    """Return a file's size and times. For a folder, only that it is one."""
    try:
        status = _stat(path)
    except (OSError, ValueError):
        return ABSENT
    return _FOLDER if stat.S_ISDIR(status.st_mode) else f"{status.st_size} {version_of(status)}"


def journal_state(path: str) -> str:
    """Return the state of SQLite's write-ahead log, which every reader makes and touches, but only a commit fills."""
    try:
        status = _stat(path)
    except OSError:
        return ABSENT
    return f"{status.st_size} {status.st_mtime_ns}" if status.st_size else ABSENT


def listing_state(folder: str, ours: Collection[str] = ()) -> str:
    """A digest of the names in a folder."""
    try:
        names = os.listdir(folder)
    except (OSError, ValueError):
        return ABSENT
    shown = sorted(name for name in names if name != "__pycache__" and os.path.join(folder, name) not in ours)
    return xxhash.xxh3_64_hexdigest(os.fsencode("/".join(shown)))


def tree_state(folder: str, leave_out: Collection[str] = ()) -> str:
    """A digest of the relative path and state of every file below a folder."""
    digest, is_empty = xxhash.xxh3_128(), True
    for path, size, version in input_files(folder, leave_out):
        digest.update(os.fsencode(f"{path[len(folder) :]}\0{size}\0{version}\0"))
        is_empty = False
    return ABSENT if is_empty else digest.hexdigest()


def place_state(place: str, leave_out: Collection[str] = ()) -> str | None:
    """Return the state of a file or of all below a folder, on a disk or in a bucket. None if that can't be told."""
    try:
        if is_device(place):
            return ABSENT
        if not is_remote(place):
            state = file_state(place)
            return tree_state(place, leave_out) if state == _FOLDER else f"{state} {journal_state(place + '-wal')}"
        if any(mark in place for mark in "*?["):
            return " ".join(str(place_state(str(each))) for each in storage_at(place).matches() if str(each) != place)
        stamp = stamp_of(storage_at(place))
        return f"{stamp.size} {stamp.version}" if stamp else tree_state(place.rstrip("/"), leave_out)
    except (ShardwriterError, OSError):
        return None


def named_states(names: Iterable[Any]) -> list[Dependency]:
    """The files that these values of some code name. A module counts by its source, and a bare word is only a word."""
    paths = (name for name in names if type(name) is not str or "." in name or "/" in name)
    return sorted({each for each in NamedFiles(folders=False).states(paths) if not each[1].endswith(".py")})


class NamedFiles:
    """Finds what some values name, at the cost of at most one look at each.

    `leave_out` are the build's own folders. Only with `remote` is an s3:// or gs:// address looked up, since that takes
    credentials.
    """

    def __init__(self, leave_out: Collection[str] = (), *, folders: bool = True, remote: bool = False) -> None:
        self._leave_out = leave_out
        self._remote = remote
        self._folders = folders
        self._start = os.getcwd()
        self._place_state = functools.lru_cache(1024)(functools.partial(place_state, leave_out=leave_out))
        try:
            self._first_parts: Collection[str] | None = {"", ".", "..", *os.listdir(self._start)}
        except OSError:
            self._first_parts = None

    def states(self, names: Iterable[Any]) -> list[Dependency]:
        found: list[Dependency] = []
        first_parts = self._first_parts
        for name in names:
            text = os.fspath(name)
            if first_parts is None or text.partition("/")[0] in first_parts:
                # Text that happens to be "." or "/" is no reason to walk a disk.
                if text is not name or text.strip("./"):
                    self._look_at(text, found)
            elif "://" in text and self._remote and is_remote(text):
                found.append((Kind.PLACE, text, self._place_state(text)))
        return found

    def _look_at(self, name: str, found: list[Dependency]) -> None:
        state = file_state(name)
        if state == ABSENT or (state == _FOLDER and not self._folders):
            return
        path = os.path.normpath(os.path.join(self._start, name))
        if path not in self._leave_out and not is_device(path):
            found.append((Kind.PLACE, path, self._place_state(path)) if state == _FOLDER else (Kind.FILE, path, state))
