"""Which folders are splits and which are classes, where each file is one example."""

import os
import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from shardwriter.packing.classes import class_name
from shardwriter.packing.listing import Listing
from shardwriter.packing.splits import NAME_THE_SPLITS, split_of_word, split_words
from shardwriter.writing.split_names import TRAIN

_FILLER = re.compile(r"(\*|[^a-z]|set|data|split|files|images|imgs|audio|clips|videos)*")
_PARTS_OF_AN_EXAMPLE = re.compile(
    r"(jpeg)?(images?|imgs?)|masks?|labels?|annotations?|segmentation\w*|gt|ground_?truth"
)
_LIKE_SPLITS = re.compile(
    r"unlabell?ed|unsup|extra|pred(ict(ion)?s?)?|inference|query|gallery|(un)?seen|rest|new|submission|public|private"
    r"|final|verif(y|ication)|held[-_ ]out|hold[-_ ]out|ood"
)
_AS_CLASSES = "If they are classes, give the source as train=FOLDER."


class Role(NamedTuple):
    split: str
    label: str  # empty outside any class's folder
    start: int  # where, in a path below the source, the name of the example starts


def roles_of(listing: Listing, names: Iterable[str], is_one_of_several: bool) -> dict[str, Role]:
    """Say what each folder means, by its path below the source. `names` are the paths of its examples there."""
    folders: dict[str, list[str]] = {}
    in_file_names: set[str] | None = set()  # The splits that all files are named for.
    for name in names:
        folder, _, file_name = name.rpartition("/")
        if folder not in folders:
            folders[folder] = folder.split("/") if folder else []
        if in_file_names is not None:
            in_file_names = in_file_names.union(words) if (words := split_words(file_name)) else None
    split = listing.split or (_splits_among([os.path.basename(listing.place)]) if is_one_of_several else {}).get(
        os.path.basename(listing.place)
    )
    if not split:
        for level in range(max(map(len, folders.values()), default=0)):
            here = {parts[level] if len(parts) > level else "" for parts in folders.values()}
            if splits := _splits_among(here):
                return _with_splits(listing, folders, level, splits)
            is_flat = all(len(parts) == level + 1 for parts in folders.values() if parts[level : level + 1] == [TRAIN])
            if doubt := _doubt_about(here, level, is_flat):
                listing.questions.append(f"In {listing.place}, {doubt}. {NAME_THE_SPLITS} {_AS_CLASSES}")
                break
        else:
            _ask_about_classes(listing, folders.values())
        if in_file_names and len(in_file_names) > 1:
            listing.questions.append(
                f"The files in {listing.place} are named for {' and '.join(sorted(in_file_names))}. Move them into "
                "folders of those names, or if they are all one split, give the source as train=FOLDER."
            )
    above = _repeated_name(os.path.basename(listing.place), folders.values()) if split else 0
    return {folder: Role(split or TRAIN, _label(parts[above:]), 0) for folder, parts in folders.items()}


def _label(parts: Sequence[str]) -> str:
    return class_name(parts[0]) if parts else ""


def _repeated_name(name: str, below: Iterable[Sequence[str]]) -> int:
    """1 if all lies in a folder of the same name, as unpacking training_set.zip into training_set leaves it."""
    return int(all(list(parts[:1]) == [name] for parts in below))


def _pattern(name: str) -> str:
    """The name with a star for its split, in which seg_train and seg_test agree."""
    return re.sub("[a-z]+", lambda word: "*" if split_of_word(word[0]) else word[0], name.lower())


def _splits_among(names: Collection[str]) -> dict[str, str]:
    """Return each folder's split, or nothing unless all are splits."""
    words = {name: split_words(name) for name in names}
    if any(len(each) != 1 for each in words.values()):
        return {}
    patterns, splits = set(map(_pattern, names)), {name: each[0] for name, each in words.items()}
    are_plain = all(map(_FILLER.fullmatch, patterns))
    return splits if are_plain or (len(patterns) == 1 and len(set(splits.values())) > 1) else {}


def _doubt_about(names: Collection[str], level: int, is_flat: bool) -> str | None:
    named = sorted(name for name in names if split_words(name))
    plain = [name for name in named if _FILLER.fullmatch(_pattern(name))]
    others = sorted(set(names) - set(named))
    # A folder named train that holds nothing but files is a class, beside bus and car.
    is_vehicle = [name.lower() for name in plain] == [TRAIN] and is_flat and others and "" not in others
    if plain and not (is_vehicle and not any(_LIKE_SPLITS.fullmatch(name.lower()) for name in others)):
        other = next((name for name in [*others, *named] if name not in plain), "")
        contrast = f"{other} is not" if other else "some files lie outside it"
        return f"{plain[0]} is named like a split, and {contrast}"
    are_paired = len(set(map(_pattern, named))) < len(named)
    if len({split for name in named for split in split_words(name)}) > 1 and (are_paired or not (others or level)):
        return f"{' and '.join(named[:4])} may be splits or classes"
    return None


def _ask_about_classes(listing: Listing, folders: Collection[Sequence[str]]) -> None:
    tops = sorted({parts[0] if parts else "" for parts in folders})
    if len(tops) == 1 and len(inner := sorted({parts[1] for parts in folders if len(parts) > 1})) > 1:
        listing.questions.append(
            f"All of {listing.place} lies in {tops[0]}. If {inner[0]} and {inner[1]} are classes, give "
            f"{listing.place}/{tops[0]} as the source. If {tops[0]} is the one class, give it as train={listing.place}."
        )
    _ask_about_parts(listing, tops)


def _ask_about_parts(listing: Listing, classes: Collection[str]) -> None:
    if len(classes) > 1 and all(_PARTS_OF_AN_EXAMPLE.fullmatch(name.lower()) for name in classes):
        listing.questions.append(
            f"In {listing.place}, {' and '.join(sorted(classes))} look like parts of each example, "
            "and not like classes. "
            f"Pack a table that pairs their files, with --column NAME=image, or --exclude one. {_AS_CLASSES}"
        )


def _with_splits(
    listing: Listing, folders: dict[str, list[str]], level: int, splits: dict[str, str]
) -> dict[str, Role]:
    outer = sorted({"/".join(parts[:level]) for parts in folders.values()})
    if len(outer) > 1:
        if level > 1 or any(len(parts) > 2 for parts in folders.values()):
            listing.questions.append(
                f"In {listing.place}, {outer[0]} and {outer[1]} each have splits. Give one of them as the source, or "
                "name the splits of all, as in train='FOLDER/*/train' test='FOLDER/*/test'."
            )
        _ask_about_parts(listing, outer)
        return {folder: Role(splits[parts[level]], _label(parts), 0) for folder, parts in folders.items()}
    roles = {}
    for name, split in splits.items():
        below = {folder: parts[level + 1 :] for folder, parts in folders.items() if parts[level] == name}
        above = level + 1 + _repeated_name(name, below.values())
        for folder in below:
            parts = folders[folder]
            roles[folder] = Role(split, _label(parts[above:]), sum(len(part) + 1 for part in parts[:above]))
    _ask_about_parts(listing, {role.label for role in roles.values()})
    return roles
