"""Setting up a process of ours that is to run a builder. The caller's own process is never touched."""

import contextlib
import gc
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from shardwriter.options import Options
from shardwriter.owners import owner_of_file


def prepare_process(options: Options) -> None:
    sys.dont_write_bytecode |= options.dry_run
    if not options.verbose:
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"

    from shardwriter.compat import local_gfile, tfds_builders

    tfds_builders.stay_offline()
    tfds_builders.hide_progress_bars()
    local_gfile.put_off_tensorflow()
    _mark_builders_warnings()


def _mark_builders_warnings() -> None:
    """Print each as "Warning: ...", by which the supervisor tells it from the noise of libraries."""
    make_record, show_warning = logging.getLogRecordFactory(), warnings.showwarning

    def mark(text: object) -> None:
        with contextlib.suppress(OSError):
            os.write(2, f"Warning: {' '.join(str(text).splitlines())}\n".encode(errors="replace"))

    def make_marked_record(*arguments: Any, **keywords: Any) -> logging.LogRecord:
        record = make_record(*arguments, **keywords)
        if record.levelno and record.levelno >= logging.WARNING and owner_of_file(record.pathname).writes_builders:
            with contextlib.suppress(TypeError, ValueError):  # Its handler reports a message that can't be formatted.
                mark(record.getMessage())
        return record

    def show_marked_warning(message: Any, category: Any, filename: str, *rest: Any, **keywords: Any) -> None:
        if owner_of_file(filename).writes_builders:
            mark(message)
        else:
            show_warning(message, category, filename, *rest, **keywords)

    logging.setLogRecordFactory(make_marked_record)
    warnings.showwarning = show_marked_warning


@contextlib.contextmanager
def seldom_collecting() -> Iterator[None]:
    """Imports and parsed annotations are millions of objects that stay, and the collector would walk them often."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000, 100)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
