"""What a stream reads, and one pass over it in one process: draw, decode, mark, transform and count."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from shardwriter.codec.decode.batch import joined, map_columns, transpose, with_varying
from shardwriter.read.interleaving import Interleaving
from shardwriter.read.records import Numbers, equal_runs
from shardwriter.read.shared import EXAMPLES, TRANSFORM
from shardwriter.read.source import Cursor, StreamSource, Visit
from shardwriter.read.transforms import PADDING, Transform
from shardwriter.read.views.kept_frames import KeptFrames
from shardwriter.read.views.opening import varying_fields

SOURCE = "_source"


@dataclass(frozen=True)
class Share:
    """What one process reads in one pass."""

    epoch: int
    positions: Callable[[], Iterator[Numbers]]  # In blocks of whole batches. Those past the epoch's end are padding.
    batch_size: int
    pad: bool
    has_padding: bool  # Whether some rank gets any.
    readers: int  # The processes of the whole job that read at once.
    counters: "memoryview[float]"


@dataclass(frozen=True)
class Feed:
    """The feed of one dataset. `MixedFeed` has several."""

    sources: tuple[StreamSource, ...]

    @property
    def count(self) -> int:
        return self.sources[0].order.count

    @property
    def shuffled(self) -> bool:
        return self.sources[0].order.shuffle

    @property
    def description(self) -> str:
        return ", ".join(source.reader.description for source in self.sources)

    @property
    def builds(self) -> list[str | None]:
        return [source.reader.build for source in self.sources]

    @functools.cached_property
    def identity(self) -> dict[str, Any]:
        return self.sources[0].identity()

    def on_builds(self, builds: Sequence[str | None]) -> "Feed":
        return dataclasses.replace(self, sources=tuple(map(StreamSource.on_build, self.sources, builds)))

    @functools.cached_property
    def varying(self) -> set[str]:
        """The fields whose shapes differ. The first use may read through the sources."""
        return varying_fields(*(source.reader for source in self.sources))

    def examples(self, share: Share) -> Generator[Any, None, None]:
        return self._examples(share, self._transforms(share, ()))

    def _transforms(self, share: Share, varying: Collection[str]) -> list[Transform | None]:
        functions = [source.arguments.transform for source in self.sources]
        return [None if each is None else Transform(each, share.has_padding, varying) for each in functions]

    def _examples(self, share: Share, transforms: list[Transform | None]) -> Generator[Any, None, None]:
        counters = share.counters
        with self._cursors(share, by_column=False) as cursors:
            readers = [cursor.examples() for cursor in cursors]
            for positions in share.positions():
                sources, marks = self._draw(share, positions)
                for place, source in enumerate(sources.tolist()):
                    example = next(readers[source])
                    for name, values in marks.items():
                        example[name] = values[place]
                    if (transform := transforms[source]) is not None:
                        began = perf_counter()
                        example = transform(example, marks)
                        counters[TRANSFORM] += perf_counter() - began
                    counters[EXAMPLES] += 1
                    yield example

    def batches(self, share: Share) -> Generator[Any, None, None]:
        """Yield this process's batches. Their columns are not yet `finished`."""
        size, varying = share.batch_size, self.varying
        if any(transforms := self._transforms(share, varying)):  # A transform takes one example.
            with contextlib.closing(self._examples(share, transforms)) as examples:
                while values := list(itertools.islice(examples, size)):
                    paths = set[str]().union(*(each.varying if each else varying for each in transforms))
                    yield with_varying(transpose(values), paths)
            return
        with self._cursors(share, by_column=True) as cursors:
            for positions in share.positions():
                sources, marks = self._draw(share, positions)
                for start in range(0, len(positions), size):
                    batch = with_varying(self._take(cursors, drawn := sources[start : start + size]), varying)
                    share.counters[EXAMPLES] += len(drawn)
                    yield batch | {name: values[start : start + size] for name, values in marks.items()}

    @contextlib.contextmanager
    def _cursors(self, share: Share, *, by_column: bool) -> Iterator[list[Any]]:
        with contextlib.ExitStack() as stack:
            cursors, kept = [], KeptFrames(share.readers)
            for number, source in enumerate(self.sources):
                visits, prefetch = self._visits(share, number), self._prefetch(number)
                cursor = source.cursor(
                    visits, prefetch, share.readers, share.batch_size, by_column, kept, share.counters
                )
                cursors.append(stack.enter_context(contextlib.closing(cursor)))
            yield cursors

    def _draw(self, share: Share, positions: Numbers) -> tuple[Numbers, dict[str, Any]]:
        """The source of each position, and the marks that its example gets."""
        return np.zeros_like(positions), {PADDING: positions >= self.count} if share.pad else {}

    def _visits(self, share: Share, source: int) -> Iterator[Visit]:
        for positions in share.positions():
            yield share.epoch, positions % self.count  # Padding repeats the epoch's first examples.

    def _take(self, cursors: list[Cursor], sources: Numbers) -> Any:
        return cursors[0].take(len(sources))

    def _prefetch(self, source: int) -> int:
        return self.sources[source].arguments.prefetch


@dataclass(frozen=True)
class MixedFeed(Feed):
    weights: tuple[int, ...] | None  # None weighs each source by its size.
    seed: int

    @functools.cached_property
    def _interleaving(self) -> Interleaving:
        counts = [source.order.count for source in self.sources]
        weights = self.weights or tuple(counts)
        return Interleaving(weights, sum(itertools.compress(counts, weights)), self.seed)

    @property
    def count(self) -> int:
        return self._interleaving.count

    @property
    def shuffled(self) -> bool:
        return True

    @functools.cached_property
    def identity(self) -> dict[str, Any]:
        weights = self._interleaving.weights
        identity: dict[str, Any] = {}
        for number, source in enumerate(self.sources):
            identity |= {f"source {number}'s {name}": value for name, value in source.identity().items()}
        return identity | {"seed": self.seed, "weights": [weight / sum(weights) for weight in weights]}

    def _draw(self, share: Share, positions: Numbers) -> tuple[Numbers, dict[str, Any]]:
        sources, _ = self._interleaving.draws(share.epoch, positions % self.count)
        return sources, super()._draw(share, positions)[1] | {SOURCE: sources}

    def _visits(self, share: Share, source: int) -> Iterator[Visit]:
        count = self.sources[source].order.count
        first_epoch, first = divmod(self._interleaving.drawn_before(share.epoch)[source], count)
        for positions in share.positions():
            sources, draws = self._interleaving.draws(share.epoch, positions % self.count)
            epochs, places = np.divmod(draws[sources == source] + first, count)
            for run in equal_runs(epochs):
                # Each source has epochs of its own, or two sources of one size and seed would run in step.
                epoch = (first_epoch + int(epochs[run.start])) * len(self.sources) + source
                yield epoch + (self.seed << 128), places[run]

    def _take(self, cursors: list[Cursor], sources: Numbers) -> Any:
        parts = [cursors[source].take(count) for source, count in enumerate(np.bincount(sources).tolist()) if count]
        return map_columns(functools.partial(joined, order=sources.argsort(kind="stable").argsort()), *parts)

    def _prefetch(self, source: int) -> int:
        """Share the prefetch out by weight, so that every source reads about as far into the future."""
        weights = self._interleaving.weights
        return -(-super()._prefetch(source) * weights[source] // sum(weights))
