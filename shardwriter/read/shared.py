"""The few numbers that a stream shares with its loader's workers, which hold copies of everything else."""

import ctypes
import json
import multiprocessing.context
import multiprocessing.sharedctypes
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

_ROWS = 256  # Each worker adds to a row of its own, so no lock is needed.
_BUILD_BYTES = 64
EXAMPLES, BYTES, SUBSTITUTES, READ, DECODE, TRANSFORM = range(6)  # The columns of a row.


@dataclass(frozen=True)
class Counters:
    """Totals for one rank, over all its loader workers, since the stream was made."""

    examples: int
    bytes: int
    substituted: int
    read_seconds: float  # Spent waiting for records. Reading that prefetch hides is not counted.
    decode_seconds: float
    transform_seconds: float

    @property
    def slowest(self) -> str:
        """One of "read", "decode" and "transform"."""
        return max(("read", "decode", "transform"), key=lambda stage: getattr(self, f"{stage}_seconds"))


class _Place(ctypes.Structure):
    _fields_: ClassVar[Sequence[tuple[str, Any]]] = (
        ("epoch", ctypes.c_int64),
        ("start", ctypes.c_int64),
        ("next_epoch", ctypes.c_int64),  # Above `epoch` once all workers have finished a pass over that one.
        ("start_once", ctypes.c_bool),  # Only the next pass begins at `start`, and later ones at 0.
        # Where Accelerate shares the stream out: the batch size and ranks of the schedule that it needs. Else 0.
        ("outer_batch_size", ctypes.c_int64),
        ("outer_ranks", ctypes.c_int64),
    )


class _Memory(_Place):
    _fields_ = (
        ("passes", ctypes.c_int64 * _ROWS),  # Those that each worker has begun since the stream was last moved.
        ("read_by_workers", ctypes.c_bool),  # Whether the latest pass was made in loader workers.
        ("finished", ctypes.c_int64 * _ROWS),  # For each worker, the epoch after the one that it has finished.
        ("counters", ctypes.c_double * (6 * _ROWS)),
    )


class SharedState:
    """Shared with a process that is forked or spawned. Any other pickle or copy gets its own."""

    def __init__(self, builds: Sequence[str | None]) -> None:
        self.memory: Any = multiprocessing.sharedctypes.RawValue(_Memory)
        self._builds: Any = multiprocessing.sharedctypes.RawArray(ctypes.c_char, _BUILD_BYTES * len(builds))
        self.builds = list(builds)

    def __getstate__(self) -> dict[str, Any]:
        if multiprocessing.context.get_spawning_popen() is not None:
            return vars(self)
        return {"builds": self.builds, "place": {name: getattr(self.memory, name) for name, *_ in _Place._fields_}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "memory" in state:
            vars(self).update(state)
            return
        SharedState.__init__(self, state["builds"])
        for name, value in state["place"].items():
            setattr(self.memory, name, value)

    @property
    def builds(self) -> list[str | None]:
        """The build of each source. Restoring a position may change them, in any of the processes."""
        builds: list[str | None] = json.loads(self._builds.value)
        return builds

    @builds.setter
    def builds(self, builds: list[str | None]) -> None:
        self._builds.value = json.dumps(builds).encode()

    def passes(self, worker: int) -> int:
        return int(self.memory.passes[worker % _ROWS])

    def set_passes(self, worker: int | None, passes: int) -> None:
        """Set a worker's count of passes. None stands for all workers."""
        for row in range(_ROWS) if worker is None else [worker % _ROWS]:
            self.memory.passes[row] = passes

    def note_finished(self, epoch: int, worker: int, workers: int) -> None:
        self.memory.finished[worker % _ROWS] = epoch + 1
        if set(self.memory.finished[:workers]) == {epoch + 1}:
            self.memory.next_epoch = epoch + 1

    def forget_finished(self, worker: int | None) -> None:
        """Forget that a worker has finished its pass. None stands for all workers."""
        self.memory.next_epoch = 0
        for row in range(_ROWS) if worker is None else [worker % _ROWS]:
            self.memory.finished[row] = 0

    def row(self, worker: int) -> "memoryview[float]":
        return memoryview(self.memory.counters).cast("B").cast("d")[worker % _ROWS * 6 :][:6]

    def counters(self) -> Counters:
        examples, size, substituted, *seconds = np.array(self.memory.counters).reshape(_ROWS, 6).sum(axis=0).tolist()
        return Counters(int(examples), int(size), int(substituted), *seconds)
