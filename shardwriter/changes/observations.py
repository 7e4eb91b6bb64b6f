"""All that one build is seen to use, gathered in the build process, and kept for a run that resumes it."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator
from pathlib import Path

from shardwriter.changes.dependencies import Change, Prober
from shardwriter.changes.modules import ModuleObserver
from shardwriter.changes.observer import Observer, Scope, as_prefixes, stop_observing, unobserved
from shardwriter.errors import ShardwriterError
from shardwriter.format.journal import Journal
from shardwriter.format.recipe import Dependency, Kind

# A build that resumes is one build that took longer. Only what it has read, and not what it has asked, stops that.
NO_REASON_TO_START_OVER = (Kind.TESTED, Kind.ENVIRONMENT, Kind.PROGRAM, Kind.NAMED, Kind.RANDOM)


class ModuleEdited(ShardwriterError):
    """Two processes of one build have loaded different versions of a module."""


class Observations:
    """The declared inputs cover the `digested` folders whole, so the build process need not note their files."""

    def __init__(self, scope: Scope, digested: Iterable[str], scratch: Path, modules: ModuleObserver | None) -> None:
        """`modules` is None if all the code is ours, and there is nothing to observe."""
        self._journal = Journal(scratch / "observed")
        self.scope = dataclasses.replace(scope, forks_log=scratch / "observed")
        self.digested = as_prefixes(digested)
        despite = () if self.digested else scope.despite
        self._own_scope = dataclasses.replace(
            self.scope, ignored=(*scope.ignored, *self.digested), despite=despite, is_build_process=True
        )
        self._observer = Observer(self._own_scope, self.record)
        self._modules = modules
        self._code: dict[tuple[int, str], str | None] = {}

    def changes_since_last_run(self) -> Iterator[Change]:
        used = (each for entry in self._journal.read() for each in entry["used"])
        return Prober(self.scope.ours).changes(used, NO_REASON_TO_START_OVER)

    def open(self, earlier: Iterable[Dependency]) -> None:
        """Begin to record. `earlier` was seen before the build knew its own folders.

        Set-up and generators run again, but finished tasks don't. So only what workers reported is kept.
        """
        prober = Prober(self.scope.ours)
        kept = [each for each in self._used(by_workers=True) if each[2] == prober.state_of(each[0], each[1])]
        self._journal.rewrite([])
        self.add(kept)
        # A listing leaves our own folders out, so it is taken again.
        again = (
            (kind, name, prober.state_of(kind, name) if kind == Kind.LISTING else state)
            for kind, name, state in earlier
        )
        self._journal.append({"used": [each for each in again if self._own_scope.covers(each[1])], "here": True})
        self.record()
        self._start()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Stop observing while tasks run in this process, with an observer of their own."""
        try:
            yield
        finally:
            stop_observing()
            self._start()

    def _start(self) -> None:
        if self._modules:
            self._observer.start()

    def record(self) -> None:
        """Write down what this process has used since the last call."""
        with unobserved():
            if self._modules:
                self.add(self._modules.look())
            if used := self._observer.take():
                self._journal.append({"used": used, "here": True})

    def add(self, dependencies: Iterable[Dependency]) -> None:
        """Note what all tasks may depend on: modules, libraries, downloads, and what workers read to set up."""
        new = []
        for kind, name, state in dependencies:
            if (kind, name) not in self._code:
                self._code[kind, name] = state
                new.append((kind, name, state))
            elif kind == Kind.MODULE and self._code[kind, name] != state:
                raise ModuleEdited(f"{name} was edited during the build")
        if new:
            self._journal.append({"used": new})

    def used_here(self) -> Iterator[Dependency]:
        """Yield what has been used by the build process itself."""
        return self._used(by_workers=False)

    def used_elsewhere(self) -> Iterator[Dependency]:
        return self._used(by_workers=True)

    def _used(self, *, by_workers: bool) -> Iterator[Dependency]:
        entries = (entry for entry in self._journal.read() if entry.get("here", False) != by_workers)
        return ((kind, name, state) for entry in entries for kind, name, state in entry["used"])
