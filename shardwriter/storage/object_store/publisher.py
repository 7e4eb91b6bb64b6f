"""All that a build does in a bucket. A folder there is a dataset exactly while it has its `dataset_info.json`."""

import contextlib
import os
import shutil
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from shardwriter.errors import DamageError
from shardwriter.format import checksums
from shardwriter.format.dataset_info import DEFAULT_CONFIG_NAME, INFO_NAME
from shardwriter.storage import kept
from shardwriter.storage.interface import Stamp
from shardwriter.storage.object_store.lease import SUFFIX as LEASE_SUFFIX
from shardwriter.storage.object_store.lease import Lease
from shardwriter.storage.object_store.storage import ObjectStorage
from shardwriter.storage.object_store.switch import SUFFIX as INTENT_SUFFIX
from shardwriter.storage.object_store.switch import Switch
from shardwriter.storage.object_store.uploads import Upload, UploadLostError, lost_error
from shardwriter.storage.ownership import ALWAYS_WRITTEN, built_files, is_named_like_output, require_free
from shardwriter.storage.store import PRIVATE_SUFFIX

_FILES_AT_ONCE = 3


class Publisher:
    """Publishes a build to an object store.

    `work` is the local folder that holds `staged`. The methods that write need the lease.
    """

    def __init__(self, folder: ObjectStorage, work: Path) -> None:
        self._folder, self._work, self._staged = folder, work, work / "staged"
        self._outgoing = work / "outgoing"
        self._lease_place = folder.with_suffix_added(LEASE_SUFFIX)
        self._intent = folder.with_suffix_added(INTENT_SUFFIX)
        self._private = folder.with_suffix_added(PRIVATE_SUFFIX)
        self._files = ThreadPoolExecutor(_FILES_AT_ONCE)
        self._moving: dict[str, Future[None]] = {}
        self._carried: set[str] = set()

    def take_lease(self, owner: str, holder: str) -> str | None:
        """Take the lease. Return None on success, and otherwise who holds it."""
        self._lease = Lease(self._lease_place, owner, holder)
        other = self._lease.take()
        if other is None:
            for unsent in self._outgoing.glob("*"):  # The build checks it, and hands it over again.
                unsent.rename(self._staged / unsent.name)
            self._uploads = self._folder.uploads(self._work / "uploads")
        return other

    def release_lease(self) -> None:
        self._lease.release()

    def is_idle(self) -> bool:
        return not self._lease_place.is_file() and not self._intent.is_file()

    def sizes(self) -> dict[str, int]:
        built, _ = self._built_and_foreign()
        return {name: stamp.size for name, stamp in built.items()} if INFO_NAME in built else {}

    def _built_and_foreign(self) -> tuple[dict[str, Stamp], set[str]]:
        files = self._folder.files()
        built = built_files(self._folder, files)
        return {name: files[name] for name in built}, files.keys() - built

    def require_free_names(self) -> None:
        require_free(self._folder, ALWAYS_WRITTEN, self._built_and_foreign()[1])

    def read(self, name: str) -> bytes:
        return (self._folder / name).read_bytes()

    def read_private(self, name: str) -> bytes:
        with contextlib.suppress(FileNotFoundError):
            return (self._private / name).read_bytes()
        return b""

    def write_private(self, name: str, source: Path) -> None:
        """Store a private file by an upload, since a task log may be too large to hold."""
        self._lease.check()
        uploads = self._private.uploads(source.with_suffix(".uploads"))
        uploads.send(name, source)
        old = (self._private / name).stamp()
        uploads.commit(uploads.by_name.pop(name), str(old.version) if old else "")
        uploads.discard_others()

    def prune_private(self, keep: Collection[str]) -> None:
        self._private.delete_files(filter(is_named_like_output, self._private.files().keys() - keep))

    def note_default_config(self, content: str) -> None:
        (self._folder.parent.parent / DEFAULT_CONFIG_NAME).write_text(content)

    def holds(self, name: str, sha256: str) -> bool:
        self._await(name)
        return self._uploads.holds(name, sha256)

    def hand_over(self, name: str) -> None:
        self._lease.check()
        for each in [name, *(other for other, moving in self._moving.items() if moving.done())]:
            self._await(each)
        self._carried.discard(name)
        # It leaves `staged` now, since a build that starts a split over writes another file of this name there.
        self._outgoing.mkdir(exist_ok=True)
        (self._staged / name).rename(self._outgoing / name)
        self._moving[name] = self._files.submit(self._move, name)

    def _move(self, name: str) -> None:
        self._uploads.send(name, self._outgoing / name)
        (self._outgoing / name).unlink()

    def _await(self, name: str) -> None:
        if moving := self._moving.pop(name, None):
            moving.result()

    def carry_over(self, name: str, source: ObjectStorage | None = None, sha256: str = "") -> None:
        """A file that is at its final key already stays. Any other is copied within the server."""
        self._await(name)
        (self._staged / name).unlink(missing_ok=True)
        if source is None or source == self._folder / name:
            self._carried.add(name)
        else:
            self._carried.discard(name)
            self._moving[name] = self._files.submit(self._uploads.copy, name, source, sha256)

    def discard_work(self) -> None:
        self._forget_work()
        if not self._intent.is_file():
            self._lease.renew()
            self._uploads.discard_others()

    def _forget_work(self) -> None:
        for moving in self._moving.values():
            if not moving.cancel():
                moving.exception()
        self._moving, self._carried = {}, set()
        (self._work / "uploads").unlink(missing_ok=True)
        shutil.rmtree(self._work, ignore_errors=True)
        self._uploads = self._folder.uploads(self._work / "uploads")

    def publish(self, keep: int | None = None) -> None:
        sums = self._staged / checksums.NAME
        digests = checksums.parse_checksums(sums.read_bytes(), str(sums))
        build = checksums.build_id(digests)
        uploads, carried = self._upload_the_rest(digests | {checksums.NAME: checksums.sha256_of(sums)})
        built, foreign = self._built_and_foreign()
        require_free(self._folder, [*digests, checksums.NAME], foreign)
        old = {name: str(stamp.version) for name, stamp in built.items() if name not in carried}
        switch = Switch(uploads, (self._staged / INFO_NAME).read_bytes().decode(), os.urandom(16).hex(), old)
        self._lease.renew()
        if lost := switch.lost(self._folder, self._uploads):
            raise lost_error(self._folder / lost)
        if keep:
            kept.keep_published(self._folder, built, build)
            self._lease.renew()
        self._intent.put(switch.to_json())
        self._finish(switch)
        if keep is not None:
            kept.prune(self._folder, keep, build)

    def _upload_the_rest(self, digests: dict[str, str]) -> tuple[list[Upload], set[str]]:
        """Returns the uploads of all files but `dataset_info.json`, and the files that stay as they are."""
        for name in list(self._moving):
            self._await(name)
        here = {name for name in digests if (self._staged / name).exists()}
        carried = (self._carried & digests.keys()) - here
        list(self._files.map(lambda name: self._uploads.send(name, self._staged / name), here - {INFO_NAME}))
        found = {name: upload.sha256 for name, upload in self._uploads.by_name.items()}
        found[INFO_NAME] = checksums.sha256_of(self._staged / INFO_NAME)
        for name in digests.keys() - carried:
            if found.get(name) != digests[name]:
                raise DamageError(
                    f"{self._staged / name} changed before it was uploaded. Check the disk, and run again."
                )
        return [self._uploads.by_name[name] for name in sorted(digests.keys() - carried - {INFO_NAME})], carried

    def recover(self) -> None:
        """The intent holds all that is needed, so any machine can finish what another began."""
        if self._intent.is_file():
            switch = Switch.parse(self._intent.read_bytes(), self._intent)
            if not switch.lost(self._folder, self._uploads):
                return self._finish(switch)
            self._intent.delete()  # What stands now is a whole dataset, or none.
        self._uploads.discard_others()

    def _finish(self, switch: Switch) -> None:
        try:
            switch.run(self._folder, self._uploads, self._lease)
        except UploadLostError:  # Trying again would fail again, so the next run must build anew.
            self._clean_up()
            raise
        self._clean_up()

    def _clean_up(self) -> None:
        self._lease.renew()
        self._forget_work()
        self._uploads.discard_others()
        self._intent.delete()
