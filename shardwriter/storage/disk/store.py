"""A dataset's place on a disk. Its version folder appears, or is replaced, whole and in one step."""

import contextlib
import errno
import hashlib
import json
import os
import shutil
import stat
from collections.abc import Collection
from contextlib import AbstractContextManager
from pathlib import Path

from shardwriter.events import Report
from shardwriter.format import checksums, durable
from shardwriter.format.dataset_info import DEFAULT_CONFIG_NAME, INFO_NAME
from shardwriter.storage import kept
from shardwriter.storage.disk.folder import DiskFolder
from shardwriter.storage.disk.storage import DiskStorage
from shardwriter.storage.interface import Stamp, Storage
from shardwriter.storage.lock import build_lock
from shardwriter.storage.mounts import needed_to
from shardwriter.storage.ownership import ALWAYS_WRITTEN, built_files, is_named_like_output, require_free
from shardwriter.storage.store import Store


class DiskStore(Store):
    """A dataset's place on a disk. `staged` becomes the version folder, so it lies beside it."""

    def __init__(self, folder: Path, work_dir: Path | None) -> None:
        self.place, self._folder = DiskStorage(str(folder)), folder
        # TFDS takes any folder that is named like a version for a finished dataset. These are not.
        self._work = folder.with_name(f"{folder.name}.work")
        self._lock = folder.with_name(f"{folder.name}.lock")
        self._intent = self._work / "publishing"
        self._replaced, self._built_names = self._work / "replaced", self._work / "built.json"
        self.staged = self._work / "staged"
        if work_dir is None:
            self.scratch = self._work / "scratch"
        else:
            place = hashlib.sha256(os.fsencode(folder)).hexdigest()[:12]
            self.scratch = work_dir / f"shardwriter-{folder.parent.name}-{place}"

    def lock(self, *, pid: int, wait: bool, report: Report) -> AbstractContextManager[None]:
        return build_lock(self._lock, pid=pid, wait=wait, report=report)

    def is_idle(self) -> bool:
        return not self._intent.exists() and not self._lock.exists()

    def sizes(self) -> dict[str, int]:
        return {name: stamp.size for name, stamp in self._built().items()}

    def _built(self) -> dict[str, Stamp]:
        files = self.place.files()
        return {name: files[name] for name in built_files(self.place, files)}

    def published(self) -> DiskFolder | None:
        return DiskFolder(self._folder) if (self._folder / INFO_NAME).exists() else None

    def read(self, name: str) -> bytes:
        return (self._folder / name).read_bytes()

    def read_private(self, name: str) -> bytes:
        with contextlib.suppress(FileNotFoundError, PermissionError):
            return (self.private / name).read_bytes()
        return b""

    def write_private(self, name: str, source: Path) -> None:
        folder = Path(self.private.address)
        folder.mkdir(exist_ok=True)
        draft = Path(shutil.move(source, self._work / name))  # The work may lie on another disk.
        durable.sync(draft)
        durable.rename(draft, folder / name)

    def prune_private(self, keep: Collection[str]) -> None:
        self.private.delete_files(filter(is_named_like_output, self.private.files().keys() - keep))

    def open_work(self) -> None:
        require_free(self.place, ALWAYS_WRITTEN, _entries(self._folder) - self._built().keys())
        self.staged.mkdir(parents=True, exist_ok=True)
        self.scratch.mkdir(parents=True, exist_ok=True)
        for folder in (self._work, *self._work.parents[:3], self.scratch.parent):
            with needed_to("sync a folder", folder), contextlib.suppress(PermissionError):
                durable.sync(folder)
        self._try_renaming()

    def _try_renaming(self) -> None:
        """Publishing will need it, and should not be the first to find out."""
        before, after = self._work / "probe", self._work / "renamed-probe"
        shutil.rmtree(after, ignore_errors=True)
        before.mkdir(exist_ok=True)
        (before / "file").touch()
        with needed_to("rename a folder", self._folder.parent):
            before.rename(after)
        shutil.rmtree(after)

    def carry_over(self, name: str, source: Storage | None = None, sha256: str = "") -> None:
        path = Path(str(source or self.place / name)).resolve()
        (self.staged / name).parent.mkdir(parents=True, exist_ok=True)
        with durable.drafting(self.staged / name) as draft:
            try:
                os.link(path, draft)
            except OSError:
                shutil.copyfile(path, draft)

    def note_default_config(self, content: str) -> None:
        (self.place.parent.parent / DEFAULT_CONFIG_NAME).write_text(content)

    def publish(self, keep: int | None = None) -> None:
        built, sums = self._built(), self.staged / checksums.NAME
        digests = checksums.parse_checksums(sums.read_bytes(), str(sums))
        foreign = _entries(self._folder) - built.keys()
        require_free(self.place, [*digests, checksums.NAME], foreign)
        for path in [*self.staged.rglob("*"), self.staged]:
            durable.sync(path)
        if keep:
            kept.keep_published(self.place, built, checksums.build_id(digests))
        self._link_foreign(foreign)
        self._remove(self._replaced)
        durable.replace_file(self._built_names, json.dumps(sorted({*built, *digests, checksums.NAME})))
        durable.replace_file(self._intent, _identity(self.staged) or "")
        self.recover()
        if keep is not None:
            kept.prune(self.place, keep, checksums.build_id(digests))

    def _link_foreign(self, names: set[str]) -> None:
        """Link the user's files into the new folder, so that they are never absent. Others are moved afterwards."""
        folders = _folders_of(names)
        for folder in folders:
            # A private folder must not be open to others even for a moment.
            mode = (self._folder / folder).stat().st_mode | stat.S_IRWXU
            (self.staged / folder).mkdir(stat.S_IMODE(mode), exist_ok=True)
        for name in names:
            with contextlib.suppress(OSError):
                os.link(self._folder / name, self.staged / name, follow_symlinks=False)
        if names:
            for folder in [*folders, "."]:
                durable.sync(self.staged / folder)

    def recover(self) -> None:
        """The intent names the dataset that is to stand, so this goes on from whichever step a run reached.

        If the files' times have changed since, as in a restored backup, the staged dataset is dropped instead.
        """
        if not self._intent.exists():
            return
        is_between_renames = self._replaced.exists() and self.staged.exists()
        if is_between_renames or _identity(self.staged) == self._intent.read_text():
            if not self._folder.exists():
                durable.rename(self.staged, self._folder)
            elif not durable.exchange(self.staged, self._folder):
                self._set_aside()
                durable.rename(self.staged, self._folder)
        for old in (self.staged, self._replaced):
            if old.is_dir() and not old.is_symlink() and self._built_names.exists():
                self._move_foreign(old, set(json.loads(self._built_names.read_bytes())))
        self.discard_work()

    def _set_aside(self) -> None:
        """A folder of a lower layer of overlayfs, as in a Docker image, can't be renamed. It is emptied instead."""
        if not self._replaced.exists():
            try:
                return durable.rename(self._folder, self._replaced)
            except OSError as error:
                if error.errno != errno.EXDEV:
                    raise
        self._replaced.mkdir(exist_ok=True)
        (self._folder / INFO_NAME).unlink(missing_ok=True)  # First, so that no reader takes the rest for a dataset.
        for name in _entries(self._folder) - set(json.loads(self._built_names.read_bytes())):
            (self._replaced / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(self._folder / name, self._replaced / name)
        return shutil.rmtree(self._folder)

    def _move_foreign(self, old: Path, built: set[str]) -> None:
        """Bring over what was not linked, or was written since, before `old` is deleted. `built` is of both builds."""
        names = _entries(old) - built
        modes = {folder: stat.S_IMODE((old / folder).stat().st_mode) for folder in _folders_of(names)}
        for folder in modes:
            (self._folder / folder).mkdir(exist_ok=True)
            with contextlib.suppress(PermissionError):  # Nothing could be moved or deleted from a read-only folder.
                (old / folder).chmod(modes[folder] | stat.S_IRWXU)
        for name in names:
            source, target = old / name, self._folder / name
            if not os.path.lexists(target) or (
                source.lstat().st_mtime_ns > target.lstat().st_mtime_ns and not target.is_dir()
            ):
                source.replace(target)
        for folder, mode in modes.items():
            with contextlib.suppress(PermissionError):
                (self._folder / folder).chmod(mode)
        if names:
            for folder in [*modes, "."]:
                durable.sync(self._folder / folder)

    def discard_work(self) -> None:
        # The intent goes last: until then, no run takes what is left of the old dataset for its own work.
        shutil.rmtree(self.scratch, ignore_errors=True)
        self._remove(self.staged)
        self._remove(self._replaced)
        shutil.rmtree(self._work, ignore_errors=True)

    def _remove(self, folder: Path) -> None:
        """Delete a folder.

        On NFS, a file that a reader holds open can't be deleted. What stays gets a name that no run will need.
        """
        shutil.rmtree(folder, ignore_errors=True)
        with contextlib.suppress(OSError):
            if folder.exists():
                folder.rename(self._work / f"in-use-{os.urandom(6).hex()}")


def _entries(root: Path) -> set[str]:
    """All that deleting a folder would lose: files, links, and folders that are empty or can't be listed."""
    found = set[str]()
    for parent, folders, files in os.walk(root, onerror=lambda error: found.add(error.filename)):
        links = [name for name in folders if os.path.islink(f"{parent}/{name}")]
        found.update([f"{parent}/{name}" for name in files + links] if files or folders else [parent])
    return {os.path.relpath(path, root) for path in found} - {"."}


def _folders_of(names: set[str]) -> list[str]:
    """The folders that lead to these entries, each before those inside it."""
    return sorted({str(parent) for name in names for parent in Path(name).parents} - {"."})


def _identity(folder: Path) -> str | None:
    """Tells the staged dataset from the one it replaces, even if their bytes are equal."""
    sums = folder / checksums.NAME
    return f"{checksums.sha256_of(sums)} {sums.stat().st_mtime_ns}" if sums.exists() else None
