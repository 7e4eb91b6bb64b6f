"""TFDS's feature objects: made from what a user declares or a dataset stores, walked, and compared."""

import json
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tensorflow_datasets import features

from shardwriter.changes.digest import digest_bytes
from shardwriter.compat.tfds_features import is_unencoded, sequence_length
from shardwriter.errors import UsageError
from shardwriter.read.features import StoredFeatures
from shardwriter.writing.values.kinds import Unstorable
from shardwriter.writing.values.observe import with_text_keys


def as_features(declared: Any) -> Any:
    try:
        found = features.features_dict.to_feature(_for_tfds(declared))
    except (ValueError, TypeError, Unstorable) as error:
        raise UsageError(f"features= must be a dict of TFDS features: {error}") from None
    if not isinstance(found, features.FeaturesDict):
        raise UsageError(f"features= must be a dict of TFDS features, not a {type(found).__name__}.")
    _require_readable(found, "")
    return found


def _for_tfds(declared: Any) -> Any:
    """Make the declared features' names text, since TFDS can't save a feature that is named by a number."""
    if isinstance(declared, StoredFeatures):
        return load_stored(declared)
    if isinstance(declared, dict):
        return {name: _for_tfds(member) for name, member in with_text_keys(declared).items()}
    if type(declared) is features.FeaturesDict:
        return features.FeaturesDict(_for_tfds(dict(declared.items())), doc=declared.doc)
    return _exact(features.features_dict.to_feature(declared))


def _exact(feature: Any) -> Any:
    """TFDS would round a plain float64 to 32 bits. Stored as its bytes, it reads back whole, in the same shape."""
    if type(feature) in (features.Tensor, features.Scalar) and feature.np_dtype == np.float64 and is_unencoded(feature):
        return features.Tensor(shape=feature.shape, dtype=np.float64, encoding="bytes", doc=feature.doc)
    if type(feature) is features.FeaturesDict:
        return features.FeaturesDict({name: _exact(it) for name, it in feature.items()}, doc=feature.doc)
    if type(feature) in (features.Sequence, features.Dataset):
        return type(feature)(_exact(feature.feature), length=sequence_length(feature), doc=feature.doc)
    return feature


def _require_readable(feature: Any, path: str, lists_in_steps: int | None = None) -> None:
    if isinstance(feature, features.FeaturesDict):
        for name, member in feature.items():
            _require_readable(member, f"{path}/{name}".lstrip("/"), lists_in_steps)
    elif isinstance(feature, features.Dataset):
        _require_readable(feature.feature, path, 0)
    elif isinstance(feature, features.Sequence):
        _require_readable(feature.feature, path, None if lists_in_steps is None else lists_in_steps + 1)
    elif isinstance(feature, features.Image) and lists_in_steps:
        raise UsageError(
            f"features= has a Sequence of images within a Dataset, at {path!r}, which tfds.load can't read back. "
            "Give each image a field of its own, or declare one Tensor of dtype uint8."
        )


def load_stored(stored: StoredFeatures) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        for name, content in stored.label_files.items():
            Path(folder, name).write_bytes(content)
        try:
            feature = features.FeatureConnector.from_json(stored.node)
            feature.load_metadata(folder, stored.stem)
        except (ImportError, ValueError, NotImplementedError) as error:
            raise UsageError(
                f"TFDS can't load the dataset's features: {str(error)[:300]}\n"
                "If one is of a class from outside TFDS, install the module that defines it."
            ) from None
    return feature


def digest_feature(feature: Any) -> str:
    """Digest a feature by the files that TFDS would save, which also hold the names of labels."""
    named = feature if isinstance(feature, features.FeaturesDict) else features.FeaturesDict({"field": feature})
    with tempfile.TemporaryDirectory() as folder:
        named.save_config(folder)
        saved = {path.name: path.read_bytes() for path in sorted(Path(folder).iterdir())}
    # The order of a feature dict's members in the JSON differs from process to process.
    saved["features.json"] = json.dumps(json.loads(saved["features.json"]), sort_keys=True).encode()
    return digest_bytes(repr(saved).encode())


def digest_types(feature: Any) -> str:
    """Digest a feature without the names and the number of any classes."""
    return digest_bytes(re.sub(r'"numClasses": "?\d+', "", json.dumps(feature.to_json(), sort_keys=True)).encode())


def members_of(feature: Any) -> Mapping[str, Any]:
    """The features of the fields within. TFDS stores and reads a sequence of dicts as a dict of sequences."""
    if isinstance(feature, features.FeaturesDict):
        return dict(feature.items())
    if type(feature) is features.Sequence:
        length = sequence_length(feature)
        return {name: features.Sequence(each, length=length) for name, each in members_of(feature.feature).items()}
    return {}
