"""`shardwriter.prepare`."""

import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from shardwriter.builders.locate import LocatedFactory, factory_for
from shardwriter.download.claims import Claim
from shardwriter.download.cleaning import builder_name, clean
from shardwriter.errors import BuildError, UsageError
from shardwriter.options import Options, download_dir_of, manual_dir_of
from shardwriter.preparation.supervisor import supervise
from shardwriter.preparation.tfds_settings import parse_prepare_options
from shardwriter.result import Result
from shardwriter.terminal import write_to_stderr
from shardwriter.units import format_size


def prepare(dataset: Any, *, builder_kwargs: Mapping[str, Any] | None = None, **options: Any) -> Result:
    """Build a TFDS dataset, unless it is there, and neither its code nor its inputs are known to have changed.

    `dataset` is the name[/config][:version] of a builder that is in the catalog or imported, a builder's file or
    folder, a builder class or a builder. `builder_kwargs` go to its constructor, as in `tfds.load`.
    The options are those of `shardwriter prepare`, with underscores; `--split` is `splits`, a list.
    """
    arguments = {name: value for name, value in (builder_kwargs or {}).items() if value is not None}
    if isinstance(dataset, str | os.PathLike | type):
        for name in arguments.keys() & {"data_dir", "file_format"}:
            options[name] = options.get(name) or arguments[name]
            del arguments[name]
        return _prepare(factory_for(dataset, arguments), parse_prepare_options(options), [])
    if arguments:
        raise UsageError("A builder instance has its arguments already. Pass its class, or leave out builder_kwargs.")
    if not hasattr(dataset, "download_and_prepare"):
        raise UsageError(f"Expected a dataset's name, a path, or a TFDS builder, not {type(dataset).__name__}.")
    from shardwriter.compat.tfds_builders import given_data_dir

    data_dir = options.get("data_dir") or given_data_dir(dataset)
    result = _prepare(LocatedFactory(dataset), parse_prepare_options(options | {"data_dir": data_dir}), [])
    if result.splits and not dataset.info.initialized and Path(dataset.data_dir).absolute() == result.path:
        # As after download_and_prepare, the builder can now be read from.
        dataset.info.set_file_format(result.file_format, override=True)
        dataset.info.read_from_directory(result.path)
    return result


def builds_of(datasets: Sequence[str], given: Mapping[str, Any]) -> Iterator[Callable[[], Result]]:
    """The builds of one command line, to be run in turn."""
    options = parse_prepare_options(given)
    uncleaned: list[Result] = []
    for number, dataset in enumerate(datasets):
        later = set(map(builder_name, datasets[number + 1 :]))
        yield functools.partial(_prepare, LocatedFactory(dataset), options, uncleaned, later)


def _prepare(
    factory: LocatedFactory, options: Options, uncleaned: list[Result], later: set[str] | None = None
) -> Result:
    """A result waits in `uncleaned` while another config of its builder, which may share files, is among `later`."""
    first = supervise(factory, options)
    if options.dry_run:
        return first
    for result in (first, *first.other_configs):
        if result.status != "downloaded" and not result.partial:
            _claim_of(result, options).finish()
        uncleaned.append(result)
    for result in [each for each in uncleaned if builder_name(each.name) not in (later or ())]:
        uncleaned.remove(result)
        if options.clean_downloads:
            outcome = _clean(result, options)
            if not options.quiet:
                write_to_stderr(f"{result.name}: {outcome}\n")
    return first


def _claim_of(result: Result, options: Options) -> Claim:
    return Claim(download_dir_of(options), str(options.data_dir), result.name)


def _clean(result: Result, options: Options) -> str:
    if result.partial:
        return f"the downloads are kept, since the dataset is partial: {result.partial}."
    downloads = download_dir_of(options)
    protected = [manual_dir_of(options), Path(result.data_dir)]
    try:
        cleaned = clean(
            _claim_of(result, options), downloads, options.extract_dir or downloads / "extracted", protected
        )
    except OSError as error:
        raise BuildError(f"{result.name} is built, but its downloads could not be deleted: {error}") from None
    kept = f" Some are kept for {', '.join(sorted(cleaned.kept_for))}." if cleaned.kept_for else ""
    return f"deleted {format_size(cleaned.bytes)} of downloads and extracted files.{kept}"
