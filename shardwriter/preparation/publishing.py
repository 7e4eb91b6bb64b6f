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


def publish(build: BuildContext, old: Published | None, new: Published) -> bool:
    """Put the staged dataset in place of the old one, unless they are the same. True if a reader would see a change."""
    store, builder = build.store, build.builder
    is_same = old is not None and not build.options.overwrite and _holds_the_same(store.folder, old, new)
    # An earlier release left files in the folder that name the inputs, and those should go.
    if old and is_same and old.digests.keys() == new.digests.keys():
        store.discard_work()
        return False
    publish_staged(store, builder, new.digests, build.options.keep)
    return not is_same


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
