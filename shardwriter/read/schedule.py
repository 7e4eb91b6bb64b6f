"""Which positions of an epoch's order go to which rank and loader worker.

Step by step, the ranks take consecutive batches of the order. So whatever has been read is a prefix of it, and one
number says where a job stands, on any number of ranks.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from shardwriter.read.records import Numbers

_BLOCK = 16384
Remainder = Literal["drop", "pad", "keep"]


@dataclass(frozen=True)
class Layout:
    """How the user asked for an epoch to be shared out."""

    batch_size: int
    remainder: Remainder | None  # None leaves it to whether the stream is shuffled.
    place: tuple[int, int] | None  # The rank and world size. None while no launcher has told them.
    told_by: Literal["the user", "a process group", "variables"] = "variables"


@dataclass(frozen=True)
class Schedule:
    count: int
    batch_size: int
    rank: int
    world_size: int
    remainder: Remainder
    every_rank: bool = False  # This process reads the batches of all ranks, for a framework that hands them out.

    @property
    def step_size(self) -> int:
        return self.batch_size * self.world_size

    @property
    def stride(self) -> int:
        """The positions from the start of one of this process's batches to that of the next."""
        return self.batch_size if self.every_rank else self.step_size

    def steps(self, start: int) -> int:
        """The batches that each rank gets from position `start` on."""
        whole, remainder = divmod(self.count - start, self.step_size)
        return whole + (self.remainder != "drop" and remainder > 0)

    def is_even(self, start: int) -> bool:
        return (self.count - start) % self.step_size == 0

    def examples(self, start: int, worker: int = 0, workers: int = 1) -> int:
        """How many this worker reads."""
        batches = self.batches(start, worker, workers)
        beyond = start + batches[-1] * self.stride + self.batch_size - self.count if batches else 0
        return len(batches) * self.batch_size - (max(beyond, 0) if self.remainder == "keep" else 0)

    def batches(self, start: int, worker: int = 0, workers: int = 1) -> range:
        """The numbers of the batches that this worker reads.

        A DataLoader takes a batch from each worker in turn, which puts the batches back in order.
        """
        return range(worker, self.steps(start) * self.step_size // self.stride, workers)

    def positions(self, start: int, worker: int, workers: int, taken: int = 0) -> Iterator[Numbers]:
        """This worker's positions but for the first `taken`, in blocks. Those from `count` on are padding."""
        batches_taken, skip = divmod(taken, self.batch_size)
        batches, at_once = self.batches(start, worker, workers)[batches_taken:], max(1, _BLOCK // self.batch_size)
        batch = start + self.rank * self.batch_size + np.arange(self.batch_size)
        for first in range(0, len(batches), at_once):
            some = batches[first : first + at_once]
            positions = (np.arange(some.start, some.stop, some.step)[:, None] * self.stride + batch).ravel()[skip:]
            yield positions[positions < self.count] if self.remainder == "keep" else positions
            skip = 0
