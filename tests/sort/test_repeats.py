"""Dropping repeated keys, against a dict."""

import random

import numpy as np
import pytest

from shardwriter.sort.buckets import BucketWriter
from shardwriter.sort.merge import SortedRange
from shardwriter.sort.orders import HashOrder, NumberOrder
from shardwriter.sort.range_files import gather_extents
from shardwriter.sort.ranges import Buckets

pytestmark = pytest.mark.quick


class CoarseOrder(HashOrder):
    """Many different keys share a rank."""

    def ranks(self, keys):
        return super().ranks(keys) & np.int64(-1 << 56)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("order", "key_of"),
    [
        (HashOrder(b"train", True), lambda n: b"%d" % n),
        (CoarseOrder(b"train", True), lambda n: b"%d" % n),
        (NumberOrder(True), lambda n: n - 50),
        (NumberOrder(True), lambda n: (-1) ** n * (1 << 90) + n),
    ],
    ids=["hashes", "equal ranks", "numbers", "huge numbers"],
)
def test_the_first_record_of_each_key_is_kept_in_order(tmp_path, order, key_of, seed):
    rng = random.Random(seed)
    writers = [BucketWriter(tmp_path, order, 20_000) for _ in range(3)]
    expected = {}
    for task in range(12):
        writer = rng.choice(writers)
        for _ in range(rng.randrange(150)):
            key, record = key_of(rng.randrange(10 ** (seed + 1))), rng.randbytes(rng.randrange(4, 40))
            expected.setdefault(key, record)
            writer.add([key], [record], [task])
    runs = [run for writer in writers for run in writer.finish()]
    rng.shuffle(runs)
    buckets, found = Buckets(tmp_path, order, runs), []
    for group in gather_extents(buckets, buckets.cut(200, 1 << 20, 1))[0]:
        for records in map(SortedRange, group):
            assert records.break_ties() is None
            for piece in records.pieces(0, len(records.sizes), 1 << 20):
                found += piece.records()
    assert found == [expected[key] for key in sorted(expected, key=order.exact)]
