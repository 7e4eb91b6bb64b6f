"""Image and LabeledImage."""

import io
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, UnidentifiedImageError

from shardwriter.codec import columns
from shardwriter.codec.columns import Buffer, Column, Shape
from shardwriter.codec.faults import Faults, NeedsTensorFlow, Refusal, gist, shown
from shardwriter.codec.fields.field import Cell, Field, Place
from shardwriter.codec.fields.stored import check_array
from shardwriter.codec.payload import INLINE_BYTES, PayloadReader, PayloadWriter
from shardwriter.codec.png import encode_pngs
from shardwriter.format.references import FileRange, Spliced

_LONGEST_SIDE = {"jpeg": 65_500, "png": 1_000_000}  # The limits of libjpeg and libpng.
_STACK_BYTES = 1 << 18  # Small images are filtered this many bytes at a time.


class ImageField(Field):
    """Encodes an image.

    Its cell is (shape, blob of pixels), or (None, blob of an image file), or bare pixels of the declared shape.
    """

    def __init__(self, place: Place, feature: Any) -> None:
        super().__init__(place)
        self._place = place
        self._feature = feature
        self._dtype = np.dtype(feature.np_dtype)
        self._shape = tuple(feature.shape)
        self._format = feature.encoding_format or "png"
        fixed = None not in self._shape and np.prod(self._shape) * self._dtype.itemsize <= INLINE_BYTES
        self._small_shape = self._shape if fixed else None
        self.stores_bytes_unseen = not place.check_images and self._dtype != np.float32

    def take(self, value: Any, writer: PayloadWriter) -> Cell:
        if type(value) is np.ndarray and value.dtype is self._dtype and value.shape == self._shape:
            return value.tobytes() if self._small_shape else self._cell_of(value, writer)
        if isinstance(value, np.ndarray):
            return self._take_pixels(np.asarray(value), writer)
        if self._dtype == np.float32:
            raise Refusal(f"Got {shown(value)}. Yield an array for a float32 image.")
        if isinstance(value, str | os.PathLike | FileRange):
            return None, writer.put_file(value)
        if isinstance(value, Image.Image):
            return self._take_picture(value, writer)
        if not isinstance(value, bytes) and not hasattr(value, "read"):
            raise Refusal(f"Got {shown(value)}. Yield an array, a path, bytes, an open file or a PIL image.")
        data = value if isinstance(value, bytes) else value.read()
        if not isinstance(data, bytes | str):
            raise Refusal(f"Reading the file gave {shown(data)}. Yield a file whose read() returns bytes.")
        return None, writer.put(data.encode() if isinstance(data, str) else bytes(data))

    def _take_pixels(self, pixels: NDArray[Any], writer: PayloadWriter) -> Cell:
        check_array(pixels, self._dtype, self._shape)
        return self._cell_of(pixels, writer)

    def _cell_of(self, pixels: NDArray[Any], writer: PayloadWriter) -> Cell:
        if writer.for_worker or pixels.nbytes < _STACK_BYTES // 2:
            return pixels.shape, writer.put_array(pixels)
        return None, writer.put(self._compressed(pixels[np.newaxis])[0])

    def _take_picture(self, picture: Image.Image, writer: PayloadWriter) -> Cell:
        # TFDS saves a PIL image as it is, whatever the declared shape.
        is_plain = picture.mode in ("L", "LA", "RGB", "RGBA") and not {"transparency", "icc_profile"} & set(
            picture.info
        )
        if is_plain and self._format == "png" and self._dtype == np.uint8 and all(picture.size):
            return self._cell_of(np.asarray(picture).reshape(picture.height, picture.width, -1), writer)
        return None, writer.put(self._feature.encode_example(picture))

    def encode(self, cells: Sequence[Cell], reader: PayloadReader, faults: Faults) -> list[Column]:
        if self._small_shape and cells and {bytes}.issuperset(map(type, cells)):
            return [Column(self.path, columns.strings(self._files(self._small_shape, cells, reader, faults)))]
        alike: defaultdict[Shape | None, list[int]] = defaultdict(list)
        for item, cell in enumerate(cells):
            alike[self._shape if type(cell) is bytes else cell[0]].append(item)
        files: list[Buffer | Spliced] = [b""] * len(cells)
        for shape, items in alike.items():
            blobs = [cell if type(cell := cells[item]) is bytes else cell[1] for item in items]
            their_faults: Faults = {}
            for item, file in zip(items, self._files(shape, blobs, reader, their_faults), strict=True):
                files[item] = file
            for position, bad in their_faults.items():
                faults.setdefault(items[position], bad)
        return [Column(self.path, columns.strings(files))]

    def _files(
        self, shape: Shape | None, blobs: Sequence[Cell], reader: PayloadReader, faults: Faults
    ) -> Sequence[Buffer | Spliced]:
        if shape is None:
            return self.each(lambda blob: self._file(blob, reader), blobs, b"", faults)

        def compressed(some: Sequence[Cell]) -> list[bytes]:
            memory = reader.read(some[0]) if len(some) == 1 else b"".join(map(reader.read, some))
            return self._compressed(np.frombuffer(memory, self._dtype).reshape(len(some), *shape))

        if not self._is_usual(shape):
            if not self._place.may_use_tensorflow:
                raise NeedsTensorFlow(f"{self.path}: only TensorFlow can judge an image of shape {shape}.")
            return self.each(lambda blob: compressed([blob])[0], blobs, b"", faults)
        if self._format == "jpeg":
            return _jpegs(map(reader.read, blobs), shape)
        step = max(1, _STACK_BYTES // int(np.prod(shape)))
        return [file for first in range(0, len(blobs), step) for file in compressed(blobs[first : first + step])]

    def _file(self, blob: Cell, reader: PayloadReader) -> Buffer | Spliced:
        if self._place.check_images:
            _decodable(reader.read(blob))
        return reader.refer(blob)

    def _is_usual(self, shape: Shape) -> bool:
        if len(shape) != 3 or not all(0 < side <= _LONGEST_SIDE[self._format] for side in shape[:2]):
            return False
        return shape[2] in ((1, 3) if self._format == "jpeg" else (1, 2, 3, 4))

    def _compressed(self, images: NDArray[Any]) -> list[bytes]:
        if not self._is_usual(images.shape[1:]):
            return [self._by_tensorflow(image) for image in images]
        if self._format == "jpeg":
            return _jpegs((image.tobytes() for image in images), images.shape[1:])
        if self._dtype == np.float32:  # TFDS stores a float's four bytes as four channels.
            images = np.ascontiguousarray(images).view(np.uint8)
        return encode_pngs(images)

    def _by_tensorflow(self, image: NDArray[Any]) -> bytes:
        try:
            file = self._feature.encode_example(image)
        except Exception:
            file = None
        if not isinstance(file, bytes):
            raise Refusal(f"A {self._format} file can't hold {shown(image)}. Yield (height, width, channels), none 0.")
        return file


def _jpegs(images: Iterable[Buffer], shape: Shape) -> list[bytes]:
    import imagecodecs

    # These are TensorFlow's settings, so the file decodes to the same pixels as TFDS's.
    subsampling = "420" if shape[2] == 3 else None
    arrays = (np.frombuffer(pixels, np.uint8).reshape(shape) for pixels in images)
    return [bytes(imagecodecs.jpeg8_encode(array, 95, subsampling=subsampling, optimize=False)) for array in arrays]


def _decodable(file: Buffer) -> Buffer:
    # Builders turn this on, and it makes Pillow pad a file that is cut short.
    was_lenient, ImageFile.LOAD_TRUNCATED_IMAGES = ImageFile.LOAD_TRUNCATED_IMAGES, False
    try:
        with Image.open(io.BytesIO(file), formats=["JPEG", "PNG", "GIF", "BMP", "WEBP"]) as picture:
            picture.load()
    except Image.DecompressionBombError:
        pass  # Too big for Pillow to try, which says nothing against the file.
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        cause = "not a JPEG, PNG, GIF, BMP or WebP file" if isinstance(error, UnidentifiedImageError) else gist(error)
        raise Refusal(f"The image doesn't decode: {cause}. Replace the file or leave the example out.") from None
    finally:
        ImageFile.LOAD_TRUNCATED_IMAGES = was_lenient
    return file
