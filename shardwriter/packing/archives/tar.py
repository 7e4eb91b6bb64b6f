"""The samples of a WebDataset tar: runs of members whose names agree up to the first dot."""

import os
import re
import tarfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from shardwriter.errors import BuildError
from shardwriter.format.references import SMALLEST_REFERENCE, FileRange, stamp_of
from shardwriter.packing.archives.members import linked_content, members
from shardwriter.packing.settings import Settings
from shardwriter.writing.values import files, limits
from shardwriter.writing.values.media_files import Content

_NAME = re.compile(r"((?:.*/)?[^./]+)\.([^/]+)", re.DOTALL)
_NAME_TO_LAST_DOT = re.compile(r"(.+?)\.([^./]+(?:\.gz)?)", re.DOTALL)
_LITTER = re.compile(r"^__[^/]*__(/|$)|(^|/)(\.[^./]|__MACOSX/)")


class DamagedTar(BuildError):
    """The samples before the damage were whole."""


@dataclass
class Sample:
    key: str
    offset: int  # of its first header, in the tar without compression
    members: dict[str, Content] = field(default_factory=dict)  # by suffix
    fault: str | None = None


def samples(
    path: str,
    settings: Settings,
    start: int | None,
    stop: int | None,
    needs: Callable[[str], bool],
    leave_out: Callable[[str], None] = lambda name: None,
) -> Iterator[Sample]:
    """Yield a tar's samples.

    `start` is None for a compressed tar. A member whose suffix nobody `needs` is not read, and comes empty.
    """
    sample, name = None, _NAME_TO_LAST_DOT if settings.key_ends == "last-dot" else _NAME
    with files.open_unzipped(path) as file:
        is_local = start is not None and not files.is_remote(path)
        stamp = stamp_of(os.fstat(file.fileno())) if is_local else 0
        try:
            for archive, member in members(file, start):
                if stop is not None and member.offset >= stop:
                    break
                if member.isdir() or _LITTER.search(member.name) or settings.excludes(member.name):
                    continue
                is_link = member.islnk() or member.issym()
                if not (member.isreg() or is_link) or not (match := name.fullmatch(member.name)):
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
                if is_link and not sample.fault:
                    if (content := linked_content(path, member)) is None:
                        sample.fault = (
                            f"its .{suffix} is a link to {member.linkname}, which the tar lacks. Use `tar -h`."
                        )
                    sample.members[suffix] = content or b""
                elif sample.fault or not needs(suffix):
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
