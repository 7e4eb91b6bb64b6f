"""Whole builds, with stock TFDS as the judge."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import shardwriter
from benchmarks import same_dataset
from examples import rlds_converter
from tests.beam import builders
from tests.beam.stock import FILES, ROOT
from tests.harness import TWO_SPLITS, Toy

FORMS = ["BeamMixed", "BeamLegacy", "BeamStages"]
WORKLOAD_SIZES = {"lvis": 10, "patents": 90}


def run(*command):
    done = subprocess.run(list(map(str, command)), cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done


class Stock:
    """Its builds run beside ours, and are waited for when one is first needed."""

    def __init__(self, folder, process):
        self._folder, self._process = folder, process

    def raw(self, name):
        return self._folder / name / "raw"

    def built(self, name):
        assert self._process.wait() == 0, (self._folder / "log").read_text()[-3000:]
        return self._folder / name / "stock"


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    folder, classes = tmp_path_factory.mktemp("stock"), [*FORMS, "RobotEpisodesAsPlain"]
    for name in classes:
        (folder / name / "raw").mkdir(parents=True)
        (folder / name / "raw" / "README").touch()
    for name, size in WORKLOAD_SIZES.items():
        run(sys.executable, "benchmarks/make_raw.py", name, folder / name / "raw", size)
    rlds_converter.write_stand_in_episodes(folder / "rlds" / "raw")
    command = [sys.executable, "-m", "tests.beam.stock", folder, *classes, *FILES]
    with (folder / "log").open("w") as log, subprocess.Popen(command, cwd=ROOT, stdout=log, stderr=log) as process:
        yield Stock(folder, process)
        process.kill()


@pytest.mark.parametrize("name", ["rlds", "lvis"])
def test_a_builders_file_gives_stocks_dataset(name, stock, prepare, tmp_path):
    assert prepare(ROOT / FILES[name], manual_dir=stock.raw(name), workers=1).warnings == []
    same_dataset.main(stock.built(name), tmp_path / "data")


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_builder_gives_stocks_dataset(name, stock, prepare, tmp_path):
    prepare(getattr(builders, name))
    same_dataset.main(stock.built(name), tmp_path / "data")


def test_the_command_builds_patents_as_stock_does(stock, tmp_path):
    command, raw = Path(sys.executable).with_name("shardwriter"), stock.raw("patents")
    done = run(command, "prepare", FILES["patents"], "--manual-dir", raw, "--data-dir", tmp_path, "--json")
    assert json.loads(done.stdout)["datasets"][0]["warnings"] == []
    same_dataset.main(stock.built("patents"), tmp_path)


def test_a_multithreaded_builder_gives_what_its_function_gives_in_a_plain_one(stock, prepare, tmp_path):
    result = prepare(builders.RobotEpisodes)
    _, expected = same_dataset.open_dataset(stock.built("RobotEpisodesAsPlain"))
    _, found = same_dataset.open_dataset(tmp_path / "data")
    assert {name: split.examples for name, split in result.splits.items()} == {"train": 399, "val": 128}
    for name, split in expected.info.splits.items():
        assert list(same_dataset.records(found.info.splits[name])) == list(same_dataset.records(split))


def test_one_split_of_lvis_never_parses_the_others_annotations(stock, prepare, tmp_path):
    shutil.copytree(stock.raw("lvis"), tmp_path / "raw", dirs_exist_ok=True)
    (tmp_path / "raw" / "lvis_v1_train.json").write_text("not JSON")
    result = prepare(ROOT / FILES["lvis"], splits=["validation"])
    _, expected = same_dataset.open_dataset(stock.built("lvis"))
    assert list(result.splits) == ["validation"]
    assert result.splits["validation"].examples == expected.info.splits["validation"].num_examples
    with pytest.raises(shardwriter.BuildError, match=r"train: .*JSONDecodeError"):
        prepare(ROOT / FILES["lvis"], splits=["train"])


def test_a_later_splits_data_is_loaded_only_after_the_earlier_split_has_run(tmp_path):
    toy = Toy(tmp_path).define(
        """
        import apache_beam as beam
        rows = load(split)
        return beam.Create(rows) | beam.Map(lambda n: (n, {"n": n}))
        """,
        top="def load(split):\n    print('load', split)\n    return [1, 2]",
        splits=TWO_SPLITS,
    )
    shown = toy.run("--verbose").err
    assert shown.index("train: sorting") < shown.index("load test")


SCRIPT = """
import sys
import apache_beam as beam, numpy as np, shardwriter, tensorflow_datasets as tfds

class Scaled(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS = [tfds.core.BuilderConfig(name="2"), tfds.core.BuilderConfig(name="3")]

    def _info(self):
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict({"value": np.int64}))

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples()}

    def _generate_examples(self):
        def scale(number):
            beam.metrics.Metrics.counter("numbers", "scaled").inc()
            return number, {"value": number * int(self.builder_config.name)}

        return beam.Create(range(40)) | beam.Map(scale)

shardwriter.prepare(Scaled, config="3", num_shards=32, data_dir=sys.argv[1])
"""


@pytest.mark.slow
def test_a_scripts_builder_with_configs_runs_unchanged_and_fills_every_shard(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    assert "  numbers:scaled: 40\n" in run(sys.executable, tmp_path / "script.py", tmp_path / "data").stderr
    place, builder = same_dataset.open_dataset(tmp_path / "data")
    train = builder.info.splits["train"]
    assert str(place) == "scaled/3/1.0.0"
    assert len(train.shard_lengths) == len(list((tmp_path / "data" / place).glob("*.tfrecord-*"))) == 32
    values = [record["value"].int64_list.value[0] for record in same_dataset.records(train)]
    assert sorted(values) == list(range(0, 120, 3))
