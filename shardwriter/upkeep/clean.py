"""`shardwriter.clean`."""

from dataclasses import dataclass

from shardwriter.errors import LockedError, UsageError
from shardwriter.read.locate import PathArgument
from shardwriter.storage.backends import storage_at
from shardwriter.upkeep.leftovers import Kind, leftovers_in


@dataclass(frozen=True)
class Leftover:
    kind: Kind
    path: str
    bytes: int  # A file that a kept build shares with the published one counts here too.
    stays_because: str | None  # None if `yes` deletes it
    deleted: bool


def clean(path: PathArgument, *, yes: bool = False, keep: int | None = None) -> list[Leftover]:
    """List the work folders, open uploads and kept builds below a data dir or work dir, and this user's caches.

    No published dataset, running build or file of the user's is ever touched.

    yes: delete those that nothing needs.
    keep: delete kept builds too, but for each dataset's last so many.
    """
    root = storage_at(path).resolve()
    if keep is not None and not (type(keep) is int and keep >= 0):
        raise UsageError(f"--keep must be 0 or more, not {keep!r}.")
    if not root.remote and not root.is_dir():
        raise UsageError(f"{root} is not a folder. Give a data dir, or a work dir.")
    listed = []
    for found in list(leftovers_in(root, keep)):
        why = found.stays_because
        if yes and why is None:
            try:
                found.delete()
            except LockedError:
                why = "a run is at work"
        listed.append(Leftover(found.kind, found.path, found.bytes, why, yes and why is None))
    return listed
