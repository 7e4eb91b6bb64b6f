"""Calling the user's transform, so that no mark on an example is lost and no batch holds something that is none."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, MutableMapping
from typing import Any

from shardwriter.codec.schema import child_path
from shardwriter.errors import UsageError
from shardwriter.read.examples import SUBSTITUTED, Example

PADDING = "_padding"


class _Watched(dict[str, Any]):
    """Notes whether the mark of padding is read."""

    is_read = False

    def __getitem__(self, name: str) -> Any:
        self.is_read |= name == PADDING
        return super().__getitem__(name)

    def get(self, name: str, *default: Any) -> Any:
        return self[name] if name in self else super().get(name, *default)

    def pop(self, name: str, *default: Any) -> Any:
        self.is_read |= name == PADDING
        return super().pop(name, *default)


class Transform:
    """The first example shows what the function does with the mark, and which fields it passes on as they are."""

    def __init__(self, function: Callable[[Example], Any], has_padding: bool, varying: Collection[str]) -> None:
        self._function, self._has_padding, self._varying = function, has_padding, varying
        self._is_first = True
        self.varying: set[str] = set()  # The paths in its result that hold such a field, whose shapes differ.

    def __call__(self, example: Example, marks: Collection[str]) -> Any:
        kept = {name: example[name] for name in (*marks, SUBSTITUTED) if name in example}
        result = self._first(example) if self._is_first else self._function(example)
        if result is None or inspect.isgenerator(result):
            raise UsageError(
                f"transform {'returned None' if result is None else 'yields'}, "
                "but it must return one example for each, "
                "or the ranks would fall out of step. To drop or multiply examples, make a new dataset with write."
            )
        if kept and isinstance(result, MutableMapping):
            result.update(kept)
        return result

    def _first(self, example: Example) -> Any:
        self._is_first = False
        varying = [value for path, value in values_in(example) if path in self._varying]
        watched = _Watched(example)
        result = self._function(watched if self._has_padding else example)
        found = dict(values_in(result))
        self.varying = {path for path, value in found.items() if any(value is each for each in varying)}
        is_kept = watched.is_read or isinstance(result, MutableMapping) or any(PADDING in path for path in found)
        if self._has_padding and not is_kept and result is not None and not inspect.isgenerator(result):
            raise UsageError(
                f'transform returns a {type(result).__name__} without example["{PADDING}"], so padding would count '
                "as examples. Return a dict, or put that mark in the result."
            )
        return dict(result) if result is watched else result


def values_in(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the values in an example with their paths, through dicts and tuples."""
    if not isinstance(value, Mapping | tuple):
        yield path, value
        return
    for name, each in value.items() if isinstance(value, Mapping) else enumerate(value):
        yield from values_in(each, child_path(path, str(name)))
