"""A list of millions of files in a few bytes each."""

import marshal
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from isal import isal_zlib

Row = TypeVar("Row", bound=tuple[Any, ...])
_BLOCK = 512


class PackedList(Sequence[Row]):
    """Named tuples of plain values, compressed in blocks. Reading them in order is quick, and at random is not."""

    def __init__(self, row_type: type[Row], rows: Iterable[Row] = ()) -> None:
        self._type = row_type
        self._blocks: list[bytes] = []
        self._tail: list[Row] = []
        self._unpacked: tuple[int, list[Row]] = (-1, [])
        for row in rows:
            self.append(row)

    def append(self, row: Row) -> None:
        self._tail.append(row)
        if len(self._tail) == _BLOCK:
            self._blocks.append(isal_zlib.compress(marshal.dumps(list(zip(*self._tail, strict=True))), 1))
            self._tail = []

    def __len__(self) -> int:
        return len(self._blocks) * _BLOCK + len(self._tail)

    def __iter__(self) -> Iterator[Row]:
        for number in range(len(self._blocks) + 1):
            yield from self._block(number)

    def __getitem__(self, at: Any) -> Any:
        place = range(len(self))[at]
        if isinstance(place, range):
            return [self[each] for each in place]
        return self._block(place // _BLOCK)[place % _BLOCK]

    def _block(self, number: int) -> list[Row]:
        if number == len(self._blocks):
            return self._tail
        unpacked = self._unpacked
        if unpacked[0] != number:
            rows = zip(*marshal.loads(isal_zlib.decompress(self._blocks[number])), strict=True)
            unpacked = self._unpacked = number, [tuple.__new__(self._type, row) for row in rows]
        return unpacked[1]
