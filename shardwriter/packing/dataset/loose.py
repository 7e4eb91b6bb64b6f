"""`pack` for loose TFRecord files of `tf.train.Example`. One pass finds their fields, and the records are copied."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from shardwriter.codec.decode.message import Lists, parse_lists
from shardwriter.codec.entries import int64_entry, is_sequence_example, join_record, split_record
from shardwriter.engine.skips import too_many
from shardwriter.errors import BuildError, UsageError
from shardwriter.events import Message, Report
from shardwriter.format.references import SMALLEST_REFERENCE, Record, StoredRecord
from shardwriter.packing.dataset.fields import FieldSummary
from shardwriter.packing.dataset.loose_file import open_records, read_records
from shardwriter.packing.dataset.tasks import BATCH_BYTES, RecordTasks, Span
from shardwriter.packing.listing import Listing
from shardwriter.packing.settings import Packer, Settings, Survey
from shardwriter.packing.splits import by_split
from shardwriter.runtime.executor import HEARTBEAT, Job, Setup, Worker, run_all
from shardwriter.units import MIB
from shardwriter.writing.values import limits
from shardwriter.writing.values.files import File

_BYTES_A_TASK = 16 * MIB


@dataclass
class _FileSpan(Span):
    """A compressed file is one span, since it can only be read from its start."""

    file: File
    offset: int
    is_compressed: bool
    count: int = 0
    faults: dict[int, str] = field(default_factory=dict)  # By offset.
    dropped: Sequence[str] = ()
    classes: Mapping[str, Mapping[bytes, int]] = field(default_factory=dict)

    def batches(self, by_reference: bool) -> Iterator[Sequence[Record | BuildError]]:
        path, batch, size = self.file.path, list[Record | BuildError](), 0
        by_reference = by_reference and not (self.is_compressed or self.dropped or self.classes or "://" in path)
        with open_records(path) as (file, _):
            if self.offset:
                file.seek(self.offset)
            for offset, record in itertools.islice(read_records(file, path, self.offset), self.count):
                if offset in self.faults or isinstance(record, BuildError):
                    batch.append(BuildError(self.faults.get(offset, str(record))))
                elif by_reference and len(record) >= SMALLEST_REFERENCE:
                    batch.append(StoredRecord(path, offset, len(record)))
                else:
                    batch.append(record)
                    size += len(record) + 100
                if size >= BATCH_BYTES:
                    yield batch
                    batch, size = [], 0
        yield batch

    def rewrite(self, record: bytes) -> bytes:
        if not (self.dropped or self.classes):
            return record
        entries, lists = split_record(record), parse_lists(record)
        for name in self.classes.keys() & entries.keys():
            entries[name] = int64_entry([self.classes[name][value] for value in lists[name].bytes_list.value])
        return join_record({name: values for name, values in entries.items() if name not in self.dropped})

    def describe(self) -> str:
        return f"{self.file.path}, from offset {self.offset}" if self.offset else self.file.path

    def identity(self) -> object:
        """The classes are not here, since they are part of the features."""
        return os.fsencode(self.file.path), *self.file[1:], self.offset, self.count


@dataclass
class _Surveyed:
    spans: list[_FileSpan] = field(default_factory=list)
    fields: dict[str, FieldSummary] = field(default_factory=dict)
    records: int = 0


def _survey_file(worker: Worker, file: File, columns: Mapping[str, str], may_skip: int) -> _Surveyed:
    found, faults = _Surveyed(), 0
    with open_records(file.path) as (opened, is_compressed):
        for offset, record in read_records(opened, file.path):
            worker.flags[HEARTBEAT] += 1
            if not found.spans or (not is_compressed and offset - found.spans[-1].offset >= _BYTES_A_TASK):
                found.spans.append(_FileSpan(file, offset, is_compressed))
            found.spans[-1].count += 1
            try:
                lists = _parse(record, f"{file.path}, offset {offset}")
            except BuildError as error:
                if (faults := faults + 1) > may_skip:
                    raise too_many(error, may_skip) from None
                found.spans[-1].faults[offset] = str(error)
                continue
            found.records += 1
            for name, stored in lists.items():
                seen = found.fields.get(name) or found.fields.setdefault(name, FieldSummary(columns.get(name)))
                seen.add(stored, file.path)
            if len(found.fields) > limits.FIELDS:
                raise BuildError(f"{file.path} has over {limits.FIELDS:,} different fields, too many for features.")
    return found


def _parse(record: bytes | BuildError, place: str) -> Lists:
    if isinstance(record, BuildError):
        raise record
    remedy = "Parse such records in a function for shardwriter.write."
    try:
        if is_sequence_example(record):
            raise BuildError(f"{place}: this is a tf.train.SequenceExample, which TFDS can't read. {remedy}")
        lists = parse_lists(record)
    except DecodeError:
        lists = None
    # Other messages often parse as an Example without fields.
    if lists is None or (not lists and record not in (b"", b"\x0a\x00")):
        raise BuildError(f"{place}: the record is not a tf.train.Example. {remedy}")
    return lists


class LooseRecords(Packer):
    def __init__(self, listings: Sequence[Listing], settings: Settings) -> None:
        super().__init__(settings)
        settings.refuse_all_but(["column", "holdout_by"], "TFRecord files")
        self._files = by_split(listings)
        self._all = _Surveyed()
        self._spans: dict[File, list[_FileSpan]] = {}
        self._may_skip = False

    def named_files(self) -> Iterable[File]:
        return ()

    def survey(self, survey: Survey) -> None:
        unique = list(dict.fromkeys(itertools.chain(*self._files.values())))
        columns, self._may_skip = self.settings.columns, bool(survey.may_skip)
        jobs = (Job(_survey_file, (it, columns, survey.may_skip), lambda _, path=it.path: path) for it in unique)  # type: ignore[misc]
        for file, found in zip(unique, run_all(survey.executor(Setup()), jobs), strict=True):
            self._spans[file] = found.spans
            self._all.records += found.records
            for name, seen in found.fields.items():
                self._all.fields.setdefault(name, FieldSummary(seen.wanted)).merge(seen)
        names = sorted(self._all.fields)
        if unknown := [name for name in (*columns, self.settings.holdout_by) if name not in (None, *names)]:
            raise UsageError(f"The records have no field {unknown[0]!r}. Choose from: {', '.join(names)}.")
        if all(columns.get(name) == "drop" for name in names):
            raise BuildError("The files hold no record with a field to store. Check the source.")

    def splits(self, scratch: Path, report: Report) -> tuple[Any, dict[str, Any]]:
        from tensorflow_datasets import features

        from shardwriter.writing.values.layout import describe_fields

        kept = {name: seen for name, seen in sorted(self._all.fields.items()) if seen.wanted != "drop"}
        found = {name: seen.feature(name, self._all.records) for name, seen in kept.items()}
        report(Message(describe_fields([(name, words) for name, (_, words) in found.items()])))
        dropped = sorted(self._all.fields.keys() - kept.keys())
        classes = {name: numbers for name, seen in kept.items() if (numbers := seen.classes()) is not None}
        splits = {}
        for name, origin in self.settings.holdout.origins(self._files).items():
            spans = [span for file in self._files[origin] for span in self._spans[file]]
            spans = [replace(span, dropped=dropped, classes=classes) for span in spans]
            splits[name] = RecordTasks(name, origin, spans, self.settings, self._may_skip)
        return features.FeaturesDict({name: feature for name, (feature, _) in found.items()}), splits
