"""A stream's pass over a view."""

import dataclasses
import operator
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter
from typing import Any

import numpy as np

from shardwriter.codec.decode.batch import joined, map_columns
from shardwriter.read.examples import SUBSTITUTED, Example
from shardwriter.read.order import Order
from shardwriter.read.prefetch import keep_freed_memory
from shardwriter.read.records import Numbers
from shardwriter.read.shared import BYTES, DECODE, READ, SUBSTITUTES
from shardwriter.read.views.kept_frames import KeptFrames
from shardwriter.read.views.lanes import Lanes, lane_count
from shardwriter.read.views.view import Held, View, rows_of

_MIN_AT_ONCE, _AT_ONCE_UNHELD = 32, 256
_Loaded = tuple[Numbers, Any, int]


@dataclasses.dataclass(frozen=True, eq=False)
class ViewOrder:
    """Which examples the positions stand for, and the lanes that hold their records."""

    offset: int
    firsts: Numbers | None  # As in `Lanes`, counted from `offset`. None if no record is held.
    lanes: int | None

    @classmethod
    def of(cls, view: View, offset: int, order: Order) -> "ViewOrder":
        if (firsts := view.first_examples()) is None:
            return cls(offset, None, None)
        firsts = np.unique((firsts - offset).clip(0, order.count))
        records, size = len(firsts) - 1, view.selection.bytes * order.count // view.count
        wanted = order.window and max(1, order.window * records // order.count)
        return cls(offset, firsts, lane_count(records, size, wanted) if order.shuffle else None)

    def visits(self, order: Order, visits: Iterable[tuple[int, Numbers]]) -> Iterator[tuple[Numbers, Numbers | None]]:
        lanes = None
        for epoch, positions in visits:
            if epoch != order.epoch:
                order, lanes = dataclasses.replace(order, epoch=epoch), None
            if self.firsts is None:
                yield order.numbers(positions) + self.offset, None
            elif self.lanes:
                lanes = lanes or Lanes(order, self.firsts, self.lanes)
                yield lanes.numbers(positions) + self.offset, positions % self.lanes
            elif order.shuffle:  # Each record has a lane of its own.
                numbers = dataclasses.replace(order, window=None).numbers(positions)
                yield numbers + self.offset, self.firsts.searchsorted(numbers, "right")
            else:
                yield positions + self.offset, np.zeros_like(positions)


class ViewCursor:
    def __init__(
        self,
        view: View,
        visits: Iterator[tuple[Numbers, Numbers | None]],
        batch_size: int,
        prefetches: bool,
        kept: KeptFrames,
        counters: "memoryview[float]",
    ) -> None:
        self._view, self._kept, self._counters = view, kept, counters
        loads = _load(view, visits, batch_size)
        self._loads = _one_ahead(loads) if prefetches else loads
        self._decoded: Any = None
        self._next_row = self._rows = 0
        keep_freed_memory()

    def close(self) -> None:
        self._loads.close()

    def examples(self) -> Iterator[Example]:
        while True:
            self._decode()
            yield from rows_of(self._decoded, self._rows)

    def take(self, count: int) -> Any:
        parts = []
        while count:
            if self._next_row == self._rows:
                self._decode()
            rows = slice(self._next_row, min(self._next_row + count, self._rows))
            parts.append(map_columns(operator.itemgetter(rows), self._decoded))
            self._next_row, count = rows.stop, count - (rows.stop - rows.start)
        return parts[0] if len(parts) == 1 else map_columns(joined, *parts)

    def _decode(self) -> None:
        began = perf_counter()
        numbers, loaded, size = next(self._loads)
        self._counters[READ] += (loaded_at := perf_counter()) - began
        self._decoded, self._next_row, self._rows = self._view.batch(numbers, loaded, self._kept), 0, len(numbers)
        self._counters[SUBSTITUTES] += int(np.sum(self._decoded.get(SUBSTITUTED, 0)))
        self._counters[BYTES] += size
        self._counters[DECODE] += perf_counter() - loaded_at


def _load(
    view: View, visits: Iterator[tuple[Numbers, Numbers | None]], batch_size: int
) -> Generator[_Loaded, None, None]:
    held: Held = {}
    for numbers, lanes in visits:
        step = batch_size * max(1, (_AT_ONCE_UNHELD if lanes is None else _MIN_AT_ONCE) // batch_size)
        for start in range(0, len(numbers), step):
            some = slice(start, start + step)
            yield numbers[some], *view.load(numbers[some], None if lanes is None else lanes[some], held)


def _one_ahead(loads: Iterator[_Loaded]) -> Generator[_Loaded, None, None]:
    pool = ThreadPoolExecutor(1, "shardwriter-prefetch")
    try:
        coming = pool.submit(next, loads, None)
        while loaded := coming.result():
            coming = pool.submit(next, loads, None)
            yield loaded
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
