"""Audio files, as samples."""

import contextlib
import io
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwriter.errors import UsageError
from shardwriter.writing.values import audio_streams, cut_files, files, suffixes
from shardwriter.writing.values.kinds import Sound, Unstorable

SUFFIXES = frozenset(suffixes.AUDIO)
_DEEP = ("PCM_24", "PCM_32", "FLOAT", "DOUBLE")
_BLOCK_FRAMES = 1 << 18


@contextlib.contextmanager
def _opened(source: str | bytes, name: str) -> Iterator[Any]:
    try:
        import soundfile
    except ImportError:
        raise UsageError("Reading audio files needs soundfile. Run `pip install soundfile`.") from None
    try:
        with (
            files.open_media(source) if isinstance(source, str) else io.BytesIO(source) as file,
            soundfile.SoundFile(file) as sound,
        ):
            yield sound
    except OSError as error:
        raise Unstorable(f"{name} can't be read: {error.strerror}.") from None
    except soundfile.LibsndfileError as error:
        raise Unstorable(f"{name} is not intact WAV, FLAC, MP3, Ogg or AIFF audio: {error.error_string}") from None


def kind_of(source: str | bytes) -> Sound:
    name = source if isinstance(source, str) else "the value"
    try:
        with _opened(source, name) as sound:
            return Sound(sound.channels, sound.samplerate, sound.subtype in _DEEP)
    except Unstorable:
        # A wrong length in its header can keep a file from opening at all.
        with _opened(_recordings(source, name)[0], name) as sound:
            return Sound(sound.channels, sound.samplerate, sound.subtype in _DEEP)


def samples(source: str | bytes, kind: Sound) -> tuple[NDArray[Any], int]:
    """The samples and their rate. A mono file among stereo ones fills both channels."""
    name = source if isinstance(source, str) else "the value"
    parts = [_decoded(recording, name) for recording in _recordings(source, name)]
    if len({(values.shape[1], rate) for values, rate in parts}) > 1:
        raise Unstorable(f"{name} joins recordings of different rates or channels. Convert it with ffmpeg.")
    values, rate = np.concatenate([values for values, _ in parts]), parts[0][1]
    if values.shape[1] not in (1, kind.channels) or kind.rate not in (None, rate):
        raise Unstorable(f"{name} has {values.shape[1]} channels at {rate} Hz, unlike the others. Convert it.")
    if not kind.deep:
        values = np.rint(values * 2**15).clip(-(2**15), 2**15 - 1).astype(np.int64)
    return values[:, 0] if kind.channels == 1 else values.repeat(kind.channels // values.shape[1], axis=1), rate


def _recordings(source: str | bytes, name: str) -> list[bytes]:
    try:
        return audio_streams.recordings(files.read(source) if isinstance(source, str) else source)
    except EOFError:
        raise cut_files.cut_short(name) from None
    except OSError as error:
        raise Unstorable(f"{name} can't be read: {error.strerror}.") from None


def _decoded(data: bytes, name: str) -> tuple[NDArray[np.float32], int]:
    if data.startswith(b"fLaC") and len(data) > 26:
        # This fails if a tag follows the sound. The header's length then says where the sound ends.
        with contextlib.suppress(Unstorable):
            return _read_to_end(audio_streams.without_flac_length(data), name)
    return _read_to_end(data, name)


def _read_to_end(data: bytes, name: str) -> tuple[NDArray[np.float32], int]:
    with _opened(data, name) as sound:
        # Otherwise soundfile seeks after each read, which fails where the length is unknown.
        sound.seekable = lambda: False
        blocks: list[NDArray[np.float32]] = []
        left = sound.frames
        while not blocks or (left and len(blocks[-1])):
            blocks.append(sound.read(min(left, _BLOCK_FRAMES), dtype="float32", always_2d=True))
            left -= len(blocks[-1])
        return np.concatenate(blocks), sound.samplerate
