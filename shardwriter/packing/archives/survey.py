"""The first pass over one tar: the types of its members, and where to cut it into tasks."""

import collections
import functools
from dataclasses import dataclass, field
from typing import NamedTuple

from shardwriter.errors import BuildError
from shardwriter.packing.archives import tar
from shardwriter.packing.archives.fields import Field, field_for, is_kept
from shardwriter.packing.listing import LeftOut
from shardwriter.packing.settings import Settings
from shardwriter.runtime.executor import HEARTBEAT, Worker
from shardwriter.units import MIB
from shardwriter.writing.values import files, kinds, limits
from shardwriter.writing.values.files import File

_TASK_BYTES = 16 * MIB


class Span(NamedTuple):
    """Whole samples of one tar, as a task. A compressed tar is one span, without a start."""

    file: File
    start: int | None
    stop: int | None


@dataclass
class Found:
    settings: Settings
    spans: list[Span] = field(default_factory=list)
    fields: dict[str, Field] = field(default_factory=dict)
    uses: collections.Counter[str] = field(default_factory=collections.Counter)  # by suffix
    counts: collections.Counter[str] = field(default_factory=collections.Counter)  # by split
    faults: list[str] = field(default_factory=list)  # The task that meets one again is what drops it.
    left_out: LeftOut = field(default_factory=LeftOut)

    def has_news(self, suffix: str) -> bool:
        return is_kept(suffix, self.settings) and not (suffix in self.fields and self.fields[suffix].is_settled())

    def observe(self, file: File, sample: tar.Sample) -> None:
        if sample.fault:
            raise kinds.Unstorable(sample.fault)
        for suffix in filter(self.has_news, sample.members):
            try:
                self._field(suffix, file.path).observe(sample.members[suffix], f"{sample.key}.{suffix} in {file.path}")
            except kinds.Mixed as error:
                raise _mixed(f"{file.path}, sample {sample.key}", suffix, error) from None
            except kinds.Unstorable as error:
                raise error.within(suffix) from None
        self.uses.update(sample.members.keys())

    def merge(self, other: "Found", path: str) -> None:
        """All but the spans."""
        for suffix, theirs in other.fields.items():
            try:
                self._field(suffix, path).merge(theirs, path)
            except kinds.Mixed as error:
                raise _mixed(f"With {path}", suffix, error) from None
        self.uses += other.uses
        self.counts += other.counts
        self.faults += other.faults
        self.left_out = LeftOut(self.left_out.count + other.left_out.count, self.left_out.first or other.left_out.first)

    def _field(self, suffix: str, path: str) -> Field:
        if suffix not in self.fields:
            if len(self.fields) == limits.FIELDS:
                raise BuildError(
                    f"{path} has over {limits.FIELDS:,} suffixes. If names hold dots, give --key-ends last-dot."
                )
            self.fields[suffix] = field_for(suffix, self.settings)
        return self.fields[suffix]


def survey_tar(worker: Worker, file: File, origin: str, settings: Settings, may_skip: int) -> Found:
    """Read one tar, and return what it holds. It ends early once there are more faults than the build may skip."""

    def leave_out(name: str) -> None:
        found.left_out.add(file._replace(path=f"{name} in {file.path}"))

    found, start = Found(settings), None if files.is_compressed(file.path) else 0
    seen: dict[str, frozenset[str]] = {}
    try:
        for sample in tar.samples(file.path, settings, start, None, found.has_news, leave_out):
            worker.flags[HEARTBEAT] += 1
            _require_together(file, sample, seen)
            if start is not None and sample.offset - start >= _TASK_BYTES:
                found.spans.append(Span(file, start, sample.offset))
                start = sample.offset
            try:
                found.observe(file, sample)
                found.counts[settings.holdout.split_of(origin, sample.key)] += 1
            except kinds.Unstorable as error:
                found.faults.append(str(bad_sample(file, sample, error)))
                if len(found.faults) > may_skip:
                    break
    except tar.DamagedTar as error:
        found.faults.append(str(error))
    found.spans.append(Span(file, start, None))
    return found


def _mixed(place: str, suffix: str, error: kinds.Mixed) -> BuildError:
    return BuildError(
        f"{place}: {error.within(suffix)} Store one type under each suffix, or give --column {suffix}=drop."
    )


def _require_together(file: File, sample: tar.Sample, seen: dict[str, frozenset[str]]) -> None:
    """A key may come again with the same suffixes, as another sample. With others, a sample was torn apart."""
    if sample.key in seen and seen[sample.key].isdisjoint(sample.members):
        raise BuildError(
            f"{file.path}: the members of {sample.key} don't lie next to each other, as WebDataset requires. "
            "Make the file again with `tar --sort=name`."
        )
    seen[sample.key] = _shared(frozenset(sample.members))


@functools.lru_cache(maxsize=64)
def _shared(suffixes: frozenset[str]) -> frozenset[str]:
    """One copy serves all samples with these suffixes."""
    return suffixes


def bad_sample(file: File, sample: tar.Sample, error: kinds.Unstorable) -> BuildError:
    return BuildError(f"{file.path}, sample {sample.key}: {error}")
