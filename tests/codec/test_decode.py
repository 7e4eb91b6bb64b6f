"""Every kind of feature, written by stock TFDS and read by both TFDS and us."""

import io
import json
import wave
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from PIL import Image
from tensorflow_datasets import features as f

from shardwriter.codec.decode.example import compile_decoder
from shardwriter.codec.decode.media import decode_image
from shardwriter.codec.schema import parse_features, select
from shardwriter.errors import UsageError
from shardwriter.read.dataset import open_dataset
from shardwriter.read.examples import ExampleReader
from tests.read.judge import assert_batch_of, assert_same, plain, stock_examples
from tests.versions import HAS_OPTIONAL, IS_RECENT

random = np.random.default_rng(0)


def noise(*shape, dtype=np.uint8):
    if np.issubdtype(dtype, np.floating):
        return random.normal(size=shape).astype(dtype)
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def wav(frames, channels):
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((channels, 2, 8000, 0, "NONE", ""))
        sound.writeframes(noise(frames, channels, dtype=np.int16).tobytes())
    return io.BytesIO(file.getvalue())


def tensor(shape, dtype, **options):
    return f.Tensor(shape=shape, dtype=dtype, **options)


NUMBERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
NUMBERS += [np.float16, np.float32, np.float64]
STEP = {"seen": {"image": f.Image(shape=(4, 4, 3))}, "reward": np.float32, "words": f.Sequence(f.Text())}
# Each feature with its value in example n. Example 0 has the empty sequences.
KINDS = {
    **{f"one_{t.__name__}": (t, lambda n, t=t: noise(1, dtype=t)[0]) for t in NUMBERS},
    **{f"some_{t.__name__}": (tensor((None, 2), t), lambda n, t=t: noise(n, 2, dtype=t)) for t in NUMBERS},
    "largest": (np.uint64, lambda n: np.uint64(2**64 - 1)),
    "flag": (np.bool_, lambda n: n % 2 == 0),
    "flags": (tensor((2,), np.bool_), lambda n: [True, False]),
    "scalar": (f.Scalar(np.int32), lambda n: -n),
    **{
        f"absent_{name}": (f.Scalar(dtype, optional=True), lambda n: n or None)
        for name, dtype in {"int": np.int32, "float": np.float32}.items()
        if HAS_OPTIONAL
    },
    "text": (f.Text(), lambda n: "é\0" * n),
    "texts": (tensor((None,), np.str_), lambda n: np.array(["a", "bc", ""][:n], object)),
    "label": (f.ClassLabel(names=["cat", "dog"]), lambda n: n % 3 - 1),
    "image/kind": (f.ClassLabel(names=["up"]), lambda n: 0),
    "exact": (tensor((), np.float64, encoding="bytes"), lambda n: 0.1),
    "zipped": (tensor((None, 3), np.int16, encoding="zlib"), lambda n: noise(n + 1, 3, dtype=np.int16)),
    "open_sizes": (tensor((None, None), np.uint64, encoding="bytes"), lambda n: noise(n, 2, dtype=np.uint64)),
    "packed_rows": (f.Sequence(tensor((2,), np.int32, encoding="zlib")), lambda n: noise(n, 2, dtype=np.int32)),
    "shaped_rows": (f.Sequence(tensor((None, None), np.uint8, encoding="zlib")), lambda n: noise(n + 1, 2, 3)),
    "image": (f.Image(), lambda n: noise(3 + n, 5, 3)),
    "grey": (f.Image(shape=(3, 5, 1)), lambda n: noise(3, 5, 1)),
    "deep": (f.Image(shape=(3, 5, 3), dtype=np.uint16), lambda n: noise(3, 5, 3, dtype=np.uint16)),
    "depth": (f.Image(shape=(None, None, 1), dtype=np.float32), lambda n: noise(3, 5, 1, dtype=np.float32)),
    "mask": (f.LabeledImage(labels=["sky", "sea"]), lambda n: noise(3, 5, 1) % 2),
    "images": (f.Sequence(f.Image()), lambda n: list(noise(n, 3, 5, 3))),
    "video": (f.Video(shape=(None, 4, 4, 3)), lambda n: list(noise(n + 1, 4, 4, 3))),
    "audio": (f.Audio(file_format="wav"), lambda n: wav(9, 1)),
    "stereo_file": (f.Audio(file_format="wav", shape=(None, 2), lazy_decode=True), lambda n: wav(9, 2)),
    "objects": (
        f.Sequence({"box": f.BBoxFeature(), "label": f.ClassLabel(names=["a", "b"])}),
        lambda n: [{"box": f.BBox(0.1, 0.2, 0.3, 0.4), "label": "b"}] * n,
    ),
    "pair": (f.Sequence(np.int64, length=2), lambda n: [n, 1]),
    "ragged": (f.Sequence(f.Sequence(tensor((2,), np.int32))), lambda n: [[[1, n]] * row for row in range(n)]),
    "deeper": (f.Sequence(f.Sequence(f.Sequence(f.Text()))), lambda n: [[["a"] * n, []], []][:n]),
    "ragged_images": (f.Sequence(f.Sequence(f.Image(shape=(2, 2, 1)))), lambda n: [list(noise(n, 2, 2, 1)), []]),
    "translation": (f.Translation(["en", "de"]), lambda n: {"en": "cat", "de": "Katze"}),
    "translations": (f.TranslationVariableLanguages(["en", "fr"]), lambda n: {"en": "a", "fr": ["un", "une"]}),
    "steps": (
        f.Dataset(STEP),
        lambda n: [{"seen": {"image": noise(4, 4, 3)}, "reward": t, "words": ["go"] * t} for t in range(n)],
    ),
    "nested_steps": (f.Dataset({"inner": f.Dataset(np.int64)}), lambda n: [{"inner": range(t)} for t in range(n)]),
}

if not IS_RECENT:  # Stock refuses a uint64 from 2^63 on.
    KINDS = {name: kind for name, kind in KINDS.items() if "uint64" not in repr(kind[0])}


class EveryKind(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")
    code_path = tfds.core.Path(__file__)  # An older TFDS fails to find it in a namespace package.

    def _info(self):
        features = f.FeaturesDict({name: feature for name, (feature, _) in KINDS.items()})
        return tfds.core.DatasetInfo(builder=self, features=features)

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples()}

    def _generate_examples(self):
        for n in range(4):
            yield n, {name: make(n) for name, (_, make) in KINDS.items()}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    builder = EveryKind(data_dir=tmp_path_factory.mktemp("kinds"))
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    return builder.data_dir


def decoder_of(features, **options):
    return compile_decoder(parse_features(features.to_json(), lambda name: None), **options)


def test_every_kind_reads_as_tfds_reads_it(folder):
    assert_same(list(open_dataset(folder)), stock_examples(folder))


@pytest.mark.parametrize("decode", [True, False])
def test_every_kind_reads_by_column_as_it_does_by_row(folder, decode):
    dataset = open_dataset(folder, decode=decode)
    with mock.patch.object(ExampleReader, "example", side_effect=AssertionError("fell back to rows")):
        batches = {numbers: dataset.batch(numbers) for numbers in [(0, 1, 2, 3), (3, 3), (0,), (2, 1)]}
    for numbers, batch in batches.items():
        assert_batch_of(batch, dataset[numbers])


def test_undecoded_values_are_those_of_skip_decoding(folder):
    fields = ["image", "images", "video", "zipped", "open_sizes", "stereo_file", "text", "some_int8"]
    fields = [name for name in fields if name in KINDS]
    theirs = stock_examples(folder, decoders={name: tfds.decode.SkipDecoding() for name in fields})
    ours = open_dataset(folder, fields=fields, decode=False)
    assert_same(list(ours), [{name: example[name] for name in fields} for example in theirs])


def test_label_names_are_found_at_any_depth(folder):
    expected = {"label": ["cat", "dog"], "image/kind": ["up"], "mask": ["sky", "sea"], "objects/label": ["a", "b"]}
    assert open_dataset(folder).label_names == expected


def test_fields_choose_leaves_and_whole_branches(folder):
    example = max(open_dataset(folder, fields=["objects/label", "steps/seen"]), key=lambda each: len(each["steps"]))
    assert (set(example), set(example["objects"]), set(example["steps"][0])) == (
        {"objects", "steps"},
        {"label"},
        {"seen"},
    )
    with pytest.raises(UsageError, match=r"no field 'object'.*objects/box"):
        open_dataset(folder, fields=["object"])


def test_the_earliest_form_of_the_features_file_is_read():
    core = "tensorflow_datasets.core.features"
    image = {"shape": [None, None, 1], "dtype": "uint8", "encoding_format": "png"}
    row = {"type": f"{core}.feature.Tensor", "content": {"shape": [2], "dtype": "float32"}}
    content = {
        "image": {"type": f"{core}.image_feature.Image", "content": image},
        "rows": {"type": f"{core}.sequence_feature.Sequence", "content": {"feature": row, "length": None}},
    }
    old = {"type": f"{core}.features_dict.FeaturesDict", "content": content}
    decode = compile_decoder(parse_features(json.loads(json.dumps(old)), lambda name: None))
    features = f.FeatureConnector.from_json(old)
    record = features.serialize_example({"image": noise(2, 3, 1), "rows": noise(3, 2, dtype=np.float32)})
    assert_same(decode(record), plain(features.deserialize_example(record)))


def test_images_of_different_sizes_come_as_a_list():
    features, images = f.FeaturesDict({"images": f.Sequence(f.Image())}), [noise(2, 3, 3), noise(4, 1, 3)]
    assert_same(decoder_of(features)(features.serialize_example({"images": images})), {"images": images})


def test_a_sequence_stored_without_its_sizes_is_refused_and_the_rest_can_be_read():
    features = f.FeaturesDict({"rows": f.Sequence(tensor((None,), np.int64)), "id": np.int64})
    record, spec = (
        features.serialize_example({"rows": [[1, 2], [3, 4]], "id": 7}),
        parse_features(features.to_json(), str),
    )
    with pytest.raises(UsageError, match="rows is a sequence of tensors of open size"):
        compile_decoder(spec)
    assert compile_decoder(select(spec, ["id"]))(record) == {"id": 7}
    assert compile_decoder(spec, decode=False)(record)["rows"].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("declared", "complaint"),
    [
        ({"b": np.int64}, "b is absent"),
        ({"a": tensor((None,), np.float32)}, "stored as int64_list"),
        ({"a": np.int64}, "has 3 values"),
        ({"a": tensor((None, 2), np.int64)}, "has 3 values"),
        ({"image": f.Image(shape=(9, 9, 3))}, "its shape is"),
    ],
)
def test_a_record_that_belies_its_features_is_never_misread(declared, complaint):
    stored = f.FeaturesDict({"a": tensor((3,), np.int64), "image": f.Image()})
    with pytest.raises(ValueError, match=complaint):
        decoder_of(f.FeaturesDict(declared))(stored.serialize_example({"a": [1, 2, 3], "image": noise(2, 2, 3)}))


def saved(mode, file_format, **options):
    Image.fromarray(noise(3, 3, 4)).resize((24, 16)).convert(mode).save(file := io.BytesIO(), file_format, **options)
    return file.getvalue()


PNGS = {mode: saved(mode, "PNG") for mode in ("1", "L", "LA", "P", "RGB", "RGBA")}
PNGS |= {f"16x{n}": tf.io.encode_png(noise(4, 5, n, dtype=np.uint16)).numpy() for n in (1, 2, 3, 4)}


@pytest.mark.parametrize("name", PNGS)
def test_a_png_is_converted_as_tensorflow_converts_it(name):
    for dtype in (np.uint8, np.uint16):
        for channels in (
            (None, 1, 3) if name == "1" else (None, 1, 3, 4)
        ):  # TensorFlow gives one-bit PNGs an alpha of 1.
            ours = decode_image(PNGS[name], np.dtype(dtype), (None, None, channels))
            theirs = tf.io.decode_image(PNGS[name], channels, dtype).numpy()
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            to_grey = channels == 1 and name in ("P", "RGB", "RGBA", "16x3", "16x4")
            assert np.abs(ours.astype(int) - theirs).max() <= to_grey * np.iinfo(dtype).max // 255, (dtype, channels)


@pytest.mark.parametrize(("mode", "channels"), [("RGB", 3), ("RGB", 1), ("L", 3), ("L", 1), ("CMYK", 3)])
def test_a_jpeg_equals_tensorflows_accurate_decoding(mode, channels):
    content = saved(mode, "JPEG")
    ours = decode_image(content, np.dtype(np.uint8), (None, None, channels))
    accurate = tf.io.decode_jpeg(content, channels, dct_method="INTEGER_ACCURATE").numpy()
    assert ours.shape == accurate.shape
    assert np.abs(ours.astype(int) - accurate).max() <= (mode == "CMYK")


def test_a_jpeg_cut_short_is_refused():
    with pytest.raises(OSError, match="truncated"):
        decode_image(saved("RGB", "JPEG", quality=100)[:-60], np.dtype(np.uint8), (None, None, 3))
