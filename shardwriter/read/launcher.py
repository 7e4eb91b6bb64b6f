"""What the surrounding job says about this process. No framework is imported, only asked if it is loaded."""

import os
import sys
import threading
from typing import Any

from shardwriter.compat import accelerate, frameworks
from shardwriter.errors import UsageError

# SLURM_NTASKS would not do: it is also set in a batch script's single process, which must read everything.
_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


def given_place(rank: int | None, world_size: int | None) -> tuple[int, int] | None:
    if rank is not None and world_size is not None:
        return rank, world_size
    if world_size == 1:
        return 0, 1
    if rank is not None or world_size is not None:
        raise UsageError("Give both rank and world_size, or neither to take them from the launcher.")
    return None


def place_in_group() -> tuple[int, int] | None:
    """The rank and world size, if a framework has started its processes."""
    torch, jax = sys.modules.get("torch.distributed"), sys.modules.get("jax")
    if torch and torch.is_available() and torch.is_initialized():
        return torch.get_rank(), torch.get_world_size()
    if jax and getattr(jax.distributed, "is_initialized", bool)():
        return jax.process_index(), jax.process_count()
    if (place := _xla_place()) and place[1] > 1:
        return place
    return None


def place_in_variables() -> tuple[int, int] | None:
    """These may be of an outer launcher, within which a trainer starts its own ranks."""
    for rank_name, size_name in _VARIABLES:
        if rank_name in os.environ and size_name in os.environ:
            try:
                return int(os.environ[rank_name]), int(os.environ[size_name])
            except ValueError:
                raise UsageError(f"{rank_name} or {size_name} is not a number. Pass rank and world_size.") from None
    return None


def _xla_place() -> tuple[int, int] | None:
    """A process has one share, however many devices it drives, unless it runs a replica on each in a thread."""
    xla = sys.modules.get("torch_xla.runtime")
    if not xla:
        return None
    if threading.current_thread() is not threading.main_thread() and xla.world_size() > xla.process_count():
        return xla.global_ordinal(), xla.world_size()
    return xla.process_index(), xla.process_count()


def check_variables(world_size: int) -> None:
    """Check the launcher's variables before reading with no rank, or with one that only they have given."""
    if os.environ.get("WORLD_SIZE", str(world_size)) != str(world_size):
        raise UsageError(
            "WORLD_SIZE is set but RANK is not. Start the process group first, or pass rank and world_size."
        )


def check_ranks_divide_data(is_divider_known: bool) -> None:
    """Check that ranks are meant to divide the data, before reading by a rank that the user did not give."""
    if frameworks.has_model_parallel_groups() or accelerate.has_model_parallelism():
        raise UsageError(
            "This job splits its model or its sequences over ranks, so some ranks need the same batches. "
            "Pass the data-parallel rank and world_size to the stream."
        )
    if not is_divider_known and accelerate.may_divide_unseen(_is_spawned_worker()):
        raise UsageError(
            "Accelerate runs several ranks, and the stream can't see from here whether it divides the data among them. "
            "If this is read by a loader that was given to prepare or to Trainer, pass world_size=1. Otherwise pass "
            "rank and world_size, or use shardwriter.loader."
        )


def _is_spawned_worker() -> bool:
    return in_loader_worker() and place_in_group() is None


def loader_worker() -> tuple[int, int]:
    """This process's number among a PyTorch DataLoader's workers, and how many there are."""
    worker = _worker_info()
    return (worker.id, worker.num_workers) if worker else (0, 1)


def in_loader_worker() -> bool:
    return _worker_info() is not None


def _worker_info() -> Any:
    data = sys.modules.get("torch.utils.data")
    return data.get_worker_info() if data else None


class TorchIterable:
    """Counts as PyTorch's `IterableDataset`, without importing PyTorch."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # A DataLoader asks `isinstance(stream, IterableDataset)`, which looks here first. Registering only then works
        # even if the user imports PyTorch after making the stream.
        if base := getattr(sys.modules.get("torch.utils.data"), "IterableDataset", None):
            base.register(TorchIterable)
        return type(self)
