"""Files whose names say that they are a numbered set, and so show what a broken or repeated download has left."""

import itertools
import re
from collections.abc import Iterator, Sequence

from shardwriter.packing.listing import Listing
from shardwriter.packing.splits import split_words
from shardwriter.writing.values import files

_OF_A_TOTAL = re.compile(r"(.*/[^/]*?)(\d{1,9})([-_]of[-_])(\d{1,9})([^/]*)")
_TAR = re.compile(r"(.*/(?:[^/]*[^\d/])?)(0\d{3,8})(\.tar(?:\.\w+)?|\.tgz)")  # As WebDataset and img2dataset name them.


def gaps_in(listings: Sequence[Listing]) -> Iterator[str]:
    """A file that exists and was not given, as by a pattern, is no gap. Nor is what one named file lacks."""
    if len(listings) == 1 and not listings[0].is_folder:
        return
    sets: dict[tuple[str, str, int], set[str]] = {}
    for path in _paths(listings):
        if match := _OF_A_TOTAL.fullmatch(path):
            start, number, between, total, end = match.groups()
            # The Hub once put a hash after the total, which differs from shard to shard.
            end = re.sub("^-[0-9a-f]{16}", "-*", end)
            key = start, between + total + end, int(total)
        elif match := _TAR.fullmatch(path):
            key, number = (match[1], match[3], 0), match[2]
        else:
            continue
        sets.setdefault(key, set()).add(number)
    for (start, end, total), written in sets.items():
        numbers, width = set(map(int, written)), min(map(len, written))
        first = int(total in numbers) if total else min(numbers)  # Some writers count from 1.
        missing = (each for each in range(first, first + total if total else max(numbers)) if each not in numbers)
        for path in (f"{start}{number:0{width}}{end}" for number in itertools.islice(missing, 100)):
            if not (files.file_at(path) or ("*" in end and files.matches(path))):
                yield f"{path} is missing from its set of shards. Fetch it, or give --partial to pack the others."
                return


def repeated_sets(listings: Sequence[Listing]) -> Iterator[str]:
    totals: dict[tuple[str, str], tuple[str, str]] = {}
    folders: dict[tuple[str, ...], str] = {}
    for listing in listings:
        for match in filter(None, map(_OF_A_TOTAL.fullmatch, _paths([listing]))):
            path, (folder, _, name) = match[0], match[1].rpartition("/")
            other, total = totals.setdefault((match[1], match[5].rpartition(".")[2]), (path, match[4]))
            if total != match[4]:
                yield (
                    f"{other} and {path} are of two sets of shards. Leave the old one out, "
                    f"with --exclude '*of-{total}*'."
                )
                return
            # Folders that are splits or partitions rightly repeat names.
            key = (name, *split_words(folder), *(part for part in folder.split("/") if "=" in part))
            if not listing.split and listing.is_folder and folders.setdefault(key, folder) != folder:
                yield (
                    f"{folders[key]} and {folder} each have the shards {name}*, as the subsets of a repository do. "
                    "Give one of them as the source, or name the splits of both, as in train='FOLDER/*/train-*'."
                )
                return


def _paths(listings: Sequence[Listing]) -> Iterator[str]:
    return (file.path for each in listings for file in each.files)
