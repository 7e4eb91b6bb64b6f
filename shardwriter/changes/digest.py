"""The digest of a value, which also notes what the value holds: code, names of files, and what can't be digested."""

import copyreg
import enum
import functools
import gc
import io
import itertools
import logging
import marshal
import os
import pickle
import random
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import BuiltinFunctionType, CodeType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any

import numpy as np
import xxhash

from shardwriter import native

SCALARS = frozenset({int, float, complex, str, bytes, bool, type(None)})
MAX_WATCHED_MEMBERS = 2000  # Of a longer container only this many are looked at, so a fork's pages stay shared.
_MAX_BYTES = 8 << 20
_MAX_OBJECTS = 200_000
_ARRAY_DISCOUNT = 64  # An array is hashed where it lies, so its bytes count for this much less.
_MAX_PATH_LENGTH = 4096
_CONTAINERS = (dict, list, tuple, set, frozenset)
_NUMBERS = frozenset([int, float])
_STATELESS = (logging.Logger, type(threading.Lock()), type(threading.RLock()))
_FRAMEWORK = ("tensorflow_datasets.core.", "etils.epy.", "shardwriter.download.")
_FRAMEWORK_VALUES = tuple(
    f"tensorflow_datasets.core.{name}"
    for name in ("splits", "utils.version", "features", "deprecated", "dataset_builder")
)


class Depth(enum.Enum):
    WHOLE = enum.auto()  # Equal in every process, however large the value.
    BOUNDED = enum.auto()  # The same, but it gives up on a large value.
    # Only to tell whether the value changes within this process. It runs none of the value's own code.
    WATCH = enum.auto()
    SEARCH = enum.auto()  # As WATCH, but only to find the objects that the value holds. Plain data may be left out.

    @property
    def is_watch(self) -> bool:
        return self in (Depth.WATCH, Depth.SEARCH)


@dataclass
class Digest:
    text: str = ""
    too_large: bool = False  # Only a part of the value is in `text`.
    # What the value holds:
    linked: list[Any] = field(default_factory=list)  # functions, classes, modules and builders: see `walk`
    opaque: list[Any] = field(default_factory=list)  # objects whose content is not in `text`
    moving: list[Any] = field(default_factory=list)  # files, iterators and random generators
    names: list[str | os.PathLike[str]] = field(default_factory=list)  # what may be the name of a file


def digest_bytes(data: bytes | bytearray | memoryview) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def digest_of(value: Any, depth: Depth = Depth.WHOLE) -> Digest:
    return Digester(depth).digest(value)


def digest_values(*values: object) -> str:
    """Return a digest of plain values, which hold no code or file to follow."""
    return digest_of(values).text


def is_builder(kind: type) -> bool:
    return any(base.__name__ == "DatasetBuilder" and is_framework_type(base) for base in kind.__mro__)


def is_framework_type(kind: type) -> bool:
    """Whether its instances are the machinery of TFDS, such as the download manager, and not a builder's data."""
    return str(kind.__module__).startswith(_FRAMEWORK)


def is_path_type(kind: type) -> bool:
    """Whether values of this type are paths.

    False for a download that is put off, since asking for its path would fetch it.
    """
    return issubclass(kind, os.PathLike) and not is_framework_type(kind)


def is_random_generator(kind: type) -> bool:
    if issubclass(kind, random.Random | np.random.RandomState | np.random.BitGenerator | np.random.SeedSequence):
        return True
    return kind.__name__ == "Generator" and kind.__module__.startswith(("numpy.", "torch.", "tensorflow."))


class _TooLarge(Exception):
    pass


class Digester(pickle.Pickler):
    """Hashes a value's pickle. Making one takes longer than a small digest, so keep it for many values."""

    def __init__(self, depth: Depth, *, fetches_downloads: bool = False) -> None:
        self._depth = depth
        self._is_watch = depth.is_watch
        self._skips_plain_data = depth is Depth.SEARCH and native.is_available
        self._fetches_downloads = fetches_downloads
        self._hash = xxhash.xxh3_128()
        super().__init__(self, 5)
        self.fast = True  # No memo, whose content would depend on which equal objects are also identical.

    def digest(self, value: Any) -> Digest:
        found = self._found = Digest()
        self._hash.reset()
        self._objects: dict[int, tuple[int, Any]] = {}
        is_whole = self._depth is Depth.WHOLE
        self._bytes_left = sys.maxsize if is_whole else _MAX_BYTES
        self._objects_left = sys.maxsize if is_whole else _MAX_OBJECTS
        try:
            self.dump(value)
        except _TooLarge:
            found.too_large = True
        except Exception:  # Such as a list that holds itself.
            found.opaque.append(value)
        found.text = self._hash.hexdigest()
        return found

    def write(self, data: Any) -> None:
        is_array = isinstance(data, pickle.PickleBuffer)
        view = data.raw() if is_array else memoryview(data)
        self._bytes_left -= len(view) // _ARRAY_DISCOUNT if is_array else len(view)
        if self._bytes_left < 0:
            raise _TooLarge
        self._hash.update(view)

    def persistent_id(self, value: Any) -> Any:
        """Pickle calls this for every object, and stores the result in the object's place, unless that is None."""
        self._objects_left -= 1
        if self._objects_left < 0:
            raise _TooLarge
        kind = type(value)
        may_skip = self._skips_plain_data and kind in (dict, list)
        if may_skip and (count := native.core.count_plain_values(value, MAX_WATCHED_MEMBERS, self._objects_left)):
            self._objects_left -= count - 1
            self._found.too_large |= self._objects_left < 0
            return b"plain data"
        if kind is str:
            if len(value) < _MAX_PATH_LENGTH:
                self._found.names.append(value)
        elif kind is list and 8 < len(value) <= MAX_WATCHED_MEMBERS and _NUMBERS.issuperset(map(type, value)):
            self._objects_left -= len(value)
            return marshal.dumps(value, 2)  # Spares a call for each. This version notes no sharing of objects.
        elif self._is_watch:
            if issubclass(kind, _CONTAINERS) and len(value) > MAX_WATCHED_MEMBERS:
                self._found.too_large = True
                members = value.items() if issubclass(kind, dict) else value
                return len(value), list(itertools.islice(members, MAX_WATCHED_MEMBERS))
            if kind is dict and "__builtins__" in value:
                return b"the globals of a module"
        elif kind is set or kind is frozenset:  # Its order differs from process to process.
            return sorted(value, key=lambda each: repr(each) if type(each) in SCALARS else digest_of(each).text)
        return None

    def reducer_override(self, value: Any) -> Any:
        """Pickle calls this for all but its built-in types."""
        if value is tuple:
            return NotImplemented
        return tuple, (self._parts_of(value),)

    def _parts_of(self, value: Any) -> tuple[Any, ...]:
        kind = type(value)  # Not isinstance, which would load a lazy module.
        if is_path_type(kind) or (self._fetches_downloads and issubclass(kind, os.PathLike)):
            self._found.names.append(value)
            return b"path", os.fsencode(value)
        if issubclass(kind, FunctionType | type | ModuleType) or is_builder(kind):
            self._found.linked.append(value)
            return _code_of(value)
        if kind is CodeType:
            return value.co_code, _label(value.co_names), _label(value.co_varnames), value.co_consts
        is_data = not self._is_watch and str(kind.__module__).startswith(_FRAMEWORK_VALUES)
        if issubclass(kind, _STATELESS) or (is_framework_type(kind) and not is_data):
            return (_label(kind.__name__),)
        if id(value) in self._objects:  # It may refer to itself.
            return (self._objects[id(value)][0],)
        self._objects[id(value)] = len(self._objects), value
        if issubclass(kind, io.IOBase | Iterator) or is_random_generator(kind):
            self._found.moving.append(value)
        return self._parts_of_callable(value) or (
            self._watched_parts(value) if self._is_watch else self._pickled_parts(value)
        )

    def _parts_of_callable(self, value: Any) -> tuple[Any, ...]:
        kind = type(value)
        if kind is MethodType:
            return value.__func__, value.__self__
        if kind is BuiltinFunctionType:
            return _label(value.__qualname__), value.__self__
        if kind in (staticmethod, classmethod):
            return (value.__func__,)
        if issubclass(kind, property):
            return (value.fget,)
        if kind is functools.cached_property:
            return (value.func,)
        if is_function_cache(kind):
            if value.cache_info().currsize:
                self._found.opaque.append(value)
            # What a cache holds is watched in variables of its own.
            self._found.linked.append(value)
            return (value.__wrapped__,)
        return ()

    def _pickled_parts(self, value: Any) -> tuple[Any, ...]:
        kind = type(value)
        if issubclass(kind, np.memmap) and value.filename:  # It may be larger than memory, and its file tells all.
            return os.fspath(value.filename), value.offset, value.shape, value.strides, value[(0,) * value.ndim]
        try:
            if not _is_unseeded(value):
                reducer = copyreg.dispatch_table.get(kind)
                reduced = reducer(value) if reducer else value.__reduce_ex__(5)
                if isinstance(reduced, str):
                    return (_label(reduced),)
                return tuple(list(part) if isinstance(part, Iterator) else part for part in reduced)
        except Exception:
            pass
        self._found.opaque.append(value)
        return (_label(kind.__name__),)

    def _watched_parts(self, value: Any) -> tuple[Any, ...]:
        kind = type(value)
        if kind is np.random.Generator:
            return value.bit_generator, getattr(value.bit_generator, "seed_seq", None)
        if is_random_generator(kind) or issubclass(kind, io.IOBase):  # Each worker gets its own numbers and position.
            return (id(value),)
        if kind is np.ndarray or issubclass(kind, np.generic):
            return (id(value),) if value.dtype.hasobject else (value.shape, _bytes_of(value, self._found))
        if kind is itertools.count:
            return (repr(value),)
        if kind is GeneratorType:
            return (value.gi_frame.f_lasti, *value.gi_frame.f_locals.values()) if value.gi_frame else ()
        if kind.__dictoffset__ and not issubclass(kind, _CONTAINERS):
            self._found.linked.append(value)
            return (id(value),)
        is_sized_iterator = kind.__module__ == "builtins" and hasattr(kind, "__length_hint__")
        return value.__length_hint__() if is_sized_iterator else None, gc.get_referents(value)


def is_function_cache(kind: type) -> bool:
    return kind.__name__ == "_lru_cache_wrapper"


def _label(name: object) -> bytes:
    """Encode a name as bytes, so that it is not taken for the name of a file."""
    return ascii(name).encode()


def _code_of(value: Any) -> tuple[Any, ...]:
    kind = type(value)
    if kind is FunctionType:
        return _label(value.__code__.co_name), value.__code__
    if issubclass(kind, ModuleType):
        return (_label(vars(value).get("__name__")),)
    return (_label(value.__qualname__ if issubclass(kind, type) else kind.__qualname__),)


def _bytes_of(array: Any, found: Digest) -> Any:
    if array.nbytes > _MAX_BYTES:
        found.too_large = True
        return None
    return array.tobytes()


def _is_unseeded(value: Any) -> bool:
    """Whether it is a random generator whose state may differ in every run. Python's own does not keep its seed."""
    bits = value.bit_generator if isinstance(value, np.random.Generator) else getattr(value, "_bit_generator", None)
    entropy = getattr(getattr(bits, "seed_seq", None), "entropy", None)
    return isinstance(value, random.Random) or (isinstance(entropy, int) and entropy.bit_length() > 96)
