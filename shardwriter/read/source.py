"""One dataset's part in a stream: which of its examples, in what order, and reading them in that order."""

import contextlib
import dataclasses
import operator
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from shardwriter.codec.decode.batch import joined, map_columns
from shardwriter.errors import DamageError, UsageError
from shardwriter.read.examples import SUBSTITUTED, Example, ExampleReader, OnError
from shardwriter.read.locate import PathArgument, find_dataset
from shardwriter.read.order import Order
from shardwriter.read.prefetch import Block, Chunk, fetch_ahead
from shardwriter.read.records import Fetched, Numbers, bytes_in, has_damage, one_by_one
from shardwriter.read.shared import BYTES, DECODE, READ, SUBSTITUTES
from shardwriter.read.views.cursor import ViewCursor, ViewOrder
from shardwriter.read.views.kept_frames import KeptFrames
from shardwriter.read.views.opening import Reader, open_reader
from shardwriter.read.views.view import View
from shardwriter.storage.cache import Cache

_WORTH_A_REQUEST = 32 << 10

# An epoch of the source, and positions in that epoch's order.
Visit = tuple[int, Numbers]


@dataclass(frozen=True)
class StreamArguments:
    """Those of `stream` that say what to read. They are kept so that another build can be opened in the same way."""

    path: PathArgument
    data_dir: PathArgument | None
    build: str | None
    cache: Cache
    split: str
    fields: Sequence[str] | None
    decode: bool
    on_error: OnError
    offset: int
    limit: int | None
    seed: int
    shuffle: bool
    window: int | None
    transform: Callable[[Example], Any] | None
    prefetch: int
    windows: Mapping[str, Any] | None
    blocks: Mapping[str, int] | None


@dataclass(frozen=True)
class StreamSource:
    arguments: StreamArguments
    reader: Reader
    order: Order
    view_order: ViewOrder | None

    def identity(self) -> dict[str, Any]:
        """All that the order depends on, apart from the epoch."""
        cut = {"cut": self.reader.identity} if isinstance(self.reader, View) else {}
        return cut | {
            "dataset": self.reader.selection.fingerprint(),
            "offset": self.arguments.offset,
            "examples": self.order.count,
            "seed": self.order.seed,
            "shuffle": self.order.shuffle,
            "shuffle_window": self.order.window,
        }

    def on_build(self, build: str | None) -> "StreamSource":
        """Itself where there is no choice: a build has no id, or the user asked for this one."""
        if build in (None, self.reader.build) or self.arguments.build:
            return self
        place = {"path": self.reader.selection.folder.path, "data_dir": None}
        return open_source(dataclasses.replace(self.arguments, **place), build)  # type: ignore[arg-type]

    def cursor(
        self,
        visits: Iterator[Visit],
        prefetch: int,
        readers: int,
        batch_size: int,
        by_column: bool,
        kept: KeptFrames,
        counters: "memoryview[float]",
    ) -> "Cursor | ViewCursor":
        if isinstance(self.reader, View):
            assert self.view_order
            return ViewCursor(
                self.reader, self.view_order.visits(self.order, visits), batch_size, prefetch > 0, kept, counters
            )
        chunks = fetch_ahead(self.reader.selection, self._blocks(visits), prefetch, readers, batch_size, by_column)
        return Cursor(self.reader, chunks, counters)

    def _blocks(self, visits: Iterator[Visit]) -> Iterator[Block]:
        order, announced, offset = self.order, -1, self.arguments.offset
        for epoch, positions in visits:
            if epoch != order.epoch:
                order, announced = dataclasses.replace(order, epoch=epoch), -1
            numbers = order.numbers(positions) + offset
            for run, slot in order.runs(positions):
                # A window is announced one slot early, so that it arrives while the one before is used.
                slots = range(0) if slot is None else range(max(slot, announced + 1), slot + 2)
                ranges = [each for ahead in slots for each in order.ranges(ahead)]
                yield numbers[run], [(start + offset, stop + offset) for start, stop in ranges]
                announced = max(slots, default=announced)


def open_source(arguments: StreamArguments, build: str | None) -> StreamSource:
    folder = find_dataset(arguments.path, arguments.data_dir, arguments.cache, build)
    reader = open_reader(
        folder,
        arguments.split,
        arguments.fields,
        arguments.decode,
        arguments.on_error,
        arguments.windows,
        arguments.blocks,
    )
    selection = reader.selection
    count = reader.count - whole_number("offset", arguments.offset, 0, reader.count)
    count = count if arguments.limit is None else min(count, arguments.limit)
    if not count:
        raise UsageError(f"0 examples of {arguments.split} don't fill a batch. Choose another split, slice or offset.")
    order = Order(count, arguments.seed, 0, arguments.shuffle, arguments.window)
    if isinstance(reader, View):
        view_order = ViewOrder.of(reader, arguments.offset, order)
        if view_order.firsts is not None:
            selection.expect_repeats()
        return StreamSource(arguments, reader, order, view_order)
    record_bytes = max(1, selection.bytes // selection.count)
    if not selection.expect(arguments.window) and arguments.shuffle and record_bytes < _WORTH_A_REQUEST:
        warnings.warn(
            f"{arguments.split} doesn't fit in the cache, so each record of about {record_bytes:,} bytes will cost a "
            "request to the bucket, which is slow. Pass a larger cache_size, or "
            f"shuffle_window={arguments.cache.size // 8 // record_bytes}.",
            stacklevel=3,
        )
    return StreamSource(arguments, reader, order, None)


def whole_number(name: str, value: Any, least: int, most: int | None = None) -> int:
    with contextlib.suppress(TypeError):
        number = operator.index(value)
        if number >= least and (most is None or number <= most):
            return number
    raise UsageError(f"{name} is {value!r}. Give a whole number from {least} {'up' if most is None else f'to {most}'}.")


class Cursor:
    """Decodes a source's fetched records in their order, either one by one or by column."""

    def __init__(
        self, reader: ExampleReader, chunks: Generator[Chunk, None, None], counters: "memoryview[float]"
    ) -> None:
        self._reader, self._chunks, self._counters = reader, chunks, counters
        self._numbers = np.empty(0, np.int64)  # Fetched, and not yet decoded.
        self._records: Sequence[Fetched] = ()
        self._decoded: Any = None
        self._next_row = self._rows = 0

    def close(self) -> None:
        self._chunks.close()

    def examples(self) -> Iterator[Example]:
        reader, counters = self._reader, self._counters
        while True:
            numbers, records = self._next_chunk()
            for number, record in zip(numbers.tolist(), one_by_one(records), strict=True):
                began = perf_counter()
                example = reader.example(number, record)
                counters[DECODE] += perf_counter() - began
                counters[BYTES] += 0 if isinstance(record, DamageError) else len(record)
                if reader.substitutes and example[SUBSTITUTED]:
                    counters[SUBSTITUTES] += 1
                yield example

    def take(self, count: int) -> Any:
        """The next `count` examples, as a batch."""
        parts = []
        while count:
            if self._next_row == self._rows:
                self._decode(count)
            rows = slice(self._next_row, min(self._next_row + count, self._rows))
            parts.append(map_columns(operator.itemgetter(rows), self._decoded))
            self._next_row, count = rows.stop, count - (rows.stop - rows.start)
        return parts[0] if len(parts) == 1 else map_columns(joined, *parts)

    def _decode(self, count: int) -> None:
        """A whole chunk at a time, since the cost of a call is spread over its records."""
        if not self._records:
            self._numbers, self._records = self._next_chunk()
        began = perf_counter()
        # Just one batch where decoding may swell the data, or would raise for a batch that is not yet due.
        is_careful = self._reader.decompresses or has_damage(self._records)
        count = min(count, len(self._records)) if is_careful else len(self._records)
        records, self._records = self._records[:count], self._records[count:]
        numbers, self._numbers = self._numbers[:count], self._numbers[count:]
        self._decoded, self._next_row, self._rows = self._reader.batch(numbers, records), 0, count
        if self._reader.substitutes:
            self._counters[SUBSTITUTES] += int(self._decoded[SUBSTITUTED].sum())
        self._counters[BYTES] += bytes_in(records)
        self._counters[DECODE] += perf_counter() - began

    def _next_chunk(self) -> Chunk:
        began = perf_counter()
        chunk = next(self._chunks)
        self._counters[READ] += perf_counter() - began
        return chunk
