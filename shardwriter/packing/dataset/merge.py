"""The features of several datasets as one set. Class labels are matched by name, and all else must agree."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tensorflow_datasets import features

from shardwriter.codec.schema import Feature, Leaf, Shape, child_path, leaves, values_name
from shardwriter.compat.tfds_features import sequence_length
from shardwriter.errors import BuildError
from shardwriter.read.features import StoredFeatures
from shardwriter.writing.values.tfds_features import load_stored, members_of

# For each entry of a record that holds labels: the new number of each old one.
Relabelling = dict[str, list[int]]


def merge_features(sources: Mapping[str, StoredFeatures]) -> tuple[Any, dict[str, Relabelling]]:
    """The features, and how each source's labels change. The first source's classes keep their numbers."""
    loaded = {place: load_stored(stored) for place, stored in sources.items()}
    _require_agreement({place: _fields(sources[place].schema, feature) for place, feature in loaded.items()})
    classes: dict[str, dict[str, int]] = {}
    relabellings: dict[str, Relabelling] = {place: {} for place in sources}
    for place, stored in sources.items():
        for path, leaf, lengths in leaves(stored.schema):
            if leaf.kind == "label" and leaf.names:
                known = classes.setdefault(path, {})
                numbers = [known.setdefault(name, len(known)) for name in leaf.names]
                if numbers != list(range(len(numbers))):
                    relabellings[place][values_name(path, len(lengths))] = numbers
    first = next(iter(loaded.values()))
    return _with_classes(first, "", {path: list(names) for path, names in classes.items()}), relabellings


def describe_leaf(leaf: Leaf, lengths: Shape) -> str:
    shape = ", ".join("?" if size is None else str(size) for size in leaf.shape)
    words = {
        "text": "text",
        "label": f"label, {leaf.classes or len(leaf.names):,} classes" + ("" if leaf.names else " without names"),
        "box": f"box {leaf.box_format}".strip(),
        "custom": leaf.foreign_class,
    }.get(leaf.kind, f"{leaf.dtype} {leaf.kind} ({shape})" if shape else leaf.dtype)
    packing = f", stored as {leaf.encoding}" if leaf.encoding in ("bytes", "zlib") else ""
    return "".join(f"list of {length} " if length else "list of " for length in lengths) + words + packing


def _fields(schema: Feature, feature: Any) -> Mapping[str, tuple[object, str]]:
    """Return, for each field, what must agree, and that in words."""
    rates, fields = dict(_sample_rates(feature, "")), {}
    for path, leaf, lengths in leaves(schema):
        compared = replace(leaf, names=("any",), classes=0) if leaf.kind == "label" and leaf.names else leaf
        rate = f" at {rates[path]} Hz" if rates.get(path) else ""
        fields[path] = (compared, lengths, rate), describe_leaf(leaf, lengths) + rate
    return fields


def _sample_rates(feature: Any, path: str) -> Iterator[tuple[str, int | None]]:
    if isinstance(feature, features.Audio):
        yield path, feature.sample_rate
    elif isinstance(feature, features.Sequence):
        yield from _sample_rates(feature.feature, path)
    else:
        for name, member in members_of(feature).items():
            yield from _sample_rates(member, child_path(path, name))


def _require_agreement(sources: Mapping[str, Mapping[str, tuple[object, str]]]) -> None:
    (first_place, first), *others = sources.items()
    for place, fields in others:
        pairs = {
            path: (first.get(path, (None, "missing")), fields.get(path, (None, "missing")))
            for path in sorted(first.keys() | fields.keys())
        }
        lines = [
            f"  {path}: {one[1]}, against {other[1]}" for path, (one, other) in pairs.items() if one[0] != other[0]
        ]
        if lines:
            remedy = "Bring them to one form first, with shardwriter.write(fn, shardwriter.open(...))."
            raise BuildError("\n".join([f"The features of {first_place} and {place} don't agree:", *lines, remedy]))


def _with_classes(feature: Any, path: str, classes: Mapping[str, Sequence[str]]) -> Any:
    if type(feature) is features.ClassLabel and path in classes:
        return features.ClassLabel(names=classes[path], doc=feature.doc)
    if type(feature) is features.FeaturesDict:
        members = {name: _with_classes(each, child_path(path, name), classes) for name, each in feature.items()}
        return features.FeaturesDict(dict(sorted(members.items())), doc=feature.doc)
    if type(feature) in (features.Sequence, features.Dataset):
        inner = _with_classes(feature.feature, path, classes)
        return type(feature)(inner, length=sequence_length(feature), doc=feature.doc)
    if path in classes and list(feature.names) != classes[path]:
        raise BuildError(f"{path} is a {type(feature).__name__}, whose classes can't be merged. Give it the same ones.")
    return feature
