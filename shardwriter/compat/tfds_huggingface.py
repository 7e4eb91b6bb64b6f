"""TFDS's `HuggingfaceDatasetBuilder`, which writes its own shards. Here each of those shards is a task.

Import it only after `tfds_builders.HUGGING_FACE.require()`.
"""

import functools
import hashlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from absl import logging
from tensorflow_datasets.core.dataset_builders.huggingface_dataset_builder import HuggingfaceDatasetBuilder
from tensorflow_datasets.core.utils import conversion_utils, huggingface_utils

Pair = tuple[int, Any]


def class_and_arguments(name: str, arguments: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Return the builder class and its arguments for `huggingface:owner__name`, which `tfds.load` takes too."""
    renamed = {"overwrite_version" if key == "version" else key: value for key, value in arguments.items()}
    return HuggingfaceDatasetBuilder, {"hf_repo_id": huggingface_utils.to_huggingface_name(name), **renamed}


def shard_generators(builder: Any) -> dict[str, list[Callable[[], Iterator[Pair]]]]:
    """The splits, cut into shards as TFDS cuts them. Hugging Face downloads the data, into its own cache."""
    builder._hf_download_and_prepare()

    def examples(rows: str) -> Iterator[Pair]:
        return _examples(builder, rows)

    generators: dict[str, list[Callable[[], Iterator[Pair]]]] = {}
    for name, info in builder._hf_info.splits.items():
        split = conversion_utils.to_tfds_name(name)
        specs = builder._compute_shard_specs(info, split)
        generators[split] = [functools.partial(examples, spec.shard_split) for spec in specs]
    return generators


def data_identity(builder: Any) -> str:
    """Hugging Face names its cache folder after the repository's revision, or the local files and their times."""
    return hashlib.sha256(str(builder._hf_builder.cache_dir).encode()).hexdigest()


def _examples(builder: Any, rows: str) -> Iterator[Pair]:
    """Yield the examples of some rows. `rows` is a slice of a split, such as train[0:1000]."""
    as_dataset, features = builder._hf_builder.as_dataset, builder.info.features
    # Only some versions of `datasets` have this step, and TFDS turns it off.
    settings = {"run_post_process": False} if "run_post_process" in inspect.signature(as_dataset).parameters else {}
    dataset = as_dataset(split=rows, **settings)
    for position in range(len(dataset)):
        try:
            row = dataset[position]
        except Exception:
            if not builder._ignore_hf_errors:
                raise
            logging.exception("Ignoring row %d of %s, as ignore_hf_errors asks.", position, rows)
        else:
            yield position, conversion_utils.to_tfds_value(row, features)
