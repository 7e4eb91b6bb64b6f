"""TFRecord framing, in bulk.

A frame is: length (8 bytes), checksum of the length (4), the record, checksum of the record (4). All are
little-endian, and a checksum is a masked CRC-32C.
"""

import functools
import struct
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np
from fastcrc.crc32 import iscsi
from numpy.typing import NDArray

from shardwriter import native

HEADER_BYTES = 12
FOOTER_BYTES = 4
OVERHEAD = HEADER_BYTES + FOOTER_BYTES
_MASK_DELTA = 0xA282EAD8

Bytes = bytes | bytearray | memoryview
Offsets = NDArray[np.int64]
crc32c = iscsi


def masked_crc(data: Bytes) -> int:
    return _masked(crc32c(data))


def _masked(crc: int) -> int:
    return (((crc >> 15) | (crc << 17)) + _MASK_DELTA) & 0xFFFFFFFF


@functools.lru_cache(maxsize=8192)
def header(length: int) -> bytes:
    packed = struct.pack("<Q", length)
    return packed + struct.pack("<I", masked_crc(packed))


def frame_parts(records: Sequence[Bytes]) -> list[Bytes]:
    """Header, record and footer of each record in turn, left unjoined to spare a copy."""
    return [part for record in records for part in frame_around([record])]


def frame_around(parts: Sequence[Bytes]) -> list[Bytes]:
    """The frame of one record that is given in parts."""
    crc = 0
    for part in parts:
        crc = crc32c(part, crc)
    return [header(sum(map(len, parts))), *parts, struct.pack("<I", _masked(crc))]


def unframe(frame: Bytes) -> memoryview | None:
    """The record in a frame, or None if that is damaged."""
    record = memoryview(frame)[HEADER_BYTES:-FOOTER_BYTES]
    head, _, foot = frame_around([record])
    return record if len(frame) >= OVERHEAD and frame[:HEADER_BYTES] == head and frame[-FOOTER_BYTES:] == foot else None


def record_length(head: bytes) -> int | None:
    """The length that a frame's header states, or None if this is no sound header."""
    length = int.from_bytes(head[:8], "little")
    return length if head == header(length) else None


def follow_frames(block: bytes, limit: int) -> tuple[list[int], int | None]:
    """The bounds of the frames that end by `limit`, and the next frame's least size: None if its header is wrong."""
    bounds, at = [0], 0
    sizes: dict[bytes, int] = {}
    while True:
        head = block[at : at + HEADER_BYTES]
        frame = sizes.get(head)
        if frame is None:
            if len(head) < HEADER_BYTES:
                return bounds, OVERHEAD
            if (length := record_length(head)) is None:
                return bounds, None
            frame = sizes[head] = length + OVERHEAD
        at += frame
        if at > limit:
            return bounds, frame
        bounds.append(at)


class BrokenFrames(EOFError):
    """Nothing from `offset` on can be read."""

    def __init__(self, offset: int, problem: str) -> None:
        super().__init__(offset, problem)
        self.offset, self.problem = offset, problem

    def __str__(self) -> str:
        return f"offset {self.offset}: {self.problem}"


def read_records(file: IO[bytes], offset: int = 0) -> Iterator[tuple[int, bytes | None]]:
    """Each frame's offset and record, from the file's position, which is `offset`. None for one that is damaged."""
    while head := file.read(HEADER_BYTES):
        if len(head) < HEADER_BYTES:
            raise BrokenFrames(offset, "the file is cut short")
        if (length := record_length(head)) is None:
            raise BrokenFrames(offset, "a record's length is damaged" if offset else "this is not a TFRecord file")
        record, footer = file.read(length), file.read(FOOTER_BYTES)
        if len(footer) < FOOTER_BYTES:
            raise BrokenFrames(offset, "the file is cut short")
        yield offset, record if masked_crc(record) == int.from_bytes(footer, "little") else None
        offset += length + OVERHEAD


def damaged_frames(buffer: Bytes, starts: Offsets, ends: Offsets) -> NDArray[np.intp]:
    """The positions of the frames, each said to fill `buffer[start:end]`, whose length or checksums are wrong."""
    if native.is_available:
        return np.flatnonzero(np.frombuffer(native.core.find_damage(buffer, _offsets(starts), _offsets(ends)), bool))
    view, spans = memoryview(buffer), zip(starts.tolist(), ends.tolist(), strict=True)
    return np.flatnonzero(
        [not 0 <= start <= end <= len(view) or unframe(view[start:end]) is None for start, end in spans]
    )


def gather(buffer: Bytes, starts: Offsets, ends: Offsets, target: memoryview | None = None) -> memoryview:
    """These spans of the buffer, end to end. They must fill `target`, if one is given."""
    if target is None:
        target = np.empty((ends - starts).sum(), np.uint8).data
    if native.is_available:
        native.core.gather(buffer, _offsets(starts), _offsets(ends), target)
    else:
        target[:] = b"".join(views_of(buffer, starts, ends))
    return target


def split(buffer: Bytes, starts: Offsets, ends: Offsets) -> list[bytes]:
    if native.is_available:
        return native.core.split(buffer, _offsets(starts), _offsets(ends))
    return list(map(bytes, views_of(buffer, starts, ends)))


def views_of(buffer: Bytes, starts: Offsets, ends: Offsets) -> list[memoryview]:
    view = memoryview(buffer)
    return [view[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]


def _offsets(array: Offsets) -> Offsets:
    return np.ascontiguousarray(array, np.int64)


class Frames(Sequence[bytes]):
    """Records that lie framed in one buffer, with no object for each. Frame n starts at `bounds[n]`."""

    def __init__(self, data: Bytes, bounds: Offsets | Bytes) -> None:
        self.data = data
        self.bounds: Offsets = bounds if isinstance(bounds, np.ndarray) else np.frombuffer(bounds, np.int64)

    @classmethod
    def of(cls, records: list[bytes]) -> "Frames":
        if native.is_available:
            return cls(*native.core.frame_records(records))
        return cls(b"".join(frame_parts(records)), np.cumsum([0, *(len(record) + OVERHEAD for record in records)]))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, index: Any) -> Any:
        chosen = range(len(self))[index]
        if isinstance(chosen, int):
            return bytes(self.data[self.bounds[chosen] + HEADER_BYTES : self.bounds[chosen + 1] - FOOTER_BYTES])
        assert chosen.step == 1
        return Frames(self.data, self.bounds[chosen.start : chosen.start + len(chosen) + 1])

    def __iter__(self) -> Iterator[bytes]:
        return iter(split(self.data, *self.record_spans()))

    def record_spans(self) -> tuple[Offsets, Offsets]:
        return self.bounds[:-1] + HEADER_BYTES, self.bounds[1:] - FOOTER_BYTES

    @property
    def framed(self) -> memoryview:
        return memoryview(self.data)[self.bounds[0] : self.bounds[-1]]
