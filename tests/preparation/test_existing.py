"""What a run does about a dataset that is there already."""

import json
import os
import shutil

import pytest

from tests.harness import TWO_SPLITS, Run, assert_same_as_stock, files_of

LOGGING = """
    log(split)
    for n in range(20):
        yield n, {"n": n}
"""


def manifest(toy):
    return json.loads((toy.version / "shardwriter.json").read_text())


def test_a_complete_dataset_is_left_alone(toy):
    toy.define(LOGGING).run("--watch", os.devnull)
    assert toy.run("--json", "--watch", os.devnull).json["datasets"][0]["status"] == "unchanged"
    assert toy.run("--max-examples-per-split", 2, "--if-changed", "--watch", os.devnull, "--quiet").err == ""
    assert toy.take_log() == ["train", "train"], "the build, and the sample of --if-changed"
    assert sorted(os.listdir(toy.version.parent)) == ["1.0.0", "1.0.0.private"]


def test_stocks_dataset_is_left_alone(toy):
    stock = toy.define(LOGGING).stock()
    before = files_of(stock)
    toy.run(data=toy.folder / "stock")
    assert "--overwrite" in toy.run("--if-changed", data=toy.folder / "stock", status=2).err
    assert files_of(stock) == before


def test_a_later_run_adds_the_missing_splits(toy):
    generate = """
        log(split)
        if split == "train":
            self.info.features["n"].names = ["cat", "dog"]
        self.info.metadata["sizes"][split] = len(split)
        for n in range(20):
            yield n, {"n": n % 2}
    """
    info = "metadata=tfds.core.MetadataDict(sizes={'train': 0, 'test': 0})"
    toy.define(generate, splits=TWO_SPLITS, features='{"n": tfds.features.ClassLabel()}', info=info)
    assert toy.run("--split", "train", "--json").json["datasets"][0]["partial"] == "without test"
    assert manifest(toy)["partial"]
    toy.run("--split", "train")
    toy.run()
    assert toy.take_log() == ["train", "test"]
    assert files_of(toy.version) == toy.clean_files()
    assert_same_as_stock(toy.version, toy.stock())


def test_overwriting_one_split_keeps_the_others(toy):
    toy.define(LOGGING, splits=TWO_SPLITS).run()
    before = files_of(toy.version)
    toy.run("--overwrite", "--split", "test")
    assert toy.take_log() == ["train", "test", "test"]
    assert files_of(toy.version) == before


def test_an_unknown_split_names_the_known_ones(toy):
    toy.define(LOGGING, splits=TWO_SPLITS)
    for _ in ("before the dataset is built", "and after"):
        assert "train, test" in toy.run("--split", "valid", status=2).err
        toy.run()


@pytest.mark.parametrize("loop", ["yield from", "return"])
def test_a_capped_build_never_passes_for_a_whole_one(toy, loop):
    toy.define(f"{loop} shardwriter.parallel(lambda n: log(n) or [(n, {{'n': n}})], range(50))")
    assert "tfds.load cannot tell" in toy.run("--max-examples-per-split", 5).err
    assert sorted(toy.values()) == list(map(int, toy.take_log())) == [0, 1, 2, 3, 4]
    assert "PARTIAL" in Run(["verify", toy.version]).wait().out
    toy.run()
    assert len(toy.values()) == 50
    assert not manifest(toy)["partial"]


@pytest.mark.parametrize("change", ["code", "helper", "input"])
def test_a_known_change_builds_again(toy, change):
    (toy.raw / "a.txt").write_text("1")
    (toy.folder / "toy_helper.py").write_text("STEP = 1\n")
    generate = "yield 0, {'n': int((self.raw / 'a.txt').read_text()) * toy_helper.STEP}"
    toy.define(generate, top="import toy_helper").run()
    assert "is there already" in toy.run().err
    if change == "code":
        toy.define(generate.replace("STEP", "STEP * 22"), top="import toy_helper")
    else:
        (toy.raw / "a.txt").write_text("22") if change == "input" else (toy.folder / "toy_helper.py").write_text(
            "STEP = 22\n"
        )
    toy.run("--if-missing")
    assert toy.values() == [1]
    assert "Building again" in toy.run().err
    assert toy.values() == [22]
    assert toy.run("--if-changed", "--json").json["datasets"][0]["status"] == "unchanged"


def test_deleted_inputs_and_a_data_dir_among_them_are_no_change(toy):
    (toy.raw / "a.txt").touch()
    toy.define(LOGGING)
    for data in (toy.raw / "out", toy.raw / "out", toy.raw / "out"):
        toy.run("--if-changed", "--skip-sample-check", data=data)
    toy.run()
    shutil.rmtree(toy.raw)
    toy.run("--if-changed")
    assert toy.take_log() == ["train", "train"]


@pytest.mark.parametrize("fault", ["empty", "no shard", "short shard"])
def test_a_folder_that_is_not_whole_is_built_again(toy, fault):
    toy.define(LOGGING).run()
    before, (shard,) = files_of(toy.version), toy.version.glob("*.tfrecord-*")
    os.truncate(shard, 100)
    for path in {"empty": list(toy.version.iterdir()), "no shard": [shard]}.get(fault, []):
        path.unlink()
    toy.run()
    assert files_of(toy.version) == before


def test_a_failed_overwrite_keeps_the_old_dataset(toy):
    toy.define(LOGGING).run()
    before = files_of(toy.version)
    toy.define("yield 0, {'n': 0}; 1 / 0").run("--overwrite", status=1)
    assert files_of(toy.version) == before


def test_an_overwrite_inherits_nothing(toy):
    for names in (["a", "b"], ["x", "y", "z"]):
        generate = f"self.info.features['n'].names = {names}; self.info.metadata[{names[0]!r}] = 1; yield 0, {{'n': 1}}"
        toy.define(generate, features="{'n': tfds.features.ClassLabel()}", info="metadata=tfds.core.MetadataDict()")
        toy.run("--overwrite")
    assert_same_as_stock(toy.version, toy.stock())


def test_max_shard_size(toy):
    features = "{'n': tfds.features.Tensor(shape=(), dtype=np.str_)}"
    toy.define("for n in range(50): yield n, {'n': noise(n, 100_000)}", features=features).run("--max-shard-size-mb", 1)
    sizes = [path.stat().st_size for path in toy.version.glob("*.tfrecord-*")]
    assert len(sizes) == 5
    assert max(sizes) <= 1 << 20
