"""CSV and TSV files as people save them."""

import csv
import gzip
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwriter import BuildError, UsageError

CLEAN = 'id,name,price\n1,"Café, le",2.5\n2,tea,10.25\n3,"a ""b""",7.0\n'
ROWS = [
    {"id": 1, "name": "Café, le", "price": 2.5},
    {"id": 2, "name": "tea", "price": 10.25},
    {"id": 3, "name": 'a "b"', "price": 7.0},
]
SEMICOLONS = 'id;name;price\n1;Café, le;2,5\n2;tea;10,25\n3;"a ""b""";7\n'


@pytest.fixture
def table(packed, tmp_path):
    def table(content, file="t.csv", **settings):
        (tmp_path / file).write_bytes(content if isinstance(content, bytes) else content.encode())
        return packed(tmp_path / file, **settings)

    return table


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\n", 2).rstrip(),
        SEMICOLONS,
        "Prices, 2024\n\n" + SEMICOLONS,
        "sep=;\n" + SEMICOLONS,
        SEMICOLONS.replace(";", "\t").replace(",5", ".5").replace(",25", ".25"),
        "Prices,,\n,,\n" + CLEAN,
        "\n# Exported today\n# Source: a shop\n" + CLEAN,
        CLEAN.replace("2,tea", "\n  \n,,\n2,tea") + ",,\n\n",
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace(",", ", ").replace(",  ", ", "),
        CLEAN.replace("price", "price ").replace("2.5", " 25e-1 "),
    ],
)
def test_a_saved_file_gives_the_clean_result(table, content):
    assert table(content).records == table(CLEAN).records


def test_the_clean_result_with_gzip_and_encodings(table):
    clean = table(CLEAN)
    assert (clean.rows, clean.warnings) == (ROWS, [])
    assert table(gzip.compress(CLEAN.encode()), "T.CSV.GZ").records == clean.records
    for encoding in ("cp1252", "utf-16"):
        assert table(CLEAN.encode(encoding), encoding=encoding).records == clean.records
    assert "title: 'Prices'" in table("Prices\n" + CLEAN).warnings[0]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["007", "12"], ["007", "12"]),
        (["+4912", "+4913"], ["+4912", "+4913"]),
        (["9223372036854775807", "-9223372036854775808"], [2**63 - 1, -(2**63)]),
        (["9223372036854775808", "1"], ["9223372036854775808", "1"]),
        (["0.1", "0.30000000000000004", "1e-300", "-inf"], [0.1, 0.1 + 0.2, 1e-300, float("-inf")]),
        (["1e308", "5e-324"], [1e308, 5e-324]),
        (["9007199254740993", "0.5"], ["9007199254740993", "0.5"]),
        (["9e308", "1"], ["9e308", "1"]),
        (['"1.234,5"', "7"], [1234.5, 7]),
        (['"1\n2"', "3"], ["1\n2", "3"]),
        (["TRUE", "false"], [True, False]),
        (['"1,234.5"', "7"], [1234.5, 7]),
        (['"1,234,567"', "7"], [1234567, 7]),
        (["1\u00a0234", "7"], [1234, 7]),
        (["2024-01-02", "1_000"], ["2024-01-02", "1_000"]),
        (["NA", "DE", ""], ["NA", "DE", ""]),
        (["#1", "'x'"], ["#1", "'x'"]),
    ],
)
def test_nothing_changes_silently(table, cells, values):
    assert table("name,value\n" + "".join(f"a,{cell}\n" for cell in cells)).column("value") == values


def test_an_empty_cell_differs_from_zero(table):
    result = table("a,n\nx,0\ny,\nz,NA\n")
    assert (result.column("n"), result.column("n_present")) == ([0, 0, 0], [True, False, False])
    assert "NA counts as missing" in result.warnings[0]


def test_commas_in_the_numbers_of_a_tsv_file_may_be_lists(table):
    with pytest.raises(BuildError, match="--decimal"):
        table(text := SEMICOLONS.replace(";", "\t"))
    assert table(text, decimal=",").records == table(CLEAN).records


def test_types_hold_for_the_whole_table(table):
    text = "a,b,c,d\n" + "1,1,1,1\n" * 9000 + "1.5,01,,#DIV/0!\n"
    with pytest.raises(BuildError, match="line 9002 has '#DIV/0!'"):
        table(text)
    result = table(text, columns={"d": "text"})
    result.records["train"][1:-1] = []
    assert result.rows == [
        {"a": 1, "b": "1", "c": 1, "c_present": True, "d": "1"},
        {"a": 1.5, "b": "01", "c": 0, "c_present": False, "d": "#DIV/0!"},
    ]


def test_options_settle_what_is_ambiguous(table):
    assert table("a;b\nx;1.234\n", decimal=",").column("b") == [1234]
    assert table("a;b\nx;1.234\n", decimal=".").column("b") == [1.234]
    assert table("x,1\ny,2\n", header_line=0).column("column_2") == [1, 2]
    assert table("land,2020\nx,2\n", header_line=1).rows == [{"land": "x", "2020": 2}]
    assert table('a\tb\n"x" y\t1\n', "t.tsv", quote="").column("a") == ['"x" y']
    assert table(",a\n0,x\n").rows == [{"index": 0, "a": "x"}]


def test_columns_of_a_given_kind(table):
    kinds = {"a": "int", "b": "text", "c": "label", "d": "bool", "e": "drop", "f": "float"}
    result = table("a,b,c,d,e,f\n007,1,10,yes,x,1\n2.0,2,9,0,x,\n3,3,,N,x,3\n", columns=kinds)
    assert result.features["c"].names == ["9", "10"]
    assert result.rows == [
        {"a": 7, "b": "1", "c": 1, "d": True, "f": 1, "f_present": True},
        {"a": 2, "b": "2", "c": 0, "d": False, "f": 0, "f_present": False},
        {"a": 3, "b": "3", "c": -1, "d": False, "f": 3, "f_present": True},
    ]


@pytest.mark.parametrize(
    ("content", "settings", "words"),
    [
        (CLEAN + "4,x\n5,y,1\n", {}, "line 5: the row has 2 cells, but the header names 3"),
        (CLEAN + "4,x,1,5\n5,y,1,5\n", {}, "line 5: the row has 4 cells"),
        (CLEAN + '4,"x,1\n5,y,1\n', {}, "line 5: the row can't be read"),
        (CLEAN + CLEAN, {}, "line 5: the header comes again"),
        ("a,b\n1,2,5\n2,3,5\n3,4,5\n", {}, "line 2: the row has 3 cells"),
        ("a,a\n1,2\n", {}, "2 columns are named 'a'"),
        ("Details,Values,\n" + CLEAN, {}, "line 2: .*--header-line"),
        ("x,1\ny,2\n", {}, "--header-line 0"),
        ("a;b\nx;1.234\n", {}, "such as 1.234.*--decimal"),
        ('a,b\nx,"1,234"\n', {}, "such as 1,234.*--decimal"),
        (CLEAN.encode("cp1252"), {}, "not UTF-8 text.*--encoding"),
        (CLEAN.encode("utf-16"), {}, "not UTF-8 text.*--encoding"),
        ("", {}, "is empty"),
        ("a,b\n", {}, "has no rows"),
        (CLEAN, {"columns": {"name": "int"}}, "line 2: field 'name': 'Café, le' is no int"),
    ],
)
def test_a_bad_file_is_named(table, content, settings, words):
    with pytest.raises(BuildError, match=words):
        table(content, **settings)


def test_doubtful_rows_and_classes_are_pointed_out(table):
    with pytest.raises(BuildError, match="line 5 looks like a row of totals"):
        table(CLEAN + "Total,,19.75\n")
    assert table(CLEAN + "Total,,19.75\n", totals="drop").records == table(CLEAN).records
    result = table("a,b\nx,pos\nx, pos \nx,Pos.\nx,é\nx,e\u0301\n", columns={"b": "label"})
    assert result.features["b"].names == ["Pos.", "pos", "é"]
    assert "'Pos.' and 'pos' are stored as two classes" in result.warnings[0]


def test_limits_and_damage(table):
    with pytest.raises(BuildError, match="a line of over 64"):
        table(gzip.compress(b"a,b\n1," + b"x" * 2**26, 1), "t.csv.gz")
    with pytest.raises(BuildError, match="not a whole gzip file"):
        table(gzip.compress(CLEAN.encode())[:-12], "t.csv.gz")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"columns": {"nme": "label"}}, "Did you mean 'name'"),
        ({"columns": {"name": "string"}}, "must be one of"),
        ({"max_side": 8}, "--max-side does not apply"),
        ({"holdout": {"validation": 10}}, "between 0 and 1"),
        ({"manual_dir": "x"}, "is not for this function"),
    ],
)
def test_wrong_usage(table, settings, words):
    with pytest.raises(UsageError, match=words):
        table(CLEAN, **settings)


@settings(max_examples=25)
@given(
    rows=st.lists(
        st.tuples(st.integers(-(2**63), 2**63 - 1), st.floats(allow_nan=False), st.text(',;\t|"\n\r é\\a')), min_size=1
    ),
    delimiter=st.sampled_from(",;\t|"),
)
def test_what_the_csv_module_writes_reads_back(packed, tmp_path_factory, rows, delimiter):
    rows = [(number, fraction, f"a{text}") for number, fraction, text in rows]
    text, path = io.StringIO(), tmp_path_factory.mktemp("table") / "t.csv"
    csv.writer(text, delimiter=delimiter).writerows([("a", "b", "c"), *rows])
    path.write_bytes(text.getvalue().encode())
    assert [(row["a"], row["b"], row["c"]) for row in packed(path, decimal=".").rows] == rows
