"""One type for all the image files of a field that `pack` stores, from their headers."""

import collections
import contextlib
import io
from collections.abc import Iterable
from typing import IO, NamedTuple

from shardwriter.errors import UsageError
from shardwriter.writing.values import deep_images, files, images, tiff
from shardwriter.writing.values.kinds import Array, Picture, Unstorable

_NEVER_DEEP = (".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".webp")


class _Header(NamedTuple):
    is_colour: bool
    bits: int | None  # None if no image holds the values
    array: Array | None = None  # for a TIFF file


class Photos:
    """Grey if all are grey, and else RGB. 16-bit if all are, and else 8-bit, with a warning about the others.

    A file that can't be read is passed over here, and reported when it is stored.
    """

    def __init__(self, options: images.ImageOptions) -> None:
        self._options = options
        self._counts: collections.Counter[_Header] = collections.Counter()
        self._first_deep = ""
        self._is_plain_colour = False  # An 8-bit colour image that is no TIFF was seen, which settles the type.

    def needs(self, name: str) -> bool:
        """Whether a file of this name could still change the type or the warning."""
        return not (self._is_plain_colour and (self._options.bits or name.lower().endswith(_NEVER_DEEP)))

    def add_files(self, paths: Iterable[str]) -> None:
        for path, header in files.map_files(self._of_file, filter(self.needs, paths)):
            self._note(header, path)

    def add(self, source: bytes | IO[bytes], name: str) -> None:
        self._note(self._header(io.BytesIO(source) if isinstance(source, bytes) else source), name)

    def merge(self, other: "Photos") -> None:
        self._counts += other._counts
        self._first_deep = self._first_deep or other._first_deep

    def _of_file(self, path: str) -> _Header | None:
        with contextlib.suppress(OSError, ValueError), files.open_stored(path) as file:
            return self._header(file)
        return None

    def _header(self, file: IO[bytes]) -> _Header | None:
        start = file.read(26)
        # These two are told by their first bytes, which is many times faster than Pillow.
        if start.startswith(deep_images.PNG_MAGIC) and len(start) == 26:
            return _Header(start[25] not in (0, 4), 16 if start[24] == 16 else 8)
        if start.startswith(b"\xff\xd8") and self._is_plain_colour:
            return _Header(True, 8)
        try:
            with images.opened(file) as picture:
                kind = images.kind_of(picture)
            return _Header(kind.channels > 2, kind.bits, tiff.type_in(file, "")[0] if start[:4] in tiff.MAGIC else None)
        except images.NoImage as error:
            return _Header(False, None, error.array)
        except Unstorable:
            return None

    def _note(self, header: _Header | None, name: str) -> None:
        if header:
            self._counts[header] += 1
            self._is_plain_colour |= header == (True, 8, None)
            self._first_deep = self._first_deep or (name if header.bits == 16 else "")

    @property
    def picture(self) -> Picture:
        depths = {header.bits for header in self._counts if header.bits}
        is_colour = not depths or any(header.is_colour for header in self._counts)
        is_deep = depths == {16} and not (is_colour and self._options.jpeg_quality)
        return Picture(3 if is_colour else 1, self._options.bits or (16 if is_deep else 8))

    @property
    def kind(self) -> Picture | Array:
        """A tensor, if all are TIFF files and some hold values that no image does."""
        arrays = [header.array for header in self._counts if header.array]
        if len(arrays) < len(self._counts) or all(header.bits for header in self._counts):
            return self.picture
        if self._options.max_side or self._options.jpeg_quality or self._options.bits:
            raise UsageError(
                "These TIFF files are stored as tensors, with their values unchanged. "
                "Leave out --max-side, --jpeg-quality and --image-bits."
            )
        return tiff.widest(arrays)

    @property
    def warnings(self) -> list[str]:
        deep = sum(count for header, count in self._counts.items() if header.bits == 16)
        if not deep or self._options.bits or self.kind not in (Picture(1), Picture(3)):
            return []
        reason = "JPEG has" if self._options.jpeg_quality else "the others have"
        return [
            f"{deep:,} images, such as {self._first_deep}, have more than 8 bits a sample. They are cut to the "
            f"8 that {reason}. Give --image-bits 16 to keep them all, or --image-bits 8 if this is meant."
        ]
