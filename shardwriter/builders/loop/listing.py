"""Takes a loop's items from their iterator ahead of the iterations, so that workers can have them by number."""

import enum
import functools
import io
import os
import pickle
import sys
import time
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from shardwriter.changes.digest import Depth, digest_of, is_framework_type
from shardwriter.changes.files import named_states
from shardwriter.engine.signals import RunSerially

_MAX_ITEMS_COPIED = 200_000
_LARGEST_MEMBER = 64 << 20
_CLOCK_TICK_NS = 10_000_000  # A file's time may lag the clock by this much.
_COLLECTIONS: tuple[Any, ...] = ([], (), range(0), {}, {}.values(), {}.items(), set(), np.zeros(0))
_ITERATORS_OF_COLLECTIONS = frozenset(type(iter(each)) for each in _COLLECTIONS)


def items_in_memory(items: Any) -> Sequence[Any] | None:
    """The items as a sequence, if they are all in memory already. Else None, and `items` is untouched."""
    if type(items) in (list, tuple, range, np.ndarray):
        sequence: Sequence[Any] = items
        return sequence
    return list(items) if _length_in_memory(items) <= _MAX_ITEMS_COPIED else None


def _length_in_memory(items: Any) -> float:
    if type(items) in (enumerate, zip):
        inner = [each for each in items.__reduce__()[1] if isinstance(each, Iterator)]
        return max(map(_length_in_memory, inner), default=0)
    if type(items) in _ITERATORS_OF_COLLECTIONS:
        return float(items.__length_hint__())
    return len(items) if isinstance(items, Collection) and type(items).__module__ == "builtins" else float("inf")


class _Member(io.BytesIO):
    """An archive's member, read ahead."""

    name: Any

    def __repr__(self) -> str:
        return f"<file {self.name}>"


def with_members_read(item: Any) -> Any:
    """An open member of an archive may be gone once the iterator moves on. Any other file is left as it is."""
    if type(item) is tuple:
        return tuple(map(with_members_read, item))
    if type(item).__module__ not in ("tarfile", "zipfile") or not isinstance(item, io.BufferedIOBase):
        return item
    size = getattr(getattr(item, "raw", None), "size", getattr(item, "_orig_file_size", None))
    if size is None or size > _LARGEST_MEMBER:
        return item
    member = _Member(item.read())
    member.name = getattr(item, "name", None)
    return member


class ItemPickler(pickle.Pickler):
    """Pickles a loop's items. `others` is the state that the iterations can reach."""

    def __init__(self, others: Any) -> None:
        self._stream = io.BytesIO()
        super().__init__(self._stream, 4)
        self._others = others

    @functools.cached_property
    def _ids_of_others(self) -> set[int]:
        return set(map(id, _changeable_parts(self._others)))

    def reducer_override(self, value: Any) -> Any:
        kind: Any = type(value)
        if issubclass(kind, os.PathLike) and is_framework_type(kind):  # A download that was put off.
            return value.fetched().__reduce__()
        if issubclass(kind, Iterator) and not issubclass(kind, io.BytesIO):
            raise pickle.PicklingError(f"it holds a {kind.__name__}, which reads on from where the last one stopped")
        if kind.__eq__ is object.__eq__ and not issubclass(kind, enum.Enum) and id(value) in self._ids_of_others:
            raise pickle.PicklingError(f"a copy of its {kind.__name__} would not equal the one that the loop can see")
        return NotImplemented

    def pickled(self, item: Any) -> bytes:
        self._stream.seek(0)
        self._stream.truncate()
        try:
            self.dump(item)
        except Exception as error:
            raise RunSerially(f"an item can't be handed to a worker: {error}") from None
        self.clear_memo()
        return self._stream.getvalue()


def require_no_new_files(item: Any, since_ns: int) -> None:
    """A file that the iterator has just written may be replaced or deleted when it moves on."""
    for _, path, _ in named_states(digest_of(item, Depth.BOUNDED).names):
        if since_ns - _CLOCK_TICK_NS <= os.stat(path).st_ctime_ns <= time.time_ns():
            raise RunSerially(f"its items name files that are written as it goes, such as {path}")


class SharedItem(RunSerially):
    """Copies of the items would not do for the serial loop either."""


class Owners:
    """Checks that no object which could be changed is part of two items, or of an item and of other state."""

    def __init__(self, others: Any) -> None:
        self._seen: dict[int, Any] = {id(part): part for part in _changeable_parts(others)}
        self._sweep_at = 2 * len(self._seen) + 1000

    def require_own(self, item: Any) -> None:
        parts = {id(part): part for part in _changeable_parts(item)}
        if not self._seen.keys().isdisjoint(parts):
            raise SharedItem("its iterations change their items, which hold objects that other code can see")
        self._seen |= parts
        if len(self._seen) > self._sweep_at:
            # An object that only this table refers to can't come again.
            for key in list(self._seen):
                if sys.getrefcount(self._seen[key]) <= 2:
                    del self._seen[key]
            self._sweep_at = 2 * len(self._seen) + 1000


def _changeable_parts(value: Any) -> Iterator[Any]:
    waiting, met = [value], set()
    while waiting:
        part = waiting.pop()
        kind = type(part)
        if kind in (str, int, float, bytes) or id(part) in met or callable(part) or is_framework_type(kind):
            continue
        met.add(id(part))
        if issubclass(kind, dict | list | tuple | set):
            waiting += [*part, *part.values()] if issubclass(kind, dict) else part
        elif issubclass(kind, np.ndarray):
            waiting.append(part.base)
        elif issubclass(kind, os.PathLike | type(os) | enum.Enum) or not (kind is object or hasattr(part, "__dict__")):
            continue
        else:
            waiting += getattr(part, "__dict__", {}).values()
        if not issubclass(kind, tuple):
            yield part
