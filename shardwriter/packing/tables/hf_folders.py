"""The folders that Hugging Face's `datasets` writes and reads: `save_to_disk`'s, and media with a metadata table."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from shardwriter.errors import BuildError
from shardwriter.packing.listing import Listing
from shardwriter.packing.settings import Settings
from shardwriter.packing.splits import by_split
from shardwriter.packing.tables.batch import Batch
from shardwriter.writing.values import audio, files, images, video
from shardwriter.writing.values.files import File

METADATA = re.compile(r"metadata\.(csv|jsonl|parquet)")


def _named(listings: Sequence[Listing], name: str) -> list[tuple[Listing, File]]:
    return [(each, file) for each in listings for file in each.files if os.path.basename(file.path) == name]


def _state(file: File) -> dict[str, Any] | None:
    try:
        state = json.loads(files.read(file.path))
    except (OSError, ValueError):
        return None
    return state if isinstance(state, dict) and "_data_files" in state else None


def is_saved(listings: Sequence[Listing], settings: Settings) -> bool:
    return any(each.is_folder and _state(file) for each, file in _named(listings, "state.json"))


def saved_splits(listings: Sequence[Listing]) -> dict[str, list[File]]:
    """Return each split's files as state.json lists them. The others are what `map` and `filter` cached."""
    known = {file.path: file for each in listings for file in each.files}
    states = [(each, file, state) for each, file in _named(listings, "state.json") if (state := _state(file))]
    if not states:
        raise BuildError("The source has no state.json. Give the folder that save_to_disk wrote.")
    for _, file in _named(listings, "dataset_dict.json"):
        for split in json.loads(files.read(file.path))["splits"]:
            _require(known, f"{os.path.dirname(file.path)}/{split}/state.json", file)
    parts: list[Listing] = []
    for listing, file, state in states:
        folder = os.path.dirname(file.path)
        is_of_dict = f"{os.path.dirname(folder)}/dataset_dict.json" in known
        split = os.path.basename(folder) if is_of_dict else state.get("_split") if len(states) == 1 else None
        split = split if split and re.fullmatch(r"\w+", split, re.ASCII) and split.lower() != "all" else None
        if is_of_dict and not split and not listing.split:
            raise BuildError(f"{os.path.basename(folder)!r} can't name a split. Name each yourself: SPLIT={folder}.")
        data = [_require(known, f"{folder}/{entry['filename']}", file) for entry in state["_data_files"]]
        parts.append(Listing(listing.split or split, folder, True, data, listing.questions))
    return by_split([part for part in parts if part.files] or parts)


def _require(known: dict[str, File], path: str, lister: File) -> File:
    if path not in known:
        raise BuildError(f"{path} is missing, though {lister.path} lists it. Copy the whole folder again.")
    return known[path]


def metadata_files(listings: Sequence[Listing]) -> list[Listing]:
    return [each.only([it for it in each.files if METADATA.fullmatch(os.path.basename(it.path))]) for each in listings]


@dataclass(frozen=True)
class MediaColumns:
    """The columns that a metadata table implies: `file_name` gives `image` or `audio`, and `X_file_name` gives `X`."""

    sources: dict[str, str]  # by new column, the one that names its files
    kinds: dict[str, str]
    has_class_folders: bool

    @classmethod
    def of(cls, first: Batch, media: Sequence[str]) -> "MediaColumns":
        """Find the columns that name media files. `media` are the media files' paths below their tables' folders."""
        sources, kinds = {}, {}
        for name in sorted(first.names()):
            if match := re.fullmatch("(?:(.+)_)?file_name(s?)", name):
                named = [it for value in first.column(name) for it in (value if isinstance(value, list) else [value])]
                if kind := next(filter(None, map(media_kind, named)), None):
                    column = match[1] or kind + match[2]
                    if column not in first.names():
                        sources[column], kinds[column] = name, kind
        folders = {path.split("/")[0] if "/" in path else None for path in media}
        has_classes = "file_name" in sources.values() and "label" not in first.names()
        has_classes = has_classes and len(folders) > 1 and None not in folders
        return cls(sources, kinds | ({"label": "label"} if has_classes else {}), has_classes)

    def values(self, batch: Batch) -> dict[str, list[Any]]:
        added = {column: batch.column(name) for column, name in self.sources.items()}
        if self.has_class_folders:
            paths = (os.path.normpath(str(name).replace("\\", "/")) for name in batch.column("file_name"))
            added["label"] = [path.split("/")[0] if "/" in path else None for path in paths]
        return added


def media_kind(path: object) -> str | None:
    suffix = os.path.splitext(str(path).strip())[1].lower()
    kinds = {"image": images.SUFFIXES, "audio": audio.SUFFIXES, "video": video.SUFFIXES}
    return next((kind for kind, suffixes in kinds.items() if suffix in suffixes), None)
