"""`shardwriter.json`: how a dataset was built, and whether it is partial."""

import dataclasses
import json
from dataclasses import dataclass, field

from shardwriter.errors import DamageError, ShardwriterError

NAME = "shardwriter.json"
SKIPPED_NAME = "shardwriter.skipped.jsonl"
VERSION = 2


@dataclass(frozen=True)
class Manifest:
    written_by: str
    max_examples_per_split: int | None = None
    missing_splits: list[str] = field(default_factory=list)
    skipped: int = 0
    has_partial_source: bool = False  # It was made of a dataset that is partial.
    plain_classes: list[str] = field(default_factory=list)  # Feature classes from outside TFDS that decode as it does.

    @property
    def has_partial_splits(self) -> bool:
        return self.max_examples_per_split is not None or self.has_partial_source

    @property
    def shortfall(self) -> str | None:
        """Why the dataset is partial, or None for a whole one."""
        reasons = []
        if self.max_examples_per_split is not None:
            reasons.append(f"capped at {self.max_examples_per_split} examples a split")
        if self.has_partial_source:
            reasons.append("made of a partial source")
        if self.missing_splits:
            reasons.append(f"without {', '.join(self.missing_splits)}")
        return " and ".join(reasons) or None

    def to_json(self) -> str:
        fields = {"format_version": VERSION, "partial": self.shortfall is not None, **dataclasses.asdict(self)}
        return json.dumps(fields, indent=2) + "\n"


def parse_manifest(content: bytes, place: str) -> Manifest:
    try:
        fields = json.loads(content)
        if fields["format_version"] > VERSION:
            raise ShardwriterError(f"{place} has format version {fields['format_version']}. Upgrade shardwriter.")
        if fields["format_version"] == 1:
            fields |= {"has_partial_source": False, "plain_classes": []}
        return Manifest(**{known.name: fields[known.name] for known in dataclasses.fields(Manifest)})
    except (ValueError, KeyError, TypeError) as error:
        raise DamageError(f"{place} is damaged ({error!r}). Copy or build the dataset again.") from None
