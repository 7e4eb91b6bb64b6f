"""`pack` from datasets that stock TFDS built, and from loose files that TensorFlow wrote."""

import functools
import io
import shutil

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from PIL import Image

from shardwriter import BuildError, UsageError
from tests.harness import Run, call_apart
from tests.read.standins import cut, flip
from tests.stock_dataset import F, build_stock, name_of, pets, stored_fields


def test_a_copy_keeps_features_and_records(packed, stock_pets):
    made = packed(stock_pets.parent)
    assert made.features.to_json() == F.FeatureConnector.from_config(stock_pets).to_json()
    assert [stored_fields(made, name) for name in made.records] == [
        stored_fields(stock_pets, it) for it in made.records
    ]
    assert sorted(made.records) == ["test", "train"]


@pytest.mark.parametrize("expression", ["train[3:9]", "train[:50%]+test[-1:]", "train[1shard]"])
def test_a_slice_holds_what_tfds_reads(packed, stock_pets, expression):
    config = tfds.ReadConfig(interleave_cycle_length=1)
    theirs = tfds.builder_from_directory(stock_pets).as_dataset(split=expression, read_config=config)
    assert packed(stock_pets, split={"part": expression}).column("id", "part") == [it["id"] for it in theirs]


def test_the_splits_are_chosen_in_the_open(packed, stock_pets):
    assert list(packed(stock_pets, split="test[:2]").records) == ["test"]
    assert "Left out" in packed({"test": stock_pets}).warnings[0]
    with pytest.raises(UsageError, match="Name the result"):
        packed(stock_pets, split="train+test")
    with pytest.raises(UsageError, match="has the splits train, test"):
        packed({"extra": stock_pets})
    made = packed(stock_pets, holdout={"validation": 0.5}, holdout_by="id")
    assert sorted(made.column("id") + made.column("id", "validation")) == list(range(12))
    assert made.column("id") and made.column("id", "validation")


def test_a_merge_matches_labels_by_name(packed, stock_pets, tmp_path):
    names = ("owl", "dog", "cat")
    other = call_apart(functools.partial(pets, file_format="array_record"), tmp_path, names, range(100, 106))
    made = packed([stock_pets, other], uses_array_record=True)
    merged = made.features["objects"]["label"].names
    assert merged == made.features["label"].names == ["cat", "dog", "owl"] and len(made.rows) == 18
    for row in made.rows:
        number = merged.index(name_of(row["id"], names if row["id"] >= 100 else ("cat", "dog")))
        assert [row["label"], *row["objects"]["label"]] == [number] * (1 + row["id"] % 3)
        assert [each.tolist() for each in row["nested"]] == [[number, -1], []]


def test_features_that_differ_are_named(packed, tmp_path):
    def source(name, dtype, rate, **more):
        features = {"n": dtype, "sound": F.Audio(sample_rate=rate), "same": np.int64} | dict.fromkeys(more, F.Text())
        example = {"n": 1, "sound": np.zeros(2, np.int64), "same": 1, **more}
        return build_stock(tmp_path / name, features, {"train": [example]}, shards=1)

    with pytest.raises(BuildError, match="don't agree") as caught:
        packed([source("a", np.int64, 8000), source("b", np.float32, 16000, note="x")])
    assert str(caught.value).splitlines()[1:4] == [
        "  n: int64, against float32",
        "  note: missing, against text",
        "  sound: int64 audio (?) at 8000 Hz, against int64 audio (?) at 16000 Hz",
    ]


def test_the_command_converts_and_reshards_there_and_back(stock_pets, tmp_path):
    def pack(source, name, *flags):
        run = Run(["pack", source, "--name", name, "--data-dir", tmp_path, "--no-shuffle", "--json", *flags]).wait()
        assert run.status == 0, run.err
        return run.json["datasets"][0]

    source = shutil.copytree(stock_pets, tmp_path / "source")
    for index in source.glob("*.idx"):
        index.unlink()
    statuses = [pack(source, "copy", "--num-shards", 2)["status"] for _ in range(2)]
    assert statuses == ["built", "unchanged"]
    pack(tmp_path / "copy", "there", "--file-format", "array_record")
    assert pack(tmp_path / "there", "back", "--num-shards", 4)["splits"]["train"]["shards"] == 4
    assert stored_fields(tmp_path / "back/1.0.0") == stored_fields(stock_pets)
    info = tfds.builder_from_directory(tmp_path / "back/1.0.0").info
    assert (info.supervised_keys, info.citation) == (("image", "label"), "@misc{pets}")
    flip(next(source.glob("*train.tfrecord-00001*")), 100)
    damaged = Run(["pack", source, "--name", "copy", "--data-dir", tmp_path]).wait()
    assert damaged.status == 1 and "train.tfrecord-00001" in damaged.err
    assert pack(source, "copy", "--skip-bad", 1)["splits"]["train"]["examples"] == 11


def example(**fields):
    def feature(values):
        kind = {int: "int64_list", float: "float_list"}.get(type(values[0]), "bytes_list") if values else None
        return tf.train.Feature(**{kind: {"value": values}} if kind else {})

    return tf.train.Example(features={"feature": {name: feature(values) for name, values in fields.items()}})


def write_loose(path, messages, compression=""):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for message in messages:
            writer.write(message.SerializeToString())
    return path


def photo(n):
    file = io.BytesIO()
    Image.fromarray(np.random.default_rng(n).integers(0, 255, (90, 90 + n, 3), np.uint8)).save(file, "PNG")
    return file.getvalue()


def loose_example(n):
    fields = {"id": [n], "image/encoded": [photo(n)], "kind": [b"b" if n else "á".encode()], "raw": [b"\xff"]}
    return example(**fields, xy=[n / 2, 1.0], tokens=list(range(n)), **({"rare": [b"x"]} if n == 2 else {}))


@pytest.mark.parametrize(
    ("name", "compression"),
    [("a.tfrecord", ""), ("a.tfrecords.gz", "GZIP"), ("part-00000-of-00001", "GZIP"), ("a.tfrec", "ZLIB")],
)
def test_loose_records_are_copied_under_inferred_features(packed, tmp_path, monkeypatch, name, compression):
    monkeypatch.setattr("shardwriter.packing.dataset.loose._BYTES_A_TASK", 30_000)
    messages = list(map(loose_example, range(4)))
    write_loose(tmp_path / name, messages, compression)
    made = packed(tmp_path)
    assert list(map(tf.train.Example.FromString, made.records["train"])) == messages
    row = made.rows[2]
    assert (row["id"], row["kind"], row["raw"], row["rare"], made.rows[0]["rare"]) == (2, "b", b"\xff", ["x"], [])
    assert (row["xy"].tolist(), made.column("tokens")) == ([1, 1], [[], [0], [0, 1], [0, 1, 2]])
    assert np.array_equal(row["image/encoded"], Image.open(io.BytesIO(photo(2))))


def test_loose_fields_can_be_declared(packed, tmp_path):
    write_loose(tmp_path / "train.tfrecord", map(loose_example, range(3)))
    write_loose(tmp_path / "test.tfrecord", [loose_example(3)])
    made = packed(tmp_path, columns={"kind": "label", "id": "label", "image/encoded": "drop"})
    assert (made.features["kind"].names, made.column("kind"), made.features["id"].num_classes) == (
        ["b", "á"],
        [1, 0, 0],
        4,
    )
    assert "image/encoded" not in stored_fields(made, "test")[0]
    for columns, words in ({"xy": "text"}, "holds fractions"), ({"id": "bool"}, "holds 2"), ({"x": "int"}, "no field"):
        with pytest.raises(UsageError, match=words):
            packed(tmp_path, columns=columns)


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_a_loose_file_that_is_cut_short_is_named(packed, tmp_path, compression):
    path = write_loose(tmp_path / "a.tfrecord", map(loose_example, range(3)), compression)
    cut(path, path.stat().st_size - 5000)
    with pytest.raises(BuildError, match="nothing from here to its end"):
        packed(path)
    made = packed(write_loose(tmp_path / "b.tfrecord", [example(id=[9])]).parent, skip_bad=1)
    assert (made.column("id")[-1], len(made.skipped)) == (9, 1)


def test_bad_loose_records_are_named(packed, tmp_path):
    path = write_loose(tmp_path / "a.tfrecord", [example(id=[n]) for n in range(3)])
    flip(path, 15)
    assert packed(path, skip_bad=1).column("id") == [1, 2]
    sequence = tf.train.SequenceExample(feature_lists={"feature_list": {"x": {"feature": [{}]}}})
    for messages, words in (
        ([sequence], "SequenceExample"),
        ([tf.compat.v1.Event(wall_time=1.5)], "not a tf.train.Example"),
        ([example(x=[1]), example(x=[0.5])], "'x' holds fractions in .* and whole numbers"),
    ):
        with pytest.raises(BuildError, match=words):
            packed(write_loose(path, messages))
