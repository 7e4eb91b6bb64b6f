"""A task log: which records each task gave, so that a rebuild can copy them and not run it.

After the header come a row for each task, the sort rank of each record in task order, and one gzip stream that holds
each task's details as MessagePack: the keys it yielded, and its counters. A number n in place of the keys stands for
0 to n - 1. Sorting the ranks gives each record's place in the shards.
"""

import shutil
import struct
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardwriter.errors import DamageError
from shardwriter.format.recipe import compress, decompressing

VERSION = 3
_MAGIC = b"SHARDTSK"
_HEADER = struct.Struct("<8sQQQ")  # magic, version, tasks, records
# A task without details must be run again.
TASK = np.dtype([("fingerprint", "<u8", 2), ("records", "<u4"), ("details_size", "<u4")])
RANK = np.dtype("<i8")


class TaskLogPart(NamedTuple):
    """Some consecutive tasks' share of each section."""

    tasks: bytes
    ranks: bytes
    details: bytes


def write_task_log(path: Path, tasks: int, records: int, parts: Iterable[TaskLogPart]) -> None:
    with path.open("wb") as file, path.open("r+b") as rows, path.open("r+b") as ranks:
        rows.write(_HEADER.pack(_MAGIC, VERSION, tasks, records))
        ranks.seek(_HEADER.size + tasks * TASK.itemsize)
        file.seek(ranks.tell() + records * RANK.itemsize)

        def write_and_give_details(part: TaskLogPart) -> bytes:
            rows.write(part.tasks)
            ranks.write(part.ranks)
            return part.details

        compress(map(write_and_give_details, parts), file, path.parent)


def map_task_log(path: Path) -> tuple[NDArray[np.void], NDArray[np.int64], Callable[[Path], None]]:
    """The rows and the ranks, mapped and not loaded, and a function that unpacks the details into a file."""
    with path.open("rb") as file:
        magic, version, tasks, records = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size))
    ranks_at = _HEADER.size + tasks * TASK.itemsize
    details_at = ranks_at + records * RANK.itemsize
    if (magic, version) != (_MAGIC, VERSION) or not tasks or not records or path.stat().st_size <= details_at:
        raise DamageError(f"{path.name} is damaged, or of another version")

    def unpack_details(target: Path) -> None:
        with path.open("rb") as file, target.open("wb") as details:
            file.seek(details_at)
            shutil.copyfileobj(decompressing(file), details, 1 << 20)

    rows = np.asarray(np.memmap(path, TASK, "r", _HEADER.size, (tasks,)))
    return rows, np.asarray(np.memmap(path, RANK, "r", ranks_at, (records,))), unpack_details
