"""`shardwriter.diff`."""

import collections
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from shardwriter.codec.entries import join_record, split_record
from shardwriter.errors import UsageError
from shardwriter.read.comparison import FeatureChanges, compare_features
from shardwriter.read.features import read_features
from shardwriter.read.locate import PathArgument, find_dataset
from shardwriter.read.metadata import read_metadata
from shardwriter.read.passes import Chunks, map_records
from shardwriter.read.records import one_by_one
from shardwriter.read.selection import Selection
from shardwriter.runtime.budget import Budget
from shardwriter.sort.partitions import Partitions
from shardwriter.storage.cache import cache_at
from shardwriter.storage.folder import Folder
from shardwriter.storage.kept import kept_builds, version_folder
from shardwriter.units import parse_size


@dataclass(frozen=True)
class SplitDifference:
    old: int  # examples
    new: int
    added: int  # An edited record counts as one added and one removed.
    removed: int


@dataclass(frozen=True)
class Difference:
    """What `diff` returns. `dataclasses.asdict` of this is what `--json` prints."""

    old: str  # the folder
    new: str
    old_build: str | None
    new_build: str | None
    same: bool  # in features and in records, whatever their order
    features: FeatureChanges
    splits: dict[str, SplitDifference]


def diff(
    path: PathArgument,
    other: PathArgument | None = None,
    *,
    build: str | None = None,
    data_dir: PathArgument | None = None,
    workers: int | None = None,
    memory: int | str | None = None,
) -> Difference:
    """What differs from an old dataset to a new one: features, classes, counts, and records added and removed.

    With two paths, the first is the old one. With one, its published build is the new one.

    build: the id of the old build. With one path, the default is the build that was replaced last.
    """
    cache = cache_at(None, None)
    new = find_dataset(path if other is None else other, data_dir, cache)
    if other is None and build is None:
        kept = [each.place.name for each in kept_builds(version_folder(new.location.resolve())) if each.is_whole]
        if not (build := next((name for name in kept if name != new.build), None)):
            raise UsageError(f"{new.path} keeps no earlier build. Give a second dataset, or build with --keep N.")
    old = find_dataset(path, data_dir, cache, build)
    budget = Budget.here(None if memory is None else parse_size(memory), workers)
    were, are = _selections(old), _selections(new)
    splits = {name: _compare(were.get(name), are.get(name), budget) for name in were | are}
    features = compare_features(read_features(old), read_features(new))
    same = features == FeatureChanges() and not any(each.added or each.removed for each in splits.values())
    return Difference(str(old.location), str(new.location), old.build, new.build, same, features, splits)


def _selections(folder: Folder) -> dict[str, Selection]:
    metadata = read_metadata(folder)
    return {split: Selection(folder, metadata, split) for split in metadata.splits}


def _compare(old: Selection | None, new: Selection | None, budget: Budget) -> SplitDifference:
    counts = [each.count if each else 0 for each in (old, new)]
    if not (old and new):
        return SplitDifference(counts[0], counts[1], counts[1], counts[0])
    shared = collections.Counter(filter(None, _digests(old))) & collections.Counter(filter(None, _digests(new)))
    removed = 0
    with Partitions(np.uint64, sum(counts)) as old_hashes, Partitions(np.uint64, sum(counts)) as new_hashes:
        _hash_records(old, shared, old_hashes, budget)
        _hash_records(new, shared, new_hashes, budget)
        for was, now in zip(old_hashes, new_hashes, strict=True):
            hashes, times = np.unique(was, return_counts=True)
            others = np.sort(now)
            removed += int((times - (others.searchsorted(hashes, "right") - others.searchsorted(hashes))).clip(0).sum())
    return SplitDifference(counts[0], counts[1], counts[1] - counts[0] + removed, removed)


def _digests(selection: Selection) -> list[str | None]:
    return [selection.folder.digests.get(shard) for shard, *_ in selection.shards()]


def _hash_records(selection: Selection, shared: "collections.Counter[Any]", into: Partitions, budget: Budget) -> None:
    spans = _spans_but_for(selection, shared.copy())
    map_records(selection, spans, _hashes, lambda hashes: into.add(hashes, hashes), budget)


def _spans_but_for(selection: Selection, shared: "collections.Counter[Any]") -> list[range]:
    """A shard that both sides have need not be read."""
    spans = []
    for digest, (_, _, first, count) in zip(_digests(selection), selection.shards(), strict=True):
        shared[digest] -= 1
        if shared[digest] < 0:
            spans.append(range(first, first + count))
    return spans


def _hashes(chunks: Chunks) -> NDArray[np.uint64]:
    """Hash each record, with its fields in order of name, since stock TFDS writes them in any."""
    records: Iterator[Any] = (record for chunk in chunks for record in one_by_one(chunk))
    return np.fromiter((xxhash.xxh3_64_intdigest(join_record(split_record(each))) for each in records), np.uint64)
