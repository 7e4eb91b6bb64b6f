"""The tensors that a record holds, taken by the lenient rules of TFDS's serializer."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwriter.codec import columns
from shardwriter.codec.columns import (
    MAX_RECORD_BYTES,
    TOO_BIG,
    Buffer,
    Column,
    starts_of,
)
from shardwriter.codec.faults import Faults, Refusal, gist, shown
from shardwriter.codec.fields.field import Cell, Field, Place
from shardwriter.codec.payload import INLINE_BYTES, PayloadReader, PayloadWriter
from shardwriter.codec.schema import Shape
from shardwriter.compat import tfds_features
from shardwriter.format.references import LARGE_RECORD, SMALLEST_REFERENCE, FileRange, Spliced

_PYTHON_TYPES: dict[str, type] = {"b": bool, "i": int, "u": int, "f": float}
_BYTES_PER_SIGNED = 6  # A negative number takes 10 bytes and a small positive one 1 or 2.


def check_shape(found: tuple[int, ...], wanted: Shape) -> None:
    if found == wanted:
        return
    if len(found) != len(wanted) or any(want not in (None, size) for size, want in zip(found, wanted, strict=True)):
        raise Refusal(
            f"Got shape {found}, but the feature has shape {wanted}. Reshape the value or change the feature."
        )


def check_array(array: NDArray[Any], dtype: np.dtype[Any], shape: Shape) -> None:
    if array.dtype != dtype:
        raise Refusal(f"Got {shown(array)}, but the feature holds {dtype}. Convert it with astype('{dtype}').")
    check_shape(array.shape, shape)


def require_in_range(value: Any, dtype: np.dtype[Any]) -> None:
    """Raises OverflowError for integers that `dtype` can't hold. NumPy would wrap some, and before 2.0 all."""
    if dtype.kind not in "iu" or getattr(value, "dtype", None) == dtype:
        return
    given = np.asarray(value)
    if given.size and given.dtype.kind in "iuf":
        limits = np.iinfo(dtype)
        exact = given if given.dtype.kind != "f" else np.asarray(value, object)  # Large integers come out as floats.
        for number in (int(exact.min()), int(exact.max())):
            if not limits.min <= number <= limits.max:
                raise OverflowError(f"{number} is out of range for {dtype}")


class Stored(Field):
    """How a tensor's values are stored. Its cell is None where an optional tensor is left out."""

    def __init__(self, place: Place, dtype: np.dtype[Any], shape: Shape, optional: bool) -> None:
        super().__init__(place)
        self.dtype = dtype
        self.shape = shape
        self._in_sequence = place.in_sequence
        self.omits_none = optional and not place.in_sequence

    def take(self, value: Any, writer: PayloadWriter) -> Cell:
        if value is None and self.omits_none:
            return None
        try:
            if not isinstance(value, np.ndarray):
                require_in_range(value, self.dtype)
            array = tfds_features.serializer_array(value, self.dtype, self.shape)
        except (TypeError, ValueError, OverflowError) as error:
            raise self.refusal(value, error) from None
        return self.take_array(array, writer)

    def take_array(self, array: NDArray[Any], writer: PayloadWriter) -> Cell:
        """Take an array that is known to have the right dtype and shape."""
        if self.dtype.kind not in _PYTHON_TYPES:
            raise Refusal(f"A record can't hold {self.dtype} numbers. Give the Tensor encoding='bytes'.")
        if type(array) is not np.ndarray:
            if hasattr(array, "mask") and not self._in_sequence:  # Within a sequence, TFDS drops the mask.
                array = np.array(tfds_features.serializer_values(array)).astype(self.dtype).reshape(array.shape)
            array = np.asarray(array)
        return self.cell_of(array, writer)

    def cell_of(self, array: NDArray[Any], writer: PayloadWriter) -> Cell:
        raise NotImplementedError

    def refusal(self, value: Any, error: Exception) -> Refusal:
        kind = "text or bytes" if self.dtype.kind == "O" else str(self.dtype)
        wanted = f"{kind} of shape {self.shape}" if self.shape else kind
        if value is None:
            return Refusal(f"Got None where {wanted} is wanted. Yield a value, or declare the feature optional=True.")
        return Refusal(f"Can't store {shown(value)} as {wanted} ({gist(error)}). Fix the value or the feature.")

    def filled(self, cells: Sequence[Cell], filler: Cell) -> tuple[Sequence[Cell], list[int]]:
        """The cells with `filler` for each None, and where those were."""
        absent = [item for item, cell in enumerate(cells) if cell is None] if self.omits_none else []
        return [filler if cell is None else cell for cell in cells] if absent else cells, absent


class StoredNumber(Stored):
    """One number. Its cell is a Python number, whose range is not yet checked."""

    def __init__(self, place: Place, dtype: np.dtype[Any], shape: Shape, optional: bool) -> None:
        super().__init__(place, dtype, shape, optional)
        self.python_type = _PYTHON_TYPES[dtype.kind]
        self.plain_types = frozenset([self.python_type])
        self.plain_dtypes = frozenset([dtype])
        if dtype.kind in "iu":
            self._least, self._greatest = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)

    def cell_of(self, array: NDArray[Any], writer: PayloadWriter) -> Cell:
        return self.python_type(array)

    def encode(self, cells: Sequence[Cell], reader: PayloadReader, faults: Faults) -> list[Column]:
        cells, absent = self.filled(cells, 0)
        if self.dtype.kind in "iu" and cells and not self._least <= min(cells) <= max(cells) <= self._greatest:
            cells = self.each(self._in_range, cells, 0, faults)
        with np.errstate(all="ignore"):
            return [Column(self.path, columns.numbers(np.array(cells, self.dtype)), absent)]

    def _in_range(self, number: int) -> int:
        if not self._least <= number <= self._greatest:
            raise Refusal(f"{shown(number)} is out of range for {self.dtype}. Declare a wider dtype.")
        return number


class StoredNumbers(Stored):
    """An array of numbers. Its cell is the shape and a blob of the array's memory."""

    def cell_of(self, array: NDArray[Any], writer: PayloadWriter) -> Cell:
        size = array.size
        if size > MAX_RECORD_BYTES // (4 if self.dtype.kind == "f" else 1):
            raise Refusal(TOO_BIG)
        if self.dtype.kind == "i" and self.dtype.itemsize < _BYTES_PER_SIGNED:
            writer.weight += size * _BYTES_PER_SIGNED - array.nbytes
        return array.shape, writer.put_array(array)

    def encode(self, cells: Sequence[Cell], reader: PayloadReader, faults: Faults) -> list[Column]:
        cells, absent = self.filled(cells, (None, b""))
        memory = [blob if type(blob) is bytes else reader.read(blob) for _, blob in cells]
        starts = starts_of(list(map(len, memory)))
        shapes = [shape for shape, _ in cells] if None in self.shape else None
        if starts[-1] >= max(LARGE_RECORD, SMALLEST_REFERENCE * len(cells)):
            pieces = columns.large_numbers([np.frombuffer(each, self.dtype) for each in memory])
            return [Column(self.path, pieces, absent, shapes)]
        values = np.frombuffer(memory[0] if len(memory) == 1 else b"".join(memory), self.dtype)
        starts //= self.dtype.itemsize
        if self.dtype.kind not in _PYTHON_TYPES:  # `take` refused every value, so there are none.
            values = np.empty(0, np.int64)
        return [Column(self.path, columns.numbers(values, starts), absent, shapes)]


class StoredString(Stored):
    """One string. Its cell is a str or a blob."""

    plain_types = frozenset([str])

    def take(self, value: Any, writer: PayloadWriter) -> Cell:
        if type(value) is bytes:
            return self._blob(value, writer)
        if type(value) is FileRange:
            return writer.put_file(value)
        if type(value) is not str:
            return super().take(value, writer)
        writer.may_be_large |= len(value) > INLINE_BYTES
        return value

    def take_array(self, array: NDArray[Any], writer: PayloadWriter) -> Cell:
        return self._blob(_byte_strings(self, array)[0], writer)

    def encode(self, cells: Sequence[Cell], reader: PayloadReader, faults: Faults) -> list[Column]:
        cells, absent = self.filled(cells, "")

        def as_bytes(cell: Cell) -> Buffer | Spliced:
            return _utf8(cell) if type(cell) is str else reader.refer(cell)

        strings: Sequence[Buffer | Spliced]
        try:
            strings = list(map(str.encode, cells))
        except (TypeError, UnicodeEncodeError):
            strings = self.each(as_bytes, cells, b"", faults)
        return [Column(self.path, columns.strings(strings), absent)]

    def _blob(self, data: bytes, writer: PayloadWriter) -> Cell:
        if len(data) > MAX_RECORD_BYTES:
            raise Refusal(TOO_BIG)
        return writer.put(data)


class StoredStrings(Stored):
    """An array of strings. Its cell is the shape and a list of bytes."""

    def take_array(self, array: NDArray[Any], writer: PayloadWriter) -> Cell:
        writer.may_be_large = True
        return array.shape, _byte_strings(self, array)

    def encode(self, cells: Sequence[Cell], reader: PayloadReader, faults: Faults) -> list[Column]:
        cells, absent = self.filled(cells, (None, []))
        strings = [string for _, strings in cells for string in strings]
        starts = starts_of([len(strings) for _, strings in cells])
        shapes = [shape for shape, _ in cells] if None in self.shape else None
        return [Column(self.path, columns.strings(strings, starts), absent, shapes)]


def stored_field(place: Place, dtype: np.dtype[Any], shape: Shape, optional: bool = False) -> Stored:
    if dtype.kind == "O":
        return (StoredStrings if shape else StoredString)(place, dtype, shape, optional)
    return (StoredNumbers if shape or dtype.kind not in _PYTHON_TYPES else StoredNumber)(place, dtype, shape, optional)


def _utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise Refusal(f"Character {error.start} of {shown(text)} has no UTF-8 form. Yield bytes instead.") from None


def _byte_strings(field: Stored, array: NDArray[Any]) -> list[bytes]:
    strings = array.ravel().tolist()
    if {str, bytes}.issuperset(map(type, strings)):
        return [_utf8(string) if type(string) is str else string for string in strings]
    try:
        return tfds_features.serializer_values(array)
    except (TypeError, ValueError) as error:
        raise field.refusal(strings if field.shape else strings[0], error) from None
