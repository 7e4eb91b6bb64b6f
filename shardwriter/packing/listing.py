"""The files of a source."""

import dataclasses
import functools
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from shardwriter.errors import UsageError
from shardwriter.packing.formats import kind_of_name
from shardwriter.packing.packed_list import PackedList
from shardwriter.writing.values import files
from shardwriter.writing.values.files import File


@dataclass(frozen=True)
class Listing:
    split: str | None  # as the user named it
    place: str
    is_folder: bool
    files: Sequence[File]
    questions: list[str] = dataclasses.field(default_factory=list)  # One list, for all the listings of a source.
    has_classes: bool = True  # False where the folders are known to be mere shards.

    @classmethod
    def of(cls, split: str | None, place: str, leave_out: Collection[str], questions: list[str]) -> "Listing":
        if files.is_folder(place):
            return cls(split, place, True, PackedList(File, files.below(place, leave_out)), questions)
        if not (file := files.file_at(place)):
            raise UsageError(f"{place} is neither a file nor a folder. A pipe can't be read twice: save it to a file.")
        return cls(split, place, False, [file], questions)

    @functools.cached_property
    def one_of_each(self) -> dict[str, str]:
        """A path for each `kind_of_name` among the files."""
        return {kind_of_name(file.path): file.path for file in self.files}

    def name_of(self, file: File) -> str:
        """Return a file's path below the folder that was given."""
        return file.path[len(self.place.rstrip("/")) + 1 :] if self.is_folder else os.path.basename(file.path)

    def without(self, is_left_out: Callable[[File], object], note: Callable[[File], None]) -> "Listing":
        def kept() -> Iterator[File]:
            for file in self.files:
                if is_left_out(file):
                    note(file)
                else:
                    yield file

        return self.only(kept())

    def only(self, kept: Iterable[File]) -> "Listing":
        return dataclasses.replace(self, files=PackedList(File, kept))


@dataclass
class LeftOut:
    """Counts the files that one warning is about."""

    count: int = 0
    first: str = ""

    def add(self, file: Any) -> None:
        self.count += 1
        self.first = self.first or file.path

    def warning(self, words: str, advice: str = "") -> list[str]:
        more = f", and {self.count - 1:,} more" if self.count > 1 else ""
        return [f"{words}: {self.first}{more}. {advice}".rstrip()] if self.count else []
