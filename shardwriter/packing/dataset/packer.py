"""`pack` for datasets that we or stock TFDS built: copy, slice, merge, reshard or convert them."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from shardwriter.codec.decode.message import parse_lists
from shardwriter.codec.entries import int64_entry, join_record, split_record
from shardwriter.codec.schema import leaves
from shardwriter.errors import BuildError, DamageError, UsageError
from shardwriter.events import Message, Report
from shardwriter.format.references import SMALLEST_REFERENCE, Record
from shardwriter.packing.dataset.tasks import BATCH_BYTES, RecordTasks, Span
from shardwriter.packing.listing import Listing
from shardwriter.packing.settings import Packer, Settings, Survey
from shardwriter.read.features import read_features, stored_features
from shardwriter.read.locate import find_dataset
from shardwriter.read.metadata import FEATURES_NAME, INFO_NAME, read_json, read_metadata
from shardwriter.read.selection import Selection
from shardwriter.storage.cache import cache_at
from shardwriter.units import MIB
from shardwriter.writing.split_names import require_split_name
from shardwriter.writing.values import files
from shardwriter.writing.values.files import File

_RECORDS_A_TASK = 1 << 14
_BYTES_A_TASK = 64 * MIB


def are_datasets(listings: Sequence[Listing], settings: Settings) -> bool:
    """A folder that only holds a dataset somewhere below it, as an image folder may, is none."""
    try:
        return all(each.is_folder and FEATURES_NAME in find_dataset(each.place) for each in listings)
    except UsageError:
        return False


class _Source:
    def __init__(self, listing: Listing, slices: Sequence[str]) -> None:
        self.folder = find_dataset(listing.place, cache=cache_at(None, None))
        self.place = str(self.folder.path)
        self.metadata = read_metadata(self.folder)
        self.features = stored_features(self.folder, read_features(self.folder))
        names = list(self.metadata.splits)
        if not slices and listing.split and len(names) > 1 and listing.split not in names:
            raise UsageError(f"{self.place} has the splits {', '.join(names)}. Choose with --split, such as all.")
        chosen = slices or ([listing.split] if listing.split in names else names)
        self.left_out = [] if slices else [name for name in names if name not in chosen]
        self.selections = []
        for text in chosen:
            name, _, expression = text.rpartition("=")
            selection = Selection(self.folder, self.metadata, expression)
            self.selections.append((name or listing.split or _split_of(expression), selection))


def _split_of(expression: str) -> str:
    names = {re.split(r"\[", term.strip())[0] for term in expression.split("+")}
    if len(names) > 1 or names == {"all"}:
        raise UsageError(f"--split {expression} joins several splits. Name the result: --split train={expression}.")
    return names.pop()


class Datasets(Packer):
    def __init__(self, listings: Sequence[Listing], settings: Settings) -> None:
        super().__init__(settings)
        settings.refuse_all_but(["split", "holdout_by"], "a dataset")
        for name in (text.rpartition("=")[0] for text in settings.split if "=" in text):
            require_split_name(name)
        self._sources = [_Source(listing, settings.split) for listing in listings]
        self._may_skip = False
        taken = {(source.place, name) for source in self._sources for name, _ in source.selections}
        for source in self._sources:
            if left_out := [name for name in source.left_out if (source.place, name) not in taken]:
                self.warnings.append(f"Left out of {source.place}: {', '.join(left_out)}. --split chooses the splits.")
            built = source.metadata.manifest
            if built and (shortfall := built.shortfall) and (built.has_partial_splits or not settings.split):
                self.has_partial_source = True
                self.warnings.append(f"{source.place} is {shortfall}, and so is what is made of it.")

    def input_files(self, listed: Iterable[File]) -> Iterable[File]:
        """Return only the files that are read. The folder may also hold other versions, and a reader's index."""
        for source in self._sources:
            shards = (shard for _, selection in source.selections for shard, *_ in selection.shards())
            for name in sorted({INFO_NAME, FEATURES_NAME, *source.features.label_files, *shards}):
                yield files.file_at(source.folder.place(name)) or File(source.folder.place(name), 0, 0)

    def named_files(self) -> Iterable[File]:
        return ()

    def survey(self, survey: Survey) -> None:
        self._may_skip = bool(survey.may_skip)

    def documentation(self) -> dict[str, Any]:
        infos = [read_json(source.folder, INFO_NAME) for source in self._sources]

        def joined(texts: Iterable[str | None]) -> str:
            return "\n\n".join(dict.fromkeys(filter(None, texts)))

        found: dict[str, Any] = {name: joined(info.get(name) for info in infos) for name in ("description", "citation")}
        if licences := joined(info.get("redistributionInfo", {}).get("license") for info in infos):
            found["redistributionInfo"] = {"license": licences}
        for name in ("supervisedKeys", "location"):
            if all(name in info and info[name] == infos[0][name] for info in infos):
                found[name] = infos[0][name]
        return found

    def splits(self, scratch: Path, report: Report) -> tuple[Any, dict[str, Any]]:
        from shardwriter.packing.dataset.merge import describe_leaf, merge_features
        from shardwriter.writing.values.layout import describe_fields

        features, relabellings = merge_features({source.place: source.features for source in self._sources})
        fields = list(leaves(self._sources[0].features.schema))
        if (by := self.settings.holdout_by) and by not in (names := [path for path, _, each in fields if not each]):
            raise UsageError(f"--holdout-by {by}: there is no such field. Choose from: {', '.join(names)}.")
        if len(self._sources) == 1:  # Merged labels have more classes than the first source says.
            report(Message(describe_fields([(path, describe_leaf(leaf, lengths)) for path, leaf, lengths in fields])))
        spans: dict[str, list[Span]] = {}
        for source in self._sources:
            if changed := relabellings[source.place]:
                report(Message(f"{source.place}: {', '.join(changed)} is renumbered, to match the classes by name."))
            for name, selection in source.selections:
                spans.setdefault(name, []).extend(_cut(selection, changed))
        origins = self.settings.holdout.origins(spans).items()
        settings = self.settings
        return features, {
            name: RecordTasks(name, origin, spans[origin], settings, self._may_skip) for name, origin in origins
        }


def _cut(selection: Selection, relabelling: dict[str, list[int]]) -> Iterator["_ShardSpan"]:
    """Cut a split into spans within each shard, so that a span stays the same while its shard does."""
    for shard, within, first, count in selection.shards():
        if not (file := files.file_at(selection.folder.place(shard))):
            raise BuildError(f"{selection.folder.place(shard)} is missing. Copy or build that dataset again.")
        step = max(1, min(_RECORDS_A_TASK, count * _BYTES_A_TASK // max(file.size, 1)))
        for start in range(0, count, step):
            yield _ShardSpan(selection, file, within + start, first + start, min(step, count - start), relabelling)


@dataclass
class _ShardSpan(Span):
    selection: Selection
    file: File
    within: int  # The number of its first record in the shard.
    first: int  # The same, in the selection.
    count: int
    relabelling: dict[str, list[int]]

    def batches(self, by_reference: bool) -> Iterator[Sequence[Record | BuildError]]:
        numbers = np.arange(self.first, self.first + self.count)
        sizes = self.selection.sizes(numbers)
        is_worth_it = by_reference and not self.relabelling and sizes.mean() >= SMALLEST_REFERENCE
        if is_worth_it and (references := self.selection.references(numbers)):
            yield references
            return
        for some in np.split(numbers, np.flatnonzero(np.diff((sizes.cumsum() - sizes) // BATCH_BYTES)) + 1):
            fetched = self.selection.fetch(some)
            yield [BuildError(str(each)) if isinstance(each, DamageError) else bytes(each) for each in fetched]

    def rewrite(self, record: bytes) -> bytes:
        if not self.relabelling:
            return record
        entries, lists = split_record(record), parse_lists(record)
        for name in self.relabelling.keys() & entries.keys():
            new = self.relabelling[name]
            entries[name] = int64_entry([old if old < 0 else new[old] for old in lists[name].int64_list.value])
        return join_record(entries)

    def describe(self) -> str:
        return f"{self.file.path}, records {self.within:,} to {self.within + self.count - 1:,}"

    def identity(self) -> object:
        return os.fsencode(self.file.path), *self.file[1:], self.within, self.count, self.relabelling
