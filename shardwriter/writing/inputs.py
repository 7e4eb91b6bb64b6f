"""The inputs of `write`, as one sequence for each split."""

import itertools
import os
import tempfile
from collections.abc import Iterable, Mapping, Set
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from shardwriter.engine.source import shorten
from shardwriter.engine.spool import Spool
from shardwriter.errors import BuildError, UsageError
from shardwriter.options import Options
from shardwriter.read.dataset import Dataset
from shardwriter.writing.dataframe import FrameItems
from shardwriter.writing.derived import DatasetItems, has_whole_records
from shardwriter.writing.items import Items, LoadedItems
from shardwriter.writing.split_names import TRAIN, require_split_name


def gather_inputs(given: Any, options: Options, stack: ExitStack) -> dict[str, Items]:
    by_split = given if isinstance(given, Mapping) else {TRAIN: given}
    if not by_split:
        raise UsageError("The dict of inputs is empty. Give the inputs of at least one split.")
    indexable = {require_split_name(name): _indexable(values) for name, values in by_split.items()}
    splits = {}
    for name, values in indexable.items():
        splits[name] = _items(values, options, stack)
        if not len(splits[name]):
            raise BuildError(f"{name}: there are no inputs. Check the path or pattern that they come from.")
    return splits


def _items(values: Any, options: Options, stack: ExitStack) -> Items:
    if isinstance(values, list | tuple | range | np.ndarray):
        return Items(values)  # type: ignore[arg-type]
    if _is_frame(values):
        return FrameItems(values)
    if isinstance(values, Dataset) and has_whole_records(values):
        return DatasetItems(values)
    if _has_index(values):
        return LoadedItems(values)
    # A lazy iterable is read in the caller's process, since it may depend on a thread, a cursor or a socket.
    folder = Path(stack.enter_context(_spool_folder(options)))
    items = Items(Spool.write(folder / "items", itertools.islice(values, options.max_examples_per_split)))
    items.are_cut_short = len(items) == options.max_examples_per_split
    return items


def _is_frame(items: Any) -> bool:
    return hasattr(items, "iloc") and hasattr(items, "columns")


def _has_index(items: Any) -> bool:
    kind = type(items)
    return hasattr(kind, "__len__") and hasattr(kind, "__getitem__") and not _streams(items)


def _streams(items: Any) -> bool:
    return any(base.__name__ == "IterableDataset" for base in type(items).__mro__)


def _indexable(items: Any) -> Any:
    if _is_frame(items):
        return items
    if isinstance(items, str | bytes | os.PathLike | Mapping) or not (isinstance(items, Iterable) or _has_index(items)):
        raise UsageError(f"The inputs must be a list or another iterable, not {shorten(items)}. Put it in a list.")
    if isinstance(items, set | frozenset):
        return sorted(items, key=repr)  # A set's own order differs from run to run.
    return list(items) if isinstance(items, Set) or hasattr(items, "iloc") else items


def _spool_folder(options: Options) -> "tempfile.TemporaryDirectory[str]":
    parent = options.work_dir or (None if "://" in str(options.data_dir) else Path(str(options.data_dir)))
    try:
        if parent:
            parent.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(prefix=".inputs-", dir=parent)
    except OSError as error:
        raise BuildError(f"{error.filename}: {error.strerror}. Fix that, or use another folder.") from None
