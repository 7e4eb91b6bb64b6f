"""Examples to tf.train.Example records, a batch at a time."""

import gc
import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from shardwriter.codec.columns import join_records
from shardwriter.codec.compiler import compile_features
from shardwriter.codec.faults import BadExample, EncodeError, Faults
from shardwriter.codec.fields.field import Field, Place
from shardwriter.codec.handoff import Pairs, Rows, encode_plain, key_of
from shardwriter.codec.payload import FilePolicy, PayloadReader, PayloadWriter
from shardwriter.codec.plan import make_plan
from shardwriter.format.frames import Bytes, Frames
from shardwriter.format.references import Record, record_bytes

_MAX_PAIRS = 4096


@dataclass
class Encoded:
    """A batch of encoded examples.

    `keys` has every key pulled. `bad` is by position in `keys`, and `records` has one for each of the others.
    """

    keys: list[Any]
    records: Sequence[Record]
    bad: dict[int, BadExample]

    def after(self, keys: list[Any], records: Frames) -> "Encoded":
        """Return this batch with these sound examples put first."""
        if not self.keys:
            return Encoded(keys, records, {})
        if not keys:
            return self
        bad = {len(keys) + position: fault for position, fault in self.bad.items()}
        return Encoded(keys + self.keys, [*records, *self.records], bad)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A batch makes many tuples and no cycles. Collecting meanwhile would walk the builder's whole heap for nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Encoder:
    """Accepts, refuses and stores what TFDS does. Fields are in sorted order, so equal examples give equal bytes.

    `may_use_tensorflow` concerns `encode_batch` alone: the other two run where the user's own code does.
    With `references`, a record may refer to a large file that is older than `started_ns`, and not hold its bytes.
    """

    def __init__(
        self,
        features: Any,
        *,
        check_images: bool = False,
        may_use_tensorflow: bool = True,
        references: bool = True,
        started_ns: int | None = None,
    ) -> None:
        self._references = references
        self._files = FilePolicy(references, started_ns)
        self._root = self._batch_root = compile_features(features, Place(check_images=check_images))
        self._plan = make_plan(self._root)
        if not may_use_tensorflow:
            self._batch_root = compile_features(features, Place(check_images=check_images, may_use_tensorflow=False))

    def encode(self, example: Any) -> bytes:
        """One record, or EncodeError. For many examples, `encode_pairs` is several times faster."""
        encoded = self.encode_pairs(iter([(None, example)]), 0)
        assert encoded is not None
        if encoded.bad:
            raise EncodeError(encoded.bad[0])
        return record_bytes(encoded.records[0])

    def encode_pairs(self, pairs: Pairs, max_bytes: int) -> Encoded | None:
        """Pulls pairs until about `max_bytes` are held, and encodes them. None if `pairs` is exhausted."""
        keys, records, rest = encode_plain(self._plan, pairs, _MAX_PAIRS, max_bytes)
        rows = Rows(self._root, PayloadWriter(self._files), max_bytes, max_bytes)
        rows.fill(rest)
        if not rows.count:
            return Encoded(keys, records, {}) if keys else None
        reader = PayloadReader(rows.payload(), references=self._references)
        with _collector_paused():
            encoded = _encode(self._root, reader.rows()[1:], reader)
        return Encoded(rows.keys, encoded.records, encoded.bad).after(keys, records)

    @_collector_paused()
    def encode_batch(self, payload: Bytes) -> Encoded:
        """Encodes what a Batcher with the same features took."""
        reader = PayloadReader(payload, references=self._references)
        ready, *rows = reader.rows()
        keys, data, bounds = map(reader.read, ready)
        return _encode(self._batch_root, rows, reader).after(pickle.loads(keys), Frames(data, bounds))


def _encode(root: Field, rows: list[Any], reader: PayloadReader) -> Encoded:
    if not rows:
        return Encoded([], [], {})
    keys = [row[0] for row in rows]
    if bytes in set(map(type, keys)):
        keys = list(map(key_of, keys))
    cells = [row[1] for row in rows if len(row) == 2]
    faults: Faults = {}
    records = join_records(root.encode(cells, reader, faults), len(cells), faults)
    if len(records) == len(rows):
        return Encoded(keys, records, {})
    bad = {position: BadExample(*row[2]) for position, row in enumerate(rows) if len(row) == 3}
    taken = [position for position in range(len(rows)) if position not in bad]
    bad |= {taken[item]: fault for item, fault in faults.items()}
    return Encoded(keys, records, dict(sorted(bad.items())))
