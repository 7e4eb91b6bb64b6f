"""Readers for the files behind Beam's text and TFRecord sources."""

import abc
import io
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any

from apache_beam.io.filesystem import CompressionTypes
from apache_beam.io.filesystems import FileSystems

from shardwriter.beam.decompress import CHUNK_BYTES, decompressed
from shardwriter.compat import beam_sdk
from shardwriter.format import frames

_SHORT_READ_BYTES = 16 << 10


@dataclass(frozen=True)
class FilePiece:
    """The records that start from `start` to before `stop`. A file that can't be cut is one piece."""

    path: str
    start: int
    stop: int
    size: int
    modified: float


@dataclass
class Format(abc.ABC):
    compression: str
    decode: Callable[[Any], Any]
    with_path: bool

    def can_cut(self, path: str) -> bool:
        return False

    @abc.abstractmethod
    def records(self, piece: FilePiece) -> Iterator[Any]:
        """The piece's records, before `decode`."""

    def _compression_of(self, path: str) -> str:
        automatic = self.compression == CompressionTypes.AUTO
        return str(CompressionTypes.detect_compression_type(path)) if automatic else self.compression

    def _chunks(self, path: str, start: int = 0, chunk_bytes: int = CHUNK_BYTES) -> Iterator[bytes]:
        compression = self._compression_of(path)
        with _open(path) as file:
            if compression == CompressionTypes.UNCOMPRESSED:
                if start:
                    file.seek(start)
                yield from iter(lambda: file.read(chunk_bytes), b"")
            else:
                yield from decompressed(file, compression)


def _open(path: str) -> IO[bytes]:
    file: IO[bytes] = FileSystems.open(path, compression_type=CompressionTypes.UNCOMPRESSED)
    return file


@dataclass
class TextFormat(Format):
    delimiter: bytes | None  # None stands for "\n" or "\r\n".
    strip: bool
    header_lines: int

    def can_cut(self, path: str) -> bool:
        return bool(self._compression_of(path) == CompressionTypes.UNCOMPRESSED)

    def records(self, piece: FilePiece) -> Iterator[bytes]:
        delimiter = self.delimiter or b"\n"
        if self.can_cut(piece.path):
            lines = self._lines_of_piece(piece, delimiter)
        else:
            lines = itertools.islice(_lines(self._chunks(piece.path), delimiter), self.header_lines, None)
        if not self.strip:
            return lines
        if self.delimiter:
            return (line.removesuffix(delimiter) for line in lines)
        return (line[:-2] if line.endswith(b"\r\n") else line.removesuffix(b"\n") for line in lines)

    def _lines_of_piece(self, piece: FilePiece, delimiter: bytes) -> Iterator[bytes]:
        header = itertools.islice(_lines(self._chunks(piece.path, 0, _SHORT_READ_BYTES), delimiter), self.header_lines)
        start = max(piece.start, sum(map(len, header)))
        # Begin a delimiter early: only so can we tell whether a line starts right at `start`.
        position = max(0, start - len(delimiter))
        chunk_bytes = min(CHUNK_BYTES, piece.stop - piece.start + _SHORT_READ_BYTES)
        for line in _lines(self._chunks(piece.path, position, chunk_bytes), delimiter):
            if start <= position < piece.stop:
                yield line
            position += len(line)
            if position >= piece.stop:
                return


def _lines(chunks: Iterable[bytes], delimiter: bytes) -> Iterator[bytes]:
    """Yield the lines, each with its delimiter, except perhaps the last."""
    pending = bytearray()
    for chunk in chunks:
        searched = max(0, len(pending) - len(delimiter) + 1)
        pending += chunk
        if pending.find(delimiter, searched) >= 0:
            data, start = bytes(pending), 0
            while (end := data.find(delimiter, start)) >= 0:
                end += len(delimiter)
                yield data[start:end]
                start = end
            del pending[:start]
    if pending:
        yield bytes(pending)


@dataclass
class TFRecordFormat(Format):
    def records(self, piece: FilePiece) -> Iterator[bytes]:
        for offset, record in frames.read_records(io.BufferedReader(_Chunks(self._chunks(piece.path)))):
            if record is None:
                raise ValueError(f"the record at offset {offset} fails its checksum")
            yield record


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = chunks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(filter(None, self._chunks), b""))
        taken, self._rest = self._rest[: len(buffer)], self._rest[len(buffer) :]
        buffer[: len(taken)] = taken
        return len(taken)


@dataclass
class OtherFormat(Format):
    """Read by Beam's own source, a whole file at a time."""

    make_source: Callable[[str], Any]

    def records(self, piece: FilePiece) -> Iterator[Any]:
        source = self.make_source(piece.path)
        yield from source.read(source.get_range_tracker(None, None))


def format_of_source(source: Any) -> Format | None:
    """Our own reader for a source's files, if we have one that gives the same elements."""
    settings = beam_sdk.file_settings(source)
    return _own_format(settings) if settings else None


def format_of_read_all(transform: Any) -> Format:
    make_source, compression, with_path, settings = beam_sdk.read_all(transform)
    if settings:
        return _own_format(settings._replace(with_path=with_path))
    return OtherFormat(compression, lambda value: value, with_path, make_source)


def _own_format(settings: beam_sdk.FileSettings) -> Format:
    shared = settings.compression, settings.decode, settings.with_path
    if settings.is_text:
        return TextFormat(*shared, settings.delimiter, settings.strip, settings.header_lines)
    return TFRecordFormat(*shared)
