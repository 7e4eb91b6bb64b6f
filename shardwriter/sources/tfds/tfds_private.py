"""Every private TFDS name that finding, setting up and publishing a builder needs."""

import contextlib
import importlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tensorflow_datasets.core import dataset_builder, dataset_info, registered
from tensorflow_datasets.core.utils import gcs_utils

from shardwriter.codec.tfds_private import HUGGING_FACE
from shardwriter.codec.tfds_private import filename_template as filename_template
from shardwriter.codec.tfds_private import is_hugging_face as is_hugging_face
from shardwriter.errors import BuildError

# Replacing one of these changes how a dataset is written, which is the part that we do ourselves.
_WRITING_METHODS = ("download_and_prepare", "_download_and_prepare", "_generate_splits", "_example_writer")


def stay_offline() -> None:
    """TFDS would look in its Google Cloud bucket for a ready-made dataset and its metadata."""
    for owner, name in ((gcs_utils, "_is_gcs_disabled"), (dataset_info.DatasetInfo, "initialize_from_bucket")):
        if not hasattr(owner, name):  # Setting it would then do nothing.
            raise BuildError(
                f"The installed TFDS has no {owner.__name__}.{name}, so it cannot be kept from taking metadata out "
                "of its cloud bucket. Install tensorflow-datasets 4.9.10."
            )
    gcs_utils._is_gcs_disabled = True
    dataset_info.DatasetInfo.initialize_from_bucket = lambda self: None


def builders_defined_in(module_name: str) -> list[type]:
    with registered.skip_registration():
        importlib.import_module(module_name)
    return list(registered._MODULE_TO_DATASETS.get(module_name, []))


def registered_builder(name: str) -> Any:
    """None if there is none. Most of the catalog is found without importing the rest of it."""
    packaged = registered._DATASET_PROVIDER_REGISTRY[-1]
    if name not in registered._DATASET_REGISTRY and packaged.has_dataset(name):
        return packaged.get_builder_cls(name)
    try:
        return registered.imported_builder_cls(name)
    except registered.DatasetNotFoundError:
        return None


@contextlib.contextmanager
def as_if_unbuilt(builder_class: type) -> Iterator[None]:
    """Without this, a builder constructed over an old dataset would inherit its labels, splits and metadata."""
    read = dataset_info.DatasetInfo.read_from_directory

    def read_unless_ours(info: Any, folder: Any) -> None:
        if type(info._builder_or_identity) is not builder_class:
            read(info, folder)

    dataset_info.DatasetInfo.read_from_directory = read_unless_ours
    try:
        yield
    finally:
        dataset_info.DatasetInfo.read_from_directory = read


def place(builder: Any, data_dir: str, version_folder: Path | str) -> None:
    builder._data_dir_root, builder._data_dir = data_dir, str(version_folder)


def given_data_dir(builder: Any) -> str | None:
    given: str | None = builder._original_state.get("data_dir")
    return given


def replaced_writing_methods(builder: Any) -> list[Any]:
    owners = [each for each in type(builder).__mro__ if each.__module__ not in (dataset_builder.__name__, HUGGING_FACE)]
    return [vars(owner)[name] for name in _WRITING_METHODS for owner in owners if name in vars(owner)]


def is_shard_based(builder: Any) -> bool:
    """Whether the builder itself decides which examples go into which shard."""
    return isinstance(builder, dataset_builder.ShardBasedBuilder) or is_hugging_face(builder)


def shard_generators(builder: Any, manager: Any) -> Any:
    if is_hugging_face(builder):
        from shardwriter.sources.tfds import huggingface

        return huggingface.shard_generators(builder)
    return builder._shard_iterators_per_split(manager)


def origin_of_shards(builder: Any) -> str:
    if is_hugging_face(builder):
        from shardwriter.sources.tfds import huggingface

        return huggingface.data_identity(builder)
    return ""


def split_generators_method(builder: Any) -> Any:
    return builder._split_generators


def generate_examples_method(builder: Any) -> Any:
    return builder._generate_examples


@contextlib.contextmanager
def generate_examples_replaced(builder: Any, replacement: Any) -> Iterator[None]:
    builder._generate_examples = replacement
    try:
        yield
    finally:
        del builder._generate_examples


def after_publishing(builder: Any) -> None:
    builder._post_download_and_prepare_hook()
