"""The inputs of one split: how each is loaded, named in an error, and told from the last build's."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from shardwriter.changes.fingerprints import Fingerprinter, digest_fingerprints
from shardwriter.engine.source import shorten
from shardwriter.engine.spool import Spool
from shardwriter.format.input_list import Input
from shardwriter.storage.input_files import file_at

_CHUNK = 1024


class Items:
    """Values in memory, or in a spool on disk."""

    are_stored = False  # They are the records of a dataset.
    are_partial = False  # That dataset is.
    are_cut_short = False  # A cap has left the rest of them unread.

    def __init__(self, values: Sequence[Any]) -> None:
        self._values = values

    def __len__(self) -> int:
        return len(self._values)

    def load(self, numbers: Iterable[int]) -> list[Any]:
        """The inputs for one call of the function."""
        return [self._values[number] for number in numbers]

    def annotate(self, example: Mapping[Any, Any]) -> Mapping[Any, Any]:
        """An example that the function made of the inputs last loaded, with what is known of its origin."""
        return example

    def source_features(self) -> dict[str, Any]:
        """The features that a field can keep if the function passes it on, by digest."""
        return {}

    def shared_identity(self) -> object:
        """What all the inputs depend on, beside their own identities."""
        return None

    def describe(self, number: int) -> str:
        return f"input {shorten(self._values[number])}"

    def identity(self, number: int) -> object:
        return self._values[number]

    def batch_identity(self, numbers: range) -> object:
        return list(map(self.identity, numbers))

    @property
    def may_be_listed(self) -> bool:
        """Whether a dry run may list the inputs.

        It may not where looking at an input runs the user's code, or reads a dataset.
        """
        return type(self) is Items

    def listed(self, fingerprinter: Fingerprinter) -> Iterator[Input]:
        for value in self._values:
            fingerprint, is_text = fingerprinter.of(value), isinstance(value, str | os.PathLike)
            file = file_at(os.fspath(value)) if is_text and fingerprint.files else None
            yield file or (shorten(value), 0, (fingerprint.digest or b"").hex())

    def digest(self, fingerprinter: Fingerprinter) -> str | None:
        values = self._values
        if isinstance(values, Spool):
            return None
        if isinstance(values, range) or (isinstance(values, np.ndarray) and values.dtype.kind not in "OUST"):
            return digest_fingerprints([fingerprinter.of(values)])
        numbers = range(len(values))
        chunks = (self.batch_identity(numbers[start : start + _CHUNK]) for start in numbers[::_CHUNK])
        return digest_fingerprints(map(fingerprinter.of, chunks))


class LoadedItems(Items):
    """A sequence of the user's own class. Indexing it runs their code, and may fetch an item from anywhere."""

    def describe(self, number: int) -> str:
        return f"input number {number} of the {type(self._values).__name__}"

    def digest(self, fingerprinter: Fingerprinter) -> str | None:
        return None
