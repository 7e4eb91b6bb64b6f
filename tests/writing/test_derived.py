"""`write` with an open dataset for its inputs."""

import shutil

import numpy as np
import pytest

import shardwriter
from shardwriter import BuildError
from tests.read.standins import flip
from tests.stock_dataset import F, build_stock, stored_fields


def source_features(folder):
    return F.FeatureConnector.from_config(folder)


@pytest.mark.parametrize("decode", [True, False])
def test_the_identity_keeps_every_feature_and_byte(write, stock_pets, decode):
    made = write(lambda example: example, shardwriter.open(stock_pets, decode=decode))
    assert made.features.to_json() == source_features(stock_pets).to_json()
    assert made.features["objects"]["label"].names == ["cat", "dog"]
    assert stored_fields(made) == stored_fields(stock_pets)


def test_fields_may_move_and_others_are_inferred(write, stock_pets):
    def reshape(examples):
        for it in examples:
            moved = {"picture": it["image"], "kinds": it["objects"]["label"], "note": it["about"]["note"]}
            yield {"in": moved, "good": it["good"], "label": it["label"] + 0.5, "size": len(it["image/name"])}

    made, old = write(reshape, shardwriter.open(stock_pets), batch_size=5), stored_fields(stock_pets)
    assert (
        made.features["in"]["kinds"].feature.names == ["cat", "dog"] and made.features["in"]["picture"].shape[0] == 80
    )
    for new, name in ("in/picture", "image"), ("in/kinds", "objects/label"), ("in/note", "about/note"), ("good",) * 2:
        assert [each[new] for each in stored_fields(made)] == [each[name] for each in old]
    assert made.column("label") == [each["label"] + 0.5 for each in shardwriter.open(stock_pets)]


def test_a_change_in_place_is_noticed_and_keeps_the_feature_that_others_keep(write, stock_pets):
    def edit(example):
        if example["id"] == 4:
            example["image"][0, 0] = 7
            example["objects"]["label"][0] = 1
            example["steps"].pop()
            example["label"] = "dog"
        if example["id"] == 5:
            del example["image/name"]
        return example

    made = write(edit, shardwriter.open(stock_pets))
    assert made.features["label"].names == ["cat", "dog"]
    for row, new, old in zip(made.rows, stored_fields(made), stored_fields(stock_pets), strict=True):
        changed = {name for name in old if new[name] != old[name]}
        assert changed == {4: {"image", "objects/label", "steps/reward", "label"}, 5: {"image/name"}}.get(
            row["id"], set()
        )
        assert row["image/name_present"] == (row["id"] != 5)
        assert row["id"] != 4 or (row["image"][0, 0].tolist(), row["label"]) == ([7, 7, 7], 1)


def test_a_changed_value_is_never_cut_to_fit(write, stock_pets):
    with pytest.raises(BuildError, match="field 'id': other examples keep the source's int64"):
        write(lambda it: {"id": 2.5 if it["id"] == 3 else it["id"]}, shardwriter.open(stock_pets))


def test_a_datasets_features_can_be_declared(write, stock_pets):
    source = shardwriter.open(stock_pets, fields=["image", "label", "id"])
    features = {**source.features, "id": np.int32, "twice": np.int64}
    made = write(lambda it: it | {"label": 1 - it["label"], "twice": 2 * it["id"]}, source, features=features)
    assert (made.features["label"].names, made.features["id"].np_dtype) == (["cat", "dog"], np.int32)
    assert made.column("label") == [1 - number % 2 for number in made.column("id")]
    assert [each["image"] for each in stored_fields(made)] == [each["image"] for each in stored_fields(stock_pets)]
    assert write(
        lambda n: {"label": "dog"}, [1], features=shardwriter.open(stock_pets, fields=["label"]).features
    ).rows == [{"label": 1}]


def test_a_damaged_example_can_be_skipped(stock_pets, tmp_path, load):
    folder = shutil.copytree(stock_pets, tmp_path / "stock/1.0.0")
    flip(next(folder.glob("*train.tfrecord-00001*")), 100)
    inputs = {"train": shardwriter.open(folder), "test": shardwriter.open(folder, split="test[:2]")}
    settings = {"name": "own", "data_dir": tmp_path, "skip_bad": 1, "key": "id", "quiet": True}
    result = shardwriter.write(lambda it: it | {"even": it["id"] % 2 == 0}, inputs, **settings)
    assert (result.skipped, len(load(result)), len(load(result, "test"))) == (1, 11, 2)
    assert "fails its checksum" in (tmp_path / "own/1.0.0.private/shardwriter.skipped.jsonl").read_text()
    old = {each["id"]: each for each in stored_fields(stock_pets)}
    assert all(each.items() > old[each["id"]].items() for each in stored_fields(result.path))


def test_rarer_features_are_passed_on_and_copied(write, packed, tmp_path):
    features = {
        "sound": F.Audio(sample_rate=8000),
        "clip": F.Video(shape=(None, 2, 2, 3)),
        "pair": F.Translation(["de", "en"]),
        "some": F.TranslationVariableLanguages(["de", "en"]),
        "mask": F.LabeledImage(labels=["sky", "sea"], shape=(None, None, 1)),
        "maybe": F.Tensor(shape=(), dtype=np.int64, optional=True),
        "exact": F.Scalar(np.float64, doc="Rounded by TFDS."),
    }
    words = {"de": "ja", "en": "yes"}
    example = {"sound": np.arange(4), "clip": [np.zeros((2, 2, 3), np.uint8)] * 2, "pair": words, "some": words}
    example |= {"mask": np.ones((2, 2, 1), np.uint8), "exact": 0.1}
    source = build_stock(tmp_path, features, {"train": [example | {"maybe": it} for it in (None, 1)]}, shards=1)
    for made in write(lambda it: it, shardwriter.open(source)), packed(source):
        assert made.features.to_json() == source_features(source).to_json()
        assert made.features["mask"].names == ["sky", "sea"] and stored_fields(made) == stored_fields(source)
