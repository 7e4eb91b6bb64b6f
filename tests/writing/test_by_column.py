"""Reading and encoding by column must give what Python's own parsers and the row encoder give."""

import csv
import io

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwriter.codec.encoder import Encoder
from shardwriter.errors import BuildError
from shardwriter.packing.settings import Settings
from shardwriter.packing.tables import cells, csv_blocks
from shardwriter.packing.tables.arrow_types import kind_of, simplified
from shardwriter.packing.tables.delimited import Delimited
from shardwriter.writing.values.by_column import encode_columns
from shardwriter.writing.values.images import ImageOptions
from shardwriter.writing.values.layout import layout

pytestmark = pytest.mark.quick

_NUMBERS = ["bool", "int8", "int64", "uint32", "uint64", "float16", "float32", "float64"]
_TYPES = st.recursive(
    st.sampled_from([pa.null(), pa.string(), pa.binary(), *map(pa.type_for_alias, _NUMBERS)]),
    lambda inner: inner.map(pa.list_) | st.dictionaries(st.sampled_from("ab"), inner, min_size=1).map(pa.struct),
    max_leaves=4,
)


def _value(kind, random, gaps):
    if kind == pa.null() or random.random() < gaps:
        return None
    if pa.types.is_list(kind):
        return [_value(kind.value_type, random, gaps) for _ in range(random.integers(3))]
    if pa.types.is_struct(kind):
        return {member.name: _value(member.type, random, gaps) for member in kind}
    if kind in (pa.string(), pa.binary()):
        return "é" * random.integers(random.choice([3, 150]))
    if pa.types.is_integer(kind):
        return int(np.frombuffer(random.bytes(8), str(kind))[0]) >> int(random.integers(kind.bit_width))
    return bool(random.integers(2)) if kind == pa.bool_() else np.float16(random.normal())


@settings(max_examples=40)
@given(_TYPES, st.sampled_from([0, 0.3]), st.sampled_from([5, 400]))
def test_columns_give_the_records_that_rows_do(arrow_type, gaps, count):
    random = np.random.default_rng(count)
    column = pa.array([_value(arrow_type, random, gaps) for _ in range(count)], arrow_type)
    data = pa.record_batch({"x": simplified(column), "n": range(count)})[1:]
    kind, rows = kind_of(data.to_struct_array()), data.to_pylist()
    storage = layout(kind, ImageOptions())
    encoder, expected = Encoder(storage.feature), []
    for first in range(0, len(rows), 100):  # So few are joined without NumPy.
        expected += encoder.encode_pairs(
            (((None, storage.convert(row))) for row in rows[first : first + 100]), 1 << 30
        ).records
    assert list(encode_columns(kind, data)) == expected
    assert list(encode_columns(kind, rows)) == expected


_CELL = st.sampled_from(["x", "", " ", '"a,b"', '"c\nd"', '"e\r\n""f"""', '""', '5"', '"g"h', "\ufeff", "a", "b", '"'])
_ROW = st.tuples(
    st.lists(_CELL, min_size=2, max_size=2) | st.lists(_CELL, max_size=3), st.sampled_from(["\n", "\r\n", "\r"])
)


@settings(max_examples=150)
@given(st.lists(_ROW, max_size=8), st.sampled_from([1, 9, 1000]))
def test_blocks_hold_the_rows_and_lines_that_the_csv_module_reads(tmp_path_factory, rows, size):
    text, path = (
        "a,b\n" + "".join(",".join(row) + end for row, end in rows) + "y,z",
        tmp_path_factory.getbasetemp() / "t.csv",
    )
    path.write_bytes(text.encode())
    reader, expected, line = csv.reader(io.StringIO(text, newline=""), strict=True), [], 1
    try:
        for row in reader:
            if row[:2] != ["a", "b"] and len(row) >= 2 and "".join(row).strip() and not "".join(row[2:]).strip():
                expected.append((line, *row[:2]))
            line = reader.line_num + 1
    except csv.Error:
        expected = None
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(csv_blocks, "BATCH_BYTES", size)
        batches = Delimited(Settings(delimiter=",", header_line=1)).whole_file(str(path), 99)
        if expected is None:
            with pytest.raises(BuildError, match=f"line {line}: the row can't be read"):
                list(batches)
        else:
            assert [
                row for it in batches for row in zip(it.lines, it.column("a"), it.column("b"), strict=True)
            ] == expected


_NUMBER = st.sampled_from(
    [
        "0",
        "-7",
        " 12\xa0",
        "007",
        "+1",
        "+1.5",
        "1.",
        "1,234",
        "1.234,5",
        "1 234",
        "1\u202f234",
        "TRUE",
        "-nan",
        "Infinity",
        "",
        "NA",
        "1e-329",
        "9e308",
        str(2**63),
        str(-(2**63)),
        "1" * 400 + ".5",
        "1\n2",
    ]
) | st.floats().map(repr)


@settings(max_examples=150)
@given(st.lists(_NUMBER, min_size=1, max_size=3), st.sampled_from([0, 100]))
def test_a_column_reads_as_its_cells_do(texts, many_cells):
    texts = [""] * 4 + texts  # The first few are looked at one by one.
    values = [text.strip() for text in texts if text.strip() not in cells.MISSING]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cells, "_MANY_CELLS", many_cells)
        readings = cells.sight(pa.array(texts), cells.readings_for(None)).readings
    assert readings == [each for each in cells.readings_for(None) if all(cells.fits(each, cell) for cell in values)]
    for reading in readings:
        parsed = reading.parse(pa.array(texts)).drop_null().to_numpy(False)
        assert parsed.tobytes() == np.array(list(map(reading.parser(), values)), reading.dtype).tobytes()
