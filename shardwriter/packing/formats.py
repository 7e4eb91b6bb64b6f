"""The formats that `pack` reads. A new one is an entry here, and a `Packer` in a folder of its own."""

import functools
import os
import re
from collections.abc import Callable
from typing import NamedTuple

from shardwriter.writing.values import suffixes
from shardwriter.writing.values.suffixes import COMPRESSIONS, suffix_of

# Labels, notes and metadata often lie beside the data. Where a folder holds several formats, the lowest rank is taken
# for the data, and `left_out` asks if the others may be data too.
LAYOUT, IMAGES, TABLE, MEDIA, JSON, OTHER = range(6)


class Format(NamedTuple):
    """Functions are named as "module:name", below `shardwriter.packing`, and are called with (listings, settings)."""

    name: str  # as messages call it
    packer: str  # the function that gives the `Packer`
    rank: int
    suffixes: tuple[str, ...] = ()  # Only such files are listed for the packer. Without any, all files are.
    named_suffixes: tuple[str, ...] = ()  # These count only for a file that is given by name.
    companions: tuple[str, ...] = ()  # Such files are listed for the packer too, but don't suggest the format.
    pattern: str | None = None  # A regular expression for whole file names that suggest it, whatever their suffix.
    confirm: str | None = None  # If the names suggest the format, this function has the last word.
    is_guessed: bool = True  # False if only --source-format can choose it.
    column: str = ""  # For media: the kind of a table's column that names such files.
    unread: tuple[str, ...] = ()  # The suffixes of its kin that can't be read.

    @property
    def is_media(self) -> bool:
        return bool(self.column)

    def has(self, path: str, in_folder: bool) -> bool:
        suffix = suffix_of(path)
        return suffix in self.suffixes or (not in_folder and suffix in self.named_suffixes) or self._matches(path)

    def takes(self, path: str, in_folder: bool) -> bool:
        return self.has(path, in_folder) or path.lower().endswith(self.companions)

    def _matches(self, path: str) -> bool:
        return bool(self.pattern and re.fullmatch(self.pattern, os.path.basename(path)))


_TEXT = (".txt", ".text", ".md", ".log")
CAPTIONS = (".caption", ".txt", ".lab")  # If a file has several, the first of these counts.
_NO_TABLE = "folders.packer:has_no_table_options"

# By the name that --source-format takes. Of several layouts that fit, the first is taken.
FORMATS = {
    # Datasets
    "dataset": Format(
        "a dataset",
        "dataset.packer:Datasets",
        LAYOUT,
        pattern=r"dataset_info\.json",
        confirm="dataset.packer:are_datasets",
    ),
    "tfrecord": Format(
        "TFRecord files",
        "dataset.loose:LooseRecords",
        TABLE,
        (".tfrecord", ".tfrecords", ".tfrec", ".tfr", ".record"),
        # Shards are often named like train.tfrecord-00000-of-00004 or train-00000-of-01024.
        pattern=r"(.*\.(tfrecords?|record)[-_.]\d+(-of-\d+)?|[^.]*-\d+-of-\d+)(\.gz|\.zlib|\.z)?",
    ),
    # Tables
    "csv": Format("CSV or TSV", "tables.formats:delimited", TABLE, (".csv", ".tsv", ".tab", ".psv"), (".txt",)),
    "jsonl": Format("JSON Lines", "tables.formats:json_rows", TABLE, (".jsonl", ".ndjson")),
    "parquet": Format("Parquet", "tables.formats:parquet", TABLE, (".parquet", ".pq")),
    "arrow": Format("Arrow", "tables.formats:arrow", OTHER, (".arrow", ".arrows", ".feather")),
    "numpy": Format("NumPy arrays", "tables.formats:array_rows", OTHER, (".npy", ".npz")),
    "numpy-files": Format("NumPy arrays", "tables.formats:array_files", OTHER, (".npy", ".npz"), is_guessed=False),
    "lines": Format("text", "tables.formats:text_lines", OTHER, _TEXT, is_guessed=False),
    "text-files": Format("text", "tables.formats:text_files", OTHER, _TEXT, is_guessed=False),
    "hf-saved": Format(
        "a saved Hugging Face dataset",
        "tables.formats:saved_dataset",
        LAYOUT,
        pattern=r"state\.json",
        confirm="tables.hf_folders:is_saved",
    ),
    "hf-metadata": Format(
        "media with a metadata table",
        "tables.formats:metadata",
        LAYOUT,
        pattern=r"metadata\.(csv|jsonl|parquet)",
        confirm="tables.formats:has_metadata",
    ),
    # Media
    "json": Format("JSON or COCO", "json_files:packer_for", JSON, (".json",)),
    "images": Format(
        "images",
        "folders.packer:ImageFolder",
        IMAGES,
        suffixes.IMAGES,
        companions=CAPTIONS,
        column="image",
        unread=suffixes.UNREAD_IMAGES,
    ),
    "audio": Format(
        "audio",
        "folders.packer:AudioFolder",
        MEDIA,
        suffixes.AUDIO,
        column="audio",
        unread=suffixes.UNREAD_AUDIO,
        companions=CAPTIONS,
        confirm=_NO_TABLE,
    ),
    "video": Format(
        "video",
        "folders.packer:VideoFolder",
        MEDIA,
        suffixes.VIDEO,
        column="video",
        unread=suffixes.UNREAD_VIDEO,
        companions=CAPTIONS,
        confirm=_NO_TABLE,
    ),
    "webdataset": Format("WebDataset tars", "archives.packer:WebDataset", MEDIA, (".tar", ".tgz")),
}


def kind_of_name(path: str) -> str:
    """Files for which this is equal are alike to every format, so that only one of them need be shown to each."""
    name = path[path.rfind("/") + 1 :]
    if _any_pattern()(name):
        return "/" + "/".join(key for key, format in FORMATS.items() if format.has(name, False))
    last = name[name.rfind(".") :] if "." in name else ""
    return suffix_of(name) + last if last.lower() in COMPRESSIONS else last


@functools.cache
def _any_pattern() -> Callable[[str], object]:
    return re.compile("|".join(f"(?:{each.pattern})" for each in FORMATS.values() if each.pattern)).fullmatch
