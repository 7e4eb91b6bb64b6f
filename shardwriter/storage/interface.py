"""`Storage`: a file or a folder, on any back end."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import IO, ClassVar, NamedTuple, TypeVar

from typing_extensions import Self

Item = TypeVar("Item")
Answer = TypeVar("Answer")


class Stamp(NamedTuple):
    """Changes whenever its file does."""

    size: int
    version: int | str  # The time of the last change in nanoseconds, S3's ETag, or GCS's generation.
    serial: int  # Tells a file from an equal one that took its place: its inode, or when the bucket received it.


class Storage(ABC):
    """Instances are immutable and pickle. `str` gives the address. Making one touches nothing."""

    remote: ClassVar[bool] = False  # Each access is a request: slow alone, and cheap when many run at once.

    @property
    @abstractmethod
    def address(self) -> Path | str:
        """The address as the public interface gives it: a Path on a disk, and otherwise a string."""

    def __str__(self) -> str:
        return str(self.address)

    @abstractmethod
    def __truediv__(self, name: str) -> Self: ...

    @property
    @abstractmethod
    def parent(self) -> Self: ...

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    def with_suffix_added(self, suffix: str) -> Self:
        return self.parent / f"{self.name}{suffix}"

    def resolve(self) -> Self:
        """The same place, with links followed."""
        return self

    @abstractmethod
    def stamp(self) -> Stamp | None:
        """Return what changes when the file does, or None unless this is a file."""

    def is_file(self) -> bool:
        return self.stamp() is not None

    @abstractmethod
    def is_dir(self) -> bool: ...

    @abstractmethod
    def subfolders(self) -> list[Self]:
        """List the folders in this one, in order of name."""

    @abstractmethod
    def files(self) -> dict[str, Stamp]:
        """Every file below this folder, by its relative name. Links to folders are not followed."""

    @abstractmethod
    def matches(self) -> list[Self]:
        """This place if it exists, and otherwise the files and folders that it matches as a pattern of `glob.glob`."""

    @abstractmethod
    def read_bytes(self) -> bytes:
        """Read the whole file. Raises FileNotFoundError if there is no such file, as `open` does."""

    @abstractmethod
    def open(self) -> IO[bytes]:
        """Open the file for reading and seeking."""

    @abstractmethod
    def write_text(self, content: str) -> None:
        """Durably, and in one step. Missing folders are made."""

    @abstractmethod
    def copy_files(self, names: Sequence[str], target: Self) -> None:
        """Durably, to another folder of the same back end, without moving the bytes if that can be avoided."""

    @abstractmethod
    def delete_files(self, names: Iterable[str]) -> None:
        """Delete those of the named files that exist in this folder. Folders that this leaves empty go too."""

    def map(self, function: Callable[[Item], Answer], items: Iterable[Item]) -> list[Answer]:
        """Call a function that accesses this back end, as many times at once as suits it."""
        return [function(item) for item in items]
