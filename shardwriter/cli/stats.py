"""`shardwriter stats`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from shardwriter.cli.showing import aligned, data_dir_option, json_option, memory_option, show, workers_option

if TYPE_CHECKING:
    from shardwriter.read.statistics.dataset import Statistics
    from shardwriter.read.statistics.fields import FieldStatistics

_MAX_ROWS = 32


@click.command("stats", short_help="Count classes, and measure every field.")
@click.argument("path")
@click.option("--split", metavar="NAME", help="A split or a slice. Default: each split.")
@click.option("--field", "fields", multiple=True, metavar="NAME", help="Only this field. Repeatable.")
@click.option("--build", metavar="ID", help="Of this kept build, and not the published one.")
@data_dir_option
@workers_option
@memory_option
@json_option
def command(path: str, fields: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Class counts, lengths, missing values, and the range, mean, deviation and quantiles of each dimension.

    Every example of PATH counts, and no image is decoded.
    """
    from shardwriter.read.statistics.dataset import stats

    found = stats(path, fields=fields or None, **options)
    show(found, _lines(found), as_json)


def _lines(found: "Statistics") -> Iterator[str]:
    for name, split in found.splits.items():
        yield f"{name}: {split.examples:,} examples"
        for path, field in split.fields.items():
            yield f"  {path}: {field.type}" + (f", {field.missing:,} missing" if field.missing else "")
            yield from (f"    {line}" for line in _tables(field))


def _tables(field: "FieldStatistics") -> Iterator[str]:
    yield from _some([(name, f"{count:,}") for name, count in (field.classes or {}).items()])
    summaries = {"values": field.values, "lengths": field.lengths, "sequence lengths": field.sequence_lengths}
    for title, summary in summaries.items():
        if summary:
            titles = (title, "min", *(f"{float(each):.0%}" for each in summary.quantiles), "max", "mean", "std")
            rows = [(at, *(f"{it:.6g}" for it in (*marks, *rest))) for at, marks, *rest in summary.by_dimension()]
            yield from _some([titles, *rows])
            if summary.quantile_error:
                yield f"A quantile's rank is off by at most {summary.quantile_error:.3%}."


def _some(rows: list[Any]) -> Iterator[str]:
    yield from aligned(rows[:_MAX_ROWS], text_columns=1)
    if rows[_MAX_ROWS:]:
        yield f"and {len(rows) - _MAX_ROWS:,} more, which --json gives"
