"""JSON Lines, Parquet, several files, media columns and the hold-out."""

import datetime
import decimal
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from shardwriter import BuildError, UsageError


def lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def lists(value):
    if isinstance(value, dict):
        return {name: lists(member) for name, member in value.items()}
    return list(map(lists, value)) if isinstance(value, list) else value.tolist() if hasattr(value, "tolist") else value


def test_a_first_file_of_empty_lists_gives_the_same_types_in_any_order(packed, tmp_path):
    empty, full = [{"tags": [], "n": 1}] * 2, [{"tags": [0.1, 2], "n": 2.5}]
    first = packed([lines(tmp_path / "a.jsonl", empty), lines(tmp_path / "b.jsonl", full)])
    second = packed([lines(tmp_path / "a.jsonl", full), lines(tmp_path / "b.jsonl", empty)])
    assert repr(first.features) == repr(second.features)
    assert (lists(first.rows), lists(second.rows)) == (empty + full, full + empty)


def test_json_values_stay_as_they_are(packed, tmp_path):
    rows = [
        {"id": 2**63 - 1, "big": 2**64, "day": "2024-01-02", "code": "007", "box": [{"x": [0.1]}], "gaps": [1, None]},
        {"id": 0, "big": 1, "day": None, "code": "a.jpg", "box": [], "gaps": [], "hollow": {}},
    ]
    first, second = lists(packed(lines(tmp_path / "c4.json", rows)).rows)
    assert first == rows[0] | {
        "big": str(2**64),
        "day_present": True,
        "box": {"x": [[0.1]]},
        "gaps": {"value": [1, 0], "value_present": [True, False]},
        "hollow_present": False,
    }
    assert (second["day_present"], second["code"], second["hollow_present"]) == (False, "a.jpg", True)


def test_given_kinds_in_json(packed, tmp_path):
    path = lines(
        tmp_path / "t.jsonl", [{"any": 1, "tags": ["b", "a"], "n": "1"}, {"any": {"é": []}, "tags": [], "n": 2}]
    )
    result = packed(path, columns={"any": "text", "tags": "label", "n": "int"})
    assert lists(result.rows) == [{"any": "1", "tags": [1, 0], "n": 1}, {"any": '{"é": []}', "tags": [], "n": 2}]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('{"a": 1}\n\n{"a": "x"}\n', "line 3: field 'a': it holds both numbers and text. --column a=text"),
        ('{"a": 1}\n{"a": \n', "line 2: Expecting value"),
        ("[1]\n", "line 1: it is no object"),
        ('{"a": 1, "a": 2}\n', "the same key twice"),
        ('{"a": 0.5}\n{"a": 9007199254740993}\n', "line 2: .* would round"),
        ('{"a": ' + "[" * 30 + "]" * 30 + "}\n", "nested more than 20 deep"),
        ('{"a": ' + "[" * 100_000 + "\n", "nested more than 20 deep"),
        ("".join(f'{{"a": {{"k{n}": 1}}}}\n' for n in range(10_001)), "over 10,000 different keys"),
    ],
    ids=range(8),
)
def test_bad_json_is_named(packed, tmp_path, content, words):
    (tmp_path / "t.jsonl").write_text(content)
    with pytest.raises(BuildError, match=words):
        packed(tmp_path / "t.jsonl")


def _shapes(inner):
    members = st.dictionaries(st.sampled_from("ab"), inner, min_size=1)
    return inner.map(lambda it: st.lists(it, max_size=2)) | members.map(st.fixed_dictionaries)


def _gappy(shapes):
    return shapes | shapes.map(lambda it: it | st.none())


_LEAVES = st.sampled_from([st.integers(-(2**63), 2**63 - 1), st.floats(allow_nan=False), st.booleans(), st.text("aé")])
_COLUMNS = st.recursive(_gappy(_LEAVES), lambda inner: _gappy(_shapes(inner)), max_leaves=4)


def _element(stored, at):
    return {name: _element(it, at) for name, it in stored.items()} if isinstance(stored, dict) else stored[at]


def _length(stored):
    return _length(next(iter(stored.values()))) if isinstance(stored, dict) else len(stored)


def _restored(stored, like):
    """Undoes the presence fields, and TFDS's turning a list of dicts into a dict of lists."""
    if isinstance(like, dict):
        present = {name: stored.get(f"{name}_present", True) for name in like}
        return {name: _restored(stored[name], like[name]) if present[name] else None for name in like}
    if not isinstance(like, list):
        return stored
    elements = [_element(stored, at) for at in range(_length(stored))]
    if isinstance(stored, dict) and "value_present" in stored:
        return [_restored(it, {"value": each})["value"] for it, each in zip(elements, like, strict=True)]
    return [_restored(it, each) for it, each in zip(elements, like, strict=True)]


@settings(max_examples=40)
@given(_COLUMNS.flatmap(lambda column: st.lists(st.fixed_dictionaries({"x": column}), min_size=1, max_size=3)))
def test_any_json_reads_back(packed, tmp_path_factory, rows):
    stored = lists(packed(lines(tmp_path_factory.mktemp("table") / "t.jsonl", rows)).rows)
    assert [_restored(each, row) for each, row in zip(stored, rows, strict=True)] == rows


def test_parquet_keeps_its_types(packed, tmp_path):
    table = {
        "small": pa.array([1, None], pa.int8()),
        "single": pa.array([0.1, 2], pa.float32()),
        "wide": pa.array([2**64 - 1, 0], pa.uint64()),
        "vector": pa.array([[0.1, 0.2], [1, 2]], pa.list_(pa.float32(), 2)),
        "word": pa.array(["a", "b"]).dictionary_encode(),
        "blob": pa.array([b"\xff", b""], pa.large_binary()),
        "price": [decimal.Decimal("1.10"), decimal.Decimal("2.00")],
        "time": pa.array([1, 0], pa.timestamp("ns")),
        "nested": [{"day": datetime.date(2024, 1, 2), "n": [1]}, None],
        "map": pa.array([[("k", 1)], []], pa.map_(pa.string(), pa.int64())),
    }
    pq.write_table(pa.table(table), tmp_path / "t.parquet", row_group_size=1)
    first, second = packed(tmp_path / "t.parquet").rows
    assert [first[name].dtype for name in ("small", "single", "wide", "vector")] == ["i1", "f4", "u8", "f4"]
    assert lists(first) == {
        "small": 1,
        "small_present": True,
        "single": float(np.float32(0.1)),
        "wide": 2**64 - 1,
        "word": "a",
        "vector": np.float32([0.1, 0.2]).tolist(),
        "blob": b"\xff",
        "price": "1.10",
        "nested_present": True,
        "time": "1970-01-01 00:00:00.000000001",
        "nested": {"day": "2024-01-02", "n": [1]},
        "map": {"key": ["k"], "value": [1]},
    }
    assert (second["small_present"], second["nested_present"]) == (False, False)
    (tmp_path / "t.parquet").write_bytes((tmp_path / "t.parquet").read_bytes()[:-9])
    with pytest.raises(BuildError, match="can't be read as Parquet"):
        packed(tmp_path / "t.parquet")


def test_image_and_audio_columns(packed, tmp_path):
    (tmp_path / "media").mkdir()
    Image.new("RGB", (8, 4), "red").save(tmp_path / "media/a.png")
    soundfile.write(tmp_path / "media/a.wav", np.int16([1, -2]), 8000)
    (tmp_path / "t.csv").write_text("photo,sound,n\nmedia\\a.png,media/a.wav,1\n,,2\n")
    first, second = packed(tmp_path / "t.csv", columns={"photo": "image", "sound": "audio"}, max_side=4).rows
    assert (first["photo"].tolist(), first["sound"].tolist()) == ([[[255, 0, 0]] * 4] * 2, [1, -2])
    assert (first["photo_present"], second["photo_present"], second["sound_present"]) == (True, False, False)
    file = io.BytesIO()
    Image.new("L", (2, 2)).save(file, "JPEG")
    pq.write_table(pa.table({"image": [{"bytes": file.getvalue(), "path": None}]}), tmp_path / "t.parquet")
    assert packed(tmp_path / "t.parquet", columns={"image": "image"}).stored("image") == [[file.getvalue()]]


def test_files_are_split_by_their_names(packed, tmp_path):
    for name, text in {"train-10.csv": "a\n3", "train-2.csv": "a\n2", "test.csv": "a,b\n1,x", ".DS_Store": ""}.items():
        (tmp_path / name).write_text(text)
    result = packed(tmp_path)
    assert (result.column("a"), result.column("b_present"), result.column("b", "test")) == ([2, 3], [0, 0], ["x"])
    assert "has the columns ['b']" in result.warnings[0]
    assert list(packed({"fit": tmp_path / "train-*.csv"}).records) == ["fit"]
    (tmp_path / "more.csv").write_text("a\n4")
    with pytest.raises(UsageError, match=r"more\.csv is not"):
        packed(tmp_path)


def test_a_row_stays_in_its_split_as_data_is_added(packed, tmp_path):
    def splits(numbers, **settings):
        (tmp_path / "t.csv").write_text("n,group\n" + "".join(f"{n},{n % 40}\n" for n in numbers))
        result = packed(tmp_path / "t.csv", holdout={"validation": 0.2, "test": 0.1}, **settings)
        return {name: set(result.column("n", name)) for name in result.records}

    before, after = splits(range(500)), splits([0.5, *reversed(range(700))])
    assert all(before[name] <= after[name] for name in before)
    assert sorted(n for each in before.values() for n in each) == list(range(500))
    assert 70 < len(before["validation"]) < 130 and 30 < len(before["test"]) < 70
    assert sorted(before["test"])[:4] == [4, 30, 35, 62]  # Pinned: no later release may move a row.
    groups = [{n % 40 for n in each} for each in splits(range(200), holdout_by="group").values()]
    assert sum(map(len, groups)) == 40
