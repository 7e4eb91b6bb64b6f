import collections
import dataclasses
import enum
import tracemalloc

import apache_beam as beam
import pytest
from apache_beam.pvalue import AsIter, AsMultiMap

from shardwriter.beam import groups
from shardwriter.errors import BuildError
from tests.beam.serial import SerialStages, ours, source_of

Point = collections.namedtuple("Point", "x y")
Colour = enum.Enum("Colour", "RED BLUE")


@dataclasses.dataclass(frozen=True)
class Name:
    text: str


def keys():
    text = "ab" * 3
    same = [(text, text), (text, "".join(["ab"] * 3)), {"a": 1, "b": 2}, {"b": 2, "a": 1}, {8, 0}, {0, 8}]
    return [1, 1.0, True, "1", b"1", None, (1, 2), [1, 2], Point(1, 2), Name("a"), Colour.RED, 1 << 70, *same] * 2


def test_keys_are_equal_where_beam_takes_them_for_equal(same_as_beam):
    def build(p):
        pairs = p | beam.Create(range(len(keys()))) | beam.Map(lambda at: (keys()[at], at))
        return pairs | beam.GroupByKey() | beam.MapTuple(lambda _, places: sorted(places))

    assert len(same_as_beam(build)) == 15


def test_a_key_with_no_repeatable_encoding_is_an_error(stages):
    with pytest.raises(BuildError, match=r"'train/GroupByKey' failed on \(<object.*deterministically"):
        ours(lambda p: p | beam.Create([0]) | beam.Map(lambda x: (object(), x)) | beam.GroupByKey(), stages)


def test_batches_of_a_key_are_beams(same_as_beam):
    def build(p):
        batches = p | beam.Create([(x % 2, x) for x in range(15)]) | beam.GroupIntoBatches(3)
        return batches | beam.MapTuple(lambda key, batch: (key, len(batch)))

    same_as_beam(build)


def test_a_combiner_takes_a_side_input(same_as_beam):
    def build(p):
        limit = beam.pvalue.AsSingleton(p | "Limit" >> beam.Create([20]))
        pairs = p | beam.Create([(x % 2, x) for x in range(10)])
        return pairs | beam.CombinePerKey(lambda xs, most: min(sum(xs), most), limit)

    assert sorted(same_as_beam(build)) == [(0, 20), (1, 20)]


@pytest.fixture
def low_limits(monkeypatch):
    monkeypatch.setattr(groups, "MAX_VALUES_HELD", 50)
    monkeypatch.setattr(groups, "MAX_BYTES_HELD", 20_000)


def skewed_pairs():
    pairs = [("many", x) if x % 2 else (x % 400, x) for x in range(1200)]
    return pairs + [("big", bytes([x]) * 5000) for x in range(9)]


@pytest.mark.usefixtures("low_limits")
def test_groups_left_on_disk_act_as_the_lists_they_stand_for(tmp_path):
    expected = collections.defaultdict(list)
    for key, value in skewed_pairs():
        expected[key].append(value)
    stages = SerialStages(tmp_path, buffer_bytes=20_000)
    found = ours(
        lambda p: p | beam.Create(skewed_pairs()) | beam.GroupByKey() | beam.Map(tuple) | beam.Reshuffle(), stages
    )
    assert len(found) == len(expected)
    assert {key for key, values in found if not isinstance(values, list)} == {"many", "big"}
    for key, values in found:
        wanted = expected[key]
        assert (list(values), len(values), values[-1], values[0]) == (wanted, len(wanted), wanted[-1], wanted[0])
        assert (values[1:8:3], values[::-2]) == (wanted[1:8:3], wanted[::-2])


@pytest.mark.usefixtures("low_limits")
def test_joins_and_side_inputs_left_on_disk_are_beams(same_as_beam):
    def look_up(key, sides, everything, by_key):
        return key, len(sides[0]), sorted(sides[1]), sum(1 for _ in everything), sorted(by_key[key])

    def build(p):
        pairs, few = p | beam.Create(skewed_pairs()), p | "Few" >> beam.Create({"many": 1, "absent": 2, 2: 3, "big": 4})
        joined = (pairs, few) | beam.CoGroupByKey() | beam.Filter(lambda group: group[1][1])
        return joined | beam.Map(lambda group, *sides: look_up(*group, *sides), AsIter(pairs), AsMultiMap(pairs))

    assert len(same_as_beam(build)) == 4


def test_a_huge_group_is_never_held(stages):
    def build(p):
        pairs = p | beam.Create(range(400)) | beam.Map(lambda _: ("one", bytes(200_000)))
        return pairs | beam.GroupByKey() | beam.MapTuple(lambda _, values: sum(map(len, values)))

    tasks = source_of(build).plan(stages)
    tracemalloc.start()
    try:
        assert list(stages.run(tasks)) == [(0, (0, 80_000_000))]
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()


def test_a_combiner_sorts_partial_results_not_its_inputs(stages):
    assert ours(lambda p: p | beam.Create([5000]) | beam.FlatMap(range) | beam.combiners.Count.Globally(), stages) == [
        5000
    ]
    assert max(spill.count for spill in stages.spills.values()) < 20
