import itertools
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds

from benchmarks.catalog_encoding import check_parity, content, random_array
from shardwriter.codec.encoder import Encoder
from shardwriter.codec.faults import EncodeError
from shardwriter.errors import BuildError
from tests.versions import needs_recent_tfds

F = tfds.features


def fault(spec, example):
    with pytest.raises(EncodeError) as caught:
        Encoder(F.FeaturesDict(spec)).encode(example)
    return caught.value.bad


def test_bytes_are_protobufs_own_with_sorted_fields():
    features = F.FeaturesDict({"z": np.int64, "m": F.Sequence(F.Sequence(F.Text())), "a": F.Sequence(np.float32)})
    example = {"z": -1, "m": [["x" * 300], []], "a": []}
    stock = tf.train.Example.FromString(features.serialize_example(example))
    assert Encoder(features).encode(example) == stock.SerializeToString(deterministic=True)


@pytest.mark.parametrize(
    "dtype",
    [
        np.bool_,
        np.int8,
        np.uint8,
        np.int16,
        np.int32,
        np.uint32,
        np.int64,
        pytest.param(np.uint64, marks=needs_recent_tfds),
    ],
)
def test_long_integer_tensors(dtype):
    rng = np.random.default_rng(0)
    arrays = [random_array((size,), dtype, rng) for size in (0, 30, 65_506, 0, 70_000, 1, *[40] * 60)]
    if dtype is not np.bool_:
        limits = np.iinfo(dtype)
        edges = [sign * 2**bits + step for bits in range(65) for sign in (1, -1) for step in (-1, 0)]
        arrays.append(np.array([edge for edge in edges if limits.min <= edge <= limits.max], dtype))
    features = F.FeaturesDict({"x": F.Tensor(shape=(None,), dtype=dtype)})
    assert check_parity(features, lambda: [{"x": array} for array in arrays]) == len(arrays)


def test_rows_of_40_scalar_fields():
    features = F.FeaturesDict({f"f{n}": [np.int64, np.float32, np.str_, np.bool_][n % 4] for n in range(40)})

    def row(number):
        return {
            f"f{n}": [(number - 50) * 7**n % 2**62, number / 7, "v" * number, number % 2 == 0][n % 4] for n in range(40)
        }

    assert check_parity(features, lambda: map(row, range(150))) == 150


@needs_recent_tfds
def test_none_is_accepted_only_where_tfds_accepts_it():
    assert fault({"image": F.Image()}, {"image": None}).field == "image"
    assert "optional=True" in fault({"count": np.int64}, {"count": None}).reason
    features = F.FeaturesDict({"count": F.Scalar(np.int64, optional=True), "score": np.float32})
    record = Encoder(features).encode({"count": None, "score": None})
    assert content(record) == {"score": ("float_list", ["nan"])}


def test_empty_sequence_of_images_of_unfixed_size_reads_back():
    features = F.FeaturesDict({"frames": F.Sequence(F.Image())})
    assert check_parity(features, lambda: [{"frames": []}, {"frames": [np.ones((2, 3, 3), np.uint8)]}]) == 2
    assert len(features.deserialize_example(Encoder(features).encode({"frames": []}))["frames"]) == 0


@pytest.mark.parametrize(("encoding", "read_back"), [("none", float(np.float32(0.1))), ("bytes", 0.1)])
def test_float64_is_rounded_unless_stored_as_bytes(encoding, read_back):
    features = F.FeaturesDict({"x": F.Tensor(shape=(), dtype=np.float64, encoding=encoding)})
    assert features.deserialize_example(Encoder(features).encode({"x": 0.1}))["x"].numpy() == read_back


def test_tensor_over_2_gib_is_a_bad_example():
    huge = np.broadcast_to(np.float32(1), (2**29 + 1,))
    bad = fault({"x": F.Tensor(shape=(None,), dtype=np.float32)}, {"x": huge})
    assert bad.field == "x"
    assert "2 GiB" in bad.reason


def test_file_over_2_gib_is_a_bad_example(tmp_path):
    with open(tmp_path / "sparse.png", "wb") as file:
        file.truncate(2**31)
    assert "2 GiB" in fault({"image": F.Image()}, {"image": tmp_path / "sparse.png"}).reason


def test_fields_that_are_only_together_too_big(monkeypatch):
    features = F.FeaturesDict({"a": F.Text(), "b": F.Text()})
    monkeypatch.setattr("shardwriter.codec.columns.MAX_RECORD_BYTES", 1000)
    monkeypatch.setattr("shardwriter.native.is_available", False)  # The core's limit is compiled in.
    encoded = Encoder(features).encode_pairs(enumerate([{"a": "x" * n, "b": "x" * n} for n in (1, 600, 400)]), 10_000)
    assert list(encoded.bad) == [1]
    assert len(encoded.records) == 2


@pytest.mark.parametrize(
    ("element", "field", "words"),
    [
        ({"bbox": F.BBox(0.0, 0.0, 2.0, 1.0)}, "objects/bbox", "between 0 and 1"),
        ({"label": "cow"}, "objects/label", "'cow' is not among"),
        ({"label": 2}, "objects/label", "from 0 to 1"),
        ({"area": 300}, "objects/area", "out of range for uint8"),
        ({"area": "x" * 100_000}, "objects/area", "as uint8"),
        ({"pose": np.zeros(2)}, "objects/pose", "astype('float32')"),
        ({"pose": [1, 2, 3]}, "objects/pose", "shape (3,)"),
        ({"colour": 1}, "objects", "undeclared ['colour']"),
    ],
)
def test_a_fault_names_its_field_briefly(element, field, words):
    pose, label = F.Tensor(shape=(2,), dtype=np.float32), F.ClassLabel(names=["cat", "dog"])
    spec = {"objects": F.Sequence({"bbox": F.BBoxFeature(), "label": label, "area": np.uint8, "pose": pose})}
    sound = {"bbox": F.BBox(0.0, 0.0, 1.0, 1.0), "label": "cat", "area": 1, "pose": [1, 2]}
    bad = fault(spec, {"objects": [sound, sound | element]})
    assert (bad.field, bad.details) == (field, "")
    assert words in bad.reason
    assert len(bad.reason) < 450


def test_a_users_feature_gives_its_traceback():
    class Picky(F.Text):
        def encode_example(self, text):
            raise LookupError("not today")

    bad = fault({"word": Picky()}, {"word": "a"})
    assert (bad.field, bad.reason) == ("word", "LookupError: not today")
    assert "test_encoder.py" in bad.details
    assert "foreign.py" not in bad.details


def test_a_package_that_a_users_feature_lacks_stops_the_build(monkeypatch):
    class Needy(F.Text):
        def encode_example(self, text):
            import cv2  # noqa: F401

    monkeypatch.setitem(sys.modules, "cv2", None)
    with pytest.raises(BuildError, match=r"pip install opencv-python-headless$"):
        Encoder(F.FeaturesDict({"word": Needy()})).encode({"word": "a"})


@pytest.mark.parametrize("features", [F.Sequence(np.int64), F.FeaturesDict({"a/b": np.int64, "a": {"b": np.int64}})])
def test_a_spec_that_tfds_cannot_store(features):
    with pytest.raises(BuildError):
        Encoder(features)


def test_encode_pairs_keeps_every_key_and_places_each_fault():
    keys = [object(), "b", 3, (4,), b"e"]
    examples = [{"n": 1}, {"n": 300}, {}, {"n": 2}, {"n": -1}]
    encoded = Encoder(F.FeaturesDict({"n": np.uint8})).encode_pairs(zip(keys, examples, strict=True), 1 << 20)
    assert encoded.keys == keys
    assert [(position, bad.field) for position, bad in encoded.bad.items()] == [(1, "n"), (2, ""), (4, "n")]
    assert [content(record)["n"][1] for record in encoded.records] == [[1], [2]]


@pytest.mark.parametrize("text", ["x" * 10_000, b"x" * 10_000], ids=["str", "bytes"])
def test_encode_pairs_stops_at_max_bytes_and_pulls_no_further(text):
    encoder = Encoder(F.FeaturesDict({"text": F.Text()}))
    pairs = enumerate(itertools.repeat({"text": text}))
    assert encoder.encode_pairs(pairs, 45_000).keys == [0, 1, 2, 3, 4]
    assert next(pairs)[0] == 5
    assert encoder.encode_pairs(iter([]), 45_000) is None


def test_an_error_of_the_iterator_passes_through():
    def pairs():
        yield 0, {"n": 1}
        raise ValueError("file 15")

    with pytest.raises(ValueError, match="file 15"):
        Encoder(F.FeaturesDict({"n": np.int64})).encode_pairs(pairs(), 1 << 20)


def test_tensorflow_stays_unimported():
    script = """
import sys
from shardwriter.codec.encoder import Encoder
assert "tensorflow_datasets" not in sys.modules
import numpy as np
from tensorflow_datasets.core import features as F
spec = {"png": F.Image(), "jpeg": F.Image(encoding_format="jpeg"), "rows": F.Sequence(F.Sequence(np.str_))}
encoder, image = Encoder(F.FeaturesDict(spec)), np.ones((4, 4, 3), np.uint8)
examples = [{"png": image, "jpeg": image, "rows": [[word], []]} for word in ("a", np.str_("b"), 1)]
assert list(encoder.encode_pairs(enumerate(examples), 1 << 20).bad) == [2]
assert "tensorflow" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
