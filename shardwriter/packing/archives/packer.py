"""WebDataset tars as a dataset: one example for each sample, and one feature for each suffix."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwriter.engine.source import Pair, Skip, Source, StageRunner, Tasks
from shardwriter.errors import BuildError, UsageError
from shardwriter.events import Message, Progress, Report
from shardwriter.packing.archives import tar
from shardwriter.packing.archives.fields import Field, field_for, is_kept
from shardwriter.packing.archives.survey import Found, Span, bad_sample, survey_tar
from shardwriter.packing.listing import Listing, by_split
from shardwriter.packing.settings import Packer, Settings, Survey
from shardwriter.runtime.executor import Inline, Job, Lost, Setup
from shardwriter.sort.orders import Keys
from shardwriter.units import MIB
from shardwriter.writing.values import kinds
from shardwriter.writing.values.files import File
from shardwriter.writing.values.layout import describe, layout
from shardwriter.writing.values.leaves import Storage

KEY = "__key__"
_READING = "reading the tars"
_SMALL_SOURCE = MIB // 4  # Starting workers would take longer than reading it.
_JOB_MEMORY = 24 * MIB
_SAMPLE_BITS = 32  # In a key, the task's number goes above these, and the sample's place in its task below.


class WebDataset(Packer):
    def __init__(self, listings: Sequence[Listing], settings: Settings) -> None:
        super().__init__(settings)
        settings.refuse_all_but(["max_side", "jpeg_quality", "image_bits", "encoding", "column"], "WebDataset tars")
        for name, kind in settings.columns.items():
            if kind not in ("text", "drop"):
                raise UsageError(f"--column {name}={kind}: a tar's members are decoded by suffix. Give text or drop.")
        self._files = by_split(listings)
        self._origins = settings.holdout.origins(self._files)
        self._spans: dict[str, list[Span]] = {origin: [] for origin in self._files}
        self._fields: dict[str, Field] = {}
        self._kind = kinds.Record({})

    def named_files(self) -> Iterable[File]:
        return ()

    def survey(self, survey: Survey) -> None:
        found = self._read_all(survey)
        self.settings.holdout.require_examples(found.counts)
        for origin, its_files in self._files.items():
            if not found.counts[origin]:
                raise BuildError(f"{origin}: {its_files[0].path} holds no members named like KEY.SUFFIX.")
        for name in self.settings.columns.keys() - found.uses.keys():
            raise UsageError(f"--column {name}: no member ends in .{name}. There are {', '.join(sorted(found.uses))}.")
        members: dict[str, kinds.ValueType] = {KEY: kinds.Text()}
        for suffix, field in sorted(found.fields.items()):
            field.finish()
            self.warnings += field.warnings
            if found.uses[suffix]:
                is_optional = field.kind.optional or found.uses[suffix] < found.counts.total()
                members[suffix] = replace(field.kind, optional=is_optional)
        self.warnings += found.left_out.warning("Left out, as a link or without a suffix")
        self._fields, self._kind = found.fields, kinds.Record(members)

    def _read_all(self, survey: Survey) -> Found:
        """Each tar is a job. Their results are merged in order, so that none depends on the workers."""
        tars = [(origin, file) for origin, its_files in self._files.items() for file in its_files]
        jobs = (
            Job(survey_tar, (file, origin, self.settings, survey.may_skip), _named(file), _JOB_MEMORY, note=number)
            for number, (origin, file) in enumerate(tars)
        )
        total, due = Found(self.settings), 0
        waiting: dict[int, Found | Lost] = {}

        def done(job: Job, result: Found | Lost) -> None:
            nonlocal due
            waiting[job.note] = result
            while found := waiting.pop(due, None):
                if isinstance(found, Lost):
                    raise found.error
                (origin, file), due = tars[due], due + 1
                total.merge(found, file.path)
                self._spans[origin] += found.spans
                if len(total.faults) > survey.may_skip:
                    advice = "" if survey.may_skip else "\n--skip-bad N would drop up to N like it."
                    raise BuildError(total.faults[survey.may_skip] + advice)
                survey.report(Progress(_READING, total.counts.total(), finished=due == len(tars)))

        is_small = sum(file.size for _, file in tars) < _SMALL_SOURCE
        (Inline() if is_small else survey.executor(Setup())).run(lambda: next(jobs, None), done)
        return total

    def is_kept(self, suffix: str) -> bool:
        return is_kept(suffix, self.settings)

    def splits(self, scratch: Path, report: Report) -> tuple[Any, dict[str, Any]]:
        storage = layout(self._kind, self.settings.image_options)
        report(Message(describe(storage)))
        origins = self._origins.items()
        return storage.feature, {name: _Spans(self, name, it, self._spans[it], storage) for name, it in origins}

    def identity(self) -> str:
        """The features don't tell all: text may be a JSON string's value, or the member as it was written."""
        as_written = sorted(suffix for suffix, field in self._fields.items() if field.is_text)
        return ascii((self.settings.identity(), self.settings.holdout.shares, self._kind, as_written))

    def example(self, sample: tar.Sample) -> dict[str, Any]:
        if sample.fault:
            raise kinds.Unstorable(sample.fault)
        example = {KEY: sample.key.encode(errors="backslashreplace").decode()}
        for suffix in filter(self.is_kept, sample.members):
            try:
                # The first pass stopped at a sample's first bad member, and may not have met the others' suffixes.
                field = self._fields.get(suffix) or field_for(suffix, self.settings)
                example[suffix] = field.value(sample.members[suffix])
            except kinds.Unstorable as error:
                raise error.within(suffix) from None
        return example


def _named(file: File) -> Callable[[int], str]:
    return lambda task: file.path


@dataclass
class _Spans(Source, Tasks):
    packer: WebDataset
    split: str
    origin: str
    spans: list[Span]
    storage: Storage

    def plan(self, stages: StageRunner) -> Tasks:
        return self

    def __len__(self) -> int:
        return len(self.spans)

    def pairs(self, number: int, skip: Skip) -> Iterable[Pair]:
        (file, start, stop), holdout = self.spans[number], self.packer.settings.holdout
        try:
            for at, sample in enumerate(tar.samples(file.path, start, stop, self.packer.is_kept)):
                if holdout.split_of(self.origin, sample.key) != self.split:
                    continue
                try:
                    example = self.storage.convert(self.packer.example(sample))
                except kinds.Unstorable as error:
                    skip(bad_sample(file, sample, error))
                else:
                    yield at, example
        except tar.DamagedTar as error:
            if self.split == self.origin:
                skip(BuildError(str(error)))

    def final_keys(self, numbers: NDArray[np.int64], keys: Sequence[Any]) -> Keys:
        """A sample's own key may come again in another tar, so its place is used."""
        return [number << _SAMPLE_BITS | at for number, at in zip(numbers.tolist(), keys, strict=True)]

    def describe(self, number: int) -> str:
        file, start, _ = self.spans[number]
        return f"{file.path} from byte {start:,}" if start else file.path

    def identity(self, number: int) -> object:
        return ascii(self.spans[number]).encode()

    def shared_identity(self) -> object:
        return self.packer.identity()
