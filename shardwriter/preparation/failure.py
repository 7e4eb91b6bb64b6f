"""What a failed build says about its stored work, and about a full disk."""

import contextlib
import resource
import shutil
from collections.abc import Iterator
from pathlib import Path

from shardwriter.engine.context import BuildContext
from shardwriter.engine.faults import is_out_of_room
from shardwriter.engine.signals import NotPublished, Restart
from shardwriter.errors import BuildError, ShardwriterError
from shardwriter.units import format_size


@contextlib.contextmanager
def explaining_failure(build: BuildContext) -> Iterator[None]:
    try:
        yield
    except (Restart, NotPublished):
        raise
    except ShardwriterError as error:
        if build.work.holds_checkpoints():
            advice = "Finished work is kept for the next run. If you change the builder first, add --resume always."
            error.args = (f"{error}\n{advice}",)
        else:
            build.store.discard_work()
        raise
    except OSError as error:
        if not is_out_of_room(error):
            raise
        raise _no_room(build, error) from None


def _no_room(build: BuildContext, error: OSError) -> BuildError:
    folders = {
        folder: shutil.disk_usage(folder).free for folder in map(_existing, (build.store.scratch, build.store.staged))
    }
    folder = min(folders, key=folders.__getitem__)
    held = sum(path.stat().st_blocks * 512 for path in build.store.scratch.rglob("*"))
    if build.bytes_to_come:
        needed = f"needs about {format_size(build.bytes_to_come)} more for this split"
    else:
        needed = f"needs more than the {format_size(held)} that it has stored (the generator's length is not known)"
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
    cut = f", but no file may pass {format_size(limit)} (ulimit -f)" if limit != resource.RLIM_INFINITY else ""
    return BuildError(
        f"No room to write: {error.strerror}. The build {needed}, and {folder} has {format_size(folders[folder])} "
        f"free{cut}. Make room and run the same command again: finished work is kept."
    )


def _existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.exists())
