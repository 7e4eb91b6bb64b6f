"""Which files of a version folder a build wrote. Only those are ever replaced or deleted."""

import contextlib
import re
from collections.abc import Collection, Iterable

from shardwriter.errors import BuildError, DamageError
from shardwriter.format import checksums, manifest
from shardwriter.format.dataset_info import FEATURES_NAME, INFO_NAME, parse_dataset_info
from shardwriter.storage.interface import Storage

ALWAYS_WRITTEN = (INFO_NAME, FEATURES_NAME, manifest.NAME, checksums.NAME)
_OURS = re.compile(r"shardwriter\.(json|skipped\.jsonl|[^/]+\.(idx|inputs|shape|provenance|recipe|tasks))")
_SHARD = re.compile(r"\w+-[^/]+\.(tfrecord|array_record|parquet|riegeli)-\d{5,}-of-\d{5,}(_index\.json)?")
_BY_TFDS = re.compile(r"(dataset_info|features|metadata)\.json|[^/]+\.(labels\.txt|image\.json|subwords|tokens)")


def is_named_like_output(name: str) -> bool:
    return name == checksums.NAME or any(pattern.fullmatch(name) for pattern in (_OURS, _SHARD, _BY_TFDS))


def built_files(folder: Storage, names: Collection[str]) -> set[str]:
    """Those of `names`, the folder's files, that belong to a dataset: whole or damaged, ours or stock TFDS's."""
    ours = set(filter(_OURS.fullmatch, names))
    listed = _listed(folder) if checksums.NAME in names else set()
    is_our_list = manifest.NAME in listed  # Downloaded data often comes with a SHA256SUMS of its own.
    if is_our_list and INFO_NAME in names:
        return ours | listed.intersection(names)
    # There is no list to go by, so the names must tell.
    described = _described(folder) if INFO_NAME in names else set()
    if not (ours or is_our_list or described or (FEATURES_NAME in names and _holds_features(folder))):
        return set()
    found = {*ours, *(described or filter(_SHARD.fullmatch, names)), *filter(_BY_TFDS.fullmatch, names)}
    # --publish-dir adds a list to its copy of a dataset from stock TFDS.
    if is_our_list or manifest.NAME in names or (INFO_NAME in listed and listed <= {*found, checksums.NAME}):
        found |= {checksums.NAME, *(listed if is_our_list else ())}
    return found.intersection(names)


def require_free(folder: Storage, wanted: Iterable[str], foreign: Collection[str]) -> None:
    """Raise if writing the `wanted` files would replace a `foreign` one."""
    taken = {part for name in foreign for part in _with_folders(name)}
    for name in sorted(wanted):
        if clash := name if name in taken else next((part for part in _with_folders(name) if part in foreign), None):
            raise BuildError(
                f"{folder / clash} was not written by a build, and the dataset needs that name. "
                "Move it elsewhere and run again, or use another --data-dir."
            )


def _with_folders(name: str) -> list[str]:
    parts = name.split("/")
    return ["/".join(parts[:count]) for count in range(1, len(parts) + 1)]


def _listed(folder: Storage) -> set[str]:
    with contextlib.suppress(DamageError, FileNotFoundError):
        return {checksums.NAME, *checksums.parse_checksums((folder / checksums.NAME).read_bytes(), checksums.NAME)}
    return set()


def _described(folder: Storage) -> set[str]:
    with contextlib.suppress(DamageError, FileNotFoundError):
        info = parse_dataset_info((folder / INFO_NAME).read_bytes(), INFO_NAME)
        shards = [shard for split in info.splits.values() for shard in split.shards]
        return {
            INFO_NAME,
            *shards,
            *(f"{shard}_index.json" for shard in shards),
            *(["LICENSE"] if info.has_license else []),
        }
    return set()


def _holds_features(folder: Storage) -> bool:
    return b"tensorflow_datasets." in (folder / FEATURES_NAME).read_bytes()
