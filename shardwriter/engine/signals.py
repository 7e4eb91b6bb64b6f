"""Exceptions by which one part of a build asks another to change course. The user never sees them as such."""

import enum

from shardwriter.errors import BuildError, ShardwriterError


class Shortcut(enum.Flag):
    """What a build does to save time, until that turns out to be unsafe."""

    NONE = 0
    REFERENCES = enum.auto()  # Large files are read only when they are copied into a shard.
    REUSE = enum.auto()  # Splits and records are taken from the published build.
    WORKERS = enum.auto()  # The user's function runs in several processes.
    ALL = REFERENCES | REUSE | WORKERS


class Restart(ShardwriterError):
    """The user's code has run past the point that the build must go back to, so a new process must start over."""

    def __init__(self, message: str, without: Shortcut = Shortcut.NONE, wider_type: object = None) -> None:
        super().__init__(message)
        self.without = without
        self.wider_type = wider_type  # for `BuilderFactory.widened`


class RunHere(ShardwriterError):
    """Workers cannot stand in for the build process in this stage. The message says why."""


class RunSerially(ShardwriterError):
    """A source's tasks depend on each other after all, so `Source.serially` must be run. The message says why."""


class RunCoarser(ShardwriterError):
    """The tasks can't be run one by one after all, so `Tasks.coarser` must be run."""


class NotPublished(BuildError):
    """A check has stopped a finished dataset. Its work is kept."""


class RefusedExample(BuildError):
    """The features refuse an example. A factory that inferred them may offer wider ones."""

    field = reason = key = ""


class FeaturesTooNarrow(BuildError):
    """An example needs a wider type than was inferred. The factory has noted it, and the build starts over."""
