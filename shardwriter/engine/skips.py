"""Bad examples and inputs: the error for each, and the count that --skip-bad allows."""

from collections.abc import Iterable
from typing import Any

from shardwriter.codec.faults import BadExample
from shardwriter.engine.keys import show_key
from shardwriter.engine.signals import RefusedExample
from shardwriter.errors import BuildError

# One line of the list beside the dataset: `input`, `key` and `field` where they are known, and `reason`.
Skipped = dict[str, Any]


def refusal(key: Any, bad: BadExample, source: str = "") -> RefusedExample:
    origin, field = f" from {source}" if source else "", f", field {bad.field!r}" if bad.field else ""
    error = RefusedExample(f"key {show_key(key)}{origin}{field}: {bad.reason}", bad.details)
    error.field, error.reason, error.key = bad.field, bad.reason, show_key(key)
    return error


def _entry_for(error: BuildError, source: str) -> Skipped:
    entry = {"input": source} if source else {}
    if isinstance(error, RefusedExample):
        return entry | {"key": error.key, "field": error.field, "reason": error.reason}
    return entry | {"reason": str(error)}


def public_entry(entry: Skipped) -> Skipped:
    """Return an entry fit for the list in the version folder, which people share.

    An input, a key or an error's text may be a secret.
    """
    if "key" in entry:
        return {"split": entry["split"], "field": entry["field"], "reason": "the features refused an example"}
    return {"split": entry["split"], "reason": "an input failed"}


def admit(error: BuildError, source: str, room: int, limit: int) -> Skipped:
    """The list's entry for a bad example or input, if --skip-bad has `room` for another. Otherwise it is raised."""
    if room <= 0:
        raise too_many(error, limit)
    return _entry_for(error, source)


def too_many(error: BuildError, limit: int) -> BuildError:
    advice = f"That is more than --skip-bad {limit} allows." if limit else "--skip-bad N would drop up to N like it."
    error.args = (f"{error}\n{advice}",)
    return error


class Skips:
    """The whole build's list. Each entry carries its place, so that the list's order never depends on the workers."""

    def __init__(self, limit: int, fingerprint: str) -> None:
        self.limit = limit
        self.fingerprint = fingerprint  # of all that the dataset is built from
        self._placed: list[tuple[tuple[int, int], Skipped]] = []
        self._stages: dict[str, int] = {}

    @property
    def allowance(self) -> int:
        return self.limit - len(self._placed)

    def would_repeat(self, entries: list[Skipped], fingerprint: str, beside: int = 0) -> bool:
        """Whether an earlier run's skips would be made again. What failed under other code or inputs may pass now."""
        return not entries or (fingerprint == self.fingerprint and len(entries) + beside <= self.allowance)

    def add(self, split: str, stage: str, task: int, entries: Iterable[Skipped]) -> None:
        number = self._stages.setdefault(stage, len(self._stages))
        for entry in entries:
            if not self.allowance:
                place = ", ".join(f"{name} {entry[name]}" for name in ("input", "key", "field") if entry.get(name))
                raise too_many(BuildError(f"{place}: {entry['reason']}".lstrip(": ")), self.limit)
            self._placed.append(((number, task), {"split": split, **entry}))

    def forget(self, stage: str) -> None:
        self._placed = [each for each in self._placed if each[0][0] != self._stages.get(stage)]

    def entries(self) -> list[Skipped]:
        return [entry for _, entry in sorted(self._placed, key=lambda each: each[0])]
