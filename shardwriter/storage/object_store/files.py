"""The bytes of an object: one answer, or a seekable file."""

import errno
import io
import os
from collections.abc import Callable
from typing import IO, Any, NamedTuple

from shardwriter.storage.object_store.retry import ObjectStoreError, object_store_error
from shardwriter.units import MIB

FIRST_BLOCK, _BLOCK_AFTER_A_SEEK, _LARGEST_BLOCK = 16 << 10, MIB // 4, 8 * MIB


class Content(NamedTuple):
    data: bytes
    size: int  # of the whole object
    version: str


_Get = Callable[[tuple[int, int], str], Content]


def checked_content(
    place: object, data: bytes, content_range: str | None, version: str, span: tuple[int, int] | None, wanted: object
) -> Content:
    """The answer to a GET, since a server may ignore its condition or its range."""
    if wanted and version != wanted:
        raise object_store_error(f"{place} has changed. Run again.", 412)
    size = int(content_range.rpartition("/")[2]) if content_range else len(data)
    if span and (len(data) != min(span[1], size - span[0]) or (span[0] and not content_range)):
        raise ObjectStoreError(f"{place}: {len(data)} bytes came for a range of {span[1]}. Check the server.")
    return Content(data, size, version)


def open_object(address: str, get: _Get, start: Content) -> IO[bytes]:
    return io.BufferedReader(_Object(address, get, start))


class _Object(io.RawIOBase):
    """Blocks grow while reading goes straight on, so a header costs little, and a large table few requests."""

    def __init__(self, address: str, get: _Get, start: Content) -> None:
        self._address, self._request, self._position, self._start = address, get, 0, 0
        self._block, self._size, self._version = start
        self._failure: ObjectStoreError | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        at = self._position - self._start
        if self._position >= self._size:
            return 0
        if not 0 <= at < len(self._block):
            wanted = max(len(buffer), 4 * at if at == len(self._block) else _BLOCK_AFTER_A_SEEK)
            self._start, self._block, at = self._position, self._get(min(wanted, _LARGEST_BLOCK)), 0
        taken = memoryview(self._block)[at : at + len(buffer)]
        buffer[: len(taken)] = taken
        self._position += len(taken)
        return len(taken)

    def readall(self) -> bytes:
        rest = memoryview(bytearray(max(self._size - self._position, 0)))
        filled = 0
        while filled < len(rest):
            filled += self.readinto(rest[filled:])
        return bytes(rest)

    def _get(self, size: int) -> bytes:
        try:
            return self._request((self._position, min(size, self._size - self._position)), self._version).data
        except ObjectStoreError as error:
            changed = ObjectStoreError(f"{self._address} changed while it was read. Run again.")
            self._failure = changed if error.unmet else error
            raise self._failure from None

    def close(self) -> None:
        """libsndfile takes an error in a read for the end of the file, so it is raised once more."""
        super().close()
        failure, self._failure = self._failure, None
        if failure:
            raise failure
