"""Keeping the splits of a published dataset, with their labels and metadata, in the one that replaces it."""

import copy
import json
import shutil
from collections.abc import Sequence
from typing import Any

from shardwriter.changes.published import Published, files_of
from shardwriter.engine.builder_state import saved_features
from shardwriter.errors import BuildError
from shardwriter.format.dataset_info import FEATURES_NAME
from shardwriter.storage.store import Store

_METADATA_NAME = "metadata.json"
_REMEDY = "so the splits that it has cannot be kept. Build them all again: --overwrite, without --split."


class KeptSplits:
    """Make this once `_split_generators` has run, and before any split does."""

    def __init__(self, store: Store, old: Published, kept: Sequence[str], info: Any) -> None:
        self._store = store
        self._info = info
        self.splits = {name: old.splits[name] for name in kept}
        self._sums = old.digests
        files = {name: files_of(name, split, self._sums) for name, split in old.splits.items()}
        self.digests = {file: self._sums[file] for name in kept for file in files[name] if file in self._sums}
        # What a builder wrote beside its shards is kept too, unless this run writes it anew.
        self.small_files = store.scratch / "published"
        shutil.rmtree(self.small_files, ignore_errors=True)
        for name in self._sums.keys() - {file for each in files.values() for file in each}:
            (self.small_files / name).parent.mkdir(parents=True, exist_ok=True)
            (self.small_files / name).write_bytes(store.read(name))
        try:
            # A kept split's generator may be the one that names the labels.
            info.features.load_metadata(self.small_files, None)
        except ValueError:
            raise BuildError(f"The labels differ from those of {store.folder}, {_REMEDY}") from None
        self._untouched = copy.deepcopy(_as_json(info.metadata)) if isinstance(info.metadata, dict) else None
        if info.metadata is not None and self._untouched is None:
            info.metadata.load_metadata(self.small_files)

    def require_same_features(self) -> None:
        now = saved_features(self._info, self._store.scratch)[FEATURES_NAME]
        if json.loads(now) != json.loads((self.small_files / FEATURES_NAME).read_bytes()):
            raise BuildError(f"The features differ from those of {self._store.folder}, {_REMEDY}")

    def merge_metadata(self) -> None:
        path, metadata = self.small_files / _METADATA_NAME, self._info.metadata
        if self._untouched is not None and path.exists():
            merged = _merge(json.loads(path.read_bytes()), self._untouched, _as_json(metadata))
            metadata.clear()
            dict.update(metadata, merged)


def _as_json(metadata: dict[Any, Any]) -> Any:
    return json.loads(json.dumps(dict(metadata), default=str))


def _merge(old: Any, untouched: Any, new: Any) -> Any:
    """What this run's splits have set stands. The rest is as the earlier run left it."""
    if isinstance(old, dict) and isinstance(new, dict):
        before = untouched if isinstance(untouched, dict) else {}
        return old | {key: _merge(old.get(key, value), before.get(key, ...), value) for key, value in new.items()}
    return old if new == untouched else new
