"""Audio files whose headers give a wrong length or none, at which libsndfile would stop early without a word.

Recorders that crash, encoders that write to a pipe, and `cat a.mp3 b.mp3` all make such files. Each function here
gives the recordings in a file, as files whose headers cover all their sound. None decodes anything. A file that
holds less than its header promises raises EOFError.
"""

import functools
import itertools
import re
import struct
from collections.abc import Iterator

_TAGS = (b"ID3", b"TAG", b"APETAGEX")
_MAX_PADDING = 4096
_UNKNOWN_LENGTH = 0x7F000000  # An encoder that writes to a pipe gives 0, or a length near 2 or 4 GiB.
_FLAC_START = re.compile(rb"fLaC[\0\x80]\0\0\x22")
_MP3_SYNC = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]|ID3[\2-\4]\0.[\0-\x7f]{4}", re.DOTALL)
_KILOBITS = {
    True: (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),
    False: (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),
}


def recordings(data: bytes) -> list[bytes]:
    body = data[_id3_size(data, 0) :]
    if body.startswith(b"RIFF"):
        return list(_chunked(body, "<I", b"data"))
    if body.startswith(b"FORM"):
        return list(_chunked(body, ">I", b"SSND"))
    if body.startswith(b"OggS"):
        return _cut(body, [match.start() for match in re.finditer(b"OggS\0\2", body)])
    if body.startswith(b"fLaC"):
        return _cut(body, [match.start() for match in _FLAC_START.finditer(body)])
    if body is not data or _mp3_header(body[:3]):
        found = list(_mp3(body))
        # A tag may also stand before sound of another format, in which a few bytes look like frames by chance.
        if found and (_mp3_header(body[:3]) or 2 * sum(map(len, found)) > len(body)):
            return found
    return [data]


def without_flac_length(data: bytes) -> bytes:
    """A count of 0 samples means that the length is unknown, so a decoder reads on to the end."""
    return data[:21] + bytes([data[21] & 0xF0]) + bytes(4) + data[26:]


def _cut(data: bytes, starts: list[int]) -> list[bytes]:
    return [data[start:end] for start, end in itertools.pairwise([*sorted({0, *starts}), len(data)])]


def _id3_size(data: bytes, at: int) -> int:
    if not data.startswith(b"ID3", at):
        return 0
    return 10 + functools.reduce(lambda size, byte: size << 7 | byte, data[at + 6 : at + 10], 0)


def _chunked(data: bytes, number: str, sound_chunk: bytes) -> Iterator[bytes]:
    """WAV and AIFF. What follows the sound's chunk is more sound, unless it is a chunk, a tag or padding."""

    def chunk_end(at: int) -> int:
        return at + 8 + int(struct.unpack_from(number, data, at + 4)[0])

    def is_chunk(at: int) -> bool:
        is_named = len(data) >= at + 8 and re.fullmatch(rb"[ -~]{4}", data[at : at + 4])
        return bool(is_named) and (chunk_end(at) <= len(data) + 1 or data.startswith((b"LIST", data[:4]), at))

    while True:
        at = 12
        while at + 8 <= len(data) and not data.startswith(sound_chunk, at):
            at = (chunk_end(at) + 1) & ~1
        if at + 8 > len(data):
            break
        end = chunk_end(at)
        if len(data) + 1 < end < _UNKNOWN_LENGTH:
            raise EOFError
        following = re.compile(re.escape(data[:4]) + b"...." + re.escape(data[8:12]), re.DOTALL).search(data, end)
        if following:
            yield data[: following.start()]
            data = data[following.start() :]
            continue
        is_padding = len(data) - end < _MAX_PADDING and not data[end:].strip(b"\0") and end > at + 8
        is_other = any(is_chunk(start) or data.startswith(_TAGS, start) for start in (end, (end + 1) & ~1))
        if end < len(data) < 2**32 and not is_padding and not is_other:
            whole, sound = struct.pack(number, len(data) - 8), struct.pack(number, len(data) - at - 8)
            data = b"".join([data[:4], whole, data[8 : at + 4], sound, data[at + 8 :]])
        break
    yield data


@functools.lru_cache(maxsize=1024)
def _mp3_header(header: bytes) -> int:
    """The size of the Layer III frame that starts with these three bytes, or 0 if none does."""
    if len(header) < 3 or header[0] != 0xFF or not _MP3_SYNC.match(header) or header[2] >> 2 & 3 == 3:
        return 0
    version = header[1] >> 3 & 3
    rate = (44100, 48000, 32000)[header[2] >> 2 & 3] >> {3: 0, 2: 1, 0: 2}[version]
    kilobits = _KILOBITS[version == 3][header[2] >> 4]
    return kilobits and (144_000 if version == 3 else 72_000) * kilobits // rate + (header[2] >> 1 & 1)


def _mp3_frames(data: bytes) -> Iterator[bytes]:
    at, in_step = 0, True
    while True:
        end = at + _mp3_header(data[at : at + 3])
        # After a tag or damage, two headers in a row tell a frame from bytes that only look like one.
        if at + 4 < end <= len(data) and (in_step or _mp3_header(data[end : end + 3])):
            yield data[at:end]
            at, in_step = end, True
        elif found := _MP3_SYNC.search(data, at + (_id3_size(data, at) or 1)):
            at, in_step = found.start(), False
        else:
            return


def _mp3(data: bytes) -> Iterator[bytes]:
    """An encoder starts a recording with a frame without sound, marked Xing or Info, which counts the others."""
    groups: list[list[bytes]] = []
    for frame in _mp3_frames(data):
        if not groups or _count_at(frame) or _mp3_layout(frame) != _mp3_layout(groups[-1][0]):
            groups.append([])
        groups[-1].append(frame)
    for first, *rest in groups:
        if not (at := _count_at(first)):
            rest.insert(0, first)
            header = bytes([0xFF, first[1] | 1, 0x90 | first[2] & 0x0C, first[3]])
            first = (header.ljust(_side_end(header), b"\0") + b"Xing\0\0\0\1").ljust(_mp3_header(header[:3]), b"\0")
            at = _count_at(first)
        elif len(rest) + 1 < struct.unpack_from(">I", first, at)[0]:  # Some encoders count the first frame too.
            raise EOFError
        if rest:
            yield b"".join([first[:at], struct.pack(">I", len(rest)), first[at + 4 :], *rest])


def _mp3_layout(frame: bytes) -> tuple[int, int, bool]:
    """The version, the sample rate's code, and whether it is mono."""
    return frame[1] >> 3 & 3, frame[2] >> 2 & 3, frame[3] >> 6 == 3


def _side_end(frame: bytes) -> int:
    version, _, is_mono = _mp3_layout(frame)
    return (21 if is_mono else 36) if version == 3 else (13 if is_mono else 21)


def _count_at(frame: bytes) -> int:
    """Where this frame holds the count of frames, or 0 if it does not."""
    at = _side_end(frame)
    return at + 8 if frame[at : at + 4] in (b"Xing", b"Info") and len(frame) > at + 12 and frame[at + 7] & 1 else 0
