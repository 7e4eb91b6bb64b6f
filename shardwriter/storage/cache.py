"""A folder of bounded size, which all processes on a machine share. The least recently used entry goes first.

The only coordination is `flock`, so a killed process leaves nothing locked.
"""

import contextlib
import errno
import fcntl
import itertools
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from shardwriter.storage.lock import is_at, lock_file
from shardwriter.units import GIB, parse_size

_DEFAULT_BYTES = 10 * GIB
_FOLDER = "s3-cache-1"  # Eviction never leaves this folder, so the one that the user names may hold other files.
_LEDGER = ".used"
_KEPT = 0.9  # Eviction lists the folder, so it makes room for many entries at once.


def user_cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "shardwriter"


def cache_at(folder: str | os.PathLike[str] | None, size: int | str | None) -> "Cache":
    parent = user_cache_dir() if folder is None else Path(folder).expanduser()
    return Cache(parent.absolute(), _DEFAULT_BYTES if size is None else parse_size(size))


@dataclass(frozen=True)
class Cache:
    parent: Path
    size: int

    @property
    def folder(self) -> Path:
        return self.parent / _FOLDER

    def holds(self, size: float) -> bool:
        """Whether this many bytes can stay for good."""
        return size <= self.size * _KEPT

    def read(self, key: str, ranges: Iterable[tuple[int, int]]) -> list[bytes] | None:
        """The bytes of each (offset, size), or None if the entry is not there."""
        try:
            descriptor = os.open(f"{self.parent}/{_FOLDER}/{key}", os.O_RDONLY)
            try:
                os.utime(descriptor)
                return [os.pread(descriptor, size, offset) for offset, size in ranges]
            finally:
                os.close(descriptor)
        except OSError:
            return None

    def pin(self, key: str) -> BinaryIO | None:
        """The entry is not evicted while this file is open."""
        try:
            file = (self.folder / key).open("rb")
        except FileNotFoundError:
            return None
        fcntl.flock(file, fcntl.LOCK_SH)
        if not is_at(file.fileno(), self.folder / key):
            file.close()
            return None
        os.utime(file.fileno())
        return file

    def drop(self, key: str) -> None:
        with contextlib.suppress(OSError):
            (self.folder / key).unlink()

    def clear(self) -> None:
        """Entries that are in use stay."""
        with _locked(self.folder / _LEDGER) as ledger:
            os.pwrite(ledger.fileno(), self._evict(0).to_bytes(8, "big"), 0)

    def fill(self, key: str, size: int, parts: Iterable[bytes], *, sync: bool = False) -> None:
        """Store an entry, unless it is there. `parts` is lazy: of all who ask at once, one runs it and the rest wait.

        If `parts` raises, nothing is stored. Raises OSError if there is no room.
        """
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        entry = self.folder / key
        if not entry.exists():
            # Not the draft itself: once it is renamed and pinned, those who wait for it would wait for ever.
            with lock_file(self.folder / f"{key}.lock"):
                if not entry.exists():
                    self._write(entry, size, parts, sync)

    def _write(self, entry: Path, size: int, parts: Iterable[bytes], sync: bool) -> None:
        parts, draft = iter(parts), entry.with_name(f"{entry.name}.part")
        first = next(parts, b"")  # Before room is made, or the requests in flight would crowd out the entries.
        with contextlib.ExitStack() as stack:
            stack.callback(draft.unlink, missing_ok=True)
            with _locked(self.folder / _LEDGER) as ledger:
                self._reserve(ledger.fileno(), size)
                file = stack.enter_context(_locked(draft))
                file.truncate(size)
            file.writelines(itertools.chain([first], parts))
            file.flush()
            if sync:
                os.fsync(file.fileno())
            draft.rename(entry)

    def _reserve(self, ledger: int, size: int) -> None:
        """The ledger only grows between evictions, so it errs on the safe side."""
        noted = os.pread(ledger, 8, 0)
        used = int.from_bytes(noted, "big")
        if size <= self.size and (len(noted) < 8 or used + size > self.size):
            used = self._evict(self.size * _KEPT - size)
        if used + size > self.size:
            raise OSError(errno.ENOSPC, "The cache is too small")
        os.pwrite(ledger, (used + size).to_bytes(8, "big"), 0)

    def _evict(self, goal: float) -> int:
        """Returns the bytes that are left."""
        entries = []
        for name in set(os.listdir(self.folder)) - {_LEDGER}:
            for path in (self.folder / name, self.folder / name.removesuffix(".part")):  # It may be renamed meanwhile.
                with contextlib.suppress(FileNotFoundError):
                    status = path.stat()
                    entries.append((status.st_mtime_ns, status.st_size, path))
                    break
        used = sum(size for _, size, _ in entries)
        for _, size, path in sorted(entries):
            if used <= goal:
                break
            with contextlib.suppress(BlockingIOError, FileNotFoundError), path.open("r+b") as file:
                # NFS gives an exclusive lock only on a file that is open for writing.
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if is_at(file.fileno(), path):
                    path.unlink()
                    used -= size
                fcntl.flock(file, fcntl.LOCK_UN)
        return used


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[BinaryIO]:
    """Open and lock a file. Unlike a lock file, this one has content, and stays."""
    with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield file
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # Closing would not do: a loader's worker may have been forked meanwhile.
