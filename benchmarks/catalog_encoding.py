"""Checks the encoder against TFDS's own, with generated values, on every catalog builder whose info loads offline.

python benchmarks/catalog_encoding.py [NAME...]
"""

import os
from unittest import mock

from shardwriter import native

os.environ["NO_GCE_CHECK"] = "true"
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"

import collections
import contextlib
import io
import logging
import sys
import tempfile
import zlib

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds
from PIL import Image

from shardwriter.codec.encoder import Encoder
from shardwriter.codec.faults import EncodeError
from shardwriter.codec.handoff import Batcher

F = tfds.features
EXAMPLES_PER_BUILDER = 3
NOISY_SIDE = 128  # The rest of an image is black: the catalog's largest, as noise, takes minutes to compress.
WORDS = ["", "a", "two words", "naïve 日本語", "nul\0", "x" * 200]


def generated(feature, rng, vary=lambda feature, value: value):
    """A value for the feature. `vary` sees every value at every depth, and may put another in its place."""

    def inner(feature):
        return generated(feature, rng, vary)

    def pick(choices):
        return choices[rng.integers(len(choices))]

    def sized(shape):
        return tuple(int(rng.integers(1, 4)) if size is None else size for size in shape)

    if isinstance(feature, F.FeaturesDict):
        value = {name: inner(member) for name, member in feature.items()}
    elif isinstance(feature, F.TranslationVariableLanguages):
        languages = feature.languages or ["de", "en"]
        value = {pick(languages): pick([pick(WORDS), WORDS[:3]]) for _ in range(2)}
    elif isinstance(feature, F.Sequence):
        length = rng.integers(4) if feature._length is None else feature._length
        value = [inner(feature.feature) for _ in range(length)]
    elif isinstance(feature, F.Image):
        value = np.zeros(sized((*feature.shape[:-1], feature.shape[-1] or 3)), feature.np_dtype)
        corner = value[-NOISY_SIDE:, -NOISY_SIDE:]
        corner[...] = random_array(corner.shape, feature.np_dtype, rng)
    elif isinstance(feature, F.ClassLabel):
        number = int(rng.integers(feature.num_classes or 1))
        value = pick([number, feature.int2str(number)]) if feature.num_classes else number
    elif isinstance(feature, F.BBoxFeature):
        value = F.BBox(*sorted(rng.random(4).tolist()))
    elif isinstance(feature, F.Text):
        value = pick(WORDS)
    elif isinstance(feature, F.Audio) and feature._lazy_decode:
        value = io.BytesIO(rng.bytes(20))
    else:
        # Open dimensions are mostly 2, as the tensors of one sequence must agree.
        shape = sized(feature.shape) if rng.random() < 0.05 else tuple(2 if n is None else n for n in feature.shape)
        array = random_array(shape, feature.np_dtype, rng)
        value = array if rng.random() < 0.5 or array.size > 1000 else array.tolist()
    return vary(feature, value)


def random_array(shape, dtype, rng):
    dtype = np.dtype(dtype)
    if dtype.kind == "O":
        return np.array(np.array(WORDS, object)[rng.integers(len(WORDS), size=shape)], object)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        wide = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        return np.array(wide >> dtype.type(rng.integers(limits.bits)), dtype)
    return np.array(rng.random(shape) < 0.5 if dtype.kind == "b" else rng.normal(0, 100, shape), dtype)


def content(record):
    """What a record holds, in a form that compares equal where TFDS would read back the same values."""
    if record is None:
        return None
    fields = {}
    for name, stored in tf.train.Example.FromString(record).features.feature.items():
        kind = stored.WhichOneof("kind")
        values = list(getattr(stored, kind).value)
        fields[name] = kind, [pixels_or_bytes(v) if kind == "bytes_list" else v if v == v else "nan" for v in values]
    return fields


def pixels_or_bytes(data):
    with contextlib.suppress(tf.errors.InvalidArgumentError):
        if data.startswith(b"\x89PNG"):
            # The header gives size, depth and colour type.
            return data[:26], tf.io.decode_png(data, dtype=tf.uint16).numpy().tobytes()
        if data.startswith(b"\xff\xd8\xff"):
            return Image.open(io.BytesIO(data)).size, tf.io.decode_jpeg(data).numpy().tobytes()
    return data


def stock_record(features, example):
    """None if TFDS refuses the example."""
    try:
        return features.serialize_example(example)
    except Exception:
        return None


def our_records(features, make_examples):
    """A list for each of the three entry points, with None for a bad example."""
    encoder = Encoder(features)

    def alone(example):
        with contextlib.suppress(EncodeError):
            return encoder.encode(example)

    def in_order(batches):
        found = []
        for batch in batches:
            records = iter(batch.records)
            found += [None if position in batch.bad else next(records) for position in range(len(batch.keys))]
        return found

    pairs, handed, batcher = enumerate(make_examples()), enumerate(make_examples()), Batcher(features)
    return [
        [alone(example) for example in make_examples()],
        in_order(iter(lambda: encoder.encode_pairs(pairs, 1 << 20), None)),
        in_order(encoder.encode_batch(batch.payload) for batch in iter(lambda: batcher.take(handed), None)),
    ]


def is_out_of_range(features, example):
    """TFDS stores some integers that their dtype can't hold, wrapped around. We refuse those."""
    try:
        Encoder(features).encode(example)
    except EncodeError as error:
        return "out of range for" in str(error)


def check_parity(features, make_examples):
    """Asserts that we store and refuse what TFDS does, and returns how many examples it stored.

    `make_examples` is called for each pass, as encoding uses up files and generators.
    """
    stock = [content(stock_record(features, example)) for example in make_examples()]
    alone, paired, handed = our_records(features, make_examples)
    for ours, theirs, example in zip(alone, stock, make_examples(), strict=True):
        if ours is None and theirs is not None and is_out_of_range(features, example):
            continue
        assert content(ours) == theirs, f"{example!r:.600}: ours {content(ours)!r:.600}, TFDS's {theirs!r:.600}"
    assert alone == paired == handed, "The entry points disagree."
    with mock.patch.object(native, "is_available", False):
        by_python = our_records(features, make_examples)[1]
    for ours, plain in zip(alone, by_python, strict=True):
        assert content(ours) == content(plain) and (ours == plain or b"PNG" in ours), "The core and Python disagree."
    return len(stock) - stock.count(None)


@contextlib.contextmanager
def offline():
    """Some builders fetch their features. Makes that fail before anything is sent, in Python and in TensorFlow."""
    active = True

    def refuse_sockets(event, arguments):
        if active and event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname"):
            raise RuntimeError("needs the network")

    def local_only(function):
        def guarded(*arguments, **options):
            if any("://" in str(argument) for argument in (*arguments, *options.values())):
                raise RuntimeError("needs the network")
            return function(*arguments, **options)

        return guarded

    sys.addaudithook(refuse_sockets)
    names = ["GFile", "copy", "exists", "glob", "isdir", "listdir", "makedirs", "stat", "walk"]
    originals = {name: getattr(tf.io.gfile, name) for name in names}
    try:
        for name, function in originals.items():
            setattr(tf.io.gfile, name, local_only(function))
        yield
    finally:
        active = False
        for name, function in originals.items():
            setattr(tf.io.gfile, name, function)


def give_labels_classes(feature):
    """Stands in for the builders that name their classes only once they have read their data."""
    if isinstance(feature, F.FeaturesDict):
        for member in feature.values():
            give_labels_classes(member)
    elif isinstance(feature, F.Sequence):
        give_labels_classes(feature.feature)
    elif isinstance(feature, F.ClassLabel) and feature.num_classes is None:
        feature.names = ["one", "two"]


def check_builder(name, data_dir):
    """Returns the outcome in a few words."""
    try:
        features = tfds.builder_cls(name)(data_dir=data_dir).info.features
    except Exception as error:
        return f"info doesn't load offline ({type(error).__name__})"
    if features is None:
        return "declares no features"
    give_labels_classes(features)

    def make_examples():
        rng = np.random.default_rng(zlib.crc32(name.encode()))
        return (generated(features, rng) for _ in range(EXAMPLES_PER_BUILDER))

    try:
        return "same records" if check_parity(features, make_examples) else "both refuse every generated example"
    except AssertionError as error:
        print(f"{name}: {error}", file=sys.stderr)
        return "DIFFERENT"


def check_catalog(names):
    """The builders' names by outcome."""
    outcomes = collections.defaultdict(list)
    with offline(), tempfile.TemporaryDirectory() as data_dir:
        for name in names:
            outcome = check_builder(name, data_dir)
            print(f"{name}: {outcome}", flush=True)
            outcomes[outcome].append(name)
    return dict(outcomes)


def catalog_names():
    with offline():
        return sorted(set(tfds.list_builders(with_community_datasets=False)))


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as tempfile.tempdir:  # TFDS leaves a folder behind for every builder.
        outcomes = check_catalog(sys.argv[1:] or catalog_names())
    for outcome, names in sorted(outcomes.items(), key=lambda item: -len(item[1])):
        print(f"{len(names):5} {outcome}: {', '.join(names[:8])}{', ...' if len(names) > 8 else ''}")
    sys.exit("DIFFERENT" in outcomes)
