"""The plain data that a call can reach, as it was at one moment, so that the call can be made later."""

import contextlib
import enum
import os
import re
from collections.abc import Iterator, Mapping
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from shardwriter.changes.digest import is_framework_type, is_path_type
from shardwriter.changes.files import file_state
from shardwriter.changes.walk import Place, walk
from shardwriter.compat.tfds_builders import DatasetBuilder

_MAX_OBJECTS = 100_000  # More than this is in memory already, so putting off the call would save little.
_CONTAINERS: tuple[type, ...] = (list, dict, set)
_UNCHANGING = (str, bytes, int, float, type(None), range, enum.Enum, os.PathLike, re.Pattern, np.generic, np.dtype)
# What these can reach is in variables of their own.
_CODE = (type, ModuleType, FunctionType, staticmethod, classmethod, property, DatasetBuilder)


class _Slot:
    """A container, or a variable, and what it held."""

    def __init__(self, target: Any) -> None:
        self._target = target
        self.then = self.get()

    def get(self) -> Any:
        return self._target.get() if isinstance(self._target, Place) else self._target.copy()

    def put(self, value: Any) -> None:
        if isinstance(self._target, Place):
            self._target.put(value)
        else:
            self._target.clear()
            self._target.extend(value) if isinstance(value, list) else self._target.update(value)

    def has_changed(self) -> bool:
        if isinstance(self._target, Place):
            return self.get() is not self.then
        return list(map(id, _members(self._target))) != list(map(id, _members(self.then)))


def _members(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


class Snapshot:
    def __init__(self, slots: list[_Slot], paths: list[Any]) -> None:
        self._slots = slots
        self._files = {path: file_state(path) for path in paths if os.path.isfile(path)}

    @classmethod
    def take(cls, roots: Mapping[str, Any]) -> "Snapshot | None":
        """Copy the state that `roots` reach. Return None if that is anything but plain data."""
        state = walk(roots)
        slots, paths, met = [_Slot(each.place) for each in state.variables.values() if each.place], [], set[int]()
        waiting = state.values
        while waiting and len(met) + len(waiting) < _MAX_OBJECTS:
            value = waiting.pop()
            kind = type(value)
            if id(value) in met:
                continue
            met.add(id(value))
            if kind in _CONTAINERS or issubclass(kind, tuple | frozenset):
                slots += [_Slot(value)] if kind in _CONTAINERS else []
                waiting += _members(value)
            elif kind in (MethodType, BuiltinFunctionType):
                waiting.append(value.__self__)
            elif kind is str or is_path_type(kind):
                paths.append(os.fspath(value))
            elif not (issubclass(kind, _UNCHANGING + _CODE) or is_framework_type(kind) or _is_tool(kind)):
                return None
        return None if waiting else cls(slots, [path for path in paths if os.sep in path and "://" not in path])

    def stop_following(self) -> None:
        """Changes after this are not undone."""
        self._slots = [slot for slot in self._slots if slot.has_changed()]
        self._files = {path: stamp for path, stamp in self._files.items() if stamp != file_state(path)}

    def changed_file(self) -> str | None:
        return next((path for path, stamp in self._files.items() if stamp != file_state(path)), None)

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            for slot in filter(_Slot.has_changed, self._slots):
                undo.callback(slot.put, slot.get())
                slot.put(slot.then)
            yield


def _is_tool(kind: type) -> bool:
    return kind.__name__ in ("Logger", "RootLogger", "Version", "_lru_cache_wrapper", "cached_property")
