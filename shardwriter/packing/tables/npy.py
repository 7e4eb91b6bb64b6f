"""NumPy's .npy and .npz files. They are read a batch at a time, and never unpickled."""

import contextlib
import math
import os
import shutil
import tempfile
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from shardwriter.codec.faults import shown
from shardwriter.engine.faults import is_fault_of_input
from shardwriter.errors import BuildError
from shardwriter.packing.tables.batch import BATCH_BYTES, Batch, Row
from shardwriter.packing.tables.reader import RowReader, open_seekable
from shardwriter.writing.values import files
from shardwriter.writing.values.suffixes import suffix_of

_MAX_ROWS = 8192  # Each row of a batch is a Python object.
_DAMAGE = ValueError, EOFError, OSError, NotImplementedError, zipfile.BadZipFile, zlib.error, tokenize.TokenError


class _Array:
    """One array of a file, from which rows are read in order. Raises ValueError."""

    def __init__(self, file: IO[bytes], stack: contextlib.ExitStack, reader: RowReader) -> None:
        is_short = npy_format.read_magic(file) == (1, 0)
        read_header = npy_format.read_array_header_1_0 if is_short else npy_format.read_array_header_2_0
        self.shape, self._is_by_column, self.dtype = read_header(file)
        if self.dtype.hasobject:
            raise ValueError(
                "it holds pickled Python objects. Save arrays of numbers or text, or use shardwriter.write"
            )
        self._file, self._done = file, 0
        self.row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        if self._is_by_column:  # A row's values then lie all over the file, in which a zip archive can't seek quickly.
            self._file = stack.enter_context(tempfile.TemporaryFile(dir=reader.scratch))  # noqa: SIM115
            shutil.copyfileobj(file, self._file)
            self._file.flush()

    def read(self, count: int) -> NDArray[Any]:
        size, total = self.dtype.itemsize, (self.shape or (1,))[0]
        if self._is_by_column:
            starts = range(self._done * size, total * self.row_bytes, total * size or 1)
            data = b"".join(os.pread(self._file.fileno(), count * size, start) for start in starts)
        else:
            data = self._file.read(count * self.row_bytes)
        if len(data) < count * self.row_bytes:
            raise ValueError("it ends too soon. Save or fetch it again")
        self._done += count
        order: Any = "F" if self._is_by_column else "C"
        return np.ndarray((count, *self.shape[1:]), self.dtype, data, order=order)

    def require_end(self) -> None:
        """Reading on also makes a zip archive compare its checksum."""
        is_longer = self._is_by_column and self._file.tell() > (self.shape or (1,))[0] * self.row_bytes
        if is_longer or self._file.read(1):
            raise ValueError("more follows the array, as if several were saved into one file. Save each on its own")


def _values(array: NDArray[Any]) -> list[Any]:
    """One for each row, of types that have a feature."""
    if names := array.dtype.names:
        return _rows({name: _values(array[name]) for name in names})
    if array.dtype.kind in "Mm":
        plain = array.astype(str if array.dtype.kind == "M" else np.int64)
        return list(np.where(np.isnat(array), None, plain.astype(object)).tolist())  # type: ignore[call-overload]
    if array.dtype.kind in "US":
        return list(array.tolist())
    if array.dtype.kind == "V" or array.dtype.char in "gG":
        raise ValueError(f"no feature holds its type, {array.dtype}. Convert it with astype")
    return list(np.ascontiguousarray(array, array.dtype.newbyteorder("=")))


def _rows(columns: dict[str, list[Any]]) -> list[Row]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


class ArrayRows(RowReader):
    """The first axis counts the rows."""

    name = "NumPy arrays"
    line_word = "row"
    remedy = " Save it with one dtype and rank, or give --column {}=drop."

    def batches(self, path: str, chunk: None, may_skip: int) -> Iterator[Batch]:
        with self._arrays(path) as arrays:
            lengths = {
                name: array.shape[0] if array and array.shape else None for name, array in arrays.items() if array
            }
            if len(set(lengths.values())) > 1 or None in lengths.values():
                raise BuildError(
                    f"{path}: the arrays must have one length, but have {shown(lengths)}. Leave some out with --column "
                    "NAME=drop or, if each file is one example, give --source-format numpy-files."
                )
            total = next(iter(lengths.values()), 0) or 0
            row_bytes = sum(array.row_bytes for array in arrays.values() if array)
            step = max(1, min(_MAX_ROWS, BATCH_BYTES // max(1, row_bytes)))
            for first in range(0, total, step):
                count = min(step, total - first)
                columns = {name: _values(it.read(count)) if it else [None] * count for name, it in arrays.items()}
                yield Batch(
                    path, range(first + 1, first + count + 1), _as_rows(columns, path), time_units=_time_units(arrays)
                )

    @contextlib.contextmanager
    def _arrays(self, path: str) -> Iterator[dict[str, _Array | None]]:
        """Open a file's arrays, with None for one that is dropped."""
        with contextlib.ExitStack() as stack:
            try:
                if suffix_of(path) == ".npz":
                    archive = stack.enter_context(
                        zipfile.ZipFile(stack.enter_context(open_seekable(path, self.scratch)))
                    )
                    opened = {
                        it.removesuffix(".npy"): stack.enter_context(archive.open(it)) for it in archive.namelist()
                    }
                else:
                    opened = {"value": stack.enter_context(files.open_unzipped(path))}
                arrays = {
                    name: None if self.columns.get(name) == "drop" else _Array(file, stack, self)
                    for name, file in opened.items()
                }
                yield arrays
                for array in filter(None, arrays.values()):
                    array.require_end()
            except _DAMAGE as error:
                raise BuildError(f"{path} can't be read as {self.name}: {str(error) or 'it ends too soon'}.") from error


def _time_units(arrays: dict[str, _Array | None]) -> dict[str, str]:
    return {name: np.datetime_data(it.dtype)[0] for name, it in arrays.items() if it and it.dtype.kind == "m"}


def _as_rows(columns: dict[str, list[Any]], path: str) -> list[Row]:
    """The fields of a lone structured array are the columns."""
    is_structured = suffix_of(path) != ".npz" and type(columns["value"][0]) is dict
    return columns["value"] if is_structured else _rows(columns)


class ArrayFiles(ArrayRows):
    """Each file is one row."""

    root = ""  # `file_name` is relative to this folder.

    def batches(self, path: str, chunk: None, may_skip: int) -> Iterator[Batch]:
        try:
            with self._arrays(path) as arrays:
                columns = {name: _values(_whole(it)[np.newaxis]) if it else [None] for name, it in arrays.items()}
        except BuildError as error:
            if not is_fault_of_input(error):
                raise
            yield Batch(path, [], [], [str(error)])
        else:
            yield Batch(path, [1], _as_rows(columns, path), time_units=_time_units(arrays))

    def complete(self, batch: Batch) -> None:
        batch.add_file_name(self.root)


def _whole(array: _Array) -> NDArray[Any]:
    return array.read((array.shape or (1,))[0]).reshape(array.shape)
