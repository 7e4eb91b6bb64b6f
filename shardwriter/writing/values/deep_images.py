"""Images with more than 8 bits a sample. Pillow reads only grey ones in full, and cuts the others to 8 bits."""

import io
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor

from shardwriter.writing.values import tiff
from shardwriter.writing.values.kinds import Unstorable

PNG_MAGIC = b"\x89PNG\r\n\x1a\n"
_PNG_CHANNELS = {2: 3, 4: 2, 6: 4}  # By colour type.
_AVIF_HEADER_BYTES = 4096


def channels_in(picture: Any, file: IO[bytes]) -> int | None:
    """Count the channels of a file that Pillow has just opened, and would not read in full. None for any other."""
    if picture.format == "PNG":
        file.seek(24)
        bits, colour_type = file.read(2)
        return _PNG_CHANNELS.get(colour_type) if bits == 16 else None
    if picture.format == "TIFF":
        is_deep = tiff.is_deep_colour(picture)
    elif picture.format == "PPM":
        is_deep = picture.mode == "I" or (picture.mode == "RGB" and _largest_in_ppm(picture) > 255)
    elif picture.format == "AVIF":
        file.seek(0)
        settings = file.read(_AVIF_HEADER_BYTES).partition(b"av1C")[2]
        is_deep = len(settings) > 2 and bool(settings[2] & 0x40)
    else:
        return None
    return (3 if picture.mode == "CMYK" else len(picture.mode)) if is_deep else None


def _largest_in_ppm(picture: Any) -> int:
    arguments = picture.tile[0].args
    return int(arguments[-1]) if isinstance(arguments, tuple) else 255


def pixels(picture: Any, data: bytes, name: str) -> NDArray[np.uint16]:
    """The file's own numbers, as (height, width, channels). Those of 10 or 12 bits are not stretched to 16."""
    import imagecodecs

    if picture.format == "TIFF":
        array = tiff.colour_pixels(io.BytesIO(data), name)
    elif picture.format == "PPM":
        body, count = data[picture.tile[0].offset :], picture.width * picture.height * len(picture.mode)
        is_text = data.startswith((b"P2", b"P3"))
        array = np.array(body.split()[:count], np.uint16) if is_text else np.frombuffer(body, ">u2", count)
    else:
        try:
            array = imagecodecs.png_decode(data) if picture.format == "PNG" else imagecodecs.avif_decode(data)
        except RuntimeError as error:
            raise Unstorable(f"{name} can't be read: {error}.") from None
    if picture.format == "PPM" or array.ndim == 2:
        array = array.reshape(picture.height, picture.width, -1)
    return array.astype(np.uint16)


def with_channels(array: NDArray[np.uint16], channels: int) -> NDArray[np.uint16]:
    """Grey fills all three colours, and an image without alpha is opaque."""
    colour, has_alpha = array[..., : 3 if array.shape[2] > 2 else 1], array.shape[2] % 2 == 0
    colour = np.broadcast_to(colour, (*array.shape[:2], 3 if channels > 2 else 1))
    alpha = array[..., -1:] if has_alpha else np.full_like(array[..., :1], 0xFFFF)
    return np.concatenate([colour] if channels % 2 else [colour, alpha], axis=2)


def turned(array: NDArray[np.uint16], orientation: int | None) -> NDArray[np.uint16]:
    """Upright, by an EXIF orientation."""
    array = array.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else array
    return array[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def laid_on(array: NDArray[np.uint16], background: str | None) -> NDArray[np.uint16]:
    if not background or array.shape[2] % 2:
        return array
    colour, opacity = array[..., :-1], array[..., -1:] / 0xFFFF
    behind = 257 * np.array(ImageColor.getcolor(background, "RGB" if colour.shape[2] == 3 else "L"))
    mixed: NDArray[np.uint16] = np.rint(colour * opacity + behind * (1 - opacity)).astype(np.uint16)
    return mixed


def resized(array: NDArray[np.uint16], size: tuple[int, int]) -> NDArray[np.uint16]:
    planes = (Image.fromarray(np.ascontiguousarray(array[..., at])) for at in range(array.shape[2]))
    return np.stack([np.asarray(plane.resize(size, Image.Resampling.LANCZOS)) for plane in planes], axis=2)
