"""What the commands that look at a dataset share: some options, and their ways to print."""

import dataclasses
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import click

from shardwriter.terminal import printable

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")
data_dir_option = click.option("--data-dir", metavar="DIR", help="Where to look if PATH is a dataset's name.")
workers_option = click.option("--workers", type=click.IntRange(min=1), metavar="N", help="Default: all cores.")
memory_option = click.option("--memory", metavar="SIZE", help="The budget, such as 4G. Default: 80% of what is free.")


def show(found: Any, lines: Iterable[str], as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(found, default=lambda it: vars(it) if dataclasses.is_dataclass(it) else str(it)))
    else:
        click.echo("\n".join(map(printable, lines)))


def aligned(rows: Sequence[Sequence[str]], text_columns: int) -> Iterator[str]:
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (cell.ljust(widths[n]) if n < text_columns else cell.rjust(widths[n]) for n, cell in enumerate(row))
        yield "  ".join(cells).rstrip()
