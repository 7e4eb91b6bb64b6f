"""The layout of TFDS's download folder and checksum files, which we share with it."""

import hashlib
import inspect
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tree
from tensorflow_datasets.core import utils
from tensorflow_datasets.core.download import checksums, download_manager, downloader, resource

from shardwriter.compat.capability import tfds_capability

DOWNLOADING = tfds_capability(
    "Downloading",
    *("download.checksums:UrlInfo", "download.checksums:load_url_infos", "download.checksums:get_all_url_infos"),
    *("download.resource:get_dl_fname", "download.downloader:_get_filename"),
)


@dataclass(frozen=True)
class Identity:
    """What a file is, or is registered to be."""

    size: int
    sha256: str
    filename: str | None

    def same_bytes(self, other: "Identity | None") -> bool:
        return other is not None and (self.size, self.sha256) == (other.size, other.sha256)


def _identity(info: Any) -> Identity:
    return Identity(int(info.size), info.checksum, info.filename)


def _url_info(identity: Identity) -> Any:
    return checksums.UrlInfo(utils.Size(identity.size), identity.sha256, identity.filename)


def registered_identities(builder: Any) -> dict[str, Identity]:
    infos = {**checksums.get_all_url_infos(), **(builder.url_infos or {})}
    return {url: _identity(info) for url, info in infos.items()}


def checksums_file(builder: Any) -> Path | None:
    path = builder._checksums_path
    return Path(utils.to_write_path(path)) if path else None


def read_checksums(path: os.PathLike[str]) -> dict[str, Identity]:
    return {url: _identity(info) for url, info in checksums.load_url_infos(path).items()}


def add_checksums(path: Path, identities: Mapping[str, Identity]) -> None:
    checksums.save_url_infos(path, {url: _url_info(identity) for url, identity in identities.items()})


def download_name(url: str, sha256: str | None = None) -> str:
    """The name in the download folder: made from the content's checksum, or without one from the URL's."""
    return str(resource.get_dl_fname(url, sha256 or hashlib.sha256(url.encode()).hexdigest()))


def dataset_folder(root: Path, dataset: str) -> Path:
    """An older TFDS keeps the files of all datasets in one folder, and looks nowhere else."""
    find = getattr(download_manager.DownloadManager, "_get_dl_path", None)
    return root if find and "legacy_mode" not in inspect.signature(find).parameters else root / dataset


def info_file(path: Path) -> Path:
    return Path(f"{path}.INFO")


def read_info(path: Path) -> Identity | None:
    """What the .INFO file beside a download says of it, or None if that is missing or unreadable."""
    try:
        found = json.loads(info_file(path).read_bytes())["url_info"]
        return Identity(int(found["size"]), found["checksum"], found.get("filename"))
    except (OSError, ValueError, KeyError, TypeError):
        return None


def info_contents(url: str, dataset: str, identity: Identity) -> dict[str, Any]:
    return {
        "dataset_names": [dataset],
        "original_fname": identity.filename,
        "url_info": _url_info(identity).asdict(),
        "urls": [url],
    }


def served_name(response: Any) -> str:
    """The file name that TFDS takes from a response, which decides how the file is extracted."""
    return str(downloader._get_filename(response))


def method_for_name(name: str) -> str:
    guess = getattr(resource, "guess_extract_method", None) or resource._guess_extract_method
    return str(guess(name).name)


def method_for_path(path: Path | str) -> str:
    """Goes by the name under which the file was served, if it has an .INFO file, and else by its own."""
    return str(resource.Resource(path=path).extract_method.name)


def stated_method(item: Any) -> str | None:
    """The extraction method that a builder set on a Resource itself."""
    method = item._extract_method if isinstance(item, resource.Resource) else None
    return str(method.name) if method else None


def subfolder_of(item: Any) -> str:
    """The folder below the download folder that a Resource asks for. In an older TFDS none can."""
    return os.fspath(getattr(item, "relative_download_dir", ""))


def leaves(structure: Any) -> list[tuple[tuple[object, ...], Any]]:
    """The items of nested dicts and lists, each with the keys that lead to it."""
    return list(tree.flatten_with_path(structure))


def shaped_like(structure: Any, items: list[Any]) -> Any:
    return tree.unflatten_as(structure, items)
