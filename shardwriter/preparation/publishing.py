"""Writing the files that describe a dataset, beside its staged shards."""

import dataclasses
import importlib.metadata
import json
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from shardwriter.changes.published import Published
from shardwriter.compat import tfds_builders
from shardwriter.compat.tfds_features import classes_that_decode_as_tfds
from shardwriter.engine.builder_state import sort_features_file
from shardwriter.engine.context import BuildContext
from shardwriter.engine.skips import public_entry
from shardwriter.engine.sort_stage import WrittenSplit
from shardwriter.format import checksums, manifest
from shardwriter.format.dataset_info import INFO_NAME, parse_dataset_info
from shardwriter.preparation.kept_splits import KeptSplits
from shardwriter.storage import kept
from shardwriter.storage.fetching import fetch_published
from shardwriter.storage.store import Store


def stage_metadata(
    build: BuildContext,
    kept_splits: KeptSplits | None,
    names: list[str],
    written: dict[str, WrittenSplit],
    cap: int | None,
) -> Published:
    """The dataset as it will be once published. `names` are all the builder's splits."""
    store, builder, staged = build.store, build.builder, build.store.staged
    digests = {name: digest for split in written.values() for name, digest in split.digests.items()}
    for path in list(staged.iterdir()):
        if path.name not in digests:
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
    splits: dict[str, tuple[Sequence[int], int]] = {
        name: (split.lengths, split.bytes) for name, split in written.items()
    }
    skipped = build.skips.entries()
    if kept_splits:
        kept_splits.require_same_features()
        kept_splits.merge_metadata()
        shutil.copytree(kept_splits.small_files, staged, dirs_exist_ok=True)
        for name in kept_splits.digests:
            if build.holds_shards and build.options.check:
                fetch_published(store, [name], staged)
            else:
                store.carry_over(name)
        digests |= kept_splits.digests
        splits |= {name: (split.lengths, split.bytes) for name, split in kept_splits.splits.items()}
    shutil.copytree(build.work.builders_folder, staged, dirs_exist_ok=True)

    splits = {name: splits[name] for name in dict.fromkeys([*names, *splits]) if name in splits}
    tfds_builders.set_splits(builder, splits)
    builder.info.write_to_directory(staged)
    sort_features_file(staged)
    written_by = f"shardwriter {importlib.metadata.version('shardwriter')}"
    missing = [name for name in names if name not in splits]
    plain_classes = sorted(classes_that_decode_as_tfds(builder.info.features))
    built = manifest.Manifest(written_by, cap, missing, len(skipped), build.factory.has_partial_source, plain_classes)
    (staged / manifest.NAME).write_text(built.to_json(), encoding="utf-8")
    if skipped:
        (staged / manifest.SKIPPED_NAME).write_text("".join(json.dumps(public_entry(each)) + "\n" for each in skipped))
    for path in staged.rglob("*"):
        name = str(path.relative_to(staged))
        if name not in digests and path.is_file():
            digests[name] = checksums.sha256_of(path)
    info = parse_dataset_info((staged / INFO_NAME).read_bytes(), INFO_NAME)
    return Published(info.splits, info.file_format, built, digests)


def is_same(build: BuildContext, old: Published | None, new: Published) -> bool:
    """Whether a reader would see no change."""
    return old is not None and not build.options.overwrite and _holds_the_same(build.store.folder, old, new)


def publish(build: BuildContext, new: Published) -> None:
    """Put the staged dataset in place of the old one. A shard that is there already is linked or copied from there."""
    store = build.store
    shards = {shard for split in new.splits.values() for shard in split.shards}
    for name, digest in new.digests.items():
        there = build.published_files.get(digest)
        if not store.place.remote:
            is_wanted = there and name in shards and _is_sound_twin(store, name, there, digest)
        else:
            is_wanted = (there and name in shards) or not (store.staged / name).exists()
        if is_wanted and not store.holds(name, digest):
            store.carry_over(name, store.place / (there or name), digest)
    publish_staged(store, build.builder, new.digests, build.options.keep)


def _is_sound_twin(store: Store, name: str, there: str, digest: str) -> bool:
    published = Path(store.folder, there)
    return (
        published.is_file() and not published.samefile(store.staged / name) and checksums.sha256_of(published) == digest
    )


def prune_kept(store: Store, build: str | None, keep: int | None) -> None:
    if keep is not None:
        kept.prune(store.place, keep, build or "")


def publish_staged(store: Store, builder: Any, digests: Mapping[str, str], keep: int | None) -> None:
    """Make the staged files, whose SHA-256 digests these are, the dataset."""
    (store.staged / checksums.NAME).write_text(checksums.format_checksums(digests), encoding="utf-8")
    if default := builder.BUILDER_CONFIGS and builder.get_default_builder_config():
        store.note_default_config(json.dumps({"default_config_name": default.name}))
    store.publish(keep)


def _holds_the_same(folder: Path | str, old: Published, new: Published) -> bool:
    if old.damage or old.build != new.build or not (old.manifest and new.manifest):
        return False
    if dataclasses.replace(old.manifest, written_by=new.manifest.written_by) != new.manifest:
        return False
    # A file on a disk may have been damaged in place. A bucket keeps checksums of its own.
    names = old.digests if isinstance(folder, Path) else ()
    return all(Path(folder, n).is_file() and checksums.sha256_of(Path(folder, n)) == old.digests[n] for n in names)
