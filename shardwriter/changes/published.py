"""The dataset that is published already: which of its splits are whole, and the recipe that it was made by."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from shardwriter.changes.digest import digest_values
from shardwriter.errors import DamageError
from shardwriter.format import checksums, frames, manifest
from shardwriter.format.dataset_info import FEATURES_NAME, INFO_NAME, Split, parse_dataset_info
from shardwriter.format.index import index_name
from shardwriter.format.recipe import StoredRecipe
from shardwriter.storage.store import Store


@dataclass(frozen=True)
class Published:
    splits: dict[str, Split]
    file_format: str
    manifest: manifest.Manifest | None  # None if stock TFDS built it
    digests: dict[str, str] = field(default_factory=dict)
    recipe: StoredRecipe | None = None
    damage: dict[str, str] = field(default_factory=dict)  # by split

    @property
    def build(self) -> str | None:
        return checksums.build_id(self.digests) if self.digests else None

    def feature_files(self, store: Store) -> dict[str, bytes]:
        names = [name for name in self.digests if name == FEATURES_NAME or name.endswith(".labels.txt")]
        return {name: store.read(name) for name in names if "/" not in name}


def recipe_name(splits: Iterable[Split], digests: Mapping[str, str]) -> str:
    """Name a recipe after the shards that it gave, so it can't be taken for that of a dataset put in their place."""
    shards = sorted((shard, digests.get(shard)) for split in splits for shard in split.shards)
    return f"shardwriter.{digest_values(shards)}.recipe"


def read_published(store: Store) -> Published | None:
    """Read the published dataset, if there is one.

    Raises DamageError if the metadata is not whole. What concerns one split goes into `damage`.
    """
    sizes = store.sizes()
    if not sizes:
        return None
    if INFO_NAME not in sizes:
        raise DamageError(f"it has no {INFO_NAME}")
    info = parse_dataset_info(store.read(INFO_NAME), INFO_NAME)
    if not info.splits:
        raise DamageError("it has no splits")
    built = manifest.parse_manifest(store.read(manifest.NAME), manifest.NAME) if manifest.NAME in sizes else None
    digests = checksums.parse_checksums(store.read(checksums.NAME), checksums.NAME) if checksums.NAME in sizes else {}
    damage = {}
    for name, split in info.splits.items():
        if missing := [file for file in files_of(name, split, digests) if file not in sizes]:
            damage[name] = f"it lacks {missing[0]}"
        elif built and info.file_format == "tfrecord":
            framing = sum(sizes[file] for file in split.shards) - split.bytes
            if framing not in (0, frames.OVERHEAD * split.examples):
                damage[name] = f"the shards of {name} have the wrong size"
    recipe = StoredRecipe.parse(store.read_private(recipe_name(info.splits.values(), digests))) if built else None
    return Published(info.splits, info.file_format, built, digests, recipe, damage)


def files_of(name: str, split: Split, digests: Mapping[str, str]) -> list[str]:
    return [*split.shards, index_name(name)] if index_name(name) in digests else list(split.shards)
