"""ClassLabel."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shardwriter.codec import columns
from shardwriter.codec.columns import Column
from shardwriter.codec.faults import Faults, Refusal, shown
from shardwriter.codec.fields.field import Cell, Field, Place
from shardwriter.codec.payload import PayloadReader, PayloadWriter
from shardwriter.compat import tfds_features


class LabelField(Field):
    """Encodes a ClassLabel.

    Its cell is a name or a number. Only `encode` looks at the classes, which a builder may set as it runs.
    """

    plain_types = frozenset([str, int])
    plain_dtypes = frozenset(map(np.dtype, "bBhHiIqQ"))

    def __init__(self, place: Place, feature: Any) -> None:
        super().__init__(place)
        self._feature = feature

    def take(self, value: Any, writer: PayloadWriter) -> Cell:
        if type(value) in self.plain_types:
            return value
        if isinstance(value, np.integer):
            return int(value)
        if type(value) is np.str_:
            return str(value)
        if isinstance(value, bytes):
            return value.decode()
        return self._number(value)

    def encode(self, cells: Sequence[Cell], reader: PayloadReader, faults: Faults) -> list[Column]:
        # A batch has few distinct labels, so TFDS itself can judge each one.
        try:
            known = {label: self._number(label) for label in set(cells)}
            numbers = list(map(known.__getitem__, cells))
        except Refusal:
            numbers = self.each(self._number, cells, 0, faults)
        return [Column(self.path, columns.numbers(np.array(numbers, np.int64)))]

    def _number(self, label: Any) -> int:
        try:
            number = self._feature.encode_example(label)
            if type(number) is int:
                return number
            return int(tfds_features.serializer_array(number, np.dtype(np.int64), ()))
        except (KeyError, TypeError, ValueError, OverflowError):
            raise Refusal(self._advice(label)) from None

    def number_of(self, label: Any) -> int:
        return self._number(str(label) if isinstance(label, str) else int(label))

    def _advice(self, label: Any) -> str:
        count = self._feature.num_classes
        if count is None:
            return "The ClassLabel has no classes. Set its names or num_classes before yielding examples."
        names = tfds_features.label_numbers(self._feature)
        if isinstance(label, str) and names:
            return f"{shown(label)} is not among the label's names, {shown(list(names))}. Add it or fix the value."
        return f"{shown(label)} is not a class. Yield a number from 0 to {count - 1}, or -1 for no label."
