"""Image folders."""

import io
import struct
import tarfile
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image

from shardwriter import BuildError, native
from shardwriter.codec.fields.images import ImageField
from shardwriter.format.references import SMALLEST_REFERENCE, FileRange


def save(path, mode="RGB", size=(16, 8), file_format=None, **settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, (200, 40, 40)).convert(mode).save(path, file_format, **settings)
    return path


def turned():
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = 6
    return tags


def test_a_folder_as_people_have_it(packed, tmp_path):
    kept = [
        save(tmp_path / "bus/a.JPG", file_format="JPEG"),
        save(tmp_path / "bus/cmyk.jpg", "CMYK"),
        save(tmp_path / "bus/deeper/grey.jpeg", "L"),
        save(tmp_path / "bus/png.jpg", "RGBA", file_format="PNG"),
    ]
    others = [save(tmp_path / f"train/a.{suffix}", lossless=True) for suffix in ("bmp", "gif", "tiff", "webp")]
    for litter in (".DS_Store", "bus/._a.JPG", "bus/Thumbs.db", "__MACOSX/bus/a.jpg", "labels.csv"):
        (tmp_path / litter).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / litter).write_text("litter")
    result = packed(tmp_path, exclude=["*.csv"])
    assert (result.features["label"].names, result.column("label")) == (["bus", "train"], [0] * 4 + [1] * 4)
    assert result.stored("image")[:4] == [[path.read_bytes()] for path in kept]
    for row, path in zip(result.rows, kept + others, strict=True):
        assert tmp_path / row["file_name"] == path
        np.testing.assert_allclose(row["image"], Image.open(path).convert("RGB"), atol=3)
    assert not result.warnings


def test_splits_share_their_classes(packed, tmp_path):
    for name in ("Train/10/a.png", "Train/9/a.png", "val/10/a.png", "test/a.png"):
        save(tmp_path / name)
    result = packed(tmp_path)
    assert result.features["label"].names == ["9", "10"]
    assert [result.column("label", split) for split in ("train", "val", "test")] == [[1, 0], [1], [-1]]
    assert "label" not in packed(tmp_path / "test").features
    save(tmp_path / "extra/9/a.png")
    with pytest.raises(BuildError, match="and extra is not"):
        packed(tmp_path)
    assert list(packed({"fit": tmp_path / "Train", "extra": tmp_path / "extra"}).records) == ["extra", "fit"]


def test_max_side_and_jpeg_quality(packed, tmp_path):
    save(tmp_path / "a.jpg", size=(400, 100), exif=turned())
    small = save(tmp_path / "b.jpg", quality=30)
    save(tmp_path / "c.png", size=(100, 400))

    def files(**settings):
        stored = [file for (file,) in packed(tmp_path, **settings).stored("image")]
        assert stored[1] == small.read_bytes()
        return [Image.open(io.BytesIO(file)) for file in stored]

    shrunk = files(max_side=40)
    assert [(it.format, it.size) for it in shrunk] == [("JPEG", (10, 40)), ("JPEG", (16, 8)), ("PNG", (10, 40))]
    assert ExifTags.Base.Orientation not in shrunk[0].getexif()
    assert [it.format for it in files(jpeg_quality=100)] == ["JPEG"] * 3


def test_photos_kept_as_png_bring_a_warning(packed, tmp_path):
    noisy = np.random.default_rng(0).normal(128, 3, (128, 128, 3))
    Image.fromarray(noisy.astype(np.uint8)).save(tmp_path / "a.png")
    assert "--jpeg-quality 90" in packed(tmp_path).warnings[0]


def test_an_image_stays_in_its_split(packed, tmp_path):
    def held_out(count):
        for number in range(count):
            save(tmp_path / f"a/{number}.png")
        return set(packed(tmp_path, holdout={"validation": 0.3}).column("file_name", "validation"))

    before, after = held_out(20), held_out(40)
    assert before == {name for name in after if int(name[2:-4]) < 20} != after


def test_bad_images_are_named(packed, tmp_path):
    path = save(tmp_path / "a.png")
    sound = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", 20_000, 20_000) + sound[24:29]
    animated = save(tmp_path / ".b.gif", save_all=True, append_images=[Image.new("RGB", (16, 8))]).read_bytes()
    for content, words in [
        (b"<html>", "a.png is not a JPEG"),
        (sound[:12] + header + struct.pack(">I", zlib.crc32(header)) + sound[33:], "over 250,000,000 pixels"),
        (animated, "several frames"),
    ]:
        path.write_bytes(content)
        with pytest.raises(BuildError, match=words):
            packed(tmp_path)


def test_captions_beside_the_images(packed, tmp_path):
    for name in ("a.jpg", "a.png", "b.1.jpg", "c.jpg", "d.jpg"):
        save(tmp_path / name)
    captions = {"a.txt": "\ufeffé,\r\n007\r\n", "a.png.txt": "", "b.1.TXT": " b", "c.caption": "c", "c.txt": "tags"}
    for name, text in captions.items():
        (tmp_path / name).write_bytes(text.encode())
    result = packed(tmp_path)
    assert result.column("caption") == ["é,\n007", "", " b", "c", ""]
    assert result.column("caption_present") == [True] * 4 + [False]
    assert [each.rpartition("/")[2] for each in result.warnings] == ["d.jpg.", "c.txt."]
    for encoding in ("cp1252", "utf-16-le"):
        (tmp_path / "d.txt").write_text("é" if encoding == "cp1252" else "e", encoding)
        with pytest.raises(BuildError, match=r"d\.txt .* --encoding"):
            packed(tmp_path)


@pytest.mark.parametrize("source", ["photos", "a.csv", "a.json", "a.tar"])
def test_a_large_file_that_stays_as_it_is_goes_by_reference(packed, tmp_path, monkeypatch, source):
    (tmp_path / "photos").mkdir()
    pixels = np.random.default_rng(0).integers(256, size=(200, 200, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(photo := tmp_path / "photos/a.jpg")
    (tmp_path / "a.csv").write_text("image\nphotos/a.jpg\n")
    (tmp_path / "a.json").write_text('{"images": [{"id": 1, "file_name": "photos/a.jpg"}]}')
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(photo, "a.jpg")
    take = ImageField.take

    def take_only_references(field, value, writer):
        assert type(value) is FileRange
        return take(field, value, writer)

    monkeypatch.setattr(ImageField, "take", take_only_references)
    monkeypatch.setattr(native, "is_available", False)  # The core would take bytes unseen.
    result = packed(tmp_path / source, columns={"image": "image"} if source == "a.csv" else {})
    assert result.stored("jpg" if source == "a.tar" else "image") == [[photo.read_bytes()]]


def test_large_files_are_converted_where_they_lie(packed, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(120, 150, 3), dtype=np.uint8)
    (tmp_path / "photos").mkdir()
    suffixes = ("avif", "bmp", "gif", "ppm", "tif", "webp")
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        for suffix in suffixes:
            Image.fromarray(pixels).save(path := tmp_path / f"photos/a.{suffix}", quality=100, compression="jpeg")
            assert path.stat().st_size > SMALLEST_REFERENCE
            archive.add(path, path.name)
    expected = [Image.open(path).convert("RGB") for path in sorted(tmp_path.glob("photos/*"))]
    np.testing.assert_array_equal([row["image"] for row in packed(tmp_path / "photos").rows], expected)
    np.testing.assert_array_equal(list(map(packed(tmp_path / "a.tar").rows[0].get, suffixes)), expected)
