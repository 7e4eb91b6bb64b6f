"""`shardwriter.load`, and builders that the caller has made or imported, judged by stock TFDS."""

import os
import subprocess
import sys
import textwrap

from tests.harness import Toy, assert_same_as_stock, records

SCALED = """
def __init__(self, *, scale=1, **arguments):
    self.scale = scale
    super().__init__(**arguments)
"""


def run_script(folder, text):
    (folder / "script.py").write_text(textwrap.dedent(text))
    run = subprocess.run([sys.executable, "script.py"], cwd=folder, capture_output=True, text=True, env=os.environ)
    assert run.returncode == 0, run.stderr


def test_load_builds_an_imported_builder_once_and_gives_what_tfds_gives(tmp_path):
    toy = Toy(tmp_path).define("log('ran')\nfor n in range(6):\n    yield n, {'n': n * self.scale}", members=SCALED)
    run_script(
        tmp_path,
        """
        import pytest, shardwriter, toy, tensorflow_datasets as tfds
        with pytest.raises(TypeError, match="spilt"):
            shardwriter.load("toy", spilt="train")
        options = {"download_config": tfds.download.DownloadConfig(manual_dir="raw"), "workers": 1}
        arguments = {"data_dir": "data", "split": "train", "builder_kwargs": {"scale": 10}}
        for _ in range(2):
            ours, info = shardwriter.load("toy", with_info=True, download_and_prepare_kwargs=options, **arguments)
            assert sorted(each["n"] for each in tfds.as_numpy(ours)) == [0, 10, 20, 30, 40, 50]
            assert info.splits["train"].num_examples == 6
        # TensorFlow has run by now, so this build starts in a fresh process, which has not imported the builder.
        again = shardwriter.prepare("toy:1.0.0", data_dir="data", manual_dir="raw", builder_kwargs={"scale": 2})
        assert again.status == "built"
        assert sorted(each["n"] for each in tfds.as_numpy(shardwriter.load("toy", **arguments))) == [0, 2, 4, 6, 8, 10]
        """,
    )
    assert toy.take_log() == ["ran", "ran"]


def test_an_adhoc_builder_equals_stock(tmp_path):
    run_script(
        tmp_path,
        """
        import numpy as np, shardwriter, tensorflow_datasets as tfds
        from shardwriter.compat.tfds_builders import stay_offline
        stay_offline()
        def builder(data_dir, splits):
            features = tfds.features.FeaturesDict({"n": np.int64})
            return tfds.core.dataset_builders.AdhocBuilder(
                name="adhoc", version="1.0.0", features=features, split_datasets=splits, data_dir=data_dir
            )
        pairs = {"train": [(n, {"n": n}) for n in range(9)]}
        shardwriter.prepare(builder("ours", pairs))
        builder("stock", pairs).download_and_prepare()
        """,
    )
    assert_same_as_stock(tmp_path / "ours/adhoc/1.0.0", tmp_path / "stock/adhoc/1.0.0")


def test_a_lone_file_is_loaded_as_part_of_its_folder_but_hides_no_library(tmp_path):
    for folder, module in (("converters", "converters.toy"), ("pandas", "toy")):
        toy = Toy(tmp_path / folder).define("log(__name__)\nyield 0, {'n': len(sibling.WORD)}", top="import sibling")
        (toy.folder / "sibling.py").write_text("WORD = 'four'")
        toy.run()
        assert toy.take_log() == [module]
        assert records(toy.version, "train")[0]["n"].int64_list.value == [4]
