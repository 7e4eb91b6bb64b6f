"""Keeps Beam from copying a builder's functions and data while it describes a graph.

Beam pickles and unpickles each function as a check, which doubles whatever the function refers to. Here a step is
copied only when it runs, and without its large data (see `copies`).
"""

import contextlib
import functools
import importlib.machinery
import sys
from collections.abc import Iterator, Sequence
from types import ModuleType


@contextlib.contextmanager
def live_functions() -> Iterator[None]:
    """Never imports Beam, and takes effect even if Beam is first imported inside the block."""
    with contextlib.ExitStack() as undo:
        if "apache_beam" in sys.modules:
            _stop_copying(undo)
        else:
            watcher = _ImportWatcher(undo)
            sys.meta_path.insert(0, watcher)
            undo.callback(sys.meta_path.remove, watcher)
        yield


def _stop_copying(undo: contextlib.ExitStack) -> None:
    from shardwriter.beam.copies import copy_by_pickling
    from shardwriter.compat import beam_sdk

    undo.enter_context(beam_sdk.without_copies(functools.partial(copy_by_pickling, copy_large=True)))


class _ImportWatcher:
    def __init__(self, undo: contextlib.ExitStack) -> None:
        self._undo = undo

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name == "apache_beam" else None
        if spec is None or spec.loader is None:
            return None
        loader = spec.loader

        def load_then_patch(module: ModuleType) -> None:
            del loader.exec_module
            loader.exec_module(module)
            # If it is one of our own modules that imports Beam, it is half loaded, and enters the block again itself.
            if self in sys.meta_path and "shardwriter.compat.beam_sdk" not in sys.modules:
                _stop_copying(self._undo)

        loader.exec_module = load_then_patch  # type: ignore[method-assign]
        return spec
