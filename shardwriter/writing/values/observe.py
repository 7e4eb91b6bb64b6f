"""Finding the type of one value from a user's function or table."""

import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from shardwriter.codec.faults import shown
from shardwriter.writing.values import audio, images, kinds, limits, video
from shardwriter.writing.values.kinds import Mixed, Unstorable, ValueType

INT64 = range(-(2**63), 2**63)
_INTEGER, _LONG = kinds.Number("int64"), kinds.Number(kinds.LONG_INTEGER)
_PLAIN: dict[type, ValueType] = {
    type(None): kinds.ABSENT,
    bool: kinds.Number("bool"),
    float: kinds.Number("float64"),
    complex: kinds.Number("complex128"),
    bytes: kinds.Bytes(),
    str: kinds.Text(),
}
_FAMILIES: list[tuple[Any, Any]] = [
    (list | tuple | range, list),
    (bytes | bytearray | memoryview, bytes),
    (float, float),
]


def plain(value: Any) -> Any:
    """Tensors as NumPy values, and subclasses and look-alikes of Python's types as those types."""
    if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
        value = _from_torch(value.detach().cpu())
    elif hasattr(value, "__array__") and not isinstance(value, np.ndarray | np.generic | Image.Image):
        value = np.asarray(value)
    if isinstance(value, np.ma.MaskedArray):
        raise Unstorable("a masked array would lose its mask. Store its filled() values and its mask as two fields.")
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind in "OUST":
            return value.tolist()
        return np.asarray(value, value.dtype.newbyteorder("="))[()]
    if isinstance(value, Image.Image):
        return np.asarray(value) if value.mode in ("I", "F") else value
    if isinstance(value, str):
        return value if type(value) is str else "".join(value)
    if isinstance(value, Mapping):
        return with_text_keys(value)
    for family, exact in _FAMILIES:
        if isinstance(value, family):
            return value if type(value) is exact else exact(value)
    return int(value) if isinstance(value, int) and not isinstance(value, bool) else value


def _from_torch(tensor: Any) -> Any:
    torch = sys.modules["torch"]
    if tensor.dtype != torch.bfloat16:
        return tensor.numpy(force=True)
    import ml_dtypes

    return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)


def with_text_keys(mapping: Mapping[Any, Any]) -> dict[str, Any]:
    renamed = {}
    for key, value in mapping.items():
        if not isinstance(key, str | int | np.integer) or key == "":
            raise Unstorable(f"{shown(key)} can't name a feature. Use text or whole numbers as keys.")
        renamed["".join(key) if isinstance(key, str) else str(key)] = value
    if len(renamed) < len(mapping):
        raise Unstorable("two keys are the same as text, such as 0 and '0'. Rename one.")
    return renamed


def is_frame(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.shape[2:] == (3,) and value.size > 0


def is_clip(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.shape[3:] == (3,)


@dataclass(frozen=True)
class Observer:
    paths_are_files: bool = False
    frames_are_images: bool = False

    def kind_of(self, value: Any, depth: int = 0) -> ValueType:
        if type(value) is int:
            return _INTEGER if value in INT64 else _LONG
        if type(value) in _PLAIN:
            return _PLAIN[type(value)]
        if type(value) is kinds.Untouched:
            return kinds.Copied(value.origin.digest)
        if depth > limits.NESTING:
            raise Mixed(f"it is nested more than {limits.NESTING} deep.")
        value = plain(value)
        if isinstance(value, dict):
            kinds.require_few(value)
            return kinds.Record(dict(self._members(value, depth)))
        if isinstance(value, list) or (self.frames_are_images and is_clip(value)):
            return kinds.ListOf(kinds.join_all([self.kind_of(each, depth + 1) for each in value], in_one_list=True))
        if isinstance(value, os.PathLike):
            return self._of_path(os.fspath(value))
        if isinstance(value, Image.Image):
            return replace(images.kind_of(value), palette=value.mode == "P" and value.format != "GIF")
        if isinstance(value, np.ndarray | np.generic) and (
            value.dtype.kind in "biufc" or value.dtype.name == "bfloat16"
        ):
            return self._of_array(value)
        if type(value) is int or type(value) in _PLAIN:
            return self.kind_of(value)
        raise Unstorable(f"no feature holds {shown(value)}. Turn it into a number, text, bytes, an array or a list.")

    def _members(self, members: dict[str, Any], depth: int) -> Iterator[tuple[str, ValueType]]:
        for name in sorted(members):
            try:
                yield name, self.kind_of(members[name], depth + 1)
            except Unstorable as error:
                raise error.within(name) from None

    def _of_array(self, array: Any) -> ValueType:
        if not array.ndim:
            return kinds.Number(array.dtype.name)
        if self.frames_are_images and is_frame(array):
            return kinds.Picture(3, shape=array.shape[:2])
        return kinds.Array(array.dtype.name, array.ndim, array.size == 0, shape=array.shape)

    def _of_path(self, path: str) -> ValueType:
        suffix = os.path.splitext(path)[1].lower() if self.paths_are_files else ""
        if suffix in video.SUFFIXES:
            return kinds.Video()
        if suffix in audio.SUFFIXES:
            return audio.kind_of(path)
        return images.kind_of_file(path) if suffix in images.SUFFIXES else _PLAIN[str]
