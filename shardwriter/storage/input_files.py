"""The files below a folder of inputs, on a disk or in a bucket, each with what tells whether it has changed."""

import contextlib
import functools
import os
import stat
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import psutil
import xxhash

from shardwriter.errors import BuildError
from shardwriter.storage.backends import is_remote, storage_at
from shardwriter.storage.interface import Stamp
from shardwriter.storage.object_store.inputs import stamp_of

# These keep no change time of their own, and make one up that may differ at each mount.
_WITHOUT_CHANGE_TIMES = ("fuse", "vfat", "exfat", "msdos", "cifs", "smb", "9p", "virtiofs", "drvfs")
_stat = os.stat  # The build may replace `os.stat`, to see which files the user's code tests.


class File(NamedTuple):
    path: str
    size: int
    version: int  # Differs after any change to the file.


def version_of(status: os.stat_result) -> int:
    """A copy can keep the size and modification time of the file that it replaces, but not the change time."""
    if status.st_dev in _devices_without_change_times():
        return status.st_mtime_ns
    return (status.st_mtime_ns + 3 * status.st_ctime_ns) & (1 << 63) - 1


@functools.cache
def _devices_without_change_times() -> set[int]:
    devices = set()
    for mount in psutil.disk_partitions(all=True):
        if mount.fstype.startswith(_WITHOUT_CHANGE_TIMES):
            with contextlib.suppress(OSError):
                devices.add(_stat(mount.mountpoint).st_dev)
    return devices


def file_at(path: str) -> File | None:
    """Return the file at this path, or None if there is none."""
    if is_remote(path):
        stamp = stamp_of(storage_at(path))
        return _object_at(path, stamp) if stamp else None
    try:
        status = _stat(path)
    except (OSError, ValueError):
        return None
    return File(path, status.st_size, version_of(status)) if stat.S_ISREG(status.st_mode) else None


def _object_at(address: str, stamp: Stamp) -> File:
    return File(address, stamp.size, xxhash.xxh64_intdigest(str(stamp.version).encode()) >> 1)


def _is_bytecode(name: str) -> bool:
    return name == "__pycache__"


def input_files(
    folder: str, leave_out: Collection[str], is_ignored: Callable[[str], bool] = _is_bytecode
) -> Iterator[File]:
    """Yield the files below a folder, in order of name, and through links.

    `leave_out` has whole paths, and `is_ignored` judges single names.
    """
    if not is_remote(folder):
        yield from _local_files(folder, leave_out, is_ignored, ())
        return
    stamps = storage_at(folder).files()
    inside = tuple(f"{each}/" for each in leave_out if each.startswith(f"{folder}/"))
    for name in sorted(stamps, key=lambda name: name.split("/")):
        if not any(map(is_ignored, name.split("/"))) and not f"{folder}/{name}/".startswith(inside):
            yield _object_at(f"{folder}/{name}", stamps[name])


def _local_files(
    folder: str, leave_out: Collection[str], is_ignored: Callable[[str], bool], above: tuple[str, ...]
) -> Iterator[File]:
    real = os.path.realpath(folder)
    if real in above:
        return
    start = folder.rstrip("/") + "/"
    with contextlib.ExitStack() as stack:
        try:
            # By a descriptor, so that the system does not look up the whole path again for each of a million files.
            stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            names = sorted(os.listdir(descriptor))
        except FileNotFoundError:
            return
        except OSError as error:
            if is_ignored is _is_bytecode and isinstance(
                error, PermissionError
            ):  # The user's code can't read it either.
                return
            raise BuildError(f"{folder} can't be listed: {error.strerror}.") from None
        for name in names:
            if is_ignored(name) or (path := start + name) in leave_out:
                continue
            try:
                status = _stat(name, dir_fd=descriptor)
            except OSError:
                yield File(path, 0, 0)  # A broken link must fail when it is read, not go missing.
                continue
            if stat.S_ISDIR(status.st_mode):
                yield from _local_files(path, leave_out, is_ignored, (*above, real))
            else:
                yield File(path, status.st_size, version_of(status))
