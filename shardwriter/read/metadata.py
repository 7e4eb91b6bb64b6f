"""What `dataset_info.json` and the manifest together say about an opened build."""

from dataclasses import dataclass
from typing import Any

from shardwriter.format import checksums, manifest
from shardwriter.format.dataset_info import FEATURES_NAME, INFO_NAME, Split, parse_dataset_info, parse_json
from shardwriter.storage.folder import Folder

__all__ = ["FEATURES_NAME", "INFO_NAME", "Metadata", "Split", "read_digests", "read_json", "read_metadata"]


@dataclass(frozen=True)
class Metadata:
    name: str  # As name[/config]:version.
    description: str
    file_format: str
    splits: dict[str, Split]
    manifest: manifest.Manifest | None  # None where stock TFDS built the dataset.

    @property
    def shortfall(self) -> str | None:
        return self.manifest.shortfall if self.manifest else None


def read_json(folder: Folder, name: str) -> Any:
    return parse_json(folder.read(name), folder.place(name))


def read_digests(folder: Folder) -> dict[str, str]:
    """Return `folder.digests`, but a missing or damaged SHA256SUMS is an error."""
    return folder.digests or checksums.parse_checksums(folder.read(checksums.NAME), folder.place(checksums.NAME))


def read_metadata(folder: Folder) -> Metadata:
    info, built = parse_dataset_info(folder.read(INFO_NAME), folder.place(INFO_NAME)), None
    if manifest.NAME in folder:
        built = manifest.parse_manifest(folder.read(manifest.NAME), folder.place(manifest.NAME))
    config = f"/{info.config}" if info.config else ""
    name = f"{info.name}{config}:{info.version or str(folder.path).rpartition('/')[2]}"
    return Metadata(name, info.description, info.file_format, info.splits, built)
