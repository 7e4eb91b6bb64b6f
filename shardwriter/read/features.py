"""A dataset's feature tree, from its features and label files."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from shardwriter.codec.schema import (
    Feature,
    Group,
    leaves,
    member_nodes,
    member_stem,
    numpy_dtype,
    parse_features,
    prune_node,
)
from shardwriter.errors import DamageError
from shardwriter.read.metadata import FEATURES_NAME, read_json
from shardwriter.storage.folder import REMEDY, Folder


@dataclass(frozen=True, repr=False, eq=False)
class StoredFeatures(Mapping[str, "StoredFeatures"]):
    """A feature as a dataset stores it, held without TFDS. For a dict of features, it maps each name to its own."""

    node: dict[str, Any]  # Its part of `features.json`.
    schema: Feature  # The same, parsed, with the class names.
    stem: str | None  # How the names of its label files begin. None for the whole dataset's features.
    label_files: dict[str, bytes]

    def __getitem__(self, name: str) -> "StoredFeatures":
        node = (member_nodes(self.node) or {})[name]
        assert isinstance(self.schema, Group)
        return StoredFeatures(node, self.schema.children[name], member_stem(self.stem, name), self.label_files)

    def __iter__(self) -> Iterator[str]:
        return iter(member_nodes(self.node) or ())

    def __len__(self) -> int:
        return len(member_nodes(self.node) or ())

    def __bool__(self) -> bool:
        return True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StoredFeatures) and self.schema == other.schema

    def __repr__(self) -> str:
        described = (
            (f"{path}: " if path else "") + f"{leaf.kind} {leaf.dtype} {lengths + leaf.shape}"
            for path, leaf, lengths in leaves(self.schema)
        )
        return f"<shardwriter features {', '.join(described)}>"


def stored_features(folder: Folder, schema: Feature) -> StoredFeatures:
    """Return the features as they are stored. `schema` is what `read_features` gave, or a selection of its fields."""
    node, files = read_json(folder, FEATURES_NAME), dict[str, bytes]()

    def read_text(name: str) -> str | None:
        return files.setdefault(name, folder.read(name)).decode(errors="replace") if name in folder else None

    if parse_features(node, read_text) != schema:
        node = prune_node(node, schema)
    return StoredFeatures(node, schema, None, files)


def read_features(folder: Folder) -> Feature:
    def read_text(name: str) -> str | None:
        return folder.read(name).decode(errors="replace") if name in folder else None

    try:
        features = parse_features(read_json(folder, FEATURES_NAME), read_text)
        for _, leaf, _ in leaves(features):
            numpy_dtype(leaf.dtype)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise DamageError(f"{folder.place(FEATURES_NAME)} does not describe features ({error!r}). {REMEDY}") from None
    return features
