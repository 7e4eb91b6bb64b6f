"""What `inspect` finds. `dataclasses.asdict` of an `Inspection` is what `--json` prints."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class SplitSummary:
    name: str
    examples: int
    shards: int
    bytes: int


@dataclass(frozen=True)
class FeatureSummary:
    name: str
    type: str
    share: float  # Of the bytes of the sampled records, from 0 to 1.
    label_counts: dict[str, int]  # Among the sampled records, most frequent first. Empty unless it is a label.


@dataclass(frozen=True)
class KeptSummary:
    build: str
    replaced: str  # When, in ISO 8601.
    bytes: int
    path: Path | str


@dataclass(frozen=True)
class Inspection:
    path: Path | str  # A str is a bucket's address.
    name: str
    description: str
    file_format: str
    written_by: str | None  # None where stock TFDS built the dataset.
    partial: str | None
    skipped: int
    splits: list[SplitSummary]
    split: str  # The split that everything below describes.
    sampled: int
    record_bytes: dict[str, int]  # The "min", "median", "mean" and "max" of the sampled records.
    features: list[FeatureSummary]
    examples: list[dict[str, str]]  # Each field as one short line of text.
    build: str | None = None  # None where stock TFDS built the dataset.
    kept: list[KeptSummary] = field(default_factory=list)  # The last one replaced comes first.

    @property
    def basis(self) -> str:
        """Describe the records that shares, counts and sizes rest on."""
        (total,) = (each.examples for each in self.splits if each.name == self.split)
        if self.sampled == total:
            return f"all {self.sampled:,} examples of {self.split}"
        return f"a sample of {self.sampled:,} of the {total:,} examples of {self.split}"
