"""`shardwriter.loader`. PyTorch is imported only when it is called."""

from typing import TYPE_CHECKING, Any

from shardwriter.errors import UsageError
from shardwriter.read.epochs import Stream

if TYPE_CHECKING:
    from shardwriter.read.torch_loader import Loader

# For each of the DataLoader's arguments that would upset the order, the argument of `stream` that does its job.
_THE_STREAMS = {
    "batch_size": "batch_size",
    "shuffle": "shuffle",
    "drop_last": "remainder",
    "sampler": "seed, rank and world_size",
    "batch_sampler": "batch_size, seed, rank and world_size",
}


def loader(stream: Stream, num_workers: int = 0, **options: Any) -> "Loader":
    """A PyTorch DataLoader of the stream's batches, as tensors. Each pass is a new epoch, and it has a `state_dict`.

    options: the DataLoader's own, such as `pin_memory` or `persistent_workers`. A `collate_fn` gets a list of examples,
        as it does there, which is slower than decoding by column.
    """
    if not isinstance(stream, Stream):
        raise UsageError(f"loader takes what shardwriter.stream or shardwriter.mix returns, not {stream!r}.")
    if name := min(options.keys() & _THE_STREAMS, default=None):
        raise UsageError(f"loader takes no {name}. Give {_THE_STREAMS[name]} to shardwriter.stream instead.")
    if not options.get("in_order", True):
        raise UsageError("With in_order=False a saved position would be wrong. Leave it out.")
    try:
        from shardwriter.read.torch_loader import new_loader
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        raise UsageError("shardwriter.loader needs PyTorch: `pip install torch`, or use stream.batches().") from None
    return new_loader(stream, num_workers=num_workers, **options)
