"""Keeping only the first record of each key.

Where keys repeat, every range has ties with nearly every run. So a run's keys are read once, into a table on disk that
is sorted by rank, and each range reads only its own stretch of that.
"""

import functools
import itertools
import secrets
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from shardwriter.errors import DamageError
from shardwriter.format import durable
from shardwriter.sort.buckets import keys_path, read_keys_at, writer_of
from shardwriter.sort.orders import Order
from shardwriter.sort.range_files import RangeOnDisk
from shardwriter.sort.ranges import Entries, Range

_Run = tuple[int, int, int]  # the writer, and the offset and size of the run's keys


def first_of_each_key(source: Range | RangeOnDisk, entries: Entries) -> NDArray[np.intp]:
    """Choose which of `entries`, which are sorted by rank, to keep. They come in the exact order of their keys."""
    tied = np.flatnonzero(_has_equal_neighbour(entries.ranks))
    if not len(tied):
        return np.arange(len(entries.ranks))
    ours = entries.take(tied)
    runs, run_of = _runs_of(source, ours)
    hashes, tasks, places = _look_up(source, ours, runs, run_of)
    # A task has one writer, whose runs are numbered in the order it wrote them.
    by_key = np.lexsort((places, run_of, tasks, hashes, ours.ranks))
    ranks, hashes = ours.ranks[by_key], hashes[by_key]
    firsts = by_key[np.append(True, (ranks[1:] != ranks[:-1]) | (hashes[1:] != hashes[:-1]))]

    keys_of = functools.lru_cache(maxsize=4)(lambda run: read_keys_at(source.folder, *runs[run])[0])
    kept = np.sort(np.append(np.delete(np.arange(len(entries.ranks)), tied), tied[firsts]))
    if len(still_tied := np.flatnonzero(_has_equal_neighbour(entries.ranks[kept]))):  # Different keys of one rank.
        by_run = sorted(np.searchsorted(tied, kept[still_tied]).tolist(), key=run_of.__getitem__)
        exact = {at: source.order.exact(keys_of(run_of[at])[places[at]]) for at in by_run}
        kept[still_tied] = tied[sorted(exact, key=exact.__getitem__)]
    return kept


def _has_equal_neighbour(ranks: NDArray[np.int64]) -> NDArray[np.bool_]:
    same = ranks[1:] == ranks[:-1]
    either: NDArray[np.bool_] = np.append(same, False) | np.append(False, same)
    return either


def _runs_of(source: Range | RangeOnDisk, entries: Entries) -> tuple[list[_Run], NDArray[np.intp]]:
    """The runs that hold these entries, and the number of each entry's run."""
    extents = np.concatenate([block[np.isin(block["file"], entries.files)] for block in source.extent_blocks()])
    place = np.dtype([("file", "<i8"), ("offset", "<i8")])
    starts = np.rec.fromarrays([extents["file"], extents["offset"]], place)
    on_disk = np.argsort(starts)
    wanted = np.rec.fromarrays([entries.files, entries.offsets], place)
    used, extent_of = np.unique(on_disk[np.searchsorted(starts[on_disk], wanted) - 1], return_inverse=True)
    rows = extents[used][["file", "keys_offset", "keys_size"]].tolist()
    of_extents = [(writer_of(file), offset, size) for file, offset, size in rows]
    numbers = {run: number for number, run in enumerate(sorted(set(of_extents)))}
    return list(numbers), np.array([numbers[run] for run in of_extents])[extent_of]


def _look_up(
    source: Range | RangeOnDisk, entries: Entries, runs: list[_Run], run_of: NDArray[np.intp]
) -> NDArray[np.int64]:
    """Return, for each entry, a second hash of its key, its task, and its key's place in its run."""
    found = np.empty((3, len(run_of)), np.int64)
    # Within a run, records of equal rank lie on disk in the order they came in, as they do in its table.
    by_run = np.lexsort((entries.offsets, entries.files, entries.ranks, run_of))
    bounds = itertools.pairwise(np.searchsorted(run_of[by_run], np.arange(len(runs) + 1)))
    for run, (start, stop) in zip(runs, bounds, strict=True):
        ranks, table = entries.ranks[by_run[start:stop]], _table(source.folder, source.order, run)
        rows = np.searchsorted(table[0], ranks) + np.arange(len(ranks)) - np.searchsorted(ranks, ranks)
        if rows[-1] >= table.shape[1] or (table[0, rows] != ranks).any():
            raise DamageError(f"{keys_path(source.folder, run[0])} does not fit its buckets")
        found[:, by_run[start:stop]] = table[1:, rows]
    return found


def _table(folder: Path, order: Order, run: _Run) -> Any:
    """Four rows, sorted by the first: each key's rank, second hash, task and place."""
    path = folder / f"{run[0]:012x}.{run[1]}.entries"
    if not path.exists():
        keys, tasks = read_keys_at(folder, *run)
        texts = (key if isinstance(key, bytes) else (b"%x" if type(key) is int else b"%a") % (key,) for key in keys)
        hashes = np.fromiter(map(xxhash.xxh3_64_intdigest, texts), np.uint64).view(np.int64)
        table = np.stack([order.ranks(keys), hashes, tasks, np.arange(len(keys))])
        draft = folder / f"{secrets.token_hex(6)}.entries"  # Several workers may make the same table at once.
        with draft.open("wb") as file:
            np.save(file, np.ascontiguousarray(table[:, np.argsort(table[0], kind="stable")]))
        durable.sync(draft)
        draft.replace(path)
    return np.load(path, mmap_mode="r")
