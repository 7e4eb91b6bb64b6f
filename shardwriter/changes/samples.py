"""Samples: digests of what a few inputs gave, by which a later run sees whether they still give it.

This is the alarm for a dependency that was neither declared nor seen, such as a file that C code reads, or a server.
"""

from collections.abc import Iterable
from typing import Any

import xxhash

from shardwriter.format.references import Record, record_bytes

ENOUGH_SECONDS = 3.0  # No further input is begun after this.
FAILED = "failed"  # in place of a digest
GENERATOR = -1  # in place of a task's number
_MAX_RECORDS = 16
_ENOUGH_BYTES = 4 << 20


def spread(count: int) -> list[int]:
    """Which of so many tasks make the sample: about one in fifty, from the first to the last."""
    size = min(max(count // 50, 3), 32, count)
    evenly = sorted({number * (count - 1) // max(size - 1, 1) for number in range(size)})
    return evenly[::2] + evenly[1::2]  # Even if time runs out, the sample spans the list.


class RecordSample:
    """A digest of the first records of a task, or of a generator."""

    def __init__(self, max_records: int = _MAX_RECORDS) -> None:
        self._hash = xxhash.xxh3_64()
        self._max_records = max_records
        self._count = self._bytes = 0

    @classmethod
    def as_long_as(cls, digest: str) -> "RecordSample":
        return cls(int(digest.partition(":")[0]))

    @property
    def is_full(self) -> bool:
        return self._count >= self._max_records or self._bytes >= _ENOUGH_BYTES

    @property
    def digest(self) -> str:
        return f"{self._count}:{self._hash.hexdigest()}"

    def add(self, keys: Iterable[Any], records: Iterable[Record]) -> "RecordSample":
        for key, record in zip(keys, records, strict=False):
            if self.is_full:
                break
            content = record_bytes(record)
            self._hash.update(_key_text(key).encode())
            self._hash.update(content)
            self._count, self._bytes = self._count + 1, self._bytes + len(content)
        return self


def _key_text(key: Any) -> str:
    """The same for a key as it was yielded, and as it comes back from the task log."""
    key = key.tolist() if hasattr(key, "tolist") else key
    return f"{key!a} " if isinstance(key, int | str | bytes) else " "
