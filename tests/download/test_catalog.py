"""Catalog builders, unchanged and by name, from their real URLs to shards. The files behind the URLs are stand-ins."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.download import stand_ins
from tests.download.loopback import Loopback

NAMES = ("lvis", "big_patent", "librispeech", "quickdraw_bitmap")


def prepare(name, data_dir, environment, *options):
    command = [Path(sys.executable).with_name("shardwriter"), "prepare", name, "--data-dir", data_dir]
    command += ["--skip-checksums", "--workers", "2", *options]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def split_sizes(data_dir):
    (info,) = data_dir.rglob("dataset_info.json")
    return {split["name"]: sum(map(int, split["shardLengths"])) for split in json.loads(info.read_text())["splits"]}


@pytest.mark.parametrize("name", [pytest.param(n, marks=[] if n == "big_patent" else pytest.mark.slow) for n in NAMES])
def test_parity_with_stock(tmp_path, name):
    """Built by both tools, each from downloads of its own."""
    folder, server = tmp_path, Loopback(tmp_path)
    served = getattr(stand_ins, name)(server, np.random.default_rng(0))
    environment = server.environment | stand_ins.nltk_with_word_list(folder / "packages")
    run = prepare(name, folder / "ours" / name, environment)
    if name == "big_patent":  # Stock TFDS would need Beautiful Soup to get past Google Drive's page.
        server.serve(stand_ins.PATENTS_URL, served)
    command = [sys.executable, "-m", "tests.download.stock_judge", folder, name]
    root = Path(__file__).parents[2]
    stock = subprocess.run(command, cwd=root, env=os.environ | environment, capture_output=True, text=True)
    server.close()
    assert stock.returncode == 0, stock.stderr[-3000:]
    assert run.returncode == 0, run.stderr
    assert (folder / f"{name}.verdict").read_text() == "same"


@pytest.mark.slow
def test_one_split_of_librispeech_is_downloaded_alone_and_then_built_with_no_network(server, tmp_path):
    stand_ins.librispeech(server, np.random.default_rng(0))
    run = prepare("librispeech", tmp_path, {}, "--split", "dev_clean", "--download-only")
    assert run.returncode == 0, run.stderr
    server.close()
    run = prepare("librispeech", tmp_path, {}, "--split", "dev_clean")
    assert run.returncode == 0, run.stderr
    assert server.ranges_asked == {stand_ins.SPEECH_URL.format("dev-clean"): [0]}
    assert split_sizes(tmp_path) == {"dev_clean": 2}


@pytest.mark.slow
def test_the_validation_split_of_lvis_finds_its_images_in_the_training_archive(server, tmp_path):
    stand_ins.lvis(server, np.random.default_rng(0))
    run = prepare("lvis", tmp_path, {}, "--split", "validation", "--download-only")
    assert run.returncode == 0, run.stderr
    assert "Fetching every file" in run.stderr
    assert not list(tmp_path.rglob("dataset_info.json"))
    server.close()
    run = prepare("lvis", tmp_path, {}, "--split", "validation")
    assert run.returncode == 0, run.stderr
    assert split_sizes(tmp_path) == {"validation": 4}
