"""Collections kept on disk in their order: to spread them over workers, to share them, or to be side inputs.

Elements between fused steps need not be picklable, so a spill of our own choosing must not fail on them. A task that
meets one stores a note instead and stops. Whoever reads the note runs that task again, fused.
"""

import bisect
import itertools
import math
import pickle
import struct
from collections.abc import Iterable, Iterator
from typing import Any

import xxhash
from apache_beam.pvalue import TaggedOutput

from shardwriter.beam.dofns import step_fault
from shardwriter.beam.elements import to_bytes
from shardwriter.beam.flows import Flow, Root, WorkerState
from shardwriter.beam.inputs import BUNDLES_WANTED
from shardwriter.engine.source import Pair, Skip, shorten
from shardwriter.errors import BuildError
from shardwriter.format import frames
from shardwriter.sort.merge import SortedRange
from shardwriter.sort.ranges import Range
from shardwriter.sort.spill import Spill

_READ_BYTES = 4 << 20
_TASKS_WANTED = 2048
_MAX_BYTES_A_TASK = 64 << 20
# An element this large most likely refers to a model or a table, which every other element would store again.
_LARGEST_FIRST_ELEMENT = 64 << 20
_NOTE = struct.Struct("<cQQQ")  # the mark, the task, how many of its elements are stored, and their hash
_NOTE_MARK = b"!"


def read_records(records: SortedRange, start: int, stop: int) -> Iterator[memoryview]:
    for piece in records.pieces(start, stop, _READ_BYTES):
        framed = piece.records()
        yield from frames.views_of(framed.data, *framed.record_spans())


def spill_identity(spill: Spill) -> str:
    digest = xxhash.xxh3_128()
    for part in spill.parts:
        digest.update(repr(part.identity()).encode())
    return digest.hexdigest()


def _prefix(tag: str | None) -> bytes:
    return b"=" if tag is None else b"#%d:%s" % (len(tag), tag.encode())


def _untag(element: Any) -> tuple[str | None, Any]:
    return (element.tag, element.value) if isinstance(element, TaggedOutput) else (None, element)


def _record(element: Any) -> bytes:
    """Pickle an element. Not by cloudpickle: a class that it carries to another worker is a different class there."""
    tag, value = _untag(element)
    return _prefix(tag) + pickle.dumps(value, pickle.HIGHEST_PROTOCOL)


def store_if_possible(elements: Iterator[Any], number: int, skip: Skip) -> Iterator[Pair]:
    digest, tried = xxhash.xxh3_64(), set()
    for count, element in enumerate(elements):
        try:
            record: bytes | None = _record(element)
            if record and (tag := _untag(element)[0]) not in tried:
                tried.add(tag)
                pickle.loads(memoryview(record)[len(_prefix(tag)) :])
        except Exception:
            record = None
        if record is None or (count == 0 and len(record) > _LARGEST_FIRST_ELEMENT):
            yield b"", _NOTE.pack(_NOTE_MARK, number, count, digest.intdigest())
            return
        digest.update(record)
        yield b"", record


def store_or_fail(label: str, elements: Iterator[Any], number: int, skip: Skip) -> Iterator[Pair]:
    """Each record is a bare pickle."""
    for element in elements:
        try:
            record = to_bytes(element)
        except Exception as error:
            skip(step_fault(label, f"to store {shorten(element)}", error))
        else:
            yield b"", record


class Stored(Root):
    """The elements with one tag in a spill that `store_if_possible` made from `origin`.

    Tasks are cut by position, because the spill's own parts follow the size of the workers' buffers.
    """

    def __init__(self, label: str, spill: Spill, origin: Flow, tag: str | None, tasks: int = _TASKS_WANTED) -> None:
        self._label, self._spill, self._origin, self._tag = label, spill, origin, tag
        self._size = max(1, math.ceil(spill.count / max(tasks, spill.bytes / _MAX_BYTES_A_TASK)))
        self._starts = [0, *itertools.accumulate((part.stop or 0) - part.start for part in spill.parts)]
        self._identity = spill_identity(spill)
        self._open: tuple[Range, SortedRange] | None = None

    def __len__(self) -> int:
        return math.ceil(self._spill.count / self._size)

    def _bounds(self, number: int) -> tuple[int, int]:
        return number * self._size, min((number + 1) * self._size, self._spill.count)

    def _records(self, start: int, stop: int) -> Iterator[memoryview]:
        while start < stop:
            at = bisect.bisect_right(self._starts, start) - 1
            part, end = self._spill.parts[at], min(stop, self._starts[at + 1])
            if self._open is None or self._open[0] is not part.source:
                self._open = part.source, SortedRange(part.source)
            shift = part.start - self._starts[at]
            yield from read_records(self._open[1], start + shift, end + shift)
            start = end

    def elements(self, number: int, worker: WorkerState, skip: Skip) -> Iterator[Any]:
        prefix = _prefix(self._tag)
        for record in self._records(*self._bounds(number)):
            if record[: len(prefix)] == prefix:
                yield pickle.loads(record[len(prefix) :])
            elif record[:1] == _NOTE_MARK:
                rest = map(_untag, self._rest_of_task(*_NOTE.unpack(record)[1:], worker=worker, skip=skip))
                yield from (value for tag, value in rest if tag == self._tag)

    def _rest_of_task(self, number: int, stored: int, hashed: int, *, worker: WorkerState, skip: Skip) -> Iterable[Any]:
        # The first run has reported faults and counted, up to and including the element that stopped it.
        catching_up, counted = True, worker.counters.sums.copy()
        elements = self._origin.elements(number, worker, lambda error: None if catching_up else skip(error))
        digest = xxhash.xxh3_64()
        for element in itertools.islice(elements, stored):
            digest.update(_record(element))
        following = list(itertools.islice(elements, 1))
        if digest.intdigest() != hashed or not following:
            raise BuildError(
                f"Beam step '{self._label}' gave an element that can't be pickled, and other elements when run again "
                f"on {self._origin.describe(number)}. Make its elements picklable, or its output repeatable."
            )
        catching_up, worker.counters.sums = False, counted
        return itertools.chain(following, elements)

    def describe(self, number: int) -> str:
        start, stop = self._bounds(number)
        which = f"element {stop}" if stop - start == 1 else f"elements {start + 1} to {stop}"
        return f"{which} of '{self._label}'"

    def identity(self, number: int) -> object:
        return self._identity, self._tag, *self._bounds(number)

    def in_bundles(self) -> Root:
        return Stored(self._label, self._spill, self._origin, self._tag, BUNDLES_WANTED)
