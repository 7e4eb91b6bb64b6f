"""Noticing frames that would be far smaller as JPEG."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from PIL import Image

from shardwriter.writing.values import images
from shardwriter.writing.values.kinds import Picture, Unstorable
from shardwriter.writing.values.media_files import bytes_of
from shardwriter.writing.values.observe import is_clip, is_frame, plain

_QUALITY = 90
_FRAMES = 8
_FAR_SMALLER = 3
_MIN_BYTES = 8192  # An icon or a small grid of numbers is not worth a warning.


@dataclass
class Waste:
    frames: int = 0
    stored: int = 0
    as_jpeg: int = 0

    def weigh(self, value: Any) -> None:
        """Takes an example, or the path of an image file."""
        with contextlib.suppress(Unstorable):  # Reported when it is stored.
            for stored, picture in islice(_frames(value), min(2, _FRAMES - self.frames)):
                self.frames += 1
                self.stored += stored
                self.as_jpeg += stored if picture is None else len(images.encode(picture, Picture(3), _QUALITY))

    def warning(self, remedy: str) -> str | None:
        if self.stored <= max(_FAR_SMALLER * self.as_jpeg, _MIN_BYTES * self.frames):
            return None
        return (
            f"The frames are stored without loss, in about {self.stored / self.as_jpeg:.0f} times the room that JPEG "
            f"would take. If a small loss is fine, pass {remedy}{_QUALITY}."
        )


def spread(paths: Iterable[str], count: int) -> list[str]:
    """A few of `count` paths, from all over the source."""
    return list(islice(paths, 0, None, max(1, count // _FRAMES)))


def warnings_about(paths: Iterable[str], image_options: images.ImageOptions) -> list[str]:
    """Return `pack`'s warnings about files that would take needless room."""
    waste = Waste()
    if not (image_options.jpeg_quality):
        for path in paths:
            waste.weigh(path)
    return list(filter(None, [waste.warning("--jpeg-quality ")]))


def _frames(value: Any) -> Iterator[tuple[int, Image.Image | None]]:
    """Each colour frame's stored size, and its pixels unless it is stored as a JPEG."""
    value = plain(value)
    if isinstance(value, dict | list) or is_clip(value):
        for member in value.values() if isinstance(value, dict) else value[:_FRAMES]:
            yield from _frames(member)
    elif is_frame(value):
        yield value.nbytes, Image.fromarray(value)
    elif isinstance(value, Image.Image) and value.mode == "RGB":
        stored = images.from_picture(value, Picture(3), images.ImageOptions())
        yield len(stored), value if stored.startswith(b"\x89PNG") else None
    elif isinstance(value, str | os.PathLike) and os.path.splitext(value)[1].lower() in images.SUFFIXES:
        with contextlib.suppress(Unstorable):
            stored = bytes_of(images.from_file(images.read(os.fspath(value)), Picture(3), images.ImageOptions()))
            with images.opened(stored) as picture:
                pixels = picture.copy() if (picture.format, picture.mode) == ("PNG", "RGB") else None
            yield len(stored), pixels
