"""`shardwriter inspect`."""

from collections.abc import Iterator

import click

from shardwriter.cli.showing import aligned, data_dir_option, json_option, show
from shardwriter.read.overview.summary import Inspection
from shardwriter.terminal import printable
from shardwriter.units import format_size


@click.command("inspect", short_help="Show a dataset's splits, features and first examples.")
@click.argument("path")
@click.option("--split", metavar="NAME", help="The split to sample and show. Default: train, or else the first.")
@data_dir_option
@click.option(
    "--examples", type=click.IntRange(min=0), metavar="N", help="How many to show. Default: 3; 24 on the page."
)
@click.option("--html", metavar="FILE", help="Also write a page with images, label counts and plots.")
@click.option("--build", metavar="ID", help="Show this kept build, and not the published one.")
@json_option
def command(
    path: str,
    split: str | None,
    data_dir: str | None,
    examples: int | None,
    html: str | None,
    build: str | None,
    as_json: bool,
) -> None:
    """Show a dataset's splits, its features with their share of the bytes, and its first examples.

    PATH is the folder or the name of any TFDS dataset, on a disk or in a bucket.
    """
    from shardwriter.read.inspect import inspect

    found = inspect(path, split=split, data_dir=data_dir, examples=examples, html=html, build=build)
    show(found, _lines(found), as_json)
    if html:
        click.echo(printable(f"Wrote {html}"), err=True)


def _lines(found: Inspection) -> Iterator[str]:
    yield found.name
    yield f"{found.path} ({found.file_format}, written by {found.written_by or 'TFDS'})"
    if found.build:
        yield f"Build {found.build}"
    if found.partial:
        yield f"PARTIAL: {found.partial}"
    if found.skipped:
        yield f"{found.skipped:,} bad examples or inputs were skipped when it was built."
    yield ""
    splits = [(each.name, f"{each.examples:,}", f"{each.shards:,}", format_size(each.bytes)) for each in found.splits]
    yield from aligned([("split", "examples", "shards", "size"), *splits], text_columns=1)
    yield ""
    if found.kept:
        kept = [(each.build, each.replaced.replace("T", " "), format_size(each.bytes)) for each in found.kept]
        yield from aligned([("kept build", "replaced", "size"), *kept], text_columns=2)
        yield ""
    features = [(each.name, each.type, f"{each.share:.1%}" if found.sampled else "") for each in found.features]
    yield from aligned([("feature", "type", "bytes"), *features], text_columns=2)
    if found.sampled:
        yield ""
        yield "Record sizes: " + ", ".join(f"{name} {format_size(size)}" for name, size in found.record_bytes.items())
        yield f"Shares and sizes are of {found.basis}."
    for number, example in enumerate(found.examples):
        yield ""
        yield f"{found.split}[{number}]"
        yield from (f"  {line}" for line in aligned(list(example.items()), text_columns=2))
