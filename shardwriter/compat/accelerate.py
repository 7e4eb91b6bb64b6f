"""Notice that Hugging Face's Accelerate is sharing a stream out among the ranks.

`accelerator.prepare`, which `Trainer` calls too, takes an iterable dataset for the whole job's data and gives each rank
a part. It has no way for a dataset to say that it is already one rank's share, and doesn't tell the dataset. So a
stream looks at who calls it, and gives the whole job's examples to Accelerate's two classes that divide them.

An Accelerate without these classes is taken for any other caller.
"""

import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any

from shardwriter.errors import UsageError

PREPARED_MARK = "_is_accelerate_prepared"  # Accelerate leaves a loader alone that has this attribute.


def callers(*classes: str, method: str | None = None) -> Iterator[Any]:
    """The objects of these classes of Accelerate whose methods are on the stack."""
    frame = sys._getframe(1) if "accelerate" in sys.modules else None
    while frame:
        if frame.f_globals.get("__name__", "").startswith("accelerate.") and method in (None, frame.f_code.co_name):
            caller = frame.f_locals.get("self")
            if any(each.__name__ in classes for each in type(caller).__mro__):
                yield caller
        frame = frame.f_back


def outer_layout(batch_size: int, world_size: int) -> tuple[int, int] | None:
    """The batch size and the number of batches a step that the caller divides among the ranks, if it does."""
    for shard in callers("IterableDatasetShard"):  # Every rank reads a step's examples, and keeps its own.
        if world_size > 1 and shard.num_processes > 1 and shard.batch_size:
            return shard.batch_size * (1 if shard.split_batches else shard.num_processes), 1
    for dispatcher in callers("DataLoaderDispatcher"):  # Rank 0 reads a step's batches, and sends them out.
        ranks = sys.modules["accelerate"].PartialState().num_processes
        if ranks > 1 and dispatcher.use_stateful_dataloader:
            raise UsageError(
                "With use_stateful_dataloader, Accelerate saves a dispatched stream's place some batches late. Pass "
                "DataLoaderConfiguration(dispatch_batches=False), or prepare shardwriter.loader(stream) instead."
            )
        if ranks > 1 and world_size > 1:
            return dispatcher.batch_size or batch_size, 1 if dispatcher.split_batches else ranks
    return None


def loader_starting_a_pass() -> Any:
    """A prepared loader tells its dataset an epoch at the start of each pass, from a count that begins at 0."""
    return next(callers("DataLoaderShard", "DataLoaderDispatcher", method="__iter__"), None)


def set_pass_count(loader: Any, count: int) -> None:
    loader.iteration = count


def _state(name: str) -> dict[str, Any]:
    """Return a shared state of Accelerate's, which is empty until an Accelerator is made."""
    return dict(getattr(getattr(sys.modules.get("accelerate.state"), name, None), "_shared_state", {}))


def has_model_parallelism() -> bool:
    config = _state("AcceleratorState").get("parallelism_config")
    return any(getattr(config, f"{kind}_size", 1) > 1 for kind in ("tp", "cp", "sp"))


def may_divide_unseen(is_spawned_worker: bool) -> bool:
    """Another thread's stack, or that of a process that was started afresh, doesn't show who wants the examples."""
    if is_spawned_worker:
        return "accelerate" in sys.modules or any(name.startswith("ACCELERATE_") for name in os.environ)
    is_elsewhere = threading.current_thread() is not threading.main_thread()
    return is_elsewhere and bool(_state("PartialState").get("num_processes", 1) > 1)


@contextlib.contextmanager
def counting_metrics(accelerator: Any, loader: Any, remainder: int) -> Iterator[None]:
    """Have the Accelerator count this loader's batches.

    Once the loader sets `end_of_dataloader`, `gather_for_metrics` keeps only the first `remainder` rows.
    """
    loader.end_of_dataloader, loader.remainder = False, remainder
    accelerator.gradient_state._add_dataloader(loader)
    try:
        yield
    finally:
        accelerator.gradient_state._remove_dataloader(loader)
