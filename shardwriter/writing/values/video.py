"""Video files, which keep their bytes. As frames, each a PNG file, they would take about a hundred times the room."""

from shardwriter.writing.values import suffixes
from shardwriter.writing.values.kinds import Unstorable

SUFFIXES = frozenset(suffixes.VIDEO)
HEADER_BYTES = 12
_STARTS = (b"\x1a\x45\xdf\xa3", b"RIFF", b"OggS", b"FLV", b"\0\0\1", b"\x30\x26\xb2\x75", b"G")
_BOXES = (b"ftyp", b"moov", b"mdat", b"free", b"skip", b"wide", b"styp", b"pnot")  # An MP4 or MOV file's first.


def require_video(start: bytes, name: str) -> None:
    """Catches what failed downloads leave behind: empty files, web pages and Git LFS pointers."""
    if not start.startswith(_STARTS) and start[4:8] not in _BOXES:
        raise Unstorable(f"{name} is not an MP4, MOV, Matroska, WebM, AVI, MPEG, Ogg, FLV or WMV file. Replace it.")
