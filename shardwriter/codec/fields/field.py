"""What every compiled feature does."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from shardwriter.codec.columns import Column
from shardwriter.codec.faults import Faults, blame
from shardwriter.codec.payload import PayloadReader, PayloadWriter

T = TypeVar("T")
Cell = Any  # A value as it was when yielded, in built-in types. Each kind of field has its own layout.


@dataclass(frozen=True)
class Place:
    """Where a feature sits in the spec, and the options that hold there."""

    path: str = ""
    in_sequence: bool = False
    check_images: bool = False
    may_use_tensorflow: bool = True


class Field(ABC):
    """Encodes in two steps, which may run in different processes.

    `take` runs once for each value, before the builder can change it, and does as little as it can.
    `encode` runs once for each batch and does the rest.
    """

    # A value of exactly one of these types is its own cell, so a sequence of them is copied whole.
    plain_types: frozenset[type] = frozenset()
    # The elements of an array of such a dtype mean the same as Python values, which `tolist` makes at once.
    plain_dtypes: frozenset[np.dtype[Any]] = frozenset()

    def __init__(self, place: Place) -> None:
        self.path = place.path

    @abstractmethod
    def take(self, value: Any, writer: PayloadWriter) -> Cell:
        """Copy what `encode` will need of a value, as it is now. Raises any exception to refuse the value."""

    @abstractmethod
    def encode(self, cells: Sequence[Cell], reader: PayloadReader, faults: Faults) -> list[Column]:
        """Columns with an item for each cell. A bad cell is noted in `faults`, and its item holds anything."""

    def each(self, convert: Callable[[Cell], T], cells: Sequence[Cell], stand_in: T, faults: Faults) -> list[T]:
        """Converts cell by cell, with `stand_in` for each one that fails."""
        converted = []
        for item, cell in enumerate(cells):
            try:
                converted.append(convert(cell))
            except Exception as error:
                faults.setdefault(item, blame(self.path, error).bad)
                converted.append(stand_in)
        return converted
