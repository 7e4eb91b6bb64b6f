"""One type for all the image files of a field that `pack` stores, from their headers."""

import contextlib
import io
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

from shardwriter.errors import UsageError
from shardwriter.writing.values import deep_images, files, images, tiff
from shardwriter.writing.values.kinds import Array, Picture, Unstorable

_PNG_HEADER_BYTES = 1024
_JPEG = (".jpg", ".jpeg", ".jpe", ".jfif")


class _Header(NamedTuple):
    is_colour: bool
    bits: int | None  # None if no image holds the values
    array: Array | None = None  # for a TIFF file
    has_alpha: bool = False
    has_palette: bool = False


class Photos:
    """Grey if all are grey, and else RGB. 16-bit if all are. With alpha if all have it and some use it.

    A file that can't be read is passed over here, and reported when it is stored.
    """

    def __init__(self, options: images.ImageOptions) -> None:
        self._options = options
        self._first: dict[_Header, str] = {}  # a file's name for each kind that was seen
        self._first_transparent = ""
        self._palettes: set[bytes] = set()  # Two are enough to tell that they differ.
        self._is_plain_colour = False  # An 8-bit colour image that is no TIFF was seen.

    def needs(self, name: str) -> bool:
        """Whether a file of this name could still change the type, or raise a question."""
        return not (self._is_plain_colour and name.lower().endswith(_JPEG))

    def add_files(self, paths: Iterable[str]) -> None:
        for path, header in files.map_files(self._of_file, filter(self.needs, paths)):
            self._note(header, path)

    def add(self, source: bytes | IO[bytes], name: str) -> None:
        self._note(self._header(io.BytesIO(source) if isinstance(source, bytes) else source, name), name)

    def merge(self, other: "Photos") -> None:
        self._first = other._first | self._first
        self._first_transparent = self._first_transparent or other._first_transparent
        self._palettes = set(sorted(self._palettes | other._palettes)[:2])

    def _of_file(self, path: str) -> _Header | None:
        with contextlib.suppress(OSError, ValueError), files.open_media(path) as file:
            return self._header(file, path)
        return None

    def _header(self, file: IO[bytes], name: str) -> _Header | None:
        start = file.read(_PNG_HEADER_BYTES)
        # These two are told by their first bytes, which is many times faster than Pillow.
        before, found, _ = start.partition(b"IDAT")
        if (
            start.startswith(deep_images.PNG_MAGIC)
            and found
            and before[25:26] in (b"\0", b"\2")
            and b"tRNS" not in before
        ):
            return _Header(start[25] == 2, 16 if start[24] == 16 else 8)
        if start.startswith(b"\xff\xd8") and self._is_plain_colour:
            return _Header(True, 8)
        try:
            with images.opened(file) as picture:
                kind, has_palette = images.kind_of(picture), picture.mode == "P" and picture.format != "GIF"
                if has_palette and len(self._palettes) < 2:
                    self._palettes.add(bytes(picture.getpalette() or ()))
                if not self._first_transparent and images.uses_transparency(picture):
                    self._first_transparent = name
            array = tiff.type_in(file, "")[0] if start[:4] in tiff.MAGIC else None
            return _Header(kind.channels > 2, kind.bits, array, kind.channels % 2 == 0, has_palette)
        except images.NoImage as error:
            return _Header(False, None, error.array)
        except Unstorable:
            return None

    def _note(self, header: _Header | None, name: str) -> None:
        if header:
            self._first.setdefault(header, name)
            self._is_plain_colour |= header == _Header(True, 8)

    @property
    def _may_be_masks(self) -> bool:
        are_flat = all(each.has_palette or (not each.is_colour and each.bits == 8) for each in self._first)
        return are_flat and bool(self._palettes)

    @property
    def picture(self) -> Picture:
        options = self._options
        if self._may_be_masks and options.palette == "indices":
            return Picture(1, palette=True)
        depths = {header.bits for header in self._first if header.bits}
        has_alpha = bool(self._first_transparent) and options.background in (None, "keep")
        is_colour = not depths or any(header.is_colour for header in self._first)
        is_colour |= bool(self._first_transparent) and str(options.background).startswith("#")
        is_deep = depths == {16} and not (is_colour and options.jpeg_quality)
        return Picture((3 if is_colour else 1) + has_alpha, options.bits or (16 if is_deep else 8))

    @property
    def kind(self) -> Picture | Array:
        """A tensor, if all are TIFF files and some hold values that no image does."""
        arrays = [header.array for header in self._first if header.array]
        if len(arrays) < len(self._first) or all(header.bits for header in self._first):
            return self.picture
        if self._options.max_side or self._options.jpeg_quality or self._options.bits:
            raise UsageError(
                "These TIFF files are stored as tensors, with their values unchanged. "
                "Leave out --max-side, --jpeg-quality and --image-bits."
            )
        return tiff.widest(arrays)

    def questions(self, is_beside_other_fields: bool = False) -> Iterator[str]:
        """Masks mostly share one palette, where pictures each have their own."""
        options, kind = self._options, self.kind
        if not isinstance(kind, Picture):
            return
        if self._may_be_masks and not options.palette and (is_beside_other_fields or len(self._palettes) == 1):
            name = next(name for header, name in self._first.items() if header.has_palette)
            yield (
                f"Images such as {name} have a palette, so they may be masks of class numbers, or pictures. "
                "Give --palette indices or --palette colours."
            )
            return
        deep = next((name for header, name in self._first.items() if header.bits == 16), None)
        if deep and kind.bits == 8 and not options.bits:
            others = "JPEG has" if options.jpeg_quality else "others have"
            yield (
                f"Images such as {deep} have more than the 8 bits a sample that {others}. "
                "Give --image-bits 16 to stretch the others, or --image-bits 8 to cut these."
            )
        is_everywhere = all(header.has_alpha for header in self._first) and not options.jpeg_quality
        if kind.channels % 2 == 0 and not options.background and not is_everywhere:
            others = "JPEG has" if options.jpeg_quality else "other images have"
            yield (
                f"{self._first_transparent} is partly transparent, and {others} no alpha channel. Give --background "
                "white, black or #RRGGBB to lay it on that colour, or --background keep to give all an alpha channel."
            )
