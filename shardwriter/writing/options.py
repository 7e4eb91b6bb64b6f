"""The options of a build that apply to a dataset without downloads or configs."""

from collections.abc import Mapping
from typing import Any

from shardwriter.errors import UsageError
from shardwriter.options import Options, parse_options

BUILD_OPTIONS = (
    *("data_dir", "overwrite", "max_examples_per_split", "file_format", "num_shards", "max_shard_size_mb"),
    *("workers", "memory", "work_dir", "resume", "skip_bad", "check_images", "task_timeout", "wait"),
    *("scheduler", "keep", "skip_sample_check", "quiet", "verbose"),
    *("dry_run", "accept_changes", "check", "ignore_duplicates"),
)


def own_dataset_options(given: Mapping[str, Any], **own: Any) -> Options:
    """Parse the options of `write` or `pack`. `own` are the options that the caller's signature has for itself."""
    options = parse_options({**given, **own})
    if name := min(given.keys() - set(BUILD_OPTIONS), default=None):
        raise UsageError(f"The option {name!r} is not for this function. Leave it out.")
    return options
