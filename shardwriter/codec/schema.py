"""`features.json` as a tree of three kinds of node, and the names under which a record stores a field."""

import dataclasses
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from shardwriter.errors import UsageError

PRESENT = "_present"  # After a field's name, it names the flag that is false where that field was missing.
Shape = tuple[int | None, ...]
ValueType = Literal["tensor", "text", "label", "box", "image", "audio", "custom"]

_TFDS_FEATURES = "tensorflow_datasets.core.features."
# Early versions of the file give a class's name and its arguments, and no kind of content.
_CONTENT_OF_CLASS = {
    "Audio": "audio",
    "BBoxFeature": "boundingBox",
    "ClassLabel": "classLabel",
    "Dataset": "sequence",
    "FeaturesDict": "featuresDict",
    "Image": "image",
    "LabeledImage": "image",
    "Scalar": "tensor",
    "Sequence": "sequence",
    "Tensor": "tensor",
    "Text": "text",
    "Translation": "translation",
    "TranslationVariableLanguages": "translation",
    "Video": "video",
}


@dataclass(frozen=True)
class Leaf:
    kind: ValueType
    dtype: str = "string"
    shape: Shape = ()
    encoding: str = "none"  # Or "bytes", "zlib", or "file" for an image or audio file.
    optional: bool = False
    classes: int = 0
    names: tuple[str, ...] = ()
    box_format: str = ""
    foreign_class: str = ""  # A class from outside TFDS, which may have had its own way to decode.


@dataclass(frozen=True)
class Group:
    children: dict[str, "Feature"]


@dataclass(frozen=True)
class Repeated:
    item: "Feature"
    length: int | None = None
    as_steps: bool = False  # A `Dataset` reads as a list of items, and a `Sequence` as one item of lists.


Feature = Leaf | Group | Repeated


def parse_features(
    node: dict[str, Any], read_text: Callable[[str], str | None], stem: str | None = None, foreign_parent: str = ""
) -> Feature:
    """Parse a node of features.json.

    `read_text` gives a label file's content, or None. Raises LookupError, TypeError or ValueError on nonsense.
    """
    python_class, form, content = _content(node)
    foreign = foreign_parent if python_class.startswith(_TFDS_FEATURES) else python_class
    shape, dtype = _shape(content.get("shape")), str(content.get("dtype") or "")
    encoding = str(content.get("encoding") or "none").lower()

    def leaf(kind: ValueType, dtype: str, shape: Shape = (), **details: Any) -> Leaf:
        return Leaf(kind, "string" if dtype in ("object", "str") else dtype, shape, foreign_class=foreign, **details)

    def names() -> tuple[str, ...]:
        lines = (read_text(f"{stem}.labels.txt") or "").replace("\r", "\n").split("\n")
        return tuple(filter(None, map(str.strip, lines)))

    match form:
        case "featuresDict":
            children = sorted(content.get("features", {}).items())
            return Group(
                {key: parse_features(each, read_text, member_stem(stem, key), foreign) for key, each in children}
            )
        case "sequence":
            item = parse_features(content["feature"], read_text, stem, foreign)
            return Repeated(item, _size(content.get("length", 0)), as_steps=python_class.endswith(".Dataset"))
        case "translation" if content.get("variableLanguagesPerExample") or python_class.endswith("VariableLanguages"):
            return Repeated(Group({"language": Leaf("text"), "translation": Leaf("text")}))
        case "translation":
            return Group({language: Leaf("text") for language in sorted(content["languages"])})
        case "video":
            return Repeated(leaf("image", dtype or "uint8", shape[1:], encoding="file"), shape[0])
        case "image":
            return leaf("image", dtype or "uint8", shape or (None, None, 3), encoding="file", names=names())
        case "audio":
            return leaf("audio", dtype, shape, encoding="file" if content.get("lazyDecode") else encoding)
        case "classLabel":
            return leaf("label", "int64", classes=int(content.get("numClasses") or 0), names=names())
        case "boundingBox":
            return leaf("box", "float32", (4,), box_format=content.get("bboxFormat", ""))
        case "text" if content.get("useEncoder"):
            return leaf("tensor", "int64", (None,))
        case "text":
            # The file doesn't say whether a text is optional, but only an optional one can be absent.
            return leaf("text", "string", optional=True)
        case "tensor":
            return leaf("tensor", dtype, shape, encoding=encoding, optional=bool(content.get("optional")))
    return Leaf("custom", foreign_class=python_class)


def member_nodes(node: dict[str, Any]) -> dict[str, dict[str, Any]] | None:
    """The nodes of a `FeaturesDict`'s fields. None for any other feature."""
    _, form, content = _content(node)
    return dict(sorted(content.get("features", {}).items())) if form == "featuresDict" else None


def member_stem(stem: str | None, name: str) -> str:
    """How TFDS begins the names of a field's files, such as "objects-label" in "objects-label.labels.txt"."""
    return ("" if stem is None else f"{stem}-") + name.replace("/", ".")


def prune_node(node: dict[str, Any], kept: Feature) -> dict[str, Any]:
    """Return `node` with only the fields that `select` left in `kept`."""
    python_class, form, content = _content(node)
    if form == "sequence" and isinstance(kept, Repeated):
        content = {**content, "feature": prune_node(content["feature"], kept.item)}
    elif form == "featuresDict" and isinstance(kept, Group):
        content = {"features": {key: prune_node(content["features"][key], each) for key, each in kept.children.items()}}
    elif form == "translation" and isinstance(kept, Group):
        content = {**content, "languages": list(kept.children)}
    else:
        return node
    return {"pythonClassName": python_class, form: content}


def _content(node: dict[str, Any]) -> tuple[str, str | None, dict[str, Any]]:
    if "type" in node:
        python_class, content = node["type"], node["content"]
    else:
        python_class, content = node["pythonClassName"], node.get("jsonFeature", {}).get("json", {})
        for form in _CONTENT_OF_CLASS.values():
            if form in node:
                return python_class, form, node[form]
    if not python_class.startswith(_TFDS_FEATURES):
        return python_class, None, {}
    known = _CONTENT_OF_CLASS.get(python_class.rpartition(".")[2])
    content = json.loads(content) if isinstance(content, str) else content
    if known == "featuresDict" and not node.get("proto_cls"):
        return python_class, known, {"features": content}
    return python_class, known, {_camel_case(key): value for key, value in content.items()}


def _camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(map(str.title, rest))


def _size(size: str | int | None) -> int | None:
    return None if size is None or int(size) < 0 else int(size)


def _shape(shape: Any) -> Shape:
    return tuple(map(_size, shape.get("dimensions", ()) if isinstance(shape, dict) else shape or ()))


def child_path(path: str, name: str) -> str:
    return f"{path}/{name}" if path else name


def values_name(path: str, sequences: int) -> str:
    """The list that holds a leaf's values. Within two or more sequences they are flat, beside lists of row lengths."""
    return path if sequences < 2 else f"{path}/ragged_flat_values"


def row_lengths_name(path: str, level: int) -> str:
    return f"{path}/ragged_row_lengths_{level}"


def numpy_dtype(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        import ml_dtypes

        name = ml_dtypes.bfloat16.__name__  # The import has taught NumPy this name.
    return np.dtype(object if name == "string" else name)


def leaves(feature: Feature, path: str = "", lengths: Shape = ()) -> Iterator[tuple[str, Leaf, Shape]]:
    """Each leaf with its path, such as "objects/label", and the lengths of the sequences around it."""
    if isinstance(feature, Leaf):
        yield path, feature, lengths
    elif isinstance(feature, Repeated):
        yield from leaves(feature.item, path, (*lengths, feature.length))
    else:
        for name, child in feature.children.items():
            yield from leaves(child, child_path(path, name), lengths)


def sequences(feature: Feature, path: str = "") -> Iterator[tuple[str, Repeated]]:
    """Those that lie within no other, each with its path."""
    if isinstance(feature, Repeated):
        yield path, feature
    elif isinstance(feature, Group):
        for name, child in feature.children.items():
            yield from sequences(child, child_path(path, name))


def select(feature: Feature, fields: Sequence[str]) -> Feature:
    """Return only the named fields, each with everything below it."""
    paths = [path for path, _, _ in leaves(feature)]
    if isinstance(fields, str) or not fields:
        raise UsageError(f"fields is {fields!r}. Give a list of one or more of: {', '.join(paths)}.")
    unmatched = set(fields)

    def prune(node: Feature, path: str, chosen: bool) -> Feature | None:
        # By node and not by prefix: "image" and "image/id" can be unrelated neighbours.
        chosen = chosen or path in fields
        unmatched.discard(path)
        if isinstance(node, Leaf):
            return node if chosen else None
        if isinstance(node, Repeated):
            item = prune(node.item, path, chosen)
            return item and dataclasses.replace(node, item=item)
        pruned = {name: prune(child, child_path(path, name), chosen) for name, child in node.children.items()}
        kept = {name: child for name, child in pruned.items() if child}
        return Group(kept) if kept else None

    selected = prune(feature, "", False)
    if unmatched or selected is None:
        raise UsageError(f"There is no field {min(unmatched or fields)!r}. Choose from: {', '.join(paths)}.")
    return selected


def is_within(path: str, field: str) -> bool:
    return path == field or path.startswith(f"{field}/")
