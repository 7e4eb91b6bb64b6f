"""How the features and classes of two builds differ."""

import re
from dataclasses import dataclass, field

from shardwriter.codec.schema import Feature, Leaf, Shape, leaves
from shardwriter.read.type_names import type_name


@dataclass(frozen=True)
class ClassChanges:
    added: list[str]
    removed: list[str]
    renumbered: dict[str, tuple[int, int]]  # the old and the new number


@dataclass(frozen=True)
class FeatureChanges:
    added: dict[str, str] = field(default_factory=dict)  # each with its type
    removed: dict[str, str] = field(default_factory=dict)
    retyped: dict[str, tuple[str, str]] = field(default_factory=dict)  # the old and the new type
    classes: dict[str, ClassChanges] = field(default_factory=dict)


def _type_of(leaf: Leaf, lengths: Shape) -> str:
    """How many classes there are is no part of it."""
    return re.sub(r" of [\d,]+ classes$", "", type_name(leaf, lengths))


def class_names(leaf: Leaf) -> list[str]:
    return list(leaf.names) or list(map(str, range(leaf.classes)))


def compare_features(old: Feature, new: Feature) -> FeatureChanges:
    before, after = ({path: (leaf, lengths) for path, leaf, lengths in leaves(each)} for each in (old, new))
    changes = FeatureChanges(
        added={path: _type_of(*after[path]) for path in after if path not in before},
        removed={path: _type_of(*before[path]) for path in before if path not in after},
    )
    for path in (path for path in before if path in after):
        if (types := (_type_of(*before[path]), _type_of(*after[path])))[0] != types[1]:
            changes.retyped[path] = types
        elif (was := class_names(before[path][0])) != (now := class_names(after[path][0])):
            numbers, new_numbers = ({name: at for at, name in enumerate(each)} for each in (was, now))
            changes.classes[path] = ClassChanges(
                [name for name in now if name not in numbers],
                [name for name in was if name not in new_numbers],
                {name: (at, new_numbers[name]) for name, at in numbers.items() if new_numbers.get(name, at) != at},
            )
    return changes
