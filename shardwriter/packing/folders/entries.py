"""What the layout [split/][class/]file says about each file: its split, its class and its caption."""

import itertools
import os
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from shardwriter.errors import UsageError
from shardwriter.packing.formats import CAPTIONS
from shardwriter.packing.listing import NAME_THE_SPLITS, SPLIT_NAMES, Listing, class_name
from shardwriter.writing.split_names import TRAIN
from shardwriter.writing.values.files import File


class Entry(NamedTuple):
    path: str
    size: int
    version: int
    start: int  # where, in the path, the part below the split's folder starts
    caption: tuple[str, int, int] | None  # the fields of its File

    @property
    def name(self) -> str:
        """Composed, as macOS and Linux spell accents differently, and the hold-out goes by this."""
        name = self.path[self.start :]
        return name if name.isascii() else unicodedata.normalize("NFC", name.encode(errors="backslashreplace").decode())

    @property
    def folder(self) -> str:
        """The class's folder, or nothing."""
        folder, is_within, _ = self.path[self.start :].partition("/")
        return folder if is_within else ""

    @property
    def label(self) -> str | None:
        return class_name(self.folder) or None


def entries(listings: Sequence[Listing], noun: str, leave_out: Callable[[File], None]) -> Iterator[tuple[str, Entry]]:
    """Each with its split. `leave_out` is told of the text files that are no caption of anything."""
    found: set[str] = set()
    for listing in listings:
        named = listing.split or (len(listings) > 1 and SPLIT_NAMES.get(os.path.basename(listing.place).lower()))
        start = len(listing.place.rstrip("/") if listing.is_folder else os.path.dirname(listing.place)) + 1
        splits = _split_folders(listing, start, noun, bool(named))
        found.update(splits.values() or [named or TRAIN])
        for file, caption in _with_captions(listing.files, leave_out):
            top = file.path[start:].partition("/")[0]
            split, below = (splits[top], start + len(top) + 1) if splits else (named or TRAIN, start)
            yield split, Entry(*file, below, caption and (*caption,))
    if sum(each.is_folder for each in listings) > len(found) and not any(listing.split for listing in listings):
        raise UsageError(f"Give the one folder that holds the classes' folders. Or: {NAME_THE_SPLITS}")


def _is_caption(file: File) -> bool:
    return file.path.lower().endswith(CAPTIONS)


def _split_folders(listing: Listing, start: int, noun: str, is_one_split: bool) -> dict[str, str]:
    """The split of each top folder, if they are all splits."""
    depths: dict[str, int] = {}
    for file in itertools.filterfalse(_is_caption, listing.files):
        top, *rest = file.path[start:].split("/")
        depths[top if rest else ""] = max(len(rest), depths.get(top, 0))
    if not depths:
        raise UsageError(f"{listing.place} holds no {noun}.")
    splits = {top: SPLIT_NAMES[top.lower()] for top in depths if top.lower() in SPLIT_NAMES and not is_one_split}
    others = sorted(depths.keys() - splits.keys())
    # A folder named train that holds nothing but files may well be a class, beside bus and car.
    if others and (len(splits) > 1 or any(depths[top] > 1 for top in splits)):
        other = f"the folder {others[-1]}" if others[-1] else f"{noun} of its own"
        raise UsageError(f"{listing.place} holds the split {min(splits)}, but also {other}. {NAME_THE_SPLITS}")
    return {} if others else splits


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
