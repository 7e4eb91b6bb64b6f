"""One build of a dataset on a disk."""

import contextlib
import functools
import os
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from typing_extensions import Self

from shardwriter.errors import DamageError, ShardwriterError
from shardwriter.format import checksums, durable
from shardwriter.format.dataset_info import INFO_NAME
from shardwriter.storage.disk.storage import DiskStorage, stamp_of
from shardwriter.storage.folder import FileChanged, Folder, Opened, Ranges
from shardwriter.storage.interface import Storage

MAX_OPEN_FILES = 16
_ADVICE_BYTES = 128 << 10  # Linux cuts a longer piece of advice down to the device's read-ahead size.


class _Descriptor:
    """Closes with its last reference, so that a file dropped from the cache outlives another thread's read."""

    def __init__(self, number: int) -> None:
        self.number = number

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        close(self.number)


class DiskFolder(Folder):
    """No read moves a file position, so threads and forks share its descriptors."""

    def __init__(self, path: Path) -> None:
        self._root = path.resolve()
        location = DiskStorage(str(self._root))
        try:
            os.scandir(self._root).close()  # `files` keeps quiet about a folder that it may not read.
            while True:  # Until no build was published meanwhile.
                before, stamps, sums = self._root.stat(), location.files(), _read_sums(self._root)
                if os.path.samestat(before, self._root.stat()):
                    break
        except OSError as error:
            raise ShardwriterError(f"{path} can't be read: {error.strerror}.") from None
        super().__init__(location, stamps, sums)

    def _open_other(self, place: Storage) -> Self | None:
        with contextlib.suppress(ShardwriterError):
            if INFO_NAME in (found := type(self)(Path(place.address))):
                return found
        return None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_descriptor"}

    def _read_ranges(self, name: str, ranges: Ranges) -> list[bytes]:
        file, contents = self._descriptor(name), []
        for offset, size in ranges:
            try:
                content = os.pread(file.number, size, offset)
                while len(content) < size and (
                    more := os.pread(file.number, size - len(content), offset + len(content))
                ):
                    content += more
            except OSError as error:
                self._check(name)  # On NFS, a deleted file fails even though it is open.
                raise DamageError(f"{self.place(name)}, offset {offset}: {error.strerror}. Check the disk.") from None
            contents.append(content)
        self._check(name, file.number)  # Checked last, since `cp` writes into a file that is open.
        return contents

    def _with_descriptor(self, name: str, read: Callable[[int], Opened]) -> Opened:
        file = self._descriptor(name)
        found = read(file.number)
        self._check(name, file.number)
        return found

    def _read_ahead(self, name: str, offset: int, size: int) -> None:
        if hasattr(os, "posix_fadvise") and name in self:
            file = self._descriptor(name)
            with contextlib.suppress(OSError):
                for start in range(offset, offset + size, _ADVICE_BYTES):
                    os.posix_fadvise(file.number, start, _ADVICE_BYTES, os.POSIX_FADV_WILLNEED)

    def _open_with(self, opener: Callable[[Path], Opened], name: str) -> Opened:
        self.stamp(name)
        try:
            return opener(self._root / name)
        except OSError as error:
            raise ShardwriterError(f"{self.place(name)} can't be opened: {error.strerror}.") from None
        finally:
            self._check(name)

    def add(self, name: str, parts: Iterable[bytes]) -> None:
        """Write a file that appears whole or not at all. Raises OSError where the folder is read-only."""
        # Another rank may get there first, and the file that it has stamped must stay.
        with durable.drafting(self._root / name, replaces=False) as draft, draft.open("xb") as file:
            file.writelines(parts)
        self._stamps[name] = stamp_of((self._root / name).stat())

    def _check(self, name: str, descriptor: int | None = None) -> None:
        then = self.stamp(name)
        try:
            now = stamp_of(os.stat(self.place(name) if descriptor is None else descriptor))
        except FileNotFoundError:
            now = None
        # An inode alone proves nothing: some mounts number a file anew each time they look it up.
        if now and now != then and now[:2] == then[:2] and _read_sums(self._root) == self._sums:
            self._stamps[name] = now
        elif now != then:
            raise FileChanged

    @functools.cached_property
    def _descriptor(self) -> Callable[[str], _Descriptor]:
        # Holding `self` would make a cycle, and leave the files open until the next garbage collection.
        return functools.lru_cache(MAX_OPEN_FILES)(functools.partial(DiskFolder._open, weakref.proxy(self)))

    def _open(self, name: str) -> _Descriptor:
        self.stamp(name)
        try:
            return _Descriptor(os.open(self.place(name), os.O_RDONLY))
        except OSError as error:
            self._check(name)
            raise ShardwriterError(f"{self.place(name)} can't be opened: {error.strerror}.") from None


def _read_sums(folder: Path) -> bytes | None:
    try:
        return (folder / checksums.NAME).read_bytes()
    except FileNotFoundError:
        return None
