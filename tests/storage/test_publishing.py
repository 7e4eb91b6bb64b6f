"""Faults while publishing, against real servers. A machine is a `Publisher` with a work folder of its own."""

import hashlib
import itertools
import random
import shutil
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from shardwriter.errors import BuildError, DamageError, LockedError, ShardwriterError, UsageError
from shardwriter.read.dataset import open_dataset
from shardwriter.read.verify import verify
from shardwriter.storage.gcs import storage as gcs
from shardwriter.storage.object_store import lease, retry
from shardwriter.storage.object_store.publisher import Publisher
from shardwriter.storage.object_store.store import RemoteStore
from shardwriter.storage.s3 import storage as s3
from shardwriter.storage.s3.client import listed
from shardwriter.units import MIB
from tests.read.standins import flip, record, shard_path, write_standin

WRITES = "^(PUT|POST|DELETE)"
LEASE_WRITES = "(PUT|POST) .*lease"
BUCKETS = pytest.mark.parametrize("backend", ["s3", "gs"])


@pytest.fixture
def place(bucket):
    return bucket / "rows/1.0.0"


@pytest.fixture
def machine(place, tmp_path):
    """A run on the named machine, holding the lease."""
    runs = []

    def start(name="a", place=place):
        runs.append(Publisher(place, tmp_path / name))
        assert runs[-1].take_lease(name, f"machine {name}") is None
        runs[-1].recover()
        return runs[-1]

    yield start
    for run in runs:
        run._lease._released.set()


def stage(work, text, lengths=(2, 0, 1)):
    shutil.rmtree(work / "staged", ignore_errors=True)
    folder = write_standin(work / "staged", lengths, make=lambda n: record(n, text))
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def published(place):
    return {name: (place / name).read_bytes() for name in place.files()}


def open_uploads(place):
    if place.scheme == "gs":
        return list(place.with_suffix_added(".uploads").files())
    return [each["Key"] for each in listed("list_multipart_uploads", place.bucket, "Uploads")]


def texts(place):
    """Those of a sound dataset, or None if there is none."""
    try:
        verify(str(place), workers=1)
    except UsageError:
        return None
    return {example["text"] for example in open_dataset(str(place))}


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("backend", ["s3", pytest.param("gs", marks=pytest.mark.slow)])
def test_the_old_dataset_stands_until_the_new_one_is_whole_and_nothing_is_left(place, bucket, tmp_path, server):
    def build(text, lengths, old):
        store = RemoteStore(place, tmp_path / "work")
        with store.lock(pid=1, wait=False, report=print):
            store.recover()
            store.open_work()
            files = stage(store.staged.parent, text, lengths)
            shard = shard_path(store.staged, 0)
            store.hand_over(shard.name)
            wait_until(lambda: not list(tmp_path.glob("work/*/*/*tfrecord-00000-*")))
            assert store.holds(shard.name, hashlib.sha256(files[shard.name]).hexdigest())
            assert not store.holds(shard.name, "0" * 64)
            assert (texts(place), store.is_idle()) == (old, False)
            store.publish()
        return files

    build(b"old", (2, 0, 1), None)
    files = build(b"new", (1, 3), {b"old"})
    assert published(bucket) == {f"rows/1.0.0/{name}": content for name, content in files.items()}
    assert (open_uploads(place), list((tmp_path / "work").iterdir())) == ([], [])


@pytest.mark.slow
@BUCKETS
def test_a_run_stopped_at_any_write_leaves_one_build_or_none_and_another_machine_finishes(
    bucket, tmp_path, server, machine, monkeypatch
):
    monkeypatch.setattr(lease, "SECONDS", -1)  # A stopped run's lease is over at once.
    monkeypatch.setattr(lease.Lease, "_keep", lambda _: None)
    outcomes, place = [], bucket / "rows/1.0.0"
    old = stage(tmp_path / "old", b"old", (1, 1))
    # All uploads are alike and unseen, so the stops begin with the last of them.
    for writes in itertools.count(9 if server.scheme == "s3" else 4):
        for name in place.files().keys() - old.keys():
            (place / name).delete()
        for name, content in old.items():
            (place / name).put(content)
        run, new = machine(f"a{writes}"), stage(tmp_path / f"a{writes}", b"new", (2,))
        server.trouble(WRITES, 403, after=writes)
        try:
            run.publish()
            break
        except ShardwriterError:
            server.troubles.clear()
        stopped = texts(place)
        machine(f"b{writes}")
        outcomes.append((stopped, {b"new"} if published(place) == new else published(place) == old and {b"old"}))
        assert (open_uploads(place), place.with_suffix_added(".publishing").is_file()) == ([], False)
    assert [outcome for outcome, _ in itertools.groupby(outcomes)] == [
        ({b"old"}, {b"old"}),
        ({b"old"}, {b"new"}),
        (None, {b"new"}),
        ({b"new"}, {b"new"}),
    ]


@pytest.mark.parametrize("trouble", [pytest.param(503, marks=pytest.mark.slow), "lost"])
@BUCKETS
def test_trouble_at_every_kind_of_write_is_outlasted(place, tmp_path, server, machine, trouble):
    on_s3 = [r"POST .*\?uploads", "PUT .*partNumber", "POST .*uploadId", "PUT .*dataset_info"]
    on_gcs = ["POST .*resumable", "PUT .*upload_id", "rewriteTo", "POST .*name=.*dataset_info", "DELETE .*uploads"]
    for kind in (LEASE_WRITES, *on_s3, *on_gcs):
        server.trouble(kind, trouble, times=2)
    files = stage(tmp_path / "a", b"new")
    machine().publish()
    assert (published(place), open_uploads(place)) == (files, [])


def test_an_interrupted_upload_goes_on_with_the_parts_that_differ_or_are_missing(place, tmp_path, server, machine):
    text = random.Random(0).randbytes(6 * MIB)
    files = stage(tmp_path / "a", text, (3,))
    flip(shard_path(tmp_path / "a/staged", 0), 100)
    server.trouble("PUT .*partNumber=3", 403)
    run = machine()
    run.hand_over(shard_path(tmp_path / "a/staged", 0).name)
    with pytest.raises(ShardwriterError, match="AccessDenied"):
        run.publish()
    server.troubles.clear()
    server.log.clear()
    run = machine()
    flip(shard_path(tmp_path / "a/staged", 0), 100)
    run.publish()
    assert [len(server.sizes(f"PUT .*tfrecord.*partNumber={number}")) for number in (1, 2, 3)] == [1, 0, 1]
    assert published(place) == files


@BUCKETS
def test_a_changed_file_or_a_vanished_upload_leaves_the_old_dataset(place, tmp_path, machine):
    stage(tmp_path / "a", b"old")
    run = machine()
    run.publish()
    stage(tmp_path / "a", b"new")
    shard = shard_path(tmp_path / "a/staged", 0)
    flip(shard, 20)
    with pytest.raises(DamageError, match="changed before it was uploaded"):
        run.publish()
    flip(shard, 20)
    sha256 = hashlib.sha256(shard.read_bytes()).hexdigest()
    run.hand_over(shard.name)
    assert run.holds(shard.name, sha256)
    place.uploads(tmp_path / "no journal").discard_others()
    with pytest.raises(BuildError, match="its upload is gone"):
        run.publish()
    assert texts(place) == {b"old"}


def test_a_carried_file_is_kept_without_a_request(place, tmp_path, server, machine):
    files = stage(tmp_path / "a", b"old")
    machine().publish()
    stage(tmp_path / "a", b"old")
    run, name = machine(), shard_path(tmp_path / "a/staged", 0).name
    server.trouble(name, 403)
    run.carry_over(name)
    run.publish()
    server.troubles.clear()
    assert published(place) == files


@BUCKETS
def test_of_machines_that_race_for_the_lease_one_wins(place, server):
    together = threading.Barrier(4, timeout=60)
    server.trouble(LEASE_WRITES, lambda _: together.wait() and None, times=4)
    leases = [lease.Lease(place.with_suffix_added(".lease"), str(n), f"machine {n}") for n in range(4)]
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lease.Lease.take, leases))
    winner = answers.index(None)
    assert answers[:winner] + answers[winner + 1 :] == [f"machine {winner}"] * 3
    leases[winner].release()
    assert leases[winner - 1].take() is None
    leases[winner - 1].release()


@BUCKETS
def test_a_run_that_lost_its_lease_cannot_publish(place, tmp_path, machine, monkeypatch):
    monkeypatch.setattr(lease.Lease, "_keep", lambda _: None)  # As if the machine were suspended.
    stage(tmp_path / "a", b"old", (1,))
    slow, other = machine("a"), Publisher(place, tmp_path / "b")
    slow.hand_over(shard := shard_path(tmp_path / "a/staged", 0).name)
    slow.holds(shard, "")
    assert other.take_lease("b", "machine b") == "machine a"
    with monkeypatch.context() as patch:
        patch.setattr(lease, "SECONDS", -2)
        slow._lease.renew()
    assert other.take_lease("b", "machine b") is None
    other.recover()
    assert open_uploads(place) == []
    stage(tmp_path / "b", b"new", (1,))
    other.publish()
    with pytest.raises(LockedError, match="another run has taken over"):
        slow.publish()
    slow.release_lease()
    assert (texts(place), other.is_idle()) == ({b"new"}, False)
    other.release_lease()
    assert other.is_idle()


def test_a_lease_is_renewed_in_the_background(server, machine, monkeypatch):
    monkeypatch.setattr(lease, "SECONDS", 0.3)
    machine()
    wait_until(lambda: len(server.sizes(LEASE_WRITES)) > 4)


@BUCKETS
def test_a_renewal_whose_answer_was_lost_in_an_outage_is_no_takeover(server, machine):
    held = machine()._lease
    server.trouble(LEASE_WRITES, "lost", times=1)
    server.trouble("lease", 503)
    with pytest.raises(ShardwriterError, match="503"):
        held.renew()
    server.troubles.clear()
    held.renew()


@BUCKETS
def test_a_key_that_another_program_writes_meanwhile_is_noticed(place, tmp_path, server, machine):
    def write_the_shard(_):
        (place / name).put(b"another program's")

    stage(tmp_path / "a", b"old", (1,))
    machine().publish()
    files, name = stage(tmp_path / "a", b"new", (1,)), shard_path(tmp_path / "a/staged", 0).name
    server.trouble("DELETE .*dataset_info", write_the_shard, times=1)
    with pytest.raises(BuildError, match="overtaken by another program"):
        machine().publish()
    assert texts(place) is None
    run = machine()
    stage(tmp_path / "a", b"new", (1,))
    run.publish()
    assert published(place) == files


def test_a_reader_that_arrives_during_the_switch_waits_and_takes_no_older_version(place, tmp_path, server, machine):
    def arrive(_):
        opening.append(pool.submit(open_dataset, str(place.parent)))
        wait_until(lambda: server.sizes("HEAD .*lease"))

    for name, content in stage(tmp_path / "older", b"older", (1,)).items():
        (place.parent / "0.9.0" / name).put(content)
    stage(tmp_path / "a", b"new", (1,))
    run, opening = machine(), []
    server.trouble("PUT .*dataset_info", arrive, times=1)
    with ThreadPoolExecutor(1) as pool:
        run.publish()
    assert opening[0].result()[0]["text"] == b"new"


def test_a_users_upload_into_the_folder_is_not_aborted(place, machine):
    (place / "raw.zip").request("create_multipart_upload")
    machine()
    assert open_uploads(place) == ["rows/1.0.0/raw.zip"]


@BUCKETS
def test_a_server_that_never_answers_ends_a_write(place, monkeypatch):
    monkeypatch.setattr(retry, "SILENT_SECONDS", 0.1)
    monkeypatch.setattr(retry, "TRIES", 2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for name in ("AWS_ENDPOINT_URL", "STORAGE_EMULATOR_HOST"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(ShardwriterError, match="no whole answer came"):
            place.put(b"content")


@pytest.mark.parametrize("backend", ["gs"])
def test_a_file_goes_to_gcs_in_chunks_that_outlast_trouble(place, tmp_path, server, monkeypatch):
    monkeypatch.setattr(gcs, "_CHUNK_BYTES", 256 << 10)
    (tmp_path / "file").write_bytes(content := random.Random(0).randbytes(900_000))
    for trouble, after in (("lost", 1), (503, 3), ("lost", 2)):
        server.trouble("PUT .*upload_id", trouble, times=1, after=after)
    assert place.put_file(tmp_path / "file", "token") == place.stamp().version
    assert (place.read_bytes(), place.head().token) == (content, "token")


def test_a_large_object_is_copied_within_s3_in_parts(place, monkeypatch):
    monkeypatch.setattr(s3, "LARGEST_COPY", 5 * MIB)
    (place / "a").put(content := random.Random(0).randbytes(6 * MIB))
    place.copy_files(["a"], place / "copy")
    assert (place / "copy/a").read_bytes() == content


@BUCKETS
def test_a_server_that_ignores_conditions_is_refused(place, server, tmp_path):
    def drop_conditions(environ):
        environ.pop("HTTP_IF_NONE_MATCH", None)
        for name in ("QUERY_STRING", "RAW_URI"):
            environ[name] = environ[name].replace("ifGenerationMatch", "ignored")

    server.trouble(LEASE_WRITES, drop_conditions)
    with pytest.raises(BuildError, match="ignores conditional PUT"):
        Publisher(place, tmp_path).take_lease("a", "machine a")
