"""What loose `tf.train.Example` records show of their fields, and the TFDS features that read them as they are."""

import io
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image

from shardwriter.errors import BuildError, UsageError
from shardwriter.packing.classes import class_name, in_class_order
from shardwriter.writing.values import limits

_WORDS = {"bytes_list": "bytes", "int64_list": "whole numbers", "float_list": "fractions"}
_STORED_AS = {
    "text": ["bytes_list"],
    "image": ["bytes_list"],
    "int": ["int64_list"],
    "bool": ["int64_list"],
    "float": ["float_list"],
    "label": ["bytes_list", "int64_list"],
}
_MAX_CLASSES = 1_000_000


@dataclass
class FieldSummary:
    """One field, over many records."""

    wanted: str | None  # What --column asks for.
    lists: dict[str, str] = field(default_factory=dict)  # Each kind of list that held it, and a file where one did.
    records: int = 0
    lengths: set[int] = field(default_factory=set)  # It is enough to know two.
    contents: set[str] = field(default_factory=set)  # Of bytes: "text", "L" or "RGB" for an image, or "other".
    values: set[Any] = field(default_factory=set)  # Only for labels and booleans.

    def add(self, stored: Any, path: str) -> None:
        kind = stored.WhichOneof("kind")
        values = getattr(stored, kind).value if kind else ()
        self.records += 1
        if len(self.lengths) < 2:
            self.lengths.add(len(values))
        if kind:
            self.lists.setdefault(kind, path)
        if self.wanted in ("label", "bool") and len(self.values) <= _MAX_CLASSES:
            self.values.update(values)
        if kind == "bytes_list" and "other" not in self.contents:
            self.contents.update(map(_content_of, values))

    def merge(self, other: "FieldSummary") -> None:
        self.lists = other.lists | self.lists
        self.records += other.records
        self.lengths |= other.lengths
        self.contents |= other.contents
        self.values |= other.values

    def classes(self) -> dict[bytes, int] | None:
        """The number of each value, for a label that is stored as text."""
        if self.wanted != "label" or "bytes_list" not in self.lists:
            return None
        names = {value: class_name(value.decode(errors="backslashreplace")) for value in self.values}
        numbers = {name: number for number, name in enumerate(self._class_names())}
        return {value: numbers.get(name, -1) for value, name in names.items()}

    def feature(self, name: str, records: int) -> tuple[Any, str]:
        """The feature, and its description. A field that always has one value is a scalar, and any other a list."""
        from tensorflow_datasets import features

        if len(self.lists) > 1:
            found = " and ".join(f"{_WORDS[kind]} in {path}" for kind, path in sorted(self.lists.items()))
            raise BuildError(f"The field {name!r} holds {found}. Pack them apart, or give --column {name}=drop.")
        element, words = self._element(name, next(iter(self.lists), "bytes_list"))
        if self.records == records and self.lengths == {1}:
            return element, words
        if isinstance(element, features.Image):  # TensorFlow decodes no list of images that differ in size.
            element, words = features.Tensor(shape=(), dtype=np.str_), "image files as bytes"
        length = min(self.lengths) if self.records == records and len(self.lengths) == 1 else None
        if length and type(element) is features.Tensor:
            return features.Tensor(shape=(length,), dtype=element.np_dtype), f"{words} array ({length})"
        return features.Sequence(element), f"list of {words}"

    def _element(self, name: str, kind: str) -> tuple[Any, str]:
        from tensorflow_datasets import features

        wanted, flag = self.wanted, f"--column {name}={self.wanted}"
        if wanted and kind not in _STORED_AS.get(wanted, ()):
            choices = ", ".join(each for each, kinds in _STORED_AS.items() if kind in kinds)
            raise UsageError(f"{flag}: the field holds {_WORDS[kind]}. Choose from {choices} and drop.")
        if wanted == "label":
            if len(self.values) > _MAX_CLASSES:
                raise UsageError(f"{flag}: the field has over {_MAX_CLASSES:,} different values. Leave that out.")
            if kind == "bytes_list":
                return features.ClassLabel(names=(names := self._class_names())), f"label, {len(names):,} classes"
            if min(self.values, default=0) < -1:
                raise UsageError(f"{flag}: the field holds {min(self.values)}, and classes count from 0.")
            count = max(self.values, default=0) + 1
            return features.ClassLabel(num_classes=count), f"label, {count:,} classes"
        if wanted == "bool" and not self.values <= {0, 1}:
            raise UsageError(f"{flag}: the field holds {min(self.values - {0, 1})}, and not only 0 and 1.")
        if kind != "bytes_list":
            dtype = np.bool_ if wanted == "bool" else np.int64 if kind == "int64_list" else np.float32
            return features.Tensor(shape=(), dtype=dtype), np.dtype(dtype).name
        if wanted == "image" or (not wanted and self.contents and self.contents <= {"L", "RGB"}):
            channels = 1 if self.contents == {"L"} else 3
            return features.Image(shape=(None, None, channels)), f"image (?, ?, {channels})"
        if wanted == "text" or self.contents <= {"text"}:
            return features.Text(), "text"
        return features.Tensor(shape=(), dtype=np.str_), "bytes"

    def _class_names(self) -> tuple[str, ...]:
        return in_class_order({class_name(value.decode(errors="backslashreplace")) for value in self.values} - {""})


def _content_of(value: bytes) -> str:
    """Say what a byte string holds.

    Only an image that decodes without loss to 1 or 3 channels of 8 bits counts as one.
    """
    try:
        if value.startswith(b"\xff\xd8\xff") or (value.startswith(b"\x89PNG") and value[24:25] == b"\x08"):
            picture = Image.open(io.BytesIO(value), formats=("JPEG", "PNG"))
            is_plain = picture.mode in ("L", "RGB") and not picture.has_transparency_data
            return picture.mode if is_plain and picture.width * picture.height <= limits.PIXELS else "other"
        value.decode()
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return "other"
    return "other" if b"\0" in value else "text"
