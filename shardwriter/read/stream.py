"""`shardwriter.stream`: its arguments and their checks."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from shardwriter.errors import UsageError
from shardwriter.read import launcher
from shardwriter.read.epochs import Stream
from shardwriter.read.examples import Example, OnError
from shardwriter.read.feed import Feed
from shardwriter.read.locate import PathArgument
from shardwriter.read.prefetch import DEFAULT_BYTES
from shardwriter.read.schedule import Layout, Remainder
from shardwriter.read.source import StreamArguments, open_source, whole_number
from shardwriter.storage.cache import cache_at
from shardwriter.units import parse_size


def stream(
    path: PathArgument,
    *,
    split: str = "train",
    data_dir: PathArgument | None = None,
    batch_size: int = 1,
    seed: int = 0,
    shuffle: bool = True,
    shuffle_window: int | None = None,
    remainder: Remainder | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    offset: int = 0,
    limit: int | None = None,
    transform: Callable[[Example], Any] | None = None,
    fields: Sequence[str] | None = None,
    decode: bool = True,
    on_error: OnError = "raise",
    prefetch: int | str = DEFAULT_BYTES,
    cache_dir: PathArgument | None = None,
    cache_size: int | str | None = None,
    build: str | None = None,
    windows: Mapping[str, Iterable[int]] | None = None,
    blocks: Mapping[str, int] | None = None,
) -> Stream:
    """This rank's examples of one epoch, one at a time, or in batches through `batches()` or `shardwriter.loader`.

    batch_size: for each rank. A plain DataLoader must be given the same.
    shuffle_window: shuffle within runs of this many stored examples, and the runs among themselves.
    remainder: what to do with examples that don't fill a batch on every rank. "drop" is the default with
        `shuffle`, and "keep", a short last batch on a single rank, without. "pad" marks its repeats with `_padding`.
    rank, world_size: by default the launcher's.
    offset, limit: keep only these examples of the split, counted in stored order.
    prefetch: the bytes that each loader worker may read ahead, such as "64M". 0 starts no thread.

    The other arguments are those of `shardwriter.open`.
    """
    if remainder not in (None, "drop", "pad", "keep"):
        raise UsageError(f'remainder is {remainder!r}. Give "drop", "pad" or "keep".')
    if shuffle_window is not None and not shuffle:
        raise UsageError("shuffle_window has no meaning with shuffle=False. Leave one of them out.")
    if transform is not None and not callable(transform):
        raise UsageError(f"transform is {transform!r}. Give a function of one example.")
    if place := launcher.given_place(rank, world_size):
        world_size = whole_number("world_size", place[1], 1)
        place = whole_number("rank", place[0], 0, world_size - 1), world_size
    layout = Layout(whole_number("batch_size", batch_size, 1), remainder, place, "the user" if place else "variables")
    arguments = StreamArguments(
        path=path,
        data_dir=data_dir,
        build=build,
        cache=cache_at(cache_dir, cache_size),
        split=split,
        fields=fields,
        decode=decode,
        on_error=on_error,
        offset=whole_number("offset", offset, 0),
        limit=None if limit is None else whole_number("limit", limit, 1),
        seed=whole_number("seed", seed, 0),
        shuffle=bool(shuffle),
        window=None if shuffle_window is None else whole_number("shuffle_window", shuffle_window, 1),
        transform=transform,
        prefetch=parse_size(prefetch),
        windows=windows,
        blocks=blocks,
    )
    return Stream(Feed((open_source(arguments, build),)), layout)
