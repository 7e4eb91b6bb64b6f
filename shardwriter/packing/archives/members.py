"""The members of a tar file, in order, with the content that its links stand for."""

import functools
import os
import posixpath
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from typing import IO, Any

from shardwriter.writing.values import files

_MAX_LINKS_IN_A_ROW = 8


def members(file: IO[bytes], start: int | None) -> Iterator[tuple[Any, tarfile.TarInfo]]:
    """Reads on past the zeros that end an archive, since `cat a.tar b.tar` puts another after them."""
    if start:
        file.seek(start)
    mode = "r|" if start is None else "r:"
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


def linked_content(path: str, link: tarfile.TarInfo) -> bytes | None:
    """Return the content that a link names, or None if the tar lacks it.

    tar stores a second name of one file as a link to the first.
    """
    file, places = _link_targets(path, os.getpid())
    place = places.get(posixpath.normpath(link.name))
    return os.pread(file.fileno(), place[1], place[0]) if place else None


def _target_of(link: tarfile.TarInfo) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(link.name) if link.issym() else "", link.linkname))


@functools.lru_cache(maxsize=1)
def _link_targets(path: str, process: int) -> tuple[IO[bytes], dict[str, tuple[int, int]]]:
    """A copy of all that links lead to, and each link's offset and size in it. A compressed tar can't be sought in."""
    with files.open_unzipped(path) as file:
        found = members(file, None if files.is_compressed(path) else 0)
        links = {posixpath.normpath(it.name): _target_of(it) for _, it in found if it.islnk() or it.issym()}
    for _ in range(_MAX_LINKS_IN_A_ROW):
        links = {name: links.get(target, target) for name, target in links.items()}
    copy, places, wanted = tempfile.TemporaryFile(), {}, set(links.values())  # noqa: SIM115
    with files.open_unzipped(path) as file:
        for archive, member in members(file, None if files.is_compressed(path) else 0):
            if member.isreg() and (name := posixpath.normpath(member.name)) in wanted:
                places[name] = copy.tell(), member.size
                shutil.copyfileobj(archive.extractfile(member), copy)
    copy.flush()
    return copy, {name: places[target] for name, target in links.items() if target in places}
