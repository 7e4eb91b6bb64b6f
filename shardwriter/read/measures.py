"""The lengths and shapes of a field's values. One pass over a split finds them, and they are kept beside its index."""

import contextlib
import functools
import hashlib
import json
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from shardwriter.codec.decode.batch import Ragged, stacked
from shardwriter.codec.decode.columns import compile_column_decoder
from shardwriter.codec.decode.media import open_image
from shardwriter.codec.schema import Leaf, Shape
from shardwriter.codec.slices import starts_of
from shardwriter.errors import DamageError, ShardwriterError
from shardwriter.format.index import OFFSET, index_header
from shardwriter.read.indexing import find_or_write
from shardwriter.read.metadata import Split
from shardwriter.read.prefetch import in_stored_order
from shardwriter.read.records import Fetched, Numbers, has_damage
from shardwriter.read.selection import Selection
from shardwriter.storage.folder import Folder
from shardwriter.units import GIB, format_size

Field = tuple[str, Leaf, Shape]  # As `leaves` gives it.
_Found = tuple[int, ...]
_SHAPE_VERSION = 1
_SAMPLE = 32
_WORTH_SAYING = 4 * GIB


def _file_name(folder: Folder, split: Split, subject: str, suffix: str) -> str:
    """Name the file that keeps a measure. The name changes with the shards, so a stale file is never found."""
    shards = [folder.digests.get(shard) or folder.stamp(shard)[:2] for shard in split.shards]
    return f"shardwriter.{split.name}.{hashlib.sha256(repr((shards, subject)).encode()).hexdigest()[:16]}.{suffix}"


def _scan(whole: Selection, what: str) -> Iterator[Sequence[Fetched]]:
    if whole.bytes > _WORTH_SAYING:
        warnings.warn(f"Reading {format_size(whole.bytes)} once, to find {what}. The result is kept.", stacklevel=2)
    return (fetched for _, fetched in in_stored_order(whole, by_column=True))


def value_starts(selection: Selection, field: Field, decode: bool) -> Numbers:
    """Where each record's values start, were they all end to end, and at last their count."""
    runs = []
    for split, start, stop in selection.parts:
        name = _file_name(selection.folder, split, field[0], "lengths.idx")
        home = find_or_write(selection.folder, name, functools.partial(_length_parts, selection, split, field, decode))
        runs.append(home.map_index(name)[start : stop + 1])
    return runs[0] if len(runs) == 1 and not runs[0][0] else starts_of(np.concatenate(list(map(np.diff, runs))))


def _length_parts(selection: Selection, split: Split, field: Field, decode: bool) -> Iterator[bytes]:
    read, total = compile_column_decoder(*field, decode=decode), 0
    yield index_header(split.examples) + bytes(OFFSET.itemsize)
    for fetched in _scan(Selection(selection.folder, selection.metadata, split.name), f"the lengths of {field[0]}"):
        if has_damage(fetched):
            raise next(each for each in fetched if isinstance(each, DamageError))
        column = read(fetched)  # type: ignore[arg-type]
        if isinstance(column, Ragged):
            lengths = np.diff(column.bounds)
        else:  # An undecoded tensor of several open sizes comes with its shape.
            lengths = np.array([len(each["value"] if isinstance(each, dict) else each) for each in column])
        yield (total + np.cumsum(lengths)).astype(OFFSET).tobytes()
        total += int(lengths.sum())


def shared_shape(selection: Selection, field: Field, of_steps: bool = False) -> _Found | None:
    """The shape that all values have, or with `of_steps` all their rows. None if they differ. Damage is passed over."""
    shapes = set()
    for split in {part.split.name: part.split for part in selection.parts}.values():
        whole = Selection(selection.folder, selection.metadata, split.name)
        find = functools.partial(_shapes_in, _shape_reader(field, of_steps))
        # A few examples mostly show that shapes differ, and then there is nothing to keep.
        sample = np.unique(np.linspace(0, whole.count - 1, min(_SAMPLE, whole.count), dtype=np.int64))
        name = _file_name(selection.folder, split, f"{field[0]} {of_steps}", "shape")
        if name not in selection.folder and len(find(whole.fetch(sample))) > 1:
            return None
        home = find_or_write(selection.folder, name, functools.partial(_shape_parts, whole, field[0], find))
        stored = json.loads(home.read(name))
        if stored["format_version"] > _SHAPE_VERSION:
            raise ShardwriterError(f"{home.place(name)} is of a later release. Upgrade shardwriter, or delete it.")
        shapes |= set(map(tuple, stored["shapes"]))
    return None if len(shapes) > 1 else next(iter(shapes), ())


def _shape_parts(whole: Selection, path: str, find: Callable[[Sequence[Fetched]], set[_Found]]) -> list[bytes]:
    shapes = set[_Found]()
    for fetched in _scan(whole, f"whether the shapes of {path} agree"):
        if len(shapes := shapes | find(fetched)) > 1:
            break
    return [json.dumps({"format_version": _SHAPE_VERSION, "field": path, "shapes": sorted(shapes)[:2]}).encode()]


def _shapes_in(read: Callable[[Any], set[_Found]], fetched: Sequence[Fetched]) -> set[_Found]:
    if fetched and not has_damage(fetched):
        with contextlib.suppress(Exception):  # The read that meets a bad record reports it.
            return read(fetched)
    return set[_Found]().union(*(_shapes_in(read, [each]) for each in fetched if len(fetched) > 1))


def _shape_reader(field: Field, of_steps: bool) -> Callable[[Any], set[_Found]]:
    _, leaf, lengths = field
    is_picture = leaf.kind == "image" and len(leaf.shape) == 3 and bool(leaf.shape[-1]) and len(lengths) < 2
    read = compile_column_decoder(*field, decode=not is_picture)

    def size_of(content: bytes) -> _Found:
        return (*open_image(content).size[::-1], leaf.shape[-1] or 0)  # Only the header is read.

    def shapes(fetched: Any) -> set[_Found]:
        column = read(fetched)
        if is_picture and lengths:
            rows = [(() if of_steps else (len(row),), row) for row in column]
            empty = {count for count, row in rows if count and not len(row)}
            return empty | {count + size_of(each) for count, row in rows for each in row}
        if is_picture:
            return set(map(size_of, column))
        if of_steps:
            return {np.shape(step) for row in column for step in (row[:1] if isinstance(row, np.ndarray) else row)}
        if isinstance(column := stacked(column), np.ndarray):
            return {column.shape[1:]}
        # A value that is a list holds arrays of different shapes.
        return {shape for row in column for shape in ([row.shape] if isinstance(row, np.ndarray) else [(), (0,)])}

    return shapes
