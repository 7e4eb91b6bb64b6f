"""`shardwriter restore` and `shardwriter clean`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from shardwriter.cli.showing import aligned, data_dir_option, json_option, show
from shardwriter.units import format_size

if TYPE_CHECKING:
    from shardwriter.upkeep.clean import Leftover


@click.command("restore", short_help="Publish a kept build again.")
@click.argument("path")
@click.argument("build")
@data_dir_option
@click.option("--wait", is_flag=True, help="Wait for a run of the same dataset to end.")
@json_option
def restore_command(path: str, build: str, as_json: bool, **options: Any) -> None:
    """Publish the kept BUILD of the dataset at PATH again. The build that it replaces is kept.

    `shardwriter inspect PATH` lists the ids.
    """
    from shardwriter.upkeep.restore import restore

    done = restore(path, build, **options)
    kept = f"in place of {done.replaced}, which is kept" if done.replaced else "already"
    show(done, [f"{done.path} has the build {done.build} {kept}."], as_json)


@click.command("clean", short_help="List or delete leftovers and kept builds.")
@click.argument("path", metavar="DIR")
@click.option("--yes", is_flag=True, help="Delete what nothing needs.")
@click.option("--keep", type=click.IntRange(min=0), metavar="N", help="Delete kept builds too, but for the last N.")
@json_option
def clean_command(path: str, yes: bool, keep: int | None, as_json: bool) -> None:
    """List the work folders, open uploads and kept builds below DIR, and this user's caches, with their sizes.

    DIR is a data dir or a work dir. No published dataset, running build or file of yours is touched.
    """
    from shardwriter.upkeep.clean import clean

    found = clean(path, yes=yes, keep=keep)
    show({"leftovers": found}, _lines(found, yes), as_json)


def _lines(found: "list[Leftover]", yes: bool) -> Iterator[str]:
    gone = "deleted" if yes else "can go"
    rows = [
        (it.kind, format_size(it.bytes), it.path, f"stays: {it.stays_because}" if it.stays_because else gone)
        for it in found
    ]
    yield from aligned(rows, text_columns=4)
    size = format_size(sum(each.bytes for each in found if not each.stays_because))
    if all(each.stays_because for each in found):
        yield "There is nothing to delete."
    else:
        yield f"Deleted {size}." if yes else f"--yes would delete {size}."
