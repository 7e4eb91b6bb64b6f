"""`shardwriter.stats`."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from shardwriter.codec.schema import Feature, Shape, select
from shardwriter.read.features import read_features
from shardwriter.read.locate import PathArgument, find_dataset
from shardwriter.read.metadata import read_metadata
from shardwriter.read.passes import map_records
from shardwriter.read.selection import Selection
from shardwriter.read.statistics import fields as counting
from shardwriter.read.statistics.fields import FieldCounter, FieldStatistics
from shardwriter.runtime.budget import Budget
from shardwriter.storage.cache import cache_at
from shardwriter.units import parse_size


@dataclass(frozen=True)
class SplitStatistics:
    examples: int
    fields: dict[str, FieldStatistics]  # by path, such as "steps/action"


@dataclass(frozen=True)
class Statistics:
    """What `stats` returns. `dataclasses.asdict` of this is what `--json` prints."""

    path: Path | str
    build: str | None
    splits: dict[str, SplitStatistics]


def stats(
    path: PathArgument,
    *,
    split: str | None = None,
    fields: Sequence[str] | None = None,
    data_dir: PathArgument | None = None,
    build: str | None = None,
    workers: int | None = None,
    memory: int | str | None = None,
) -> Statistics:
    """Class counts, lengths, missing values, and the range, mean, deviation and quantiles of each dimension.

    Every example counts. Only quantiles may be inexact, by the `quantile_error` that comes with them.

    split: a split or a slice. By default each split on its own.
    """
    folder = find_dataset(path, data_dir, cache_at(None, None), build)
    metadata, features = read_metadata(folder), read_features(folder)
    features = features if fields is None else select(features, fields)
    budget = Budget.here(None if memory is None else parse_size(memory), workers)
    names = list(metadata.splits) if split is None else [split]
    splits = {name: _of_split(Selection(folder, metadata, name), features, budget) for name in names}
    return Statistics(folder.path, folder.build, splits)


def _of_split(selection: Selection, features: Feature, budget: Budget) -> SplitStatistics:
    whole, shapes = [range(selection.count)], dict[str, Shape]()
    if tensors := counting.open_tensors(features):
        find = functools.partial(counting.shapes_in, tensors)
        map_records(selection, whole, find, functools.partial(counting.join_shapes, shapes), budget)
    totals = counting.count_fields(features, shapes, ())

    def take(counters: list[FieldCounter]) -> None:
        for total, counter in zip(totals, counters, strict=True):
            total.merge(counter)

    map_records(selection, whole, functools.partial(counting.count_fields, features, shapes), take, budget)
    return SplitStatistics(selection.count, {each.field[0]: each.summary() for each in totals})
