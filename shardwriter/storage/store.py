"""What a build asks of the place where its dataset is published."""

import abc
from collections.abc import Collection
from contextlib import AbstractContextManager
from pathlib import Path

from shardwriter.events import Report
from shardwriter.storage.folder import Folder
from shardwriter.storage.interface import Storage

PRIVATE_SUFFIX = ".private"


class Store(abc.ABC):
    """Where a build works and publishes.

    `staged` gathers the new dataset's files, and `scratch` holds buckets and journals. Both are local folders.
    """

    place: Storage  # the version folder
    staged: Path
    scratch: Path

    @property
    def folder(self) -> Path | str:
        return self.place.address

    @property
    def private(self) -> Storage:
        """Beside the version folder, for what must not be shared with it: the paths and keys of the inputs."""
        return self.place.with_suffix_added(PRIVATE_SUFFIX)

    @abc.abstractmethod
    def read_private(self, name: str) -> bytes:
        """Read a private file, or return no bytes if there is none."""

    @abc.abstractmethod
    def write_private(self, name: str, source: Path) -> None:
        """Durably, and in one step."""

    @abc.abstractmethod
    def prune_private(self, keep: Collection[str]) -> None: ...

    @abc.abstractmethod
    def lock(self, *, pid: int, wait: bool, report: Report) -> AbstractContextManager[None]:
        """Held for the whole build. `pid` is the process that a second run is told about."""

    @abc.abstractmethod
    def is_idle(self) -> bool:
        """Whether the published dataset can be judged without the lock: no run is at work, or stopped in publishing."""

    @abc.abstractmethod
    def recover(self) -> None:
        """Finish publishing, if a run stopped in the middle of it."""

    @abc.abstractmethod
    def sizes(self) -> dict[str, int]:
        """The published dataset's files, without those that no build wrote. Empty if there is none."""

    @abc.abstractmethod
    def read(self, name: str) -> bytes:
        """A small file of the published dataset."""

    @abc.abstractmethod
    def published(self) -> Folder | None:
        """The published build, or None if there is none. It pickles, so workers can read ranges of its files."""

    @abc.abstractmethod
    def open_work(self) -> None:
        """Make `staged` and `scratch`, keeping what they hold. Refuses if a user's file is in the dataset's way."""

    @abc.abstractmethod
    def discard_work(self) -> None: ...

    def hand_over(self, name: str) -> None:  # noqa: B027
        """This shard in `staged` is final, and the store may move it away. A resumed run says so again."""

    def holds(self, name: str, sha256: str) -> bool:
        """Whether the store has moved this very shard away, whole."""
        return False

    @abc.abstractmethod
    def carry_over(self, name: str, source: Storage | None = None, sha256: str = "") -> None:
        """Stage a file without moving its bytes: the published one of this name, or `source` with its digest."""

    @abc.abstractmethod
    def note_default_config(self, content: str) -> None:
        """Write `.config/metadata.json`, two levels above the version folder."""

    @abc.abstractmethod
    def publish(self, keep: int | None = None) -> None:
        """Put the staged dataset, whose SHA256SUMS names all its files, in place of the old one. Discard the work.

        Files that no build wrote stay in the folder. `keep` is how many replaced builds remain afterwards. With None,
        the one replaced now is not kept, and those kept earlier are left alone.
        """
