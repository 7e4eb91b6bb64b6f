"""`HuggingfaceDatasetBuilder` on local files. A server on loopback stands in for the Hub."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import Toy, assert_same_as_stock

SCRIPT = """
import json, pathlib
import datasets, tensorflow_datasets as tfds
import shardwriter

def builder(data_dir):
    return tfds.dataset_builders.HuggingfaceDatasetBuilder(hf_repo_id="owner/rows", data_dir=data_dir)

def status(dataset, **options):
    return shardwriter.prepare(dataset, workers=2, **options).status

builder("stock").download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
assert status(builder("ours")) == "built"
assert status("huggingface:owner__rows", data_dir="named") == "built"
assert status("huggingface:owner__rows", data_dir="named", if_changed=True) == "unchanged"
pathlib.Path("owner/rows/test.jsonl").write_text(json.dumps({"n": 99, "text": "new", "scores": [1.5]}))
assert status("huggingface:owner__rows", data_dir="named", if_changed=True, accept_changes=True) == "built"
assert [row["n"] for row in shardwriter.open("owner__rows", data_dir="named", split="test")] == [99]
"""


LOCAL = """
import pathlib, types
import tensorflow_datasets as tfds

HERE = pathlib.Path(__file__).parent

class Toy(tfds.dataset_builders.HuggingfaceDatasetBuilder):
    _hf_hub_info = types.SimpleNamespace(gated=False, card_data=None, tags=[])

    def __init__(self, data_dir, config=None):
        files = {split: str(HERE / f"owner/rows/{split}.jsonl") for split in ("train", "test")}
        super().__init__(hf_repo_id="json", data_files=files, cache_dir=str(HERE / "cache"), data_dir=data_dir)
"""


@pytest.fixture(autouse=True)
def rows(tmp_path):
    (tmp_path / "owner/rows").mkdir(parents=True)
    for split, count in (("train", 50), ("test", 7)):
        rows = ({"n": n, "text": f"{split} é{n}" if n % 5 else None, "scores": [0.5] * (n % 3)} for n in range(count))
        (tmp_path / f"owner/rows/{split}.jsonl").write_text("\n".join(map(json.dumps, rows)))


def test_local_files_give_what_stock_tfds_gives(tmp_path):
    toy = Toy(tmp_path)
    toy.file.write_text(LOCAL)
    (result,) = toy.run("--json").json["datasets"]
    assert_same_as_stock(Path(result["path"]), toy.stock())


@pytest.mark.slow
def test_an_instance_and_a_name_and_a_change_of_the_files(server, tmp_path):
    card = {"id": "owner/rows", "description": "Rows.", "tags": ["license:mit"]}
    server.serve("http://hub.test/api/datasets/owner/rows", json.dumps(card).encode())
    server.serve("http://hub.test/api/datasets", json.dumps([card]).encode())
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= {"HF_ENDPOINT": "http://hub.test", "HF_HOME": str(tmp_path / "cache")}
    environment |= {"HF_UPDATE_DOWNLOAD_COUNTS": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}
    run = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    version = next((tmp_path / "stock/owner__rows").iterdir()).name
    assert_same_as_stock(*(Path(tmp_path, side, "owner__rows", version) for side in ("ours", "stock")))
