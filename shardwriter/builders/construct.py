"""Constructing a builder for a build, and refusing one that cannot be built."""

import difflib
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from shardwriter.compat import tfds_builders
from shardwriter.download.claims import Claim
from shardwriter.download.manager import make_download_manager
from shardwriter.errors import BuildError, UsageError
from shardwriter.events import Report
from shardwriter.options import FILE_FORMATS, Options, download_dir_of, local_data_dir, manual_dir_of


def download_manager(builder: Any, options: Options, splits: Iterable[str], workers: int, report: Report) -> Any:
    return make_download_manager(
        builder,
        download_dir=download_dir_of(options),
        extract_dir=options.extract_dir,
        manual_dir=manual_dir_of(options, builder.name),
        register_checksums=options.register_checksums,
        skip_checksums=options.skip_checksums,
        require_checksums=options.force_checksums_validation,
        settings=options.download_config,
        claim=Claim(download_dir_of(options), str(options.data_dir), ":".join(builder.info.full_name.rsplit("/", 1))),
        splits=list(splits),
        workers=workers,
        report=report,
    )


def require_builder_class(builder_class: type) -> None:
    if not issubclass(builder_class, tfds_builders.DatasetBuilder):
        raise UsageError(f"Expected a dataset's name, a path, or a TFDS builder, not {builder_class.__name__}.")


def construct(builder_class: Any, arguments: dict[str, Any], options: Options) -> Any:
    config = arguments.get("config")
    if "hf_repo_id" in arguments:  # Hugging Face knows its configs, and the class does not.
        arguments = {"hf_config" if name == "config" else name: value for name, value in arguments.items()}
    elif isinstance(config, str):
        names = [each.name for each in builder_class.BUILDER_CONFIGS]
        if config.partition(":")[0] not in names:
            close = difflib.get_close_matches(config, names, 5) or names[:20]
            hint = f"Did you mean {', '.join(close)}?" if close else "It has none."
            raise UsageError(f"{builder_class.name} has no config {config!r}. {hint}")
    try:
        with tfds_builders.as_if_unbuilt(builder_class):
            builder = builder_class(data_dir=local_data_dir(options.data_dir), **arguments)
    except AssertionError as error:
        if not tfds_builders.is_version_error(error):
            raise
        raise UsageError(f"{error} {_other_version_remedy(builder_class.name, arguments.get('version'))}") from None
    return _finish(builder, options)


def adopt(builder: Any, options: Options) -> Any:
    """Take over a builder that the caller made. This is our own copy of it, so the caller's stays as it is."""
    require_builder_class(type(builder))
    if options.config is not None or options.config_idx is not None or options.all_configs:
        raise UsageError("A builder instance has its config already. Pass its class to choose another.")
    if builder.info.initialized:  # It has read an old dataset's metadata. A new object gets a new `info`.
        original, builder = builder, object.__new__(type(builder))
        vars(builder).update(vars(original))
        builder.info.set_file_format(original.info.file_format, override=True)
    return _finish(builder, options)


def _finish(builder: Any, options: Options) -> Any:
    data_dir = local_data_dir(options.data_dir)  # TFDS can't reach S3, so a builder never sees it.
    tfds_builders.place(builder, data_dir, Path(data_dir, builder.info.full_name))
    builder.info.set_file_format(options.file_format, override=True)
    return builder


def require_buildable(builder: Any) -> None:
    if (reason := tfds_builders.reason_for_blocking(builder)) is not None:
        raise BuildError(f"TFDS has blocked this version: {reason} Choose another version or config.")
    newest = {str(builder.canonical_version), str(max(builder.versions))}
    if builder.version.tfds_version_to_prepare or str(builder.version) not in newest:
        raise UsageError(
            f"The installed TFDS can read {builder.name}:{builder.version}, but builds only "
            f"{' and '.join(sorted(newest))}. {_other_version_remedy(builder.name, builder.version)}"
        )
    file_format = builder.info.file_format.value
    if file_format not in FILE_FORMATS:
        raise UsageError(f"{builder.name} asks for {file_format}. Pass --file-format {' or '.join(FILE_FORMATS)}.")
    if file_format == "array_record" and sys.platform != "linux":
        raise UsageError("ArrayRecord is available on Linux only. Pass --file-format tfrecord.")


def _other_version_remedy(name: str, version: object) -> str:
    return (
        f"Leave the version out to build the current one. For {version}, take the {name} builder's folder from a "
        "TFDS release that has it, and give that folder in place of the name."
    )
