"""Whole builds, read back by `tfds.load`."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import shardwriter

FASHION = Path("/usr/share/datasets/fashion-mnist")
EXAMPLES = Path(__file__).parents[2] / "examples"


def command(*arguments):
    line = [Path(sys.executable).with_name("shardwriter"), "pack", *arguments, "--json"]
    done = subprocess.run(list(map(str, line)), capture_output=True, text=True)
    return done.returncode, json.loads(done.stdout)


def shards(result):
    return {path.name: path.read_bytes() for path in result.path.glob("*.tfrecord-*")}


def test_write_takes_a_closure_and_lazy_inputs_by_split(load, tmp_path):
    offset = 0.1

    def some(n):
        return None if n % 3 == 0 else {"n": n + offset} if n % 3 == 1 else ({"n": each} for each in (n, -n))

    inputs = {"train": (n for n in range(7)), "test": np.array([1])}
    result = shardwriter.write(some, inputs, name="own", data_dir=tmp_path, shuffle=False, quiet=True)
    assert [row["n"] for row in load(result)] == [1.1, 2, -2, 4.1, 5, -5]
    assert load(result, "test") == [{"n": 1.1}]
    assert [path.name for path in tmp_path.iterdir()] == ["own"]


def test_features_widen_late_and_the_bytes_do_not_depend_on_workers(load, tmp_path):
    def example(n):
        late = {"x": 0.5, "tags": ["a"], "note": "b", "image": Image.new("RGB", (3, 1), "red")} if n == 199 else {}
        return {"n": n, "x": n, "tags": [], "image": Image.new("L", (1, 1)), "grid": np.eye(1 + n // 199)} | late

    one, two = (
        shardwriter.write(
            example, range(200), name="own", data_dir=tmp_path / str(n), workers=n, skip_bad=5, quiet=True
        )
        for n in (1, 2)
    )
    assert shards(one) == shards(two) and one.skipped == 0
    rows = {row["n"]: row for row in load(one)}
    assert sorted(rows) == list(range(200)) != list(rows)
    assert (rows[199]["x"], rows[199]["tags"], rows[199]["note"], rows[3]["note_present"]) == (0.5, ["a"], "b", False)
    assert (rows[199]["image"].tolist(), rows[199]["grid"].shape) == ([[[255, 0, 0]] * 3], (2, 2))


@pytest.mark.slow
def test_features_that_keep_changing_still_settle(load, tmp_path):
    result = shardwriter.write(
        lambda n: {"n": n, f"k{n // 50 if n % 50 == 49 else 0}": 1},
        range(700),
        name="own",
        data_dir=tmp_path,
        workers=1,
    )
    assert sum(row["k13_present"] for row in load(result)) == 1


@pytest.mark.slow
def test_a_key_decides_the_order(load, tmp_path):
    def order(inputs):
        return load(shardwriter.write(lambda n: {"id": n}, inputs, name="own", data_dir=tmp_path, key="id"))

    assert order(range(20)) == order(range(19, -1, -1))
    with pytest.raises(shardwriter.BuildError, match="key 3"):
        order([3, 4, 3])


_NIGHTLY = """
import os, pathlib, sys, shardwriter
folder = pathlib.Path(sys.argv[1])
text, table = folder / "a.txt", folder / "watched" / "b.txt"
table.parent.mkdir(), text.write_text("a"), table.write_text("b")
def read(path): return {"text": path.read_text() + table.read_text()}
def shout(path): return {"text": path.read_text().upper()}
def run(fn=read, inputs=[text], **more):
    options = {"name": "own", "data_dir": folder, "watch": table.parent, "if_changed": True, "quiet": True}
    print(shardwriter.write(fn, inputs, **options, **more).status)
run(), run()
text.write_text("aa"), run()
table.write_text("c"), run()
run(shout), run(shout, shuffle=False), run(shout, shuffle=False)
run(inputs=iter([text])), run(inputs=iter([text]))
assert "tensorflow" not in sys.modules
"""


@pytest.mark.slow
def test_a_nightly_job_rebuilds_only_on_change(tmp_path):
    done = subprocess.run([sys.executable, "-c", _NIGHTLY, tmp_path], capture_output=True, text=True)
    assert done.stdout.split() == ["built", "unchanged", *["built"] * 4, "unchanged", "built", "unchanged"], done.stderr
    assert shardwriter.open(tmp_path / "own/1.0.0")[0]["text"] in ("aac", b"aac")


def test_a_fault_keeps_the_work_before_it(tmp_path, capfd):
    paths = [tmp_path / f"{n}.txt" for n in range(40)]
    for n, path in enumerate(paths):
        path.write_text("x" if n == 39 else str(n))

    def build(folder):
        return shardwriter.write(
            lambda path: {"n": int(path.read_text())}, paths, name="own", data_dir=tmp_path / folder
        )

    with pytest.raises(shardwriter.BuildError, match=r"39\.txt failed: ValueError"):
        build("resumed")
    paths[39].write_text("39")
    resumed = build("resumed")
    assert "resuming" in capfd.readouterr().err
    assert shards(resumed) == shards(build("clean"))


def test_a_name_from_the_catalog_needs_a_version(load, tmp_path):
    with pytest.raises(shardwriter.UsageError, match="TFDS has a dataset named mnist"):
        shardwriter.write(lambda n: {"n": n}, [1], name="mnist", data_dir=tmp_path)
    assert load(shardwriter.write(lambda n: {"n": n}, [1], name="mnist:100.0.0", data_dir=tmp_path)) == [{"n": 1}]
    with pytest.raises(shardwriter.UsageError, match="lower-case"):
        shardwriter.write(lambda n: {"n": n}, [1], name="My-Data", data_dir=tmp_path)


@pytest.mark.skipif(not FASHION.exists(), reason="needs Debian's dataset-fashion-mnist")
@pytest.mark.slow
def test_fashion_mnist_as_an_image_folder(load, tmp_path):
    expected = {}
    for split, prefix, count in (("train", "train", 600), ("test", "t10k", 100)):
        with gzip.open(FASHION / f"{prefix}-images-idx3-ubyte.gz") as file:
            pixels = np.frombuffer(file.read(16 + 784 * count)[16:], np.uint8).reshape(count, 28, 28, 1)
        labels = gzip.decompress((FASHION / f"{prefix}-labels-idx1-ubyte.gz").read_bytes())[8 : 8 + count]
        for number, label in enumerate(labels):
            (tmp_path / f"in/{split}/{label}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels[number, :, :, 0]).save(tmp_path / f"in/{split}/{label}/{number}.png")
        expected[split] = sorted(zip(labels, (each.tolist() for each in pixels), strict=True))
    result = shardwriter.pack(tmp_path / "in", name="my_fashion", data_dir=tmp_path / "in/datasets")
    for split, examples in expected.items():
        assert sorted((row["label"], row["image"].tolist()) for row in load(result, split)) == examples
    assert shardwriter.pack(tmp_path / "in", name="my_fashion", data_dir=tmp_path / "in/datasets").status == "unchanged"


def test_tables_through_the_command(load, tmp_path):
    rows = [{"n": n, "x": n / 10, "word": f"w{n % 3}"} for n in range(30)]
    (tmp_path / "t.csv").write_text("n,x,word\nbad\n" + "".join("{n},{x},{word}\n".format(**row) for row in rows))
    (tmp_path / "t.jsonl.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, rows)).encode()))
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "t.parquet")
    options = ["--name", "own", "--data-dir", tmp_path, "--column", "word=label", "--holdout", "validation=0.3"]
    status, answer = command(tmp_path / "t.csv", *options)
    assert status == 1 and "t.csv, line 2" in answer["error"]["message"]
    for file in ("t.csv", "t.jsonl.gz", "t.parquet"):
        status, answer = command(f"train={tmp_path / file}", *options, "--skip-bad", 1, "--no-shuffle")
        result = shardwriter.Result(**answer["datasets"][0])
        assert (status, result.status, result.skipped) == (
            0,
            "unchanged" if "parquet" in file else "built",
            file == "t.csv",
        )
        train, validation = load(result), load(result, "validation")
        assert train == sorted(train, key=lambda row: row["n"])
        assert sorted(train + validation, key=lambda row: row["n"]) == [row | {"word": row["n"] % 3} for row in rows]
    assert command(tmp_path / "gone.csv", *options)[0] == 2


@pytest.mark.parametrize("source", ["t.csv", "coco.json"])
@pytest.mark.slow
def test_a_change_to_a_named_image_rebuilds(load, tmp_path, source):
    (tmp_path / "t.csv").write_text("image\na.png\n")
    annotation = {"image_id": 1, "category_id": 3, "bbox": [0, 0, 1, 2]}
    content = {"images": [{"id": 1, "file_name": "a.png"}], "annotations": [annotation]}
    (tmp_path / "coco.json").write_text(json.dumps(content | {"categories": [{"id": 3, "name": "dot"}]}))
    options = [tmp_path / source, "--name", "own", "--data-dir", tmp_path] + ["--column=image=image"] * (
        "csv" in source
    )
    Image.new("L", (2, 2), 1).save(tmp_path / "a.png")
    assert [command(*options)[1]["datasets"][0]["status"] for _ in range(2)] == ["built", "unchanged"]
    Image.new("L", (2, 2), 9).save(tmp_path / "a.png")
    (row,) = load(shardwriter.Result(**command(*options)[1]["datasets"][0]))
    assert row["image"].ravel().tolist() == [9] * 4
    assert "csv" in source or row["objects"]["bbox"].tolist() == [[0, 0, 1, 0.5]]


@pytest.mark.parametrize(
    "example", sorted([*EXAMPLES.glob("write_*.py"), *EXAMPLES.glob("pack_*.py")]), ids=lambda it: it.stem
)
@pytest.mark.slow
def test_the_examples_run(example, tmp_path):
    environment = os.environ | {"TFDS_DATA_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, example], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert list(tmp_path.glob("*/1.0.0/dataset_info.json"))
