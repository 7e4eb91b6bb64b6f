"""How the user wants images stored."""

from dataclasses import dataclass
from typing import Any

from shardwriter.errors import UsageError


@dataclass(frozen=True)
class ImageOptions:
    max_side: int | None = None
    jpeg_quality: int | None = None
    photos: bool = False  # As for `pack`: the quality also applies to grey images and to JPEG files.
    bits: int | None = None

    def __post_init__(self) -> None:
        if self.jpeg_quality is not None and not (type(self.jpeg_quality) is int and 1 <= self.jpeg_quality <= 100):
            raise UsageError(f"The JPEG quality must be a whole number from 1 to 100, not {self.jpeg_quality!r}.")
        if self.max_side is not None and not (type(self.max_side) is int and self.max_side > 0):
            raise UsageError(f"--max-side must be a number of pixels above 0, not {self.max_side!r}.")
        if self.bits not in (None, 8, 16):
            raise UsageError(f"--image-bits must be 8 or 16, not {self.bits!r}.")
        if self.bits == 16 and self.jpeg_quality:
            raise UsageError("JPEG holds 8 bits a sample. Leave out --image-bits 16 or --jpeg-quality.")

    def shrinks(self, size: tuple[int, int]) -> bool:
        return self.max_side is not None and max(size) > self.max_side

    def wants_jpeg(self, kind: Any) -> bool:
        """Takes a `Picture`."""
        return bool(self.jpeg_quality) and kind.bits == 8 and kind.channels in ((1, 3) if self.photos else (3,))
