"""`pack` from a bucket, held against `pack` from the same files on a disk."""

import gzip
import io
import json
import os
import random
import tarfile
import threading

import numpy as np
import pytest
from PIL import Image

import shardwriter
from shardwriter.writing.values import files

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def photo(number):
    pixels = np.random.default_rng(number).integers(256, size=(8, 9, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


@pytest.fixture
def put(bucket, tmp_path, monkeypatch):
    """Stores files both in the bucket and in `raw`."""
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "data"))

    def put(contents):
        for name, content in contents.items():
            (tmp_path / "raw" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "raw" / name).write_bytes(content)
            (bucket / name).put(content)

    return put


def pack(source, **options):
    return shardwriter.pack(source, name="mine", quiet=True, workers=2, **options)


def shards(result):
    return {name: files.read(f"{result.path}/{name}") for name in names(result) if "tfrecord" in name}


def names(result):
    return [os.path.basename(each.path) for each in files.below(str(result.path), ())]


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["s3", "gs"])
def test_an_image_folder_with_its_data_dir_inside_is_packed_again_only_after_a_change(put, bucket, tmp_path, server):
    put({f"pets/{kind}/{n}.JPG": photo(n) for kind in ("cat", "cat é+", "dog") for n in range(2)})
    put({"pets/.DS_Store": b"x", "pets/__MACOSX/0.jpg": b"x"})
    source, options = f"{bucket}/pets/", {"data_dir": f"{bucket}/pets/out", "skip_bad": 5}
    server.trouble("GET .*dog/1.JPG", 403, times=1)
    with pytest.raises(shardwriter.ShardwriterError, match="answered 403"):
        pack(source, **options)
    result = pack(source, **options)
    assert (result.splits["train"].examples, shards(result)) == (6, shards(pack(tmp_path / "raw/pets")))
    assert pack(source, **options).status == "unchanged"
    put({"pets/dog/1.JPG": photo(0)})
    assert pack(source, **options).status == "built"


@pytest.mark.slow
def test_tables_and_the_files_that_they_name(put, bucket, tmp_path, server):
    put({f"images/{n}.jpg": photo(n) for n in range(20)})
    rows = "".join(f"{n},../images/{n % 20}.jpg\n" for n in range(60))
    put({"tables/train.csv.gz": gzip.compress(f"n,photo\n{rows}".encode()), "tables/notes.md": b"x"})
    put({"tables/test.csv": b"n,photo\n7,..\\images\\3.jpg\n"})
    result = pack(f"{bucket}/tables/*.csv*", columns={"photo": "image"}, data_dir=tmp_path / "other")
    assert {name: split.examples for name, split in result.splits.items()} == {"train": 60, "test": 1}
    assert shards(result) == shards(pack(tmp_path / "raw/tables/*.csv*", columns={"photo": "image"}))
    assert len(server.sizes("HEAD .*jpg")) <= 16


def test_a_coco_file_at_the_root_finds_its_images_without_leaving_the_bucket(put, bucket, server):
    images = [{"id": 1, "file_name": "a.jpg", "width": 9, "height": 8}]
    boxes = [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [0, 0, 3, 4]}]
    coco = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "cat"}]}
    put({"instances_val2017.json": json.dumps(coco).encode()})
    with pytest.raises(shardwriter.BuildError, match="Give --images"):
        pack(f"{bucket}/instances_val2017.json")
    assert [line for line, _ in server.log if f" /{bucket.bucket}" not in line] == []
    put({"val2017/a.jpg": photo(0)})
    assert shardwriter.open(pack(f"{bucket}/instances_val2017.json").path, decode=False)[0]["image"] == photo(0)


@pytest.mark.parametrize("backend", ["s3", "gs"])
def test_files_that_are_read_ahead_are_requested_together_and_once(put, bucket, server):
    contents = {f"{n}.bin": bytes([n]) * n for n in range(20)} | {"large.bin": random.Random(0).randbytes(1_100_000)}
    put(contents)
    together = threading.Barrier(8, timeout=60)
    server.trouble("GET .*bin", lambda _: together.wait() and None, times=8)
    with files.read_ahead(f"{bucket}/{name}" for name in ["absent", *contents]):
        with pytest.raises(FileNotFoundError):
            files.read(f"{bucket}/absent")
        assert {name: files.read(f"{bucket}/{name}") for name in contents} == contents
    assert len(server.sizes("GET .*bin")) == len(contents) + 1


def test_an_object_that_changes_while_it_is_read_is_an_error(put, bucket):
    content = random.Random(0).randbytes(600_000)
    put({"large": content})
    file = files.open_stored(f"{bucket}/large")
    put({"large": content[::-1]})
    for step in (file.read, file.close):
        with pytest.raises(shardwriter.ShardwriterError, match="changed while it was read"):
            step()


@pytest.mark.parametrize("source", ["tars", pytest.param("captions", marks=pytest.mark.slow)])
def test_tars_and_captioned_images(put, bucket, tmp_path, source):
    members = {f"{n:02}.{suffix}": it for n in range(20) for suffix, it in [("jpg", photo(n)), ("txt", b"%d" % n)]}
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, content in members.items():
            (header := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(header, io.BytesIO(content))
    tars = {"0.tar": file.getvalue(), "1.tar.gz": gzip.compress(file.getvalue())}
    put({f"{source}/{name}": content for name, content in (tars if source == "tars" else members).items()})
    result = pack(f"{bucket}/{source}", shuffle=False)
    image, text = ("jpg", "txt") if source == "tars" else ("image", "caption")
    stored = [(each[image], each[text]) for each in shardwriter.open(result.path, decode=False)]
    assert stored == [(photo(n), b"%d" % n) for n in range(20)] * (2 if source == "tars" else 1)


@pytest.mark.slow
def test_a_dataset_and_its_loose_shards_are_sources(put, bucket, tmp_path):
    source = shardwriter.write(lambda n: {"n": n}, range(30), name="source", num_shards=2, quiet=True).path
    put({f"source/1.0.0/{path.name}": path.read_bytes() for path in source.iterdir()})
    address, expected = f"{bucket}/source/1.0.0", shards(pack(source))
    assert shards(pack(address)) == expected and pack(address).status == "unchanged"
    assert shards(pack({"train": f"{address}/*.tfrecord-*"})) == expected
    derived = shardwriter.write(lambda example: example, shardwriter.open(address), name="derived", quiet=True)
    assert sorted(example["n"] for example in shardwriter.open(derived.path)) == list(range(30))
