"""A change to one file changes the identity of its own task, and of no other."""

import functools
import json
import os
import tarfile

import pytest
from PIL import Image

import shardwriter
from shardwriter.changes.digest import digest_values
from shardwriter.options import parse_options
from shardwriter.packing.factory import PackFactory
from shardwriter.packing.settings import Settings
from tests.harness import call_apart


def put_image(folder, name, shade):
    Image.new("RGB", (8, 8), (shade, 0, 0)).save(folder / f"{name}.png")
    os.utime(folder / f"{name}.png", ns=(shade, shade))


def put_caption(folder, name, shade):
    put_image(folder, name, 1)
    (folder / f"{name}.txt").write_text("x" * shade)


def put_tar(folder, name, shade):
    put_image(folder.parent, name, shade)
    with tarfile.open(folder / f"{name}.tar", "w") as archive:
        archive.add(folder.parent / f"{name}.png", "0.png")
    os.utime(folder / f"{name}.tar", ns=(shade, shade))


def put_box(folder, name, shade):
    put_image(folder, name, 1)
    (folder / f"{name}.box").write_text(str(shade))


def annotated(folder):
    names = sorted(path.stem for path in folder.glob("*.box"))
    images = [{"id": name, "file_name": f"{name}.png"} for name in names]
    sizes = {name: int((folder / f"{name}.box").read_text()) for name in names}
    boxes = [{"image_id": name, "category_id": 1, "bbox": [0, 0, size, size]} for name, size in sizes.items()]
    (folder / "a.json").write_text(
        json.dumps({"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "x"}]})
    )
    return folder / "a.json"


@pytest.mark.parametrize("put", [put_image, put_caption, put_tar, put_box])
def test_only_the_tasks_of_changed_files_change(put, tmp_path, tmp_path_factory):
    def identities():
        factory = PackFactory(annotated(folder) if put is put_box else folder, "mine", Settings())
        factory.scratch, options = tmp_path_factory.mktemp("scratch"), parse_options({})
        factory.executor = None
        factory.digest_inputs(None, options, ())
        tasks = factory.prepare(options, lambda event: None)[1]["train"]
        assert tasks.shared_identity() is not None
        return [digest_values([tasks.shared_identity(), tasks.identity(number)]) for number in range(len(tasks))]

    (folder := tmp_path / "source").mkdir()
    for name in "bcde":
        put(folder, name, 1)
    before = identities()
    put(folder, "a", 1)
    put(folder, "d", 2)
    for path in folder.glob("c.*"):
        path.unlink()
    assert [before.index(each) if each in before else None for each in identities()] == [None, 0, None, 3]


@pytest.mark.parametrize("put", [put_tar, *(pytest.param(it, marks=pytest.mark.slow) for it in (put_caption, put_box))])
def test_a_rebuild_encodes_only_those_and_gives_a_clean_builds_bytes(put, tmp_path):
    def pack(data_dir):
        source = annotated(folder) if put is put_box else folder
        return call_apart(functools.partial(shardwriter.pack, source, name="mine", data_dir=data_dir, quiet=True))

    (folder := tmp_path / "source").mkdir()
    for name in "bcdefgh":
        put(folder, name, 1)
    pack(tmp_path / "nightly")
    put(folder, "a", 1)
    put(folder, "d", 2)
    for path in folder.glob("c.*"):
        path.unlink()
    again, clean = pack(tmp_path / "nightly"), pack(tmp_path / "clean")
    assert (again.reused_inputs, again.encoded_inputs) == (5, 2)
    assert len({tuple(path.read_bytes() for path in each.path.glob("*.tfrecord-*")) for each in (again, clean)}) == 1
