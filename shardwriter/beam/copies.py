"""Copies of a step's function and arguments, made by pickling as on Beam's runners, but without the bulk.

Objects go through `__getstate__` and `__setstate__`, and closures get cells of their own. Large data is not copied,
so that forked workers go on sharing its memory. Nor is anything that cannot be pickled.
"""

import copyreg
import io
import pickle
import random
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from shardwriter.compat.tfds_builders import DatasetBuilder

_MAX_ITEMS, _MAX_ITEMS_IN_ALL = 10_000, 30_000
_MAX_BYTES = 1 << 20
_CONTAINERS = (dict, list, set, tuple)
# The engine watches random generators for use in several workers, and would not see a copy being used.
_NEVER_COPIED = (
    type,
    ModuleType,
    CodeType,
    str,
    bytes,
    DatasetBuilder,
    random.Random,
    np.random.Generator,
    np.random.RandomState,
)
_NEVER_COPIED_PACKAGES = ("tensorflow_datasets.core.", "etils.", "shardwriter.download.")


def copy_by_pickling(value: Any, *, copy_large: bool = False) -> Any:
    """Copy a value as a worker would get it.

    With `copy_large`, a large container is copied one level deep, where otherwise it is shared.
    """
    stream = io.BytesIO()
    pickler = _Pickler(stream, copy_large)
    pickler.dump(value)
    stream.seek(0)
    return _Unpickler(stream, pickler.shared).load()


class _Shared:
    def __init__(self, value: Any) -> None:
        self.value = value


class _Pickler(pickle.Pickler):
    def __init__(self, stream: io.BytesIO, copy_large: bool) -> None:
        super().__init__(stream, 4)  # Protocol 5 would give read-only buffers to some objects.
        self.shared: list[Any] = []
        self._copy_large = copy_large
        self._room = _MAX_ITEMS_IN_ALL
        self._large: dict[int, tuple[Any, int]] = {}

    def _share(self, value: Any) -> int:
        self.shared.append(value)
        return len(self.shared) - 1

    def _share_large(self, container: Any) -> int:
        if id(container) not in self._large:
            copies = self._copy_large and hasattr(container, "copy")
            self._large[id(container)] = container, self._share(container.copy() if copies else container)
        return self._large[id(container)][1]

    def persistent_id(self, value: Any) -> int | None:
        kind = type(value)  # Not isinstance, which would load a lazy module.
        if kind is _Shared:
            return self._share(value.value)
        if issubclass(kind, _NEVER_COPIED) or kind is object or str(kind.__module__).startswith(_NEVER_COPIED_PACKAGES):
            return self._share(value)
        # Pickle shares these by name. A builder's file may not be importable, so they are shared directly.
        if kind is FunctionType and not value.__closure__ and "<" not in value.__qualname__:
            return self._share(value)
        if issubclass(kind, _CONTAINERS):
            if len(value) > _MAX_ITEMS or (self._room < 0 and kind is not tuple):  # Pickle makes tuples of its own.
                return self._share_large(value)
            self._room -= len(value)
        elif hasattr(kind, "nbytes") and isinstance(size := getattr(value, "nbytes", 0), int) and size > _MAX_BYTES:
            return self._share(value)
        return None

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is FunctionType:
            return _function, (_Shared(value), value.__closure__, value.__defaults__, value.__kwdefaults__)
        if kind is MethodType:
            return MethodType, (value.__func__, value.__self__)
        if kind is CellType and value != CellType():
            return CellType, (), (value.cell_contents,), None, None, _fill_cell
        # A copy with a finalizer would close a file that it shares with the original.
        if hasattr(kind, "__del__") and not hasattr(kind, "__setstate__"):
            return _same, (_Shared(value),)
        try:
            reducer = copyreg.dispatch_table.get(kind)
            reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:
            reduced = None
        return reduced if isinstance(reduced, tuple) else (_same, (_Shared(value),))


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO, shared: list[Any]) -> None:
        super().__init__(stream)
        self._shared = shared

    def persistent_load(self, number: int) -> Any:
        return self._shared[number]


def _same(value: Any) -> Any:
    return value


def _fill_cell(cell: CellType, state: tuple[Any]) -> None:
    (cell.cell_contents,) = state


def _function(original: FunctionType, closure: Any, defaults: Any, keyword_defaults: Any) -> FunctionType:
    function = FunctionType(original.__code__, original.__globals__, original.__name__, defaults, closure)
    function.__kwdefaults__, function.__qualname__ = keyword_defaults, original.__qualname__
    function.__annotations__ = original.__annotations__
    vars(function).update(vars(original))
    return function
