"""Video files, which keep their bytes. As frames, each a PNG file, they would take about a hundred times the room."""

from typing import IO

from shardwriter.writing.values import cut_files, suffixes
from shardwriter.writing.values.kinds import Unstorable

SUFFIXES = frozenset(suffixes.VIDEO)
_STARTS = (b"\x1a\x45\xdf\xa3", b"RIFF", b"OggS", b"FLV", b"\0\0\1", b"\x30\x26\xb2\x75", b"G")
_BOXES = (b"ftyp", b"moov", b"mdat", b"free", b"skip", b"wide", b"styp", b"pnot")  # An MP4 or MOV file's first.


def require_video(file: IO[bytes], name: str) -> None:
    """Catches what failed downloads leave behind: empty files, web pages and Git LFS pointers."""
    start = file.read(12)
    if start[4:8] in _BOXES:
        cut_files.require_whole_boxes(file, name)
    elif not start.startswith(_STARTS):
        raise Unstorable(f"{name} is not an MP4, MOV, Matroska, WebM, AVI, MPEG, Ogg, FLV or WMV file. Replace it.")
