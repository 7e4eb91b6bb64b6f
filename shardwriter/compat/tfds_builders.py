"""The private names of TFDS that finding, setting up and publishing a builder needs."""

import contextlib
import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from google.protobuf import json_format
from tensorflow_datasets.core import (
    dataset_builder,
    dataset_info,
    file_adapters,
    load,
    naming,
    registered,
    split_builder,
    splits,
    utils,
)
from tensorflow_datasets.core.utils import gcs_utils, shard_utils, tqdm_utils

from shardwriter.compat.capability import tfds_capability

DatasetBuilder = dataset_builder.DatasetBuilder
STAYING_OFFLINE = tfds_capability(
    "Keeping TFDS from taking metadata out of its cloud bucket",
    "utils.gcs_utils:_is_gcs_disabled",
    "dataset_info:DatasetInfo.initialize_from_bucket",
    without="Building is refused, since the result would depend on that bucket.",
)
LOADING_FILES = tfds_capability("Loading a builder from its file", "registered:_MODULE_TO_DATASETS")
QUICK_LOOKUP = tfds_capability(
    "Finding a builder without importing the catalog",
    "registered:_DATASET_PROVIDER_REGISTRY",
    "registered:_DATASET_REGISTRY",
    without="TFDS imports the whole catalog, which takes a few seconds.",
)
HUGGING_FACE = tfds_capability(
    "A Hugging Face builder",
    "dataset_builders.huggingface_dataset_builder:HuggingfaceDatasetBuilder._compute_shard_specs",
    "dataset_builders.huggingface_dataset_builder:HuggingfaceDatasetBuilder._hf_download_and_prepare",
    "utils.conversion_utils:to_tfds_value",
)
_HUGGING_FACE_MODULE = "tensorflow_datasets.core.dataset_builders.huggingface_dataset_builder"
# Replacing one of these changes how a dataset is written, which is the part that we do ourselves.
_WRITING_METHODS = ("download_and_prepare", "_download_and_prepare", "_generate_splits", "_example_writer")


def stay_offline() -> None:
    """TFDS would look in its Google Cloud bucket for a ready-made dataset and its metadata."""
    STAYING_OFFLINE.require()  # Setting a name that has gone would do nothing.
    gcs_utils._is_gcs_disabled = True
    dataset_info.DatasetInfo.initialize_from_bucket = lambda self: None


def is_built(name: str, data_dir: Any, builder_kwargs: Mapping[str, Any]) -> bool:
    """Whether `tfds.load` would find the dataset. TFDS's cloud bucket is not asked about one that is missing."""
    was_disabled, gcs_utils._is_gcs_disabled = gcs_utils._is_gcs_disabled, True
    try:
        builder = load.builder(name, **{"data_dir": data_dir, **builder_kwargs})
    except registered.DatasetNotFoundError:
        return False
    finally:
        gcs_utils._is_gcs_disabled = was_disabled
    return bool((builder.data_path / "dataset_info.json").exists())


def sorts_unshuffled_by_any_key() -> bool:
    """Whether this TFDS sorts an unshuffled split by text keys too. A later one tests for an int, and else counts."""
    build = getattr(split_builder.SplitBuilder, "_build_from_generator", None)
    return build is not None and "isinstance" not in build.__code__.co_names


def hide_progress_bars() -> None:
    tqdm_utils.disable_progress_bar()


def parse_name(text: str) -> tuple[Any, dict[str, Any]]:
    """The name in `name[/config][:version]`, and the builder's arguments. Raises ValueError."""
    name, arguments = naming.parse_builder_name_kwargs(text)
    return name, arguments


def imported_names() -> list[str]:
    return list(registered.list_imported_builders())


def imported_builder(name: str) -> Any:
    """The builder of this name that has been imported, unless it comes with TFDS. Otherwise None."""
    found = registered._DATASET_REGISTRY.get(name)
    return None if found is None or found.__module__.startswith("tensorflow_datasets.") else found


def builders_defined_in(module_name: str) -> list[type]:
    LOADING_FILES.require()
    with registered.skip_registration():
        importlib.import_module(module_name)
    return list(registered._MODULE_TO_DATASETS.get(module_name, []))


def registered_builder(name: str) -> Any:
    """Return the builder class of this name, or None. Most of the catalog is found without importing the rest of it."""
    if QUICK_LOOKUP and name not in registered._DATASET_REGISTRY:
        packaged = registered._DATASET_PROVIDER_REGISTRY[-1]
        if packaged.has_dataset(name):
            return packaged.get_builder_cls(name)
    try:
        return registered.imported_builder_cls(name)
    except registered.DatasetNotFoundError:
        return None


@contextlib.contextmanager
def as_if_unbuilt(builder_class: type) -> Iterator[None]:
    """Make a builder class ignore what is in the data dir.

    Without this, a builder constructed over an old dataset would inherit its labels, splits and metadata.
    """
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
    owners = [
        each
        for each in type(builder).__mro__
        if each.__module__ not in (dataset_builder.__name__, _HUGGING_FACE_MODULE)
    ]
    return [vars(owner)[name] for name in _WRITING_METHODS for owner in owners if name in vars(owner)]


def is_version_error(error: AssertionError) -> bool:
    """TFDS has no class for the error of a version that a builder does not have."""
    return "cannot be loaded at version" in str(error)


def reason_for_blocking(builder: Any) -> str | None:
    """An older TFDS blocks no version."""
    blocked = builder.is_blocked() if hasattr(builder, "is_blocked") else None
    return str(blocked.blocked_msg) if blocked and blocked.result else None


def is_generator_based(builder: Any) -> bool:
    return isinstance(builder, dataset_builder.GeneratorBasedBuilder)


def is_beam_based(builder: Any) -> bool:
    """Whether this is the older kind of Beam builder, whose `_build_pcollection` is given the pipeline."""
    return isinstance(builder, getattr(dataset_builder, "BeamBasedBuilder", ()))


def has_beam_metadata(builder: Any) -> bool:
    return isinstance(builder.info.metadata, dataset_info.BeamMetadataDict)


def is_hugging_face(builder: Any) -> bool:
    return any(base.__module__ == _HUGGING_FACE_MODULE for base in type(builder).__mro__)


def is_shard_based(builder: Any) -> bool:
    """Whether the builder itself decides which examples go into which shard."""
    return isinstance(builder, getattr(dataset_builder, "ShardBasedBuilder", ())) or is_hugging_face(builder)


def shard_generators(builder: Any, manager: Any) -> Any:
    return builder._shard_iterators_per_split(manager)


def paths_by_split(builder: Any) -> Any:
    """Return each split's paths, for a `MultiThreadedDatasetBuilder`."""
    return builder._split_paths()


def slicing_settings(builder: Any) -> tuple[Any, dict[str, int], int, int]:
    """Return a `MultiThreadedAdhocDatasetBuilder`'s function, its splits' lengths, its workers and their round."""
    lengths = {str(name): int(split.num_examples) for name, split in builder._split_datasets.items()}
    return builder._generator_fcn, lengths, builder._n_workers, builder._max_episodes_in_memory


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


def give_pipeline_result(builder: Any, result: Any) -> None:
    """An older TFDS has no such hook, so no builder waits for it."""
    if hasattr(builder, "_process_pipeline_result"):
        builder._process_pipeline_result(pipeline_result=result)


def after_publishing(builder: Any) -> None:
    """An older TFDS has no such hook."""
    if hasattr(builder, "_post_download_and_prepare_hook"):
        if not builder.info.splits:  # An earlier run built what was published.
            builder.info.read_from_directory(builder.data_dir)
        builder._post_download_and_prepare_hook()


def filename_template(builder: Any, split: str) -> Any:
    if hasattr(builder, "_get_filename_template"):
        return builder._get_filename_template(split)
    suffix = file_adapters.ADAPTER_FOR_FORMAT[builder.info.file_format].FILE_SUFFIX
    return naming.ShardedFileTemplate(
        split=split, dataset_name=builder.name, data_dir=builder.data_path, filetype_suffix=suffix
    )


def number_of_shards(size: int, count: int) -> int:
    """Return the number of shards by TFDS's rule, for `count` records of `size` bytes in all."""
    return int(shard_utils.ShardConfig().get_number_shards(size, count))


def set_splits(builder: Any, sizes: Mapping[str, tuple[Sequence[int], int]]) -> None:
    """Record the splits in the builder's info. `sizes` has each split's shard lengths and bytes."""
    infos = [
        splits.SplitInfo(
            name=name, shard_lengths=list(lengths), num_bytes=size, filename_template=filename_template(builder, name)
        )
        for name, (lengths, size) in sizes.items()
    ]
    builder.info.set_splits(splits.SplitDict(infos))


def builder_class_for(
    dataset: str,
    version: str,
    shuffle: bool,
    prepare: Callable[[], tuple[Any, dict[str, Any]]],
    documentation: Callable[[], dict[str, Any]],
) -> Any:
    """Make a builder class for a user's own data.

    `prepare` gives the features and the splits. It may read all the input, so it waits until a build is due.
    """

    class Own(dataset_builder.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[misc, call-arg]
        name = dataset
        VERSION = utils.Version(version)
        url_infos = code_path = None

        def _info(self) -> Any:
            return dataset_info.DatasetInfo(builder=self, disable_shuffling=not shuffle)

        def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
            self.info._features, sources = prepare()
            json_format.ParseDict(documentation(), self.info.as_proto, ignore_unknown_fields=True)
            return sources

        def _generate_examples(self) -> None:
            """Abstract in TFDS. These splits make their own examples."""

    Own.__module__ = "__main__"  # As a script's builder: TFDS records no module of ours, and seeks no files beside it.
    return Own
