import collections
import itertools
import json
import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwriter.errors import BuildGoneError, UsageError
from shardwriter.read import launcher
from shardwriter.read.examples import ExampleReader
from shardwriter.read.order import Order
from shardwriter.read.selection import Selection
from shardwriter.read.stream import stream
from shardwriter.storage.disk.folder import DiskFolder
from tests.read.standins import FRAME, flip, ids, record, shard_path, write_standin

pytestmark = [pytest.mark.quick, pytest.mark.filterwarnings("ignore:This is a second pass")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_standin(tmp_path_factory.mktemp("rows") / "1.0.0", (30, 0, 70))


def batches_of(rank_stream, size, workers, epoch):
    """As a DataLoader gathers them: a batch from each worker in turn."""
    per_worker = []
    for worker in range(workers):
        rank_stream.set_epoch(epoch)
        with mock.patch.object(launcher, "loader_worker", return_value=(worker, workers)):
            examples = [(int(each["id"]), bool(each.get("_padding"))) for each in rank_stream]
        per_worker.append([examples[start : start + size] for start in range(0, len(examples), size)])
    return [batch for turn in itertools.zip_longest(*per_worker) for batch in turn if batch]


def job(folder, ranks, size, **options):
    return [stream(folder, rank=rank, world_size=ranks, batch_size=size, **options) for rank in range(ranks)]


def read_by(streams, size, workers, epoch=0):
    """Everything that the job reads, step by step and rank by rank."""
    (length,) = {len(each) for each in streams}
    batches = [batches_of(each, size, workers, epoch) for each in streams]
    assert {len(each) * size for each in batches} == {length}
    assert all(len(batch) == size for each in batches for batch in each)
    return [example for step in zip(*batches, strict=True) for batch in step for example in batch]


layouts = st.tuples(st.integers(1, 4), st.integers(1, 5), st.integers(1, 3))


@settings(max_examples=40)
@given(st.integers(1, 40), layouts, layouts, st.booleans(), st.none() | st.integers(1, 20), st.integers(0, 3))
def test_ranks_are_equal_nothing_is_lost_or_repeated_and_any_step_restores(
    folder, count, first, then, pad, window, epoch
):
    (ranks, size, workers), (new_ranks, new_size, new_workers) = first, then
    pad = pad or count < max(ranks * size, new_ranks * new_size)
    options = {"limit": count, "shuffle_window": window, "remainder": "pad" if pad else "drop"}
    alone, streams = stream(folder, **options), job(folder, ranks, size, **options)
    for each in (alone, *streams):
        each.set_epoch(epoch)
    order = ids(alone)
    assert sorted(order) == list(range(count))

    def check(read, rest, step):
        spare = -len(rest) % step if pad else 0
        assert [number for number, padding in read if not padding] == (
            rest if pad else rest[: len(rest) // step * step]
        )
        assert sum(padding for _, padding in read) == spare

    check(read_by(streams, size, workers, epoch), order, ranks * size)
    resumed = job(folder, new_ranks, new_size, **options)
    for step in range(len(streams[0]) // size + 1):
        saved = json.dumps(streams[-1].position(batches_taken=step))
        for each in resumed:
            each.restore(json.loads(saved))
            each.set_epoch(epoch)
        check(read_by(resumed, new_size, new_workers, epoch), order[step * ranks * size :], new_ranks * new_size)


def test_a_resumed_pass_can_be_saved_again_and_the_next_epoch_is_whole(folder):
    rows = stream(folder, batch_size=4, rank=1, world_size=2)
    whole = ids(rows)
    rows.set_epoch(0)
    rows.set_start_iter(3)
    assert ids(rows) == whole[12:]
    rows.restore(rows.position(batches_taken=2))
    assert ids(pickle.loads(pickle.dumps(rows))) == ids(rows) == whole[20:]
    with pytest.raises(UsageError, match="batches_taken is 8"):
        rows.position(batches_taken=8)
    rows.set_epoch(1)
    assert len(rows) == len(whole)


def test_a_position_is_refused_where_the_order_would_differ(folder, tmp_path):
    position = stream(folder).position(batches_taken=5)
    with pytest.raises(UsageError, match="with seed 0, not 1"):
        stream(folder, seed=1).restore(position)
    with pytest.raises(UsageError, match="has version 2"):
        stream(folder).restore(position | {"version": 2})
    rebuilt = write_standin(tmp_path / "new", (30, 0, 70), make=lambda n: record(n, b"new"))
    with pytest.raises(BuildGoneError, match="on another build"):
        stream(rebuilt).restore(position)
    stream(write_standin(tmp_path / "copy", (30, 0, 70))).restore(position)


def test_the_order_is_fixed_for_good():
    """Saved positions depend on it."""
    assert Order(10, 0, 0).numbers(np.arange(10)).tolist() == [4, 7, 1, 5, 2, 3, 6, 0, 8, 9]
    assert Order(10, 3, 2, window=4).numbers(np.arange(10)).tolist() == [8, 9, 0, 1, 5, 2, 3, 4, 7, 6]
    assert Order(10**12, 0, 0).numbers(np.array([10**12 - 1])).tolist() == [979053045374]


def test_seeds_and_epochs_give_unrelated_orders_with_every_permutation_as_likely():
    orders = [Order(4, seed, epoch).numbers(np.arange(4)) for seed in range(24) for epoch in range(10)]
    counts = collections.Counter(map(bytes, orders))
    assert len(counts) == 24
    assert sum((count - 10) ** 2 / 10 for count in counts.values()) < 50  # Chi-squared, 23 degrees, p = 0.001.
    one, other = (Order(5000, *key).numbers(np.arange(5000)) for key in [(0, 1), (1, 0)])
    assert np.abs(np.corrcoef([one, other, np.arange(5000), np.roll(one, 1)]) - np.eye(4)).max() < 0.05


def test_a_window_is_one_stored_run_and_is_announced_to_the_disk(folder):
    with mock.patch.object(DiskFolder, "read_ahead") as read_ahead:
        order = ids(stream(folder, shuffle_window=20))
    for window in np.reshape(order, (5, 20)).tolist():
        assert sum((number + 1) % 100 in window for number in window) == 19
        assert window != sorted(window)
    assert sum(call.args[2] for call in read_ahead.call_args_list) == 100 * FRAME


def test_offset_and_limit_keep_the_same_examples_in_every_epoch(folder):
    assert ids(stream(folder, shuffle=False, offset=95, limit=10)) == [95, 96, 97, 98, 99]
    rows = stream(folder, offset=28, limit=6)
    rows.set_epoch(4)
    assert sorted(ids(rows)) == list(range(28, 34))


def test_marks_outlive_a_transform_and_substitutes_keep_the_length(tmp_path):
    folder = write_standin(tmp_path / "1.0.0")
    flip(shard_path(folder, 0), FRAME + 20)
    options = {"shuffle": False, "batch_size": 4, "remainder": "pad", "on_error": "substitute"}
    rows = stream(folder, transform=lambda example: {"twice": 2 * example["id"]}, **options)
    with pytest.warns(UserWarning, match="Substituting"):
        examples = list(rows)
    assert examples[2] == {"twice": 4, "_padding": False, "_substituted": False}
    assert [n for n, each in enumerate(examples) if each["_padding"]] == [10, 11]
    assert [n for n, each in enumerate(examples) if each["_substituted"]] == [1, 11]
    assert (rows.counters().examples, rows.counters().substituted) == (12, 2)


@pytest.mark.parametrize("stage", ["read", "decode", "transform"])
def test_counters_name_the_slow_stage(folder, monkeypatch, stage):
    clock = [0.0]

    def slow(function):
        return lambda *arguments: (clock.__setitem__(0, clock[0] + 1), function(*arguments))[1]

    monkeypatch.setattr("shardwriter.read.feed.perf_counter", lambda: clock[0])
    monkeypatch.setattr("shardwriter.read.source.perf_counter", lambda: clock[0])
    if stage != "transform":
        owner, name = (Selection, "fetch") if stage == "read" else (ExampleReader, "example")
        monkeypatch.setattr(owner, name, slow(getattr(owner, name)))
    rows = stream(folder, prefetch=0, transform=slow(dict) if stage == "transform" else dict)
    list(rows)
    assert (rows.counters().slowest, rows.counters().bytes) == (stage, 100 * (FRAME - 16))


def test_prefetch_runs_ahead_but_within_its_bytes(tmp_path):
    folder = write_standin(tmp_path / "1.0.0", (100,), make=lambda n: record(n, b"x" * 10_000))
    asked, submit = [], ThreadPoolExecutor.submit

    def counting(pool, function, numbers, *rest):
        asked.extend(numbers)
        return submit(pool, function, numbers, *rest)

    with mock.patch.object(ThreadPoolExecutor, "submit", counting):
        ahead = [len(asked) - taken for taken, _ in enumerate(stream(folder, prefetch="200K"))]
    assert 10 <= max(ahead) <= 20


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"RANK": "2", "WORLD_SIZE": "4", "SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1"}, (2, 4)),
        ({"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2"}, (1, 2)),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "8"}, (0, 1)),
        ({"OMPI_COMM_WORLD_RANK": "3", "OMPI_COMM_WORLD_SIZE": "5"}, (3, 5)),
    ],
)
def test_rank_and_world_size_default_to_the_launchers(folder, variables, expected):
    with mock.patch.dict(os.environ, variables):
        found = stream(folder)
    assert ids(found) == ids(stream(folder, rank=expected[0], world_size=expected[1]))


def test_a_rank_that_is_announced_late_is_still_found_and_a_missing_one_is_an_error(folder):
    with mock.patch.dict(os.environ, WORLD_SIZE="2"):
        early = stream(folder)
        with pytest.raises(UsageError, match="RANK is not"):
            iter(early)
        os.environ["RANK"] = "1"
        assert ids(early) == ids(stream(folder, rank=1, world_size=2))


def test_under_xla_a_process_has_one_share_unless_its_threads_are_replicas(folder):
    """A stand-in for `torch_xla.runtime` on the second of 2 hosts, with 4 devices each."""
    numbers = {"process_index": 1, "process_count": 2, "global_ordinal": 6, "world_size": 8}
    runtime = mock.Mock(**{f"{name}.return_value": value for name, value in numbers.items()})
    with mock.patch.dict(sys.modules, {"torch_xla.runtime": runtime}), ThreadPoolExecutor(1) as replica:
        of_process, of_thread = stream(folder), replica.submit(stream, folder).result()
    assert ids(of_process) == ids(stream(folder, rank=1, world_size=2))
    assert ids(of_thread) == ids(stream(folder, rank=6, world_size=8))


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"rank": 2, "world_size": 2}, "rank is 2"),
        ({"rank": 1}, "both rank and world_size"),
        ({"batch_size": 0}, "batch_size is 0"),
        ({"batch_size": 101}, 'remainder="pad"'),
        ({"seed": None}, "seed is None"),
        ({"remainder": "all"}, "remainder is 'all'"),
        ({"on_error": "skip"}, "on_error is 'skip'"),
        ({"fields": "id"}, "Give a list"),
        ({"offset": 101}, "offset is 101"),
        ({"prefetch": "lots"}, "not a size"),
    ],
)
def test_wrong_arguments_are_explained(folder, options, complaint):
    with pytest.raises(UsageError, match=complaint):
        stream(folder, **options)
