"""A plain generator as a source of tasks, one for each iteration of its loop."""

import inspect
import io
import itertools
import os
import pickle
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from shardwriter.builders.loop import listing
from shardwriter.builders.loop.pausing import Paused, Serial, pause_at_loop
from shardwriter.builders.loop.watch import Watch, random_state
from shardwriter.builders.syntax import names_read
from shardwriter.changes.digest import is_function_cache
from shardwriter.changes.walk import State, Variable, walk
from shardwriter.compat.generators import function_of
from shardwriter.engine.signals import RunSerially
from shardwriter.engine.source import Pair, Skip, Source, StageRunner, Tasks, shorten
from shardwriter.errors import BuildError


class LoopSource(Source):
    """This process never runs an iteration unless it runs them all, so the serial loop can take over at any time."""

    def __init__(self, split: str, generator: Iterable[Pair]) -> None:
        self._split = split
        self._generator = generator
        self._paused: Paused | Serial | None = None
        self._listed: Sequence[Any] = ()
        self._unlisted: Iterable[Any] = ()
        self._has_run_ahead = False
        self._list_is_wrong = False  # Not even the serial loop can go on from it.
        self._start: tuple[State, str] | None = None
        self._doubt: str | None = None
        self._builder_process: int | None = None
        self._tasks: Tasks | None = None

    def plan(self, stages: StageRunner) -> Tasks:
        if self._tasks is None:
            self._start = _state_at_start(self._generator), random_state()
            paused = self._paused = pause_at_loop(self._generator)
            if isinstance(paused, Serial):
                raise RunSerially(paused.doubt.text)
            self._list(paused, stages)
            if self._doubt:
                raise RunSerially(f"{self._doubt} ({paused.loop.place})")
            self._tasks = _Iterations(paused, self._listed, self._builder_process)
        return self._tasks

    def serially(self) -> Iterable[Pair]:
        if self._list_is_wrong:
            return self._from_the_start()
        if isinstance(self._paused, Paused):
            return self._paused.resume(itertools.chain(self._listed, self._unlisted))
        return self._paused.pairs if self._paused else self._generator

    def _from_the_start(self) -> Iterable[Pair]:
        """Return the generator's pairs from the first on.

        It was a copy of the generator that ran. The original will do, if the copy has used nothing up.
        """
        assert self._start
        before, now = self._start[0], _state_at_start(self._generator)
        is_used_up = not before.is_complete or any(each.digest.moving for each in before.variables.values())
        if is_used_up or now.first_change_since(before) or self._start[1] != random_state():
            raise BuildError(f"The generator can't be run again, though {self._doubt}. Leave out --parallel-loop.")
        return self._generator

    def finish(self) -> None:
        """Runs what follows the loop."""
        assert isinstance(self._paused, Paused)
        for _ in self._paused.resume(()):
            raise AssertionError("A loop that is followed by a yield is never taken.")

    def _list(self, paused: Paused, stages: StageRunner) -> None:
        # An iteration that changes its item gets a copy, so that it can run twice.
        held = None if paused.loop.changes_items else listing.items_in_memory(paused.items)
        self._unlisted = paused.items if held is None else ()
        # A worker that sets the builder up again is given what was stored, and so never runs `_checked`.
        stored = stages.spool(f"{self._split} inputs", self._checked(paused, held))
        self._listed = _Unpickled(stored) if held is None else held

    def _checked(self, paused: Paused, held: Sequence[Any] | None) -> Iterator[bytes]:
        """The pickled items, unless they are `held` in memory. At a doubt it ends, and leaves the rest unlisted."""
        self._builder_process = os.getpid()
        state = walk({"the loop": paused.iteration})
        try:
            for variable in state.variables.values():
                _require_watchable(variable)
            if held is None:
                yield from self._pickled(paused, state)
        except RunSerially as doubt:
            self._doubt = str(doubt)
            self._list_is_wrong = self._has_run_ahead and isinstance(doubt, listing.SharedItem)
        if self._has_run_ahead and (name := walk({"the loop": paused.iteration}).first_change_since(state)):
            self._doubt, self._list_is_wrong = f"listing its items changes `{name}`", True

    def _pickled(self, paused: Paused, state: State) -> Iterator[bytes]:
        owners = listing.Owners(_seen_by_others(paused, state)) if paused.loop.changes_items else None
        pickler = listing.ItemPickler(state.values)
        items = self._unlisted = iter(paused.items)
        began_ns = time.time_ns()
        for count, item in enumerate(items, 1):
            try:
                if count == 1:
                    listing.require_no_new_files(item, began_ns)
                    if name := walk({"the loop": paused.iteration}).first_change_since(state):
                        raise RunSerially(f"listing its items changes `{name}`")
                item = listing.with_members_read(item)
                if owners:
                    owners.require_own(item)
                data = pickler.pickled(item)
            except RunSerially:
                self._unlisted = itertools.chain([item], items)
                raise
            yield data
            self._has_run_ahead = True


def _state_at_start(generator: Any) -> State:
    if not inspect.isgenerator(generator) or generator.gi_frame is None:
        return State()
    return walk({"the generator": function_of(generator), **inspect.getgeneratorlocals(generator)})


def _require_watchable(variable: Variable) -> None:
    shared = f"its iterations share `{variable.name}`"
    if variable.digest.too_large:
        raise RunSerially(f"{shared}, which is too large to watch for changes")
    for thing in [*variable.digest.moving, *variable.digest.opaque]:
        name = type(thing).__name__
        if isinstance(thing, io.IOBase | Iterator):
            raise RunSerially(f"{shared}, which holds a file or an iterator ({name})")
        if not is_function_cache(type(thing)):
            raise RunSerially(f"{shared}, which holds a {name}, whose state may run on through the loop")


def _seen_by_others(paused: Paused, state: State) -> list[Any]:
    """What other iterations, the code after the loop and later splits can reach."""
    later = {name.id for statement in paused.loop.after for name in names_read(statement)}
    builders = [vars(value) for value in paused.arguments.values() if hasattr(type(value), "_generate_examples")]
    return [paused.arguments, builders, state.values, [paused.variables.get(name) for name in later]]


class _Unpickled(Sequence[Any]):
    def __init__(self, stored: Sequence[bytes]) -> None:
        self._stored = stored

    def __len__(self) -> int:
        return len(self._stored)

    def __getitem__(self, number: Any) -> Any:
        return pickle.loads(self._stored[number])


class _Iterations(Tasks):
    def __init__(self, paused: Paused, items: Sequence[Any], builder_process: int | None) -> None:
        self._paused = paused
        self._items = items
        self._builder_process = builder_process
        self._watch: Watch | None = None

    def __len__(self) -> int:
        return len(self._items)

    def pairs(self, number: int, skip: Skip) -> Iterable[Pair]:
        if self._watch is None:
            if os.getpid() == self._builder_process:
                raise RunSerially("workers cannot run its iterations")
            self._watch = Watch(self._paused.iteration, self._items, self._paused.loop.changes_items)
        return self._watch.pairs(number)

    def describe(self, number: int) -> str:
        return f"the iteration for {shorten(self._items[number])}"

    def identity(self, number: int) -> object:
        return self._items[number]

    def shared_identity(self) -> object | None:
        return walk({"the loop": self._paused.iteration}).identity()

    def after_job(self) -> None:
        if self._watch:
            self._watch.check()

    def close(self) -> None:
        if self._watch:
            self._watch.check(last=True)
