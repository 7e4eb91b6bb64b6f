"""Watches a loop's iterations in a worker, for whatever one of them passes on that reading the code did not show."""

import functools
import itertools
import os
import random
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shardwriter.changes.digest import Depth, digest_of
from shardwriter.changes.walk import walk
from shardwriter.engine.signals import RunSerially
from shardwriter.engine.source import Pair, shorten

_EXAMPLES_COMPARED = 8
_SHARE_FOR_CHECKS = 0.01  # of the time, for each of the two kinds of check
_FREE_SECONDS = 0.02


@dataclass
class _FirstIteration:
    """The one that ran before this process had run any other."""

    number: int
    digests: list[str] = field(default_factory=list)
    seconds: float = 0.0
    repeats: int = 0


class Watch:
    """Runs iterations, and raises RunSerially at the first sign that they depend on each other."""

    def __init__(self, iteration: Callable[[Any], Iterator[Pair]], items: Sequence[Any], changes_items: bool) -> None:
        self._iteration = iteration
        self._items = items
        self._changes_items = changes_items
        self._files = _Files()
        self._began = time.monotonic()
        self._state = walk({"the loop": iteration})
        self._random_state = random_state()
        self._seconds_comparing = time.monotonic() - self._began
        self._first: _FirstIteration | None = None
        self._count = 0
        self._unchecked = False

    def pairs(self, number: int) -> Iterator[Pair]:
        self._count, self._unchecked = self._count + 1, True
        try:
            yield from self._run(self._items[number]) if self._first else self._run_first(number)
        except (Exception, SystemExit):
            self._compare_state()  # The error may come of a state that the serial loop would not be in.
            raise
        if self._count & (self._count - 1) == 0:  # after 1, 2, 4, 8 and so on
            self.check()

    def check(self, *, last: bool = False) -> None:
        """Does the checks that there is time for. At the last, it does those that are still owed."""
        allowed = _FREE_SECONDS + _SHARE_FOR_CHECKS * (time.monotonic() - self._began)
        if self._unchecked and (last or self._seconds_comparing < allowed):
            self._compare_state()
        first = self._first
        if first is None or first.repeats >= self._count.bit_length() - 1:
            return
        if first.seconds * (first.repeats + 1) < allowed or (last and not first.repeats):
            self._repeat(first)

    def _run(self, item: Any) -> Iterator[Pair]:
        files, pairs = self._files, self._iteration(item)
        while True:
            _Files.watching = files
            try:
                pair = next(pairs)
            except StopIteration:
                break
            except NameError as error:
                if "local variable" in str(error) or "free variable" in str(error):
                    raise RunSerially(_carried(error)) from None
                raise
            finally:
                _Files.watching = None
                files.require_none_shared()
            if files.written:
                files.note_example(pair)
            yield pair

    def _run_first(self, number: int) -> Iterator[Pair]:
        item, first, began = self._items[number], _FirstIteration(number), time.monotonic()
        before = digest_of(item, Depth.BOUNDED).text
        for pair in self._run(item):
            if len(first.digests) < _EXAMPLES_COMPARED:
                first.digests.append(digest_of(pair, Depth.BOUNDED).text)
                first.seconds = time.monotonic() - began
            yield pair
        if len(first.digests) < _EXAMPLES_COMPARED:
            first.seconds = time.monotonic() - began
        if not self._changes_items and digest_of(item, Depth.BOUNDED).text != before:
            raise RunSerially(f"an iteration changes its item, {shorten(item)}")
        self._first = first

    def _repeat(self, first: _FirstIteration) -> None:
        first.repeats += 1
        item = self._items[first.number]
        try:
            digests = [
                digest_of(pair, Depth.BOUNDED).text for pair in itertools.islice(self._run(item), _EXAMPLES_COMPARED)
            ]
        except RunSerially:
            raise
        except Exception:
            digests = None
        if digests != first.digests:
            raise RunSerially(f"the iteration for {shorten(item)} gives other examples after others than on its own")

    def _compare_state(self) -> None:
        began, self._unchecked = time.monotonic(), False
        if random_state() != self._random_state:
            raise RunSerially("its iterations use the random state of `random` or `numpy.random`")
        if name := walk({"the loop": self._iteration}).first_change_since(self._state):
            raise RunSerially(f"its iterations change `{name}`")
        self._seconds_comparing += time.monotonic() - began


def random_state() -> str:
    """Return the state of the generators that the modules `random` and `numpy.random` keep."""
    return digest_of([random.getstate(), np.random.get_state()]).text


def _carried(error: NameError) -> str:
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    place = f" ({os.path.basename(trace.tb_frame.f_code.co_filename)}, line {trace.tb_lineno})" if trace else ""
    name = str(error).split("'")[1]
    return f"`{name}` is read by an iteration that has not set it{place}"


class _Files:
    """A file that iterations write and read back would be overwritten by other workers, or may carry state."""

    watching: "_Files | None" = None

    def __init__(self) -> None:
        self.written: set[str] = set()
        self._temporary: list[str] = []  # the last names that `tempfile` made, which no other iteration can have
        self._shared: str | None = None
        _listen()

    def note(self, event: str, arguments: tuple[Any, ...]) -> None:
        if isinstance(arguments[0], int):
            return
        path = os.path.abspath(os.fsdecode(arguments[0]))
        if event != "open":
            self._temporary = [*self._temporary[-20:], path]
        elif not path.startswith((*self._temporary, os.devnull)) and not os.path.isdir(path):
            access = arguments[2] & os.O_ACCMODE
            if access != os.O_RDONLY:
                self.written.add(path)
            if access != os.O_WRONLY and path in self.written and not arguments[2] & os.O_TRUNC:
                self._shared = path

    def note_example(self, value: Any) -> None:
        """The encoder will read the files that an example names."""
        if isinstance(value, dict | list | tuple):
            for member in value.values() if isinstance(value, dict) else value[:100]:
                self.note_example(member)
        elif isinstance(value, str | os.PathLike) and os.path.abspath(value) in self.written:
            self._shared = os.fspath(value)

    def require_none_shared(self) -> None:
        if self._shared:
            raise RunSerially(f"its iterations write {self._shared} and read it back")


@functools.cache
def _listen() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if _Files.watching and event in ("open", "tempfile.mkstemp", "tempfile.mkdtemp"):
            _Files.watching.note(event, arguments)

    sys.addaudithook(hook)
