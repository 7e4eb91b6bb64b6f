"""One build of a dataset at a time, across machines: an object that is taken and renewed by conditional writes."""

import contextlib
import json
import os
import threading
from typing import Any

from shardwriter.errors import BuildError, LockedError, ShardwriterError
from shardwriter.storage.object_store.retry import ObjectStoreError, unless_absent
from shardwriter.storage.object_store.storage import ObjectStorage

VERSION = 1
SUFFIX = ".lease"
SECONDS = 60  # A lease that was not renewed for this long is free.
_RENEWALS = 6


def is_renewed(place: ObjectStorage) -> bool:
    """Whether the lease's holder has shown lately that it is alive."""
    head = place.head()
    return head is not None and head.age <= 2 * SECONDS / _RENEWALS


class Lease:
    """A lease left by the same `owner` is free at once: the caller vouches that the run which took it is dead."""

    def __init__(self, place: ObjectStorage, owner: str, holder: str) -> None:
        self._place, self._owner, self._holder = place, owner, holder
        self._run, self._version = os.urandom(16).hex(), ""
        self._writing, self._released = threading.Lock(), threading.Event()
        self._lost = False

    def take(self) -> str | None:
        """Take the lease. Return None on success, and otherwise who holds it."""
        while True:
            lease, version = self._read()
            head = self._place.head() if version else None
            if head and lease.get("owner") != self._owner and head.age <= lease.get("seconds", SECONDS):
                return str(lease.get("holder", f"whoever wrote {self._place}"))
            if self._write(version):
                break
        if self._put(""):
            self._place.delete()
            raise BuildError(
                f"{self._place}: this server ignores conditional PUT, so two builds could mix their files. "
                "Upgrade the server, or build into a local folder and copy the result."
            )
        threading.Thread(target=self._keep, daemon=True).start()
        return None

    def _read(self) -> tuple[dict[str, Any], str]:
        """The stored lease, which is empty if it can't be understood, and its version, or "" if there is none."""
        found = unless_absent(self._place.get)
        if found is None:
            return {}, ""
        try:
            lease = json.loads(found.data)
            return {**lease, "seconds": float(lease["seconds"])}, found.version
        except (ValueError, KeyError, TypeError):
            return {}, found.version

    def _write(self, replaces: str) -> bool:
        """Write the lease. Return False if another run has it."""
        while not self._put(replaces):
            # An earlier write of ours may have arrived though its answer did not, now or many renewals ago.
            lease, replaces = self._read()
            if lease.get("run") != self._run:
                return False
        return True

    def _put(self, replaces: str) -> bool:
        lease = {"format_version": VERSION, "holder": self._holder, "owner": self._owner, "seconds": SECONDS}
        content = json.dumps({**lease, "run": self._run, "nonce": os.urandom(8).hex()})  # A new ETag each time.
        try:
            self._version = self._place.put(content.encode(), replaces=replaces)
        except ObjectStoreError as error:
            if not error.unmet:
                raise
            return False
        return True

    def renew(self) -> None:
        """Extend the lease. Once this returns, nobody else can take the lease for `SECONDS`."""
        with self._writing:
            self._lost = self._lost or not self._write(self._version)
        self.check()

    def check(self) -> None:
        if self._lost:
            raise LockedError(
                f"{self._place} was not renewed for {SECONDS} s, and another run has taken over. "
                "Run again once that has ended, or pass --wait."
            )

    def _keep(self) -> None:
        while not self._released.wait(SECONDS / _RENEWALS):
            with contextlib.suppress(ShardwriterError):  # A lease that nobody takes outlasts an outage.
                self.renew()

    def release(self) -> None:
        self._released.set()
        with contextlib.suppress(ShardwriterError):  # Then it expires.
            self.renew()
            with self._writing:
                self._lost = True
                self._place.delete(self._version)
