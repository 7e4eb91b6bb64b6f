"""`shardwriter diff`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from shardwriter.cli.showing import aligned, data_dir_option, json_option, memory_option, show, workers_option

if TYPE_CHECKING:
    from shardwriter.read.difference import Difference


@click.command("diff", short_help="Show what differs between two builds or datasets.")
@click.argument("path")
@click.argument("other", required=False, metavar="[NEW_PATH]")
@click.option("--build", metavar="OLD", help="The id of the old build. Default: the one that was replaced last.")
@data_dir_option
@workers_option
@memory_option
@json_option
def command(path: str, other: str | None, as_json: bool, **options: Any) -> None:
    """Compare features, classes, counts and records: of a kept build with the published one, or of two datasets."""
    from shardwriter.read.difference import diff

    found = diff(path, other, **options)
    show(found, _lines(found), as_json)


def _lines(found: "Difference") -> Iterator[str]:
    for word, path, build in (("Old", found.old, found.old_build), ("New", found.new, found.new_build)):
        yield f"{word}: {path}" + (f", build {build}" if build else "")
    splits = [(name, *(f"{it:,}" for it in vars(split).values())) for name, split in found.splits.items()]
    yield from aligned([("split", "old", "new", "added", "removed"), *splits], text_columns=1)
    features = found.features
    yield from (f"Feature added: {path} ({kind})" for path, kind in features.added.items())
    yield from (f"Feature removed: {path} ({kind})" for path, kind in features.removed.items())
    yield from (f"Feature changed: {path}, from {old} to {new}" for path, (old, new) in features.retyped.items())
    for path, classes in features.classes.items():
        moved = [f"{name} from {old} to {new}" for name, (old, new) in classes.renumbered.items()]
        changes = {"added": classes.added, "removed": classes.removed, "renumbered": moved}
        yield from (f"Classes of {path} {word}: {', '.join(names)}" for word, names in changes.items() if names)
    if found.same:
        yield "They hold the same features and records."
