"""`shardwriter prepare`."""

from collections.abc import Callable, Iterator
from typing import Any

import click

from shardwriter.cli.building import build_options, run_builds
from shardwriter.cli.tfds_line import TfdsCommand
from shardwriter.result import Result


@click.command("prepare", cls=TfdsCommand, short_help="Build TFDS datasets from their builders.")
@click.argument("datasets", nargs=-1, metavar="[DATASET]...")
@click.option("--exclude-datasets", metavar="NAMES", help="Build the whole catalog but these, separated by commas.")
@build_options()
def command(datasets: tuple[str, ...], exclude_datasets: str | None, as_json: bool, **options: Any) -> None:
    """Build each DATASET, unless it is there and unchanged. After any fault, run the same command again.

    DATASET is a catalog name[/config][:version], a builder's file, or a builder's folder. Default: the current folder.
    The flags of `tfds build` work too.
    """
    if exclude_datasets and datasets:
        raise click.UsageError("--exclude-datasets builds all other datasets. Name none beside it.")

    def builds() -> Iterator[Callable[[], Result]]:
        from shardwriter.builders.locate import catalog_without
        from shardwriter.preparation.prepare import builds_of

        names = catalog_without(exclude_datasets.split(",")) if exclude_datasets else datasets or ["."]
        yield from builds_of(names, options)

    run_builds(builds(), as_json)
