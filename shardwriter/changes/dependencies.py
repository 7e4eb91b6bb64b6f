"""Looking again at what a build depended on, and saying what has changed."""

import hashlib
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass

from shardwriter.changes import files, modules
from shardwriter.format.recipe import Dependency, Kind
from shardwriter.storage.backends import is_remote

_SUBJECTS = {
    Kind.CODE: "the code",
    Kind.VALUE: "the value of `{}`",
    Kind.CONFIG: "the config",
    Kind.OPTIONS: "the options",
    Kind.INPUTS: "the input files",
    Kind.LISTING: "the list of files in {}",
    Kind.WORKING_FOLDER: "the working folder",
    Kind.ENVIRONMENT: "the environment variable {}",
    Kind.LIBRARY: "the version of {}",
    Kind.RANDOM: "the random state of {}",
    Kind.PROGRAM: "a file that the program {} reads",
}


@dataclass(frozen=True)
class Change:
    kind: int
    name: str
    is_known: bool  # False if it can't be told whether it has changed

    def __str__(self) -> str:
        subject = _SUBJECTS.get(Kind(self.kind), "{}").format(self.name)
        return f"{subject} changed" if self.is_known else f"{subject} may have changed"


def declared_changes(then: Iterable[Dependency], now: Iterable[Dependency]) -> list[Change]:
    """A variable that only one side has is no change of its own: the code that names it has changed."""
    old, new = ({(kind, name): state for kind, name, state in each} for each in (then, now))
    changes = []
    for kind, name in sorted(old.keys() | new.keys()):
        states = old.get((kind, name), ""), new.get((kind, name), "")
        if kind == Kind.VALUE and "" in states:
            if states[1] != "":
                changes.append(Change(kind, name, is_known=False))
        elif None in states or states[0] != states[1]:
            changes.append(Change(kind, name, is_known=None not in states))
    return changes


def environment_state(name: str, value: str | None) -> str:
    """A value may be a password, so only a digest is kept, and one that is slow to guess from."""
    if value is None:
        return files.ABSENT
    return hashlib.pbkdf2_hmac("sha256", os.fsencode(value), os.fsencode(name), 10_000).hex()[:32]


@dataclass(frozen=True)
class Prober:
    """Finds the present state of a dependency.

    `ours` are the build's own folders. Without a `download_state`, no server is asked.
    """

    ours: Collection[str] = ()
    download_state: Callable[[str], str | None] | None = None

    def changes(self, dependencies: Iterable[Dependency], ignored: Collection[int] = ()) -> Iterator[Change]:
        for kind, name, then in dependencies:
            needs_server = kind == Kind.DOWNLOAD or is_remote(name)
            if kind not in ignored and (self.download_state or not needs_server):
                now = self.state_of(kind, name) if then is not None else None
                if now is None or now != then:
                    yield Change(kind, name, is_known=now is not None)

    def state_of(self, kind: int, name: str) -> str | None:
        match kind:
            case Kind.FILE | Kind.TESTED | Kind.NAMED:
                return files.file_state(name)
            case Kind.PLACE:
                return files.place_state(name, self.ours)
            case Kind.LISTING:
                return files.listing_state(name, self.ours)
            case Kind.JOURNAL:
                return files.journal_state(name)
            case Kind.WORKING_FOLDER:
                return os.getcwd()
            case Kind.ENVIRONMENT:
                return environment_state(name, os.environ.get(name))
            case Kind.MODULE:
                return modules.source_state(name)
            case Kind.LIBRARY:
                return modules.library_state(name)
            case Kind.DOWNLOAD if self.download_state:
                return self.download_state(name)
        return None
