"""One stream that draws from several by weight."""

import contextlib
import dataclasses
import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from shardwriter.codec.schema import leaves
from shardwriter.errors import UsageError
from shardwriter.read.epochs import Stream
from shardwriter.read.examples import SUBSTITUTED
from shardwriter.read.feed import SOURCE, MixedFeed
from shardwriter.read.source import StreamSource, whole_number
from shardwriter.read.transforms import PADDING, Transform, values_in
from shardwriter.read.views.view import View


def mix(
    streams: Iterable[Stream], weights: Iterable[float] | None = None, seed: int = 0, *, batch_size: int | None = None
) -> Stream:
    """A stream that draws from `streams` by weight. Each example's `_source` is its stream's place in the list.

    An epoch has as many examples as the sources together. A source that runs out starts again in a new order, and one
    that doesn't goes on in the next epoch where it stopped.

    weights: each stream's share of the examples, on any scale. By default its size: each example once an epoch.
    batch_size: for each rank. By default that of the streams, which must then agree.
    """
    streams = [] if isinstance(streams, Stream | Mapping) else list(streams)
    if not streams or not all(isinstance(each, Stream) and not isinstance(each._feed, MixedFeed) for each in streams):
        raise UsageError("mix takes a list of one or more streams from shardwriter.stream, none of them a mix itself.")
    for each in streams:
        each._find_place()
    layouts = [each._layout for each in streams]
    if batch_size is not None:
        layouts = [dataclasses.replace(each, batch_size=whole_number("batch_size", batch_size, 1)) for each in layouts]
    settings: dict[str, list[Any]] = {
        "batch_size": [each.batch_size for each in layouts],
        "remainder": [each.remainder or "drop" for each in layouts],
        "(rank, world_size)": [each.place or (0, 1) for each in layouts],
    }
    for name, values in settings.items():
        if len(set(values)) > 1:
            raise UsageError(f"The streams differ in {name}: {values}. Give them all the same.")
    sources = tuple(each._feed.sources[0] for each in streams)
    _check_fields(sources, layouts[0].remainder == "pad")
    whole_weights = None if weights is None else _whole_weights(list(weights), len(sources))
    return Stream(MixedFeed(sources, whole_weights, whole_number("seed", seed, 0)), layouts[0])


def _whole_weights(weights: list[Any], count: int) -> tuple[int, ...]:
    """Return whole numbers in the same ratios.

    Decimals are taken as written, so that [0.7, 0.3] and [7, 3] give one order.
    """
    with contextlib.suppress(ValueError):
        fractions = [Fraction(str(each)) for each in weights if isinstance(each, numbers.Real)]
        if len(fractions) == len(weights) == count and min(fractions) >= 0 and any(fractions):
            scale = math.lcm(*(each.denominator for each in fractions))
            return tuple(int(each * scale) for each in fractions)
    raise UsageError(f"weights is {weights!r}. Give {count} numbers, one for each stream, none negative and not all 0.")


def _check_fields(sources: Sequence[StreamSource], pad: bool) -> None:
    transformed = any(source.arguments.transform for source in sources)
    first, *others = (_sampled_fields(each, pad) if transformed else _stored_fields(each) for each in sources)
    if SOURCE in first:
        raise UsageError(f"The sources have a field {SOURCE}, which mix adds itself. Leave it out with fields=.")
    for number, fields in enumerate(others, 1):
        names = [f"source {each} ({sources[each].reader.description})" for each in (0, number)]
        differences = [
            f"only {name} has {', '.join(sorted(only))}"
            for name, only in zip(names, (first.keys() - fields.keys(), fields.keys() - first.keys()), strict=True)
            if only
        ]
        differences += [
            f"{path} is {first[path]} in {names[0]}, but {fields[path]} in {names[1]}"
            for path in first
            if fields.get(path, first[path]) != first[path]
        ]
        if differences:
            raise UsageError(
                f"The sources' fields differ: {'; '.join(differences)}. "
                "Make them agree with fields= or transform= on the streams."
            )


def _stored_fields(source: StreamSource) -> dict[str, str]:
    fields = {SUBSTITUTED: "bool"} if source.reader.substitutes else {}
    for path, leaf, lengths in leaves(source.reader.features):
        undecoded = leaf.encoding != "none" and not source.arguments.decode
        dimensions = len(lengths) + (0 if undecoded else len(leaf.shape))
        fields[path] = ("undecoded" if undecoded else leaf.dtype) + (
            f" of {dimensions} dimensions" if dimensions else ""
        )
        if leaf.names:  # One number would stand for two classes.
            fields[path] += f" with the classes {list(leaf.names)}"
    if isinstance(source.reader, View):
        fields = {path: f"{words}, in {source.reader.layout_of(path)}" for path, words in fields.items()}
    return fields


def _sampled_fields(source: StreamSource, pad: bool) -> dict[str, str]:
    """Describe the fields of a source's examples.

    Only running a transform tells what it gives, so it is run on one example.
    """
    reader, number, transform = source.reader, source.arguments.offset, source.arguments.transform
    (example,) = reader.examples(np.array([number]))
    marks = {PADDING: np.False_} if pad else {}
    result = Transform(transform, False, ())(example | marks, ()) if transform else example
    paths = [path or "a single value" for path, _ in values_in(result) if path != PADDING]
    return dict.fromkeys([*paths, *[SUBSTITUTED] * reader.substitutes], "")
