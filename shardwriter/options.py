"""The options of a build, declared once for the command line and the library."""

import dataclasses
import difflib
import os
import pickle
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from shardwriter.errors import UsageError
from shardwriter.units import MIB, parse_size

FILE_FORMATS = ("tfrecord", "array_record", "parquet")
_DEFAULT_DATA_DIR = "~/tensorflow_datasets"
_SMALLEST_BUDGET = 128 * MIB


def option(
    kind: Any, help: str, *, default: Any = None, flag: str | None = None, metavar: str | None = None, **details: Any
) -> Any:
    """A field from which a flag and a keyword argument are both made.

    `kind` is a type, a tuple of choices, or `list` for an option that may be repeated. A field that holds a parsed
    value has `parse` among its `details`, and in `takes` the type that a caller gives.
    """
    metadata = {"kind": kind, "help": help, "flag": flag, "metavar": metavar, **details}
    return dataclasses.field(default=bool(default) if kind is bool else default, metadata=metadata)


@dataclass(frozen=True)
class Scheduler:
    """What another process needs in order to connect to a Dask scheduler."""

    address: str
    pickled_security: bytes = dataclasses.field(default=pickle.dumps(None), repr=False)


@dataclass(frozen=True)
class DownloadSettings:
    """What `--download-config` says beyond our own options."""

    verify_ssl: bool = True
    connections: int | None = None
    not_before: float = 0  # A file that was downloaded before this time is downloaded again.
    ignored: tuple[str, ...] = ()  # The names of settings, Beam's included, that have no meaning here.


@dataclass(frozen=True, kw_only=True)
class Options:
    data_dir: str | None = option(
        str,
        "A folder, s3://bucket/prefix or gs://bucket/prefix. Default: TFDS_DATA_DIR, else ~/tensorflow_datasets.",
        metavar="DIR",
    )
    download_dir: Path | None = option(Path, "Where downloads are kept. Default: DATA_DIR/downloads.")
    extract_dir: Path | None = option(Path, "Where archives are extracted. Default: DOWNLOAD_DIR/extracted.")
    manual_dir: Path | None = option(Path, "Files supplied by hand. Default: DOWNLOAD_DIR/manual.")
    add_name_to_manual_dir: bool = option(bool, "Look for manual files in MANUAL_DIR/NAME.")
    config: Any = option(str, "A config's name, or its fields as JSON.", metavar="NAME|JSON")
    config_idx: int | None = option(int, "A config's position in the builder's list, from 0.")
    experimental_latest_version: bool = option(bool, "Build the highest version, not the default one.")
    imports: Sequence[str] = option(
        list, "Modules that register builders, separated by commas.", default=(), metavar="MODULES"
    )
    overwrite: bool = option(bool, "Build again. The old dataset stays until the new one is whole.")
    fail_if_exists: bool = option(bool, "Fail if the dataset is there already.")
    update_metadata_only: bool = option(bool, "Give a built dataset the builder's description, citation and so on.")
    max_examples_per_split: int | None = option(int, "Stop each split after N examples. The result is partial.")
    download_only: bool = option(bool, "Download and extract, and build nothing.")
    register_checksums: bool = option(bool, "Record the downloads' checksums beside the builder.")
    force_checksums_validation: bool = option(bool, "Refuse a URL that has no registered checksum.")
    file_format: str | None = option(FILE_FORMATS, "Default: the builder's own, which is mostly tfrecord.")
    num_shards: int | None = option(int, "Shards in each split. Default: TFDS's rule.")
    max_shard_size_mb: int | None = option(int, "Add shards until their mean size is at most N MiB.")
    ignore_duplicates: bool = option(bool, "Keep the first example of a repeated key, and drop the others.")
    publish_dir: str | None = option(str, "Copy the finished dataset into this data dir too.", metavar="DIR")
    skip_if_published: bool = option(bool, "Build nothing if --publish-dir has the dataset already.")
    download_config: DownloadSettings = option(
        str, "Fields of TFDS's DownloadConfig.", default=DownloadSettings(), metavar="JSON"
    )
    beam_pipeline_options: str | None = option(
        str, "Beam's options. Those without a meaning here are named and ignored.", metavar="NAME=VALUE,..."
    )

    workers: int | None = option(int, "Worker processes. Default: the cores that this process may use.")
    memory: int | None = option(
        str, "The budget for all processes together, such as 4G. Default: 80% of what is available.", metavar="SIZE"
    )
    work_dir: Path | None = option(Path, "Where the sort's temporary files go. Default: beside the dataset.")
    scheduler: Scheduler | None = option(
        str, "Run on this Dask cluster, whose workers must see the same files.", metavar="ADDRESS"
    )

    splits: Sequence[str] = option(
        list, "Build only this split. Repeatable.", default=(), flag="--split", metavar="NAME"
    )
    all_configs: bool = option(bool, "Build every config, not only the default one.")
    if_changed: bool = option(bool, "Run only the inputs that have changed, and copy the rest from the last build.")
    if_missing: bool = option(bool, "Leave a dataset that is there, whatever has changed.")
    # None is not the same as an empty list, which declares that the code reads nothing unseen.
    watch: Sequence[str] | None = option(list, "A file or folder that the code reads. Repeatable.", metavar="PATH")
    dry_run: bool = option(bool, "Say whether a build would run and why, and write nothing.")
    accept_changes: bool = option(bool, "Publish although a split shrank by half, or a class or a feature changed.")
    check: Any = option(
        str, "Run this with the finished dataset's folder. Publish only if it succeeds.", metavar="COMMAND"
    )
    parallel_loop: bool = option(bool, "Run a plain generator's outer loop on all workers, where that is safe.")
    keep: int | None = option(int, "Keep the last N replaced builds, for their readers. 0 removes those kept so far.")
    clean_downloads: bool = option(bool, "Delete the build's archives and extracted files once it is published.")
    skip_checksums: bool = option(bool, "Accept files whose checksums differ from the registered ones.")

    resume: Literal["auto", "always", "never"] = option(
        ("auto", "always", "never"),
        "Reuse an interrupted run's work: if nothing has changed (the default), even if it has, or not at all.",
        default="auto",
    )
    skip_sample_check: bool = option(bool, "Trust stored work without running a sample of its inputs again.")
    skip_bad: int = option(int, "Drop up to N examples or inputs that fail, and list them.", default=0)
    check_images: bool = option(bool, "Count an image that does not decode as bad.")
    task_timeout: float | None = option(float, "End a task that gives nothing for this long.", metavar="SECONDS")
    wait: bool = option(bool, "Wait for another run of the same dataset to end.")

    quiet: bool = option(bool, "Print only warnings and errors.")
    verbose: bool = option(bool, "Show all that libraries print, and every traceback.")


def flag_of(field: "dataclasses.Field[Any]") -> str:
    return field.metadata["flag"] or "--" + field.name.replace("_", "-")


def parse_options(given: Mapping[str, Any]) -> Options:
    """Check what a caller gave. None stands for the default."""
    known = {field.name: field for field in dataclasses.fields(Options)}
    for name in given.keys() - known.keys():
        close = difflib.get_close_matches(name, known, 1)
        raise UsageError(f"There is no option {name!r}." + "".join(f" Did you mean {each!r}?" for each in close))
    options = Options(**{name: _parse(known[name], value) for name, value in given.items() if value is not None})
    configs = {
        "--config": options.config,
        "--config-idx": options.config_idx,
        "--all-configs": options.all_configs or None,
    }
    if len(chosen := [flag for flag, value in configs.items() if value is not None]) > 1:
        raise UsageError(f"{' and '.join(chosen)} contradict each other. Give one of them.")
    if options.if_missing and (options.if_changed or options.overwrite):
        other = "--if-changed" if options.if_changed else "--overwrite"
        raise UsageError(f"--if-missing and {other} contradict each other. Give one of them.")
    if options.keep is not None and options.keep < 0:
        raise UsageError(f"--keep must be 0 or more, not {options.keep}.")
    if options.clean_downloads and options.download_only:
        raise UsageError("--clean-downloads would delete what --download-only fetches. Give one of them.")
    if options.force_checksums_validation and options.skip_checksums:
        raise UsageError("--force-checksums-validation and --skip-checksums contradict each other. Give one of them.")
    if options.memory is not None and options.memory < _SMALLEST_BUDGET:
        raise UsageError(f"--memory {given['memory']} is less than TFDS needs to load. Give at least 128M.")
    data_dir = _parse_data_dir(options.data_dir or os.environ.get("TFDS_DATA_DIR") or _DEFAULT_DATA_DIR, "--data-dir")
    publish_dir = _parse_data_dir(options.publish_dir, "--publish-dir") if options.publish_dir else None
    imports = tuple(name.strip() for names in options.imports for name in names.split(",") if name.strip())
    return dataclasses.replace(options, data_dir=data_dir, publish_dir=publish_dir, imports=imports)


def _parse_data_dir(place: str, flag: str) -> str:
    if re.match(r"(s3|gs)://[\w.-]+(/|$)", place):
        return place.rstrip("/")
    if place.startswith(("s3:", "gs:")):
        raise UsageError(f"{flag} {place} names no bucket. Write it like {place[:2]}://bucket/prefix, as a string.")
    if "://" in place:
        raise UsageError(f"{flag} {place} is not on a disk, S3 or GCS. Build locally, and copy the result.")
    return str(_absolute(place))


def local_data_dir(data_dir: str | None) -> str:
    """The data dir, or if that is in a bucket, the local one that holds downloads and work in its place."""
    folders = (data_dir, os.environ.get("TFDS_DATA_DIR"), _DEFAULT_DATA_DIR)
    return str(_absolute(next(folder for folder in folders if folder and "://" not in folder)))


def download_dir_of(options: Options) -> Path:
    return options.download_dir or Path(local_data_dir(options.data_dir), "downloads")


def manual_dir_of(options: Options, name: str = "") -> Path:
    folder = options.manual_dir or download_dir_of(options) / "manual"
    return folder / name if options.add_name_to_manual_dir else folder


def _absolute(path: "str | os.PathLike[str]") -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


def _parse(field: "dataclasses.Field[Any]", value: Any) -> Any:
    kind, flag = field.metadata["kind"], flag_of(field)
    if field.name == "memory":
        return parse_size(value)
    if field.name == "check":
        return value if callable(value) else _parse_command(value)
    if field.name == "scheduler":
        return _parse_scheduler(value)
    if field.name in ("data_dir", "publish_dir"):
        return os.fspath(value)
    if field.name == "watch":
        return tuple(map(_parse_watched, [value] if isinstance(value, str | os.PathLike) else value))
    if kind is Path:
        if "://" in os.fspath(value):
            raise UsageError(f"{flag} must be a local folder, not {value}.")
        return _absolute(value)
    if kind is list:
        return (str(value),) if isinstance(value, str) else tuple(dict.fromkeys(map(str, value)))
    if isinstance(kind, tuple):
        choice = getattr(value, "value", value)  # TFDS's FileFormat is an enum.
        if choice not in kind:
            raise UsageError(f"{flag} must be one of {', '.join(kind)}, not {value!r}.")
        return choice
    if kind in (int, float):
        if field.name in ("config_idx", "keep") and isinstance(value, int):  # -1 is the last, as in TFDS.
            return value
        zero_allowed = field.default == 0
        if not isinstance(value, int | kind) or not (value > 0 or (zero_allowed and value == 0)):
            raise UsageError(f"{flag} must be {'0 or more' if zero_allowed else 'a number above 0'}, not {value!r}.")
    return value


def _parse_command(command: Any) -> tuple[str, ...]:
    """Cut into words as a shell would, but no shell runs it."""
    try:
        is_path = isinstance(command, os.PathLike)
        words = (
            shlex.split(command)
            if isinstance(command, str)
            else list(map(os.fspath, [command] if is_path else command))
        )
    except (TypeError, ValueError) as error:
        raise UsageError(f"--check must be a command, or from Python a function, not {command!r} ({error}).") from None
    if not words or not shutil.which(words[0]):
        raise UsageError(f"--check names {''.join(words[:1])!r}, which is no program that can be run. Check its path.")
    return tuple(words)


def _parse_watched(place: "str | os.PathLike[str]") -> str:
    if os.fspath(place).startswith(("s3://", "gs://")):
        return os.fspath(place)
    if not os.fspath(place) or not _absolute(place).exists():
        raise UsageError(f"watch= or --watch names {os.fspath(place)!r}, which does not exist.")
    return str(_absolute(place))


def _parse_scheduler(value: Any) -> Scheduler:
    address = value if isinstance(value, str) else getattr(getattr(value, "scheduler", None), "address", None)
    if not isinstance(address, str) or not address.strip():
        raise UsageError(f"--scheduler must be an address like tcp://host:8786, or an open Client, not {value!r}.")
    if address.startswith("inproc://"):
        raise UsageError("That Dask cluster can be reached only from this process. Start it with processes=True.")
    return Scheduler(address, pickle.dumps(getattr(value, "security", None)))
