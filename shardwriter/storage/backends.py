"""From an address to its back end."""

import os
import re
from pathlib import Path

from shardwriter.errors import UsageError
from shardwriter.options import local_data_dir
from shardwriter.storage.cache import Cache
from shardwriter.storage.disk.folder import DiskFolder
from shardwriter.storage.disk.storage import DiskStorage
from shardwriter.storage.disk.store import DiskStore
from shardwriter.storage.folder import Folder
from shardwriter.storage.gcs.storage import GcsStorage
from shardwriter.storage.interface import Storage
from shardwriter.storage.object_store.folder import RemoteFolder
from shardwriter.storage.object_store.storage import ObjectStorage
from shardwriter.storage.object_store.store import RemoteStore
from shardwriter.storage.s3.storage import S3Storage
from shardwriter.storage.store import Store

_OBJECT_STORES: dict[str, type[ObjectStorage]] = {"s3": S3Storage, "gs": GcsStorage}
_PREFIXES = tuple(f"{scheme}://" for scheme in _OBJECT_STORES)
_WITHOUT_A_SLASH = tuple(f"{scheme}:/" for scheme in _OBJECT_STORES)


def is_remote(address: object) -> bool:
    return str(address).startswith(_PREFIXES)


def storage_at(address: str | os.PathLike[str]) -> Storage:
    """A path, `s3://bucket/key` or `gs://bucket/key`."""
    text = os.fspath(address)
    if text.startswith("/"):  # The commonest case, for each of a million input files.
        return DiskStorage(text)
    if is_remote(text):
        match = re.fullmatch(r"(\w+)://([\w.-]+)(?:/(.*))?", text, re.DOTALL)
        if not match:
            raise UsageError(f"{text} names no bucket. Write it like {text[:2]}://bucket/prefix.")
        if match[1] == "s3" and match[2].endswith("--x-s3"):
            raise UsageError(
                f"{text} is in a directory bucket, whose listings have no order. Use a general purpose one."
            )
        return _OBJECT_STORES[match[1]](match[2], (match[3] or "").rstrip("/"))
    if "://" in text:
        raise UsageError(f"{text} is not on a disk, S3 or GCS. Copy it to a local folder first.")
    if text.startswith(_WITHOUT_A_SLASH):
        raise UsageError(f"{text} has lost a slash, as it does in a pathlib.Path. Give the address as a string.")
    return DiskStorage(os.path.expanduser(text))


def open_folder(place: Storage, cache: Cache | None = None) -> Folder:
    """The build that is in exactly this folder now. `cache` keeps what is read from a bucket."""
    return RemoteFolder(place, cache) if isinstance(place, ObjectStorage) else DiskFolder(Path(place.address))


def open_store(data_dir: str, full_name: str, work_dir: Path | None) -> Store:
    """Return the store for a dataset, on a disk or in an object store. `full_name` is name[/config]/version."""
    return store_at(storage_at(data_dir) / full_name, work_dir)


def store_at(place: Storage, work_dir: Path | None = None) -> Store:
    if isinstance(place, ObjectStorage):
        return RemoteStore(place, work_dir or Path(local_data_dir(None), f".{place.scheme}-work"))
    return DiskStore(Path(place.address), work_dir)
