"""Our own expansions of the composites for which Beam's would hold a key's values in memory, or need state or time."""

import itertools
import pickle
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows

from shardwriter.beam.elements import key_digest, to_bytes
from shardwriter.beam.groups import ValuesWithTag
from shardwriter.compat import beam_sdk

_ACCUMULATOR_BYTES = 4 << 20
_MAX_INPUTS_HELD = 1 << 16


def rewrite_for(transform: Any) -> Callable[[Any, Any], Any] | None:
    expand = type(transform).expand
    if expand is beam.CombineValues.expand and transform.side_inputs:
        return None
    return _REWRITES.get(expand)


class Combining(beam.DoFn):  # type: ignore[misc]
    def __init__(self, combiner: Any) -> None:
        self._combiner = combiner

    def setup(self) -> None:
        self._combiner.setup()

    def teardown(self) -> None:
        self._combiner.teardown()


class _Accumulate(Combining):
    """Combines within a task, so that less is sorted. It holds more inputs at a time while the results stay small."""

    def start_bundle(self) -> None:
        self._held: dict[bytes, tuple[Any, Any]] = {}
        self._count, self._limit = 0, 4

    def process(self, element: Any) -> list[tuple[Any, bytes]]:
        key, value = element
        digest = key_digest(key)
        accumulator = self._held[digest][1] if digest in self._held else self._combiner.create_accumulator()
        self._held[digest] = key, self._combiner.add_input(accumulator, value)
        self._count += 1
        return self._release() if self._count >= self._limit else []

    def finish_bundle(self) -> Iterable[Any]:
        return map(GlobalWindows.windowed_value, self._release())

    def _release(self) -> list[tuple[Any, bytes]]:
        released = [(key, to_bytes(self._combiner.compact(held))) for key, held in self._held.values()]
        small = sum(len(data) for _, data in released) < _ACCUMULATOR_BYTES
        self._limit = min(2 * self._limit, _MAX_INPUTS_HELD) if small else max(self._limit // 2, 1)
        self._held, self._count = {}, 0
        return released


class _Merge(Combining):
    def process(self, element: Any) -> list[tuple[Any, Any]]:
        key, stored = element
        accumulators, size = [], 0
        for data in stored:
            accumulators.append(pickle.loads(data))
            size += len(data)
            if size > _ACCUMULATOR_BYTES:
                accumulators, size = [self._combiner.merge_accumulators(accumulators)], 0
        return [(key, self._combiner.extract_output(self._combiner.merge_accumulators(accumulators)))]


class _CombineValues(Combining):
    def process(self, element: Any) -> list[tuple[Any, Any]]:
        key, values = element
        accumulator = self._combiner.create_accumulator()
        for value in values:
            accumulator = self._combiner.add_input(accumulator, value)
        return [(key, self._combiner.extract_output(self._combiner.merge_accumulators([accumulator])))]


def _combiner_of(transform: Any) -> Any:
    if isinstance(transform, beam_sdk.CombineWithFanout):
        return beam.CombineFn.maybe_from_callable(beam_sdk.fanout_combiner(transform))
    return beam_sdk.with_arguments(transform.fn, transform.args, transform.kwargs)


def _combine_per_key(transform: Any, pairs: Any) -> Any:
    combiner = _combiner_of(transform)
    accumulators = pairs | "Accumulate" >> beam.ParDo(_Accumulate(combiner))
    return accumulators | beam.GroupByKey() | "Merge" >> beam.ParDo(_Merge(combiner))


def _combine_values(transform: Any, groups: Any) -> Any:
    return groups | "Combine" >> beam.ParDo(_CombineValues(_combiner_of(transform)))


def _co_group(transform: Any, collections: dict[str, Any]) -> Any:
    tags = list(collections)

    def add_tag(pair: Any, tag: str) -> tuple[Any, Any]:
        key, value = pair
        return key, (tag, value)

    def sort_by_tag(key: Any, tagged: Any) -> tuple[Any, dict[str, Any]]:
        if not isinstance(tagged, list):
            return key, {tag: ValuesWithTag(tagged, tag) for tag in tags}
        values: dict[str, list[Any]] = {tag: [] for tag in tags}
        for tag, value in tagged:
            values[tag].append(value)
        return key, values

    tagged = [pairs | f"Tag[{tag}]" >> beam.Map(add_tag, tag) for tag, pairs in collections.items()]
    return tagged | beam.Flatten() | beam.GroupByKey() | "Collect" >> beam.MapTuple(sort_by_tag)


def _group_into_batches(transform: Any, pairs: Any) -> Any:
    size = transform.params.batch_size

    def batches(key: Any, values: Iterable[Any]) -> Iterator[tuple[Any, list[Any]]]:
        remaining = iter(values)
        while batch := list(itertools.islice(remaining, size)):
            yield key, batch

    return pairs | beam.GroupByKey() | "Batch" >> beam.FlatMapTuple(batches)


def _log_elements(transform: Any, elements: Any) -> Any:
    return elements | "Log" >> beam.FlatMap(beam_sdk.element_logger(transform))


_REWRITES: dict[Any, Callable[[Any, Any], Any]] = {
    beam.CombinePerKey.expand: _combine_per_key,
    beam_sdk.CombineWithFanout.expand: _combine_per_key,
    beam.CombineValues.expand: _combine_values,
    beam_sdk.CoGroup.expand: _co_group,
    beam.GroupIntoBatches.expand: _group_into_batches,
    beam.LogElements.expand: _log_elements,
}
