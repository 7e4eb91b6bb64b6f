"""The examples of an open dataset as inputs, and how to tell which of their fields the function left alone."""

import functools
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from shardwriter.changes.digest import digest_bytes, digest_values
from shardwriter.changes.fingerprints import Fingerprinter
from shardwriter.errors import BuildError, DamageError
from shardwriter.format import checksums
from shardwriter.read.dataset import Dataset
from shardwriter.read.examples import ExampleReader
from shardwriter.writing.items import Items
from shardwriter.writing.values.kinds import Untouched

if TYPE_CHECKING:  # The caller's process makes these items, and must not import TFDS.
    from shardwriter.writing.splice import PlacedFeature


def has_whole_records(dataset: Dataset) -> bool:
    """Whether the dataset's examples are stored records. Windows and blocks have no stored bytes to pass on."""
    return isinstance(dataset._reader, ExampleReader)


class DatasetItems(Items):
    """A field is untouched if the function gives back the very object that it got, with the same content."""

    def __init__(self, dataset: Dataset) -> None:
        super().__init__(dataset)  # type: ignore[arg-type]
        assert isinstance(dataset._reader, ExampleReader)
        self._dataset, self._reader = dataset, dataset._reader
        self.are_stored, self.are_partial = True, self._reader.selection.is_partial
        self._given: dict[int, list[tuple[Untouched, object]]] = {}  # By the value's id, each with its snapshot.

    def __reduce__(self) -> tuple[Any, ...]:
        return DatasetItems, (self._dataset,)

    @functools.cached_property
    def _root(self) -> "PlacedFeature":
        from shardwriter.writing.splice import PlacedFeature
        from shardwriter.writing.values.tfds_features import load_stored

        return PlacedFeature(load_stored(self._dataset.features))

    def source_features(self) -> dict[str, Any]:
        return {field.digest: field.feature for field in self._root.walk() if not field.is_dict}

    def load(self, numbers: Iterable[int]) -> list[Any]:
        numbers, examples, self._given = list(numbers), [], {}
        for number, record in zip(numbers, self._reader.selection.fetch(np.array(numbers)), strict=True):
            try:
                examples.append(self._reader.example(number, record))
            except DamageError as error:
                raise BuildError(str(error)) from None
            if not isinstance(record, DamageError) and not examples[-1].get("_substituted"):
                self._remember(examples[-1], self._root, record)
        return examples

    def _remember(self, value: Any, field: "PlacedFeature", record: bytes | memoryview) -> None:
        if not field.is_dict:
            self._given.setdefault(id(value), []).append((Untouched(value, field, record), _snapshot(value)))
        for name, member in field.members.items():
            self._remember(value[name], member, record)

    def annotate(self, example: Mapping[Any, Any], path: tuple[Any, ...] = ()) -> Mapping[Any, Any]:
        return {name: self._marked(value, (*path, name)) for name, value in example.items()}

    def _marked(self, value: Any, path: tuple[Any, ...]) -> Any:
        # Python has one object for all equal values of these, so only the name can tell where they are from.
        is_shared = type(value) is np.bool_ or (type(value) is bytes and len(value) < 2)
        for mark, snapshot in self._given.get(id(value), ()):
            if (not is_shared or mark.origin.path == path) and _snapshot(value) == snapshot:
                return mark
        return self.annotate(value, path) if type(value) is dict else value

    def describe(self, number: int) -> str:
        return f"example {number} of {self._reader.description}"

    def identity(self, number: int) -> object:
        (record,) = self._reader.selection.fetch(np.array([number]))
        return (number, str(record)) if isinstance(record, DamageError) else digest_bytes(bytes(record)).encode()

    def shared_identity(self) -> object:
        return self._root.digest, *self._how_read()

    def digest(self, fingerprinter: Fingerprinter) -> str | None:
        selection = self._reader.selection
        folder = selection.folder
        # Stock TFDS lists no checksums, and its shards can change and keep their sizes.
        stamps = [] if checksums.NAME in folder else [folder.stamp(shard) for shard, *_ in selection.shards()]
        return digest_values(selection.fingerprint(), repr(stamps), repr(self._reader.features), self._how_read())

    def _how_read(self) -> list[bool]:
        return [self._reader._decode, self._reader.substitutes]


def _snapshot(value: Any) -> object:
    """Differs after any change in place. A copy would do, but NaN differs from its copy."""
    if type(value) is np.ndarray:
        return value.shape, value.dtype, value.tolist() if value.dtype == object else value.tobytes()
    if type(value) is dict:
        return {name: _snapshot(member) for name, member in value.items()}
    if type(value) is list:
        return list(map(_snapshot, value))
    return value.tobytes() if isinstance(value, np.generic) else value
