"""The nightly round in a bucket."""

import pytest

import shardwriter
from tests.upkeep import test_nightly_round
from tests.writing.test_paying_for_changes import noise

pytestmark = [pytest.mark.filterwarnings("ignore:.*fork"), pytest.mark.parametrize("backend", ["s3", "gs"])]


@pytest.fixture(autouse=True)
def local_data_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "data"))


@pytest.mark.slow
def test_the_whole_round(bucket, tmp_path):
    test_nightly_round.check_the_round(test_nightly_round.Pets(tmp_path, f"{bucket}/out"))


@pytest.mark.slow
def test_an_append_moves_few_bytes(bucket, server):
    def write(count):
        options = {"shuffle": False, "max_shard_size_mb": 1, "if_changed": True, "quiet": True, "watch": []}
        return shardwriter.write(noise, range(count), name="made", data_dir=str(bucket), **options)

    write(5000)
    server.log.clear()
    server.bytes_received = 0
    result = write(5050)
    moved = server.bytes_received + sum(server.sizes(""))
    assert result.encoded_inputs == 50 and moved < 0.1 * 5050 * 10_000
    shardwriter.verify(result.path)
