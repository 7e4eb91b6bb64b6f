"""Seeded graphs of many shapes, judged by Beam's own local runner. SHARDWRITER_BEAM_SEEDS asks for more of them."""

import os
import random

import apache_beam as beam
import pytest
from apache_beam.pvalue import AsDict, AsIter, AsList, AsMultiMap, AsSingleton, TaggedOutput
from apache_beam.transforms.window import GlobalWindows

from tests.beam.serial import SerialStages, beams, ours, unordered


class TagByRemainder(beam.DoFn):
    def process(self, number, divisor):
        yield number if number % divisor else TaggedOutput("round", number)
        yield TaggedOutput("unused", number)


class HoldBack(beam.DoFn):
    def start_bundle(self):
        self.held = []

    def process(self, number):
        self.held.append(number + 1)

    def finish_bundle(self):
        return map(GlobalWindows.windowed_value, self.held)


def keyed(numbers, n):
    return numbers | f"Key{n}" >> beam.Map(lambda x: (x % n, x))


def tagged(a, b, n):
    outputs = a | beam.ParDo(TagByRemainder(), n).with_outputs("round", "unused", main="rest")
    return [outputs.rest, outputs.round | beam.Map(lambda x: -x)] | beam.Flatten()


def partitioned(a, b, n):
    first, second, _ = a | beam.Partition(lambda x, parts: x % parts, 3)
    return [first | beam.Map(lambda x: x * n), second] | beam.Flatten()


def joined(a, b, n):
    groups = {"left": keyed(a, n), "a long tag for the right": keyed(b, n + 1)} | beam.CoGroupByKey()
    return groups | beam.MapTuple(lambda k, sides: k + sum(sides["left"]) * len(sides["a long tag for the right"]))


# Each takes two collections of ints and a small int, and gives a collection of ints.
OPERATIONS = [
    tagged,
    partitioned,
    joined,
    lambda a, b, n: a | beam.Map(lambda x, factor, offset=0: x * factor % 1009 + offset, n, offset=3),
    lambda a, b, n: a | beam.FlatMap(lambda x: range(x % 50, x % 50 + x % 3)),
    lambda a, b, n: a | beam.Filter(lambda x: x % n),
    lambda a, b, n: a | beam.Reshuffle(),
    lambda a, b, n: a | beam.Distinct(),
    lambda a, b, n: a | beam.ParDo(HoldBack()),
    lambda a, b, n: (a, b) | beam.Flatten(),
    lambda a, b, n: keyed(a, n) | beam.FlatMapTuple(lambda key, x: [key, x]),
    lambda a, b, n: keyed(a, n) | beam.GroupByKey() | beam.FlatMapTuple(lambda k, xs: [k, len(xs), *sorted(xs)[:4]]),
    lambda a, b, n: keyed(a, n) | beam.GroupByKey() | beam.CombineValues(sum) | beam.Values(),
    lambda a, b, n: keyed(a, n) | beam.CombinePerKey(max) | beam.FlatMap(list),
    lambda a, b, n: keyed(a, n) | beam.CombinePerKey(sum).with_hot_key_fanout(3) | beam.Values(),
    lambda a, b, n: keyed(a, n) | beam.combiners.Top.PerKey(2, key=lambda x: -x) | beam.Values() | beam.FlatMap(),
    lambda a, b, n: (keyed(a, n), keyed(b, n + 1)) | beam.CoGroupByKey() | beam.MapTuple(lambda k, xs: len(xs[1]) - k),
    lambda a, b, n: a | beam.combiners.Count.PerElement() | beam.MapTuple(lambda x, count: x * count),
    lambda a, b, n: a | beam.combiners.Top.Of(n) | beam.FlatMap(),
    lambda a, b, n: a | beam.CombineGlobally(sum),
    lambda a, b, n: a | beam.BatchElements(2, 5) | beam.FlatMap(),
    lambda a, b, n: a | beam.Map(lambda x, count: x + count, AsSingleton(b | beam.combiners.Count.Globally())),
    lambda a, b, n: a | beam.Map(lambda x, xs, ys: x + sum(xs) % 97 + len(ys), AsIter(b), ys=AsList(a)),
    lambda a, b, n: a | beam.Map(lambda x, d: d.get(x % 7, x), AsDict(keyed(b, n) | beam.CombinePerKey(min))),
    lambda a, b, n: a | beam.Map(lambda x, by_key: x + sum(by_key[x % 7]), AsMultiMap(keyed(b, n))),
]


def generated(seed):
    def build(pipeline):
        chance = random.Random(seed)
        sizes = [chance.choice([3, 40]), chance.choice([0, 1, 5, 70])]
        made = [
            pipeline | f"Create{at}" >> beam.Create([chance.randrange(100) for _ in range(size)])
            for at, size in enumerate(sizes)
        ]
        # Seeds in a row go through all the operations.
        chosen = [OPERATIONS[(3 * seed + at) % len(OPERATIONS)] for at in range(3)] + chance.choices(OPERATIONS, k=4)
        chance.shuffle(chosen)
        for at, operation in enumerate(chosen):
            a, b, n = chance.choice([made[0], *made[-2:]]), chance.choice(made), chance.randrange(2, 7)
            apply = beam.ptransform_fn(lambda pair, operation, n: operation(*pair, n))
            made.append((a, b) | f"Step{at}" >> apply(operation, n))
        marked = [numbers | f"Mark{at}" >> beam.WithKeys(at) for at, numbers in enumerate(made[2:])]
        return marked | beam.Flatten()

    return build


@pytest.mark.parametrize("seed", range(int(os.environ.get("SHARDWRITER_BEAM_SEEDS", 9))))
def test_gives_beams_elements_in_an_order_that_no_buffer_size_changes(seed, tmp_path):
    build = generated(seed)
    expected = unordered(beams(build, tmp_path))
    found = ours(build, SerialStages(tmp_path))
    assert unordered(found) == expected
    assert ours(build, SerialStages(tmp_path, buffer_bytes=3000)) == found
    assert unordered(ours(build, SerialStages(tmp_path, capped=True))) == expected
