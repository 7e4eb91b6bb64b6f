"""TIFF files whose values no PNG holds: floats, signed or 32-bit integers, more bands than colours, and stacks."""

import contextlib
import io
from collections.abc import Collection, Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from shardwriter.errors import ShardwriterError
from shardwriter.writing.values import limits
from shardwriter.writing.values.kinds import Array, Unstorable

MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_COLOURS = {0: 1, 1: 1, 3: 1, 5: 4}  # By the photometric tag: two kinds of grey, a palette, CMYK. Others have three.
_ALPHA = ((1,), (2,))  # As the tag for extra samples has it.


@contextlib.contextmanager
def _series(file: IO[bytes], name: str) -> Iterator[Any]:
    import tifffile

    try:
        file.seek(0)
        with tifffile.TiffFile(file, name="image.tif") as tiff:
            if not tiff.series:
                raise ValueError("it holds no image")
            yield tiff.series
    except (Unstorable, ShardwriterError, MemoryError):
        raise
    except Exception as error:  # Each codec has an error class of its own.
        raise Unstorable(f"{name} can't be read as TIFF: {error}.") from None


def type_in(file: IO[bytes], name: str) -> tuple[Array, bool]:
    """The values' type, and whether only a tensor holds them. The pages of a scan are no stack of measurements."""
    with _series(file, name) as (series, *_):
        page = series.keyframe
        extra = page.samplesperpixel - _COLOURS.get(page.photometric, 3)
        has_bands = extra > 0 and not (extra == 1 and tuple(page.extrasamples) in _ALPHA)
        is_stack = len(series.pages) > 1 and series.kind in ("shaped", "imagej", "ome")
        needs_tensor = series.dtype.name not in ("bool", "uint8", "uint16") or has_bands or is_stack
        return Array(series.dtype.name, max(3, series.ndim)), needs_tensor


def widest(arrays: Collection[Array]) -> Array:
    return Array(np.result_type(*sorted(each.dtype for each in arrays)).name, max(each.rank for each in arrays))


def tensor(data: bytes, kind: Array, name: str) -> NDArray[Any]:
    array = _values(io.BytesIO(data), name)
    if array.ndim != kind.rank:
        raise Unstorable(f"{name} has {array.ndim} dimensions, and other files have {kind.rank}. Pack them apart.")
    stored = array.astype(kind.dtype, copy=False)
    if stored is not array and not np.array_equal(stored.astype(array.dtype), array, equal_nan=True):
        raise Unstorable(f"{name} has {array.dtype} values that the others' {kind.dtype} would change. Pack it apart.")
    return stored


def is_deep_colour(picture: Any) -> bool:
    """Takes the file as Pillow opened it."""
    bits = picture.tag_v2.get(258, (1,))
    return len(bits) > 1 and bits[0] == 16


def _values(file: IO[bytes], name: str) -> NDArray[Any]:
    """One page is (height, width, bands), however the file lays out its bands. A stack keeps the file's shape."""
    with _series(file, name) as (series, *others):
        if any(not (other.keyframe.is_reduced or other.keyframe.is_mask) for other in others):
            raise Unstorable(f"{name} holds several images, and all but one would be lost. Save them one by one.")
        if series.nbytes > limits.TENSOR_BYTES:
            raise Unstorable(f"{name} holds {series.nbytes:,} bytes of values, too many for a record. Cut it in tiles.")
        array: NDArray[Any] = series.asarray(maxworkers=1)
        # tifffile notes the shape of an array that it saves, and that shape is what its user expects back.
        if series.axes == "SYX" and series.kind != "shaped":
            array = np.moveaxis(array, 0, -1)
        return array.reshape(array.shape + (1,) * (3 - array.ndim))


def colour_pixels(file: IO[bytes], name: str) -> NDArray[Any]:
    with _series(file, name) as (series, *_):
        page = series.keyframe
        if page.photometric != 2:
            raise Unstorable(f"{name} has 16-bit colours that are not RGB. Convert it, or give --image-bits 8.")
        array: NDArray[Any] = page.asarray(maxworkers=1)
        return np.moveaxis(array, 0, -1) if page.axes == "SYX" else array
