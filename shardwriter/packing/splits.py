"""The splits that the names of files speak of."""

import os
import re
from collections.abc import Collection, Sequence

from shardwriter.errors import UsageError
from shardwriter.packing.listing import Listing
from shardwriter.writing.split_names import TRAIN
from shardwriter.writing.values.files import File

SPLIT_NAMES = {
    name: name for name in (TRAIN, "test", "validation", "val", "valid", "dev", "eval", "holdout", "heldout")
}
SPLIT_NAMES |= {"training": TRAIN, "testing": "test", "evaluation": "eval"}
NAME_THE_SPLITS = "Name the splits yourself, as in train=PATH test=PATH, or from Python with a dict."
_HUB_SHARD = re.compile(r"(\w+(?:\.\w+)*)-\d{5}-of-\d{5}\b.*", re.ASCII)


def split_of_word(word: str) -> str | None:
    return SPLIT_NAMES.get(re.sub("(set|data|images)$", "", word))


def split_words(name: str) -> list[str]:
    return list(filter(None, map(split_of_word, re.findall("[a-z]+", name.lower()))))


def as_split_name(name: str) -> str:
    """The Hub allows dots and TFDS does not."""
    return SPLIT_NAMES.get(name) or re.sub(r"[^A-Za-z0-9_]", "_", "all_" if name.lower() == "all" else name)


def by_split(listings: Sequence[Listing]) -> dict[str, list[File]]:
    """One file alone is `train`. Several go by names such as train.csv, test/0.csv and instances_val2017.json."""
    unnamed, questions = (
        [file.path for each in listings if not each.split for file in each.files],
        listings[0].questions,
    )
    named = _by_hub_names(unnamed, questions) or _by_words(unnamed, questions)
    splits: dict[str, dict[File, None]] = {}
    for listing in listings:
        if listing.split and not listing.files:
            raise UsageError(f"{listing.split}: {listing.place} holds no file of the source's kind.")
        for file in listing.files:
            splits.setdefault(listing.split or named[file.path], {})[file] = None
    # Sorted, so that the order in which files are given changes nothing.
    return {name: sorted(splits[name], key=lambda file: _naturally(file.path)) for name in sorted(splits)}


def _by_hub_names(paths: Collection[str], questions: list[str]) -> dict[str, str] | None:
    """Find the splits of files that are named as on the Hugging Face Hub.

    On the Hub, data/NAME-00000-of-00002.parquet belongs to the split NAME, whatever that is.
    """
    matches = {path: _HUB_SHARD.fullmatch(os.path.basename(path)) for path in paths}
    if not paths or not all(matches.values()):
        return None
    names = {path: match[1] for path, match in matches.items() if match}
    distinct, folders = sorted(set(names.values())), {os.path.dirname(path) for path in paths}
    is_hubs = all(os.path.basename(folder) == "data" for folder in folders)
    starts_like_a_split = [re.split("[._]", name)[0] in SPLIT_NAMES for name in distinct]
    if len(distinct) == 1:
        return dict.fromkeys(paths, as_split_name(distinct[0])) if is_hubs and starts_like_a_split[0] else None
    if not is_hubs and not any(starts_like_a_split):
        if not any(split_words(path.removeprefix(_root_of(paths))) for path in paths):
            questions.append(f"The shards {distinct[0]} and {distinct[1]} may be two splits, or one. {NAME_THE_SPLITS}")
        return None
    if len(set(map(as_split_name, distinct))) < len(distinct):
        questions.append(f"Two of the splits {', '.join(distinct)} would get one name. {NAME_THE_SPLITS}")
    return {path: as_split_name(name) for path, name in names.items()}


def _root_of(paths: Collection[str]) -> str:
    return os.path.commonprefix(list(paths)).rpartition("/")[0] + "/"  # noqa: RUF071  commonpath would mangle s3://


def _by_words(paths: Collection[str], questions: list[str]) -> dict[str, str]:
    root = _root_of(paths)
    words = {path: split_words(path.removeprefix(root)) if len(paths) > 1 else [] for path in paths}
    # A word that starts every name tells no split from another, as in blood_test_train and blood_test_val.
    while len({tuple(each[:1]) for each in words.values()}) == 1 and min(map(len, words.values())) > 1:
        words = {path: each[1:] for path, each in words.items()}
    if doubtful := next((path for path, each in words.items() if len(set(each)) > 1), None):
        questions.append(f"{doubtful} is named for two splits. {NAME_THE_SPLITS}")
    if any(words.values()) and not all(words.values()):
        with_name, without = (next(path for path in words if bool(words[path]) == it) for it in (True, False))
        raise UsageError(f"{with_name} is named for a split, but {without} is not. {NAME_THE_SPLITS}")
    return {path: each[0] if each else TRAIN for path, each in words.items()}


def _naturally(text: str) -> tuple[list[str | int], str]:
    parts = re.split("([0-9]{1,100})", text)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], text
