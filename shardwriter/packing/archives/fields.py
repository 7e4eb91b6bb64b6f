"""What a member's suffix says about its bytes. Each class finds one type for all members with that suffix."""

import contextlib
import gzip
import io
import json
import zipfile
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from shardwriter.packing.settings import Settings
from shardwriter.writing.values import audio, images, kinds, video
from shardwriter.writing.values.kinds import Unstorable, ValueType
from shardwriter.writing.values.media_files import Content, bytes_of, open_content
from shardwriter.writing.values.observe import Observer
from shardwriter.writing.values.photos import Photos
from shardwriter.writing.values.text import decoded_text

_TEXT = (".txt", ".text", ".transcript", ".caption")
_INTEGER = (".cls", ".cls2", ".class", ".count", ".index", ".inx", ".id")


class Field:
    """Bytes, as they are. Pickles stay so too, since loading one would run whatever code it holds."""

    is_text = False

    def __init__(self, suffix: str, settings: Settings) -> None:
        self.suffix = suffix
        self.settings = settings
        self.kind: ValueType = kinds.Bytes()
        self.warnings: list[str] = []
        self.questions: list[str] = []

    def is_settled(self) -> bool:
        """Whether no further member can change the type."""
        return True

    def observe(self, content: Content, name: str) -> None:
        """May raise Unstorable for a bad member."""

    def merge(self, other: Any, path: str) -> None:
        """Take in what a field of this suffix observed in another tar."""

    def finish(self) -> None:
        """Called after the last `observe`."""

    def value(self, content: Content) -> Any:
        return bytes_of(content)


class _Video(Field):
    def finish(self) -> None:
        self.kind = kinds.Video()

    def value(self, content: Content) -> Any:
        return content


class _Images(Field):
    def __init__(self, suffix: str, settings: Settings) -> None:
        super().__init__(suffix, settings)
        self._photos = Photos(settings.image_options)

    def is_settled(self) -> bool:
        return not self._photos.needs(f".{self.suffix}")

    def observe(self, content: Content, name: str) -> None:
        with open_content(content) as file:
            self._photos.add(file, name)

    def merge(self, other: Any, path: str) -> None:
        self._photos.merge(other._photos)

    def finish(self) -> None:
        self.kind, self.questions = self._photos.kind, list(self._photos.questions(is_beside_other_fields=True))

    def value(self, content: Content) -> Any:
        return bytes_of(content) if isinstance(self.kind, kinds.Array) else content


class _Joined(Field):
    """A field of the narrowest type that holds all values."""

    def __init__(self, suffix: str, settings: Settings, decode: Callable[[bytes, Settings], Any]) -> None:
        super().__init__(suffix, settings)
        self.kind = kinds.Nothing()
        self._decode, self.is_text = decode, decode is _text

    def is_settled(self) -> bool:
        return self.is_text and self.kind == kinds.Text()

    def observe(self, content: Content, name: str) -> None:
        value = self.value(content)
        self._widen(lambda: audio.kind_of(value) if self._decode is _audio else Observer().kind_of(value), name)

    def merge(self, other: Any, path: str) -> None:
        if other.is_text and not self.is_text:
            self._keep_as_written(other.warnings)
        elif other.is_text == self.is_text:
            self._widen(lambda: other.kind, path)

    def _widen(self, found: Callable[[], ValueType], name: str) -> None:
        try:
            self.kind = kinds.join(self.kind, found())
        except kinds.Mixed as error:
            if self._decode is not _json:
                raise
            self._keep_as_written([f"The .{self.suffix} members are stored as JSON text, because at {name}, {error}"])

    def _keep_as_written(self, warnings: list[str]) -> None:
        self.kind, self._decode, self.is_text, self.warnings = kinds.Text(), _text, True, warnings

    def value(self, content: Content) -> Any:
        data = bytes_of(content)
        try:
            return self._decode(gzip.decompress(data) if self.suffix.endswith(".gz") else data, self.settings)
        except (ValueError, OSError, EOFError, RecursionError, zlib.error, zipfile.BadZipFile) as error:
            raise Unstorable(f"it can't be read as .{self.suffix}: {error}") from None


def is_kept(suffix: str, settings: Settings) -> bool:
    return settings.columns.get(suffix) != "drop"


def field_for(suffix: str, settings: Settings) -> Field:
    """The last part of a suffix counts: seg.png is an image, and json.gz is JSON."""
    last = "." + suffix.removesuffix(".gz").rpartition(".")[2]
    if settings.columns.get(suffix) == "text" or last in _TEXT:
        return _Joined(suffix, settings, _text)
    if not suffix.endswith(".gz") and last in images.SUFFIXES | video.SUFFIXES:
        return (_Images if last in images.SUFFIXES else _Video)(suffix, settings)
    decode = _DECODERS.get(last)
    return _Joined(suffix, settings, decode) if decode else Field(suffix, settings)


def _text(data: bytes, settings: Settings) -> str:
    return decoded_text(data, settings.encoding, "it")


def _integer(data: bytes, settings: Settings) -> int:
    with contextlib.suppress(ValueError):
        return int(_text(data, settings))
    raise ValueError(f"{data[:40]!r} is no whole number. --column SUFFIX=text would store such members as text.")


def _json(data: bytes, settings: Settings) -> Any:
    return json.loads(_text(data, settings))


def _arrays(data: bytes, settings: Settings) -> Any:
    loaded = np.load(io.BytesIO(data), allow_pickle=False)
    return loaded if isinstance(loaded, np.ndarray) else dict(loaded)


def _audio(data: bytes, settings: Settings) -> bytes:
    return data


_DECODERS: dict[str, Callable[[bytes, Settings], Any]] = {
    **dict.fromkeys(_INTEGER, _integer),
    **dict.fromkeys([".json", ".jsn"], _json),
    **dict.fromkeys([".npy", ".npz"], _arrays),
    **dict.fromkeys(audio.SUFFIXES, _audio),
}
