"""What the folders around a table's files say about its rows."""

import os
import re
import urllib.parse
from collections.abc import Sequence
from typing import Any

from shardwriter.packing.folder_roles import roles_of
from shardwriter.packing.listing import Listing
from shardwriter.packing.splits import by_split
from shardwriter.writing.values.files import File

_NULL = "__HIVE_DEFAULT_PARTITION__"

Constants = dict[str, dict[str, Any]]  # By file, the columns that have one value in all its rows.


def partitions(listings: Sequence[Listing]) -> Constants:
    """The columns that Spark, Hive, DuckDB and pandas keep in folders' names, as in sales/year=2024/part-0.parquet.

    Only folders below the source count: below a folder that was given, or below the one that given files share.
    """
    named = [each.place for each in listings if not each.is_folder]
    shared = os.path.commonprefix(named).rpartition("/")[0]  # noqa: RUF071  commonpath would mangle s3://
    found: Constants = {}
    for listing in listings:
        for file in listing.files:
            folders = file.path[len(listing.place if listing.is_folder else shared) :].split("/")[:-1]
            pairs = [map(urllib.parse.unquote, it.split("=", 1)) for it in folders if re.match("[^=]+=", it)]
            if pairs:
                found[file.path] = {name: None if value == _NULL else value for name, value in pairs}
    for name in {name for values in found.values() for name in values}:
        holders = [values for values in found.values() if values.get(name) is not None]
        # As in a CSV file, a leading zero makes a code of a number.
        if all(re.fullmatch("0|-?[1-9][0-9]{0,17}", values[name]) for values in holders):
            for values in holders:
                values[name] = int(values[name])
    return found


def splits_and_classes(listings: Sequence[Listing], root: str) -> tuple[dict[str, list[File]], dict[str, str | None]]:
    """Find the splits and classes of files that are one example each, in [split/][class/] folders.

    There are no classes unless there are two.
    """
    splits: dict[str, list[File]] = {}
    classes: dict[str, str | None] = {}
    questions = listings[0].questions
    unnamed = Listing(
        None, root.rstrip("/"), True, [it for each in listings if not each.split for it in each.files], questions
    )
    for listing in [unnamed, *(each for each in listings if each.split)]:
        roles = roles_of(listing, map(listing.name_of, listing.files), False)
        for file in listing.files:
            role = roles[listing.name_of(file).rpartition("/")[0]]
            splits.setdefault(role.split, []).append(file)
            classes[file.path] = role.label or None
    by_name = by_split([Listing(split, root, True, files, questions) for split, files in splits.items()])
    return by_name, classes if len(set(classes.values()) - {None}) > 1 else {}
