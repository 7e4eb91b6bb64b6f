"""A source's layout, decided once: its format, the role of each file, and the questions that are left open."""

import dataclasses
import os
import pkgutil
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import xxhash

from shardwriter.errors import BuildError, UsageError
from shardwriter.packing import hub_card, lake_tables, shard_sets
from shardwriter.packing.formats import FORMATS, JSON, LAYOUT, Format, kind_of_name
from shardwriter.packing.left_out import Others
from shardwriter.packing.listing import LeftOut, Listing
from shardwriter.packing.settings import Packer, Settings
from shardwriter.units import counted
from shardwriter.writing.values import files

_IN_A_DATASET = re.compile(r"/[0-9]+\.[0-9]+\.[0-9]+[^/]*/")
_SPARK_LEFTOVER = re.compile("(^|/)_temporary/")
_HIDDEN_FROM_ARROW = re.compile("(^|/)_[^/=]*(/|$)")
_IMG2DATASET_STATS = re.compile(r"(.*/\d{5,})_stats\.json")
_CLASSES_SHOWN = 8


@dataclass
class Plan:
    format: Format
    listings: list[Listing]  # with the files that are data
    questions: list[str]
    warnings: list[str]
    passed_over: dict[str, LeftOut]  # by the reason why they are known not to be data
    is_partial: bool

    def packer(self, settings: Settings) -> Packer:
        packer: Packer = _load(self.format.packer)(self.listings, settings)
        packer.warnings += self.warnings
        packer.has_partial_source |= self.is_partial
        return packer

    def describe(self, packer: Packer) -> str:
        lines = [f"Packing {counted(sum(len(each.files) for each in self.listings), 'file')} as {self.format.name}."]
        if packer.split_sizes:
            lines.append(f"  Splits: {', '.join(f'{name} ({size})' for name, size in packer.split_sizes.items())}")
        if classes := packer.classes:
            more = f" and {len(classes) - _CLASSES_SHOWN:,} more" if len(classes) > _CLASSES_SHOWN else ""
            lines.append(f"  Classes: {', '.join(classes[:_CLASSES_SHOWN])}{more}")
        lines += [f"  {line}" for why, left in self.passed_over.items() for line in left.warning(f"Left out, as {why}")]
        return "\n".join(lines)


def plan_for(places: Sequence[tuple[str | None, str]], settings: Settings, own_folders: Collection[str]) -> Plan:
    questions: list[str] = []
    passed_over: dict[str, LeftOut] = {}

    def without(listing: Listing, why: str, is_left: Any) -> Listing:
        left = passed_over.setdefault(why, LeftOut())
        return listing.without(is_left, left.add)

    listings = [Listing.of(split, place, own_folders, questions) for split, place in places]
    if settings.exclude:
        listings = [without(it, "--exclude says", lambda f, it=it: settings.excludes(it.name_of(f))) for it in listings]
    if len(listings) == 1 and (declared := hub_card.declared_listings(listings[0], settings.subset)):
        named = {file.path for each in declared for file in each.files}
        without(listings[0], "not in the card's subset", lambda file: file.path not in named)
        listings = declared
    elif settings.subset:
        raise UsageError("--subset needs one folder whose README.md declares configs. Leave it out.")
    if shards := _img2dataset_shards(listings):
        listings = [without(it, "img2dataset's records", lambda f: _is_about_shard(f.path, shards)) for it in listings]
        listings = [dataclasses.replace(each, has_classes=False) for each in listings]
    chosen = settings.source_format
    format = FORMATS[chosen] if chosen else _recognise(listings, settings)
    if (format.packer.startswith("tables.") and format.rank != LAYOUT) or format.rank == JSON:
        lake_tables.refuse_lake_tables(listings)
        hidden = _HIDDEN_FROM_ARROW if format is FORMATS["parquet"] else _SPARK_LEFTOVER
        listings = [
            without(it, "no part of a table", lambda file, it=it: hidden.search(it.name_of(file)))
            if it.is_folder
            else it
            for it in listings
        ]
    others = Others(format)
    taken = [_narrowed(each, format, bool(chosen), others) for each in listings]
    questions += _among_our_folders(listings, format, settings, own_folders)
    if not any(each.files for each in taken):
        names = f"Its files' names end in {', '.join(format.suffixes)}."
        raise BuildError(f"The source holds no {format.name}. {' '.join(questions) or names}")
    questions += [*others.questions(taken, bool(chosen)), *_in_two_splits(taken, format)]
    gaps = []
    if format.suffixes and not format.is_media:
        repeated = list(shard_sets.repeated_sets(taken))
        gaps = [] if repeated else list(shard_sets.gaps_in(taken))
        questions += repeated + ([] if settings.partial else gaps)
    return Plan(format, taken, questions, others.warnings(), passed_over | {"notes": others.notes}, bool(gaps))


def _load(name: str) -> Any:
    return pkgutil.resolve_name(f"shardwriter.packing.{name}")


def _img2dataset_shards(listings: Sequence[Listing]) -> set[str]:
    """Find the shards that img2dataset wrote.

    It writes 00000.tar or a folder 00000, and beside that 00000.parquet and 00000_stats.json.
    """
    if not any(".json" in each.one_of_each and ".parquet" in each.one_of_each for each in listings):
        return set()
    paths = [file.path for each in listings for file in each.files]
    shards = {match[1] for match in map(_IMG2DATASET_STATS.fullmatch, paths) if match}
    return (
        shards
        if any(path.removesuffix(".tar") in shards or os.path.dirname(path) in shards for path in paths)
        else set()
    )


def _is_about_shard(path: str, shards: set[str]) -> bool:
    return path.removesuffix(".parquet") in shards or (path.endswith(".json") and os.path.dirname(path) in shards)


def _narrowed(listing: Listing, format: Format, is_chosen: bool, others: Others) -> Listing:
    """A file that is given by name, with its format, may be called anything."""
    if not format.suffixes or (is_chosen and not listing.is_folder):
        return listing
    taken = {kind for kind, path in listing.one_of_each.items() if format.takes(path, listing.is_folder)}
    if len(taken) == len(listing.one_of_each):
        return listing
    return listing.without(lambda file: kind_of_name(file.path) not in taken, others.add)


def _in_two_splits(listings: Sequence[Listing], format: Format) -> Iterator[str]:
    if len({each.split for each in listings}) > 1 and format is not FORMATS["dataset"]:
        splits: dict[int, str | None] = {}
        for listing in listings:
            for file in listing.files:
                other = splits.setdefault(xxhash.xxh3_64_intdigest(os.fsencode(file.path)), listing.split)
                if other != listing.split:
                    yield (
                        f"{file.path} would be in both {other} and {listing.split}. "
                        "Give each SPLIT=SOURCE its own files."
                    )
                    return


def _among_our_folders(
    listings: list[Listing], format: Format, settings: Settings, ours: Collection[str]
) -> Iterator[str]:
    """The user's own files may lie in a folder that is passed over because the build writes there."""
    for folder in sorted(ours):
        for listing in listings:
            if folder.startswith(listing.place.rstrip("/") + "/") and files.is_folder(folder):
                for file in files.below(folder, ours):
                    is_users = format.has(file.path, True) and not _IN_A_DATASET.search(file.path, len(folder))
                    if is_users and not settings.excludes(listing.name_of(file)):
                        yield (
                            f"{file.path} lies in {folder}, where the build keeps its own files. To pack it, put "
                            f"--data-dir outside the source. Otherwise give --exclude '{os.path.basename(folder)}'."
                        )
                        return


def _is_among(format: Format, listings: list[Listing]) -> bool:
    return any(format.has(path, each.is_folder) for each in listings for path in each.one_of_each.values())


def _recognise(listings: list[Listing], settings: Settings) -> Format:
    found = [
        format
        for format in FORMATS.values()
        if format.is_guessed
        and _is_among(format, listings)
        and (not format.confirm or _load(format.confirm)(listings, settings))
    ]
    if not found:
        raise BuildError(f"The source holds no files of a known format. Give --source-format: {', '.join(FORMATS)}.")
    in_folders = all(each.is_folder for each in listings)
    # Files that are given by name were all meant, so among them only the last rank gives way.
    rank = max(min(format.rank for format in found), LAYOUT if in_folders else JSON)
    first = [format for format in found if format.rank == LAYOUT][:1] or [each for each in found if each.rank <= rank]
    if FORMATS["images"] in first and not in_folders:
        raise UsageError("Give the folder that holds the images, not the image files.")
    if len(first) > 1:
        raise BuildError(
            f"The source mixes {' and '.join(sorted(format.name for format in first))}. "
            "Give files of one kind, or choose one with --source-format."
        )
    return first[0]
