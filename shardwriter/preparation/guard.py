"""The last look at a finished dataset before it is published: ours for what bad inputs do, and the user's own."""

import contextlib
import shlex
import subprocess
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from shardwriter.changes.dependencies import Prober
from shardwriter.changes.published import Published
from shardwriter.codec.decode.message import parse_lists
from shardwriter.codec.schema import PRESENT, Feature, leaves, values_name
from shardwriter.engine.faults import user_traceback
from shardwriter.engine.signals import NotPublished
from shardwriter.errors import ShardwriterError
from shardwriter.format.recipe import Kind
from shardwriter.options import Options
from shardwriter.read.comparison import class_names, compare_features
from shardwriter.read.features import read_features
from shardwriter.read.metadata import read_metadata
from shardwriter.read.overview.sample import first_records
from shardwriter.storage.disk.folder import DiskFolder
from shardwriter.storage.folder import Folder
from shardwriter.storage.store import Store

_NAMES_SHOWN = 10


def is_guarded(old: Published | None, settings: str, options: Options) -> bool:
    """Unless the code or the options are known to have changed, in which case someone meant a change."""
    if old is None or old.manifest is None or options.overwrite or options.accept_changes:
        return False
    if old.recipe is None:
        return options.max_examples_per_split is None
    modules = (each for each in old.recipe.shared() if each[0] == Kind.MODULE)
    return old.recipe.header.settings == settings and not any(each.is_known for each in Prober().changes(modules))


def published_features(store: Store) -> Feature | None:
    with contextlib.suppress(ShardwriterError):  # A damaged dataset is no measure.
        return read_features(folder) if (folder := store.published()) else None
    return None


def has_classes(features: Feature | None) -> bool:
    return features is not None and any(leaf.kind == "label" for _, leaf, _ in leaves(features))


def require_like_last_build(store: Store, old: Published, new: Published) -> None:
    staged, features = DiskFolder(store.staged), published_features(store)
    found = list(_losses_of_splits(old, new))
    if features is not None:
        found += _changes_of_features(features, read_features(staged))
        if not found and (published := store.published()):
            found += _emptied_classes(published, staged, new)
    if found:
        is_here = all(shard in staged for split in new.splits.values() for shard in split.shards)
        command = shlex.join(["shardwriter", "diff", str(store.folder), str(store.staged)])
        look = f"\nTo see more: {command}" if is_here else ""
        raise NotPublished(
            "The new build is not published, since with the same code and options:\n"
            + "".join(f"- {line}\n" for line in found)
            + f"{store.folder} stands as it was. If an input is missing or wrong, fix it and run again. If this is "
            f"meant, add --accept-changes, which publishes the finished work.{look}"
        )


def _losses_of_splits(old: Published, new: Published) -> Iterator[str]:
    for name, split in old.splits.items():
        if name not in new.splits:
            yield f"the split {name} has vanished"
        elif 2 * (left := new.splits[name].examples) < split.examples:
            yield f"{name} has {left:,} examples, where it had {split.examples:,}"


def _changes_of_features(old: Feature, new: Feature) -> Iterator[str]:
    changes = compare_features(old, new)
    yield from (f"the feature {path} has vanished" for path in changes.removed if not path.endswith(PRESENT))
    yield from (f"the feature {path} was {was}, and is now {now}" for path, (was, now) in changes.retyped.items())
    for path, classes in changes.classes.items():
        if classes.removed:
            yield f"{path} has lost classes: {_some(classes.removed)}"
        if moved := [f"{name} from {was} to {now}" for name, (was, now) in classes.renumbered.items()]:
            yield f"{path} has renumbered classes: {_some(moved)}. With pack, --labels FILE fixes the numbers"


def _emptied_classes(old: Folder, staged: Folder, new: Published) -> Iterator[str]:
    """A class whose name is fixed stays in the features when its examples go."""
    labels = {values_name(path, len(lengths)): (path, leaf) for path, leaf, lengths in leaves(read_features(staged))}
    named = {name: set(range(leaf.classes)) for name, (_, leaf) in labels.items() if leaf.kind == "label"}
    if new.file_format == "parquet" or not all(it in staged for split in new.splits.values() for it in split.shards):
        return
    empty = _without_examples(staged, named)
    with contextlib.suppress(ShardwriterError):  # A damaged dataset is no measure.
        never = _without_examples(old, empty)
        for name, numbers in empty.items():
            if lost := [class_names(labels[name][1])[number] for number in sorted(numbers - never.get(name, set()))]:
                yield f"{labels[name][0]} has no example left of: {_some(lost)}"


def _without_examples(folder: Folder, classes: Mapping[str, set[int]]) -> dict[str, set[int]]:
    """Reading ends once each class has been met, which in shuffled data is soon."""
    left, metadata = {name: set(numbers) for name, numbers in classes.items() if numbers}, read_metadata(folder)
    for split in metadata.splits.values():
        if not left:
            break
        for record in first_records(folder, metadata, split, split.examples):
            lists = parse_lists(record)
            for name in list(left):
                left[name].difference_update(lists[name].int64_list.value)
                if not left[name]:
                    del left[name]
            if not left:
                break
    return left


def _some(names: Iterable[str]) -> str:
    listed = list(names)
    return ", ".join(listed[:_NAMES_SHOWN]) + (
        f" and {len(listed) - _NAMES_SHOWN:,} more" if listed[_NAMES_SHOWN:] else ""
    )


def run_check(check: Callable[[Path], Any] | tuple[str, ...], folder: Path) -> None:
    """A function fails by raising or by returning False, and a command by its exit status."""
    stands = "The new build is not published, and its work is kept."
    if callable(check):
        try:
            outcome = check(folder)
        except (Exception, SystemExit) as error:
            if isinstance(error, SystemExit) and not error.code:
                return
            raise NotPublished(
                f"check= failed: {type(error).__name__}: {error}. {stands}", user_traceback(error)
            ) from None
        if outcome is False or (type(outcome).__module__ == "numpy" and outcome.dtype == bool and not outcome.all()):
            raise NotPublished(f"check= returned False. {stands}")
        return
    done = subprocess.run([*check, folder], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if done.returncode:
        output = done.stdout[-20_000:].decode(errors="replace")
        raise NotPublished(f"--check failed: {shlex.join(check)} exited with {done.returncode}. {stands}", output)
