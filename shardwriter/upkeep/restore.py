"""`shardwriter.restore`."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from shardwriter.errors import DamageError
from shardwriter.format import checksums
from shardwriter.format.dataset_info import INFO_NAME
from shardwriter.read.locate import PathArgument, find_dataset
from shardwriter.storage.backends import store_at
from shardwriter.storage.folder import Folder
from shardwriter.storage.kept import kept_builds, version_folder


@dataclass(frozen=True)
class Restored:
    path: Path | str
    build: str | None
    replaced: str | None  # the build that was published until now, and is kept. None if that is the same one.


def restore(path: PathArgument, build: str, *, data_dir: PathArgument | None = None, wait: bool = False) -> Restored:
    """Publish a kept build again, under its own id and in one step. The build that it replaces is kept.

    wait: for a run that holds the dataset's lock. Otherwise that raises LockedError.
    """
    place = version_folder(find_dataset(path, data_dir).location.resolve())
    store = store_at(place)
    with store.lock(pid=os.getpid(), wait=wait, report=lambda _: None):
        store.recover()
        wanted = find_dataset(str(place), build=build)
        if wanted.location == place:
            return Restored(place.address, wanted.build, None)
        builds = kept_builds(place)
        sizes = next(each.sizes for each in builds if each.place == wanted.location)
        digests = _checked_digests(wanted, sizes)
        store.discard_work()
        store.open_work()
        for name in digests.keys() - {INFO_NAME}:
            store.carry_over(name, wanted.location / name, digests[name])
        (store.staged / INFO_NAME).write_bytes(wanted.read(INFO_NAME))
        (store.staged / checksums.NAME).write_text(checksums.format_checksums(digests), encoding="utf-8")
        store.publish(keep=len(builds) + 1)
        replaced = next((each.place.name for each in kept_builds(place)), None)
    return Restored(place.address, checksums.build_id(digests), replaced)


def _checked_digests(kept: Folder, sizes: dict[str, int]) -> dict[str, str]:
    """A file on a disk may have been damaged in place. A bucket keeps checksums of its own."""
    digests = dict(kept.digests) or dict.fromkeys(sizes.keys() - {checksums.NAME}, "")  # Stock TFDS lists none.
    for name, listed in digests.items():
        found = listed if listed and kept.remote else _sha256_of(kept, name)
        if kept.size(name) != sizes.get(name) or listed not in ("", found):
            raise DamageError(f"{kept.place(name)} is damaged, so that build is not restored. Choose another.")
        digests[name] = found
    return digests


def _sha256_of(folder: Folder, name: str) -> str:
    digest = hashlib.sha256()
    for offset in range(0, folder.size(name), folder.block_bytes):
        digest.update(folder.read(name, offset, folder.block_bytes))
    return digest.hexdigest()
