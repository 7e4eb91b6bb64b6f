"""Files that have reached the bucket, but that no reader can see yet. Committing one is the bucket's rename."""

import dataclasses
import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardwriter.errors import BuildError
from shardwriter.format.journal import Journal


@dataclass(frozen=True)
class Upload:
    name: str
    id: str  # The back end's name for it.
    token: str  # Becomes the object's metadata, by which a committed upload is told from a lost one.
    # These three are set once all of it has arrived.
    sha256: str = ""
    parts: int = 0
    etags: str = ""  # A digest of the versions that the server gave its parts.


class UploadLostError(BuildError):
    """What was uploaded can no longer be published."""


def lost_error(place: object) -> UploadLostError:
    return UploadLostError(
        f"{place}: its upload is gone, removed by another run or by the bucket's lifecycle rule, "
        "or overtaken by another program that wrote to that key. Run again."
    )


class Uploads(ABC):
    """This machine's uploads for one dataset, noted in a journal so that a later run goes on with them."""

    def __init__(self, journal: Path) -> None:
        self._journal, self._noting = Journal(journal), threading.Lock()
        self.by_name = {entry["name"]: Upload(**entry) for entry in self._journal.read()}
        if journal.exists():  # A torn last line would spoil the next one.
            self._journal.rewrite([dataclasses.asdict(each) for each in self.by_name.values()])

    def holds(self, name: str, sha256: str) -> bool:
        upload = self.by_name.get(name)
        return upload is not None and upload.sha256 == sha256 and self.is_whole(upload)

    def _note(self, upload: Upload) -> None:
        with self._noting:
            self._journal.append(dataclasses.asdict(upload), sync=bool(upload.sha256))
            self.by_name[upload.name] = upload

    @abstractmethod
    def send(self, name: str, path: Path) -> None:
        """Upload a file, and note it in `by_name`."""

    @abstractmethod
    def copy(self, name: str, source: Any, sha256: str) -> None:
        """Do as `send` does, for an object of the same back end, whose bytes don't leave the server."""

    @abstractmethod
    def is_whole(self, upload: Upload) -> bool:
        """Whether all of it is on the server, waiting to be committed."""

    @abstractmethod
    def commit(self, upload: Upload, replaces: str) -> None:
        """Make it the object at its key, which has the version `replaces`, or "" if it is free.

        Does nothing if that is no longer possible, or was done before, so the caller must look at the outcome.
        """

    @abstractmethod
    def discard_others(self) -> None:
        """Uploads are billed, and those that we don't know belong to runs that can no longer publish."""
