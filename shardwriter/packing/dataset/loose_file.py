"""Reading a loose TFRecord file from start to end. It has no index, and may be compressed under any name."""

import contextlib
import io
from collections.abc import Iterator
from typing import IO, Any

from isal import igzip, isal_zlib

from shardwriter.errors import BuildError
from shardwriter.format import frames
from shardwriter.writing.values import files

_BLOCK = 1 << 16


@contextlib.contextmanager
def open_records(path: str) -> Iterator[tuple[IO[bytes], bool]]:
    """The frames, and whether they had to be decompressed. TensorFlow writes gzip and zlib, and adds no suffix."""
    try:
        stored = files.open_stored(path)
    except OSError as error:
        raise BuildError(f"{path} can't be opened: {error.strerror}.") from None
    with stored:
        head = stored.read(frames.HEADER_BYTES)
        stored.seek(0)
        if frames.record_length(head) is not None or head[:1] not in (b"\x1f", b"\x78"):
            yield stored, False
        else:
            unzip: Any = igzip.IGzipFile
            yield unzip(fileobj=stored) if head[:1] == b"\x1f" else io.BufferedReader(_Inflating(stored)), True


class _Inflating(io.RawIOBase):
    def __init__(self, stored: IO[bytes]) -> None:
        self._stored, self._stream = stored, isal_zlib.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._stream.eof:
            block = self._stream.unconsumed_tail or self._stored.read(_BLOCK)
            if data := self._stream.decompress(block, len(buffer)):
                buffer[: len(data)] = data
                return len(data)
            if not block and not self._stream.eof:
                raise EOFError("the compressed data ends early")
        return 0


def read_records(file: IO[bytes], path: str, offset: int = 0) -> Iterator[tuple[int, bytes | BuildError]]:
    """Each record from the file's position, which is `offset`, after its frame's own. An error stands for a bad one."""
    try:
        for start, record in frames.read_records(file, offset):
            if record is None:
                yield start, BuildError(f"{path}, offset {start}: the record fails its checksum.")
            else:
                yield start, record
                offset = start + len(record) + frames.OVERHEAD
    except (EOFError, igzip.BadGzipFile, isal_zlib.error) as error:  # type: ignore[misc]
        offset, problem = (
            (error.offset, error.problem) if isinstance(error, frames.BrokenFrames) else (offset, str(error))
        )
        text = f"{path}, offset {offset}: {problem}, so nothing from here to its end can be read. Fetch it again."
        yield offset, BuildError(text)
