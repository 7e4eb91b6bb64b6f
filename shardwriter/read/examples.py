"""Fetched records as examples or batches, and what happens to damaged ones."""

import contextlib
import functools
import random
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import numpy as np

from shardwriter.codec.decode.batch import transpose_stored
from shardwriter.codec.decode.columns import compile_batch_decoder
from shardwriter.codec.decode.example import compile_decoder
from shardwriter.codec.schema import Feature, Leaf, Shape, is_within, leaves, select, sequences
from shardwriter.errors import DamageError, ShardwriterError, UsageError
from shardwriter.read.features import read_features
from shardwriter.read.measures import shared_shape
from shardwriter.read.metadata import read_metadata
from shardwriter.read.prefetch import in_stored_order
from shardwriter.read.records import Fetched, Numbers, has_damage, one_by_one
from shardwriter.read.selection import Selection
from shardwriter.storage.folder import Folder

Example = dict[str, Any]
OnError = Literal["raise", "substitute"]

SUBSTITUTED = "_substituted"
_SUBSTITUTE_TRIES = 200


def substitutes_for(number: int, count: int) -> list[int]:
    """Drawn from the whole selection, since damage comes in runs, and by the number alone, to be repeatable."""
    return random.Random(number).sample(range(count), min(count, _SUBSTITUTE_TRIES))


def has_open_shape(leaf: Leaf, lengths: Shape, decode: bool) -> bool:
    """Whether its values are arrays that could be stacked, if their open sizes agree."""
    are_numbers = leaf.dtype != "string" and (decode or leaf.encoding == "none")
    return are_numbers and len(lengths) < 2 and None in lengths + leaf.shape


def is_in_steps(feature: Feature, path: str) -> bool:
    return any(is_within(path, name) and each.as_steps for name, each in sequences(feature))


class ExampleReader:
    """Turns fetched records into examples, and deals with damage. `Dataset` and `Stream` both rest on it."""

    def __init__(
        self, folder: Folder, split: str, fields: Sequence[str] | None, decode: bool, on_error: OnError
    ) -> None:
        if on_error not in ("raise", "substitute"):
            raise UsageError(f'on_error is {on_error!r}. Give "raise" or "substitute".')
        metadata, features = read_metadata(folder), read_features(folder)
        self.features = features if fields is None else select(features, fields)
        self.substitutes, self._decode = on_error == "substitute", decode
        plain = metadata.manifest.plain_classes if metadata.manifest else ()
        for path, leaf, _ in leaves(self.features):
            if leaf.foreign_class and decode and leaf.foreign_class not in plain:
                raise UsageError(
                    f"{path} is a {leaf.foreign_class}, which may decode its values with TensorFlow code of its own. "
                    "Read it with tfds.load, leave it out with fields=, or take the stored values with decode=False."
                )
        self._decoder  # noqa: B018 (refuses a field that can't be decoded now, and not at the first read)
        self.selection = Selection(folder, metadata, split)
        self.description = f"{metadata.name} {split}"
        self.build, self.count = folder.build, self.selection.count
        self.decompresses = decode and any(leaf.encoding in ("file", "zlib") for _, leaf, _ in leaves(self.features))
        self._warned: set[str] = set()

        notes = []
        if metadata.manifest and metadata.manifest.max_examples_per_split is not None:
            notes.append(f"{folder.path} is partial: {metadata.shortfall}. Build it without a cap for all of it.")
        try:
            self.selection.check_sizes()
        except DamageError as error:
            if not self.substitutes:
                raise
            notes.append(f"{error} Its lost examples will be substituted.")
        for note in notes:
            warnings.warn(note, stacklevel=3)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_decoder", "_batch_decoder")}

    @functools.cached_property
    def _decoder(self) -> Callable[[bytes | memoryview], Example]:
        return compile_decoder(self.features, decode=self._decode)

    @functools.cached_property
    def _batch_decoder(self) -> Callable[[Any], Example]:
        return compile_batch_decoder(self.features, decode=self._decode)

    def label_names(self) -> dict[str, list[str]]:
        return {path: list(leaf.names) for path, leaf, _ in leaves(self.features) if leaf.names}

    @functools.cached_property
    def open_shapes(self) -> dict[str, tuple[int, ...] | None]:
        """Return, for each field of numbers whose features leave a size open: the shape of all its values, or None."""
        return {
            path: shared_shape(self.selection, (path, leaf, lengths))
            for path, leaf, lengths in leaves(self.features)
            if has_open_shape(leaf, lengths, self._decode) and not is_in_steps(self.features, path)
        }

    def examples(self, numbers: Numbers) -> list[Example]:
        return list(map(self.example, numbers.tolist(), one_by_one(self.selection.fetch(numbers))))

    def read_batch(self, numbers: Numbers) -> Example:
        return self.batch(numbers, self.selection.fetch(numbers, by_column=True))

    def all_examples(self) -> Iterator[Example]:
        for numbers, fetched in in_stored_order(self.selection):
            yield from map(self.example, numbers.tolist(), one_by_one(fetched))

    def example(self, number: int, fetched: Fetched) -> Example:
        try:
            example, substituted = self._decoded(number, fetched), False
        except DamageError as error:
            if not self.substitutes:
                raise
            example, substituted = self._substitute(number, error), True
        if self.substitutes:
            example[SUBSTITUTED] = np.bool_(substituted)
        return example

    def batch(self, numbers: Numbers, fetched: Sequence[Fetched]) -> Example:
        """Decode records into a batch. Its columns are not yet `finished`."""
        batch, substituted = None, np.zeros(len(fetched), bool)
        if fetched and not has_damage(fetched):
            # Whatever goes wrong here happens again below, where it is known which record is at fault.
            with contextlib.suppress(Exception):
                batch = self._batch_decoder(fetched)
        if batch is None:
            examples = list(map(self.example, numbers.tolist(), fetched))
            batch = transpose_stored(self.features, examples)
            substituted[:] = [self.substitutes and each[SUBSTITUTED] for each in examples]
        if self.substitutes:
            batch[SUBSTITUTED] = substituted
        return batch

    def _decoded(self, number: int, fetched: Fetched) -> Example:
        if isinstance(fetched, DamageError):
            raise fetched
        try:
            return self._decoder(fetched)
        except (ShardwriterError, MemoryError):
            raise
        except Exception as error:
            raise DamageError(
                f"{self.selection.place(number)}: example {number} doesn't decode ({error}). "
                'Fix its input and build again, or pass on_error="substitute".'
            ) from error

    def _substitute(self, number: int, error: DamageError) -> Example:
        for other in substitutes_for(number, self.count):
            try:
                example = self._decoded(other, self.selection.fetch(np.array([other]))[0])
            except DamageError:
                continue
            file = self.selection.place(number).rpartition(",")[0]
            if file not in self._warned:
                self._warned.add(file)
                warnings.warn(f"Substituting for damaged examples of one file. The first: {error}", stacklevel=2)
            return example
        raise DamageError(f"{error} No sound example could be found to take its place.") from error
