"""Files that the user has put in --manual-dir to stand for URLs."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from shardwriter.compat import tfds_downloads
from shardwriter.compat.tfds_downloads import Identity
from shardwriter.download import archives
from shardwriter.download.thread_pool import ThreadPool
from shardwriter.download.wanted import Obtained, Wanted
from shardwriter.errors import DownloadError
from shardwriter.units import MIB


class ManualFolder:
    """A file counts under its usual name, under a name made from its URL, or under any name if its checksum fits.

    `dedicated` says that the folder holds nothing but stand-ins for this builder's URLs. Elsewhere, a file that
    merely has the same name as the end of a URL may well be something else.
    """

    def __init__(self, root: Path, dedicated: bool) -> None:
        self.root = root
        self._dedicated = dedicated
        self._urls_by_name: dict[str, set[str]] = defaultdict(set)
        self._taken_on_trust: dict[str, Wanted] = {}

    @property
    def was_offered(self) -> bool:
        """Whether the user seems to count on this folder in place of downloads."""
        return self._dedicated and any(self.root.glob("*"))

    def expect(self, files: Iterable[Wanted]) -> None:
        """Learn of the next URLs, so that a name which two of them share stands for neither."""
        for wanted in files:
            self._urls_by_name[wanted.filename].add(wanted.url)
            other = self._taken_on_trust.get(wanted.filename)
            if other and other.url != wanted.url:
                raise DownloadError(
                    f"{self.root / wanted.filename} could stand for {other.url} or for {wanted.url}. "
                    f"Rename it to {other.unique_name} for the first, or to {wanted.unique_name} for the second."
                )

    def place(self, wanted: Wanted) -> Path:
        """Where to tell the user to put the file."""
        return self.root / (wanted.filename if self._usual_name_will_do(wanted) else wanted.unique_name)

    def find(self, wanted: Wanted, threads: ThreadPool) -> Obtained | None:
        if path := self._named(wanted):
            identity = _identify(path, threads)
            if objection := wanted.objection(path, identity):
                raise DownloadError(
                    f"{path} is not the file of {wanted.url}\n"
                    f"  expected: {wanted.expectation()}\n"
                    f"  found: {objection}\n"
                    "Replace it, or remove it to have the file downloaded."
                )
            if path.name != wanted.unique_name and not identity.same_bytes(wanted.registered):
                self._taken_on_trust[wanted.filename] = wanted
            return _obtained(wanted, path, identity)
        for path in self._same_size(wanted):
            if (identity := _identify(path, threads)).same_bytes(wanted.registered):
                return _obtained(wanted, path, identity)
        return None

    def _usual_name_will_do(self, wanted: Wanted) -> bool:
        registered = wanted.registered is not None and bool(wanted.registered.filename)
        shared = len(self._urls_by_name[wanted.filename]) > 1
        return bool(wanted.filename) and not shared and (registered or self._dedicated)

    def _named(self, wanted: Wanted) -> Path | None:
        return next((self.root / name for name in self._names(wanted) if (self.root / name).is_file()), None)

    def _names(self, wanted: Wanted) -> Iterator[str]:
        yield wanted.unique_name
        if self._usual_name_will_do(wanted):
            yield from (wanted.filename, unquote(wanted.filename))

    def _same_size(self, wanted: Wanted) -> list[Path]:
        return self._by_size.get(wanted.registered.size, []) if wanted.registered else []

    @cached_property
    def _by_size(self) -> dict[int, list[Path]]:
        files = defaultdict(list)
        for path in sorted(self.root.glob("*")):
            if path.is_file():
                files[path.stat().st_size].append(path)
        return files


def _identify(path: Path, threads: ThreadPool) -> Identity:
    digest, total = hashlib.sha256(), path.stat().st_size
    with open(path, "rb") as file:
        while block := file.read(MIB):
            threads.check()
            digest.update(block)
            threads.checking.set(path, file.tell(), total)
        return Identity(file.tell(), digest.hexdigest(), path.name)


def _obtained(wanted: Wanted, path: Path, identity: Identity) -> Obtained:
    """The name that the server would have given decides the method; where that is unknown, the content does."""
    own_name = path.name if path.suffix and path.name != wanted.unique_name else ""
    name = wanted.filename or own_name
    method = tfds_downloads.method_for_name(name) if name else archives.method_for_content(path)
    return Obtained(wanted, path, Identity(identity.size, identity.sha256, name or None), method, by_hand=True)
