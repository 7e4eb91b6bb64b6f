"""Batches and saved states, with the stream's own examples, read one by one, as the judge."""

import collections
import itertools
import json
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwriter
from shardwriter.read import launcher
from tests.read.judge import assert_batch_of
from tests.read.standins import FRAME, flip, ids, record, shard_path, write_standin

pytestmark = [pytest.mark.quick, pytest.mark.filterwarnings("ignore:This is a second pass", "ignore:Substituting")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows") / "1.0.0"
    return write_standin(folder, (30, 0, 70), make=lambda n: record(n, b"x" * (n % 7 if n % 20 else 30_000)))


def some_ids(example):
    return {"id": example["id"], "some": np.arange(example["id"] % 2), "text": example["text"]}


@settings(max_examples=40)
@given(
    st.fixed_dictionaries(
        {
            "batch_size": st.integers(1, 9),
            "rank": st.integers(0, 1),
            "world_size": st.integers(2, 3),
            "seed": st.integers(0, 3),
            "shuffle_window": st.none() | st.integers(1, 40),
            "remainder": st.sampled_from(["drop", "pad"]),
            "on_error": st.sampled_from(["raise", "substitute"]),
            "prefetch": st.sampled_from([0, 9000, "32M"]),
            "transform": st.sampled_from([None, None, some_ids]),
            "split": st.sampled_from(["train", "train[50:]+train[:20]"]),
        }
    ),
    st.booleans(),
    st.sampled_from([(0, 1), (1, 2)]),
)
def test_batches_hold_the_examples_of_the_row_path_in_their_order(folder, options, mixed, worker):
    rows, size = shardwriter.stream(folder, **options), options["batch_size"]
    if mixed:
        rows = shardwriter.mix([rows, shardwriter.stream(folder, limit=30, **options)], [1, 2])
    rows.set_epoch(2)
    rows.set_start_iter(1)
    with mock.patch.object(launcher, "loader_worker", return_value=worker):
        examples = list(rows)
        rows.set_epoch(2)
        batches = list(rows.batches())
    assert len(batches) * size == len(examples)
    for number, batch in enumerate(batches):
        assert_batch_of(batch, examples[number * size :][:size])
    assert rows.counters().examples == 2 * len(examples)
    assert len(rows.batches()) * size == len(rows)


def test_what_a_transform_returns_is_collated_in_its_own_form(folder):
    Pair = collections.namedtuple("Pair", "ids name")
    rows = shardwriter.stream(
        folder, batch_size=2, shuffle=False, transform=lambda each: Pair([1, int(each["id"])], "a")
    )
    batch = next(iter(rows.batches()))
    assert (batch.ids.tolist(), batch.name) == ([[1, 0], [1, 1]], ["a", "a"])


def test_a_dataset_gives_a_batch_of_any_indices(folder):
    dataset = shardwriter.open(folder)
    for indices in ([99, -1, 3, 20], slice(25, 35), np.array([7])):
        assert_batch_of(dataset.batch(indices), dataset[indices])
    assert dataset.batch([]) == {"id": [], "text": []}
    with pytest.raises(IndexError, match="no example 100"):
        dataset.batch([100])


def test_a_change_to_any_byte_of_a_frame_is_found_when_its_batch_is_due(tmp_path):
    folder = write_standin(tmp_path / "1.0.0", (40,))
    for offset in range(21 * FRAME, 22 * FRAME):
        flip(shard_path(folder, 0), offset)
        batches = iter(shardwriter.stream(folder, batch_size=10, shuffle=False).batches())
        assert next(batches)["id"][0] + 10 == next(batches)["id"][0]
        with pytest.raises(shardwriter.DamageError, match=f"offset {21 * FRAME}"):
            next(batches)
        flip(shard_path(folder, 0), offset)


def test_a_record_that_does_not_decode_is_named_or_substituted(tmp_path):
    folder = write_standin(tmp_path / "1.0.0", make=lambda n: b"\n\x09nonsense" if n == 2 else record(n))
    with pytest.raises(shardwriter.DamageError, match="example 2 doesn't decode"):
        shardwriter.open(folder).batch(range(4))
    dataset = shardwriter.open(folder, on_error="substitute")
    assert_batch_of(dataset.batch(range(4)), dataset[:4])


def test_a_state_saved_after_any_example_resumes_once(folder):
    def new():
        return shardwriter.stream(folder, limit=27, batch_size=4, rank=1, world_size=2, remainder="pad")

    rows = new()
    rows.set_epoch(3)
    whole, following = ids(rows), ids(rows)
    for taken in range(len(whole) + 1):
        rows.set_epoch(3)
        list(itertools.islice(rows, taken))
        resumed, again = new(), new()
        resumed.load_state_dict(json.loads(json.dumps(rows.state_dict())))
        again.load_state_dict(resumed.state_dict())
        assert (len(again), ids(again)) == (len(whole) - taken, whole[taken:])
        assert (len(again), ids(again)) == (len(whole), following)


def test_a_state_saved_within_a_batch_is_refused_for_another_batch_size(folder):
    rows, other = (shardwriter.stream(folder, batch_size=size) for size in (4, 5))
    next(iter(rows))
    other.load_state_dict(rows.state_dict())
    with pytest.raises(shardwriter.UsageError, match="batch_size 4, and now it is 5"):
        iter(other)


def test_a_finished_pass_moves_a_shuffled_stream_to_the_next_epoch(folder):
    rows, told, in_order = (shardwriter.stream(folder, shuffle=it) for it in (True, True, False))
    passes = [ids(rows) for _ in range(3)]
    for epoch in (2, 0, 0, 1):
        told.set_epoch(epoch)
        assert ids(told) == passes[epoch]
    assert passes[0] != passes[1] and ids(in_order) == ids(in_order)


def test_evaluation_gives_each_example_once(folder):
    rows = shardwriter.stream(folder, shuffle=False, batch_size=64, limit=70)
    assert [batch["id"].tolist() for batch in rows.batches()] == [list(range(64)), list(range(64, 70))]
    with pytest.raises(shardwriter.UsageError, match='remainder="pad"'):
        list(shardwriter.stream(folder, shuffle=False, batch_size=8, limit=70, rank=0, world_size=2))
