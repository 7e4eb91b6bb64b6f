"""Turns a TFDS feature spec into a tree of fields."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from shardwriter.codec.faults import gist
from shardwriter.codec.fields.audio import AudioField
from shardwriter.codec.fields.field import Field, Place
from shardwriter.codec.fields.foreign import ForeignField
from shardwriter.codec.fields.images import ImageField
from shardwriter.codec.fields.labels import LabelField
from shardwriter.codec.fields.nesting import DatasetField, DictField, SequenceField, TranslationsField
from shardwriter.codec.fields.tensors import BoxField, RawTensorField, TensorField
from shardwriter.codec.fields.video import VideoField
from shardwriter.codec.schema import child_path
from shardwriter.compat import tfds_features
from shardwriter.errors import BuildError


def compile_features(features: Any, root: Place) -> Field:
    try:
        infos = features.get_serialized_info()
        if isinstance(infos, Mapping):
            tfds_features.flattened(dict(infos))  # Refuses two fields with one name.
    except (TypeError, ValueError) as error:
        raise BuildError(f"TFDS can't store these features: {gist(error)}. Fix their declaration.") from error
    if not isinstance(infos, Mapping):
        raise BuildError(f"The features have no names: {type(features).__name__} must be inside a FeaturesDict.")
    return _compile(features, root)


def _compile(feature: Any, place: Place) -> Field:
    try:
        return _compile_known(feature, place) or ForeignField(place, feature)
    except AttributeError:  # This TFDS keeps the feature's settings under other names.
        return ForeignField(place, feature)


def _compile_known(feature: Any, place: Place) -> Field | None:
    from tensorflow_datasets import features

    def element() -> Field:
        return _compile(feature.feature, replace(place, in_sequence=True))

    match tfds_features.known_class(feature):
        case "FeaturesDict" | "Translation":
            members = sorted(feature.items(), key=lambda member: str(member[0]))
            return DictField(
                place,
                {name: _compile(it, replace(place, path=child_path(place.path, str(name)))) for name, it in members},
            )
        case "Sequence":
            return SequenceField(place, element(), tfds_features.sequence_length(feature))
        case "Dataset":
            return DatasetField(place, element(), tfds_features.sequence_length(feature))
        case "TranslationVariableLanguages":
            return TranslationsField(place, element(), feature.languages)
        case "Video":
            return VideoField(place, element(), feature)
        case "Image" | "LabeledImage":
            return ImageField(place, feature)
        case "ClassLabel":
            return LabelField(place, feature)
        case "BBoxFeature":
            return BoxField(place, feature, features.BBox)
        case "Audio" if _is_usual_audio(feature):
            return AudioField(place, feature)
        case "Text" if feature.shape == () and not feature.encoder:
            return TensorField(place, feature)
        case "Tensor" | "Scalar" if tfds_features.tensor_spec(feature).encoding != "none":
            return RawTensorField(place, feature)
        case "Tensor" | "Scalar" if not tfds_features.tensor_spec(feature).stores_shape:
            return TensorField(place, feature)
    return None


def _is_usual_audio(feature: Any) -> bool:
    spec = tfds_features.tensor_spec(feature)
    if tfds_features.audio_is_lazy(feature):
        return spec.encoding == "none" and not spec.stores_shape
    return bool(spec.shape) and not spec.stores_shape
