"""The private attributes of TFDS's features, which let us encode as they do. Nothing imports TFDS until it is called.

A feature that lacks one raises AttributeError as it is compiled. It is then encoded by its own `encode_example`, which
is slower and gives the same bytes.
"""

from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardwriter.compat.capability import tfds_capability

SERIALIZER = tfds_capability(
    "Storing a value of an unusual type, or a feature of the builder's own",
    "example_serializer:_item_to_np_array",
    "example_serializer:_item_to_tf_feature",
)
# What TFDS keeps on a builder or its class for itself, and which says nothing about the examples.
BOOKKEEPING = ("pkg_dir_path", "_original_state", "_data_dir", "_data_dir_root")
# A subclass that overrides one of these may store something other than its base class does.
_ENCODING_METHODS = (
    "encode_example",
    "get_serialized_info",
    "get_tensor_info",
    "feature",
    "items",
    "encoder",
    "str2int",
    "num_classes",
    "_ffmpeg_decode",
)


class TensorSpec(NamedTuple):
    """What a Tensor feature demands of a value, and how it stores it: "none", "bytes" or "zlib"."""

    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]
    encoding: str
    optional: bool
    stores_shape: bool


def tensor_spec(tensor: Any) -> TensorSpec:
    dtype = np.dtype(tensor._serialized_dtype)
    optional = getattr(tensor, "_optional", False)  # An older TFDS has no optional tensors.
    return TensorSpec(dtype, tensor._serialized_shape, tensor._encoding.value, optional, tensor._dynamic_shape)


def is_unencoded(tensor: Any) -> bool:
    return bool(tensor._encoding.value == "none")


def sequence_length(sequence: Any) -> int | None:
    length: int | None = sequence._length
    return length


def label_numbers(label: Any) -> dict[str, int]:
    """Return each name's number, which is nothing where the label has no names."""
    return label._str2int or {}


def audio_format(audio: Any) -> str | None:
    file_format: str | None = audio._file_format
    return file_format


def audio_is_lazy(audio: Any) -> bool:
    return bool(audio._lazy_decode)


def audio_samples(audio: Any, file: IO[bytes], file_format: str | None) -> NDArray[Any]:
    samples: NDArray[Any] = audio._audio_decoder.encode_audio(file, file_format)
    return samples


def video_frames(video: Any, source: str | IO[bytes]) -> list[bytes]:
    frames: list[bytes] = video._ffmpeg_decode(source)
    return frames


def serializer_array(item: Any, dtype: np.dtype[Any], shape: tuple[int | None, ...]) -> NDArray[Any]:
    """The array that TFDS's serializer makes of what a feature's `encode_example` returned."""
    from tensorflow_datasets.core import example_serializer

    if not hasattr(example_serializer, "_item_to_np_array"):
        SERIALIZER.require()
    array: NDArray[Any] = example_serializer._item_to_np_array(item, dtype=dtype, shape=shape)
    return array


def serializer_values(array: NDArray[Any]) -> list[Any]:
    """The numbers or byte strings that TFDS's serializer stores for an array."""
    from tensorflow_datasets.core import example_serializer, features

    if not hasattr(example_serializer, "_item_to_tf_feature"):
        SERIALIZER.require()
    stored = example_serializer._item_to_tf_feature(array, features.TensorInfo(array.shape, array.dtype))
    return list(getattr(stored, stored.WhichOneof("kind")).value)


def flattened(nest: dict[str, Any]) -> dict[str, Any]:
    """A nest of dicts as one dict, under the names that records use."""
    from tensorflow_datasets.core import utils

    return dict(utils.flatten_nest_dict(nest))


def transposed(columns: dict[str, Any]) -> list[Any]:
    """A nest of dicts of lists as a list of such nests."""
    from tensorflow_datasets.core.features import sequence_feature

    elements: list[Any] = sequence_feature.transpose_dict_list(columns)
    return elements


def known_class(feature: Any) -> str | None:
    """The name of the TFDS class that the feature encodes like, if there is one."""
    if "encode_example" in vars(feature):
        return None
    own = type(feature)
    base = next(base for base in own.__mro__ if base.__module__.startswith("tensorflow_datasets.core.features."))
    same = all(getattr(own, name, None) is getattr(base, name, None) for name in _ENCODING_METHODS)
    return base.__name__ if same else None


def classes_that_decode_as_tfds(feature: Any) -> set[str]:
    """Name the classes in a feature tree that are from outside TFDS, and add no decoding of their own."""
    own = [each for each in type(feature).__mro__[:-1] if not each.__module__.startswith("tensorflow_datasets.")]
    decodes = any(name.startswith(("decode_", "deserialize_")) for each in own for name in vars(each))
    is_foreign = type(feature) in own and not decodes
    inner = [
        *vars(feature).get("_feature_dict", {}).values(),
        *(it for name, it in vars(feature).items() if name == "_feature"),
    ]
    found = set[str]().union(*map(classes_that_decode_as_tfds, inner))
    return found | ({f"{type(feature).__module__}.{type(feature).__name__}"} if is_foreign else set())
