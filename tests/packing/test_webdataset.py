"""Tars that the webdataset library writes, against what it reads from them."""

import bz2
import gzip
import io
import json
import tarfile

import numpy as np
import pytest
import webdataset
from PIL import Image

import shardwriter
from shardwriter import BuildError


def sample(number):
    pixels = np.random.default_rng(number).integers(256, size=(8 + number % 2 * 90, 90, 3), dtype=np.uint8)
    return {
        "__key__": f"a.b/{'long' * 30 * (number == 1)}{number:03}",
        "png": pixels,
        "cls": number % 3,
        "txt": f"é {number}\n",
        "json": {"size": number / 2, "tags": ["x"] * number},
        "depth.npy": np.full((2, number + 1), number, np.float16),
    }


def write(path, samples):
    with webdataset.TarWriter(str(path)) as writer:
        for each in samples:
            writer.write(each)
    return path


def theirs(path):
    with open(path, "rb") as file:
        opened = webdataset.tariterators.tar_file_expander([{"url": str(path), "stream": file}])
        return list(webdataset.tariterators.group_by_keys(opened))


def test_members_are_grouped_and_decoded_as_webdataset_does(packed, tmp_path, monkeypatch):
    monkeypatch.setattr("shardwriter.packing.archives.survey._TASK_BYTES", 20_000)
    path = write(tmp_path / "train-0.tar", map(sample, range(5)))
    write(tmp_path / "test-0.tar.gz", [sample(5) | {"pyd": {1}}])
    (tmp_path / "val.tar.bz2").write_bytes(bz2.compress(path.read_bytes() * 2))
    result, raw = packed(tmp_path), theirs(path)
    assert result.stored("png") == [[each["png"]] for each in raw]
    for row, judge in zip(result.rows, map(webdataset.autodecode.Decoder([]), raw), strict=True):
        assert [row[name] for name in ("__key__", "cls", "txt", "json")] == [
            judge[name] for name in ("__key__", "cls", "txt", "json")
        ]
        np.testing.assert_array_equal(row["depth.npy"], judge["depth.npy"], strict=True)
    assert result.stored("pyd", "test") == [[theirs(tmp_path / "test-0.tar.gz")[0]["pyd"]]]
    assert (result.column("pyd_present"), result.column("cls", "val")) == ([False] * 5, [0, 1, 2, 0, 1] * 2)


def test_options_and_members_of_mixed_types(packed, tmp_path):
    path = write(tmp_path / "a.tar", [sample(n) | {"json": [n, {"a": n}][n % 2]} for n in range(20)])
    result = packed(path, columns={"cls": "text", "depth.npy": "drop"}, max_side=9, holdout={"validation": 0.4})
    rows = sorted(result.rows + result.split("validation"), key=lambda row: row["txt"])
    assert (len(rows), rows[1]["json"], rows[1]["cls"], rows[1]["png"].shape) == (20, '{"a": 1}', "1", (9, 8, 3))
    assert ("depth.npy" in rows[0], "stored as JSON text" in result.warnings[0]) == (False, True)


@pytest.mark.parametrize("values", [([1], ["a"]), ([1, "a"], [2]), ([2], [1, "a"])])
def test_json_that_differs_between_tars_stays_as_written(packed, tmp_path, values):
    for number, some in enumerate(values):
        write(tmp_path / f"{number}.tar", [{"__key__": str(at), "json": [it]} for at, it in enumerate(some)])
    result = packed(tmp_path)
    assert (result.column("json"), len(result.warnings)) == ([json.dumps([it]) for some in values for it in some], 1)


def test_damage_is_never_taken_for_the_end(packed, tmp_path):
    whole = write(tmp_path / "a.tar", map(sample, range(3))).read_bytes()
    with tarfile.open(tmp_path / "a.tar") as archive:
        header, large = archive.getmembers()[10].offset, max(archive, key=lambda each: each.size).offset_data
    cases = [whole[:header], whole[: header + 9], whole[: large + 9], whole[:header] + b"?" + whole[header + 1 :], b""]
    for name, content in [*(("b.tar", each) for each in cases), ("b.tar.gz", gzip.compress(whole)[:-999])]:
        (tmp_path / name).write_bytes(content)
        with pytest.raises(BuildError, match="is no whole tar file"):
            packed(tmp_path / name)


def test_a_sample_that_was_torn_apart_is_refused(packed, tmp_path):
    path = write(tmp_path / "a.tar", [{"__key__": key, suffix: "1"} for suffix in ("txt", "cls") for key in "ab"])
    with pytest.raises(BuildError, match="tar --sort=name"):
        packed(path)


def test_a_build_skips_bad_samples_and_a_damaged_end(load, tmp_path):
    Image.new("RGB", (4, 4)).save(small := io.BytesIO(), "JPEG")
    changes = {2: {"png": b"<html>"}, 4: {"json": b"{"}, 6: {"png": small.getvalue()}}
    write(tmp_path / "0.tar", [sample(n) | changes.get(n, {}) for n in range(7)])
    (tmp_path / "1.tar").write_bytes(write(tmp_path / "1.tar", map(sample, range(2))).read_bytes()[:-15_000])
    options = {"name": "tars", "data_dir": tmp_path / "data", "quiet": True, "shuffle": False, "workers": 2}
    result = shardwriter.pack(tmp_path / "*.tar", skip_bad=3, **options)
    rows = load(result)
    assert [row["txt"] for row in rows] == [f"é {n}\n" for n in (0, 1, 3, 5, 6, 0)]
    np.testing.assert_array_equal(rows[2]["png"], sample(3)["png"])
