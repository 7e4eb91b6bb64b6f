"""Writes PNG files about as small as libpng's, in a fraction of its time.

A quick deflate looks less hard for repeats, so it gets only the images on which that loses little: libdeflate takes
small drawings and noisy photographs, and zlib-ng, which skips through long runs, takes masks. The rest are written the
way libpng would. What an image becomes depends on its own pixels only. That rules out ISA-L, whose levels 1 and 2 give
other bytes in another process for about one input in several thousand.
"""

import functools
import struct
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import deflate
import numpy as np
from numpy.typing import NDArray
from zlib_ng import zlib_ng

Bytes = NDArray[np.uint8]

_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}
_NONE, _SUB, _UP, _AVERAGE, _PAETH = range(5)
_WORD = struct.Struct(">I")
_IDAT_CRC = zlib.crc32(b"IDAT")

_DRAWING_PIXELS = 1024  # Up to this size, filtering a grey image on black gains nothing.
_BLANK_RATIO = 100  # An image that shrinks this much unfiltered is mostly long runs, which any deflate finds.
_NOISY_RATIO = 2  # An image that shrinks less than this has few repeats to find.
_SMOOTH_RATIO = 4  # Up to this ratio, a band of the image tells what zlib would gain on all of it.
_MIN_BAND_BYTES = 4096
_TOLERATED_LOSS = 1.02
_PROBED_ROWS = 8
_BAND_ROWS = 16
_MIN_BLACK_BYTES = 48 << 10  # A block of their own costs about 20 bytes, which fewer would not be worth.
_ZLIB_HEADER = b"\x78\x9c"
_ADLER_BASE = 65521


def encode_pngs(images: NDArray[Any]) -> list[bytes]:
    """For a stack of uint8 or uint16 images, of shape (count, height, width, 1 to 4 channels)."""
    count, height, width, channels = images.shape
    header = struct.pack(">IIBBBBB", width, height, 8 * images.itemsize, _COLOUR_TYPES[channels], 0, 0, 0)
    head, tail = b"\x89PNG\r\n\x1a\n" + _chunk(b"IHDR", header), _chunk(b"IEND", b"")
    rows = np.ascontiguousarray(images, images.dtype.newbyteorder(">")).view(np.uint8).reshape(count, height, -1)
    word, crc32, join = _WORD.pack, zlib_ng.crc32, b"".join
    return [
        join((head, word(len(stream)), b"IDAT", stream, word(crc32(stream, _IDAT_CRC)), tail))
        for stream in _deflated(rows, channels * images.itemsize)
    ]


def _chunk(kind: bytes, data: bytes) -> bytes:
    return _WORD.pack(len(data)) + kind + data + _WORD.pack(zlib.crc32(kind + data))


def _deflated(rows: Bytes, pixel_bytes: int) -> list[bytes]:
    """The zlib stream of each image in a stack of shape (count, height, bytes in a row)."""
    count, size = len(rows), rows[0].size
    streams = [b""] * count

    def lines_of(images: list[int], filters: Sequence[int]) -> Iterable[tuple[int, Bytes]]:
        if not images:
            return ()
        return zip(images, _filtered(rows if len(images) == count else rows[images], pixel_bytes, filters), strict=True)

    is_small = pixel_bytes == 1 and size <= _DRAWING_PIXELS
    plain = (rows == 0).sum(axis=(1, 2), dtype=np.uint16) >= size // 3 if is_small else _mostly_flat(rows, pixel_bytes)
    blank_level = 3 if pixel_bytes == 1 else 6  # The lowest that keep masks within a tenth of libpng's size.
    for image, lines in lines_of(np.flatnonzero(plain).tolist() if is_small else [], [_NONE]):
        streams[image] = _quickly(lines)
    if not (is_small):
        for image in np.flatnonzero(plain).tolist():
            stream = _as_mask(rows[image], blank_level)
            if len(stream) * _BLANK_RATIO <= size:
                streams[image] = stream
    for image, lines in lines_of(np.flatnonzero(~plain).tolist(), [_AVERAGE, _PAETH]):
        stream = _quickly(lines)
        if len(stream) * _NOISY_RATIO >= size or (len(stream) * _SMOOTH_RATIO >= size and _zlib_gains_little(lines)):
            streams[image] = stream
    for image, lines in lines_of([image for image, stream in enumerate(streams) if not stream], range(5)):
        streams[image] = _like_libpng(lines)
    return streams


def _quickly(lines: Bytes) -> bytes:
    return bytes(deflate.zlib_compress(lines.data, 1))


def _as_mask(rows: Bytes, level: int) -> bytes:
    """Unfiltered. Most of a mask is black rows above and below its object, whose blocks are made once and reused."""
    height, line_bytes = len(rows), 1 + rows.shape[1]
    used = _first_and_last_used(rows)
    above, below = (
        count if count * line_bytes >= _MIN_BLACK_BYTES else 0 for count in (used[0], height - 1 - used[-1])
    )
    lines = _filtered(rows[None, above : height - below], 1, [_NONE]).data
    deflater = zlib_ng.compressobj(level, wbits=-15)
    middle = deflater.compress(lines) + deflater.flush(zlib.Z_SYNC_FLUSH if below else zlib.Z_FINISH)
    # A zero byte leaves Adler-32's low half as it is, and adds that to its high half.
    high, low = divmod(zlib_ng.adler32(lines, above * line_bytes % _ADLER_BASE << 16 | 1), 1 << 16)
    adler = (high + low * below * line_bytes) % _ADLER_BASE << 16 | low
    first, last = _black(above * line_bytes, zlib.Z_SYNC_FLUSH), _black(below * line_bytes, zlib.Z_FINISH)
    return b"".join((_ZLIB_HEADER, first, middle, last, _WORD.pack(adler)))


def _first_and_last_used(rows: Bytes) -> tuple[int, int]:
    """Of the rows that are not all black. NumPy has a cost for each row that it reduces, so bands go first."""
    flat, width = rows.reshape(-1), rows.shape[1]
    bands = np.flatnonzero(np.maximum.reduceat(flat, np.arange(0, len(flat), _BAND_ROWS * width))) * _BAND_ROWS
    if not len(bands):
        return 0, 0
    first, last = (start + np.flatnonzero(rows[start : start + _BAND_ROWS].max(axis=1)) for start in bands[[0, -1]])
    return int(first[0]), int(last[-1])


@functools.lru_cache(maxsize=4096)
def _black(size: int, ending: int) -> bytes:
    deflater = zlib_ng.compressobj(wbits=-15, strategy=zlib.Z_RLE)
    return deflater.compress(bytes(size)) + deflater.flush(ending) if size else b""


def _like_libpng(lines: Bytes) -> bytes:
    deflater = zlib.compressobj(strategy=zlib.Z_FILTERED)
    return deflater.compress(lines.data) + deflater.flush()


def _zlib_gains_little(lines: Bytes) -> bool:
    band = lines[len(lines) // 2 :][: max(len(lines) // 16, _MIN_BAND_BYTES // lines.shape[1] + 1)]
    return len(_quickly(band)) <= len(_like_libpng(band)) * _TOLERATED_LOSS


def _mostly_flat(rows: Bytes, pixel_bytes: int) -> NDArray[np.bool_]:
    """Whether most pixels of each image repeat the one before, judging by a few rows."""
    probed = rows[:, :: max(1, rows.shape[1] // _PROBED_ROWS)]
    repeats = probed[:, :, pixel_bytes:] == probed[:, :, :-pixel_bytes]
    return np.array([np.count_nonzero(image) > image.size * 3 // 4 for image in repeats])


def _filtered(rows: Bytes, pixel_bytes: int, filters: Sequence[int]) -> Bytes:
    """Each row behind its filter's number, under whichever of `filters` leaves the smallest residues."""
    count, height, width = rows.shape
    lines = np.empty((count, height, 1 + width), np.uint8)
    if list(filters) == [_NONE]:
        lines[:, :, 0] = _NONE
        lines[:, :, 1:] = rows
        return lines
    left, above, corner = np.zeros((3, *rows.shape), np.uint8)
    left[:, :, pixel_bytes:] = rows[:, :, :-pixel_bytes]
    above[:, 1:] = rows[:, :-1]
    corner[:, 1:] = left[:, :-1]
    lowest = np.full((count, height), np.iinfo(np.uint32).max, np.uint32)
    for number in filters:
        residues = rows - _prediction(number, left, above, corner)
        cost = np.abs(residues.view(np.int8)).view(np.uint8).sum(axis=2, dtype=np.uint32)
        better = cost < lowest
        lowest[better] = cost[better]
        lines[better, 0] = number
        lines[better, 1:] = residues[better]
    return lines


def _prediction(number: int, left: Bytes, above: Bytes, corner: Bytes) -> Bytes | int:
    if number == _NONE:
        return 0
    if number in (_SUB, _UP):
        return left if number == _SUB else above
    low, high = np.minimum(left, above), np.maximum(left, above)
    if number == _AVERAGE:
        mean: Bytes = low + (high - low) // np.uint8(2)
        return mean
    # Paeth, kept within 8 bits: the corner wins only in the middle third between the two neighbours,
    # and otherwise the neighbour further from it does.
    middle = np.minimum(np.maximum(corner, low), high)
    down, up = middle - low, high - middle
    paeth: Bytes = middle - down * (up <= down // np.uint8(2)) + up * (down <= up // np.uint8(2))
    return paeth
