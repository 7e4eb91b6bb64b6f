"""Each table format, in files that its own library wrote."""

import bz2
import datetime
import gzip
import io
import json
import lzma

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from shardwriter import BuildError, UsageError
from shardwriter.packing.settings import Settings
from shardwriter.packing.tables import json_rows
from shardwriter.packing.tables.batch import BATCH_BYTES
from shardwriter.packing.tables.parquet import Parquet

ROWS = [{"id": 1, "name": "Café"}, {"id": 2, "name": "tea"}]
PACKERS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}
PACKERS["zst"] = lambda data: pa.compress(data, "zstd", asbytes=True)


@pytest.fixture
def parquet(packed, tmp_path):
    def parquet(columns, settings=None, **options):
        pq.write_table(pa.table(columns), tmp_path / "t.parquet", **options)
        return packed(tmp_path / "t.parquet", **settings or {})

    return parquet


@pytest.mark.parametrize("compression", [pytest.param(it, marks=[pytest.mark.slow] * (it != "gz")) for it in PACKERS])
def test_any_table_may_be_compressed(packed, tmp_path, compression):
    frame, compress = pd.DataFrame(ROWS), PACKERS[compression]
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    frame.to_json(tmp_path / "t.json", orient="records", indent=1)
    frame.to_parquet(tmp_path / "t.parquet")
    pyarrow.feather.write_feather(frame, tmp_path / "t.feather")
    np.savez(tmp_path / "t.npz", id=[1, 2], name=["Café", "tea"])
    clean = packed(tmp_path / "t.csv")
    assert clean.rows == ROWS
    for plain in list(tmp_path.iterdir()):
        path, data = plain.with_name(f"{plain.name}.{compression}"), plain.read_bytes()
        path.write_bytes(compress(data[:9]) + compress(data[9:]))  # as parallel compressors write
        assert packed(plain).records == packed(path).records == clean.records
        path.write_bytes(compress(data)[:-5])
        with pytest.raises(BuildError, match="is not a whole"):
            packed(path)
    (path := tmp_path / f"unpacked.csv.{compression}").write_bytes((tmp_path / "t.csv").read_bytes())
    assert packed(path).records == clean.records


@pytest.mark.parametrize("window", [3, 7, BATCH_BYTES])
def test_a_json_array_is_read_as_its_lines_are(packed, tmp_path, monkeypatch, window):
    monkeypatch.setattr(json_rows, "BATCH_BYTES", window)
    rows = [{"text": '],{"\\é', "n": 2**70, "x": [float("inf")]}, {"text": "", "n": -1}]
    (tmp_path / "t.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    path, clean = tmp_path / "t.json", packed(tmp_path / "t.jsonl").records
    for text in json.dumps(rows), "\ufeff\r\n" + json.dumps(rows, indent=2).replace("\n", "\r\n"):
        path.write_bytes(text.encode())
        assert packed(path).records == clean
    path.write_text(f'[{json.dumps(rows[0])},\n12345.5e10,\n{{"a": 1, "a": 2}}, {json.dumps(rows[1])}]')
    result = packed(path, skip_bad=2)
    assert result.records == clean
    assert "line 2: it is no object" in result.skipped[0] and "line 3: an object has the same key" in result.skipped[1]
    for text, words in {
        '[{"a": 1},\n{"a": 2}': "line 2: , or ] should follow",
        '[{"a": 1},\n{"a":\n}]': "line 3: Expecting value",
        '[{"a": 1}]\n[{"a": 2}]': "line 2: more follows",
        " [ ] ": "has no rows",
    }.items():
        path.write_text(text)
        with pytest.raises(BuildError, match=words):
            packed(path)


def test_text_by_line_and_by_file(packed, tmp_path):
    for name, text in {
        "train/pos/a test.txt": "\ufeffa, b\r\n\r\nc\u2028d",
        "train/neg/b.txt": "e\n",
        "test/neg/c.txt": "",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_bytes(text.encode())
    lines = packed(tmp_path / "train/pos", source_format="lines")
    assert lines.column("text") == ["a, b", "", "c\u2028d"] and "has blank lines" in lines.warnings[0]
    (tmp_path / "train/neg/bad.txt").write_bytes(b"\xe9")
    result = packed(tmp_path, source_format="text-files", skip_bad=1)
    assert result.features["label"].names == ["neg", "pos"] and "bad.txt is not UTF-8" in result.skipped[0]
    assert result.rows == [
        {"text": "e\n", "label": 0, "file_name": "train/neg/b.txt"},
        {"text": "a, b\n\nc\u2028d", "label": 1, "file_name": "train/pos/a test.txt"},
    ]
    assert result.column("text", "test") == [""]
    with pytest.raises(BuildError, match=r"--source-format.*lines"):
        packed(tmp_path)
    (tmp_path / "poem.txt").write_text("one\ntwo\n")
    with pytest.raises(BuildError, match="--source-format lines"):
        packed(tmp_path / "poem.txt")
    (tmp_path / "poem.txt").write_text("one\ntwo\n", "utf-16-le")
    with pytest.raises(BuildError, match="--encoding utf-16-le"):
        packed(tmp_path / "poem.txt", source_format="lines")


def test_numpy_arrays_keep_their_values(packed, tmp_path, monkeypatch):
    monkeypatch.setattr("shardwriter.packing.tables.npy._MAX_ROWS", 2)
    grid = np.arange(30, dtype=np.float32).reshape(5, 2, 3)
    arrays = {"c": grid, "fortran": np.asfortranarray(grid), "swapped": grid.astype(">i2"), "label": np.uint8(range(5))}
    np.savez_compressed(tmp_path / "t.npz", **arrays, day=np.array(["2024-01-02", "NaT"] * 2 + ["9999-12-31"], "M8[D]"))
    rows = packed(tmp_path / "t.npz").rows
    for name, array in arrays.items():
        stored = np.stack([row[name] for row in rows])
        assert stored.tolist() == array.tolist() and stored.dtype.name == array.dtype.name
    assert [row["day"] for row in rows if row["day_present"]] == ["2024-01-02", "2024-01-02", "9999-12-31"]
    np.save(tmp_path / "a.npy", np.array([(1, "é")], [("n", ">i4"), ("word", "U3")]))
    assert packed(tmp_path / "a.npy").rows == [{"n": 1, "word": "é"}]
    np.save(tmp_path / "a.npy", grid[0])
    np.save(tmp_path / "b.npy", grid[1].T)
    with pytest.raises(BuildError, match="numpy-files"):
        packed(tmp_path / "*.npy")
    by_row, by_file = (packed(tmp_path / "*.npy", source_format=it) for it in ("numpy", "numpy-files"))
    assert by_row.column("value") == grid[0].tolist() + grid[1].T.tolist()
    assert by_file.column("value") == [grid[0].tolist(), grid[1].T.tolist()]
    assert by_file.column("file_name") == ["a.npy", "b.npy"]


def test_numpy_files_that_are_no_table(packed, tmp_path):
    np.savez(tmp_path / "t.npz", x=[1, 2], version=3)
    with pytest.raises(BuildError, match="must have one length"):
        packed(tmp_path / "t.npz")
    assert packed(tmp_path / "t.npz", columns={"version": "drop"}).rows == [{"x": 1}, {"x": 2}]
    whole, objects = io.BytesIO(), io.BytesIO()
    np.save(whole, np.arange(9))
    np.save(objects, np.array([{}]))
    sound = whole.getvalue()
    for data, words in (sound[:-1], "ends too soon"), (sound * 2, "more follows"), (objects.getvalue(), "pickled"):
        (tmp_path / "t.npy").write_bytes(data)
        with pytest.raises(BuildError, match=words):
            packed(tmp_path / "t.npy")


def test_partition_columns_come_from_the_folders_below_the_source(packed, tmp_path):
    table = pa.table({"x": [1, 2, 3], "pet": ["a/b é", "dog", None], "year": [2024, 2024, 2025], "zip": ["01"] * 3})
    folder = tmp_path / "run=7/t"
    pq.write_to_dataset(table, folder, partition_cols=["pet", "year", "zip"])
    for source in folder, f"{folder}/**/*.parquet":
        rows = sorted(packed(source).rows, key=lambda row: row["x"])
        for row in rows:
            row["pet"] = row["pet"] if row.pop("pet_present") else None
        assert rows == table.to_pylist()
    assert packed(folder, columns={"pet": "label"}).features["pet"].names == ["a/b é", "dog"]
    (folder / "_delta_log").mkdir()
    with pytest.raises(BuildError, match="Delta Lake"):
        packed(folder)
    for suffix, text in {"csv": "x\n1\n", "jsonl": '{"x": 1}\n'}.items():
        (tmp_path / suffix / "year=2024").mkdir(parents=True)
        (tmp_path / suffix / f"year=2024/part.{suffix}").write_text(text)
        assert packed(tmp_path / suffix).rows == [{"x": 1, "year": 2024}]


def test_a_partition_column_moves_no_row_to_another_split(packed, tmp_path):
    pq.write_to_dataset(pa.table({"x": range(40), "k": [1] * 40}), tmp_path, partition_cols=["k"])
    whole, alone = (packed(source, holdout={"test": 0.5}) for source in (tmp_path, tmp_path / "k=1"))
    assert whole.column("x", "test") == alone.column("x", "test")
    with pytest.raises(BuildError, match="no examples"):  # All rows have one k, so they all go to one split.
        packed(tmp_path, holdout={"test": 0.5}, holdout_by="k")


def test_times_far_from_today(parquet):
    moments = [datetime.datetime(9999, 12, 31, 23, 59, 59, 999999), datetime.datetime(1, 1, 1), None]
    spark = {
        "t": pa.array(moments),
        "nested": [[{"t": each}] for each in moments],
        "ns": pa.array([1, -1, 0], "timestamp[ns]"),
    }
    result = parquet(spark, use_deprecated_int96_timestamps=True, store_schema=False)
    assert result.column("t") == ["9999-12-31 23:59:59.999999000", "0001-01-01 00:00:00.000000000", ""]
    assert [row["nested"]["t"][0] for row in result.rows] == result.column("t")
    assert result.column("ns")[:2] == ["1970-01-01 00:00:00.000000001", "1969-12-31 23:59:59.999999999"]
    last = {
        "utc": pa.array([2**63 - 1, 0], pa.timestamp("us", "UTC")),
        "tokyo": pa.array([2**63 - 1, 0], pa.timestamp("ns", "Asia/Tokyo")),
        "day": pa.array([2**31 - 1, 0], pa.date32()),
    }
    assert parquet(last).rows == [
        {"utc": "294247-01-10 04:00:54.775807Z", "tokyo": "2262-04-11 23:47:16.854775807Z", "day": "5881580-07-11"},
        {"utc": "1970-01-01 00:00:00.000000Z", "tokyo": "1970-01-01 09:00:00.000000000+0900", "day": "1970-01-01"},
    ]
    bad = {"n": [1], "t": pa.array([86_400_000], pa.time32("ms"))}
    with pytest.raises(BuildError, match=r"no time of day.*--column t=drop"):
        parquet(bad)
    assert parquet(bad, {"columns": {"t": "drop"}}).rows == [{"n": 1}]


def test_what_a_parquet_schema_says_beside_the_values(parquet):
    grids = np.arange(24, dtype=np.int32).reshape(1, 2, 3, 4).transpose(0, 3, 2, 1)
    result = parquet({"grid": pa.FixedShapeTensorArray.from_numpy_ndarray(grids)})
    assert result.column("grid") == grids.tolist()
    unclear = pa.FixedShapeTensorArray.from_numpy_ndarray(grids.transpose(0, 2, 1, 3))
    assert "is stored flat" in parquet({"grid": unclear}).warnings[0]
    indexed = pa.Table.from_pandas(pd.DataFrame({"x": [1, 2]}, pd.RangeIndex(100, 104, 2, name="id")))
    assert parquet(indexed, row_group_size=1).rows == [{"id": 100, "x": 1}, {"id": 102, "x": 2}]
    months = pa.Table.from_pandas(pd.DataFrame({"month": pd.period_range("2024-01", periods=1, freq="M")}))
    assert "counts of periods since 1970" in parquet(months).warnings[0]
    with pytest.raises(BuildError, match=r"field 'text'.*UTF8"):
        parquet({"text": pa.array([b"\xff"]).view(pa.string())})
    with pytest.raises(UsageError, match="no column 'b'"):
        parquet({"a": [1]}, {"columns": {"b": "raw"}})


LONG = pa.DictionaryArray.from_arrays([0] * 700 + [1] * 800, ["short", "long " * 20_000])


@pytest.mark.parametrize(
    ("column", "options"),
    [
        (lambda: LONG, {"store_schema": False}),
        (lambda: LONG, {}),
        (lambda: pa.ListArray.from_arrays([0] * 2000 + list(range(1501)), LONG), {"store_schema": False}),
        (lambda: pa.StructArray.from_arrays([LONG, LONG.indices], ["a", "b"]), {"store_schema": False}),
        (lambda: LONG.dictionary_decode(), {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}),
        (lambda: pa.FixedSizeListArray.from_arrays(np.zeros(6_000_000), 10_000), {}),
    ],
    ids=["text", "dictionary", "list", "struct", "delta", "zeros"],
)
def test_memory_follows_bytes_and_not_rows(tmp_path, column, options):
    pq.write_table(pa.table({"x": (values := column())}), tmp_path / "t.parquet", **options)
    rows, before = 0, pa.total_allocated_bytes()
    for batch in Parquet(Settings()).whole_file(str(tmp_path / "t.parquet")):
        assert batch.data.nbytes < 5 * BATCH_BYTES
        assert pa.total_allocated_bytes() - before < 40 << 20
        rows += len(batch.lines)
    assert rows == len(values)
