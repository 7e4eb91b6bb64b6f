"""The rows of a pandas DataFrame as inputs. They stay columns until a worker needs them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardwriter.engine.source import EncodedBatch, Pair, Skip
from shardwriter.errors import UsageError
from shardwriter.writing.calls import Calls, Function
from shardwriter.writing.items import Items
from shardwriter.writing.tasks import FunctionTasks
from shardwriter.writing.values import kinds

ROWS_AT_ONCE = 4096
_STORED_AS = {"i": "int64", "f": "float64", "b": "bool"}  # By NumPy's letter. A row holds these as Python's numbers.


class _Rows(Sequence[Any]):
    def __init__(self, frame: Any) -> None:
        self._frame, self._names, self._count = frame, list(frame.columns), len(frame)
        self._start = -ROWS_AT_ONCE
        self._block: list[tuple[Any, ...]] = []

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, number: Any) -> Any:
        if not 0 <= number - self._start < ROWS_AT_ONCE:
            self._start = number - number % ROWS_AT_ONCE
            columns = _columns(self._frame, range(self._start, self._start + ROWS_AT_ONCE))
            self._block = list(zip(*(it if type(it) is list else it.tolist() for _, it in columns), strict=True))
        return dict(zip(self._names, self._block[number - self._start], strict=True))


class FrameItems(Items):
    def __init__(self, frame: Any) -> None:
        if len(repeated := frame.columns[frame.columns.duplicated()]):
            raise UsageError(f"The DataFrame has two columns named {repeated[0]!r}. Rename one.")
        if not len(frame.columns):
            raise UsageError("The DataFrame has no columns. If its data is in the index, call reset_index().")
        super().__init__(_Rows(frame))
        self._frame = frame

    def batch_identity(self, numbers: range) -> object:
        return [
            (name, values.tobytes() + values.dtype.str.encode() if type(values) is not list else values)
            for name, values in _columns(self._frame, numbers)
        ]

    def records(self, numbers: range, kind: kinds.Record) -> Sequence[bytes] | None:
        """The rows as they are, encoded by column. None unless each column is of numbers or text, as `kind` says."""
        import pyarrow as pa

        from shardwriter.compat.arrow import record_batch
        from shardwriter.writing.values.by_column import encode_columns

        arrays = {}
        for name, values in _columns(self._frame, numbers):
            member = kind.members.get(name)
            if isinstance(values, np.ndarray) and member == kinds.Number(dtype := _STORED_AS[values.dtype.kind]):
                arrays[name] = pa.array(values.astype(dtype, copy=False))
            elif isinstance(member, kinds.Text) and _is_text(values):
                try:
                    arrays[name] = pa.array(values, pa.string())
                except UnicodeError:
                    return None
            else:
                return None
        return encode_columns(kind, record_batch(arrays)) if arrays.keys() == kind.members.keys() else None


class _Blocks(Calls):
    def describe_example(self, call: int, position: int) -> str:
        return self.items.describe(self.inputs_of(call)[position])


@dataclass
class _ColumnTasks(FunctionTasks):
    kind: kinds.ValueType

    def pairs(self, number: int, skip: Skip) -> Iterable[Pair]:
        items, rows = self.calls.items, self.calls.inputs_of(number)
        assert isinstance(items, FrameItems)
        if self.key or not isinstance(self.kind, kinds.Record) or (records := items.records(rows, self.kind)) is None:
            return super().pairs(number, skip)
        return [EncodedBatch(range(len(records)) if self.shuffle else [None] * len(records), records)]


def by_column_if_possible(tasks: FunctionTasks, features: Any, kind: kinds.ValueType) -> FunctionTasks:
    """Many rows to a task, if each is stored as it is and costs little: no field is a list or names a file."""
    calls, is_flat = tasks.calls, all(getattr(feature, "shape", None) == () for feature in features.values())
    if not (isinstance(calls.items, FrameItems) and calls.function.returns_its_input and is_flat):
        return tasks
    blocks = _Blocks(Function(list, None, ROWS_AT_ONCE), calls.items)
    return _ColumnTasks(blocks, tasks.convert, tasks.key, tasks.shuffle, tasks.shared, kind)


def _columns(frame: Any, numbers: range) -> Iterator[tuple[Any, Any]]:
    """Plain numbers as an array, and all else as a list of the values that pandas gives for a row."""
    for name, column in frame.iloc[numbers.start : numbers.stop].items():
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in _STORED_AS and column.dtype.itemsize <= 8:
            yield name, column.to_numpy()
        elif _is_text(values := column.to_numpy(object).tolist()):
            yield name, values
        else:
            yield name, [value for (value,) in column.to_frame().to_dict("split")["data"]]


def _is_text(values: Any) -> bool:
    return type(values) is list and set(map(type, values)) == {str}
