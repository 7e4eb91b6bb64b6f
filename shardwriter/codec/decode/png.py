"""Reads the usual PNG file in half of libpng's time: ISA-L inflates it, and the native core undoes the filters."""

import struct
from typing import Any

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

from shardwriter import native

_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_HEADER = struct.Struct(">16sIIBB3sI")
_CHUNK = struct.Struct(">I4s")
_CRC_BYTES = 4
_CHANNELS = {0: 1, 4: 2, 2: 3, 6: 4}  # by colour type
_MAX_DEFLATE_RATIO = 1032


def decode_plain_png(content: bytes, dtype: np.dtype[Any], channels: int | None) -> NDArray[Any] | None:
    """Return the pixels if the file holds just this type and these channels, and None for any other or damaged file."""
    if not native.is_available or not content.startswith(_START) or len(content) < _HEADER.size:
        return None
    _, width, height, depth, colour_type, methods, _ = _HEADER.unpack_from(content)
    if not channels or _CHANNELS.get(colour_type) != channels or depth != 8 * dtype.itemsize or any(methods):
        return None
    pixel_bytes = channels * dtype.itemsize
    size = height * (1 + width * pixel_bytes)
    if not 0 < size <= _MAX_DEFLATE_RATIO * len(content):
        return None
    inflater = isal_zlib.decompressobj()
    try:
        lines = inflater.decompress(_image_data(memoryview(content)), size + 1)
        if len(lines) != size or not inflater.eof:
            return None
        samples = native.core.unfilter_png(lines, width * pixel_bytes, pixel_bytes)
    except (struct.error, isal_zlib.error, ValueError):  # type: ignore[misc]
        return None
    return np.ndarray((height, width, channels), dtype.newbyteorder(">"), samples).astype(dtype, copy=False)


def _image_data(content: memoryview) -> bytes:
    parts: list[memoryview] = []
    offset = _HEADER.size
    while True:
        size, name = _CHUNK.unpack_from(content, offset)
        offset += _CHUNK.size
        if name == b"IEND":
            return b"".join(parts)
        if name == b"IDAT":
            parts.append(content[offset : offset + size])
        offset += size + _CRC_BYTES
