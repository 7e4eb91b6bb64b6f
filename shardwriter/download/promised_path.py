"""A stand-in for the path of a file that has not been fetched. Any use of it fetches the file."""

import functools
import os
from collections.abc import Callable
from typing import Any

from etils import epath

_PATH_CLASS = type(epath.Path("."))


@functools.total_ordering
class PromisedPath:
    """The path of a download that is put off.

    It holds no path text of its own, so nothing can look for the file without our knowing.

    A subclass of Path would not do: pathlib reads the parts of those directly. Nor would a library's general proxy,
    which passes for an iterable and a callable, and fetches at any `isinstance`. With `lazy_join`, `path / name` gives
    another promise instead of counting as a use.
    """

    def __init__(self, fetch: Callable[[], Any], lazy_join: bool) -> None:
        self.fetched = functools.cache(fetch)
        self._lazy_join = lazy_join

    def then(self, step: Callable[[Any], Any]) -> "PromisedPath":
        return PromisedPath(lambda: step(self.fetched()), self._lazy_join)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """A builder that asks isinstance() must take the branch that it takes under TFDS."""
        return _PATH_CLASS

    def __getattr__(self, name: str) -> Any:
        if not hasattr(_PATH_CLASS, name):
            raise AttributeError(name)
        return getattr(self.fetched(), name)

    def __truediv__(self, name: str | os.PathLike[str]) -> Any:
        return self.then(lambda path: path / name) if self._lazy_join else self.fetched() / name

    def __rtruediv__(self, folder: str | os.PathLike[str]) -> Any:
        return folder / self.fetched()

    def __fspath__(self) -> str:
        return str(self.fetched())

    __str__ = __fspath__

    def __repr__(self) -> str:
        return "<a file that is fetched on first use>"

    def __eq__(self, other: object) -> bool:
        return bool(self.fetched() == other)

    def __lt__(self, other: object) -> bool:
        return bool(self.fetched() < other)

    def __hash__(self) -> int:
        return hash(self.fetched())

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return _PATH_CLASS, (os.fspath(self),)
