"""The reader that the arguments of `open` and `stream` ask for."""

from collections.abc import Mapping, Sequence
from typing import Any

from shardwriter.errors import UsageError
from shardwriter.read.examples import ExampleReader, OnError
from shardwriter.read.views.blocks import Blocks, parse_blocks
from shardwriter.read.views.view import View
from shardwriter.read.views.windows import Windows
from shardwriter.storage.folder import Folder

Reader = ExampleReader | View


def open_reader(
    folder: Folder,
    split: str,
    fields: Sequence[str] | None,
    decode: bool,
    on_error: OnError,
    windows: Mapping[str, Any] | None,
    blocks: Mapping[str, int] | None,
) -> Reader:
    if blocks is None:
        records = ExampleReader(folder, split, fields, decode, on_error)
        return records if windows is None else Windows(records, windows, decode)
    length = parse_blocks(blocks)
    if windows is not None:
        raise UsageError("windows and blocks cut a dataset in two different ways. Give one of them.")
    if fields is not None and set(fields) != set(blocks):
        raise UsageError("A block spans examples, so it has only the fields that blocks names. Leave out fields.")
    return Blocks(ExampleReader(folder, split, list(blocks), True, on_error), length)


def varying_fields(*readers: Reader) -> set[str]:
    """Those whose columns are lists in every batch, since their shapes differ somewhere."""
    shapes = [reader.open_shapes for reader in readers]
    found = {path: {each[path] for each in shapes if path in each} for path in set[str]().union(*shapes)}
    return {path for path, each in found.items() if len(each) > 1 or None in each}
