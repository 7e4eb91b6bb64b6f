"""A dataset from each version of our formats must open, whole, in this one. Never rebuild those in stored/."""

import json
import shutil
from pathlib import Path

import pytest

import shardwriter

STORED = Path(__file__).with_name("stored")


@pytest.fixture(params=sorted(path.name for path in STORED.glob("v*")))
def data_dir(request, tmp_path):
    return shutil.copytree(STORED / request.param, tmp_path / "data")


def test_it_is_sound_and_gives_its_examples(data_dir):
    shardwriter.verify(data_dir)
    examples = shardwriter.open(data_dir / "kept/1.0.0", split="train")
    found = sorted((each["number"], each["image"].max(), each["label"]) for each in examples)
    assert found == [(number, number, number % 2) for number in range(6)]


def test_it_is_left_alone_and_takes_another_split(data_dir):
    options = {"data_dir": data_dir, "num_shards": 2, "skip_bad": 1, "quiet": True}
    result = shardwriter.prepare(STORED / "kept.py", splits=["train"], **options)
    assert (result.status, result.partial, result.skipped) == ("unchanged", "without test", 1)
    result = shardwriter.prepare(STORED / "kept.py", **options)
    assert (result.splits["test"].examples, result.partial, result.skipped) == (2, None, 1)
    shardwriter.verify(data_dir)


def test_a_later_version_asks_for_an_upgrade(data_dir):
    path = data_dir / "kept/1.0.0/shardwriter.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(shardwriter.ShardwriterError, match="Upgrade"):
        shardwriter.prepare(STORED / "kept.py", data_dir=data_dir, quiet=True)


def _counts(n):
    return ({"n": 10 * n + i} for i in range(n))


def test_a_dataset_with_provenance_in_its_folder_opens_and_loses_it_at_the_next_build(tmp_path):
    folder = shutil.copytree(STORED / "logs1", tmp_path / "data") / "counts/1.0.0"
    shardwriter.verify(folder)
    before = [example["n"] for example in shardwriter.open(folder)]
    assert sorted(before) == [example["n"] for n in range(4) for example in _counts(n)]
    result = shardwriter.write(_counts, range(4), name="counts", data_dir=tmp_path / "data", num_shards=2, quiet=True)
    assert result.status == "unchanged"
    assert [example["n"] for example in shardwriter.open(folder)] == before
    assert not [*folder.glob("*.provenance"), *folder.glob("*.tasks")]
    shardwriter.verify(folder)
