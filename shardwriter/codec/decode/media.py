"""Image and audio files to arrays, with the channels and depth that TensorFlow would give."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageSequence, UnidentifiedImageError

from shardwriter.codec.decode.png import decode_plain_png
from shardwriter.codec.schema import Shape
from shardwriter.errors import ShardwriterError

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP")  # Pillow knows more, and runs outside programs for some.
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_LUMA = np.array([0.299, 0.587, 0.114])


def open_image(content: bytes) -> Any:
    try:
        return Image.open(io.BytesIO(content), formats=_FORMATS)
    except UnidentifiedImageError:
        raise ValueError(f"these bytes are no image: they start with {content[:12]!r}") from None


def decode_image(content: bytes, dtype: np.dtype[Any], shape: Shape) -> NDArray[Any]:
    if dtype == np.float32:  # Stored with each float's four bytes as four channels.
        return decode_image(content, np.dtype(np.uint8), (*shape[:-1], 4)).view("<f4")
    if len(shape) == 3 and (pixels := _decode_usual(content, dtype, shape[2])) is not None:
        return pixels
    image = open_image(content)
    if len(shape) == 4:
        return np.stack([_eight_bits(frame, shape[-1]) for frame in ImageSequence.Iterator(image)]).astype(dtype)
    if image.format == "PNG" and ";16" in image.tile[0][3]:
        pixels = _with_channels(_sixteen_bits(image, content), shape[-1])
        return pixels if dtype == np.uint16 else (pixels >> 8).astype(np.uint8)
    pixels = _eight_bits(image, shape[-1])
    return pixels if dtype == np.uint8 else pixels.astype(np.uint16) * np.uint16(257)


def decode_image_into(content: bytes, target: NDArray[Any]) -> None:
    """Decode an image whose fixed shape is the target's. A JPEG's pixels are written there without a copy."""
    pixels = _decode_usual(content, target.dtype, target.shape[2], target) if target.ndim == 3 else None
    if pixels is None:
        pixels = decode_image(content, target.dtype, target.shape)
    if pixels.shape != target.shape:
        raise ValueError(f"its shape is {pixels.shape}, not {target.shape}")
    if pixels is not target:
        target[...] = pixels


def _decode_usual(
    content: bytes, dtype: np.dtype[Any], channels: int | None, target: NDArray[Any] | None = None
) -> NDArray[Any] | None:
    """Decode without Pillow, which takes as long to open a small file as to decode it.

    Returns None where Pillow must read the file, or say what is wrong with it.
    """
    if not content.startswith(b"\xff\xd8"):
        return decode_plain_png(content, dtype, channels) if dtype.kind == "u" else None
    if dtype != np.uint8 or channels != 3 or not content.endswith(b"\xff\xd9"):
        return None
    import imagecodecs

    try:
        pixels: NDArray[Any] = imagecodecs.jpeg8_decode(content, outcolorspace="RGB", out=target)
    except (RuntimeError, ValueError):
        return None
    return pixels if pixels.dtype == np.uint8 and pixels.shape[2:] == (3,) else None


def _eight_bits(image: Any, channels: int | None) -> NDArray[Any]:
    if not channels:
        colour = image.mode not in ("1", "L", "LA")
        channels = (3 if colour else 1) + image.has_transparency_data
    if channels == 1:
        image.draft("L", None)  # A JPEG's own luma, as libjpeg gives it to TensorFlow.
    if image.mode == "P":
        image = image.convert("RGBA")
    if image.mode != _MODES[channels]:
        image = image.convert(_MODES[channels])
    return np.array(image).reshape(image.height, image.width, channels)


def _sixteen_bits(image: Any, content: bytes) -> NDArray[Any]:
    """Pillow keeps only the high bytes of most 16-bit PNGs."""
    import imagecodecs

    pixels: NDArray[Any] = imagecodecs.png_decode(content).reshape(image.height, image.width, -1)
    return pixels


def _with_channels(pixels: NDArray[Any], channels: int | None) -> NDArray[Any]:
    present = pixels.shape[-1]
    if not channels or channels == present:
        return pixels
    colour = pixels[..., : 3 if present > 2 else 1]
    alpha = pixels[..., -1:] if present % 2 == 0 else np.full_like(pixels[..., :1], 0xFFFF)
    if channels > 2:
        colour = np.broadcast_to(colour, (*colour.shape[:2], 3))
    elif present > 2:
        colour = np.rint(colour @ _LUMA).astype(np.uint16)[..., None]
    return np.concatenate([colour] if channels % 2 else [colour, alpha], axis=-1)


def decode_audio(content: bytes, dtype: np.dtype[Any], shape: Shape) -> NDArray[Any]:
    """Decode the value of an `Audio(lazy_decode=True)`, which stores the file."""
    try:
        from pydub import AudioSegment
    except ImportError:
        raise ShardwriterError("Decoding audio files needs pydub: run `pip install pydub`.") from None
    channels = shape[1] if len(shape) > 1 else 1
    try:
        sound = AudioSegment.from_file(io.BytesIO(content), format="wav" if content.startswith(b"RIFF") else None)
    except FileNotFoundError:
        raise ShardwriterError("Decoding audio files needs ffmpeg: install it, or pass decode=False.") from None
    sound = sound.set_channels(channels or sound.channels)
    samples = np.array(sound.get_array_of_samples()).astype(dtype)
    return samples.reshape(-1, sound.channels) if len(shape) > 1 else samples
