"""What is read from S3 is held against the same dataset on a disk."""

import dataclasses
import importlib.util
import multiprocessing
import os
import pickle
import shutil
import socket
from pathlib import Path

import pytest

import shardwriter
from shardwriter.errors import DamageError, ShardwriterError, UsageError
from shardwriter.read.dataset import open_dataset
from shardwriter.read.inspect import inspect
from shardwriter.read.stream import stream
from shardwriter.read.verify import verify
from shardwriter.storage.object_store import retry
from tests.read.standins import FRAME, cut, flip, ids, record, shard_path, write_standin

SHARD_READS = r"GET .*tfrecord"
pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")


def upload(folder, place):
    for path in sorted(Path(folder).iterdir(), key=lambda path: path.name == "dataset_info.json"):
        (place / path.name).put(path.read_bytes())
    return str(place)


def sized(size):
    return lambda number: record(number, bytes([number % 251]) * size)


def cached(tmp_path):
    return [path for path in (tmp_path / "user-cache").rglob("[!.]*") if path.is_file()]


@pytest.fixture
def folder(tmp_path):
    return write_standin(tmp_path / "1.0.0")


@pytest.fixture
def url(folder, bucket):
    return upload(folder, bucket / "data sets+é/rows/1.0.0")


@pytest.mark.parametrize("ours", [True, False])
@pytest.mark.parametrize("cache_size", ["100K", "10M"])
@pytest.mark.parametrize("backend", ["s3", pytest.param("gs", marks=pytest.mark.slow)])
def test_all_four_readers_agree_with_the_disk_and_write_nothing(tmp_path, bucket, server, ours, cache_size):
    folder = write_standin(tmp_path / "1.0.0", (7, 0, 13), make=lambda n: sized(n % 3 * 200_000)(n), ours=ours)
    url = upload(folder, bucket / "rows/1.0.0")
    server.trouble("^(PUT|POST|DELETE)", 403)
    assert dataclasses.replace(verify(url)[0], path=folder) == verify(folder)[0]
    assert dataclasses.replace(inspect(url), path=folder) == inspect(folder)
    assert not cached(tmp_path)
    options = {"split": "train[2:]+train[:1]", "cache_size": cache_size}
    remote, local = pickle.loads(pickle.dumps(open_dataset(url, **options))), open_dataset(folder, **options)
    assert (remote.path, list(remote), remote[[9, 0, 9, 4]], remote[[]]) == (url, list(local), local[[9, 0, 9, 4]], [])
    assert list(stream(url, **options)) == list(stream(folder, **options))


@pytest.mark.parametrize("backend", ["s3", "gs"])
def test_a_name_is_found_and_shards_without_metadata_are_no_dataset(folder, bucket, monkeypatch):
    url = upload(folder, bucket / "data/rows/small/1.0.0")
    (bucket / "data/rows/small/2.0.0/rows-train.tfrecord-00000-of-00001").put(b"half")
    (bucket / "data/rows/.config/metadata.json").put(b'{"default_config_name": "small"}')
    monkeypatch.setenv("TFDS_DATA_DIR", f"{bucket}/data/")
    assert open_dataset("rows").path == open_dataset(f"{bucket}/data/rows/").path == url
    assert [verdict.path for verdict in verify(str(bucket))] == [url]
    with pytest.raises(UsageError, match="is not a dataset's folder"):
        open_dataset(f"{bucket}/data/rows/small/2.0.0")
    with pytest.raises(UsageError, match="lost a slash"):
        open_dataset(Path(url))


def test_a_listing_of_over_a_thousand_objects_is_read_to_its_end(tmp_path, bucket, server):
    # Filled directly, since a thousand requests take long.
    for path in write_standin(tmp_path / "1.0.0", [1] * 1010).iterdir():
        server.backend.put_object(bucket.bucket, f"1.0.0/{path.name}", path.read_bytes())
    dataset = open_dataset(f"{bucket}/1.0.0")
    assert (len(dataset), ids(dataset[[0, 1009]])) == (1010, [0, 1009])
    assert server.sizes("continuation-token")


@pytest.mark.parametrize("trouble", [503, "cut", "lost"])
@pytest.mark.parametrize("backend", ["s3", "gs"])
def test_transient_trouble_is_outlasted_and_lasting_trouble_ends(url, server, tmp_path, trouble):
    server.trouble(SHARD_READS, trouble)
    with pytest.raises(ShardwriterError, match=f"00000-of-00003: .*{retry.TRIES} tries"):
        open_dataset(url, on_error="substitute")[0]
    tries = len(server.sizes(SHARD_READS))
    assert (
        retry.TRIES <= tries <= retry.TRIES * (2 if trouble == "lost" else 1)
    )  # aiohttp repeats a GET that got no answer.
    assert len(cached(tmp_path)) == 1  # The index.
    server.troubles.clear()
    for pattern in ("prefix=", "GET .*json", SHARD_READS):
        server.trouble(pattern, trouble, times=2)
    assert ids(open_dataset(url)) == list(range(10))


def test_a_wrong_bucket_endpoint_or_access_is_explained(url, server, monkeypatch):
    with pytest.raises(ShardwriterError, match=r"s3://absent/rows.*NoSuchBucket.*create the bucket"):
        verify("s3://absent/rows")
    server.trouble("features", 403)
    with pytest.raises(ShardwriterError, match=r"features\.json: S3 answered 403 AccessDenied.*credentials"):
        open_dataset(url)
    assert len(server.sizes("GET .*features")) == 1
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(ShardwriterError, match="Check the network and AWS_ENDPOINT_URL"):
            open_dataset(url)


def test_damage_is_named_and_never_cached(folder, bucket, tmp_path):
    flip(shard_path(folder, 0), FRAME + 20)
    url = upload(folder, bucket / "1.0.0")
    dataset, place = open_dataset(url), f"{url}/{shard_path(folder, 0).name}, offset {FRAME}: "
    assert ids(dataset[[0, 2, 5]]) == [0, 2, 5]
    assert sorted(path.stat().st_size for path in cached(tmp_path)) == [24 + 11 * 8, 6 * FRAME]
    for check in (lambda: dataset[1], lambda: verify(url)):
        with pytest.raises(DamageError, match=place):
            check()
    cut(shard_path(folder, 2), 3 * FRAME + 5)
    with pytest.warns(UserWarning, match="[Ss]ubstitut"):
        examples = list(open_dataset(upload(folder, bucket / "1.0.0"), on_error="substitute"))
    assert [number for number, each in enumerate(examples) if each["_substituted"]] == [1, 7, 8, 9]
    flip(folder / "shardwriter.train.idx", 50)
    with pytest.raises(DamageError, match=r"train\.idx: its SHA-256"):
        open_dataset(upload(folder, bucket / "1.0.0"))


def test_a_second_epoch_comes_from_the_cache_and_a_spoilt_entry_is_fetched_again(url, server, tmp_path):
    for _ in range(2):
        assert ids(open_dataset(url)) == list(range(10))
    assert sorted(server.sizes(SHARD_READS)) == [4 * FRAME, 6 * FRAME]
    flip(max(cached(tmp_path), key=os.path.getsize), 20)
    assert ids(open_dataset(url)) == list(range(10))
    assert len(server.sizes(SHARD_READS)) == 3


@pytest.mark.parametrize("backend", ["s3", "gs"])
def test_two_builds_are_never_mixed(url, bucket, server, tmp_path):
    new = write_standin(tmp_path / "new", make=lambda n: record(n, b"new"))
    dataset = open_dataset(url, on_error="substitute")
    assert dataset[0]["text"] == b"old"
    upload(new, bucket / "data sets+é/rows/1.0.0")
    assert dataset[1]["text"] == b"old"
    with pytest.raises(ShardwriterError, match="was replaced"):
        dataset[9]
    assert {each["text"] for each in open_dataset(url)} == {b"new"}


def test_a_dataset_that_is_withdrawn_while_it_is_listed_is_not_opened(url, bucket, server):
    def withdraw(_):
        (bucket / "data sets+é/rows/1.0.0/dataset_info.json").delete()

    server.trouble("HEAD .*dataset_info", withdraw, times=1, after=1)
    with pytest.raises(UsageError, match="holds no dataset"):
        open_dataset(url)


@pytest.mark.parametrize(
    ("count", "size", "window"), [(120, 100_000, None), pytest.param(2400, 10_000, 54, marks=pytest.mark.slow)]
)
def test_ranks_share_a_small_cache_and_fetch_little_twice(tmp_path, bucket, server, count, size, window):
    folder = write_standin(tmp_path / "1.0.0", [count // 20] * 20, make=sized(size))
    url, limit, peaks = upload(folder, bucket / "1.0.0"), count * size // 8, []
    server.trouble(SHARD_READS, lambda _: peaks.append(sum(map(size_or_nothing, cached(tmp_path)))))
    context = multiprocessing.get_context("fork")
    step = context.Barrier(2, timeout=60)

    def train(rank):
        options = {"rank": rank, "world_size": 2, "batch_size": 10, "shuffle_window": window}
        pairs = zip(stream(url, cache_size=limit, **options), stream(folder, **options), strict=True)
        for number, (remote, local) in enumerate(pairs):
            assert remote == local
            if number % 10 == 0:
                step.wait()

    ranks = [context.Process(target=train, args=(rank,)) for rank in range(2)]
    for each in ranks:
        each.start()
    assert [each.join() or each.exitcode for each in ranks] == [0, 0]
    assert count * size < sum(server.sizes(SHARD_READS)) < 1.2 * count * size
    assert max(peaks) <= limit


def size_or_nothing(path):
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def test_small_records_beyond_the_cache_get_advice_and_an_index_beyond_it_an_error(tmp_path, bucket):
    url = upload(write_standin(tmp_path / "1.0.0", [600], make=sized(10_000)), bucket / "1.0.0")
    with pytest.raises(ShardwriterError, match=r"train\.idx needs 4\.7 KiB.*larger cache_size"):
        stream(url, cache_size="1K")
    with pytest.warns(UserWarning, match="cost a request.*shuffle_window=65"):
        stream(url, cache_size="5M")
    stream(url, cache_size="5M", shuffle_window=65)


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="PyTorch is not installed")
def test_loader_workers_forked_from_a_connected_parent_read(url):
    from torch.utils.data import DataLoader

    loader = DataLoader(stream(url, batch_size=2), 2, num_workers=2, multiprocessing_context="fork", timeout=60)
    assert sorted(number for batch in loader for number in batch["id"].tolist()) == list(range(10))


def test_array_record_is_read_from_whole_copies(tmp_path, bucket):
    pytest.importorskip("array_record", reason="ArrayRecord is not installed")
    from tests.read.test_stock import build

    folder = build(tmp_path / "built", "array_record").data_dir
    url = upload(folder, bucket / "1.2.0")
    assert (verify(url)[0].examples, inspect(url).examples) == (60, inspect(folder).examples)
    with pytest.raises(UsageError, match="don't fit in the cache"):
        open_dataset(url, cache_size="100K")
    assert ids(stream(url)) == ids(stream(folder))
    shutil.rmtree(tmp_path / "user-cache")
    assert ids(open_dataset(url)) == ids(open_dataset(folder))


def test_the_readers_of_one_machine_fetch_each_episode_once(tmp_path, bucket, server):
    def episode(number):
        return {"episode": number, "steps": [{"step": at, "frame": bytes([at]) * 10_000} for at in range(10)]}

    built = shardwriter.write(episode, range(120), name="episodes", data_dir=tmp_path, workers=1, quiet=True)
    url = upload(built.path, bucket / "episodes/1.0.0")
    options = {"windows": {"steps/step": [0, 1]}, "batch_size": 5, "shuffle_window": 80, "world_size": 3}
    local = [list(stream(built.path, rank=rank, **options).batches()) for rank in range(3)]
    readers = [stream(url, rank=rank, cache_size="6M", **options).batches() for rank in range(3)]
    before = sum(server.sizes(SHARD_READS))
    for remote, wanted in zip(zip(*readers, strict=True), zip(*local, strict=True), strict=True):
        assert [each["steps"]["step"].tolist() for each in remote] == [
            each["steps"]["step"].tolist() for each in wanted
        ]
        assert [each["episode"].tolist() for each in remote] == [each["episode"].tolist() for each in wanted]
    size = sum(path.stat().st_size for path in Path(built.path).glob("*.tfrecord-*"))
    assert 0 < sum(server.sizes(SHARD_READS)) - before <= 1.5 * size
