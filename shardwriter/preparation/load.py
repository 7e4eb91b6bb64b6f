"""`shardwriter.load`."""

import inspect
from typing import Any

from shardwriter.errors import UsageError
from shardwriter.preparation.prepare import prepare
from shardwriter.remedies import is_installed, remedy_for_module


def load(name: str, **arguments: Any) -> Any:
    """Do as `tfds.load`, with its arguments and its result, but a dataset that is missing is built by `prepare`.

    `download_and_prepare_kwargs` may hold any option of `prepare`, such as `memory`.
    """
    if not is_installed("tensorflow"):
        raise UsageError(f"load gives a tf.data.Dataset, so it needs TensorFlow. {remedy_for_module('tensorflow')}")
    import tensorflow_datasets as tfds

    from shardwriter.compat import tfds_builders

    inspect.signature(tfds.load).bind(name, **arguments)  # A misspelt argument should not cost a build.
    options = dict(arguments.pop("download_and_prepare_kwargs", None) or {})
    is_in_tfds_bucket = arguments.get("try_gcs") and tfds.is_dataset_on_gcs(name)
    if arguments.pop("download", True) and not is_in_tfds_bucket:
        data_dir, builder_kwargs = arguments.get("data_dir"), dict(arguments.get("builder_kwargs") or {})
        if _asks_to_build_again(options) or not tfds_builders.is_built(name, data_dir, builder_kwargs):
            options = {"data_dir": data_dir, "file_format": arguments.get("file_format")} | options
            prepare(name, builder_kwargs=builder_kwargs, **options)
    return tfds.load(name, download=False, **arguments)


def _asks_to_build_again(options: dict[str, Any]) -> bool:
    mode = getattr(getattr(options.get("download_config"), "download_mode", None), "value", "reuse_dataset_if_exists")
    return bool(mode != "reuse_dataset_if_exists" or options.get("overwrite") or options.get("if_changed"))
