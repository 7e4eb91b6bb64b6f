"""`write` to a bucket, held against `write` to a disk."""

import contextlib
import os

import pytest

import shardwriter
from shardwriter.writing.values import files

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def write(data_dir, count=500, **options):
    def example(number):
        return {"number": number, "text": "word " * (number % 7)}

    return shardwriter.write(example, range(count), name="made", data_dir=data_dir, quiet=True, **options)


def shards(result):
    paths = [each.path for each in files.below(str(result.path), ()) if "tfrecord" in each.path]
    assert paths
    return {os.path.basename(path): files.read(path) for path in paths}


@pytest.fixture(autouse=True)
def local_data_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "data"))


@pytest.mark.parametrize("backend", [pytest.param("s3", marks=pytest.mark.slow), "gs"])
def test_a_rebuild_pays_for_what_changed_and_its_reader_outlives_it(bucket, tmp_path):
    first = write(f"{bucket}/out", keep=1, watch=[])
    reader = shardwriter.open(first.path)
    second = write(f"{bucket}/out", count=501, keep=1, if_changed=True, watch=[])
    assert (second.reused_inputs, second.encoded_inputs) == (500, 1)
    assert shards(second) == shards(write(tmp_path / "local", count=501))
    assert sorted(int(example["number"]) for example in reader) == list(range(500))
    assert [len(shardwriter.open(first.path, build=each.build)) for each in (first, second)] == [500, 501]
    assert write(f"{bucket}/out", count=501).status == "unchanged"


@pytest.mark.slow
def test_on_a_cluster(bucket, tmp_path):
    pytest.importorskip("distributed", reason="Dask is not installed")
    from tests.runtime.dask.loopback import LoopbackCluster

    with contextlib.closing(LoopbackCluster(tmp_path / "dask")) as cluster:
        cluster.add_worker(threads=2)
        result = write(f"{bucket}/out", scheduler=cluster.address)
    assert shards(result) == shards(write(tmp_path / "local"))


@pytest.mark.parametrize("backend", ["s3", "gs"])
def test_equal_records_send_no_shard_and_evict_no_build(bucket, server):
    write(str(bucket), 400, keep=1)
    first = write(str(bucket), keep=1)
    before = {name: stamp for name, stamp in bucket.files().items() if ".private" not in name}
    server.log.clear()
    again = write(str(bucket), keep=1)
    assert (again.status, again.build, again.encoded_inputs) == ("unchanged", first.build, 500)
    assert {name: stamp for name, stamp in bucket.files().items() if ".private" not in name} == before
    assert not server.sizes("^(PUT|POST).*tfrecord")


@pytest.mark.parametrize("backend", ["s3", "gs"])
def test_an_object_that_an_input_names_is_part_of_that_input(bucket, tmp_path):
    def build():
        addresses = [f"{bucket}/raw/{number}" for number in range(40)]
        settings = {"name": "made", "data_dir": tmp_path / "out", "if_changed": True, "quiet": True}
        return shardwriter.write(lambda address: {"text": files.read(address)}, addresses, **settings)

    for number in range(40):
        (bucket / f"raw/{number}").put(b"old")
    build()
    assert build().encoded_inputs == 0
    (bucket / "raw/17").put(b"new")
    result = build()
    assert (result.reused_inputs, result.encoded_inputs) == (39, 1)
    assert sorted(each["text"] for each in shardwriter.open(result.path)) == [b"new", *[b"old"] * 39]
