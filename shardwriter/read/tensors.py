"""A batch's columns as PyTorch tensors, and their way from a loader's worker to the main process.

PyTorch sends each tensor through shared memory of its own, and setting that up costs several times what reading
the batch did. Here small columns are pickled as NumPy arrays, and large ones are copied through shared buffers that
are used again and again. Either kind becomes a tensor as it is unpickled.
"""

import collections
import functools
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from shardwriter.codec.decode.batch import Ragged, stacked
from shardwriter.read import launcher

_WORTH_A_BUFFER = 128 << 10
_BUFFERS = 8  # For each worker.
_HEADER = 64  # A buffer's first byte says that it is in use.


@dataclass(frozen=True)
class _OnArrival:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.arguments


def as_tensors(column: Any) -> Any:
    """Convert a column's arrays to tensors.

    In a loader's worker, what it returns turns into the tensors in the main process.
    """
    column = stacked(column)
    if not launcher.in_loader_worker():
        return _converted(column)
    if isinstance(column, Ragged):
        return _OnArrival(_split, (_sent(column.values), column.bounds))
    return _sent(column)


def _sent(column: Any) -> _OnArrival:
    if not isinstance(column, np.ndarray) or column.nbytes < _WORTH_A_BUFFER:
        return _OnArrival(_converted, (column,))
    buffer = _free_buffer(_HEADER + column.nbytes)
    buffer[0] = 1
    _view(buffer, column.shape, column.dtype)[...] = column
    return _OnArrival(_received, (buffer, column.shape, column.dtype))


def _received(buffer: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    array = _view(buffer, shape, dtype).copy()
    buffer[0] = 0
    recent_buffers.append(buffer)
    return _converted(array)


# Holding a buffer spares mapping it anew when it arrives again. The loader empties this after each pass.
recent_buffers: collections.deque[Any] = collections.deque(maxlen=64)


@functools.cache
def _buffers(process: int) -> collections.deque[Any]:
    return collections.deque(maxlen=_BUFFERS)


def _free_buffer(size: int) -> Any:
    buffers = _buffers(os.getpid())
    for buffer in buffers:
        if size <= len(buffer) <= 2 * size and not buffer[0]:
            return buffer
    buffers.append(torch.empty(size + size // 8, dtype=torch.uint8).share_memory_())  # The next may be a bit larger.
    return buffers[-1]


def _view(buffer: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    return np.ndarray(shape, dtype, buffer.numpy(), _HEADER)


def _split(values: Any, bounds: NDArray[np.int64]) -> list[Any]:
    return list(values.split_with_sizes(np.diff(bounds).tolist()))


def _converted(value: Any) -> Any:
    """Numbers become tensors, at any depth. Text stays bytes."""
    if isinstance(value, Ragged):
        return _split(_converted(value.values), value.bounds)
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "OSU":
        array = np.require(np.asarray(value), requirements=["C", "W"])
        if array.dtype.name == "bfloat16":  # PyTorch has the type, but doesn't know NumPy's extension for it.
            return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
        return torch.from_numpy(array)
    if isinstance(value, list) and value and not isinstance(value[0], bytes):
        return list(map(_converted, value))
    return {name: _converted(each) for name, each in value.items()} if isinstance(value, dict) else value
