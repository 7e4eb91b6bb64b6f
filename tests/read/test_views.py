"""Windows of steps, judged by the usual tf.data pipeline, blocks of tokens, and statistics, judged by NumPy."""

import gc
import itertools

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwriter
from benchmarks.windows import windows_by_tf_data
from shardwriter.read.views import kept_frames
from tests.harness import Toy
from tests.read.judge import assert_batch_of, assert_same

WINDOWS = {"steps/image": [-2, -1, 0], "steps/action": range(4)}
_FEATURES = """{
    "episode": np.int64,
    "tokens": tfds.features.Sequence(np.int32),
    "steps": tfds.features.Dataset({
        "image": tfds.features.Image(shape=(4, 4, 3)),
        "action": tfds.features.Tensor(shape=(2,), dtype=np.float32),
        "step": np.int64,
        "task": tfds.features.Text(),
    }),
}"""
_GENERATE = """
for n in range(30):
    rng = np.random.default_rng(n)
    steps = [
        dict(image=rng.integers(0, 255, (4, 4, 3), np.uint8), action=rng.random(2, np.float32), step=at, task="go")
        for at in range(n * 7 % 23)
    ]
    yield n, {"episode": n, "tokens": rng.integers(0, 50_000, n * 37 % 101, np.int32), "steps": steps}
"""


@pytest.fixture(scope="module", params=["ours", "stock"])
def folder(request, tmp_path_factory):
    toy = Toy(tmp_path_factory.mktemp("episodes")).define(_GENERATE, features=_FEATURES)
    if request.param == "stock":
        return toy.stock(num_shards=3)
    toy.run("--num-shards", 3)
    return toy.version


def places(examples):
    return [(int(each["episode"]), int(each["steps"]["step"])) for each in examples]


def test_windows_hold_what_tf_data_gathers(folder):
    theirs = list(tfds.as_numpy(windows_by_tf_data(folder, WINDOWS, shuffle=0)))
    ours = shardwriter.open(folder, windows=WINDOWS)
    assert len(ours) == len(theirs) == sum(n * 7 % 23 for n in range(30))
    for example, steps in zip(ours, theirs, strict=True):
        assert_same({name: example["steps"][name] for name in steps}, steps)
        assert example["_outside"]["steps/image"].tolist() == [steps["step"] < 2, steps["step"] < 1, False]


@settings(max_examples=12)
@given(st.integers(1, 3), st.integers(1, 9), st.integers(0, 9), st.integers(0, 5))
def test_each_step_comes_once_and_any_batch_resumes(folder, ranks, size, seed, taken):
    def new(rank):
        options = {"batch_size": size, "seed": seed, "remainder": "pad", "rank": rank, "world_size": ranks}
        return shardwriter.stream(folder, windows=WINDOWS, **options)

    read = [list(new(rank)) for rank in range(ranks)]
    real = (each for each in itertools.chain(*read) if not each["_padding"])
    assert sorted(places(real)) == [(n, at) for n in range(30) for at in range(n * 7 % 23)]
    resumed = new(0)
    resumed.restore(new(0).position(batches_taken=taken))
    for number, batch in enumerate(resumed.batches(), taken):
        assert_batch_of(batch, read[0][number * size :][:size])


@pytest.mark.parametrize("room", [0, 5000, 1 << 20])
def test_frames_that_are_kept_are_the_stored_ones_whatever_the_trainer_does_to_them(folder, monkeypatch, room):
    monkeypatch.setattr(kept_frames, "_BYTES_OF_ALL_READERS", room)
    stored = list(shardwriter.open(folder, windows=WINDOWS))
    by_place = dict(zip(places(stored), stored, strict=True))
    for example in shardwriter.stream(folder, windows=WINDOWS):
        assert_same(example["steps"], by_place.pop(*places([example]))["steps"])
        example["steps"]["image"][...] = 0
    assert not by_place


@pytest.mark.parametrize(
    "view", [{}, {"windows": WINDOWS}, {"blocks": {"tokens": 16}}], ids=["records", "windows", "blocks"]
)
def test_a_batch_is_freed_without_the_garbage_collector(folder, view):
    # The collector counts objects, not bytes, so a cycle for each batch keeps hundreds of megabytes of episodes.
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        assert sum(1 for _ in shardwriter.stream(folder, batch_size=4, **view).batches()) > 1
        gc.collect()
        assert not [each for each in gc.get_referents(*gc.garbage) if isinstance(each, np.ndarray)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()


def test_a_mix_gives_each_window_of_each_source_once_and_resumes(folder):
    splits = "train[:12]", "train[12:]"

    def new():
        return shardwriter.mix([shardwriter.stream(folder, split=split, windows=WINDOWS) for split in splits])

    stored = list(shardwriter.open(folder, windows=WINDOWS))
    by_place, mixed = dict(zip(places(stored), stored, strict=True)), list(new())
    assert sorted(places(mixed)) == sorted(by_place)
    for place, example in zip(places(mixed), mixed, strict=True):
        assert_same(example["steps"], by_place[place]["steps"])
    resumed = new()
    resumed.restore(new().position(batches_taken=100))
    assert places(resumed) == places(mixed[100:])


def test_a_batch_mixes_episodes_and_an_epoch_reads_the_dataset_once(folder):
    rows = shardwriter.stream(folder, windows=WINDOWS, batch_size=16)
    assert np.median([len(set(batch["episode"])) for batch in rows.batches()]) >= 8
    assert rows.counters().bytes <= 1.5 * sum(path.stat().st_size for path in folder.glob("*.tfrecord-*"))


@settings(max_examples=15)
@given(st.integers(1, 300), st.integers(1, 4))
def test_blocks_are_the_documents_end_to_end(folder, length, size):
    tokens = np.concatenate([each["tokens"] for each in shardwriter.open(folder, fields=["tokens"])])
    blocks = tokens[: len(tokens) // length * length].reshape(-1, length).tolist()
    assert [each["tokens"].tolist() for each in shardwriter.open(folder, blocks={"tokens": length})] == blocks
    rows = shardwriter.stream(folder, blocks={"tokens": length}, batch_size=size, remainder="keep")
    assert sorted(block for batch in rows.batches() for block in batch["tokens"].tolist()) == sorted(blocks)


def test_statistics_are_numpys(folder):
    episodes = list(tfds.builder_from_directory(folder).as_dataset(split="train"))
    actions = np.float64([step["action"] for each in episodes for step in each["steps"]])
    fields = shardwriter.stats(folder, workers=1).splits["train"].fields
    found = fields["steps/action"].values
    for name in ("min", "max", "mean", "std"):
        np.testing.assert_allclose(getattr(found, name), getattr(np, name)(actions, axis=0), rtol=1e-12)
    np.testing.assert_allclose(found.quantiles["0.99"], np.quantile(actions, 0.99, axis=0))
    assert fields["tokens"].sequence_lengths.mean == pytest.approx(
        np.mean([tf.size(each["tokens"]) for each in episodes])
    )
