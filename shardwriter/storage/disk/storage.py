"""A file or folder on a disk."""

import contextlib
import glob
import os
import shutil
import stat
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from typing_extensions import Self

from shardwriter.format import durable
from shardwriter.storage.interface import Stamp, Storage


def stamp_of(status: os.stat_result) -> Stamp:
    return Stamp(status.st_size, status.st_mtime_ns, status.st_ino)


@dataclass(frozen=True)
class DiskStorage(Storage):
    path: str  # Not a Path, which is slow to make for each of a million input files.

    @property
    def address(self) -> Path:
        return Path(self.path)

    def __str__(self) -> str:
        return self.path

    def __truediv__(self, name: str) -> Self:
        return type(self)(str(self.address / name))

    @property
    def parent(self) -> Self:
        return type(self)(str(self.address.parent))

    @property
    def name(self) -> str:
        return self.address.name

    def resolve(self) -> Self:
        return type(self)(os.path.realpath(self.path))

    def stamp(self) -> Stamp | None:
        try:
            status = os.stat(self.path)
        except (OSError, ValueError):
            return None
        return stamp_of(status) if stat.S_ISREG(status.st_mode) else None

    def is_dir(self) -> bool:
        return os.path.isdir(self.address)

    def subfolders(self) -> list[Self]:
        try:
            with os.scandir(self.address) as entries:
                return [self / name for name in sorted(entry.name for entry in entries if entry.is_dir())]
        except (FileNotFoundError, NotADirectoryError):
            return []

    def files(self) -> dict[str, Stamp]:
        stamps = {}
        for parent, _, names in os.walk(self.path):
            prefix = "" if parent == self.path else f"{os.path.relpath(parent, self.path)}/"
            for name in names:
                with contextlib.suppress(FileNotFoundError):
                    stamps[prefix + name] = stamp_of(os.stat(f"{parent}/{name}"))
        return stamps

    def matches(self) -> list[Self]:
        return [self] if os.path.exists(self.path) else [*map(type(self), sorted(glob.glob(self.path, recursive=True)))]

    def read_bytes(self) -> bytes:
        with open(self.path, "rb", buffering=0) as file:
            return file.read()

    def open(self) -> IO[bytes]:
        return open(self.path, "rb")

    def write_text(self, content: str) -> None:
        _make_folder(self.address.parent)
        durable.replace_file(self.address, content)

    def copy_files(self, names: Sequence[str], target: Self) -> None:
        """Copy files by hard links, where the file system has them."""
        for name in names:
            source, copy = self.address / name, target.address / name
            _make_folder(copy.parent)
            copy.unlink(missing_ok=True)
            try:
                os.link(source.resolve(), copy)
            except OSError:
                with durable.drafting(copy) as draft:
                    shutil.copy2(source, draft)
        for folder in {(target.address / name).parent for name in names}:
            durable.sync(folder)

    def delete_files(self, names: Iterable[str]) -> None:
        root, folders = self.address.resolve(), set[Path]()
        for name in names:
            path = root / name
            if path.parent.resolve() == path.parent:  # A link to a folder leads to files that are not ours.
                path.unlink(missing_ok=True)
                folders.update(root / each for each in Path(name).parents)
        for folder in sorted(folders - {root} if self.address.is_symlink() else folders, reverse=True):
            with contextlib.suppress(OSError):
                folder.rmdir()


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        durable.sync(folder.parent)
