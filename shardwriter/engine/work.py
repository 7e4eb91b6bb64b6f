"""The work folder of one dataset, and the decision whether an earlier run's work may be reused."""

import contextlib
import itertools
import os
import re
import shutil
import stat
from collections.abc import Callable, Collection
from pathlib import Path

import xxhash

from shardwriter.changes.dependencies import Change, declared_changes
from shardwriter.changes.observations import Observations
from shardwriter.engine.checkpoints import Outputs, StageJournal
from shardwriter.errors import BuildError
from shardwriter.events import Message, Report
from shardwriter.format.journal import Journal
from shardwriter.format.recipe import Dependency, Kind
from shardwriter.storage.store import Store

VERSION = 4
TASKS, BATCHES = "tasks", "batches"
# A generator's batches are checked one by one as it is replayed. So a change to these costs only the work of tasks.
_INPUTS = (Kind.INPUTS, Kind.WATCHED, Kind.FILE, Kind.PLACE, Kind.LISTING, Kind.JOURNAL, Kind.WORKING_FOLDER)
_WRITABLE_BY_OTHERS = stat.S_IWGRP | stat.S_IWOTH


class Work:
    """The work that an interrupted build left, and whether it still holds.

    `digest_inputs` leaves out the files that it is given.
    """

    def __init__(
        self,
        store: Store,
        declared: list[Dependency],
        digest_inputs: Callable[[Collection[str]], str | None],
        report: Report,
    ) -> None:
        self._store = store
        self.declared = declared
        self.downloads = ""  # a digest of those without a checksum, once the builder is set up
        self.is_unchanged = False  # since the run whose work this is
        self._digest_inputs = digest_inputs
        self._report = report
        self._journal = Journal(store.scratch / "journal")
        self.factory_folder = store.scratch / "factory"
        # The builder's `data_dir` while it runs. As in TFDS, what it writes there is published.
        self.builders_folder = store.scratch / "builder"

    def open(self, resume: str, observations: Observations) -> None:
        declared = self._declared_changes() if self._is_trusted() else None
        observed = list(itertools.islice(observations.changes_since_last_run(), 1)) if declared is not None else []
        if observed and observed[0].kind in _INPUTS:
            observed += itertools.islice((c for c in observations.changes_since_last_run() if c.kind not in _INPUTS), 1)
        changes = [*(declared or ()), *observed]
        self.is_unchanged = declared is not None and not changes and resume != "never"
        if resume == "never" or declared is None:
            self._store.discard_work()
        elif resume == "auto" and any(each.kind not in _INPUTS for each in changes):
            self._say_starting_over(changes)
            self._store.discard_work()
        elif resume == "auto" and changes and not self._only_suspects_changed(changes):
            folders = list(self._store.scratch.glob(f"*.{TASKS}"))
            if folders:
                self._say_starting_over(changes)
            for folder in folders:
                shutil.rmtree(folder)
        if changes:
            shutil.rmtree(self.factory_folder, ignore_errors=True)
        self._store.open_work()
        if (status := self._store.scratch.stat()).st_mode & _WRITABLE_BY_OTHERS:
            with contextlib.suppress(PermissionError):  # Some mounts have fixed modes. Their work is never resumed.
                self._store.scratch.chmod(status.st_mode & ~_WRITABLE_BY_OTHERS)
        for folder in (self.factory_folder, self.builders_folder):
            folder.mkdir(exist_ok=True)
        self._journal.rewrite([{"version": VERSION, "declared": self.declared, "dataset": str(self._store.folder)}])

    def _is_trusted(self) -> bool:
        """The folder holds pickles, and loading one runs whatever its author chose."""
        if not self._store.scratch.exists():
            return False
        status = self._store.scratch.stat()
        if status.st_uid == os.geteuid() and not status.st_mode & _WRITABLE_BY_OTHERS:
            return True
        if any(self._store.scratch.iterdir()):
            self._report(Message(f"Starting over: {self._store.scratch} is another user's, or others can write to it."))
            with contextlib.suppress(PermissionError):
                self._store.discard_work()
            if self._store.scratch.exists() and any(self._store.scratch.iterdir()):
                raise BuildError(f"{self._store.scratch} can't be emptied. Delete it, or pass another --work-dir.")
        return False

    def _declared_changes(self) -> list[Change] | None:
        """List what has changed since the work was stored. None if there is no work that this version can read."""
        header = next(self._journal.read(), {})
        if header.get("version") != VERSION:
            if header:
                self._report(Message("Starting over: the interrupted run was made by another version of shardwriter."))
            return None
        changes = declared_changes(header["declared"], self.declared)
        return [each for each in changes if each.is_known or each.kind != Kind.VALUE]

    def _say_starting_over(self, changes: list[Change]) -> None:
        reason = f"{' and '.join(map(str, changes[:3]))} since the last run"
        self._report(Message(f"Starting over: {reason}. --resume always would have kept its work."))

    def note_suspects(self, paths: Collection[str]) -> None:
        """A task failed on these files. If they alone change, the user has repaired them, and the rest still holds."""
        if paths and (Kind.INPUTS, "", self._digest_inputs(())) in self.declared:
            self._journal.append({"suspects": list(paths), "other_inputs": self._digest_inputs(paths)}, sync=True)

    def _only_suspects_changed(self, changes: list[Change]) -> bool:
        return all(each.kind == Kind.INPUTS for each in changes) and any(
            entry.get("other_inputs") is not None and entry["other_inputs"] == self._digest_inputs(entry["suspects"])
            for entry in self._journal.read()
        )

    def path_for(self, name: str, kind: str) -> Path:
        words = "-".join(re.findall(r"\w+", name, re.ASCII))[:80]
        return self._store.scratch / f"{words}-{xxhash.xxh32_hexdigest(name.encode(errors='replace'))}.{kind}"

    def stage(self, name: str, kind: str, made_with: object, outputs: Outputs = list) -> StageJournal:
        made_with = [made_with, self.downloads if kind == TASKS else ""]
        stage = StageJournal(self.path_for(name, kind), name, made_with, outputs)
        if stage.was_made_otherwise:
            self._report(
                Message(f"{name}: starting over, since the features, a download or the way to store them changed.")
            )
        return stage

    def holds_checkpoints(self) -> bool:
        journals = map(Journal, self._store.scratch.glob("*/journal"))
        return any("checkpoint" in entry for journal in journals for entry in journal.read())
