"""Media files that a broken copy has cut short. Their headers are whole, so they would fail only in training."""

import os
import struct
from typing import IO

from shardwriter.writing.values.kinds import Unstorable

_JPEG_END, _START_OF_SCAN = b"\xff\xd9", 0xDA
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"


def cut_short(name: str) -> Unstorable:
    return Unstorable(f"{name} is cut short. Copy or fetch it again.")


def require_whole_image(file: IO[bytes], is_jpeg: bool, name: str) -> None:
    """Refuse a JPEG or PNG file that is cut short. Only one that does not end in its end marker is read through."""
    end = _JPEG_END if is_jpeg else _PNG_END
    file.seek(-len(end), os.SEEK_END)
    if file.read() == end:
        return
    file.seek(0)
    data, at = file.read(), 2
    # A thumbnail in the header has an end marker of its own. Compressed pixels never hold one.
    while is_jpeg and at + 4 <= len(data) and data[at + 1] != _START_OF_SCAN:
        is_segment = data[at] == 0xFF and data[at + 1] not in (0, 0xFF)
        at += 2 + int.from_bytes(data[at + 2 : at + 4], "big") if is_segment else 1
    if data.find(end, at) < 0:
        raise cut_short(name)


def require_whole_boxes(file: IO[bytes], name: str) -> None:
    """Refuse an MP4 or MOV file that is cut short. It is a row of boxes that each give their size."""
    total, at = file.seek(0, os.SEEK_END), 0
    while at + 16 <= total:
        file.seek(at)
        size, kind, long_size = struct.unpack(">I4sQ", file.read(16))
        size = long_size if size == 1 else size
        if size < 8 or not kind.isalnum():  # It runs to the end, or a camera has added data of its own.
            return
        if (at := at + size) > total and kind in (b"mdat", b"moov", b"moof"):
            raise cut_short(name)
