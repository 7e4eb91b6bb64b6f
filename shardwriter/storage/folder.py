"""One build of a dataset, as files. Readers touch a dataset's bytes only through `Folder`."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from shardwriter.errors import BuildGoneError, DamageError
from shardwriter.format import checksums
from shardwriter.format.dataset_info import INFO_NAME
from shardwriter.format.index import map_index
from shardwriter.storage.cache import Cache
from shardwriter.storage.interface import Stamp, Storage
from shardwriter.storage.kept import kept_place, version_folder
from shardwriter.units import MIB

REMEDY = "Copy or build the dataset again."

Opened = TypeVar("Opened")
Ranges = Sequence[tuple[int, int]]


class FileChanged(Exception):
    """A back end found that a file no longer has its stamp. It never leaves `Folder`."""


class Folder(ABC):
    """Notes every file's stamp once, and later refuses a file that differs, so two builds are never mixed.

    Once its build is replaced, it reads from the kept copy, or from the new build if that has a file with the same
    SHA-256. Failing both, it raises BuildGoneError. It pickles, and needs no lock under threads or across a fork.
    """

    block_bytes = 2 * MIB  # For reading a file through.
    worth_a_seek = 64 << 10
    cache: Cache | None = None  # Only what comes from a bucket is cached.

    def __init__(self, location: Storage, stamps: dict[str, Stamp], sums: bytes | None) -> None:
        self.location, self.remote = location, location.remote
        self.path = version_folder(location).address  # For a kept build too.
        self._stamps, self._sums = stamps, sums
        self._successor: Self | None = None
        self.digests: dict[str, str] = {}  # Empty if SHA256SUMS is missing or damaged.
        with contextlib.suppress(DamageError):
            self.digests = checksums.parse_checksums(sums or b"", checksums.NAME)
        self.build = checksums.build_id(self.digests) if INFO_NAME in self.digests else None

    def __contains__(self, name: str) -> bool:
        return name in self._stamps

    def place(self, name: str) -> str:
        """The file as a message names it."""
        return f"{self.location}/{name}"

    def stamp(self, name: str) -> Stamp:
        if name not in self._stamps:
            raise DamageError(f"{self.place(name)} is missing. {REMEDY}")
        return self._stamps[name]

    def size(self, name: str) -> int:
        return self.stamp(name).size

    def read(self, name: str, offset: int = 0, size: int | None = None) -> bytes:
        """Fewer than `size` bytes come back only where the file ends."""
        return self.read_ranges(name, [(offset, self.size(name) if size is None else size)])[0]

    def read_ranges(self, name: str, ranges: Iterable[tuple[int, int]]) -> list[bytes]:
        """The bytes of each (offset, size)."""
        wanted = list(ranges)
        return self._following(name, lambda source: source._read_ranges(name, wanted))

    def with_descriptor(self, name: str, read: Callable[[int], Opened]) -> Opened | None:
        """What `read` gives for the open file, whose position it must not move. None if the file is not on a disk."""
        return self._following(name, lambda source: source._with_descriptor(name, read))

    def read_ahead(self, name: str, offset: int, size: int) -> None:
        """A hint that this range is about to be read, in no particular order."""
        with contextlib.suppress(FileChanged):
            self._source(name)._read_ahead(name, offset, size)

    def map_index(self, name: str) -> NDArray[np.int64]:
        return self.open_with(map_index, name)

    def open_with(self, opener: Callable[[Path], Opened], name: str) -> Opened:
        """Open a file with a library that must be handed a local path."""
        return self._following(name, lambda source: source._open_with(opener, name))

    def check_unchanged(self, name: str) -> None:
        """Raise BuildGoneError unless this build's file can still be read."""
        self._following(name, lambda source: source._check(name))

    def _source(self, name: str) -> Self:
        successor = self._successor
        return successor if successor and self._shares(name, successor) else self

    def _shares(self, name: str, other: "Folder") -> bool:
        return name in self.digests and other.digests.get(name) == self.digests[name] and name in other

    def _following(self, name: str, access: Callable[[Self], Opened]) -> Opened:
        while True:
            source = self._source(name)
            try:
                return access(source)
            except FileChanged:
                if self._source(name) is source:  # Otherwise another thread has just looked.
                    self._successor = self._find_again(name, source)

    def _find_again(self, name: str, failed: Self) -> Self:
        published = version_folder(self.location)
        kept = [kept_place(published, self.build)] if self.build else []
        # The kept copy once more, in case the build was replaced between the first two looks.
        for place in [*kept, published, *kept]:
            found = self._open_other(place)
            # Under an untouched SHA256SUMS, a changed file is not what the list says.
            if found and self._shares(name, found) and found._list_identity() != failed._list_identity():
                return found
        raise BuildGoneError(
            f"{self.place(name)} was replaced or changed after the dataset was opened, and the build that was being "
            f"read{f' ({self.build})' if self.build else ''} is not kept. Open the dataset again to read the new one. "
            "To let readers outlive N rebuilds, build with --keep N."
        ) from None

    def _list_identity(self) -> tuple[Storage, Stamp]:
        return self.location, self.stamp(checksums.NAME)

    @abstractmethod
    def _open_other(self, place: Storage) -> Self | None:
        """The build in another folder of this back end, or None if there is none."""

    @abstractmethod
    def _read_ranges(self, name: str, ranges: Ranges) -> list[bytes]: ...

    def _with_descriptor(self, name: str, read: Callable[[int], Opened]) -> Opened | None:
        return None

    def _read_ahead(self, name: str, offset: int, size: int) -> None:  # noqa: B027
        """A back end may ignore the hint."""

    @abstractmethod
    def _open_with(self, opener: Callable[[Path], Opened], name: str) -> Opened: ...

    @abstractmethod
    def _check(self, name: str) -> None: ...
