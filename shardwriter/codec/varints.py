"""Protocol Buffers' variable-length integers, one at a time and by the array."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwriter import native


def varint(value: int) -> bytes:
    if 0 <= value <= 0x7F:
        return bytes([value])
    value &= 0xFFFF_FFFF_FFFF_FFFF
    digits = bytearray()
    while value > 0x7F:
        digits.append(value & 0x7F | 0x80)
        value >>= 7
    digits.append(value)
    return bytes(digits)


def pack_varints(values: NDArray[Any], starts: NDArray[np.int64]) -> tuple[bytes, NDArray[np.int64]]:
    """The varints of a flat integer array, and the byte offset for each of the ascending positions in `starts`."""
    if native.is_available:
        packed, offsets = native.core.pack_varints(np.ascontiguousarray(values), np.ascontiguousarray(starts, np.int64))
        return packed, np.frombuffer(offsets, np.int64)
    each = [varint(value) for value in values.tolist()]
    return b"".join(each), np.cumsum([0, *map(len, each)])[starts]
