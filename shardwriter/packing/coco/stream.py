"""The entries of a COCO file, one at a time. Outlines, most of its size, are built only if asked for."""

import codecs
import re
from collections.abc import Collection, Iterator
from typing import IO, Any

import ijson

from shardwriter.errors import BuildError
from shardwriter.packing.coco.shapes import ANGLE_KEYS
from shardwriter.writing.values import files, limits

Events = Iterator[tuple[str, Any]]
_WANTED = {
    "images": {"id", "file_name", "coco_url", "width", "height"},
    "annotations": {
        "id",
        "image_id",
        "category_id",
        "bbox",
        "iscrowd",
        "attributes",
        "caption",
        "segments_info",
        *ANGLE_KEYS,
    },
    "categories": {"id", "name"},
}
_EXTRAS = ("segmentation", "keypoints")
_OPENERS, _CLOSERS = ("start_map", "start_array"), ("end_map", "end_array")
_STRING_OR_NAN = re.compile(rb'("[^"\\]*(?:\\.[^"\\]*)*"?)|NaN|-?Infinity', re.DOTALL)
_NOT_COCO = 'is not a COCO file, which is one object with a list of "images". For a table, give --source-format jsonl.'


def entries(
    path: str, sections: Collection[str] = tuple(_WANTED), extras: Collection[str] = ()
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield a file's entries, each with the name of its section. Reading ends once these sections have been read.

    `extras` are further keys to read. An entry lists under "unread" those that it has and that were not asked for.
    """
    left = set(sections)
    with files.open_unzipped(path) as file:
        events = ijson.basic_parse(_StrictJson(file), use_float=True)
        try:
            if next(events)[0] != "start_map":
                raise BuildError(f"{path} {_NOT_COCO}")
            for event, name in events:
                if event != "map_key":
                    continue
                event, _ = next(events)
                if name in sections and event == "start_array":
                    yield from ((name, entry) for entry in _section(events, name, extras))
                    left.discard(name)
                    if not left and len(sections) < len(_WANTED):
                        return
                elif event in _OPENERS:
                    _pass_over(events)
        except (ijson.JSONError, ValueError) as error:
            detail = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
            raise BuildError(f"{path} is not valid JSON in UTF-8: {' '.join(detail.split())[:200]}") from None
    if "images" in left:
        raise BuildError(f"{path} {_NOT_COCO}")


class _StrictJson:
    """The file without a byte-order mark, and with null for the NaN and Infinity that Python writes.

    The parser would refuse the whole file for those, where only one entry is bad.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._rest = file.read(3).removeprefix(codecs.BOM_UTF8)
        self._in_string = False

    def read(self, size: int) -> bytes:
        if not size:
            return b""
        # Up to a comma, so that neither a word nor an escape is cut in two.
        parts = [self._rest]
        while (more := self._file.read(size)) and b"," not in more and len(parts) * size < limits.ROW_BYTES:
            parts.append(more)
        head, comma, self._rest = more.rpartition(b",")
        text = b"".join([*parts, head, comma])
        opening = b'"' * self._in_string
        self._in_string ^= bool(text.replace(b"\\\\", b"").replace(b'\\"', b"").count(b'"') % 2)
        if b"NaN" in text or b"Infinity" in text:
            return _STRING_OR_NAN.sub(lambda match: match[1] or b"null", opening + text)[len(opening) :]
        return text


def _section(events: Events, name: str, extras: Collection[str]) -> Iterator[dict[str, Any]]:
    wanted = _WANTED[name].union(extras if name == "annotations" else ())
    while (event := next(events)[0]) != "end_array":
        if event != "start_map":
            raise ValueError(f'"{name}" must be a list of objects')
        entry: dict[str, Any] = {}
        while (key := next(events))[0] != "end_map":
            event, value = next(events)
            if key[1] in wanted:
                entry[key[1]] = _built(event, events, 1) if event in _OPENERS else value
            elif event in _OPENERS and _pass_over(events) and key[1] in _EXTRAS:
                entry.setdefault("unread", []).append(key[1])
        yield entry


def _built(opener: str, events: Events, depth: int) -> Any:
    if depth > limits.NESTING:
        raise ValueError(f"it is nested more than {limits.NESTING} deep")
    values = []  # An object's keys and values in turn.
    for event, value in events:
        if event in _CLOSERS:
            break
        values.append(_built(event, events, depth + 1) if event in _OPENERS else value)
    return values if opener == "start_array" else dict(zip(values[::2], values[1::2], strict=True))


def _pass_over(events: Events) -> bool:
    """Whether the list or object held anything."""
    event, _ = next(events)
    if event in _CLOSERS:
        return False
    depth = 1 + (event in _OPENERS)
    for event, _ in events:
        if event == "number":
            continue
        depth += (event in _OPENERS) - (event in _CLOSERS)
        if not depth:
            break
        if depth > limits.NESTING:
            raise ValueError(f"it is nested more than {limits.NESTING} deep")
    return True
