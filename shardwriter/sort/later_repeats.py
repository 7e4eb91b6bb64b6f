"""Dropping repeated keys from a split that is sorted by position, and so never brings equal keys together.

Hashes of the keys do that. The ranks to drop end in one sorted table on disk.
"""

import bisect
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from shardwriter.format import durable
from shardwriter.sort.partitions import Partitions

KEYED = np.dtype([("hash", "<u8", 2), ("rank", "<i8")])
_NAME = "repeats"  # Pairs of int64: a dropped record's rank, and that of the first with its key.
_PAIR = np.dtype([("rank", "<i8"), ("first", "<i8")])


def find_repeats(folder: Path, keyed: Iterable[bytes], count: int) -> None:
    """Write the table of the ranks to drop. `keyed` has a row for each of `count` records."""
    with Partitions(KEYED, count, folder) as partitions, durable.drafting(folder / _NAME) as draft:
        for rows in (np.frombuffer(each, KEYED) for each in keyed):
            partitions.add(rows, rows["hash"][:, 0])
        with draft.open("wb") as table:
            table.writelines(_repeats_in(rows).tobytes() for rows in partitions)
        if draft.stat().st_size:
            (mapped := np.memmap(draft, _PAIR, "r+")).sort(order="rank")
            mapped.flush()


def _repeats_in(rows: NDArray[np.void]) -> NDArray[np.void]:
    rows = rows[np.lexsort((rows["rank"], *rows["hash"].T))]
    is_first = np.append(True, (rows["hash"][1:] != rows["hash"][:-1]).any(axis=1))[: len(rows)]
    firsts = rows["rank"][is_first][np.cumsum(is_first) - 1]
    return np.asarray(np.rec.fromarrays([rows["rank"][~is_first], firsts[~is_first]], _PAIR))


def first_ranks(folder: Path, ranks: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return, for each record, the rank of the first with its key: its own, unless it is dropped."""
    path = folder / _NAME
    if not len(ranks) or not path.exists() or not path.stat().st_size:
        return ranks
    table = np.memmap(path, "<i8", "r").reshape(-1, 2)
    start, stop = (bisect.bisect_left(table[:, 0], rank) for rank in (ranks.min(), ranks.max()))
    near = np.array(table[min(start, len(table) - 1) : stop + 1])
    found = near[near[:, 0].searchsorted(ranks).clip(max=len(near) - 1)]
    return np.where(found[:, 0] == ranks, found[:, 1], ranks)


def as_first(folder: Path, ranks: bytes) -> bytes:
    return first_ranks(folder, np.frombuffer(ranks, "<i8")).tobytes()
