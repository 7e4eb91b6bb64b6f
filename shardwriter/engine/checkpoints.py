"""One pass of phase 1 on disk: its bucket files, and the journal of checkpoints that say which of their bytes count."""

import array
import dataclasses
import itertools
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from shardwriter.engine.job_log import LogPlace, log_files
from shardwriter.engine.skips import Skipped
from shardwriter.format import durable
from shardwriter.format.journal import Entry, Journal
from shardwriter.runtime.flusher import SECONDS
from shardwriter.sort.buckets import KEYS_SUFFIX, SortedRun, bucket_files
from shardwriter.sort.unclaimed import free_unclaimed

Outputs = Callable[[], list[Path]]


@dataclass
class Checkpoint:
    """Tasks `start` to `stop` are done. A plain generator's task is one batch."""

    start: int
    stop: int
    identity: str | None  # of the tasks' inputs. None never matches.
    runs: list[SortedRun] = field(default_factory=list)
    skips: list[Skipped] = field(default_factory=list)
    skipped_under: str = ""  # the build's fingerprint at the time
    counters: dict[str, int] = field(default_factory=dict)
    key_kinds: list[str] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)  # of each task, where tasks are shards
    log: LogPlace = ("", 0, 0, 0)
    is_logged: bool = False  # whether the log has what a later build needs to copy these tasks
    names_files: bool = False  # whether any of their inputs does
    samples: list[tuple[int, str]] = field(default_factory=list)  # a task's number, and a digest of its first records
    reused: int = 0  # how many of the tasks were copied from the last build
    copied_from: str | None = None  # that build's id
    in_place: int = 0  # how many of the first tasks were copied, and had the same number there
    random: list[str] = field(default_factory=list)  # the shared generators that the tasks drew from
    # What they did to the user's variables: see `StateReport`.
    caches: list[str] = field(default_factory=list)
    unwatched: str | None = None
    writers: list[int] = field(default_factory=list)

    @property
    def count(self) -> int:
        return sum(run.count for run in self.runs)

    @property
    def bytes(self) -> int:
        return sum(run.bytes for run in self.runs)

    def to_entry(self) -> Entry:
        fields = {each.name: getattr(self, each.name) for each in dataclasses.fields(self)}
        return {"checkpoint": fields | {"runs": [run.to_json() for run in self.runs]}}

    @classmethod
    def from_entry(cls, entry: Entry) -> "Checkpoint":
        return cls(**entry["checkpoint"] | {"runs": list(map(SortedRun.from_json, entry["checkpoint"]["runs"]))})


class StageJournal:
    """One stage's checkpoints.

    `notes` are the entries that come after phase 1. Once it is `consumed`, the buckets may be gone.

    `outputs` lists the files that phase 2 has made of them, which count only for as long as the notes do.
    Checkpoints stay on disk, since a large build has millions. A later one replaces one with the same start.
    """

    def __init__(self, folder: Path, name: str, made_with: object, outputs: Outputs) -> None:
        self.folder = folder
        self.name = name
        self.notes: list[Entry] = []
        self._has_unsynced_notes = False
        self._outputs = outputs
        self._journal = Journal(folder / "journal")
        self._header = {"stage": name, "made_with": made_with}
        found = next(self._journal.read(), None)
        self.was_made_otherwise = found is not None and found != self._header
        self._began = time.monotonic()
        self._is_resumed = found == self._header
        if not self._is_resumed:
            self.clear()
            return
        self._load()
        if not self.consumed:
            self.notes = []
            self.free_room()
        self._rewrite(self.in_order())  # A line that was cut short would swallow the next one.

    def __bool__(self) -> bool:
        """Whether there is any checkpoint."""
        return bool(self._starts)

    @property
    def consumed(self) -> bool:
        return any("consumed" in note for note in self.notes)

    def in_order(self) -> Iterator[Checkpoint]:
        _, latest = np.unique(np.array(self._starts)[::-1], return_index=True)
        return map(Checkpoint.from_entry, self._journal.read_at(np.array(self._offsets)[::-1][latest]))

    def runs(self) -> Iterator[SortedRun]:
        return (run for checkpoint in self.in_order() for run in checkpoint.runs)

    def add(self, checkpoint: Checkpoint) -> None:
        self._offsets.append(self._journal.append(checkpoint.to_entry()))
        self._starts.append(checkpoint.start)

    def note(self, kind: str, value: Any) -> None:
        self._journal.append({kind: value})
        self.notes.append({kind: value})
        self._has_unsynced_notes = True

    def sync_notes(self) -> None:
        if self._has_unsynced_notes:
            self._journal.sync()
            self._has_unsynced_notes = False

    def noted(self, kind: str) -> Iterator[Any]:
        return (note[kind] for note in self.notes if kind in note)

    def keep_only(self, is_wanted: Callable[[Checkpoint], bool]) -> None:
        """Forget all other checkpoints and every note, and free the room that no checkpoint claims."""
        self.notes = []
        self._rewrite(filter(is_wanted, self.in_order()))
        self.free_room()

    def free_room(self) -> None:
        """Delete what no checkpoint claims. This is for a stage that is not consumed, while none of its tasks runs."""
        free_unclaimed(self.folder, self.runs())
        for path in self._outputs():
            path.unlink()

    def invalidate(self) -> None:
        """Stop trusting that this stage is finished. The next run checks each checkpoint against the files."""
        self._load()
        self.keep_only(lambda _: True)

    def consume(self) -> None:
        """Mark the buckets as given over to phase 2.

        From here on buckets are deleted, and no checkpoint can be redone alone. So all must be safe first.
        """
        if not self.consumed:
            # A young stage is within what a power cut may cost, and its buckets need never reach the disk.
            if self._is_resumed or time.monotonic() - self._began > SECONDS:
                for path in [*bucket_files(self.folder), *log_files(self.folder), self.folder]:
                    durable.sync(path)
            self.note("consumed", True)
            self.sync_notes()

    def delete_buckets(self, *, keep_keys: bool = False) -> None:
        """The files of keys hold the tables of extents, by which a resumed run recognises the parts of a spill."""
        if not self.consumed:
            self.note("consumed", True)
            self.sync_notes()
        for path in bucket_files(self.folder):
            if not (keep_keys and path.suffix == KEYS_SUFFIX):
                path.unlink()

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True, exist_ok=True)
        self._journal.append(self._header)
        self._load()
        self.free_room()

    def _load(self) -> None:
        self._starts, self._offsets = array.array("q"), array.array("q")
        self.notes = []
        for offset, entry in self._journal.read_with_offsets():
            if "checkpoint" in entry:
                self._starts.append(entry["checkpoint"]["start"])
                self._offsets.append(offset)
            elif offset:
                self.notes.append(entry)

    def _rewrite(self, checkpoints: Iterator[Checkpoint]) -> None:
        self._journal.rewrite(itertools.chain([self._header], map(Checkpoint.to_entry, checkpoints), self.notes))
        self._load()
