"""One COCO file as a SQLite database, in which a worker finds an image's objects without holding the others."""

import contextlib
import functools
import itertools
import json
import os
import sqlite3
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from shardwriter.codec.faults import shown
from shardwriter.errors import BuildError
from shardwriter.format import durable
from shardwriter.packing.classes import class_name
from shardwriter.packing.coco import shapes
from shardwriter.packing.coco.stream import entries

_TABLES = """
PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
CREATE TABLE images (id UNIQUE, name, width, height);
CREATE TABLE bad_images (id);
CREATE TABLE boxes (image, category, x, y, width, height, is_crowd, angle, outline, keypoints, is_given);
CREATE TABLE captions (image, text);
"""
_SLACK = 1  # Rounding leaves many a box this many pixels over the edge.
_FAR = 4
_OVERHANGS = "max(-x, -y, x + b.width - ifnull(i.width, 1e9), y + b.height - ifnull(i.height, 1e9)) > {}"


class Box(NamedTuple):
    category: int | str
    x: float
    y: float
    width: float
    height: float
    is_crowd: int
    angle: float
    outline: str | None  # as JSON, like the keypoints
    keypoints: str | None


class Annotated(NamedTuple):
    id: int | str
    name: str
    width: float | None
    height: float | None
    boxes: list[Box]
    captions: list[str]


@dataclass
class Contents:
    categories: dict[int | str, str] = field(default_factory=dict)
    text_ids: bool = False
    box_format: str = "xywh"
    captions: int = 0
    far_overhanging: int = 0
    like_corners: int = 0  # Boxes whose last two numbers exceed their first two.
    like_fractions: int = 0
    overhanging: int = 0
    rotated: int = 0
    outlined: int = 0
    boxes: int = 0
    max_keypoints: int = 0
    unread: set[str] = field(default_factory=set)  # Of "segmentation" and "keypoints", those that were not asked for.


def file_name(image: dict[str, Any]) -> str:
    """LVIS has only an address, which ends in COCO's folder and file."""
    name = image.get("file_name") or "/".join(str(image.get("coco_url") or "").split("/")[-2:])
    return name if isinstance(name, str) else ""


class _NeedsShapes(Exception):
    """An annotation has no box, but an outline or keypoints. They are slow to read, and so were passed over."""


def build(path: str, target: Path, extras: list[str], box_format: str | None, skip: Callable[[str], None]) -> Contents:
    """Index an annotation file in SQLite.

    `extras` may name "segmentation" and "keypoints". A bad entry is left out once `skip` returns.
    """
    calls, reported = itertools.count(), 0

    def skip_once(fault: str) -> None:
        nonlocal reported
        if next(calls) == reported:
            reported += 1
            skip(fault)

    try:
        return _build(path, target, extras, Contents(box_format=box_format or "xywh"), skip_once)
    except _NeedsShapes:
        calls = itertools.count()
        contents = _build(
            path, target, ["segmentation", "keypoints"], Contents(box_format=box_format or "xywh"), skip_once
        )
        present = {"segmentation": contents.outlined, "keypoints": contents.max_keypoints}
        contents.unread = {name for name, count in present.items() if count and name not in extras}
        return contents


def _build(path: str, target: Path, extras: list[str], contents: Contents, skip: Callable[[str], None]) -> Contents:
    target.unlink(missing_ok=True)
    with contextlib.closing(sqlite3.connect(target)) as database:
        database.executescript(_TABLES)
        for section, entry in entries(path, extras=extras):
            try:
                _ADD[section](database, contents, entry)
            except (KeyError, ValueError, OverflowError, sqlite3.IntegrityError) as error:
                reason = {KeyError: f"it has no {error}", sqlite3.IntegrityError: "its id is taken"}.get(type(error))
                entry.pop("unread", None)
                skip(f"{path}: fix {shown(entry)} in {section!r}: {reason or error}.")
                if section == "images":
                    with contextlib.suppress(KeyError, ValueError, OverflowError):
                        database.execute("INSERT INTO bad_images VALUES (?)", (_id(entry["id"]),))
        database.execute("CREATE INDEX by_image ON boxes (image)")
        database.execute("CREATE INDEX captions_by_image ON captions (image)")
        _drop_strays(database, contents, lambda reason: skip(f"{path}: an annotation has {reason}"))
        if contents.box_format.endswith("-relative"):
            _scale_to_pixels(database, path)
        database.commit()
        counts = database.execute(
            f"SELECT total({_OVERHANGS.format(_SLACK)}), total({_OVERHANGS.format(_FAR)}), "
            "total(b.width > x AND b.height > y), total(max(x, y, b.width, b.height) <= 1 AND min(b.width, "
            "b.height) < 1) "
            "FROM boxes b JOIN images i ON i.id = b.image"
        ).fetchone()
        contents.overhanging, contents.far_overhanging, contents.like_corners, contents.like_fractions = map(
            int, counts
        )
        contents.boxes, contents.outlined, contents.rotated = database.execute(
            "SELECT count(*), count(outline), count(nullif(angle, 0)) FROM boxes"
        ).fetchone()
    durable.sync(target)
    return contents


def _scale_to_pixels(database: sqlite3.Connection, path: str) -> None:
    if database.execute("SELECT 1 FROM images WHERE width IS NULL OR height IS NULL").fetchone():
        raise BuildError(f"{path}: relative boxes need each image's width and height. Add them.")
    width, height = (f"(SELECT {side} FROM images WHERE id = image)" for side in ("images.width", "images.height"))
    database.execute(
        f"UPDATE boxes SET x = x * {width}, width = width * {width}, y = y * {height}, height = height * {height} "
        "WHERE is_given"
    )


def _drop_strays(database: sqlite3.Connection, contents: Contents, skip: Callable[[str], None]) -> None:
    # Where two images have one id, nothing says whose the annotations are, so both go.
    database.execute("DELETE FROM images WHERE id IN bad_images")
    database.execute("DELETE FROM boxes WHERE image IN bad_images")
    for (image,) in database.execute(
        "SELECT image FROM (SELECT image FROM boxes UNION ALL SELECT image FROM captions) "
        "WHERE image NOT IN (SELECT id FROM images) AND image NOT IN bad_images"
    ):
        skip(f'the image_id {image!r}, which "images" lacks. Fix one.')
    database.execute("DELETE FROM boxes WHERE image NOT IN (SELECT id FROM images)")
    for category, count in database.execute("SELECT category, count(*) FROM boxes GROUP BY category").fetchall():
        if category not in contents.categories:
            for _ in range(count):
                skip(f'the category_id {category!r}, which "categories" lacks. Fix one.')
            database.execute("DELETE FROM boxes WHERE category = ?", (category,))


def _add_category(database: sqlite3.Connection, contents: Contents, entry: dict[str, Any]) -> None:
    if _id(entry["id"]) in contents.categories:
        raise ValueError("its id is taken")
    contents.categories[_id(entry["id"])] = class_name(str(entry["name"] or "")) or str(entry["id"])


def _add_image(database: sqlite3.Connection, contents: Contents, entry: dict[str, Any]) -> None:
    size = [shapes.number(entry[side]) if entry.get(side) else None for side in ("width", "height")]
    if not file_name(entry):
        raise KeyError("file_name")
    contents.text_ids |= isinstance(_id(entry["id"]), str)
    database.execute("INSERT INTO images VALUES (?, ?, ?, ?)", (_id(entry["id"]), file_name(entry), *size))


def _add_annotation(database: sqlite3.Connection, contents: Contents, entry: dict[str, Any]) -> None:
    contents.unread.update(entry.get("unread", ()))
    if isinstance(entry.get("segments_info"), list):  # A panoptic file has one annotation for all of an image.
        for segment in entry["segments_info"]:
            if not isinstance(segment, dict):
                raise ValueError("segments_info is a list of objects")
            _add_annotation(database, contents, segment | {"image_id": entry["image_id"], "segments_info": None})
        return
    if isinstance(entry.get("caption"), str) and not entry.get("bbox"):
        contents.captions += 1
        database.execute("INSERT INTO captions VALUES (?, ?)", (_id(entry["image_id"]), entry["caption"]))
        return
    outline, keypoints = shapes.outline_of(entry), shapes.keypoints_of(entry)
    box = shapes.box_of(entry, contents.box_format) if entry.get("bbox") else shapes.box_around(outline, keypoints)
    if not box:
        raise _NeedsShapes if entry.get("unread") else ValueError("it has no bbox, outline, keypoints or caption")
    is_crowd = entry.get("iscrowd") not in (None, 0, "0", "false", "")
    extras = [json.dumps(each) if each else None for each in (outline, keypoints)]
    row = (
        _id(entry["image_id"]),
        _id(entry["category_id"]),
        *box,
        is_crowd,
        shapes.angle_of(entry),
        *extras,
        bool(entry.get("bbox")),
    )
    database.execute("INSERT INTO boxes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
    contents.max_keypoints = max(contents.max_keypoints, len(keypoints) // 3)


_ADD = {"categories": _add_category, "images": _add_image, "annotations": _add_annotation}


def _id(value: Any) -> int | str:
    """Exporters write one id as 7, 7.0 and "7"."""
    if isinstance(value, str):
        is_number = value.isascii() and value.isdigit() and len(value) < 19 and str(int(value)) == value
        return int(value) if is_number else value
    if not isinstance(value, int | float) or value % 1 or (isinstance(value, float) and abs(value) > 2**53):
        raise ValueError(f"{json.dumps(value)} is no id")
    return int(value)


@functools.lru_cache(maxsize=4)
def _connection(path: Path, pid: int) -> sqlite3.Connection:
    """One for each process, since a connection must not cross a fork."""
    return sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True, check_same_thread=False)


def names(path: Path) -> Iterator[tuple[int, str]]:
    with contextlib.closing(sqlite3.connect(path)) as database:
        yield from database.execute("SELECT rowid, name FROM images ORDER BY rowid")


def image_at(path: Path, row: int) -> Annotated:
    database = _connection(path, os.getpid())
    image, name, width, height = database.execute("SELECT * FROM images WHERE rowid = ?", (row,)).fetchone()
    boxes = database.execute("SELECT * FROM boxes WHERE image = ? ORDER BY rowid", (image,))
    captions = database.execute("SELECT text FROM captions WHERE image = ? ORDER BY rowid", (image,))
    return Annotated(image, name, width, height, [Box(*box[1:-1]) for box in boxes], [text for (text,) in captions])
