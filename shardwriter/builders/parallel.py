"""`shardwriter.parallel`: a generator's own work, spread over the workers."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any


class Parallel:
    """To stock TFDS this is an ordinary iterable of (key, example) pairs. Our engine looks inside."""

    def __init__(self, fn: Callable[[Any], Iterable[tuple[Any, Any]]], items: Iterable[Any]) -> None:
        self.fn = fn
        self.items = items

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        for item in self.items:
            yield from self.fn(item)


def parallel(fn: Callable[[Any], Iterable[tuple[Any, Any]]], items: Iterable[Any]) -> Iterable[tuple[Any, Any]]:
    """Return this from `_generate_examples`. `fn(item)` yields (key, example) pairs, and may run in any worker."""
    return Parallel(fn, items)
