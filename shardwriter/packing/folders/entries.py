"""What the layout [split/][class/]file says about each file: its split, its class and its caption."""

import itertools
import os
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from shardwriter.errors import UsageError
from shardwriter.packing.folder_roles import roles_of
from shardwriter.packing.formats import CAPTIONS
from shardwriter.packing.listing import Listing
from shardwriter.packing.splits import NAME_THE_SPLITS
from shardwriter.writing.values.files import File


class Entry(NamedTuple):
    path: str
    size: int
    version: int
    start: int  # where, in the path, the part below the split's folder starts
    caption: tuple[str, int, int] | None  # the fields of its File
    label: str  # empty outside any class's folder

    @property
    def name(self) -> str:
        """Composed, as macOS and Linux spell accents differently, and the hold-out goes by this."""
        name = self.path[self.start :]
        return name if name.isascii() else unicodedata.normalize("NFC", name.encode(errors="backslashreplace").decode())


def entries(listings: Sequence[Listing], noun: str, leave_out: Callable[[File], None]) -> Iterator[tuple[str, Entry]]:
    """Yield the examples' files, each with its split.

    `leave_out` is told of the text files that are no caption of anything.
    """
    found: set[str] = set()
    for listing in listings:
        names = (listing.name_of(file) for file in listing.files if not _is_caption(file))
        if not (roles := roles_of(listing, names, len(listings) > 1)):
            raise UsageError(f"{listing.place} holds no {noun}.")
        found.update(role.split for role in roles.values())
        start = len(listing.place.rstrip("/") if listing.is_folder else os.path.dirname(listing.place)) + 1
        for file, caption in _with_captions(listing.files, leave_out):
            role = roles[file.path[start:].rpartition("/")[0]]
            yield (
                role.split,
                Entry(*file, start + role.start, caption and (*caption,), role.label * listing.has_classes),
            )
    if sum(each.is_folder for each in listings) > len(found) and not any(listing.split for listing in listings):
        raise UsageError(f"Give the one folder that holds the classes' folders. Or: {NAME_THE_SPLITS}")


def _is_caption(file: File) -> bool:
    return file.path.lower().endswith(CAPTIONS)


def _with_captions(files: Iterable[File], leave_out: Callable[[File], None]) -> Iterator[tuple[File, File | None]]:
    """The caption of a.jpg is a.jpg.txt or a.txt. Files come in order of name, so those lie together."""

    def up_to_first_dot(file: File) -> str:
        return file.path[: file.path.find(".", file.path.rfind("/"))]

    for _, together in itertools.groupby(files, up_to_first_dot):
        group = list(together)
        texts = [file for file in group if _is_caption(file)]
        if not texts:
            yield from zip(group, itertools.repeat(None))
            continue
        texts.sort(key=lambda file: -CAPTIONS.index(os.path.splitext(file.path)[1].lower()))
        by_stem, unused = {os.path.splitext(file.path)[0]: file for file in texts}, set(texts)
        for file in itertools.filterfalse(_is_caption, group):
            caption = by_stem.get(file.path) or by_stem.get(os.path.splitext(file.path)[0])
            unused -= {caption}
            yield file, caption
        for file in sorted(unused):
            leave_out(file)
