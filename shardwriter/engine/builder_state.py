"""Digests of what a builder may change as it runs: its features and its metadata."""

import json
import tempfile
from pathlib import Path
from typing import Any

from shardwriter.changes.digest import digest_bytes, digest_values
from shardwriter.format.dataset_info import FEATURES_NAME


def features_state(info: Any) -> str:
    """Quick, and so without the names of labels. Those can be set only once, which also sets their count."""
    return digest_bytes(json.dumps(info.features.to_json(), sort_keys=True, default=repr).encode())


def features_and_metadata_state(info: Any) -> str:
    metadata = dict(info.metadata) if isinstance(info.metadata, dict) else getattr(info.metadata, "__dict__", None)
    return digest_values(features_state(info), metadata)


def saved_features(info: Any, scratch: Path) -> dict[str, bytes]:
    """The files that describe the features, label names among them."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        info.features.save_config(folder)
        sort_features_file(Path(folder))
        return {path.name: path.read_bytes() for path in sorted(Path(folder).iterdir()) if path.is_file()}


def sort_features_file(folder: Path) -> None:
    """TFDS writes it from a protobuf map, whose order differs from process to process."""
    path = folder / FEATURES_NAME
    path.write_text(json.dumps(json.loads(path.read_bytes()), indent=4, sort_keys=True))
