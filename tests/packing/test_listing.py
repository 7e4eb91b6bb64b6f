"""Which files `pack` takes, and the splits that their names give."""

import os
import pickle

import pytest

from shardwriter.packing.listing import Listing
from shardwriter.packing.packed_list import PackedList
from shardwriter.packing.splits import by_split
from shardwriter.writing.values.files import File
from tests.harness import Run


@pytest.mark.parametrize(
    ("splits", "asks"),
    [
        ({"train": "blood_test_train.csv", "test": "blood_test_test.csv"}, False),
        ({"train": "train_eval_set.csv", "test": "test_eval_set.csv"}, True),
        ({"train": "train/test_1.csv", "val": "val/1.csv"}, True),
        ({"train": "train/training_1.csv", "test": "test/test.csv"}, False),
    ],
)
def test_two_split_words_in_one_name(splits, asks):
    listing = Listing(None, "/dev_data", True, [File(f"/dev_data/{name}", 0, 0) for name in splits.values()])
    assert {
        split: os.path.relpath(file.path, listing.place) for split, (file,) in by_split([listing]).items()
    } == splits
    assert bool(listing.questions) == asks


def test_own_files_in_the_datasets_folder_are_asked_about(tmp_path):
    def pack(name):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text('{"n": 1}')
        return Run(["pack", tmp_path, "--name", "reviews", "--data-dir", tmp_path]).wait()

    assert pack("a.jsonl").status == 0
    assert "reviews/2024.jsonl lies in" in pack("reviews/2024.jsonl").err


def test_a_packed_list_is_a_small_list():
    files = [File(f"/photos/\udcff{n}.jpg", n, 2**64 - n) for n in range(5000)]
    packed = pickle.loads(pickled := pickle.dumps(PackedList(File, files)))
    assert (list(packed), packed[-1], packed[510:515], packed[512].size) == (files, files[-1], files[510:515], 512)
    assert len(pickled) < 20 * len(files)
