"""Audio."""

import importlib
import io
import os
import struct
import warnings
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwriter.codec.columns import Column
from shardwriter.codec.faults import Faults, Refusal, gist, shown
from shardwriter.codec.fields.field import Cell, Field, Place
from shardwriter.codec.fields.stored import check_shape
from shardwriter.codec.fields.tensors import RawTensorField, TensorField
from shardwriter.codec.payload import PayloadReader, PayloadWriter
from shardwriter.compat import tfds_features
from shardwriter.errors import BuildError
from shardwriter.format.references import FileRange
from shardwriter.remedies import GET_FFMPEG, remedy_for_module, run_these

_GROWTH = 6  # A FLAC file's samples, as varints, are about this many times its size.


class AudioField(Field):
    """Encodes Audio. Its cell is its tensor's, or a list of an audio file's blob and format."""

    def __init__(self, place: Place, feature: Any) -> None:
        super().__init__(place)
        self._feature = feature
        self._spec = tfds_features.tensor_spec(feature)
        self._tensor = (TensorField if self._spec.encoding == "none" else RawTensorField)(place, feature)
        self._format = tfds_features.audio_format(feature)
        self._lazy = tfds_features.audio_is_lazy(feature)

    def take(self, value: Any, writer: PayloadWriter) -> Cell:
        if isinstance(value, np.ndarray | list):
            if self._spec.encoding != "none":
                raise Refusal("TFDS stores no samples in an Audio feature with an encoding. Yield a path or a file.")
            return self._tensor.stored.take(value, writer)
        growth = 1 if self._lazy else _GROWTH
        file_format = self._format
        if isinstance(value, str | os.PathLike):
            blob = writer.put_file(value, growth=growth)
            if file_format is None:
                file_format = PurePath(value).suffix[1:] or None
        elif isinstance(value, FileRange):
            blob = writer.put_file(value, growth=growth)
        elif hasattr(value, "read"):
            blob = writer.put_grown(self._content(value, file_format), growth)
        else:
            raise Refusal(f"Got {shown(value)}. Yield samples, a path or an open file.")
        return blob if self._lazy else [blob, file_format]

    def _content(self, file: Any, file_format: str | None) -> bytes:
        if not self._lazy and (file_format or "").lower() == "wav" and getattr(file, "seekable", bool)():
            file.seek(0)  # pydub rewinds a WAV file, and no other.
        return bytes(file.read())

    def encode(self, cells: Sequence[Cell], reader: PayloadReader, faults: Faults) -> list[Column]:
        def decoded(cell: Cell) -> Cell:
            if type(cell) is not list:
                return cell
            samples = self._samples(bytes(reader.read(cell[0])), cell[1])
            check_shape(samples.shape, self._spec.shape)
            return samples.shape, samples.tobytes()

        nothing = ((0,) * len(self._spec.shape), b"")
        return self._tensor.encode(self.each(decoded, cells, nothing, faults), reader, faults)

    def _samples(self, file: bytes, file_format: str | None) -> NDArray[Any]:
        channels = self._spec.shape[1] if len(self._spec.shape) > 1 else 1
        samples = _lossless_samples(file, file_format and file_format.lower(), channels)
        if samples is not None:
            return samples.astype(self._spec.dtype, copy=False)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # pydub warns of a missing ffmpeg even where none is needed.
            try:
                importlib.import_module("pydub")
            except ImportError as error:
                raise _missing("pydub") from error
            try:
                return tfds_features.audio_samples(self._feature, io.BytesIO(file), file_format)
            except FileNotFoundError as error:
                raise BuildError(f"Decoding {self.path} needs ffmpeg. {run_these([GET_FFMPEG])}") from error
            except Exception as error:
                reason = f"The file doesn't decode as {file_format or 'audio'} ({gist(error)}). Replace it."
                raise Refusal(reason) from None


def _lossless_samples(file: bytes, file_format: str | None, channels: int | None) -> NDArray[np.int16] | None:
    """The samples of a whole 16-bit FLAC or WAV file, on which every decoder agrees. None for anything else."""
    is_flac = file_format in (None, "flac") and file.rfind(b"fLaC") == 0  # A second mark may start a second stream.
    is_wav = file_format in (None, "wav") and file.startswith(b"RIFF")
    if not (is_flac or is_wav):
        return None
    try:
        import soundfile
    except ImportError as error:
        raise _missing("soundfile") from error
    try:
        with soundfile.SoundFile(io.BytesIO(file)) as sound:
            if sound.subtype != "PCM_16" or sound.channels != channels or not 0 < sound.frames < 2**31:
                return None
            samples: NDArray[np.int16] = sound.read(dtype="int16")
            if len(samples) != sound.frames:
                return None
    except soundfile.SoundFileError:
        return None
    if is_wav and not file.endswith(b"data" + struct.pack("<I", samples.nbytes), 0, len(file) - samples.nbytes):
        return None
    return samples


def _missing(package: str) -> BuildError:
    return BuildError(f"Decoding audio files needs {package}. {remedy_for_module(package)}")
