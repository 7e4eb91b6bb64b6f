"""Storing examples under features that an earlier build inferred, without the type that they were inferred from.

Several types can share a feature: text and very long integers, or a list of floats and an array. Each example's own
type settles which is meant.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from tensorflow_datasets import features

from shardwriter.codec.schema import PRESENT
from shardwriter.writing.values import kinds
from shardwriter.writing.values.images import ImageOptions
from shardwriter.writing.values.kinds import ValueType
from shardwriter.writing.values.layout import layout
from shardwriter.writing.values.leaves import Misfit
from shardwriter.writing.values.observe import Observer
from shardwriter.writing.values.tfds_features import digest_feature


def converter_for_inferred(
    stored: Any, image_options: ImageOptions, observer: Observer, source_features: Mapping[str, Any]
) -> Callable[[Any], Any]:
    converters: dict[str, Callable[[Any], Any]] = {}

    def convert(example: Any) -> Any:
        seen = observer.kind_of(example)
        if (name := repr(seen)) not in converters:
            converters[name] = layout(
                kind_behind(stored, _with_copies(stored, seen, source_features)),
                image_options,
                observer,
                source_features,
            ).convert
        try:
            return converters[name](example)
        except Misfit:
            raise kinds.Unstorable("it does not fit the features of the stored dataset.") from None

    return convert


def _with_copies(feature: Any, seen: ValueType, source_features: Mapping[str, Any]) -> ValueType:
    """A field that has a source's feature counts as copied, even if this example has changed it."""
    if type(feature) is not features.FeaturesDict:
        digest = digest_feature(feature) if source_features else ""
        return kinds.Copied(digest) if digest in source_features else seen
    if not source_features or not isinstance(seen, kinds.Record):
        return seen
    names = [name for name in feature.keys() if name in seen.members or name + PRESENT in feature]  # noqa: SIM118
    found = {name: _with_copies(feature[name], seen.members.get(name, kinds.ABSENT), source_features) for name in names}
    return kinds.Record({**seen.members, **found})


def kind_behind(feature: Any, seen: ValueType) -> ValueType:
    """A type that is stored as `feature`, and that holds `seen` if one does."""
    if isinstance(seen, kinds.Copied):
        return seen
    if isinstance(feature, features.FeaturesDict):
        if "sample_rate" in feature and not isinstance(seen, kinds.Record | kinds.Nothing):
            return kind_behind(feature["samples"], seen)
        return _record(feature, seen)
    if isinstance(feature, features.Sequence):
        return _sequence(feature, seen)
    if isinstance(feature, features.Image):
        return kinds.Picture(feature.shape[-1], 8 * np.dtype(feature.np_dtype).itemsize, uneven=_is_uneven(seen))
    if isinstance(feature, features.Audio):
        return kinds.Sound((*feature.shape, 1)[1], feature.sample_rate, feature.np_dtype == np.float32)
    if isinstance(feature, features.Text):
        return kinds.Number(kinds.LONG_INTEGER) if isinstance(seen, kinds.Number) else kinds.Text()
    dtype = np.dtype(feature.np_dtype)
    if dtype.kind in "OU":
        if isinstance(seen, kinds.Video):
            return kinds.Video()
        if isinstance(seen, kinds.Video):
            return kinds.Video()
        return replace(seen, optional=False, uneven=True) if isinstance(seen, kinds.Picture) else kinds.Bytes()
    if not feature.shape:
        return kinds.Number(dtype.name)
    if isinstance(seen, kinds.ListOf) and (dtype.name, len(feature.shape)) == ("float64", 1):
        return kinds.ListOf(kinds.Number("float64"))
    return kinds.Array(dtype.name, len(feature.shape), uneven=_is_uneven(seen))


def _is_uneven(seen: ValueType) -> bool:
    return isinstance(seen, kinds.Shaped) and seen.uneven


def _record(feature: Any, seen: ValueType) -> kinds.Record:
    given = seen.members if isinstance(seen, kinds.Record) else {}
    # A user's own field may be named like a flag. It is then in the example, or has a flag itself.
    flags = {name for name in feature.keys() if name.endswith(PRESENT) and name not in given}  # noqa: SIM118
    flags = {name for name in flags if name + PRESENT not in feature and feature[name].np_dtype == np.bool_}
    members = dict(given)  # Dicts with nothing in them have no feature.
    for name in set(feature.keys()) - flags:
        members[name] = kind_behind(feature[name], given.get(name, kinds.Nothing()))
    for name in (flag.removesuffix(PRESENT) for flag in flags):
        if name not in feature and not isinstance(given.get(name), kinds.Record):
            members[name] = kinds.Record({})
        members[name] = replace(members[name], optional=True)
    return kinds.Record(dict(sorted(members.items())))


def _sequence(feature: Any, seen: ValueType) -> ValueType:
    inner = feature.feature
    if isinstance(seen, kinds.Array) and not seen.empty:  # Stored as a ragged tensor.
        return replace(seen, optional=False, uneven=True)
    element = seen.element if isinstance(seen, kinds.ListOf) else kinds.Nothing()
    has_flag = isinstance(inner, features.FeaturesDict) and set(inner.keys()) - {"value"} == {"value" + PRESENT}
    if has_flag and not _is_users_wrapper(element, inner):
        return kinds.ListOf(_record(inner, kinds.Record({"value": element})).members["value"])
    return kinds.ListOf(kind_behind(inner, element))


def _is_users_wrapper(element: ValueType, inner: Any) -> bool:
    """Whether the elements are dicts whose own key is "value", and not values that were wrapped to get a flag."""
    is_dict = isinstance(element, kinds.Record) and "value" in inner
    return is_dict and not isinstance(inner["value"], features.FeaturesDict)
