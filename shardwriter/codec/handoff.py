"""Takes examples from a generator, as they are when yielded, into batches that another process can encode."""

import io
import pickle
import sys
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from itertools import chain, islice
from typing import Any

from shardwriter import native
from shardwriter.codec.columns import TOO_BIG, Buffer
from shardwriter.codec.compiler import compile_features
from shardwriter.codec.faults import BadExample, blame, shown
from shardwriter.codec.fields.field import Field, Place
from shardwriter.codec.payload import Blob, FilePolicy, PayloadWriter, marshal_items
from shardwriter.codec.plan import Plan, make_plan
from shardwriter.errors import BuildError
from shardwriter.format.frames import Frames
from shardwriter.format.references import LARGE_RECORD
from shardwriter.runtime.shared_memory import SharedBuffers

MAX_PAYLOAD_BYTES = 4 << 20
MAX_WEIGHT = 16 << 20
MAX_EXAMPLES = 16_384
_ROWS_A_GROUP = 32
_NUMBERS_WORTH_A_WORKER = 2048  # Packing more integers than this costs more than handing them over.

Pairs = Iterator[tuple[Any, Any]]


@dataclass
class Batch:
    """Examples on their way to a worker.

    `weight` is about the bytes that encoding will hold: the payload, the files it names, and what they grow to.
    """

    payload: Buffer
    count: int
    weight: int


def encode_plain(
    plan: Plan | None, pairs: Pairs, max_count: int, max_bytes: int, max_numbers: int = sys.maxsize
) -> tuple[list[Any], Frames, Pairs]:
    """Let the core encode pairs, up to a limit or the first that it leaves to Python.

    Gives their keys and records, and the pairs from that one to the limit.
    """
    if plan is None or not native.is_available:
        return [], Frames.of([]), islice(pairs, max_count)
    keys, data, bounds, left = native.core.encode_examples(plan, iter(pairs), max_count, max_bytes, max_numbers)
    if not left:
        return keys, Frames(data, bounds), iter(())
    first = (left.pop() for _ in range(1))  # A list's iterator would keep a large example alive.
    return keys, Frames(data, bounds), chain(first, islice(pairs, max_count - len(keys) - 1))


class Batcher:
    """Cuts batches at fixed limits, so that the same examples always give the same payloads.

    `started_ns` is when the generator began to run. Without `references`, every file is read as it is yielded.
    """

    def __init__(
        self, features: Any, *, references: bool = True, started_ns: int | None = None, check_images: bool = False
    ) -> None:
        self._root = compile_features(features, Place(check_images=check_images))
        self._plan = make_plan(self._root)
        self._shared = SharedBuffers()
        self._files = FilePolicy(references, started_ns)

    def take(self, pairs: Pairs) -> Batch | None:
        """The next batch, or None if `pairs` is exhausted."""
        keys, encoded, rest = encode_plain(self._plan, pairs, MAX_EXAMPLES, MAX_PAYLOAD_BYTES, _NUMBERS_WORTH_A_WORKER)
        writer = PayloadWriter(self._files, self._shared)
        ready = writer.put(_pickled(keys)), writer.put(bytes(encoded.data)), writer.put_array(encoded.bounds)
        rows = Rows(self._root, writer, MAX_PAYLOAD_BYTES, MAX_WEIGHT)
        rows.fill(rest)
        if not (count := len(keys) + rows.count):
            return None
        payload = rows.payload(ready)
        return Batch(payload, count, len(payload) + writer.weight - writer.size)


class Rows:
    """A batch as it fills. A row is (key, cell), or (key, None, fault) for an example that could not be taken.

    Rows are marshalled a few at a time, which is quicker. One that may be large ends its group, so that the batch's
    size is never far beyond what has been measured.
    """

    def __init__(self, root: Field, writer: PayloadWriter, max_bytes: int, max_weight: int) -> None:
        self.count = 0
        self.keys: list[Any] = []  # Kept here, rather than in the rows, where the batch stays in this process.
        self._groups: list[Buffer] = []
        self._root = root
        self._writer = writer
        self._room = max_bytes
        self._weight_room = max_weight

    def fill(self, pairs: Pairs) -> None:
        """Pulls pairs until they end or a limit is reached."""
        writer = self._writer
        while not self.count or (writer.size < self._room and writer.weight < self._weight_room):
            wanted = 1 if writer.files.in_first_example else _ROWS_A_GROUP
            writer.may_be_large = False
            group = self._take_group(islice(pairs, wanted))
            if not group:
                return
            writer.files.in_first_example = False
            self._add(group)
            if len(group) < wanted and not writer.may_be_large:
                return
            del group

    def payload(self, ready: tuple[Blob, ...] = ()) -> Buffer:
        """Finish the batch, and return its bytes.

        `ready` is for the examples that came before the rows: their pickled keys, frames and bounds.
        """
        groups, self._groups = [marshal_items([ready]), *self._groups], []
        return self._writer.finish(groups, 1 + self.count)

    def _take_group(self, pairs: Pairs) -> list[tuple[Any, ...]]:
        """This loop sets the pace of a plain generator."""
        writer, take, for_worker, size = self._writer, self._root.take, self._writer.for_worker, self._writer.size
        group: list[tuple[Any, ...]] = []
        for pair in pairs:
            try:
                key, example = pair if type(pair) is tuple else _as_pair(pair)
            except (TypeError, ValueError):
                raise BuildError(f"Got {shown(pair)} in place of a (key, example) pair. Yield pairs.") from None
            if not for_worker:
                self.keys.append(key)
                key = None
            elif type(key) is not int and type(key) is not str:
                key = _key_cell(key)
            try:
                group.append((key, take(example, writer)))
            except Exception as error:
                group.append((key, None, astuple(blame("", error).bad)))
                writer.drop_from(size)
            if writer.may_be_large:
                break
        return group

    def _add(self, group: list[tuple[Any, ...]]) -> None:
        try:
            items = marshal_items(group)
            if len(items) >= LARGE_RECORD:
                del items
                items = marshal_items([(key, self._writer.put_long_texts(cell), *bad) for key, cell, *bad in group])
        except ValueError:  # Cells are of built-in types, so only a string's size can be at fault.
            items = marshal_items([*group[:-1], (group[-1][0], None, astuple(BadExample("", TOO_BIG)))])
        self._groups.append(items)
        self._room -= len(items)
        self.count += len(group)


def key_of(cell: Any) -> Any:
    return pickle.loads(cell) if type(cell) is bytes else cell


def _key_cell(key: Any) -> bytes:
    try:
        return _pickled(key)
    except Exception:
        raise BuildError(f"Got the key {shown(key)}. A key must be an int, a str or bytes.") from None


def _pickled(value: Any) -> bytes:
    file = io.BytesIO()
    pickler = pickle.Pickler(file, protocol=5)
    pickler.fast = True  # No memo, whose entries depend on which objects are shared.
    pickler.dump(value)
    return file.getvalue()


def _as_pair(pair: Any) -> Any:
    if isinstance(pair, dict | str):  # These would unpack, if they had two items, into nonsense.
        raise TypeError
    return pair
