"""Where the bytes of an image, a sound or a video are: in memory, in a file, or in part of one."""

import contextlib
import io
import os
from collections.abc import Iterator
from typing import IO, Any

from shardwriter.format.references import SMALLEST_REFERENCE, FileRange, stamp_of
from shardwriter.writing.values import files
from shardwriter.writing.values.kinds import Unstorable

Content = bytes | FileRange


def content_of(source: Any) -> Content:
    """A large local file is left on the disk, so that one that is stored unchanged is copied only once."""
    if isinstance(source, bytes | FileRange):
        return source
    path = os.fspath(source)
    try:
        if not files.is_remote(path) and (status := os.stat(path)).st_size >= SMALLEST_REFERENCE:
            return FileRange(os.path.abspath(path), 0, status.st_size, stamp_of(status))
        return files.read(path)
    except (OSError, ValueError) as error:
        raise Unstorable(f"{path} can't be read: {getattr(error, 'strerror', None) or error}.") from None


def bytes_of(content: Content) -> bytes:
    return content.read() if isinstance(content, FileRange) else content


def size_of(content: Content) -> int:
    return content.size if isinstance(content, FileRange) else len(content)


@contextlib.contextmanager
def open_content(content: Content) -> Iterator[IO[bytes]]:
    if isinstance(content, bytes):
        yield io.BytesIO(content)
        return
    try:
        descriptor = os.open(content.path, os.O_RDONLY)
    except OSError as error:
        raise Unstorable(f"{content.path} can't be read: {error.strerror}.") from None
    try:
        yield io.BufferedReader(_Part(descriptor, content.offset, content.size))
    finally:
        os.close(descriptor)


class _Part(io.RawIOBase):
    def __init__(self, descriptor: int, offset: int, size: int) -> None:
        self._descriptor, self._offset, self._size, self._at = descriptor, offset, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = max(0, offset + (0, self._at, self._size)[whence])
        return self._at

    def readinto(self, buffer: Any) -> int:
        room = memoryview(buffer).cast("B")[: max(0, self._size - self._at)]
        count = os.preadv(self._descriptor, [room], self._offset + self._at)
        self._at += count
        return count
