"""The samples of a WebDataset tar: runs of members whose names agree up to the first dot."""

import contextlib
import os
import re
import tarfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import IO, Any

from shardwriter.errors import BuildError
from shardwriter.format.references import SMALLEST_REFERENCE, FileRange, stamp_of
from shardwriter.writing.values import files, limits
from shardwriter.writing.values.media_files import Content

_NAME = re.compile(r"((?:.*/)?[^./]+)\.([^/]+)", re.DOTALL)
_LITTER = re.compile(r"^__[^/]*__(/|$)|(^|/)(\.[^./]|__MACOSX/)")
_COMPRESSED = (b"\x1f\x8b", b"BZh91AY", b"\xfd7zXZ")


class DamagedTar(BuildError):
    """The samples before the damage were whole."""


@dataclass
class Sample:
    key: str
    offset: int  # of its first header, in the tar without compression
    members: dict[str, Content] = field(default_factory=dict)  # by suffix
    fault: str | None = None


def is_seekable(path: str) -> bool:
    """Whether reading can start at any sample, which compression rules out."""
    if files.is_compressed(path):
        return False
    with contextlib.suppress(OSError), files.open_stored(path) as file:
        return not file.read(8).startswith(_COMPRESSED)
    return False


def samples(
    path: str,
    start: int | None,
    stop: int | None,
    needs: Callable[[str], bool],
    leave_out: Callable[[str], None] = lambda name: None,
) -> Iterator[Sample]:
    """`start` is None for a compressed tar. A member whose suffix nobody `needs` is not read, and comes empty."""
    sample = None
    with files.open_unzipped(path) as file:
        is_local = start is not None and not files.is_remote(path)
        stamp = stamp_of(os.fstat(file.fileno())) if is_local else 0
        try:
            for archive, member in _members(file, start):
                if stop is not None and member.offset >= stop:
                    break
                if member.isdir() or _LITTER.search(member.name):
                    continue
                if not member.isreg() or not (match := _NAME.fullmatch(member.name)):
                    leave_out(member.name)
                    continue
                key, suffix = match[1], match[2].lower()
                if not sample or sample.key != key:
                    if sample:
                        yield sample
                    sample = Sample(key, member.offset)
                if suffix in sample.members:
                    sample.fault = f"it has two members that end in .{suffix}. Rename one."
                if member.size > limits.TENSOR_BYTES:
                    sample.fault = f"its .{suffix} has {member.size:,} bytes, too many for a record."
                if sample.fault or not needs(suffix):
                    sample.members[suffix] = b""
                elif is_local and member.size >= SMALLEST_REFERENCE and not member.issparse():
                    if member.offset_data + member.size > os.fstat(file.fileno()).st_size:
                        raise tarfile.ReadError("unexpected end of data")
                    sample.members[suffix] = FileRange(path, member.offset_data, member.size, stamp)
                else:
                    sample.members[suffix] = archive.extractfile(member).read()
        except (tarfile.TarError, *files.UNPACKING_ERRORS) as error:
            if getattr(error, "errno", None):  # The disk failed, and not the file.
                raise
            place = f" at or after the sample {sample.key}" if sample else ""
            raise DamagedTar(f"{path} is no whole tar file{place}: {error}. Fetch it again.") from None
    if sample:
        yield sample


def _members(file: IO[bytes], start: int | None) -> Iterator[tuple[Any, tarfile.TarInfo]]:
    """Reads on past the zeros that end an archive, since `cat a.tar b.tar` puts another after them."""
    if start:
        file.seek(start)
    mode = "r|*" if start is None else "r:"
    with tarfile.open(fileobj=file, mode=mode, tarinfo=_Header, ignore_zeros=True, encoding="utf-8") as archive:  # type: ignore[call-overload]
        while member := archive.next():
            archive.members.clear()
            yield archive, member


class _Header(tarfile.TarInfo):
    """tarfile takes a damaged header, or a file that is cut between members, for the end, and says nothing."""

    @classmethod
    def fromtarfile(cls, archive: Any) -> Any:
        has_ended, archive.has_ended = getattr(archive, "has_ended", False), False
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            archive.has_ended = isinstance(error, tarfile.EOFHeaderError)  # type: ignore[attr-defined]
            if archive.has_ended or (has_ended and isinstance(error, tarfile.EmptyHeaderError)):  # type: ignore[attr-defined]
                raise
            raise tarfile.ReadError(str(error).replace("empty header", "it is cut short")) from None
