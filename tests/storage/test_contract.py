"""What every back end promises, checked in the same words on a disk, S3 and GCS."""

import contextlib
import glob
import io
import json
import os
import pickle
import random
import shutil

import pytest

import shardwriter
from shardwriter.errors import BuildError, BuildGoneError, DamageError, LockedError, UsageError
from shardwriter.format import checksums
from shardwriter.read.locate import find_dataset
from shardwriter.storage.backends import open_folder, open_store
from shardwriter.storage.object_store.publisher import Publisher
from shardwriter.storage.object_store.store import RemoteStore
from tests.read.standins import record, write_standin

pytestmark = pytest.mark.quick
EVERYWHERE = pytest.mark.parametrize("backend", ["disk", "s3", "gs"])
# For the many cases of rules that all back ends take from the same code.
BUCKETS_ARE_SLOW = pytest.mark.parametrize(
    "backend", ["disk", *(pytest.param(name, marks=pytest.mark.slow) for name in ("s3", "gs"))]
)
SHARD = "rows-train.tfrecord-00000-of-00001"


def contents(place):
    return {name: (place / name).read_bytes() for name in place.files()}


def put(place, files):
    for name, content in files.items():
        if place.remote:
            (place / name).put(content)
        else:
            (place / name).address.parent.mkdir(parents=True, exist_ok=True)
            (place / name).address.write_bytes(content)


def texts(dataset):
    return {example["text"] for example in dataset}


@pytest.fixture
def place(bucket):
    return bucket / "data sets+é/rows/1.0.0"


@pytest.fixture
def locked_store(place, tmp_path, monkeypatch):
    """A bucket's publisher runs in this process, which saves starting one for each build."""

    def call(store, method, *arguments):
        store._child = store._child or Publisher(store.place, store.staged.parent)
        return method(store._child, *arguments)

    monkeypatch.setattr(RemoteStore, "_call", call)
    monkeypatch.setattr(RemoteStore, "_stop", lambda _: None)

    @contextlib.contextmanager
    def locked(machine="a"):
        store = open_store(str(place.parent.parent), "rows/1.0.0", tmp_path / machine)
        with store.lock(pid=1, wait=False, report=print):
            store.recover()
            yield store

    return locked


@pytest.fixture
def standin(tmp_path):
    def make(text, lengths=(3,), **options):
        shutil.rmtree(tmp_path / "made", ignore_errors=True)
        folder = write_standin(tmp_path / "made", lengths, make=lambda n: record(n, text), **options)
        return {path.name: path.read_bytes() for path in folder.iterdir()}

    return make


@pytest.fixture
def publish(locked_store, standin):
    def publish(text, lengths=(3,), keep=None):
        files = standin(text, lengths)
        with locked_store() as store:
            store.open_work()
            for name, content in files.items():
                (store.staged / name).write_bytes(content)
            store.publish(keep)
        return files

    return publish


@EVERYWHERE
def test_files_are_listed_and_matched_as_on_a_disk(bucket, tmp_path):
    names = ["a/1.csv", "a/.2.csv", "a/b/3.csv", "a/.c/4.csv", "ab/5.tsv", "6.csv", ".d/7.csv", "a/é +%2F?.md"]
    put(bucket, {name: name.encode() for name in names})
    for name in names:
        (tmp_path / "raw" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "raw" / name).touch()
    assert contents(bucket) == {name: name.encode() for name in names}
    assert [each.name for each in (bucket / "a").subfolders()] == [".c", "b"]
    kinds = [((bucket / name).is_file(), (bucket / name).is_dir()) for name in ("a", "6.csv", "6")]
    assert kinds == [(False, True), (True, False), (False, False)]
    for pattern in ["a/*.csv", "**/*.csv", "a*", "*/?.[ct]sv", "a/.*", "a/**/3.csv", ".d/*", "a/b", "c*", "a/1"]:
        expected = sorted(glob.glob(pattern, root_dir=tmp_path / "raw", recursive=True))
        assert (bucket / pattern).matches() == [bucket / name for name in expected], pattern


@EVERYWHERE
def test_a_file_reads_and_seeks(bucket):
    chance = random.Random(0)
    local = io.BytesIO(chance.randbytes(1_000_000))
    put(bucket, {"large": local.getvalue(), "empty": b""})
    with (bucket / "empty").open() as empty, (bucket / "large").open() as stored:
        assert (empty.read(), stored.read()) == (b"", local.getvalue())
        for _ in range(20):
            move = chance.choice([(chance.randrange(1_100_000), os.SEEK_SET), (-chance.randrange(9999), os.SEEK_END)])
            size = chance.choice([1, 5000, 700_000])
            assert (stored.seek(*move), stored.read(size)) == (local.seek(*move), local.read(size))
    for access in ((bucket / "absent").open, (bucket / "absent").read_bytes):
        with pytest.raises(FileNotFoundError):
            access()


@EVERYWHERE
def test_one_build_at_a_time(locked_store):
    with locked_store("a") as store, pytest.raises(LockedError, match="being built by process 1"):
        assert not store.is_idle()
        locked_store("b").__enter__()


@EVERYWHERE
def test_a_build_replaces_all_of_the_last_one_and_none_of_the_users_files(place, publish):
    mine = {"NOTES.md": b"x", "raw/a.csv": b"y", "rows-extra.tfrecord-00000-of-00001": b"z", "metadata.json": b"{}"}
    put(place, mine)
    assert publish(b"old", (2, 0)) | mine == contents(place)
    shardwriter.open(str(place))
    assert publish(b"new", keep=1) | mine == contents(place)
    assert publish(b"newer", keep=0) | mine == contents(place)
    assert {name.partition("/")[0] for name in place.parent.files()} == {"1.0.0"}


@pytest.mark.parametrize("name", ["SHA256SUMS", "dataset_info.json", SHARD, f"{SHARD}/inside"])
@BUCKETS_ARE_SLOW
def test_a_users_file_in_the_way_is_named_and_kept(place, publish, name):
    mine = {name: b"0" * 64 + b"  raw.csv\n"}
    put(place, mine)
    with pytest.raises(BuildError, match=f"{name.partition('/')[0]} was not written by a build"):
        publish(b"new")
    assert contents(place) == mine


@pytest.mark.parametrize("lacks", ["all of ours", "SHA256SUMS", "dataset_info.json"])
@BUCKETS_ARE_SLOW
def test_a_stock_or_damaged_dataset_is_replaced_around_the_users_files(place, publish, standin, lacks):
    old = standin(b"old", (1, 1), ours=lacks != "all of ours")
    put(place, {name: old[name] for name in old.keys() - {lacks}} | {"label.labels.txt": b"a", "LICENSE": b"mine"})
    assert publish(b"new") | {"LICENSE": b"mine"} == contents(place)


@BUCKETS_ARE_SLOW
def test_stored_names_never_lead_outside_the_folder(place, publish, standin):
    put(place.parent, {"secret": b"mine"})
    files = standin(b"old")
    files["SHA256SUMS"] += b"0" * 64 + b"  ../secret\n"
    put(place, files)
    with pytest.raises(DamageError, match="lies outside"):
        shardwriter.verify(str(place))
    info = json.loads(files["dataset_info.json"])
    info["splits"][0]["filepathTemplate"] = "../secret"
    put(place, {"dataset_info.json": json.dumps(info).encode()})
    with pytest.raises(DamageError, match="lies outside"):
        shardwriter.open(str(place))
    publish(b"new", keep=1)
    (kept,) = place.with_suffix_added(".kept").subfolders()
    put(
        kept,
        {"shardwriter.kept.json": b'{"format_version": 1, "number": 1, "replaced": "", "sizes": {"../../secret": 4}}'},
    )
    publish(b"newer", keep=0)
    assert (place.parent / "secret").read_bytes() == b"mine"


@EVERYWHERE
def test_a_reader_outlives_as_many_rebuilds_as_are_kept(place, publish):
    digests = checksums.parse_checksums(publish(b"first", (2, 1))["SHA256SUMS"], "")
    first, pickled = checksums.build_id(digests), pickle.dumps(open_folder(place))
    dataset = shardwriter.open(str(place))
    publish(b"second", keep=2)
    second = open_folder(place).build
    publish(b"third", keep=2)
    assert (texts(dataset), texts(shardwriter.open(str(place)))) == ({b"first"}, {b"third"})
    asked = find_dataset("rows", str(place.parent.parent), build=first)
    assert (asked.build, asked.path, asked.digests) == (first, place.address, digests)
    assert [each.build for each in shardwriter.inspect(str(place)).kept] == [second, first]
    assert shardwriter.inspect(str(place), build=first).examples[0]["text"].count("first") == 1
    assert len(shardwriter.verify(str(place.parent))) == 1
    assert [each.build for each in shardwriter.verify(str(place.parent), kept=True)][1:] == [second, first]

    publish(b"fourth")  # Without `keep`, nothing kept is removed.
    follower = pickle.loads(pickled)
    assert b"first" in follower.read("rows-train.tfrecord-00000-of-00002")
    publish(b"fifth", keep=2)
    with pytest.raises(BuildGoneError, match=f"{first}.*--keep"):
        follower.read("rows-train.tfrecord-00001-of-00002")
    with pytest.raises(BuildGoneError, match=f"only .*{second}.*--keep"):
        find_dataset(str(place), build=first)
    with pytest.raises(UsageError, match="not a build's id"):
        find_dataset(str(place), build="../1.0.0")


@BUCKETS_ARE_SLOW
def test_a_rebuild_with_the_same_content_disturbs_no_reader_and_is_not_kept(place, publish):
    files = publish(b"same")
    folder = open_folder(place)
    publish(b"same", keep=1)
    assert folder.read(SHARD) == files[SHARD]
    assert place.with_suffix_added(".kept").files() == {}
