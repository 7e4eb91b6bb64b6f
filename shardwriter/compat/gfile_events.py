"""Audit events for `tf.io.gfile`, which most TFDS builders read with, and which opens its files in C++."""

import os
import re
import sys
from collections.abc import Callable
from typing import Any

_MODULE = "tensorflow.python.lib.io._pywrap_file_io"
_patched: list[object] = []


def report_gfile_reads() -> None:
    """Does nothing until TensorFlow is loaded."""
    module = sys.modules.get(_MODULE)
    if not _patched and all(hasattr(module, name) for name in _REPORTERS):
        _patched.append(module)
        for name, report in _REPORTERS.items():
            setattr(module, name, _reporting(getattr(module, name), report))


def are_gfile_reads_hidden() -> bool:
    """Whether TensorFlow is loaded but lacks the names that we wrap. What a build has read then can't be told."""
    report_gfile_reads()
    return "tensorflow" in sys.modules and not _patched


def _reporting(function: Callable[..., Any], report: Callable[[str, Any], None]) -> Callable[..., Any]:
    def call(path: Any, *arguments: Any, **keywords: Any) -> Any:
        result = None
        try:
            result = function(path, *arguments, **keywords)
            return result
        finally:
            report(os.fsdecode(path), result)

    return call


def _report_pattern(pattern: str, matches: list[bytes] | None) -> None:
    fixed_part = os.path.dirname(re.split(r"[*?\[]", pattern)[0])
    for folder in dict.fromkeys([fixed_part or ".", *(os.path.dirname(os.fsdecode(each)) for each in matches or ())]):
        sys.audit("os.listdir", folder)


_REPORTERS: dict[str, Callable[[str, Any], None]] = {
    "BufferedInputStream": lambda path, _: sys.audit("open", path, "r", os.O_RDONLY),
    "WritableFile": lambda path, _: sys.audit("open", path, "w", os.O_WRONLY),
    "GetChildren": lambda path, _: sys.audit("os.listdir", path),
    "FileExists": lambda path, _: sys.audit("shardwriter.stat", path),
    "GetMatchingFiles": _report_pattern,
}
