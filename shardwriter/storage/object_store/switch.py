"""The change from one build to the next in a bucket. It is written down first, and every step may be repeated."""

import dataclasses
import json
import time
from dataclasses import dataclass

from shardwriter.errors import BuildError, ShardwriterError
from shardwriter.format import checksums, manifest
from shardwriter.format.dataset_info import INFO_NAME
from shardwriter.storage.object_store import lease as leases
from shardwriter.storage.object_store.retry import ObjectStoreError
from shardwriter.storage.object_store.storage import Head, ObjectStorage
from shardwriter.storage.object_store.uploads import Upload, Uploads, lost_error

VERSION = 2
SUFFIX = ".publishing"
_PAUSE = 0.5


@dataclass(frozen=True)
class Switch:
    uploads: list[Upload]
    # On S3, deleting a key can void an upload that began earlier. So the one key that is both deleted and written,
    # dataset_info.json, has no upload: its content is here, and goes by a plain PUT.
    info: str
    token: str
    old: dict[str, str]  # The version of each file that is to be replaced or deleted.

    def to_json(self) -> bytes:
        return json.dumps({"format_version": VERSION, **dataclasses.asdict(self)}).encode()

    @classmethod
    def parse(cls, content: bytes, place: ObjectStorage) -> "Switch":
        try:
            fields = json.loads(content)
            if fields["format_version"] > VERSION:
                raise ShardwriterError(f"{place} was left by a later shardwriter. Upgrade to finish its work.")
            switch = cls([Upload(**each) for each in fields["uploads"]], fields["info"], fields["token"], fields["old"])
            if not all(map(checksums.is_inside, [*switch.old, *(each.name for each in switch.uploads)])):
                raise ValueError("it names a file outside the dataset's folder")
            return switch
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise BuildError(f"{place} is damaged ({error!r}). Delete it, and run again.") from None

    def lost(self, folder: ObjectStorage, uploads: Uploads) -> str | None:
        """A file that can no longer be published, if there is one."""
        info = (folder / INFO_NAME).head()
        if info and info.token != self.token and info.stamp.version != self.old.get(INFO_NAME):
            return INFO_NAME  # Another program has put a dataset here.
        safe = folder.map(lambda each: uploads.is_whole(each) or _has(folder / each.name, each.token), self.uploads)
        return next((each.name for each, is_safe in zip(self.uploads, safe, strict=True) if not is_safe), None)

    def run(self, folder: ObjectStorage, uploads: Uploads, lease: leases.Lease) -> None:
        def commit(upload: Upload) -> None:
            uploads.commit(upload, self.old.get(upload.name, ""))
            _confirm(folder / upload.name, upload.token)

        info = folder / INFO_NAME
        if _has(info, self.token):
            return
        lease.renew()
        if INFO_NAME in self.old:
            info.delete(self.old[INFO_NAME])
        # The manifest goes first. If the switch is never finished, it shows that the files here are a build's.
        folder.map(commit, [each for each in self.uploads if each.name == manifest.NAME])
        folder.map(commit, [each for each in self.uploads if each.name != manifest.NAME])
        lease.renew()
        stale = self.old.keys() - {INFO_NAME, *(each.name for each in self.uploads)}
        folder.map(lambda name: (folder / name).delete(self.old[name]), stale)
        try:
            info.put(self.info.encode(), replaces="", token=self.token)
        except ObjectStoreError as error:
            if not error.unmet:  # If only the answer was lost, the request's second try ran into its first.
                raise
        _confirm(info, self.token)


def await_info(folder: ObjectStorage) -> Head | None:
    """The folder's `dataset_info.json`. If a live run is switching builds just now, this waits for the new one."""
    while not (head := (folder / INFO_NAME).head()):
        is_switching = folder.with_suffix_added(SUFFIX).is_file()
        if not (is_switching and leases.is_renewed(folder.with_suffix_added(leases.SUFFIX))):
            return (folder / INFO_NAME).head()  # The run may have finished since the first look.
        time.sleep(_PAUSE)
    return head


def _has(place: ObjectStorage, token: str) -> bool:
    head = place.head()
    return head is not None and head.token == token


def _confirm(place: ObjectStorage, token: str) -> None:
    if not _has(place, token):
        raise lost_error(place)
