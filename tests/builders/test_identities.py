"""A task's identity follows its own input, and the shared identity follows what all tasks use."""

import functools

import apache_beam as beam
import pytest

from shardwriter.builders.items import ParallelSource, ShardSource
from shardwriter.builders.parallel import parallel
from tests.beam.serial import SerialStages, new_graph


def examples(item, settings):
    yield item, settings


def with_parallel(items, settings):
    return ParallelSource("train", parallel(lambda item: examples(item, settings), items))


def with_shards(items, settings):
    return ShardSource([functools.partial(examples, item, settings) for item in items])


def with_beam(items, settings):
    return new_graph().source("train", beam.Create(items) | beam.FlatMap(lambda item: examples(item, settings)))


def with_a_side_input(items, settings):
    def expand(start):
        side = beam.pvalue.AsSingleton(start | "Side" >> beam.Create([settings]))
        return start | beam.Create(items) | beam.FlatMap(examples, side)

    return new_graph().source("train", beam.ptransform_fn(expand)())


@pytest.mark.parametrize("make", [with_parallel, with_shards, with_beam, with_a_side_input])
def test_the_last_task_is_the_same_if_its_item_and_the_settings_are(make, tmp_path):
    def last_task(items, scale):
        tasks = make(items, {"scale": [scale]}).plan(SerialStages(tmp_path))
        assert tasks.shared_identity() is not None
        return tasks.shared_identity(), tasks.identity(len(tasks) - 1)

    assert last_task(["b"], 1) == last_task(["a", "b"], 1)
    assert last_task(["a"], 1) != last_task(["b"], 1) != last_task(["b"], 2)


def test_nothing_is_reused_after_a_grouping_or_where_state_cannot_be_read(tmp_path):
    grouped = new_graph().source("train", beam.Create([(1, 1)]) | beam.GroupByKey())
    for source in (grouped, with_parallel([1], (each for each in "ab")), with_shards([1], (each for each in "ab"))):
        assert source.plan(SerialStages(tmp_path)).shared_identity() is None
