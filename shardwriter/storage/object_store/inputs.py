"""Many small objects as the input of a build, without waiting for one request after another."""

import collections
import contextlib
import functools
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO

from shardwriter.storage.interface import Stamp, Storage
from shardwriter.storage.object_store.files import Content
from shardwriter.storage.object_store.storage import ObjectStorage
from shardwriter.units import MIB

_LOOK_UPS_BEFORE_LISTING = 16
_OBJECTS_AHEAD, _BYTES_OF_EACH = 16, MIB
_look_ups: collections.Counter[tuple[int, Storage]] = collections.Counter()
_readers: list["_ReadAhead"] = []


def stamp_of(place: Storage) -> Stamp | None:
    """A table may name a million files. Once a folder has been asked about often, one listing answers for all."""
    if isinstance(place, ObjectStorage):
        folder = os.getpid(), place.parent  # By process, since each build has its own, and must look afresh.
        _look_ups[folder] += 1
        if _look_ups[folder] > _LOOK_UPS_BEFORE_LISTING:
            return _listing(*folder).get(place.key)
    return place.stamp()


@functools.cache
def _listing(process: int, folder: ObjectStorage) -> dict[str, Stamp | None]:
    return dict(folder.listed(folder.prefix, deep=False))


@contextlib.contextmanager
def reading_ahead(places: Iterable[Storage]) -> Iterator[None]:
    """These files will be read in about this order, by `read_input` or `open_input`."""
    reader = _ReadAhead([place for place in dict.fromkeys(places) if isinstance(place, ObjectStorage)])
    _readers.append(reader)
    try:
        yield
    finally:
        _readers.remove(reader)
        reader.pool.shutdown(cancel_futures=True)


def read_input(place: Storage) -> bytes:
    if file := _fetched_ahead(place):
        with file:
            return file.read()
    return place.read_bytes()


def open_input(place: Storage) -> IO[bytes]:
    return _fetched_ahead(place) or place.open()


def _fetched_ahead(place: Storage) -> IO[bytes] | None:
    for reader in _readers:
        if file := reader.open(place):
            return file
    return None


class _ReadAhead:
    """Holds the start of the object that is being read, and of the next few. An error waits for its object's turn."""

    def __init__(self, places: list[ObjectStorage]) -> None:
        self.pool = ThreadPoolExecutor(_OBJECTS_AHEAD, "shardwriter-inputs")
        self._places = places
        self._numbers: dict[Storage, int] = {place: number for number, place in enumerate(places)}
        self._window: dict[int, Future[Content]] = {}
        self._first = 0
        self._advance(0)

    def open(self, place: Storage) -> IO[bytes] | None:
        number = self._numbers.get(place, -1)
        if number < self._first:
            return None
        self._advance(number)
        if self._window[number].exception():  # Whoever tries again gets a new request.
            self._window.pop(number).result()
        return self._places[number].open(self._window[number].result())

    def _advance(self, first: int) -> None:
        self._first, wanted = first, range(first, min(first + _OBJECTS_AHEAD + 1, len(self._places)))
        self._window = {
            number: self._window.get(number) or self.pool.submit(self._places[number].get_start, _BYTES_OF_EACH)
            for number in wanted
        }
