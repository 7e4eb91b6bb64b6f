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

HEADER_BYTES = 12
FOOTER_BYTES = 4
OVERHEAD = HEADER_BYTES + FOOTER_BYTES
_MASK_DELTA = 0xA282EAD8
_CLEARED = 0xFFFFFFFF  # The CRC of any record followed by the complement of its own CRC.
_RESTART = bytes(8) + bytes.fromhex("54641f64")  # Takes a running CRC from _CLEARED to 0, as at the start.
_MANY_FRAMES = 64
_SMALL_FRAME = 1024  # Checking a larger one costs more than the call for it does.
_LONGEST_CHAIN = 128 << 20  # Within the CRC's period of 256 MiB, so that two equal errors can't cancel.

Bytes = bytes | bytearray | memoryview
crc32c = iscsi


def masked_crc(data: Bytes) -> int:
    return _masked(crc32c(data))


def _masked(crc: int) -> int:
    return (((crc >> 15) | (crc << 17)) + _MASK_DELTA) & 0xFFFFFFFF


@functools.lru_cache(maxsize=8192)
def header(length: int) -> bytes:
    packed = struct.pack("<Q", length)
    return packed + struct.pack("<I", masked_crc(packed))


def _masked_crcs(records: Sequence[Bytes]) -> NDArray[np.uint32]:
    crcs = np.fromiter(map(crc32c, records), np.uint32, len(records))
    masked: NDArray[np.uint32] = ((crcs >> 15) | (crcs << 17)) + np.uint32(_MASK_DELTA)
    return masked


def frame_parts(records: Sequence[Bytes]) -> list[Bytes]:
    """Header, record and footer of each record in turn, left unjoined to spare a copy."""
    parts: list[Bytes] = [b""] * (3 * len(records))
    parts[0::3] = map(header, map(len, records))
    parts[1::3] = records
    parts[2::3] = _masked_crcs(records).astype("<u4").view("V4").tolist()
    return parts


def frame_around(parts: Sequence[Bytes]) -> list[Bytes]:
    """The frame of one record that is given in parts."""
    crc = 0
    for part in parts:
        crc = crc32c(part, crc)
    return [header(sum(map(len, parts))), *parts, struct.pack("<I", _masked(crc))]


def unframe(frame: bytes) -> memoryview | None:
    """The record in a frame, or None if that is damaged."""
    record = memoryview(frame)[HEADER_BYTES:-FOOTER_BYTES]
    head, _, foot = frame_around([record])
    return record if len(frame) >= OVERHEAD and frame.startswith(head) and frame.endswith(foot) else None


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


def damaged_frames(buffer: Bytes, starts: NDArray[np.int64], ends: NDArray[np.int64]) -> NDArray[np.intp]:
    """The positions of the frames, each said to fill `buffer[start:end]`, whose length or checksums are wrong."""
    sound = (starts >= 0) & (ends - starts >= OVERHEAD) & (ends <= len(buffer))
    starts, ends = starts[sound], ends[sound]
    if len(starts):
        octets, view = np.frombuffer(buffer, np.uint8), memoryview(buffer)
        lengths, which = _distinct(ends - starts - OVERHEAD)
        headers = np.frombuffer(b"".join(map(header, lengths.tolist())), "S12")[which]
        matches = _words(octets, "S12")[starts] == headers
        if not _pass_as_a_chain(octets, starts, ends):
            bounds = zip((starts + HEADER_BYTES).tolist(), (ends - FOOTER_BYTES).tolist(), strict=True)
            crcs = _masked_crcs([view[start:end] for start, end in bounds])
            matches &= _words(octets, "<u4")[ends - FOOTER_BYTES] == crcs
        sound[sound.copy()] = matches
    return np.flatnonzero(~sound)


def _distinct(lengths: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.intp]]:
    """Lengths among which these all are, and the place of each. A narrow range needs no sorting."""
    least, most = lengths.min(), lengths.max()
    if most - least < len(lengths) // 8:
        return np.arange(least, most + 1), lengths - least
    return np.unique(lengths, return_inverse=True)


def _pass_as_a_chain(octets: NDArray[np.uint8], starts: NDArray[np.int64], ends: NDArray[np.int64]) -> bool:
    """Whether one call shows that the records of many small, adjoining frames all have their checksums.

    In a copy, each footer and header is rewritten so that a sound frame leaves the running CRC as it found it.
    """
    is_worth_it = len(starts) >= _MANY_FRAMES and ends[-1] - starts[0] < min(_SMALL_FRAME * len(starts), _LONGEST_CHAIN)
    if not is_worth_it or (starts[1:] != ends[:-1]).any():
        return False
    chain, footers = octets[starts[0] : ends[-1]].copy(), ends - starts[0] - FOOTER_BYTES
    rotated = _words(chain, "<u4")[footers] - np.uint32(_MASK_DELTA)
    _words(chain, "<u4")[footers] = ~((rotated << 15) | (rotated >> 17))
    _words(chain, "V12")[starts - starts[0]] = np.void(_RESTART)
    return bool(crc32c(chain.data, _CLEARED) == _CLEARED)


def _words(octets: NDArray[np.uint8], dtype: str) -> NDArray[Any]:
    """The word that starts at each byte."""
    return np.ndarray((len(octets) - np.dtype(dtype).itemsize + 1,), dtype, octets, strides=(1,))
