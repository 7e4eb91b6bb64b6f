"""`shardwriter.pack`: a dataset from files, with no code."""

import dataclasses
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from shardwriter.errors import UsageError
from shardwriter.packing.settings import Place, Settings
from shardwriter.preparation.supervisor import supervise
from shardwriter.result import Result
from shardwriter.writing.options import own_dataset_options


def pack(
    source: Place | Sequence[Place] | Mapping[str, Place | Sequence[Place]], *, name: str, **options: Any
) -> Result:
    """Store folders of media, tables, archives or other datasets as a dataset for `tfds.load(name)`.

    A call with the same options and files as the stored dataset's does nothing.

    Args:
        source: A file, a folder or a pattern such as `logs/*.csv`; a list of them; or a dict of either by split.
        name: Such as `my_data` or `my_data:2.0.0`.
        options: The command's flags, and those of `prepare` such as `data_dir`, `workers`, `memory` and `skip_bad`.
            A flag that takes NAME=VALUE is a dict: `holdout={"validation": 0.1}`, `columns={"species": "label"}`.
    """
    from shardwriter.packing.factory import PackFactory

    names = options.keys() & {option.name for option in dataclasses.fields(Settings)}
    settings = Settings.parse({each: options.pop(each) for each in names})
    parsed = own_dataset_options(options, if_changed=True)
    if parsed.ignore_duplicates and not settings.key:
        raise UsageError("--ignore-duplicates needs --key COLUMN, the field whose value tells a duplicate.")
    if settings.key and not (settings.shuffle or parsed.ignore_duplicates):
        raise UsageError("With --no-shuffle, --key serves only --ignore-duplicates. Add that, or leave --key out.")
    return supervise(PackFactory(source, name, settings), parsed)


def _signature() -> inspect.Signature:
    """Return `pack`'s signature with every field of `Settings` spelled out, for `help` and for completion."""
    written = inspect.signature(pack)
    source, name, options = written.parameters.values()
    settings = [
        name.replace(
            name=option.name,
            default=None if "parse" in option.metadata else option.default,
            annotation=option.metadata.get("takes", option.type),
        )
        for option in dataclasses.fields(Settings)
    ]
    return written.replace(parameters=[source, name, *settings, options])


pack.__signature__ = _signature()  # type: ignore[attr-defined]
