"""PNG files about as small as libpng's. The native core writes those that it can, in a fraction of the time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwriter import native


def encode_pngs(images: NDArray[Any]) -> list[bytes]:
    """Return a file for each of a stack of uint8 or uint16 images, of shape (count, height, width, 1 to 4 channels)."""
    if not native.is_available:
        return list(map(_by_libpng, images))
    samples = np.ascontiguousarray(images, images.dtype.newbyteorder(">")).view(np.uint8)
    _, height, width, channels = images.shape
    files = native.core.encode_pngs(samples, height, width, channels, 8 * images.itemsize, _by_libdeflate)
    return [file or _by_libpng(images[number]) for number, file in enumerate(files)]


def _by_libdeflate(lines: bytes) -> bytes:
    import imagecodecs

    return bytes(imagecodecs.deflate_encode(lines, 6))


def _by_libpng(image: NDArray[Any]) -> bytes:
    import imagecodecs

    # A copy, since NumPy calls `depth[:, :, None]` contiguous, and imagecodecs refuses its last stride of 0.
    return bytes(imagecodecs.png_encode(np.array(image, image.dtype.newbyteorder("="), order="C")))
