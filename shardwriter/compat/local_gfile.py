"""`tf.io.gfile` for reading local files, without TensorFlow, whose import costs seconds and about 600 MiB.

Many of TFDS's builders use nothing else of it. All that is not plainly a read of a local file, and every error, goes to
the real one. If TFDS's lazy `tensorflow` takes no attributes, or its audio decoder has changed, TensorFlow is imported.
"""

import collections
import contextlib
import copy
import fnmatch
import functools
import importlib
import io
import os
import re
import sys
from collections.abc import Callable, Iterator
from types import ModuleType, SimpleNamespace
from typing import Any

_BUFFER_BYTES = 512 << 10


def put_off_tensorflow() -> None:
    from tensorflow_datasets.core.utils import lazy_imports_utils

    if "tensorflow" not in sys.modules:
        with contextlib.suppress(AttributeError, TypeError):
            vars(lazy_imports_utils.tensorflow)["io"] = _Io("tensorflow.io")
        with contextlib.suppress(AttributeError, ImportError):
            _put_off_audio_dtype()


def _put_off_audio_dtype() -> None:
    """An audio feature asks for TensorFlow's dtype as it is made and as it is saved, though only reading needs that."""
    from tensorflow_datasets.core.features import audio_feature

    decoder, tf = audio_feature._AudioDecoder, audio_feature.tf
    initialise, describe = decoder.__init__, audio_feature.Audio.to_json_content

    def initialise_without_tensorflow(self: Any, *arguments: Any, **keywords: Any) -> None:
        audio_feature.tf = SimpleNamespace(dtypes=SimpleNamespace(as_dtype=lambda dtype: dtype))
        try:
            initialise(self, *arguments, **keywords)
        finally:
            audio_feature.tf = tf

    def describe_without_tensorflow(self: Any) -> Any:
        twin = copy.copy(self)
        vars(twin)["dtype"] = self.np_dtype  # It is a cached property, and only its name is saved.
        return describe(twin)

    if {name for name in initialise.__code__.co_names if not name.startswith("_")} == {
        "tf",
        "dtypes",
        "as_dtype",
        "len",
    }:
        audio_feature.Audio.to_json_content = describe_without_tensorflow
        decoder.__init__ = initialise_without_tensorflow
        decoder._dtype = property(
            lambda self: tf.dtypes.as_dtype(vars(self)["_dtype"]), lambda self, dtype: vars(self).update(_dtype=dtype)
        )


def _real_io() -> Any:
    return importlib.import_module("tensorflow").io


class _Io(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return gfile if name == "gfile" and "tensorflow" not in sys.modules else getattr(_real_io(), name)


class _NotLocal(Exception):
    pass


def _local(path: Any) -> str:
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str) or not text or "://" in text or "\0" in text:
        raise _NotLocal
    return text


def _or_real(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        with contextlib.suppress(_NotLocal, OSError, TypeError):
            return function(*arguments, **keywords)
        return getattr(_real_io().gfile, function.__name__)(*arguments, **keywords)

    return call


@_or_real
def exists(path: Any) -> bool:
    return os.path.exists(_local(path))


@_or_real
def isdir(path: Any) -> bool:
    return os.path.isdir(_local(path))


@_or_real
def listdir(path: Any) -> list[str]:
    """Both give the file system's own order."""
    return os.listdir(_local(path))


@_or_real
def glob(pattern: Any) -> list[str]:
    """List the paths that match. Unlike Python's `glob`, this matches hidden names too."""
    text = _local(pattern)
    if not text.isascii() or text != os.path.abspath(text) or re.search(r"[\[\\?]|^//|\*\*", text):
        raise _NotLocal
    found = ["/"]
    for part in text[1:].split("/"):
        if "*" in part:
            folders = filter(os.path.isdir, found)
            found = [os.path.join(each, name) for each in folders for name in fnmatch.filter(os.listdir(each), part)]
        else:
            found = [os.path.join(each, part) for each in found]
    return found if "*" in os.path.basename(text) else list(filter(os.path.lexists if "*" in text else exists, found))


@_or_real
def walk(top: Any) -> Iterator[tuple[str, list[str], list[str]]]:
    return _walk(_local(top))


def _walk(folder: str) -> Iterator[tuple[str, list[str], list[str]]]:
    if not os.path.isdir(folder):
        return
    names: dict[bool, list[str]] = collections.defaultdict(list)
    for name in listdir(folder):
        names[os.path.isdir(os.path.join(folder, name))].append(name)
    yield folder, names[True], names[False]
    for name in names[True]:
        yield from _walk(os.path.join(folder, name))


class _LocalOrReal(type):
    def __call__(cls, name: Any, mode: str = "r") -> Any:
        with contextlib.suppress(_NotLocal, OSError):
            if mode in ("r", "rb") and os.path.isfile(_local(name)):
                return super().__call__(name, mode)
        return _real_io().gfile.GFile(name, mode)

    def __instancecheck__(cls, value: object) -> bool:
        return type(value) is cls or ("tensorflow" in sys.modules and isinstance(value, _real_io().gfile.GFile))


class GFile(metaclass=_LocalOrReal):
    """A local file.

    As TensorFlow's, it counts bytes in text mode too, drops each carriage return from a line, and reopens.
    """

    def __init__(self, name: Any, mode: str) -> None:
        self.name, self.mode, self.closed = name, mode, False
        self._opened: io.BufferedReader | None = None

    @property
    def _file(self) -> io.BufferedReader:
        if self._opened is None:
            self._opened = io.BufferedReader(io.FileIO(_local(self.name)), _BUFFER_BYTES)
        return self._opened

    def _as_real(self) -> Any:
        """Open the file with TensorFlow, for a call that fails, so that the error is TensorFlow's."""
        real = _real_io().gfile.GFile(self.name, self.mode)
        real.seek(self.tell())
        return real

    def _value(self, data: bytes) -> Any:
        return data if self.mode == "rb" else data.decode()

    def size(self) -> int:
        return os.path.getsize(self.name)

    def read(self, n: int = -1) -> Any:
        return self._value(self._file.read(n)) if n is not None and n >= -1 else self._as_real().read(n)

    def readline(self) -> Any:
        return self._value(self._file.readline().replace(b"\r", b""))

    def readlines(self) -> list[Any]:
        return list(self)

    def seek(self, offset: int, whence: int = 0) -> None:
        position = offset + {0: 0, 1: self.tell(), 2: self.size()}[whence] if whence in (0, 1, 2) else -1
        if not 0 <= position <= self.size():
            self._as_real().seek(offset, whence)
        self._file.seek(position)

    def tell(self) -> int:
        return self._file.tell()

    def seekable(self) -> bool:
        return True

    def fileno(self) -> int:
        raise io.UnsupportedOperation("A GFile has no file descriptor.")

    def write(self, file_content: Any) -> None:
        self._as_real().write(file_content)

    def flush(self) -> None:
        """Nothing is written."""

    def close(self) -> None:
        if self._opened:
            self._opened.close()
        self._opened, self.closed = None, True

    def __del__(self) -> None:
        self.close()

    def __enter__(self) -> "GFile":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __iter__(self) -> "GFile":
        return self

    def __next__(self) -> Any:
        if line := self.readline():
            return line
        raise StopIteration

    next = __next__


class _Gfile(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(_real_io().gfile, name)


gfile = _Gfile("tensorflow.io.gfile")
vars(gfile).update(GFile=GFile, exists=exists, glob=glob, isdir=isdir, listdir=listdir, walk=walk)
