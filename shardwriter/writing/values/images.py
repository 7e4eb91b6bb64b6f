"""Images, as JPEG or PNG files that TensorFlow decodes. A file that is one already keeps its bytes."""

import contextlib
import io
import threading
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from shardwriter.codec.png import encode_pngs
from shardwriter.writing.values import cut_files, deep_images, files, limits, suffixes, tiff
from shardwriter.writing.values.image_options import ImageOptions as ImageOptions
from shardwriter.writing.values.kinds import Array, Picture, Unstorable
from shardwriter.writing.values.media_files import Content, bytes_of, open_content, size_of

SUFFIXES = frozenset(suffixes.IMAGES)
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM", "AVIF")
_JPEG = ("JPEG", "MPO")  # Phones write MPO: a JPEG with a second picture after its end.
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_LARGEST_JPEG_BYTES = 2**29  # TensorFlow refuses to decode one with more pixel bytes.
_DEEP_CHANNELS = "shardwriter.deep_channels"  # Noted in the `info` of an opened file that Pillow would cut to 8 bits.
USUAL_QUALITY = 95
SIDEWAYS = (5, 6, 7, 8)  # The EXIF orientations that swap width and height.


class NoImage(Unstorable):
    """A TIFF file that only a tensor can hold."""

    def __init__(self, name: str, array: Array) -> None:
        super().__init__(
            f"{name} holds {array.dtype} values or bands that no image does. "
            "Such files are stored as tensors, if all the images are TIFF files."
        )
        self.array = array


@contextlib.contextmanager
def opened(source: str | bytes | IO[bytes], name: str = "the image") -> Iterator[Image.Image]:
    """Open an image.

    Only the header is read. What goes wrong with the file inside the block is reported as its fault, too.
    """
    name = source if isinstance(source, str) else name
    try:
        with contextlib.ExitStack() as stack:
            if isinstance(source, str | bytes):
                source = stack.enter_context(
                    files.open_media(source) if isinstance(source, str) else io.BytesIO(source)
                )
            source.seek(0)
            if source.read(4) in tiff.MAGIC and (found := tiff.type_in(source, name))[1]:
                raise NoImage(name, found[0])
            stack.enter_context(_without_pillows_limit())
            picture = Image.open(source, formats=_FORMATS)
            if picture.width * picture.height > limits.PIXELS:
                raise Unstorable(f"{name} is {picture.width}x{picture.height}, over {limits.PIXELS:,} pixels.")
            if picture.format not in _JPEG and getattr(picture, "is_animated", False):
                raise Unstorable(f"{name} holds several frames, and all but one would be lost. Save them one by one.")
            picture.info[_DEEP_CHANNELS] = deep_images.channels_in(picture, source)
            yield picture
    except UnidentifiedImageError:
        raise Unstorable(f"{name} is not a JPEG, PNG, BMP, GIF, WebP, TIFF, PPM or AVIF file. Replace it.") from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise Unstorable(f"{name} can't be read: {getattr(error, 'strerror', None) or error}.") from None


_openers: list[int | None] = []  # Pillow's own limit, once for each image that is open in any thread.
_openers_lock = threading.Lock()


@contextlib.contextmanager
def _without_pillows_limit() -> Iterator[None]:
    """Ours is higher. Pillow's is a global, which the user's code should find as it left it."""
    with _openers_lock:
        _openers.append(Image.MAX_IMAGE_PIXELS)
        Image.MAX_IMAGE_PIXELS = None
    try:
        yield
    finally:
        with _openers_lock:
            Image.MAX_IMAGE_PIXELS = _openers.pop()


def read(path: str) -> bytes:
    try:
        return files.read(path)
    except (OSError, ValueError) as error:
        raise Unstorable(f"{path} can't be read: {getattr(error, 'strerror', None) or error}.") from None


def kind_of(picture: Image.Image) -> Picture:
    shape = picture.height, picture.width
    if channels := picture.info.get(_DEEP_CHANNELS) or _is_deep_grey(picture):
        return Picture(int(channels), 16, shape=shape)
    colours = 1 if picture.mode in ("1", "L", "LA", "La", "I", "F") else 3
    return Picture(colours + picture.has_transparency_data, shape=shape)


def _is_deep_grey(picture: Image.Image) -> bool:
    return picture.mode.startswith("I;16")


def kind_of_file(path: str) -> Picture | Array:
    try:
        with opened(path) as picture:
            kind = replace(kind_of(picture), palette=picture.mode == "P" and picture.format != "GIF")
            return replace(kind, shape=kind.shape[::-1]) if orientation_of(picture) in SIDEWAYS else kind
    except NoImage as error:
        return error.array


def orientation_of(picture: Image.Image) -> int | None:
    """Return a picture's EXIF orientation, or None if it is upright. Pillow turns a TIFF file itself."""
    if picture.format == "TIFF" or picture.info.keys().isdisjoint(("exif", "Raw profile type exif", "xmp")):
        return None
    orientation = picture.getexif().get(ExifTags.Base.Orientation)
    return orientation if orientation in range(2, 9) else None


def uses_transparency(picture: Image.Image) -> bool:
    """Many programs save an alpha channel that is opaque throughout."""
    return picture.has_transparency_data and picture.convert("RGBA").getchannel("A").getextrema()[0] != 255


def from_file(content: Content, kind: Picture, image_options: ImageOptions, name: str = "the image") -> Content:
    with open_content(content) as file, opened(file, name) as picture:
        is_jpeg, too_big = picture.format in _JPEG, image_options.shrinks(picture.size)
        if is_jpeg or picture.format == "PNG":
            cut_files.require_whole_image(file, is_jpeg, name)
        orientation = orientation_of(picture) if image_options.upright else None
        hides = image_options.photos and kind.channels in (1, 3) and not kind.palette and uses_transparency(picture)
        if hides and image_options.background in (None, "keep"):
            raise Unstorable(f"{name} is partly transparent. Give --background white, black or #RRGGBB.")
        background = image_options.background if hides else None
        if not (orientation or hides) and _stays(picture, kind, image_options, name):
            return content
        if kind.bits == 16 or (picture.mode == "I" and picture.info[_DEEP_CHANNELS]):
            pixels = deep_images.turned(deep_pixels(picture, bytes_of(content), name), orientation)
            return _deep_png(deep_images.laid_on(pixels, background), kind, image_options.max_side)
        quality = image_options.jpeg_quality if image_options.wants_jpeg(kind) else None
        is_lossy = is_jpeg and kind.channels in (1, 3) and not kind.palette
        quality = quality or (USUAL_QUALITY if is_lossy and (too_big or orientation) else None)
        shown = ImageOps.exif_transpose(picture) if orientation else picture
        if background:
            shown = Image.alpha_composite(Image.new("RGBA", shown.size, background), shown.convert("RGBA"))
        encoded = encode(shown, kind, quality, image_options.max_side)
        would_grow = is_lossy and not (too_big or orientation) and size_of(content) <= len(encoded)
        return content if would_grow else encoded


def _stays(picture: Image.Image, kind: Picture, image_options: ImageOptions, name: str) -> bool:
    """Whether the file is stored as it is."""
    if image_options.shrinks(picture.size) or (kind.palette and picture.mode == "P"):
        return False
    if picture.format not in _JPEG:
        is_readable = picture.format == "PNG" and picture.mode != "1" and kind.bits <= kind_of(picture).bits
        return is_readable and kind.channels in (3, kind_of(picture).channels) and not image_options.wants_jpeg(kind)
    if picture.width * picture.height * 3 >= _LARGEST_JPEG_BYTES:
        raise Unstorable(f"{name} has more pixels than TensorFlow decodes from a JPEG. Give --max-side.")
    is_readable = kind.channels in (1, 3) and kind.bits == 8
    return is_readable and not (image_options.wants_jpeg(kind) and image_options.photos)


def deep_pixels(picture: Image.Image, data: bytes, name: str) -> NDArray[np.uint16]:
    """An 8-bit image is stretched, so that its white stays white."""
    if picture.info.get(_DEEP_CHANNELS):
        return deep_images.pixels(picture, data, name)
    if _is_deep_grey(picture):
        return np.asarray(picture).astype(np.uint16)[..., None]
    pixels = np.asarray(_in_mode(picture, kind_of(picture).channels)).reshape(picture.height, picture.width, -1)
    return pixels.astype(np.uint16) * np.uint16(257)


def _deep_png(pixels: NDArray[np.uint16], kind: Picture, max_side: int | None) -> bytes:
    size = shrunk_size((pixels.shape[1], pixels.shape[0]), max_side)
    pixels = pixels if size[::-1] == pixels.shape[:2] else deep_images.resized(pixels, size)
    pixels = deep_images.with_channels(pixels, kind.channels)
    return encode_pngs((pixels if kind.bits == 16 else (pixels >> 8).astype(np.uint8))[np.newaxis])[0]


def from_picture(picture: Image.Image, kind: Picture, image_options: ImageOptions) -> bytes:
    if kind.channels in (1, 3) and (original := original_jpeg(picture)):
        return original
    return encode(picture, kind, image_options.jpeg_quality if image_options.wants_jpeg(kind) else None)


def original_jpeg(picture: Any) -> bytes | None:
    """The file that the image was opened from, if that is a JPEG and the pixels are still the file's."""
    if picture.format not in _JPEG or picture.tell():
        return None
    if picture.fp and not picture.fp.closed:
        picture.fp.seek(0)
        data: bytes = picture.fp.read()
    elif picture.filename and files.file_at(picture.filename):
        data = read(picture.filename)
    else:
        return None
    with contextlib.suppress(Unstorable), opened(data) as stored:
        # Pixels that were never decoded can't have been drawn on. Others are compared.
        if (stored.size, stored.mode) == (picture.size, picture.mode) and (
            picture.tile or stored.tobytes() == picture.tobytes()
        ):
            return data
    return None


def shrunk_size(size: tuple[int, int], max_side: int | None) -> tuple[int, int]:
    scale = min(1.0, (max_side or limits.PIXELS) / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def _in_mode(picture: Image.Image, channels: int) -> Image.Image:
    if picture.mode == _MODES[channels]:
        return picture
    return (picture.convert("RGBA") if picture.has_transparency_data else picture).convert(_MODES[channels])


def encode(picture: Image.Image, kind: Picture, quality: int | None, max_side: int | None = None) -> bytes:
    """Encode a picture as a JPEG if there is a quality, and else as a PNG."""
    if picture.mode in ("I", "F") or not all(picture.size):
        raise Unstorable(f"no PNG holds a {picture.width}x{picture.height} image of mode {picture.mode}.")
    if kind.bits == 16:
        return _deep_png(deep_pixels(picture, b"", "the image"), kind, max_side)
    orientation = picture.getexif().get(ExifTags.Base.Orientation) if picture.format in _JPEG else None
    size = shrunk_size(picture.size, max_side)
    if size != picture.size:
        picture.draft(None, (2 * size[0], 2 * size[1]))  # A JPEG decodes much faster at a fraction of its size.
    if _is_deep_grey(picture):
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    if kind.palette and picture.mode == "P":
        picture = Image.fromarray(np.asarray(picture))
    picture = _in_mode(picture, kind.channels)
    if picture.size != size:  # A mean of two class numbers would be a third class.
        picture = picture.resize(size, Image.Resampling.NEAREST if kind.palette else Image.Resampling.LANCZOS)
    if not quality:
        return encode_pngs(np.asarray(picture).reshape(1, size[1], size[0], -1))[0]
    file, tags = io.BytesIO(), Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    picture.save(file, "JPEG", quality=quality, exif=tags if orientation in range(2, 9) else b"")
    return file.getvalue()
