"""State that one input leaves for the next, such as a count or a set of ids seen. Each worker has its own copy of it.

Most changes to a variable plainly carry something on. The rest look like a cache: a variable that is filled once, or
a dict that only gains entries. Whether those only save time is for a trial to show: see `engine.cache_trial`.
"""

import itertools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shardwriter.changes.digest import MAX_WATCHED_MEMBERS, SCALARS, Depth, Digester, digest_of, is_random_generator
from shardwriter.changes.walk import State, Variable, walk

_MAX_POLLED = 64
_MAX_WRITERS = 4
_PLAIN = (*SCALARS, tuple)


@dataclass
class StateReport:
    """What one job did to the variables that the user's function can reach."""

    carried: str | None = None  # a variable that later inputs would read
    caches: list[str] = field(default_factory=list)  # the user's variables that were filled as a cache would be
    unwatched: str | None = None  # a variable that is too large to watch, or whose changes are a library's
    writers: list[int] = field(default_factory=list)  # tasks that were seen to change something
    entries: dict[str, bytes] = field(default_factory=dict)  # by cache: digests of each new key and its value


class TaskState:
    def __init__(self, roots: dict[str, Any]) -> None:
        self._roots = roots
        self._writers: list[int] = []
        self._remember(walk(roots, Depth.WATCH))

    def _remember(self, state: State) -> None:
        self._state = state
        own = {key: each for key, each in state.variables.items() if not each.in_library}
        self._was_empty = {key for key, each in own.items() if _is_empty(each.value)}
        self._dicts = {
            key: (len(each.value), _first_entries(each.value)) for key, each in own.items() if _is_dict(each)
        }
        sized = [each.value for each in own.values() if isinstance(each.value, dict | list | set)]
        self._sized = sized[:_MAX_POLLED]
        self._unset = [
            each.place for each in own.values() if each.place and (each.value is None or each.value is False)
        ]
        self.is_polled = bool(self._sized or self._unset)
        self._outline = self._read_outline()

    def _read_outline(self) -> list[int]:
        return [*map(len, self._sized), *(id(place.get()) for place in self._unset[:_MAX_POLLED])]

    def poll(self, task: int) -> None:
        """A quick look after a task, to learn which inputs are worth trying again."""
        if (outline := self._read_outline()) != self._outline:
            self._outline = outline
            self._writers.append(task)
            self.is_polled = len(self._writers) < _MAX_WRITERS

    def report(self) -> StateReport:
        """What has changed since the last call."""
        state, report = walk(self._roots, Depth.WATCH), StateReport(writers=self._writers)
        for now in state.variables.values():
            if not now.in_library and (now.digest.too_large or _holds_file_or_iterator(now)):
                report.unwatched = now.name
        for then, now in state.changed_since(self._state):
            if now.in_library:
                report.unwatched = now.name
                if now.place is None:  # A function's cache.
                    report.caches.append(now.name)
            elif self._is_filled_like_a_cache(then, now, report):
                report.caches.append(now.name)
            else:
                report.carried = report.carried or now.name
        self._writers = []
        self._remember(state)
        return report

    def _is_filled_like_a_cache(self, then: Variable | None, now: Variable, report: StateReport) -> bool:
        if then is None or now.key not in self._dicts or now.value is not then.value:
            return (then is None or now.key in self._was_empty) and type(now.value) not in (int, float)
        count, entries = self._dicts[now.key]
        if any(entries.get(name, digest) != digest for name, digest in _first_entries(now.value).items()):
            return False
        added = list(itertools.islice(reversed(now.value.items()), max(len(now.value) - count, 0)))
        if len(added) > 1 and all(value is None or value is True for _, value in added):  # It serves as a set.
            return False
        digester = Digester(Depth.BOUNDED)
        plain = (
            part for entry in added if type(entry[1]) in _PLAIN or hasattr(entry[1], "__fspath__") for part in entry
        )
        report.entries[now.name] = b"".join(bytes.fromhex(digester.digest(part).text[:16]) for part in plain)
        return True


def has_conflict(entries: bytes) -> bool:
    """Whether two workers gave one key of a dict different values. A cache's value follows from its key."""
    distinct = np.unique(np.frombuffer(entries, "<u8").reshape(-1, 2), axis=0)
    return bool((distinct[1:, 0] == distinct[:-1, 0]).any())


def _is_dict(variable: Variable) -> bool:
    return issubclass(type(variable.value), dict)


def _is_empty(value: object) -> bool:
    return value is None or value is False or (type(value) in (list, set, dict, tuple) and not value)


def _first_entries(mapping: dict[Any, Any]) -> dict[Any, object]:
    entries = itertools.islice(mapping.items(), MAX_WATCHED_MEMBERS)
    return {
        key: repr(value) if type(value) in (int, float) else digest_of(value, Depth.WATCH).text
        for key, value in entries
    }


def _holds_file_or_iterator(variable: Variable) -> bool:
    return any(not is_random_generator(type(each)) for each in variable.digest.moving)
