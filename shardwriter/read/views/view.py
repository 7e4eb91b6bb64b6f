"""What windows and blocks share. Reading is in two steps, so that a thread can load while another decodes."""

import abc
import functools
import operator
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from shardwriter.codec.decode.batch import joined, map_columns
from shardwriter.codec.schema import Feature, Group, Leaf, child_path
from shardwriter.errors import DamageError, ShardwriterError
from shardwriter.read.examples import SUBSTITUTED, Example, ExampleReader, substitutes_for
from shardwriter.read.measures import Field, value_starts
from shardwriter.read.records import Numbers
from shardwriter.read.views.kept_frames import KeptFrames

_AT_ONCE = 64
Held = dict[int, tuple[int, Any]]  # By lane: a record's number, and what was loaded of it.


class View(abc.ABC):
    count: int
    decompresses: bool

    def __init__(self, records: ExampleReader, measured: Field, decodes_to_measure: bool, cut: str) -> None:
        self.records, self.selection, self.features = records, records.selection, records.features
        self.build, self.substitutes, self.label_names = records.build, records.substitutes, records.label_names
        self.description = f"{records.description} in {cut}"
        self._measured = measured, decodes_to_measure

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("starts", "_compiled")}

    @functools.cached_property
    def starts(self) -> Numbers:
        """Where each record's steps or tokens start, among those of all records."""
        return value_starts(self.selection, *self._measured)

    @property
    @abc.abstractmethod
    def identity(self) -> str:
        """All that decides which example has which number."""

    @property
    @abc.abstractmethod
    def open_shapes(self) -> dict[str, tuple[int, ...] | None]: ...

    @abc.abstractmethod
    def layout_of(self, path: str) -> str:
        """Describe how a field is laid out. That must be equal for two views whose examples share a batch."""

    @abc.abstractmethod
    def first_examples(self) -> Numbers | None:
        """The number of the first example that starts in each record, and then the count.

        None if an example needs most of the records that it touches, so that holding them would save little.
        """

    @abc.abstractmethod
    def load(self, numbers: Numbers, lanes: Numbers | None, held: Held) -> tuple[Any, int]:
        """What `_assemble` needs, and the bytes that were read. Each lane holds its latest record in `held`."""

    @abc.abstractmethod
    def _assemble(self, numbers: Numbers, loaded: Any, kept: KeptFrames) -> Example:
        """A batch whose columns are not yet `finished`, and share no memory with what is held."""

    def batch(self, numbers: Numbers, loaded: Any, kept: KeptFrames | None = None) -> Example:
        try:
            batch = self._checked(numbers, loaded, kept)
        except DamageError:
            if not self.substitutes:
                raise
            return dict(map_columns(joined, *map(self._one_or_substitute, numbers.tolist())))
        return batch | ({SUBSTITUTED: np.zeros(len(numbers), bool)} if self.substitutes else {})

    def _checked(self, numbers: Numbers, loaded: Any, kept: KeptFrames | None = None) -> Example:
        try:
            return self._assemble(numbers, loaded, kept or KeptFrames(readers=1))
        except (ShardwriterError, MemoryError):
            raise
        except Exception as error:
            raise DamageError(
                f"One of the examples {numbers[:8].tolist()} and on of {self.description} doesn't decode ({error}). "
                'Fix its input and build again, or pass on_error="substitute".'
            ) from error

    def _one_or_substitute(self, number: int) -> Example:
        damage = None
        for other in (number, *substitutes_for(number, self.count)):
            try:
                batch = self._checked(one := np.array([other]), self.load(one, None, {})[0])
            except DamageError as error:
                damage = damage or error
                continue
            if damage:
                warnings.warn(f"Substituting for damaged examples. {damage}", stacklevel=2)
            return batch | {SUBSTITUTED: np.array([damage is not None])}
        raise DamageError(f"{damage} No sound example could be found to take its place.")

    def read_batch(self, numbers: Numbers) -> Example:
        return self.batch(numbers, self.load(numbers, None, {})[0])

    def examples(self, numbers: Numbers) -> list[Example]:
        return list(rows_of(self.read_batch(numbers), len(numbers))) if len(numbers) else []

    def all_examples(self) -> Iterator[Example]:
        held: Held = {}
        for start in range(0, self.count, _AT_ONCE):
            numbers = np.arange(start, min(start + _AT_ONCE, self.count))
            yield from rows_of(self.batch(numbers, self.load(numbers, np.zeros_like(numbers), held)[0]), len(numbers))


def nested(feature: Feature, columns: Mapping[str, Any], path: str = "") -> Any:
    """Arrange columns, given by path, in the features' dicts."""
    if isinstance(feature, Group):
        return {name: nested(child, columns, child_path(path, name)) for name, child in feature.children.items()}
    return columns[path] if isinstance(feature, Leaf) or path in columns else nested(feature.item, columns, path)


def rows_of(batch: Example, count: int) -> Iterator[Example]:
    return (map_columns(operator.itemgetter(row), batch) for row in range(count))


def hold(held: Held, lanes: Numbers | None, records: Numbers, loaded: dict[int, Any]) -> None:
    if lanes is not None:
        held.update(zip(lanes.tolist(), ((record, loaded[record]) for record in records.tolist()), strict=True))
