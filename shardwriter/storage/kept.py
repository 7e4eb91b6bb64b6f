"""Replaced builds, kept for the readers that are still on them.

Each is a copy in `VERSION.kept/BUILD`, where TFDS does not look. It is made while the build is still published, so
a reader always finds it in one of the two places. Its note is written first and removed last, and says what to remove.
Its `dataset_info.json` is written last and removed first, so a copy that has one is whole.
"""

import contextlib
import datetime
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass

from shardwriter.errors import DamageError
from shardwriter.format import checksums
from shardwriter.format.dataset_info import INFO_NAME
from shardwriter.storage.interface import Stamp, Storage

VERSION = 1
SUFFIX = ".kept"
_NOTE = "shardwriter.kept.json"


@dataclass(frozen=True)
class KeptBuild:
    place: Storage
    number: int  # Counts up, whatever the clock does.
    replaced: str  # ISO 8601
    sizes: dict[str, int]
    is_whole: bool


def kept_place(folder: Storage, build: str) -> Storage:
    return folder.with_suffix_added(SUFFIX) / build


def version_folder(place: Storage) -> Storage:
    """The version folder that a kept build came from. Any other folder is its own."""
    parent = place.parent
    return parent.parent / parent.name.removesuffix(SUFFIX) if parent.name.endswith(SUFFIX) else place


def kept_builds(folder: Storage) -> list[KeptBuild]:
    """The last one replaced comes first."""
    found = folder.map(_read_note, folder.with_suffix_added(SUFFIX).subfolders())
    return sorted(filter(None, found), key=lambda each: -each.number)


def keep_published(folder: Storage, built: Mapping[str, Stamp], new_build: str) -> None:
    """Copy the `built` files of the published dataset, unless the new build has the same content."""
    if INFO_NAME not in built or (build := _name_of(folder, built)) == new_build:
        return
    place, earlier = kept_place(folder, build), kept_builds(folder)
    sizes = {name: stamp.size for name, stamp in built.items()}
    whole = next((each for each in earlier if each.place == place and each.is_whole), None)
    note = {
        "format_version": VERSION,
        "number": earlier[0].number + 1 if earlier else 1,
        "replaced": datetime.datetime.now().astimezone().isoformat(timespec="seconds"),
        "sizes": whole.sizes if whole else sizes,
    }
    (place / _NOTE).write_text(json.dumps(note, indent=2) + "\n")
    if not whole:
        folder.copy_files([name for name in sizes if name != INFO_NAME], place)
        folder.copy_files([INFO_NAME], place)


def prune(folder: Storage, keep: int, published_build: str) -> None:
    """Remove all but the last `keep` replaced builds, and any copy that a killed run left unfinished."""
    builds = kept_builds(folder)
    staying = [each for each in builds if each.is_whole and each.place.name != published_build][:keep]
    for each in builds:
        if each not in staying:
            remove(each)


def remove(build: KeptBuild) -> None:
    for names in ([INFO_NAME], build.sizes, [_NOTE]):
        build.place.parent.delete_files(f"{build.place.name}/{name}" for name in names)


def _name_of(folder: Storage, built: Mapping[str, Stamp]) -> str:
    with contextlib.suppress(DamageError):
        if checksums.NAME in built:
            return checksums.build_id(checksums.parse_checksums((folder / checksums.NAME).read_bytes(), checksums.NAME))
    # Stock TFDS leaves no digests from which to derive an id.
    return "tfds-" + hashlib.sha256(repr(sorted(built.items())).encode()).hexdigest()[:11]


def _read_note(place: Storage) -> KeptBuild | None:
    """Read a kept build's note. Return None for a folder that is not ours, which is then left alone."""
    try:
        note = json.loads((place / _NOTE).read_bytes())
        sizes = {name: int(size) for name, size in note["sizes"].items()}
        if note["format_version"] > VERSION or not all(map(checksums.is_inside, sizes)):
            return None
        return KeptBuild(place, int(note["number"]), str(note["replaced"]), sizes, (place / INFO_NAME).is_file())
    except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
        return None
