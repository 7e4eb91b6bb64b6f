"""A rebuild does the work of what changed, and gives what a clean build gives."""

import numpy as np
import pytest

import shardwriter
from tests.harness import call_apart, files_of


def keyed(number):
    return {"name": f"k{number * 7 % 90}", "number": number} if number % 50 else None


def lengths(texts):
    return [{"length": len(text), "text": text} for text in texts]


def noise(number):
    return {"number": number, "blob": np.random.default_rng(number).bytes(10_000)}


def _write(function, inputs, data_dir, options):
    nightly = {"quiet": True, "if_changed": True, "watch": []}
    return shardwriter.write(function, inputs, name="made", data_dir=data_dir, **nightly, **options)


def write(function, inputs, data_dir, **options):
    return call_apart(_write, function, inputs, data_dir, options)


@pytest.mark.parametrize("shuffle", [True, False])
def test_the_first_of_each_key_stays(tmp_path, shuffle):
    options = {"key": "name", "ignore_duplicates": True, "shuffle": shuffle}
    first = {each["name"]: each["number"] for each in filter(None, map(keyed, reversed(range(400))))}
    write(keyed, range(390), tmp_path / "nightly", workers=2, **options)
    again, clean = (
        write(keyed, range(400), tmp_path / it, workers=n, **options) for it, n in [("nightly", 2), ("clean", 1)]
    )
    assert sorted(int(each["number"]) for each in shardwriter.open(again.path)) == sorted(first.values())
    assert (clean.duplicates, clean.dropped_inputs) == (392 - len(first), 8)
    assert files_of(again.path) == files_of(clean.path) and again.reused_inputs


def test_a_batched_function_is_reused_by_input(tmp_path):
    texts = [f"text {number}" for number in range(2000)]
    write(lengths, texts, tmp_path / "nightly", batch_size=100)
    texts[50:50] = [f"new {number}" for number in range(10)]
    again, clean = (write(lengths, texts, tmp_path / it, batch_size=100) for it in ("nightly", "clean"))
    assert again.encoded_inputs == 10 and files_of(again.path) == files_of(clean.path)


def test_an_append_links_the_earlier_shards(tmp_path):
    options = {"shuffle": False, "max_shard_size_mb": 1}
    first = write(noise, range(1000), tmp_path / "nightly", **options)
    inodes = {path.stat().st_ino for path in first.path.glob("*.tfrecord-*")}
    again, clean = (write(noise, range(1150), tmp_path / it, **options) for it in ("nightly", "clean"))
    assert len(inodes - {path.stat().st_ino for path in again.path.glob("*.tfrecord-*")}) <= 1 < len(inodes)
    assert files_of(again.path) == files_of(clean.path)
