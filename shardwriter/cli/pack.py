"""`shardwriter pack`."""

import os
import re
from typing import Any

import click

from shardwriter.cli.building import build_options, flags_for, run_builds
from shardwriter.errors import UsageError
from shardwriter.packing.settings import Settings
from shardwriter.result import Result
from shardwriter.writing.options import BUILD_OPTIONS


@click.command("pack", short_help="Build a dataset from folders of media, tables, archives or other datasets.")
@click.argument("sources", nargs=-1, required=True, metavar="[SPLIT=]SOURCE...")
@click.option("--name", required=True, metavar="NAME[:VERSION]", help="The name that tfds.load will know it by.")
@flags_for(Settings)
@build_options(BUILD_OPTIONS)
def command(
    sources: tuple[str, ...], holdout: tuple[str, ...], columns: tuple[str, ...], as_json: bool, **options: Any
) -> None:
    """Build a dataset from SOURCE, unless nothing has changed since it was last built.

    SOURCE is a folder of images, audio or video in [split/][class/] folders, WebDataset tars, a COCO annotation file,
    tables, text, arrays, TFRecord files or TFDS datasets: one file, several, a folder or a pattern.
    """

    def build() -> Result:
        from shardwriter.preparation.pack import pack

        options["delimiter"] = "\t" if options["delimiter"] == r"\t" else options["delimiter"]
        shares = {name: _share(text) for name, text in _pairs(holdout, "--holdout", "validation=0.1").items()}
        return pack(_source(sources), holdout=shares, columns=_pairs(columns, "--column", "species=label"), **options)

    run_builds([build], as_json)


def _pairs(given: tuple[str, ...] | None, flag: str, example: str) -> dict[str, str]:
    pairs = {}
    for text in given or ():
        name, _, value = text.rpartition("=")
        if not name or name in pairs:
            raise UsageError(f"{flag} {text}: give each name once, and with its value, as in {flag} {example}.")
        pairs[name] = value
    return pairs


def _share(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise UsageError(f"--holdout: {text!r} is no share. Write a tenth as 0.1.") from None


def _source(sources: tuple[str, ...]) -> list[str] | dict[str, list[str]]:
    # Partitioned tables have folders such as year=2024.
    named = [None if os.path.exists(text) else re.fullmatch(r"(\w+)=(.+)", text, re.DOTALL) for text in sources]
    if not any(named):
        return list(sources)
    splits: dict[str, list[str]] = {}
    for text, match in zip(sources, named, strict=True):
        if not match:
            raise UsageError(f"{text} has no split, though another source has. Write it as train={text}.")
        splits.setdefault(match[1], []).append(match[2])
    return splits
