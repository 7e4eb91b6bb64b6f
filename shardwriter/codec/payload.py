"""The bytes in which a batch travels: big values, then marshalled rows, then where the rows start.

The first row points to the records that were encoded as they were yielded, and each other example has a row of its own.
Such a row holds cells, which are made of built-in types only. A big value's cell points into the payload, and the
cell of a file that is read later holds a reference to it.
"""

import io
import marshal
import os
import stat
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwriter.codec.columns import MAX_RECORD_BYTES, TOO_BIG, Buffer
from shardwriter.codec.faults import Refusal, is_transient
from shardwriter.format.frames import Bytes
from shardwriter.format.references import SMALLEST_REFERENCE, FileRange, Spliced, StaleReference, stamp_of
from shardwriter.runtime.shared_memory import SharedBuffers

# Later versions note which objects are shared or interned, so equal values could give different bytes.
_MARSHAL_VERSION = 2
INLINE_BYTES = 4096

_LONG_TEXT = 1 << 16
_ROWS_START = struct.Struct("<Q")
_LIST_HEAD = struct.Struct("<ci")  # How marshal opens a list; the items follow.
# A file's times come from a clock that lags by a tick, or are cut to as much as two seconds.
_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000


Span = tuple[int, int]
FileCell = tuple[str, int, int, int]  # The fields of a FileRange.
Blob = bytes | Span | FileCell


class FilePolicy:
    """Decides which yielded files may be read later, by a worker or by the sort. The others are read at once.

    A file that changed after `started_ns` (by `time.time_ns`; None means now) may be one that the builder will
    overwrite or delete. So may any file, if the builder has done that to those of its first example.
    """

    def __init__(self, references: bool, started_ns: int | None) -> None:
        self.references = references
        # The builder may have yielded the first example, and written its files, before `started_ns` was taken.
        self.in_first_example = True
        self._started_ns = time.time_ns() if started_ns is None else started_ns
        self._first_files: list[FileRange] = []

    def may_wait(self, file: FileRange, changed_ns: int) -> bool:
        tick = _TICK_NS if changed_ns % 1_000_000_000 else _COARSE_TICK_NS
        if not self.references or changed_ns + tick >= self._started_ns:
            return False
        if self.in_first_example:
            self._first_files.append(file)
            return False
        try:
            while self._first_files:
                self._first_files.pop().check()
        except StaleReference:
            self.references = False
        return self.references


class PayloadWriter:
    """Gathers a batch's large values in one buffer.

    `shared` is for a batch that a worker will encode. Where this process does, putting work off gains nothing.
    """

    def __init__(self, files: FilePolicy, shared: SharedBuffers | None = None) -> None:
        self.files = files
        self.for_worker = shared is not None
        self.may_be_large = False  # Set while taking an example whose size the features do not bound.
        self.size = 0  # Of the big values.
        self.weight = 0  # That, and the bytes that the encoder will read or make beyond the payload's own.
        self._buffer = shared.lend() if shared else io.BytesIO()

    def put(self, data: bytes) -> Blob:
        return data if len(data) <= INLINE_BYTES else self._append(data)

    def put_long_texts(self, cell: Any) -> Any:
        """The cell with a blob for each very long str, which would be copied several times as part of a row."""
        if type(cell) in (tuple, list):
            return type(cell)(map(self.put_long_texts, cell))
        if type(cell) is not str or len(cell) < _LONG_TEXT:
            return cell
        start = self.size
        try:
            for at in range(0, len(cell), _LONG_TEXT):
                self._append(cell[at : at + _LONG_TEXT].encode())
        except UnicodeEncodeError:  # The field says what is wrong with it.
            self.drop_from(start)
            return cell
        return start, self.size

    def put_array(self, array: NDArray[Any]) -> Blob:
        if array.nbytes <= INLINE_BYTES:
            return array.tobytes()
        return self._append(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)

    def put_file(self, name: str | os.PathLike[str] | FileRange, *, growth: int = 1) -> Blob:
        """Add a file, or a reference to it.

        `growth` is about how many bytes of record each byte of the file becomes.
        """
        if isinstance(name, FileRange):
            sys.audit("shardwriter.read", name.path)
            _check_size(name.size, growth)
            return self._put_range(name, growth) if self.files.references else self.put_grown(name.read(), growth)
        path = os.fspath(name)
        if "://" in path:
            from etils import epath

            sys.audit("shardwriter.read", path)
            return self.put_grown(epath.Path(path).read_bytes(), growth)
        with _reading(path):
            path = str(path) if os.path.isabs(path) else os.path.join(os.getcwd(), path)
            sys.audit("shardwriter.read", path)
            status = os.lstat(path)
            if stat.S_ISLNK(status.st_mode):  # The builder may point the link elsewhere later.
                path = os.path.realpath(path)
                status = os.stat(path)
            _check_size(status.st_size, growth)
            worth_waiting = self.for_worker or (growth == 1 and status.st_size >= SMALLEST_REFERENCE)
            if stat.S_ISREG(status.st_mode) and worth_waiting:
                file = FileRange(path, 0, status.st_size, stamp_of(status))
                # Reading /sys gives fewer bytes than its files claim, and they take no blocks.
                if status.st_blocks and self.files.may_wait(file, status.st_ctime_ns):
                    return self._put_range(file, growth)
            with open(path, "rb", buffering=0) as opened:
                return self.put_grown(opened.read(), growth)

    def _put_range(self, file: FileRange, growth: int) -> FileCell:
        self.weight += file.size * growth
        self.may_be_large = True
        return str(file.path), int(file.offset), int(file.size), int(file.stamp)

    def put_grown(self, data: bytes, growth: int) -> Blob:
        self.weight += len(data) * (growth - 1)
        return self.put(data)

    def drop_from(self, size: int) -> None:
        """Forgets the big values put since `self.size` was `size`."""
        self._buffer.seek(size)
        self._buffer.truncate()
        self.weight -= self.size - size
        self.size = size

    def finish(self, groups: list[Buffer], count: int) -> Buffer:
        """Return the whole payload. `groups` are from `marshal_items`, and hold `count` rows in all."""
        self._buffer.write(_LIST_HEAD.pack(b"[", count))
        for group in groups:
            self._buffer.write(group)
        self._buffer.write(_ROWS_START.pack(self.size))
        return self._buffer.getvalue()  # Hands the buffer over without a copy.

    def _append(self, data: Buffer) -> Span:
        start = self.size
        written = self._buffer.write(data)
        self.size += written
        self.weight += written
        self.may_be_large = True
        return start, self.size


class PayloadReader:
    def __init__(self, payload: Bytes, *, references: bool) -> None:
        self._references = references
        self._view = memoryview(payload)

    def rows(self) -> list[Any]:
        (start,) = _ROWS_START.unpack(self._view[-_ROWS_START.size :])
        rows: list[Any] = marshal.loads(self._view[start : -_ROWS_START.size])
        return rows

    def read(self, blob: Any) -> Buffer:
        if type(blob) is not tuple:
            data: Buffer = blob
            return data
        if type(blob[0]) is int:
            return self._view[blob[0] : blob[1]]
        if not os.access(blob[0], os.R_OK):
            _refuse_unreadable(FileRange(*blob))
        return FileRange(*blob).read()

    def refer(self, blob: Any) -> Buffer | Spliced:
        """Return bytes that are to be stored as they are. A large file is left where it is, for the sort to copy."""
        if names_file(blob) and blob[2] >= SMALLEST_REFERENCE and self._references and os.access(blob[0], os.R_OK):
            return Spliced([FileRange(*blob)])
        return self.read(blob)


def marshal_items(rows: list[Any]) -> memoryview:
    return memoryview(marshal.dumps(rows, _MARSHAL_VERSION))[_LIST_HEAD.size :]


def names_file(blob: Any) -> bool:
    return type(blob) is tuple and type(blob[0]) is str


@contextmanager
def unchanged(cell: FileCell) -> Iterator[str]:
    """Gives the path of a file that was left for the worker, and afterwards checks that it is still that file."""
    if not os.access(cell[0], os.R_OK):
        _refuse_unreadable(FileRange(*cell))
    try:
        yield cell[0]
    finally:
        FileRange(*cell).check()


def _check_size(size: int, growth: int) -> None:
    if size > MAX_RECORD_BYTES and growth == 1:
        raise Refusal(TOO_BIG)


def _refuse_unreadable(file: FileRange) -> None:
    """A file that was unreadable when it was yielded makes a bad example. One that has changed since is stale."""
    with suppress(FileNotFoundError, NotADirectoryError):
        if stamp_of(os.stat(file.path)) == file.stamp:
            with _reading(file.path), open(file.path, "rb"):
                pass


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if is_transient(error):
            raise
        name = path if len(path) <= 300 else f"{path[:60]}..."
        raise Refusal(f"Can't read {name}: {error.strerror}. Yield the path of a readable file.") from None
