"""From what the user typed, a folder or a dataset's name, to version folders."""

import fnmatch
import json
import os
import re
from collections.abc import Iterator

from shardwriter.errors import BuildGoneError, UsageError
from shardwriter.format.checksums import is_inside
from shardwriter.format.dataset_info import DEFAULT_CONFIG_NAME, INFO_NAME
from shardwriter.storage.backends import open_folder, storage_at
from shardwriter.storage.cache import Cache
from shardwriter.storage.folder import Folder
from shardwriter.storage.interface import Storage
from shardwriter.storage.kept import kept_builds, kept_place, version_folder
from shardwriter.storage.object_store import switch

PathArgument = str | os.PathLike[str]

VERSION_NAME = re.compile(r"\d+\.\d+\.\d+")
_NAME = re.compile(r"(?P<name>[A-Za-z]\w*)(?:/(?P<config>[\w+.-]+))?(?::(?P<version>[\d*]+\.[\d*]+\.[\d*]+))?")
_BUILD = re.compile(r"[0-9a-f]{16}|tfds-[0-9a-f]{11}")
# Downloads, hidden folders, and the folders that hold unfinished and replaced builds, and recipes.
_NO_DATASETS = re.compile(r"downloads|\..*|incomplete\..*|\d+\.\d+\.\d+\.(incomplete.*|work|uploads|kept|private.*)")


def find_datasets(path: PathArgument, *, kept: bool = False) -> list[Folder]:
    """The version folder at `path`, or all of those below it. With `kept`, each is followed by its kept builds."""
    root = storage_at(path)
    if not root.is_dir():
        problem = "is a file" if root.is_file() else "does not exist"
        raise UsageError(f"{root} {problem}. Give a dataset's version folder, or a folder with datasets below it.")
    found = [root] if _has_info(root) else list(_version_folders(root, set()))
    found = [each for each in found if not each.remote or _has_info(each)]  # One may be half published.
    if not found:
        raise UsageError(f"{root} holds no dataset: there is no version folder, such as 1.0.0, in or below it.")
    return [open_folder(place) for each in found for place in (each, *(_kept_places(each.resolve()) if kept else ()))]


def find_dataset(
    path: PathArgument, data_dir: PathArgument | None = None, cache: Cache | None = None, build: str | None = None
) -> Folder:
    """One dataset. Where they are left open: the default config, the highest version, and the published build."""
    place = _find_version_folder(path, data_dir)
    return open_folder(place, cache) if build is None else _open_build(version_folder(place.resolve()), build, cache)


def _open_build(place: Storage, build: str, cache: Cache | None) -> Folder:
    if not isinstance(build, str) or not _BUILD.fullmatch(build):
        raise UsageError(f"{build!r} is not a build's id. `shardwriter inspect` shows the ids, of 16 characters each.")
    if _has_info(copy := kept_place(place, build)) and not _has_info(place):  # The next build is being published.
        return open_folder(copy, cache)
    published = open_folder(place, cache)
    if published.build == build:
        return published
    if _has_info(copy):
        return open_folder(copy, cache)
    others = [published.build] if published.build else []
    others += [each.name for each in _kept_places(place)]
    raise BuildGoneError(
        f"{place} has no build {build}{', only ' + ', '.join(others) if others else ''}. "
        "A build is gone once it is replaced. To keep the last N replaced builds, build with --keep N."
    )


def _kept_places(place: Storage) -> list[Storage]:
    return [each.place for each in kept_builds(place) if each.is_whole]


def _find_version_folder(path: PathArgument, data_dir: PathArgument | None) -> Storage:
    folder = storage_at(path)
    if folder.remote:
        data_dir = None
    if data_dir is None and (found := _choose(folder, "*")):
        return found
    root = storage_at(data_dir or os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets")
    name = _NAME.fullmatch(os.fspath(path))
    parent, version = (
        (root / name["name"] / (name["config"] or ""), name["version"]) if name else (root / str(folder), None)
    )
    if (name or data_dir) and (found := _choose(parent, version or "*")):
        return found
    nearby = parent if (name or data_dir) and parent.is_dir() else folder
    others = [str(each) for each in _version_folders(nearby, set())] if nearby.is_dir() else []
    problem = f"{path} is not a dataset's folder" + (f", nor the name of a dataset in {root}." if name else ".")
    remedy = f"Choose one of: {', '.join(others[:10])}." if others else "Check the path or data dir, or build it first."
    raise UsageError(f"{problem} {remedy}")


def _has_info(folder: Storage) -> bool:
    return (folder / INFO_NAME).is_file()


def _subfolders(folder: Storage) -> list[Storage]:
    try:
        return [each for each in folder.subfolders() if not _NO_DATASETS.fullmatch(each.name)]
    except PermissionError:
        if folder.name == "lost+found":
            return []
        raise UsageError(f"{folder} can't be listed. Change its permissions, or name a dataset's own folder.") from None


def _is_version_folder(folder: Storage) -> bool:
    if not VERSION_NAME.fullmatch(folder.name):
        return False
    if _has_info(folder):
        return True
    if folder.remote:
        # Shards without metadata are not a dataset yet. But one that is being replaced must not be passed over.
        return folder.with_suffix_added(switch.SUFFIX).is_file()
    # On a disk they are a damaged dataset. A config may be named like a version too, but has versions below it.
    return folder.is_dir() and not any(VERSION_NAME.fullmatch(each.name) for each in _subfolders(folder))


def _version_folders(folder: Storage, seen: set[Storage]) -> Iterator[Storage]:
    if folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    if _is_version_folder(folder):
        yield folder
    else:
        for each in _subfolders(folder):
            yield from _version_folders(each, seen)


def _choose(folder: Storage, version: str) -> Storage | None:
    if _has_info(folder) or _is_version_folder(folder):
        return folder if version == "*" or fnmatch.fnmatch(folder.name, version) else None
    versions = [
        each for each in _subfolders(folder) if _is_version_folder(each) and fnmatch.fnmatch(each.name, version)
    ]
    if versions:
        return max(versions, key=lambda each: tuple(map(int, each.name.split("."))))
    try:
        default = json.loads((folder / DEFAULT_CONFIG_NAME).read_bytes())["default_config_name"]
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return _choose(folder / default, version) if isinstance(default, str) and is_inside(default) else None
