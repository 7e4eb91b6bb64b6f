import gzip
import io
import shutil
import subprocess
import sys
import time
import zlib
from pathlib import Path

import numpy as np
import pytest
import soundfile
import tensorflow as tf
import tensorflow_datasets as tfds
from PIL import Image, ImageDraw, ImageFile

from benchmarks.catalog_encoding import check_parity, content
from shardwriter import native
from shardwriter.codec.decode.png import decode_plain_png
from shardwriter.codec.encoder import Encoder
from shardwriter.codec.handoff import Batcher
from shardwriter.codec.png import encode_pngs
from shardwriter.errors import BuildError

F = tfds.features
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz")
needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")


def photograph(rng, height=120, width=160, noise=3):
    coarse = Image.fromarray(rng.integers(0, 256, (6, 8, 3), np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))
    return np.clip(smooth + rng.normal(0, noise, smooth.shape), 0, 255).astype(np.uint8)


def polygons(rng, count):
    canvas = Image.new("L", (640, 480))
    for number in range(count):
        corners = rng.integers(0, 280, 2) + rng.integers(0, 200, (6, 2))
        ImageDraw.Draw(canvas).polygon(corners.ravel().tolist(), fill=255 - number)
    return np.asarray(canvas)[:, :, None]


def drawing(rng):
    canvas = Image.new("L", (112, 112))
    ImageDraw.Draw(canvas).line(rng.integers(8, 104, 16).tolist(), fill=255, width=5)
    return np.asarray(canvas.resize((28, 28), Image.Resampling.BOX))[:, :, None]


def depth_map(rng, noise=1):
    rows, columns = np.mgrid[:120, :160]
    return (1000 + 7 * rows + 3 * columns + rng.normal(0, noise, rows.shape)).astype(np.uint16)[:, :, None]


KINDS = {
    "photograph": photograph,
    "thumbnail": lambda rng: photograph(rng, 32, 32),
    "clean photograph": lambda rng: photograph(rng, noise=0.7),
    "rendering": lambda rng: photograph(rng, noise=0),
    "grey as colour": lambda rng: photograph(rng)[:, :, [0, 0, 0]],
    "on white": lambda rng: np.pad(photograph(rng, 40, 40), ((40, 40), (60, 60), (0, 0)), constant_values=255),
    "tiles": lambda rng: np.tile(photograph(rng, 16, 16), (8, 8, 1)),
    "noise": lambda rng: rng.integers(0, 256, (40, 40, 4), np.uint8),
    "mask": lambda rng: polygons(rng, 1),
    "colour mask": lambda rng: polygons(rng, 1) // 255 * np.uint8([200, 10, 70]),
    "label map": lambda rng: polygons(rng, 12),
    "drawing": drawing,
    "depth": depth_map,
    "smooth depth": lambda rng: depth_map(rng, 0.3),
    "rough depth": lambda rng: depth_map(rng, 3),
    "noisy depth": lambda rng: depth_map(rng, 40),
    "depth in steps": lambda rng: depth_map(rng, 2) // 8 * 8,
    "instance map": lambda rng: polygons(rng, 12).astype(np.uint16) * 200,
}


def check_pngs(images):
    files = encode_pngs(images)
    for image, file in zip(images, files, strict=True):
        np.testing.assert_array_equal(tf.io.decode_png(file, dtype=image.dtype), image)
    assert sum(map(len, files)) <= 1.1 * sum(len(tf.io.encode_png(image).numpy()) for image in images)


@pytest.mark.parametrize("kind", KINDS)
def test_pngs_are_lossless_and_about_as_small_as_stock(kind):
    rng = np.random.default_rng(0)
    check_pngs(np.stack([KINDS[kind](rng) for _ in range(6)]))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_an_image_with_an_added_axis_is_encoded(dtype):
    label_map = polygons(np.random.default_rng(0), 12)[:, :, 0].astype(dtype)
    (png,) = encode_pngs(label_map[None, :, :, None])
    assert np.array_equal(tf.io.decode_png(png, dtype=dtype)[:, :, 0], label_map)


@pytest.mark.skipif(not native.is_available, reason="needs the native core")
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_plain_pngs_decode_as_in_tensorflow(dtype, channels):
    rng = np.random.default_rng(0)
    image = np.dstack([photograph(rng), photograph(rng)])[:, :, :channels].astype(dtype) * (np.iinfo(dtype).max // 255)
    png = tf.io.encode_png(image.astype(dtype)).numpy()
    np.testing.assert_array_equal(decode_plain_png(png, np.dtype(dtype), channels), tf.io.decode_png(png, dtype=dtype))
    flipped = png[:900] + bytes([png[900] ^ 1]) + png[901:]
    for damaged in (flipped, png[:30], png[:-13], png[:20] + b"\x7f" + png[21:]):
        assert decode_plain_png(damaged, np.dtype(dtype), channels) is None


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("rows", [(0, 0), (0, 9), (5, 595), (200, 201), (200, 260), (590, 600), (0, 600)])
def test_a_mask_is_lossless_wherever_its_object_lies(rows, channels):
    mask = np.zeros((600, 500, channels), np.uint8)
    mask[slice(*rows), 100:140] = 255
    (png,) = encode_pngs(mask[None])
    assert np.array_equal(tf.io.decode_png(png), mask)
    assert len(zlib.decompress(png[41:-16])) == 600 * (1 + 500 * channels)  # This checks the stream's Adler-32.


@pytest.mark.skipif(not FASHION_MNIST.exists(), reason="needs Debian's dataset-fashion-mnist")
def test_pngs_of_fashion_mnist():
    with gzip.open(FASHION_MNIST) as file:
        check_pngs(np.frombuffer(file.read(16 + 500 * 784), np.uint8, offset=16).reshape(-1, 28, 28, 1))


# Each image repeats its opening bytes, which is where a compressor's stray state shows.
DIGEST_PNGS = """
import hashlib, numpy as np
from shardwriter.codec.png import encode_pngs
rng = np.random.default_rng(0)
drawings = rng.integers(0, 256, (30_000, 12, 12, 1), np.uint8)
drawings[:, 6], drawings[:, 7:] = drawings[:, 0], 0
photographs = rng.integers(0, 256, (3000, 12, 12, 3), np.uint8)
masks = np.zeros((1500, 160, 320, 1), np.uint8)
masks[:, ::80, :24] = rng.integers(0, 256, (1500, 1, 24, 1), np.uint8)
for images in (drawings, photographs, masks):
    print(hashlib.sha256(b"".join(encode_pngs(images))).hexdigest())
"""


def test_pngs_have_the_same_bytes_in_every_process():
    assert len({subprocess.check_output([sys.executable, "-c", DIGEST_PNGS]) for _ in range(3)}) == 1


def test_a_png_does_not_depend_on_its_neighbours():
    rng = np.random.default_rng(0)
    images = np.stack([KINDS[kind](rng) for kind in ("photograph", "rendering", "on white", "clean photograph")])
    assert encode_pngs(images) == [encode_pngs(image[None])[0] for image in images]


@pytest.mark.parametrize("encoding_format", ["jpeg", "png"])
@pytest.mark.parametrize("channels", [1, 3])
def test_images_in_every_form(tmp_path, encoding_format, channels):
    rng = np.random.default_rng(0)
    arrays = [photograph(rng, *size)[:, :, :channels] for size in ((1, 1), (17, 33), (240, 321), (17, 33))]
    picture = Image.fromarray(photograph(rng))
    picture.save(path := tmp_path / "photo.jpg")
    forms = [*arrays, arrays[2][::-1], picture, picture.convert("L"), path, str(path), path.read_bytes()]
    features = F.FeaturesDict({"image": F.Image(shape=(None, None, channels), encoding_format=encoding_format)})
    assert check_parity(features, lambda: [{"image": form} for form in forms]) == len(forms)


def test_a_jpeg_cut_short_is_stored_unless_images_are_checked(monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)  # As some builders do.
    whole = tf.io.encode_jpeg(photograph(np.random.default_rng(0))).numpy()
    files = [whole, whole[: len(whole) // 2], whole, b"<html>"]
    features = F.FeaturesDict({"image": F.Image()})
    unchecked = Encoder(features).encode_pairs(enumerate({"image": file} for file in files), 1 << 20)
    assert all(file in record for file, record in zip(files, unchecked.records, strict=True))
    checked = Encoder(features, check_images=True).encode_pairs(enumerate({"image": file} for file in files), 1 << 20)
    assert {position: bad.field for position, bad in checked.bad.items()} == {1: "image", 3: "image"}


def write_sound(path, channels=1, subtype="PCM_16"):
    samples = np.random.default_rng(0).integers(-32768, 32768, (9000, channels), np.int16)
    soundfile.write(path, samples, 16_000, subtype)
    return path


@needs_ffmpeg
@pytest.mark.parametrize(
    ("name", "channels", "subtype", "options"),
    [
        ("a.flac", 1, "PCM_16", {"file_format": "flac", "dtype": np.int16}),
        ("a.flac", 2, "PCM_16", {"shape": (None, 2), "dtype": np.float32, "encoding": "zlib"}),
        ("a.flac", 1, "PCM_24", {}),
        ("a.flac", 1, "PCM_16", {"file_format": "flac", "dtype": np.int16, "lazy_decode": True}),
        ("a.wav", 1, "PCM_16", {}),
        ("a.wav", 2, "PCM_16", {"file_format": "wav"}),
        ("a.wav", 1, "PCM_U8", {"file_format": "wav"}),
    ],
)
def test_audio_files(tmp_path, name, channels, subtype, options):
    path = write_sound(tmp_path / name, channels, subtype)
    features = F.FeaturesDict({"sound": F.Audio(**options)})
    assert check_parity(features, lambda: [{"sound": path}, {"sound": io.BytesIO(path.read_bytes())}]) == 2


@needs_ffmpeg
@pytest.mark.parametrize("file_format", ["flac", "wav"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) * 2 // 3],
        lambda data: data[:9000] + bytes(8) + data[9008:],
        lambda data: data * 2,
        lambda data: b"not sound",
    ],
    ids=["cut short", "overwritten", "joined", "other"],
)
def test_damaged_audio_gets_the_verdict_of_tfds(tmp_path, file_format, damage):
    data = damage(write_sound(tmp_path / f"a.{file_format}").read_bytes())
    features = F.FeaturesDict({"sound": F.Audio(file_format=file_format)})
    encoded = Encoder(features).encode_pairs(iter([(0, {"sound": io.BytesIO(data)})]), 1)
    try:
        stock = [features.serialize_example({"sound": io.BytesIO(data)})]
    except Exception:
        stock = []
    assert list(map(content, encoded.records)) == list(map(content, stock))


@pytest.mark.parametrize(("package", "subtype"), [("soundfile", "PCM_16"), ("pydub", "PCM_24")])
def test_a_missing_audio_package_stops_the_build(tmp_path, monkeypatch, package, subtype):
    path = write_sound(tmp_path / "a.flac", subtype=subtype)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(BuildError, match=rf"(?s)needs {package}.*pip install .*{package}"):
        Encoder(F.FeaturesDict({"sound": F.Audio()})).encode({"sound": path})


@needs_ffmpeg
def test_video_files(tmp_path):
    path = tmp_path / "clip.mkv"
    make = ["ffmpeg", "-loglevel", "error", "-f", "lavfi", "-i", "testsrc=size=32x24:rate=3:duration=1", path]
    subprocess.run(make, check=True, timeout=60)
    features = F.FeaturesDict({"clip": F.Video(shape=(3, 24, 32, 3))})
    stock = content(features.serialize_example({"clip": path}))
    clips = [path, path, path.read_bytes(), io.BytesIO(path.read_bytes()), b"not video"]
    batch = Batcher(features, started_ns=time.time_ns() + 5_000_000_000).take(enumerate({"clip": c} for c in clips))
    encoded = Encoder(features, may_use_tensorflow=False).encode_batch(batch.payload)
    assert list(map(content, encoded.records)) == [stock] * 4
    assert "doesn't decode as video" in encoded.bad[4].reason
