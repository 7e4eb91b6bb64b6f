"""How the user wants images stored."""

import re
from dataclasses import dataclass
from typing import Any

from shardwriter.errors import UsageError


@dataclass(frozen=True)
class ImageOptions:
    max_side: int | None = None
    jpeg_quality: int | None = None
    photos: bool = False  # As for `pack`: the quality also applies to grey images and to JPEG files.
    bits: int | None = None
    upright: bool = True  # Whether a file's EXIF orientation is applied.
    background: str | None = None  # A colour for what is transparent, or "keep".
    palette: str | None = None  # "indices" or "colours"

    def __post_init__(self) -> None:
        if self.jpeg_quality is not None and not (type(self.jpeg_quality) is int and 1 <= self.jpeg_quality <= 100):
            raise UsageError(f"The JPEG quality must be a whole number from 1 to 100, not {self.jpeg_quality!r}.")
        if self.max_side is not None and not (type(self.max_side) is int and self.max_side > 0):
            raise UsageError(f"--max-side must be a number of pixels above 0, not {self.max_side!r}.")
        if self.bits not in (None, 8, 16):
            raise UsageError(f"--image-bits must be 8 or 16, not {self.bits!r}.")
        if self.background is not None and not re.fullmatch("keep|white|black|#[0-9a-fA-F]{6}", str(self.background)):
            raise UsageError(f"--background must be keep, white, black or like #808080, not {self.background!r}.")
        if self.background == "keep" and self.jpeg_quality:
            raise UsageError("JPEG holds no transparency. Leave out --jpeg-quality, or give --background a colour.")
        if self.palette not in (None, "indices", "colours"):
            raise UsageError(f"--palette must be indices or colours, not {self.palette!r}.")
        if self.bits == 16 and self.jpeg_quality:
            raise UsageError("JPEG holds 8 bits a sample. Leave out --image-bits 16 or --jpeg-quality.")

    def shrinks(self, size: tuple[int, int]) -> bool:
        return self.max_side is not None and max(size) > self.max_side

    def wants_jpeg(self, kind: Any) -> bool:
        """Takes a `Picture`."""
        is_photo = kind.bits == 8 and kind.channels in ((1, 3) if self.photos else (3,)) and not kind.palette
        return bool(self.jpeg_quality) and is_photo
