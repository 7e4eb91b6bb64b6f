"""Parity with TFDS on generated specs and values, sound and unsound, and on the catalog's specs."""

import collections
import decimal
import enum
import io
import random
import types

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from benchmarks.catalog_encoding import catalog_names, check_catalog, check_parity, generated

F = tfds.features
pytestmark = pytest.mark.filterwarnings("ignore")

NUMBER_TYPES = [np.bool_, np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
NUMBER_TYPES += [np.float16, np.float32, np.float64]
Level = enum.IntEnum("Level", ["LOW", "HIGH"])
ODD_VALUES = [
    *(None, True, 0, 1, -1, -2, 300, 2**31, 2**63, -(2**63) - 1, 2**64, 10**400, Level.HIGH, decimal.Decimal("1.5")),
    *(0.1, -0.0, 1.9, 1e300, float("nan"), float("inf"), 1j),
    *("", "1", "cat", "true", "\ud800", b"", b"1", b"dog", b"\xff\0", bytearray(b"a"), np.str_("cat"), np.bytes_(b"a")),
    *(" 12\n", "-1_0", "0x1", "1.0", "1e3", "٣", "1\0", "nan", "-inf", "1e39", "1.00000005960464477539062500001"),
    *(
        3.0,
        -1.0,
        256.0,
        2.0**53,
        2**24 + 1,
        2**53 + 2**29 + 1,
        np.int64(2**53 + 2**29 + 1),
        np.str_("é\0"),
        np.str_("1"),
    ),
    *([1, "2", 3.0, True], ["1.5", "2"], (b"a", "b\0"), [np.str_("a\0")], collections.OrderedDict(a=[1])),
    *(np.int8(1), np.int64(-5), np.uint64(2**63), np.float32(0.5), np.float64(0.1), np.bool_(True)),
    *([], [[]], [1], [1, 2], [1.5, 2], (1, 2), [[1, 2], [3]], ["a", "b"], ["a", 1], [None, None], range(2), {1}),
    *({}, {"a": 1}, {"a": []}, {"a": [1], "b": [1, 2]}, object(), tf.constant(1)),
    *(np.array(1), np.array("cat"), np.array([1]), np.array([1, 2]), np.array([0.5, 1.5]), np.array(["a", "b"])),
    *(np.array([1, "a"], object), np.zeros((0, 2), np.int32), np.zeros((2, 2, 1), np.uint8), np.zeros(4)),
    *(np.ma.masked_array([1, 2], [0, 1]), np.ma.masked_array([1.0, 2.0], [0, 1]), np.array([1, 2], ">i8")),
    *(F.BBox(0.5, 0.5, 0.1, 0.1), F.BBox(0, 0, 1, 1), F.BBox(0.0, 0.0, 2.0, 2.0), (0.0, 0.0, 1.0, 1.0)),
    *(Image.new("RGB", (3, 2), "red"), Image.new("P", (2, 2)), Image.new("LA", (2, 3)), Image.new("I;16", (2, 2))),
]


class Polar(F.FeatureConnector):
    """A user's feature that stores two tensors."""

    def get_tensor_info(self):
        return F.TensorInfo((), np.float32)

    def get_serialized_info(self):
        return {"size": F.TensorInfo((), np.float32), "sign": F.TensorInfo((None,), np.int8)}

    def encode_example(self, number):
        return {"size": abs(number), "sign": [-1] if number < 0 else [1]}


class Reversed(F.Sequence):
    def encode_example(self, elements):
        return super().encode_example(elements[::-1])


def tensor(shape, dtype, encoding, optional):
    optional = optional and None not in shape
    return F.Tensor(shape=shape, dtype=dtype, encoding="none" if dtype is np.str_ else encoding, optional=optional)


dtypes = st.sampled_from([*NUMBER_TYPES, np.str_])
shapes = st.sampled_from([(), (2,), (None,), (0,), (2, 3), (None, 2), (None, None), (40,), (70, 70)])
sides = st.sampled_from([None, 2, 9])
leaves = st.one_of(
    st.builds(tensor, shapes, dtypes, st.sampled_from(["none", "none", "bytes", "zlib"]), st.booleans()),
    st.builds(F.Scalar, dtypes, optional=st.booleans()),
    st.builds(F.Text, optional=st.booleans()),
    st.builds(F.Image, shape=st.tuples(sides, sides, st.integers(1, 4)), dtype=st.sampled_from([np.uint8, np.uint16])),
    st.builds(
        F.Audio, shape=st.sampled_from([(None,), (None, 2), (2,)]), dtype=st.sampled_from([np.int16, np.float32])
    ),
    st.sampled_from(
        [
            lambda: F.ClassLabel(names=["cat", "dog", "1"]),
            lambda: F.ClassLabel(num_classes=400),
            lambda: F.Text(encoder=tfds.deprecated.text.ByteTextEncoder()),
            lambda: F.Image(encoding_format="jpeg"),
            lambda: F.Image(shape=(9, 9, 1), encoding_format="jpeg"),
            lambda: F.Image(shape=(None, None, 1), dtype=np.float32),
            lambda: F.LabeledImage(labels=3),
            lambda: F.Video(shape=(None, 4, 4, 3)),
            lambda: F.Audio(file_format="flac", dtype=np.int16, lazy_decode=True),
            F.BBoxFeature,
            lambda: F.BBoxFeature(bbox_format="XYXY"),
            lambda: F.Translation(["de", "en"]),
            lambda: F.TranslationVariableLanguages(["de", "en", "fr"]),
            lambda: F.Tensor(shape=(2,), dtype=np.complex64, encoding="bytes"),
            Polar,
        ]
    ).map(lambda make: make()),
)


def dicts_of(members):
    return st.dictionaries(st.sampled_from(["a", "b", "c/d", "é"]), members, min_size=1, max_size=2).map(F.FeaturesDict)


def holders_of(inner):
    sequences = st.builds(F.Sequence, inner, st.sampled_from([None, None, 2]))
    return st.one_of(dicts_of(inner), sequences, st.builds(F.Dataset, inner), st.builds(Reversed, inner))


members = st.recursive(leaves, holders_of, max_leaves=3)
specs = st.one_of(dicts_of(members), dicts_of(members).map(F.Sequence))


def other_form(feature, value, rng):
    """The same value as a builder might also give it."""
    choice = rng.integers(3)
    if isinstance(value, dict):
        return [collections.OrderedDict(reversed(value.items())), types.MappingProxyType(value), value][choice]
    if isinstance(value, list) and isinstance(feature, F.Sequence):
        if value and all(type(element) is dict and element.keys() == value[0].keys() for element in value):
            return {name: [element[name] for element in value] for name in value[0]}
        if choice == 0 and all(type(element) in (int, float, bool, str) for element in value):
            return np.array(value)
        return tuple(value) if choice == 1 else iter(value)
    if isinstance(value, np.ndarray):
        if isinstance(feature, F.Image) and choice == 0:
            return io.BytesIO(b"stored as it is")
        return np.repeat(value, 2, axis=0)[::2] if value.ndim else value[()]
    return value.encode() if isinstance(value, str) else value


def examples_of(features, seed, odd_share):
    rng = np.random.default_rng(seed)

    def vary(feature, value):
        luck = rng.random()
        if luck < odd_share:
            odd = ODD_VALUES[rng.integers(len(ODD_VALUES))]
            # For bytes, TFDS would start ffmpeg only to refuse them.
            return value if isinstance(feature, F.Video) and isinstance(odd, str | bytes) else odd
        return other_form(feature, value, rng) if luck > 0.75 else value

    return [generated(features, rng, vary) for _ in range(5)]


@settings(max_examples=300)
@given(specs, st.integers(0, 2**32), st.sampled_from([0, 0.15]))
def test_generated_spec(features, seed, odd_share):
    check_parity(features, lambda: examples_of(features, seed, odd_share))


@pytest.mark.parametrize("wrap", [lambda leaf: leaf, F.Sequence], ids=["bare", "in a sequence"])
@pytest.mark.parametrize(
    "leaf",
    [
        *(F.Scalar(dtype) for dtype in (np.bool_, np.uint8, np.int64, np.uint64, np.float16, np.float32, np.float64)),
        *(F.Tensor(shape=(None,), dtype=dtype) for dtype in (np.int64, np.float64, np.str_)),
        F.Scalar(np.float32, optional=True),
        F.Tensor(shape=(2,), dtype=np.int64, encoding="zlib", optional=True),
        F.Text(),
        F.ClassLabel(names=["cat", "dog"]),
        F.ClassLabel(num_classes=3),
        F.BBoxFeature(),
        F.Image(shape=(None, None, 1)),
        F.Audio(),
        F.Sequence(np.int64),
        F.Dataset({"a": np.int64}),
        F.TranslationVariableLanguages(),
    ],
    ids=lambda leaf: type(leaf).__name__,
)
def test_every_odd_value(leaf, wrap):
    features = F.FeaturesDict({"x": wrap(leaf)})
    examples = [{"x": [value] if wrap is F.Sequence else value} for value in ODD_VALUES]
    assert check_parity(features, lambda: examples) < len(examples)


def test_sample_of_the_catalog():
    outcomes = check_catalog(["coco", "librispeech", "squad", *random.Random(0).sample(catalog_names(), 25)])
    assert "DIFFERENT" not in outcomes
    assert len(outcomes["same records"]) >= 15
