"""The files of a source, and the splits that their names speak of."""

import dataclasses
import functools
import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from shardwriter.errors import UsageError
from shardwriter.packing.formats import kind_of_name
from shardwriter.packing.packed_list import PackedList
from shardwriter.writing.split_names import TRAIN
from shardwriter.writing.values import files
from shardwriter.writing.values.files import File

SPLIT_NAMES = {name: name for name in (TRAIN, "test", "validation", "val", "valid", "dev", "eval")}
SPLIT_NAMES |= {"training": TRAIN, "testing": "test"}
NAME_THE_SPLITS = "Name the splits yourself, as in train=PATH test=PATH, or from Python with a dict."


@dataclass(frozen=True)
class Listing:
    split: str | None  # as the user named it
    place: str
    is_folder: bool
    files: Sequence[File]
    warnings: list[str] = dataclasses.field(default_factory=list)

    @classmethod
    def of(cls, split: str | None, place: str, leave_out: Collection[str]) -> "Listing":
        if files.is_folder(place):
            return cls(split, place, True, PackedList(File, files.below(place, leave_out)))
        if not (file := files.file_at(place)):
            raise UsageError(f"{place} is neither a file nor a folder. A pipe can't be read twice: save it to a file.")
        return cls(split, place, False, [file])

    @functools.cached_property
    def one_of_each(self) -> dict[str, str]:
        """A path for each `kind_of_name` among the files."""
        return {kind_of_name(file.path): file.path for file in self.files}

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


def by_split(listings: Sequence[Listing]) -> dict[str, list[File]]:
    """One file alone is `train`. Several go by names such as train.csv, test/0.csv and instances_val2017.json."""
    unnamed = [file.path for each in listings if not each.split for file in each.files]
    # Not commonpath, which would take a slash out of s3://.
    shared = os.path.commonprefix(unnamed)  # noqa: RUF071
    root = shared.rpartition("/")[0] + "/" if len(unnamed) > 1 else None
    words = {path: _split_words(path[len(root) :]) if root else [] for path in unnamed}
    doubtful = [path for path in unnamed if len(set(words[path])) > 1]
    if doubtful:
        _drop_shared_words(list(words.values()))
    named = {path: next(iter(words[path]), None) for path in unnamed}
    if doubtful:
        path = doubtful[0]
        listings[0].warnings.append(f"{path} is named for two splits, and is put in {named[path]}. {NAME_THE_SPLITS}")
    if any(named.values()) and not all(named.values()):
        with_name, without = (next(path for path in named if bool(named[path]) == it) for it in (True, False))
        raise UsageError(f"{with_name} is named for a split, but {without} is not. {NAME_THE_SPLITS}")
    splits: dict[str, dict[File, None]] = {}
    for listing in listings:
        if listing.split and not listing.files:
            raise UsageError(f"{listing.split}: {listing.place} holds no file of the source's kind.")
        for file in listing.files:
            splits.setdefault(listing.split or named[file.path] or TRAIN, {})[file] = None
    # Sorted, so that the order in which files are given changes nothing.
    return {name: sorted(splits[name], key=lambda file: _naturally(file.path)) for name in sorted(splits)}


def _split_words(path: str) -> list[str]:
    return [SPLIT_NAMES[word] for word in re.findall("[a-z]+", path.lower()) if word in SPLIT_NAMES]


def _drop_shared_words(names: list[list[str]]) -> None:
    """A word that starts every name tells no split from another, as in blood_test_train and blood_test_val."""
    while all(len(words) > 1 and words[0] == names[0][0] for words in names):
        for words in names:
            del words[0]


def _naturally(text: str) -> tuple[list[str | int], str]:
    parts = re.split("([0-9]{1,100})", text)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], text


def in_class_order(names: Collection[str]) -> tuple[str, ...]:
    """As text, which is what other loaders do; but whole numbers by value, so that the class 10 comes after 9."""
    are_numbers = all(re.fullmatch("-?[0-9]{1,18}", name) for name in names)
    return tuple(sorted(sorted(names), key=int) if are_numbers else sorted(names))


def lookalikes(names: Collection[str]) -> list[str]:
    """A warning, if two classes are probably one that was typed in two ways."""
    seen: dict[str, str] = {}
    for name in sorted(names):
        first = seen.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
        if first != name:
            return [f"{first!r} and {name!r} are stored as two classes. If they are one, spell it one way."]
    return []


def class_name(text: str) -> str:
    """TFDS keeps a class's name as one stripped line of a UTF-8 file."""
    name = " ".join(text.split()) if not text.isprintable() else text.strip()
    return unicodedata.normalize("NFC", name.encode(errors="backslashreplace").decode())
