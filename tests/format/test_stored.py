"""A dataset from each version of our formats must open, whole, in this one. Never rebuild those in stored/."""

import json
import shutil
from pathlib import Path

import pytest
from shardwriter.format.provenance import parse_provenance

import shardwriter
from shardwriter.engine.last_build import LastBuild

STORED = Path(__file__).with_name("stored")


@pytest.fixture(params=sorted(path.name for path in STORED.glob("v*")))
def data_dir(request, tmp_path):
    return shutil.copytree(STORED / request.param, tmp_path / "data")


def test_it_is_sound_and_gives_its_examples(data_dir):
    shardwriter.verify(data_dir)
    examples = shardwriter.open(data_dir / "kept/1.0.0", split="train")
    found = sorted((each["number"], each["image"].max(), each["label"]) for each in examples)
    assert found == [(number, number, number % 2) for number in range(6)]


def test_it_counts_as_up_to_date_and_takes_another_split(data_dir):
    options = {"data_dir": data_dir, "num_shards": 2, "if_changed": True, "quiet": True}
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


def test_the_first_provenance_and_task_log_are_still_read(tmp_path):
    """The dataset is what `write` gave for `{"n": 10 * n + i} for i in range(n)`, with n in `range(4)`."""
    folder = STORED / "logs1/counts/1.0.0"
    shardwriter.verify(folder)
    provenance, files = parse_provenance((folder / "shardwriter.train.provenance").read_bytes(), "")
    assert ([task for task, _ in provenance.samples], list(files)) == ([0, 3, 1], [])
    shards = sorted(folder.glob("*.tfrecord-*"))
    last = LastBuild(tmp_path, folder / "shardwriter.train.tasks", shards, [3, 3], folder / "shardwriter.train.idx")
    last.make_tables()
    examples = shardwriter.open(folder)
    for n, details in enumerate(last.details(range(4))):
        assert list(details.keys) == list(range(n))
        assert [examples[at]["n"] for at in last.positions([n]).tolist()] == [10 * n + i for i in range(n)]
