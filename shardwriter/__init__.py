"""Prepare TensorFlow Datasets on all cores of one machine, within a memory budget."""

import importlib
from typing import TYPE_CHECKING, Any

from shardwriter.builders.parallel import parallel
from shardwriter.errors import (
    BuildError,
    BuildGoneError,
    DamageError,
    DownloadError,
    LockedError,
    ShardwriterError,
    UsageError,
)

__version__ = "0.2.0"

if TYPE_CHECKING:
    from shardwriter.preparation.load import load
    from shardwriter.preparation.pack import pack
    from shardwriter.preparation.prepare import prepare
    from shardwriter.preparation.write import write
    from shardwriter.read.dataset import open_dataset as open
    from shardwriter.read.difference import diff
    from shardwriter.read.inspect import inspect
    from shardwriter.read.loader import loader
    from shardwriter.read.mixing import mix
    from shardwriter.read.statistics.dataset import stats
    from shardwriter.read.stream import stream
    from shardwriter.read.verify import verify
    from shardwriter.result import Result
    from shardwriter.upkeep.clean import clean
    from shardwriter.upkeep.restore import restore

# Loaded on first use, so that `--help` and a reader's process import only what they need.
_LAZY = {
    "Result": "result:Result",
    "clean": "upkeep.clean:clean",
    "diff": "read.difference:diff",
    "inspect": "read.inspect:inspect",
    "load": "preparation.load:load",
    "loader": "read.loader:loader",
    "mix": "read.mixing:mix",
    "open": "read.dataset:open_dataset",
    "pack": "preparation.pack:pack",
    "prepare": "preparation.prepare:prepare",
    "restore": "upkeep.restore:restore",
    "stats": "read.statistics.dataset:stats",
    "stream": "read.stream:stream",
    "verify": "read.verify:verify",
    "write": "preparation.write:write",
}

__all__ = [
    "BuildError",
    "BuildGoneError",
    "DamageError",
    "DownloadError",
    "LockedError",
    "Result",
    "ShardwriterError",
    "UsageError",
    "clean",
    "diff",
    "inspect",
    "load",
    "loader",
    "mix",
    "open",
    "pack",
    "parallel",
    "prepare",
    "restore",
    "stats",
    "stream",
    "verify",
    "write",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'shardwriter' has no attribute {name!r}")
    module, _, attribute = _LAZY[name].partition(":")
    return getattr(importlib.import_module(f"shardwriter.{module}"), attribute)


def __dir__() -> list[str]:
    return __all__
