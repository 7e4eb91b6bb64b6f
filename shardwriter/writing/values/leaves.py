"""How each single value is stored: its TFDS feature, and the function that gives what that feature takes."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image
from tensorflow_datasets import features

from shardwriter.codec.schema import numpy_dtype
from shardwriter.writing.values import audio, images, kinds, tiff, video
from shardwriter.writing.values.kinds import Unstorable, ValueType
from shardwriter.writing.values.media_files import Content, bytes_of, content_of, open_content
from shardwriter.writing.values.observe import INT64, Observer, plain

# A record has only int64 and float32, which would change these, so they are stored as their bytes.
_NEEDS_BYTES = ("float64", "bfloat16", "complex64", "complex128", "uint64")


class Misfit(Exception):
    """The value is of a wider type than the features were inferred from."""


@dataclass(frozen=True)
class Storage:
    feature: Any
    convert: Callable[[Any], Any]
    blank: Any  # Stands in for an absent value.
    words: str
    members: "dict[str, Storage] | None" = None


@dataclass(frozen=True)
class Context:
    observer: Observer | None  # None where all values were observed beforehand, and so are known to fit.
    image_options: images.ImageOptions
    lists: int = 0  # How many lists the value is within.
    gaps: bool = False  # Whether the innermost list may hold blanks, whose shapes differ from their neighbours'.
    empty: bool = False  # Whether that list may be empty.
    source_features: Mapping[str, Any] = field(default_factory=dict)  # Of the datasets that are inputs, by digest.

    def fitted(self, kind: ValueType, value: Any) -> Any:
        if self.observer and kinds.join(kind, self.observer.kind_of(value)) != kind:
            raise Misfit
        return plain(value)

    def kept(self, content: Content) -> Content:
        """A function of `write` may use a file's name again for its next example, so its files are read at once."""
        return bytes_of(content) if self.observer or self.lists else content

    def is_ragged(self, kind: kinds.Shaped) -> bool:
        return self.lists > 1 or (self.lists == 1 and (kind.uneven or kind.optional or self.gaps))


def unchanged(value: Any) -> Any:
    return value


def _tensor(dtype: str, rank: int) -> Any:
    raw = dtype in _NEEDS_BYTES or (rank > 0 and dtype != "uint32")  # TensorFlow decodes no raw uint32.
    return features.Tensor(shape=(None,) * rank, dtype=numpy_dtype(dtype).type, encoding="bytes" if raw else "none")


def number(kind: kinds.Number, context: Context) -> Storage:
    if kind.dtype == kinds.LONG_INTEGER:
        words = "text (whole numbers too large for int64)"
        return Storage(features.Text(), lambda value: str(context.fitted(kind, value)), "", words)
    feature = _tensor(kind.dtype, 0)
    own_type = np.dtype(kind.dtype).type
    if not context.observer and kind.dtype != "float64":
        return Storage(feature, unchanged, own_type(0), kind.dtype)

    def exactly(value: Any) -> Any:
        if type(value) is own_type:
            return value
        value = value if type(value) is int and kind.dtype == "float64" else context.fitted(kind, value)
        value = value.item() if isinstance(value, np.generic) else value
        if type(value) is int and kind.dtype != "int64" and (abs(value) >= 2**1023 or float(value) != value):
            raise kinds.Mixed(f"it holds fractions, and the whole number {value}, which a float64 would round.")
        return own_type(value)

    converters: dict[str, Callable[[Any], Any]] = {
        "int64": lambda value: value if type(value) is int and value in INT64 else exactly(value),
        "float64": lambda value: value if type(value) is float else exactly(value),
        "bool": lambda value: value if type(value) is bool else exactly(value),
    }
    return Storage(feature, converters.get(kind.dtype, exactly), own_type(0), kind.dtype)


def text(kind: ValueType, context: Context) -> Storage:
    def convert(value: Any) -> Any:
        if type(value) is str:
            return value
        value = plain(value)
        return os.fspath(value if isinstance(value, str | os.PathLike) else context.fitted(kind, value))

    return Storage(features.Text(), convert if context.observer else unchanged, "", "text")


def array(kind: kinds.Array, context: Context) -> Storage:
    def fitted(value: Any) -> Any:
        if type(value) is np.ndarray and value.dtype == dtype and value.ndim == kind.rank and not kind.empty:
            return value
        value = context.fitted(kind, value)
        if isinstance(value, str | os.PathLike):
            return tiff.tensor(images.read(os.fspath(value)), kind, os.fspath(value))
        if isinstance(value, bytes):
            return tiff.tensor(value, kind, "the image")
        return value.astype(dtype, copy=False) if getattr(value, "ndim", None) == kind.rank else blank

    feature = _tensor(kind.dtype, kind.rank)
    dtype = np.dtype(kind.dtype)
    blank = np.zeros((0,) * kind.rank, dtype)
    words = f"{kind.dtype} array ({', '.join('?' * kind.rank)})"
    is_odd = (kind.rank > 1 and context.empty) or (kind.dtype == "uint32" and kind.rank + context.lists > 1)
    if not context.is_ragged(kind) and not is_odd:
        return Storage(feature, fitted, blank, words)
    feature = _tensor(kind.dtype, 0)
    for _ in range(kind.rank):
        feature = features.Sequence(feature)
    return Storage(feature, fitted, [], f"{words}, read as a ragged tensor")


def picture(kind: kinds.Picture, context: Context) -> Storage:
    image_options = context.image_options
    if kind.palette and kind.channels > 1:
        raise Unstorable(
            "its images have a palette, so they may be masks of class numbers, or pictures. "
            'Give np.asarray(Image.open(path)) for the numbers, or Image.open(path).convert("RGB") for the colours.'
        )

    def convert(value: Any) -> Content:
        if isinstance(value, os.PathLike if context.observer else (str, os.PathLike)):
            content = content_of(value)
            if context.observer:
                with open_content(content) as file, images.opened(file, os.fspath(value)) as opened:
                    if kinds.join(kind, images.kind_of(opened)) != kind:
                        raise Misfit
            return context.kept(images.from_file(content, kind, image_options, os.fspath(value)))
        if not context.observer:
            return context.kept(images.from_file(value, kind, image_options))
        value = context.fitted(kind, value)
        return images.from_picture(
            Image.fromarray(value) if isinstance(value, np.ndarray) else value, kind, image_options
        )

    blank = images.encode(Image.new("I;16" if kind.bits == 16 else "L", (1, 1)), kind, None)
    if context.is_ragged(kind):
        words = "image file as bytes (TensorFlow decodes no list of images that differ in size)"
        return Storage(features.Tensor(shape=(), dtype=np.str_), convert, blank, words)
    feature = features.Image(
        shape=(None, None, kind.channels),
        dtype=np.uint16 if kind.bits == 16 else np.uint8,
        encoding_format="jpeg" if image_options.wants_jpeg(kind) else None,
    )
    name = "16-bit image" if kind.bits == 16 else "image"
    return Storage(feature, convert, blank, f"{name} (?, ?, {kind.channels})")


def video_file(kind: kinds.Video, context: Context) -> Storage:
    def convert(value: Any) -> Content:
        content = content_of(context.fitted(kind, value) if context.observer else value)
        with open_content(content) as file:
            video.require_video(file, "it" if content is value else os.fspath(value))
        return context.kept(content)

    return Storage(features.Tensor(shape=(), dtype=np.str_), convert, b"", "video file as bytes")


def sound(kind: kinds.Sound, context: Context) -> Storage:
    if context.lists:
        raise Unstorable("TFDS can't read back a list of audio files. Make each its own example, or pass arrays.")

    def convert(value: Any) -> Any:
        context.fitted(kind, value)
        source = value if isinstance(value, bytes) else os.fspath(value)
        samples, rate = audio.samples(source, kind)
        return samples if kind.rate else {"samples": samples, "sample_rate": rate}

    shape = (None,) if kind.channels == 1 else (None, kind.channels)
    dtype = np.float32 if kind.deep else np.int64
    feature = features.Audio(shape=shape, dtype=dtype, sample_rate=kind.rate)
    blank = np.zeros((0, *shape[1:]), dtype)
    words = f"audio, {kind.channels}-channel {np.dtype(dtype)}"
    if kind.rate:
        return Storage(feature, convert, blank, f"{words} at {kind.rate} Hz")
    both = features.FeaturesDict({"samples": feature, "sample_rate": np.int64})
    return Storage(both, convert, {"samples": blank, "sample_rate": 0}, f"{words}, as samples and sample_rate")
