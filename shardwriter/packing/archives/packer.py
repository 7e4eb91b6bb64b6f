"""WebDataset tars as a dataset: one example for each sample, and one feature for each suffix."""

import collections
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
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
from shardwriter.packing.listing import Listing
from shardwriter.packing.settings import IMAGE_OPTIONS, Packer, Settings, Survey
from shardwriter.packing.splits import by_split
from shardwriter.runtime.executor import Inline, Job, Lost, Setup
from shardwriter.sort.orders import Keys
from shardwriter.units import MIB, counted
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
        settings.refuse_all_but([*IMAGE_OPTIONS, "encoding", "column", "key_ends"], "WebDataset tars")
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
        if name := min(self.settings.columns.keys() - found.uses.keys(), default=None):
            raise UsageError(f"--column {name}: no member ends in .{name}. There are {', '.join(sorted(found.uses))}.")
        members: dict[str, kinds.ValueType] = {KEY: kinds.Text()}
        for suffix, field in sorted(found.fields.items()):
            field.finish()
            self.warnings += field.warnings
            self.questions += field.questions
            if found.uses[suffix]:
                is_optional = field.kind.optional or found.uses[suffix] < found.counts.total()
                members[suffix] = replace(field.kind, optional=is_optional)
        self.warnings += found.left_out.warning("Left out, as without a suffix")
        self.questions += self._questions_about_names(found)
        self.split_sizes = {name: counted(count, "sample") for name, count in found.counts.items()}
        self._fields, self._kind = found.fields, kinds.Record(members)

    def _questions_about_names(self, found: Found) -> Iterator[str]:
        total, left_out = found.counts.total(), found.left_out
        if left_out.count > 1 and 2 * left_out.count >= total:
            yield f"{left_out.count:,} members such as {left_out.first} have no suffix. Add one, or --exclude them."
        # Most samples have a suffix such as left.jpg. One that is made of part of a name, such as 15.01.jpg, is rare.
        dotted = [suffix for suffix in found.uses if "." in suffix.removesuffix(".gz")]
        rare = sorted(suffix for suffix in dotted if found.uses[suffix] == 1 or 2 * found.uses[suffix] < total)
        odd = [suffix for suffix in rare if re.search(r"[\d ].*\.", suffix)]
        ends = collections.Counter(suffix.rpartition(".")[2] for suffix in rare)
        if not self.settings.key_ends and (
            len(odd) > (total == 1) or (total > 1 and max(ends.values(), default=0) > 1)
        ):
            yield (
                f"Few samples have the suffix .{(odd or rare)[0]}, so its dots may belong to the name. Give --key-ends "
                "last-dot if they do, or --key-ends first-dot to follow WebDataset's rule."
            )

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
        return ascii(
            (self.settings.identity(), self.settings.holdout.shares, self.settings.exclude, self._kind, as_written)
        )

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
            for at, sample in enumerate(tar.samples(file.path, self.packer.settings, start, stop, self.packer.is_kept)):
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
