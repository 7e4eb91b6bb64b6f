"""Describe a dataset: its splits, its features and their share of the bytes, and its first examples."""

import collections
import contextlib
import statistics
from collections.abc import Iterable
from pathlib import Path

from google.protobuf.message import DecodeError

from shardwriter.codec.decode.message import parse_lists
from shardwriter.codec.schema import Feature, Group, is_within, leaves, values_name
from shardwriter.errors import DamageError, ShardwriterError, UsageError
from shardwriter.read.features import read_features
from shardwriter.read.locate import PathArgument, find_dataset
from shardwriter.read.metadata import FEATURES_NAME, Metadata, Split, read_metadata
from shardwriter.read.overview.page import Card, render_page
from shardwriter.read.overview.preview import describe, read_fields
from shardwriter.read.overview.sample import Record, first_records, sampled_records
from shardwriter.read.overview.summary import FeatureSummary, Inspection, KeptSummary, SplitSummary
from shardwriter.read.overview.thumbnails import pictures_of
from shardwriter.read.statistics.fields import FieldStatistics, count_fields, open_tensors, shapes_in
from shardwriter.read.type_names import label_name, type_name
from shardwriter.storage.folder import REMEDY, Folder
from shardwriter.storage.kept import kept_builds, version_folder

_EXAMPLES = 3
_PAGE_EXAMPLES = 24
_AT_ONCE = 1024


def inspect(
    path: PathArgument,
    *,
    split: str | None = None,
    data_dir: PathArgument | None = None,
    examples: int | None = None,
    html: PathArgument | None = None,
    build: str | None = None,
) -> Inspection:
    """Describe the dataset at `path`, a folder or a name in `data_dir`. Nothing is written but `html`.

    split: the one to sample and show. By default train, or else the first.
    examples: how many to show. By default 3, and 24 on the page.
    html: where to write a self-contained page with images, label counts, record sizes and plots of the fields.
    build: the id of a kept build, to describe that and not the published one.
    """
    if examples is not None and examples < 0:
        raise UsageError(f"examples is {examples}. Give 0 or more.")
    folder = find_dataset(path, data_dir, build=build)
    metadata = read_metadata(folder)
    chosen = _choose_split(folder, metadata, split)
    # Datasets from before TFDS 4 have no features file.
    features = read_features(folder) if FEATURES_NAME in folder or metadata.manifest else Group({})
    shown, on_page = (_EXAMPLES, _PAGE_EXAMPLES) if examples is None else (examples, examples)
    cards: list[Card] = []
    sampled: Iterable[Record] = ()
    if metadata.file_format in ("tfrecord", "array_record") and chosen.examples:
        sampled = sampled_records(folder, metadata, chosen)
        for record in first_records(folder, metadata, chosen, shown if html is None else on_page):
            fields = list(read_fields(features, record))
            cards.append(({each.path: describe(each) for each in fields}, [] if html is None else pictures_of(fields)))
    if html is not None:  # The page's plots need the sample twice more.
        sampled = list(sampled)
    try:
        summaries, sizes = _measure(features, sampled)
    except DecodeError:
        raise DamageError(f"{folder.path}: a record of {chosen.name} is not a tf.train.Example. {REMEDY}") from None
    found = Inspection(
        path=folder.location.address,
        name=metadata.name,
        description=metadata.description,
        file_format=metadata.file_format,
        written_by=metadata.manifest.written_by if metadata.manifest else None,
        partial=metadata.shortfall,
        skipped=metadata.manifest.skipped if metadata.manifest else 0,
        splits=[
            SplitSummary(each.name, each.examples, len(each.shards), sum(map(folder.size, each.shards)))
            for each in metadata.splits.values()
        ],
        split=chosen.name,
        sampled=len(sizes),
        record_bytes=_spread(sizes) if sizes else {},
        features=summaries,
        examples=[texts for texts, _ in cards[:shown]],
        build=folder.build,
        kept=[
            KeptSummary(each.place.name, each.replaced, sum(each.sizes.values()), each.place.address)
            for each in kept_builds(version_folder(folder.location))
            if each.is_whole
        ],
    )
    if html is not None:
        try:
            Path(html).expanduser().write_text(
                render_page(found, cards, sizes, _statistics(features, list(sampled))), encoding="utf-8"
            )
        except OSError as error:
            raise ShardwriterError(f"{html} can't be written: {error.strerror}. Choose another file.") from None
    return found


def _statistics(features: Feature, records: list[Record]) -> dict[str, FieldStatistics]:
    chunks = [records[at : at + _AT_ONCE] for at in range(0, len(records), _AT_ONCE)]
    with contextlib.suppress(ValueError, UsageError):  # The examples on the page show what doesn't decode.
        counters = count_fields(features, shapes_in(open_tensors(features), chunks), chunks)
        return {each.field[0]: each.summary() for each in counters}
    return {}


def _choose_split(folder: Folder, metadata: Metadata, name: str | None) -> Split:
    if not metadata.splits:
        raise DamageError(f"{folder.path} has no split. {REMEDY}")
    if name is None:
        return metadata.splits.get("train") or next(iter(metadata.splits.values()))
    if name not in metadata.splits:
        raise UsageError(f"There is no split {name!r}. The dataset has: {', '.join(metadata.splits)}.")
    return metadata.splits[name]


def _spread(sizes: list[int]) -> dict[str, int]:
    return {
        "min": min(sizes),
        "median": statistics.median_low(sizes),
        "mean": sum(sizes) // len(sizes),
        "max": max(sizes),
    }


def _measure(features: Feature, records: Iterable[Record]) -> tuple[list[FeatureSummary], list[int]]:
    """Each feature's share and label counts, and each record's size."""
    all_leaves, sizes = list(leaves(features)), []
    stored: collections.Counter[str] = collections.Counter()
    labels = {
        values_name(path, len(lengths)): list[int]() for path, leaf, lengths in all_leaves if leaf.kind == "label"
    }
    for record in records:
        sizes.append(len(record))
        lists = parse_lists(record)
        for name in lists:
            stored[name] += len(name) + lists[name].ByteSize()
            if name in labels:
                labels[name] += lists[name].int64_list.value
    shares: collections.Counter[str] = collections.Counter()
    for name, size in stored.items():
        shares[max((path for path, _, _ in all_leaves if is_within(name, path)), key=len, default="")] += size
    summaries = []
    for path, leaf, lengths in all_leaves:
        numbers = collections.Counter(labels.get(values_name(path, len(lengths)), []))
        ranked = sorted(numbers.items(), key=lambda pair: (-pair[1], pair[0]))
        counts = {label_name(leaf, number): count for number, count in ranked}
        summaries.append(FeatureSummary(path, type_name(leaf, lengths), shares[path] / (stored.total() or 1), counts))
    return summaries, sizes
