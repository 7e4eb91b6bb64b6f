"""The features that Hugging Face's `datasets` keeps in a Parquet or Arrow file's schema."""

import contextlib
import functools
import json
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shardwriter.compat.arrow import with_column
from shardwriter.packing.classes import class_name
from shardwriter.packing.tables.arrow_types import change_leaf
from shardwriter.writing.values import kinds
from shardwriter.writing.values.kinds import Unstorable, ValueType

# The names of a label's classes, by the column and the struct members that lead to it. Lists add nothing to that path.
Classes = dict[tuple[str, ...], tuple[str, ...]]


@dataclass
class Declared:
    classes: Classes = field(default_factory=dict)
    media: dict[str, str] = field(default_factory=dict)  # "image", "audio" or "video", by column

    def add(self, feature: Any, path: tuple[str, ...], in_list: bool) -> None:
        match feature:
            case [element] | {"_type": "Sequence" | "List" | "LargeList", "feature": element}:
                self.add(element, path, True)
            case {"_type": "ClassLabel", "names": [_, *_] as names}:
                self.classes[path] = _distinct_names(names)
            case {"_type": "Image" | "Audio" | "Video" as kind} if len(path) == 1 and feature.get("decode", True):
                if kind != "Audio" or not in_list:  # TFDS can't read back a list of audio files.
                    self.media[path[0]] = kind.lower()
            case dict() if not isinstance(feature.get("_type"), str):
                for name, member in feature.items():
                    self.add(member, (*path, name), in_list)


def is_declared(schema: Any) -> bool:
    return b"huggingface" in (schema.metadata or {})


def declared(schema: Any) -> Declared:
    found = Declared()
    with contextlib.suppress(KeyError):
        try:
            features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
            # A tool that drops columns may leave the description as it was.
            found.add({name: it for name, it in features.items() if name in schema.names}, (), False)
        except (ValueError, TypeError, AttributeError):
            raise Unstorable("the Hugging Face features in its schema are damaged. Save it again.") from None
    return found


def _distinct_names(names: list[Any]) -> tuple[str, ...]:
    """TFDS needs each name to be one line, not empty and not repeated. Every class must keep its number."""
    distinct: dict[str, None] = {}
    for number, name in enumerate(map(class_name, map(str, names))):
        while not name or name in distinct:
            name = f"{name} ({number})".strip()
        distinct[name] = None
    return tuple(distinct)


def with_class_names(data: Any, classes: Classes) -> Any:
    """Names in place of numbers, so that files whose classes are in different orders still agree."""
    for path, names in classes.items():
        column = change_leaf(data[path[0]], path[1:], functools.partial(_named, path, names))
        data = with_column(data, path[0], column)
    return data


def _named(path: tuple[str, ...], names: tuple[str, ...], labels: Any) -> Any:
    if labels.type == pa.string():
        return labels
    numbers = labels.cast(pa.int64())
    for number in filter(None, pc.min_max(numbers).as_py().values()):
        if not -1 <= number < len(names):
            reason = f"the label {number} is not among the {len(names)} classes that the schema names."
            raise Unstorable(f"{reason} --column {path[0]}=raw keeps the numbers.").within("/".join(path))
    return pa.array([None, *names], pa.string()).take(pc.add(numbers, 1))


def with_labels(kind: ValueType, classes: Classes, path: tuple[str, ...] = ()) -> ValueType:
    if isinstance(kind, kinds.Record):
        members = {name: with_labels(member, classes, (*path, name)) for name, member in kind.members.items()}
        return replace(kind, members=members)
    if isinstance(kind, kinds.ListOf):
        return replace(kind, element=with_labels(kind.element, classes, path))
    return kinds.Label(classes[path], optional=kind.optional) if path in classes else kind
