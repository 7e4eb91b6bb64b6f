"""An object or a prefix in a bucket. A back end supplies six requests and its way to upload; the rest is shared."""

import errno
import os
import re
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import IO, ClassVar, NamedTuple

from typing_extensions import Self

from shardwriter.storage.interface import Answer, Item, Stamp, Storage
from shardwriter.storage.object_store.files import FIRST_BLOCK, Content, open_object
from shardwriter.storage.object_store.retry import ObjectStoreError
from shardwriter.storage.object_store.uploads import Uploads

TOKEN = "shardwriter-upload"  # The key in an object's metadata by which a writer knows its own object.
_REQUESTS_AT_ONCE = 32


class Head(NamedTuple):
    stamp: Stamp
    age: float  # Seconds since it was written, by the server's clock alone.
    token: str


@dataclass(frozen=True)
class ObjectStorage(Storage):
    bucket: str
    key: str = ""

    remote = True
    scheme: ClassVar[str]
    endpoint_variable: ClassVar[str]  # Names a server other than the provider's.

    @abstractmethod
    def head(self) -> Head | None:
        """Return the object's size and version, or None if there is no such object."""

    @abstractmethod
    def get(self, span: tuple[int, int] | None = None, version: int | str | None = None) -> Content:
        """All of the object, or an (offset, size) of it. If it is not of that `version`, the error is `unmet`."""

    @abstractmethod
    def put(self, content: bytes, *, replaces: str | None = None, token: str = "") -> str:
        """Returns the new version. `replaces` is the version that must be there, or "" if the key must be free."""

    @abstractmethod
    def delete(self, version: str | None = None) -> None:
        """A missing object is no error. Where the back end can tell, one of another `version` is left alone."""

    @abstractmethod
    def copy_to(self, target: Self) -> None:
        """Copy the object within the server."""

    @abstractmethod
    def listed(self, prefix: str, *, deep: bool = True, page: int = 1000) -> Iterator[tuple[str, Stamp | None]]:
        """The bucket's keys that start so. Unless `deep`, each folder stands for its keys, and has no stamp."""

    @abstractmethod
    def uploads(self, journal: Path) -> Uploads:
        """The unpublished uploads to this folder."""

    @abstractmethod
    def open_uploads(self) -> Iterator[tuple[Self, int]]:
        """Each unpublished upload of ours below this folder: the folder that it is for, and its bytes."""

    @property
    def address(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.key}".rstrip("/")

    def at(self, key: str) -> Self:
        return type(self)(self.bucket, key)

    def __truediv__(self, name: str) -> Self:
        return self.at(f"{self.prefix}{name}".rstrip("/"))

    @property
    def prefix(self) -> str:
        return f"{self.key}/" if self.key else ""

    @property
    def parent(self) -> Self:
        return self.at(self.key.rpartition("/")[0])

    def stamp(self) -> Stamp | None:
        head = self.head() if self.key else None
        return head.stamp if head else None

    def is_file(self) -> bool:
        """Whether the object exists.

        It asks by a listing, since the answer to a HEAD doesn't tell a missing bucket from a missing object.
        """
        try:
            return bool(self.key) and self._first_key(self.key) == self.key
        except ObjectStoreError as error:
            if error.status != 403:
                raise
        # A role that is limited to the folder `logs/` may not list `logs`.
        return not self.is_dir() and self.stamp() is not None

    def is_dir(self) -> bool:
        return self._first_key(self.prefix) is not None or not self.key

    def _first_key(self, prefix: str) -> str | None:
        return next((key for key, _ in self.listed(prefix, page=1)), None)

    def subfolders(self) -> list[Self]:
        return [self.at(key[:-1]) for key, stamp in self.listed(self.prefix, deep=False) if stamp is None]

    def files(self) -> dict[str, Stamp]:
        """The empty objects that consoles make for folders are left out."""
        listed = self.listed(self.prefix)
        return {key.removeprefix(self.prefix): stamp for key, stamp in listed if stamp and not key.endswith("/")}

    def matches(self) -> list[Self]:
        if self.is_file() or self.is_dir():
            return [self]
        from wcmatch import glob

        start, *wild = re.split(r"[*?[]", self.key, maxsplit=1)
        is_match, found = glob.compile(self.key, flags=glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX).match, set[str]()
        hidden_asked_for = "/." in f"/{self.key}"[start.rfind("/") + 1 :]
        for key in (key.rstrip("/") for key, _ in (self.listed(start) if wild else ())):
            if hidden_asked_for or "/." not in f"/{key}"[start.rfind("/") + 1 :]:
                folders = (key[:at] for at in range(len(start), len(key)) if key[at] == "/")
                found.update(filter(is_match, [*folders, key]))
        return [self.at(key) for key in sorted(found)]

    def read_bytes(self) -> bytes:
        return self.get_start(None).data

    def get_start(self, size: int | None) -> Content:
        """The first `size` bytes, or all. Raises FileNotFoundError, as a disk would."""
        try:
            return self.get((0, size) if size else None)
        except ObjectStoreError as error:
            if error.status == 416:  # An empty object has no first byte.
                return Content(b"", 0, "")
            if error.absent:
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self)) from None
            raise

    def open(self, start: Content | None = None) -> IO[bytes]:
        """Open the object for reading. `start` is what `get_start` gave, if that was called ahead of time."""
        return open_object(str(self), self.get, start or self.get_start(FIRST_BLOCK))

    def write_text(self, content: str) -> None:
        self.put(content.encode())

    def copy_files(self, names: Sequence[str], target: Self) -> None:
        self.map(lambda name: (self / name).copy_to(target / name), names)

    def delete_files(self, names: Iterable[str]) -> None:
        self.map(lambda name: (self / name).delete(), names)

    def map(self, function: Callable[[Item], Answer], items: Iterable[Item]) -> list[Answer]:
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            return list(pool.map(function, items))
