"""TFDS's folder of extracted archives. An extraction appears by one rename, under a name that fits only its source."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from etils import epath

from shardwriter.compat import tfds_downloads
from shardwriter.download import disk
from shardwriter.download.archives import Unpacker
from shardwriter.download.thread_pool import ThreadPool
from shardwriter.download.wanted import Obtained
from shardwriter.storage.lock import lock_file


@dataclass(frozen=True)
class Archive:
    """A file to extract. `origin` is set if the file stands for a URL."""

    path: str
    method: str
    origin: Obtained | None = None


class ExtractFolder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._own = root / "shardwriter"

    def target(self, archive: Archive) -> Path:
        """TFDS names an extraction after its archive's file name, which only for a download tells what is in it.

        Any other archive gets a folder of its own, named after its path, size and times. Otherwise a replaced
        file, or the train.tar.gz of another dataset, would be served the old contents.
        """
        name = f"{archive.method}.{os.path.basename(archive.path)}"
        shared, origin = self.root / name, archive.origin
        if origin and not origin.by_hand:
            named_by_content = origin.path.name != origin.wanted.unique_name
            if named_by_content or not shared.exists() or _is_newer(shared, tfds_downloads.info_file(origin.path)):
                return shared
        return self._own / _digest(_fingerprint(archive.path)) / name

    def extract(self, archive: Archive, threads: ThreadPool) -> Path:
        target = self.target(archive)
        if target.exists():
            return target
        draft = self._own / f"{_digest(os.fspath(target.relative_to(self.root)))}.part"
        with lock_file(draft.with_suffix(".lock"), lambda: threads.wait_for_other_run(archive.path)):
            try:
                if not target.exists():
                    disk.remove(draft)
                    _unpack(archive, draft, threads)
                    _publish(draft, target)
            finally:
                disk.remove(draft)
        return target

    def sweep(self) -> None:
        """Remove what killed runs left half done."""
        for leftover in [*self._own.glob("*.part"), *self._own.glob("*.lock")]:
            disk.remove_if_abandoned(leftover.with_suffix(".lock"), leftover.with_suffix(".part"))


def _unpack(archive: Archive, draft: Path, threads: ThreadPool) -> None:
    path = epath.Path(archive.path)
    size = path.stat().length

    def advance(position: int) -> None:
        threads.check()
        threads.extracting.set(archive.path, position, size)

    with path.open("rb") as source:
        unpacker = Unpacker(source, draft, bool(archive.origin and archive.origin.verified), advance)
        unpacker.unpack(archive.method)
    advance(size)
    if escaping := unpacker.escaping:
        more = f" and {len(escaping) - 1} more" if len(escaping) > 1 else ""
        threads.say(f"{archive.path}: left out {escaping[0]}{more}, which would land outside its folder.", warning=True)


def _publish(draft: Path, target: Path) -> None:
    try:
        disk.publish(draft, target)
    except OSError:
        # Stock TFDS takes no lock, and may have finished the same archive meanwhile.
        if not (draft.exists() and target.exists()):
            raise


def _is_newer(path: Path, other: Path) -> bool:
    return path.stat().st_mtime_ns >= other.stat().st_mtime_ns


def _fingerprint(path: str) -> str:
    if "://" in path:
        remote = epath.Path(path).stat()
        return f"{path} {remote.length} {remote.mtime}"
    status = os.stat(path)
    # A copy can keep the size and the modification time of the file it replaces, but not the change time.
    return f"{os.path.realpath(path)} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:20]
