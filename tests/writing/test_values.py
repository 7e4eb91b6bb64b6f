"""What `write` infers, and that TensorFlow reads back the very values."""

import enum
import io
from pathlib import Path

import numpy as np
import pytest
import soundfile
import tensorflow_datasets as tfds
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from shardwriter import BuildError
from shardwriter.writing.values import kinds
from shardwriter.writing.values.observe import Observer

rng = np.random.default_rng(0)


def photo(height=48, width=64):
    coarse = Image.fromarray(rng.integers(0, 256, (3, 4, 3), dtype=np.uint8))
    return np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))


def test_numbers_text_and_bytes_are_exact(written):
    class Colour(str, enum.Enum):
        RED = "red"

    example = {"int": 2**63 - 1, "float": 0.1, "bool": True, "text": "é", "bytes": b"\xff\0", "half": np.float16(0.1)}
    example |= {"uint": np.uint64(2**64 - 1), "complex": 1 + 0.1j, "single": np.float32(0.1)}
    others = {"huge": 2**70, "path": Path("a/b.txt"), "colour": Colour.RED, "nested": {0: 1, 1: {"a": (1, 2)}}}
    (row,) = written([example | others]).rows
    assert {name: row[name] for name in example} == example
    assert (row["half"].dtype, row["single"].dtype, row["float"].dtype) == (np.float16, np.float32, np.float64)
    assert (row["huge"], row["path"], row["colour"]) == (str(2**70), "a/b.txt", "red")
    assert (row["nested"]["0"], row["nested"]["1"]["a"].tolist()) == (1, [1, 2])


def test_arrays_keep_dtype_and_values_at_any_size(written):
    dtypes = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", ">f8"]
    shapes = {1: [(3,), (0,), (5,)], 3: [(2, 3, 4), (1, 1, 7), (4, 2, 1)]}
    examples = [
        {f"{dtype}_{rank}": (rng.random(shapes[rank][n]) * 100).astype(dtype) for dtype in dtypes for rank in shapes}
        for n in range(3)
    ]
    for row, example in zip(written(examples).rows, examples, strict=True):
        for name, array in example.items():
            assert np.asarray(row[name]).dtype == array.dtype.newbyteorder("="), name
            np.testing.assert_array_equal(row[name], array, name)


def test_torch_tensors(written):
    torch = pytest.importorskip("torch")
    grad = torch.rand(2, 3, requires_grad=True)
    example = {"grad": grad.T, "scalar": torch.tensor(3), "brain": torch.tensor([0.1, 3e38], dtype=torch.bfloat16)}
    (row,) = written([example]).rows
    np.testing.assert_array_equal(row["grad"], grad.detach().numpy().T)
    assert (row["scalar"], row["brain"].dtype.name) == (3, "bfloat16")
    assert row["brain"].astype(np.float32).tolist() == example["brain"].float().tolist()


def test_an_empty_array_takes_the_type_of_the_others(written):
    rows = written([{"boxes": np.array([])}, {"boxes": np.ones((2, 4), np.int32)}, {"boxes": []}]).rows
    assert [(row["boxes"].dtype, row["boxes"].size) for row in rows] == [(np.int32, 0), (np.int32, 8), (np.int32, 0)]


def test_lists_of_arrays_and_dicts(written):
    examples = [
        {"steps": [{"act": np.full(2, 0.1), "n": 1}] * 2, "odd": [np.ones(1), np.ones(2)], "grids": [np.eye(2)]},
        {"steps": [], "odd": [], "grids": []},
    ]
    first, second = written(examples).rows
    assert (first["steps"]["act"].tolist(), first["steps"]["n"].tolist()) == ([[0.1, 0.1]] * 2, [1, 1])
    assert [row.tolist() for row in first["odd"]] == [[1], [1, 1]]
    np.testing.assert_array_equal(first["grids"], [np.eye(2)])
    assert [len(each) for each in (second["steps"]["act"], second["odd"], second["grids"])] == [0, 0, 0]


def test_a_missing_value_differs_from_zero(written):
    full = {"n": 0, "text": "", "image": Image.new("RGB", (2, 2)), "array": np.zeros((1, 1)), "dict": {"a": 0}}
    rows = written([full, dict.fromkeys(full), {}]).rows
    assert [[row[f"{name}_present"] for name in full] for row in rows] == [[True] * 5, [False] * 5, [False] * 5]


def test_an_unmodified_jpeg_keeps_its_bytes(write, tmp_path):
    path = tmp_path / "a.JPG"
    Image.fromarray(photo()).save(path, "JPEG")

    def pictures():
        unread, loaded, drawn, shrunk = (Image.open(path) for _ in range(4))
        loaded.load()
        ImageDraw.Draw(drawn).point((0, 0), "white")
        shrunk.thumbnail((8, 8))
        with Image.open(path) as closed:
            closed.load()
        return [unread, Image.open(io.BytesIO(path.read_bytes())), loaded, closed, path, path, drawn, shrunk]

    result = write(lambda number: {"image": pictures()[number]}, range(8))
    drawn, shrunk = pictures()[6:]
    assert result.stored("image")[:6] == [[path.read_bytes()]] * 6
    np.testing.assert_array_equal(result.rows[6]["image"], drawn)
    np.testing.assert_array_equal(result.rows[7]["image"], shrunk)


def test_images_of_any_mode_keep_their_pixels(written):
    colour, depth = Image.fromarray(photo()), rng.integers(0, 2**16, (4, 5), dtype=np.uint16)
    clear = colour.convert("RGBA")
    clear.putalpha(7)
    examples = [
        {"grey": colour.convert("L"), "mixed": colour.convert("L"), "depth": Image.fromarray(depth)},
        {"grey": colour.convert("1"), "mixed": clear, "depth": Image.fromarray(depth)},
    ]
    for row, example in zip(written(examples).rows, examples, strict=True):
        np.testing.assert_array_equal(row["grey"][..., 0], example["grey"].convert("L"))
        np.testing.assert_array_equal(row["mixed"], example["mixed"].convert("RGBA"))
        np.testing.assert_array_equal(row["depth"][..., 0], depth)


def test_a_list_of_images_that_differ_in_size_stays_readable(written):
    pictures = [Image.fromarray(photo(4, 4)), Image.fromarray(photo(6, 8))]
    (row,) = written([{"pages": pictures}]).rows
    assert [Image.open(io.BytesIO(file)).tobytes() for file in row["pages"]] == [it.tobytes() for it in pictures]


def test_frames_are_exact_unless_jpeg_is_asked_for(written):
    clip = np.stack([photo(96, 128) for _ in range(3)])
    examples = [{"clip": clip, "views": {0: clip[0], 1: Image.fromarray(clip[1])}, "mask": clip[0, :, :, 0]}] * 2
    exact, lossy = written(examples), written(examples, jpeg_quality=90)
    assert len(exact.warnings) == 1 and "jpeg_quality=" in exact.warnings[0] and not lossy.warnings
    np.testing.assert_array_equal(exact.rows[0]["clip"], clip)
    assert all(file[:2] == b"\xff\xd8" for name in ("clip", "views/0", "views/1") for file in lossy.stored(name)[0])
    assert np.abs(lossy.rows[0]["clip"].astype(int) - clip).mean() < 3
    np.testing.assert_array_equal(lossy.rows[0]["mask"], clip[0, :, :, 0])
    assert not written([{"icon": photo(8, 8)}]).warnings


def test_audio_files(written, tmp_path):
    wave = rng.integers(-(2**15), 2**15, (50, 2), dtype=np.int16)
    soundfile.write(tmp_path / "mono.wav", wave[:, 0], 8000)
    soundfile.write(tmp_path / "stereo.flac", wave, 16000)
    soundfile.write(tmp_path / "deep.wav", np.array([2**-23, -0.5]), 8000, "PCM_24")
    mono, stereo, deep = (tmp_path / name for name in ("mono.wav", "stereo.flac", "deep.wav"))
    result = written([{"a": mono, "b": mono, "c": deep}, {"a": mono, "b": stereo, "c": mono}])
    first, second = result.rows
    assert (result.features["a"].sample_rate, first["a"].tolist()) == (8000, wave[:, 0].tolist())
    assert (first["b"]["sample_rate"], second["b"]["sample_rate"]) == (8000, 16000)
    assert (first["b"]["samples"].tolist(), second["b"]["samples"].tolist()) == (
        wave[:, [0, 0]].tolist(),
        wave.tolist(),
    )
    assert (first["c"].tolist(), second["c"].tolist()) == ([2**-23, -0.5], (wave[:, 0] / 2**15).tolist())


def test_declared_features(written, tmp_path):
    Image.fromarray(photo()).save(tmp_path / "a.jpg")
    features = {"label": tfds.features.ClassLabel(names=["a", "b"]), "views": {0: tfds.features.Image()}}
    features["clip"] = tfds.features.Sequence(tfds.features.Image(shape=(48, 64, 3)))
    example = {"label": "b", "views": {0: Image.open(tmp_path / "a.jpg")}, "clip": np.stack([photo()] * 2)}
    result = written([example], features=features, jpeg_quality=80)
    assert result.stored("views/0") == [[(tmp_path / "a.jpg").read_bytes()]]
    assert [file[:2] for file in result.stored("clip")[0]] == [b"\xff\xd8"] * 2
    assert (result.rows[0]["label"], result.rows[0]["clip"].shape) == (1, (2, 48, 64, 3))


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


def test_the_deepest_nesting_reads_back(written):
    assert written([nested(20)]).rows == [nested(20)]


@pytest.mark.parametrize(
    ("examples", "words"),
    [
        ([{"a": {"b": 1}}, {"a": {"b": "x"}}], "field 'a/b': it holds both numbers and text"),
        ([{"a": 0.5}, {"a": 2**53 + 1}], "9007199254740993, which a float64 would round"),
        ([{"a": np.ones(1, "f4")}, {"a": np.ones(1, "f8")}], "float32 arrays and 1-dimensional float64"),
        ([{"a": object()}], "no feature holds"),
        ([{"a": np.ma.masked_array([1], [True])}], "would lose its mask"),
        ([{0: 1, "0": 2}], "two keys are the same"),
        ([{"a": None, "a_present": 1}], "'a_present' is needed"),
        ([{"a": Path("gone.jpg")}], "gone.jpg can't be read"),
        ([nested(40)], "nested more than 20 deep"),
        ([("key", {"a": 1})], "It must return a dict"),
        ([None], "no example for any input"),
        ([{}], "no fields"),
    ],
)
def test_what_cannot_be_stored_is_named(written, examples, words):
    with pytest.raises(BuildError, match=words):
        written(examples)


values = st.recursive(
    st.sampled_from([None, 1, 2**64, 0.5, True, "a", b"a", np.float32(1), np.uint8(1), np.uint64(1), np.ones(0)])
    | st.sampled_from([np.ones(1), np.ones(2), np.ones((1, 1)), Image.new("L", (1, 1)), Image.new("RGB", (2, 1))]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner, max_size=2),
    max_leaves=3,
)


@settings(max_examples=500)
@given(st.lists(values, min_size=3, max_size=3), st.permutations(range(3)))
def test_the_order_of_examples_does_not_change_the_kind(some, order):
    def joined(values):
        try:
            return kinds.join_all(list(map(Observer().kind_of, values)))
        except kinds.Mixed:
            return None

    assert joined(some) == joined([some[at] for at in order])
