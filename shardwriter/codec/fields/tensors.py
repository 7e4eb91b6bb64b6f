"""Tensor, Scalar, Text and BBoxFeature."""

import math
import struct
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwriter.codec import columns
from shardwriter.codec.columns import Column
from shardwriter.codec.faults import Faults, Refusal, gist, shown
from shardwriter.codec.fields.field import Cell, Field, Place
from shardwriter.codec.fields.stored import StoredNumber, check_array, require_in_range, stored_field
from shardwriter.codec.payload import PayloadReader, PayloadWriter
from shardwriter.compat import tfds_features
from shardwriter.format.references import FileRange

# TFDS hands values of these types straight to NumPy.
_ORDINARY_TYPES = frozenset([list, tuple, bool, int, float, bytes, *(np.dtype(code).type for code in "?bBhHiIlLqQefd")])

_FLOAT64 = struct.Struct("d")


class TensorField(Field):
    """A tensor stored as a list of numbers or strings."""

    def __init__(self, place: Place, feature: Any) -> None:
        super().__init__(place)
        self.feature = feature
        self.spec = spec = tfds_features.tensor_spec(feature)
        self.stored = stored_field(place, spec.dtype, spec.shape, spec.optional)
        self.plain_types = self.stored.plain_types
        self.plain_dtypes = self.stored.plain_dtypes
        self._own_scalar = spec.dtype.type if isinstance(self.stored, StoredNumber) else None
        self._plain_number = self.stored.python_type if isinstance(self.stored, StoredNumber) else None
        self._number_dtype = spec.dtype if spec.dtype.kind in "biuf" else None
        self._shape = tuple(spec.shape)
        self._is_string = spec.dtype.kind == "O" and not spec.shape

    def take(self, value: Any, writer: PayloadWriter) -> Cell:
        if type(value) is self._plain_number:
            return value
        if type(value) is self._own_scalar or (type(value) is np.ndarray and self._is_as_declared(value)):
            return self.stored.cell_of(value, writer)
        if type(value) is float and self._plain_number is int and math.isfinite(value):  # NumPy cuts it too.
            return int(value)
        if (value is None and self.spec.optional) or (self._is_string and type(value) in (str, bytes, FileRange)):
            return self.stored.take(value, writer)
        return self.take_array(self.array_of(value), writer)

    def _is_as_declared(self, array: NDArray[Any]) -> bool:
        return array.dtype is self._number_dtype and array.shape == self._shape

    def take_array(self, array: NDArray[Any], writer: PayloadWriter) -> Cell:
        return self.stored.take_array(array, writer)

    def array_of(self, value: Any) -> NDArray[Any]:
        array = value
        if not isinstance(value, np.ndarray):
            try:
                if type(value) not in _ORDINARY_TYPES:
                    self.feature.encode_example(value)  # It refuses some values that NumPy would convert.
                require_in_range(value, self.spec.dtype)
                array = np.array(value, self.spec.dtype)
            except (TypeError, ValueError, OverflowError) as error:
                raise self.stored.refusal(value, error) from None
        check_array(array, self.spec.dtype, self.spec.shape)
        checked: NDArray[Any] = array
        return checked

    def encode(self, cells: Sequence[Cell], reader: PayloadReader, faults: Faults) -> list[Column]:
        return self.stored.encode(cells, reader, faults)


class RawTensorField(TensorField):
    """A tensor stored as its memory, compressed or not. Its cell is the shape and a blob, or None if left out."""

    def __init__(self, place: Place, feature: Any) -> None:
        super().__init__(place, feature)
        self.plain_types, self.plain_dtypes = frozenset(), frozenset()
        self._is_float64 = self.spec.shape == () and self.spec.dtype == np.float64

    def take(self, value: Any, writer: PayloadWriter) -> Cell:
        if self._is_float64 and type(value) is float:  # As `write` and `pack` store every fraction.
            return (), _FLOAT64.pack(value)
        if value is None and self.spec.optional:
            if not self.stored.omits_none:
                raise Refusal("Got None, which TFDS can't store within a sequence. Yield a value.")
            return None
        return self.take_array(self.array_of(value), writer)

    def take_array(self, array: NDArray[Any], writer: PayloadWriter) -> Cell:
        # A subclass has its own idea of its bytes: a masked array fills its gaps.
        return array.shape, writer.put_array(array) if type(array) is np.ndarray else writer.put(array.tobytes())

    def encode(self, cells: Sequence[Cell], reader: PayloadReader, faults: Faults) -> list[Column]:
        cells, absent = self.stored.filled(cells, ((), b""))
        memory = [reader.read(blob) for _, blob in cells]
        if self.spec.encoding == "zlib":
            memory = [zlib.compress(data) for data in memory]
        if not self.spec.stores_shape:
            return [Column(self.path, columns.strings(memory), absent)]
        sizes = np.array([shape for shape, _ in cells], np.int64).ravel()
        shapes = columns.numbers(sizes, np.arange(len(cells) + 1) * len(self.spec.shape))
        return [Column(f"{self.path}/shape", shapes), Column(f"{self.path}/value", columns.strings(memory))]


class BoxField(Field):
    """Encodes a bounding box. Its cell is four floats."""

    def __init__(self, place: Place, feature: Any, box_type: type[tuple[Any, ...]]) -> None:
        super().__init__(place)
        self._feature = feature
        self.box_type = box_type

    def take(self, value: Any, writer: PayloadWriter) -> Cell:
        if type(value) is self.box_type:
            top, left, bottom, right = corners = tuple(value)
            # Such a box is sound in every format.
            if {float}.issuperset(map(type, corners)) and 0 <= top <= bottom <= 1 and 0 <= left <= right <= 1:
                return corners
        try:
            return self._feature.encode_example(value).tolist()
        except ValueError as error:
            raise Refusal(f"{gist(error)} Fix or clip the box.") from None
        except (TypeError, AttributeError):
            raise Refusal(f"Got {shown(value)}. Yield a tfds.features.BBox or an array of 4 floats.") from None

    def encode(self, cells: Sequence[Cell], reader: PayloadReader, faults: Faults) -> list[Column]:
        corners = np.array(cells, np.float32).ravel()
        return [Column(self.path, columns.numbers(corners, np.arange(len(cells) + 1) * 4))]
