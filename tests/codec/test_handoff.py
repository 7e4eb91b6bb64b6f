import errno
import io
import itertools
import os
import pickle
import socket
import subprocess
import sys
import tarfile
import time

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds

from benchmarks.catalog_encoding import content
from shardwriter.codec import handoff
from shardwriter.codec.encoder import Encoder
from shardwriter.codec.faults import NeedsTensorFlow
from shardwriter.codec.handoff import Batcher
from shardwriter.errors import BuildError
from shardwriter.format.references import FileRange, StaleReference, record_bytes, stamp_of
from shardwriter.runtime.channel import Channel

F = tfds.features
IMAGE = F.FeaturesDict({"image": F.Image()})


def batches_of(features, pairs, **options):
    batcher, pairs = Batcher(features, **options), iter(pairs)
    return list(iter(lambda: batcher.take(pairs), None))


def values(records, name):
    return [content(record_bytes(record))[name][1] for record in records]


def later():
    """A start time by which every existing file counts as old."""
    return time.time_ns() + 5_000_000_000


@pytest.fixture(params=["handed off", "in one process"])
def encode_all(request):
    def encode(features, pairs):
        if request.param == "in one process":
            return Encoder(features).encode_pairs(iter(pairs), 1 << 24)
        (batch,) = batches_of(features, pairs)
        return Encoder(features, may_use_tensorflow=False).encode_batch(bytearray(batch.payload))

    return encode


def test_reused_buffers_lists_and_dicts(encode_all):
    tensor = F.Tensor(shape=(None,), dtype=np.int32)
    features = F.FeaturesDict({"small": tensor, "big": tensor, "list": F.Sequence(np.int64), "image": F.Image()})

    def fresh(n):
        arrays = {"small": np.full(3, n, np.int32), "big": np.full(5000, n, np.int32)}
        return arrays | {"list": [n], "image": np.full((50, 50, 3), n, np.uint8)}

    def reusing():
        example = fresh(0)
        for n in range(3):
            for name, value in fresh(n).items():
                example[name][:] = value
            yield n, example

    assert list(encode_all(features, reusing()).records) == [Encoder(features).encode(fresh(n)) for n in range(3)]


def test_a_nested_generator_that_reuses_its_buffers(encode_all):
    def steps():
        step = {"state": np.zeros(1, np.int64), "tags": [0]}
        for n in range(3):
            step["state"][0] = step["tags"][0] = n
            yield step

    step = {"state": F.Tensor(shape=(1,), dtype=np.int64), "tags": F.Sequence(np.int64)}
    records = encode_all(F.FeaturesDict({"steps": F.Dataset(step)}), [(0, {"steps": steps()})]).records
    assert values(records, "steps/state") == values(records, "steps/tags/ragged_flat_values") == [[0, 1, 2]]


def test_a_nested_generator_that_raises_is_a_bad_example(encode_all):
    def steps():
        yield b"x" * 10_000
        raise OSError("the log ends early")

    pairs = [(0, {"steps": steps()}), (1, {"steps": [b"y" * 10_000]})]
    encoded = encode_all(F.FeaturesDict({"steps": F.Dataset(F.Text())}), pairs)
    assert (encoded.bad[0].field, encoded.bad[0].reason) == ("steps", "OSError: the log ends early")
    assert "in steps" in encoded.bad[0].details
    assert values(encoded.records, "steps") == [[b"y" * 10_000]]


def test_archive_members_that_close_after_the_yield(encode_all, tmp_path):
    with tarfile.open(tmp_path / "images.tar", "w") as archive:
        for name in "ab":
            member = tarfile.TarInfo(name)
            member.size = 1
            archive.addfile(member, io.BytesIO(name.encode()))

    def pairs():
        with tarfile.open(tmp_path / "images.tar", "r|") as archive:
            for member in archive:
                with archive.extractfile(member) as file:
                    yield member.name, {"image": file}

    assert values(encode_all(IMAGE, pairs()).records, "image") == [[b"a"], [b"b"]]


def test_a_temporary_file_that_is_overwritten_and_then_deleted(encode_all, tmp_path):
    def pairs():
        path = tmp_path / "frame.png"
        for n in range(3):
            path.write_bytes(b"%d" % n)
            os.utime(path, (0, 0))  # As unpacking an archive does.
            yield n, {"image": path}
        path.unlink()

    assert values(encode_all(IMAGE, pairs()).records, "image") == [[b"0"], [b"1"], [b"2"]]


def test_the_first_example_may_name_a_file_older_than_the_batcher(tmp_path):
    path = tmp_path / "frame.png"
    path.write_bytes(b"first")
    (batch,) = batches_of(IMAGE, [(0, {"image": path})], started_ns=later())
    path.unlink()
    assert values(Encoder(IMAGE).encode_batch(batch.payload).records, "image") == [[b"first"]]


def test_old_files_are_left_for_the_worker(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.png").write_bytes(b"x" * 100_000)
    (tmp_path / "link.png").symlink_to("old.png")
    (tmp_path / "first.png").touch()
    pairs = enumerate({"image": image} for image in ("first.png", "old.png", "link.png"))
    (batch,) = batches_of(IMAGE, pairs, started_ns=later())
    assert len(batch.payload) < 1000
    assert batch.weight == len(batch.payload) + 200_000
    (tmp_path / "link.png").unlink()
    monkeypatch.chdir("/")
    assert values(Encoder(IMAGE).encode_batch(batch.payload).records, "image")[1:] == [[b"x" * 100_000]] * 2


def overwrite_in_disguise(path):
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_bytes(b"new")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("change", [os.unlink, overwrite_in_disguise])
def test_an_old_file_that_changes_is_never_misread(tmp_path, change):
    path = tmp_path / "old.png"
    path.write_bytes(b"old")
    (batch,) = batches_of(IMAGE, [(0, {"image": __file__}), (1, {"image": path})], started_ns=later())
    change(path)
    with pytest.raises(StaleReference, match=f"{path} (changed|was deleted) during the build"):
        Encoder(IMAGE).encode_batch(batch.payload)


def encoded_by(way, features, pairs, **options):
    if way == "in one process":
        return Encoder(features, started_ns=later(), **options).encode_pairs(iter(pairs), 1 << 24)
    (batch,) = batches_of(features, pairs, started_ns=later(), **options)
    return Encoder(features, **options).encode_batch(batch.payload)


WAYS = pytest.mark.parametrize("way", ["handed off", "in one process"])


@WAYS
def test_large_old_files_become_references_to_the_same_record(way, tmp_path):
    content, path = np.random.default_rng(0).bytes(50_000), tmp_path / "old.bin"
    path.write_bytes(content)
    member = FileRange(str(path), 512, 20_000, stamp_of(path.stat()))
    features = F.FeaturesDict({"a": F.Image(), "b": F.Sequence(F.Image()), "c": F.Text(), "n": np.int64})
    example = {"a": path, "b": [b"small", member, path], "c": member, "n": 7}
    held = {"a": content, "b": [b"small", content[512:20_512], content], "c": content[512:20_512], "n": 7}
    expected = Encoder(features).encode(held)
    records = encoded_by(way, features, enumerate([example] * 3)).records
    assert list(map(record_bytes, records)) == [expected] * 3
    assert sum(len(part) for part in records[-1].parts if isinstance(part, bytes)) < 200
    assert encoded_by(way, features, enumerate([example] * 3), references=False).records == [expected] * 3


@WAYS
def test_a_builder_that_deletes_each_old_file_it_has_yielded(way, tmp_path):
    paths = [tmp_path / name for name in "abc"]
    for path in paths:
        path.write_bytes(path.name.encode() * 50_000)

    def pairs():
        for path in paths:
            yield path.name, {"image": path}
            path.unlink()

    records = encoded_by(way, IMAGE, pairs()).records
    assert values(records, "image") == [[name.encode() * 50_000] for name in "abc"]


@pytest.mark.parametrize("error", [OSError(errno.ESTALE, "stale"), OSError(errno.EIO, "I/O"), TimeoutError()])
def test_a_transient_fault_of_a_disk_is_no_bad_example(encode_all, error):
    class Failing(io.BytesIO):
        def read(self):
            raise error

    def steps():
        raise error
        yield

    with pytest.raises(type(error)):
        encode_all(IMAGE, [(0, {"image": Failing()})])
    with pytest.raises(type(error)):
        encode_all(F.FeaturesDict({"steps": F.Dataset(F.Text())}), [(0, {"steps": steps()})])


@pytest.mark.skipif(sys.platform != "linux", reason="needs a file whose reading fails with EIO")
def test_a_file_that_gives_an_io_error_is_no_bad_example(encode_all):
    with pytest.raises(OSError, match="Input/output error"):
        encode_all(IMAGE, [(0, {"image": "/proc/self/mem"})])


def test_a_missing_file_is_a_bad_example(encode_all, tmp_path):
    encoded = encode_all(IMAGE, [("a", {"image": tmp_path / "gone.png"})])
    assert (encoded.keys, encoded.records) == (["a"], [])
    assert "gone.png: No such file" in encoded.bad[0].reason


def test_a_users_feature_runs_once_and_in_order_in_the_generators_process():
    class Numbering(F.Scalar):
        calls = 0

        def encode_example(self, value):
            self.calls += 1
            return self.calls

    (batch,) = batches_of(F.FeaturesDict({"n": Numbering(np.int64)}), enumerate([{"n": None}] * 3))
    in_worker = F.FeaturesDict({"n": Numbering(np.int64)})
    assert values(Encoder(in_worker).encode_batch(batch.payload).records, "n") == [[1], [2], [3]]
    assert in_worker["n"].calls == 0


def test_label_names_may_be_set_after_the_take():
    features = F.FeaturesDict({"label": F.ClassLabel()})
    (batch,) = batches_of(features, enumerate({"label": label} for label in ("dog", b"cat", np.int8(1))))
    assert "no classes" in Encoder(features).encode_batch(batch.payload).bad[0].reason
    features["label"].names = ["cat", "dog"]
    assert values(Encoder(features).encode_batch(batch.payload).records, "label") == [[1], [0], [1]]


def test_a_worker_without_tensorflow_gives_back_what_only_it_can_judge():
    (batch,) = batches_of(IMAGE, [(0, {"image": np.zeros((0, 4, 3), np.uint8)})])
    with pytest.raises(NeedsTensorFlow):
        Encoder(IMAGE, may_use_tensorflow=False).encode_batch(batch.payload)
    assert list(Encoder(IMAGE).encode_batch(batch.payload).bad) == [0]


def test_keys_keep_their_types(encode_all):
    keys = [1, 2**70, "a\ud800", b"b", True, np.int64(3), np.str_("c"), (1, "d"), None]
    found = encode_all(IMAGE, [(key, {"image": b""}) for key in keys]).keys
    assert [(type(key), key) for key in found] == [(type(key), key) for key in keys]


@pytest.mark.parametrize("yielded", [{"image": b"", "label": 1}, None, (1, 2, 3), "ab"])
def test_something_that_is_not_a_pair(encode_all, yielded):
    with pytest.raises(BuildError, match=r"\(key, example\) pair"):
        encode_all(IMAGE, [yielded])


def test_batches_end_at_fixed_limits(tmp_path):
    def counts(image, count):
        pairs = enumerate(itertools.repeat({"image": image}, count))
        return [batch.count for batch in batches_of(IMAGE, pairs, started_ns=later())]

    assert counts(b"", handoff.MAX_EXAMPLES + 1) == [handoff.MAX_EXAMPLES, 1]
    assert counts(bytes(handoff.MAX_PAYLOAD_BYTES // 4), 9) == [4, 4, 1]
    assert counts(bytes(handoff.MAX_PAYLOAD_BYTES + 1), 3) == [1, 1, 1]
    texts = F.FeaturesDict({"one": F.Text(), "many": F.Sequence(F.Text())})
    long = "x" * handoff.MAX_PAYLOAD_BYTES
    for large in {"one": long}, {"many": [long]}, {"many": ["x" * 1024] * 4096}:
        examples = [{"one": "", "many": []} | each for each in [{}] * 5 + [large] * 3]
        assert [batch.count for batch in batches_of(texts, enumerate(examples))] == [6, 1, 1]
    (tmp_path / "big.png").write_bytes(bytes(handoff.MAX_WEIGHT // 8))
    assert counts(tmp_path / "big.png", 17) == [8, 8, 1]


def test_payloads_depend_on_values_alone():
    script = """
import hashlib, sys
import numpy as np
from tensorflow_datasets.core import features as F
from shardwriter.codec.handoff import Batcher
word = (lambda: sys.intern("cat")) if sys.argv[1] == "1" else (lambda: "".join(["c", "at"]))
features = F.FeaturesDict({"a": F.Text(), "b": F.Sequence(F.Text()), "c": np.int64})
examples = [{"a": word(), "b": [word(), word()], "c": c} for c in (1, object(), {"x", "y", "z"})]
examples.append(dict.fromkeys("uvwxyz"))
pairs = (((word(), word()), example) for example in examples)
print(hashlib.sha256(Batcher(features).take(pairs).payload).hexdigest())
"""

    def digest(seed):
        environment = os.environ | {"PYTHONHASHSEED": seed}
        return subprocess.check_output([sys.executable, "-c", script, seed], env=environment, timeout=120)

    assert digest("1") == digest("2")


def test_very_large_values_are_not_copied_whole_and_give_what_tensorflow_parses(encode_all):
    random = np.random.default_rng(0)
    features = {
        "floats": F.Sequence(F.Tensor(shape=(1 << 19,), dtype=np.float32)),
        "doubles": F.Tensor(shape=(None,), dtype=np.float64),
        "ints": F.Tensor(shape=(None,), dtype=np.int64),
        "text": F.Text(),
    }
    example = {
        "floats": random.random((5, 1 << 19), np.float32),
        "doubles": random.random(1_100_000),
        "ints": random.integers(-5, 1000, 1_100_000),
        "text": "é" * 4_300_000,
    }
    (record,) = encode_all(F.FeaturesDict(features), [(0, example)]).records
    assert max(map(len, record.parts)) < 9_000_000 < len(record) / 2
    stored = tf.train.Example.FromString(record.read()).features.feature
    assert np.array_equal(stored["floats"].float_list.value, example["floats"].ravel())
    assert np.array_equal(stored["doubles"].float_list.value, example["doubles"].astype(np.float32))
    assert np.array_equal(stored["ints"].int64_list.value, example["ints"])
    assert stored["text"].bytes_list.value == [example["text"].encode()]


def test_a_payload_crosses_a_channel_in_place_and_is_not_reused_while_it_is_held():
    def take(byte):
        return batcher.take(iter([(0, {"image": byte * 3_000_000})])).payload

    batcher, (near, far) = Batcher(IMAGE), map(Channel, socket.socketpair())
    held = pickle.PickleBuffer(take(b"a")[:])
    near.send((held, pickle.PickleBuffer(memoryview(held)[5:9])))  # Bytes this many would block until read.
    for _ in range(3):
        take(b"b")
    payload, part = far.receive()
    assert values(Encoder(IMAGE).encode_batch(payload).records, "image") == [[b"a" * 3_000_000]]
    assert part == b"aaaa"
    near.close()
    with pytest.raises(EOFError):
        far.receive()
    far.close()
