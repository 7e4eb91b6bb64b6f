"""Examples for features that the user declared. TFDS's rules hold; this adds only what inference would accept."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image
from tensorflow_datasets import features

from shardwriter.writing.values import images
from shardwriter.writing.values.kinds import Picture, Unstorable
from shardwriter.writing.values.observe import is_frame, plain, with_text_keys

Convert = Callable[[Any], Any]


def converter(feature: Any, image_options: images.ImageOptions) -> Convert:
    if type(feature) is features.FeaturesDict:
        return _of_dict({name: converter(member, image_options) for name, member in feature.items()})
    if isinstance(feature, features.Sequence):
        return _of_sequence(converter(feature.feature, image_options))
    if isinstance(feature, features.Image) and feature.np_dtype == np.uint8 and feature.shape[-1] in (1, 3):
        return _of_image(feature, image_options)
    return _without_tensors


def _without_tensors(value: Any) -> Any:
    return plain(value) if hasattr(value, "detach") else value


def _of_dict(members: dict[str, Convert]) -> Convert:
    special = {name: convert for name, convert in members.items() if convert is not _without_tensors}
    names, usual = members.keys(), frozenset([int, float, str, bool, bytes, list, np.ndarray]).issuperset

    def convert(value: Any) -> Any:
        if type(value) is dict and not special and value.keys() == names and usual(map(type, value.values())):
            return value
        if not isinstance(value, Mapping):
            return value
        converted = {}
        for name, member in (value if value.keys() == names else with_text_keys(value)).items():
            try:
                converted[name] = members[name](member) if name in members else member
            except Unstorable as error:
                raise error.within(name) from None
        return converted

    return convert


def _of_sequence(element: Convert) -> Convert:
    def convert(value: Any) -> Any:
        value = _without_tensors(value)
        if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 4):
            return list(map(element, value))
        if isinstance(value, dict) and all(isinstance(each, list) for each in value.values()):
            if len(set(map(len, value.values()))) == 1:
                return [element(dict(zip(value, row, strict=True))) for row in zip(*value.values(), strict=True)]
        elif isinstance(value, dict):
            return {name: _without_tensors(column) for name, column in value.items()}
        return value

    return convert


def _of_image(feature: Any, image_options: images.ImageOptions) -> Convert:
    kind, image_options = Picture(feature.shape[-1]), replace(image_options, upright=False)  # as in TFDS
    is_lossy = image_options.wants_jpeg(kind) and feature.encoding_format != "png"

    def fits(size: tuple[int, ...]) -> bool:
        return all(want in (None, got) for want, got in zip(feature.shape[:2], size, strict=False))

    def convert(value: Any) -> Any:
        value = _without_tensors(value)
        if isinstance(value, Image.Image):
            if not fits((value.height, value.width)):  # TFDS would store it, and fail when it is read.
                raise Unstorable(f"the image is {value.width}x{value.height}, but must have shape {feature.shape}.")
            return images.from_picture(value, kind, image_options) if is_lossy else images.original_jpeg(value) or value
        if is_lossy and is_frame(value) and fits(value.shape):
            return images.from_picture(Image.fromarray(value), kind, image_options)
        if is_lossy and isinstance(value, str | os.PathLike):
            return images.from_file(images.read(os.fspath(value)), kind, image_options, os.fspath(value))
        return value

    return convert
