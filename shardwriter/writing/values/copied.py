"""How a field is stored that a function passes on from another dataset: under the feature that it had there."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from tensorflow_datasets import features

from shardwriter.writing.values import kinds
from shardwriter.writing.values.declared import converter
from shardwriter.writing.values.kinds import Unstorable, Untouched
from shardwriter.writing.values.leaves import Context, Misfit, Storage
from shardwriter.writing.values.tfds_features import members_of


def copied(kind: kinds.Copied, context: Context) -> Storage:
    """An untouched value passes as it is. A changed one is stored as if the feature had been declared."""
    feature = context.source_features[kind.feature]
    convert_changed = converter(feature, context.image_options)

    def convert(value: Any) -> Any:
        if type(value) is Untouched:
            if value.origin.digest != kind.feature:
                raise Misfit
            return value
        if value is None:
            raise Misfit
        value = kinds.without_marks(value)
        _require_no_truncation(feature, value)
        return convert_changed(value)

    return Storage(feature, convert, _blank(feature, kind), f"{type(feature).__name__}, as in the source")


def _blank(feature: Any, kind: kinds.Copied) -> Any:
    if isinstance(feature, features.Sequence):
        return []
    if isinstance(feature, features.ClassLabel):
        return -1
    if isinstance(feature, features.Image):
        return np.zeros([size or 1 for size in feature.shape], feature.np_dtype)
    if isinstance(feature, features.Tensor):
        fill = b"" if np.dtype(feature.np_dtype).kind in "OU" else 0
        return np.full([size or 0 for size in feature.shape], fill, object if fill == b"" else feature.np_dtype)[()]
    if kind.optional:
        raise Unstorable(f"some examples lack it, and a {type(feature).__name__} has no blank value. Give it in all.")
    return None


def _require_no_truncation(feature: Any, value: Any) -> None:
    """TFDS would cut a fraction down to the whole number that the source's feature holds."""
    if members := members_of(feature):
        if isinstance(value, Mapping):
            for name in members.keys() & value.keys():
                _require_no_truncation(members[name], value[name])
    elif isinstance(feature, features.Sequence):
        if isinstance(value, list | tuple | np.ndarray):
            for each in value:
                _require_no_truncation(feature.feature, each)
    elif isinstance(feature, features.Tensor) and (dtype := np.dtype(feature.np_dtype)).kind in "biu":
        try:
            given = np.asarray(value)
        except ValueError:  # Uneven lists, which the encoder refuses.
            return
        with np.errstate(invalid="ignore"):
            if given.dtype.kind in "iuf" and not np.array_equal(given.astype(dtype), given):
                raise Unstorable(
                    f"other examples keep the source's {dtype} there, which can't hold this value. "
                    "Convert the field in every example, or declare features=."
                )
