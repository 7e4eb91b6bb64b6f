"""The native core against plain Python, hashlib and protobuf, and under damaged input. `make fuzz` runs these too.

They import neither TensorFlow nor TFDS, so that they also run under a sanitizer or an emulator.
"""

import hashlib
import os
import random
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from shardwriter import native
from shardwriter.codec import columns
from shardwriter.codec.decode.columns import LargeRecords
from shardwriter.codec.decode.message import parse_lists
from shardwriter.codec.plan import Plan, _Kind, _Node
from shardwriter.codec.varints import pack_varints, varint
from shardwriter.format import frames
from shardwriter.sort.orders import HashOrder, stable_order

pytestmark = [pytest.mark.quick, pytest.mark.skipif(not native.is_available, reason="the native core is not compiled")]
many = settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", 150)))
INTEGERS = st.integers(-(2**63), 2**63 - 1) | st.integers(-(2**22), 2**22)
TAGS = {"b": columns.BYTES_LIST, "f": columns.FLOAT_LIST, "i": columns.INT64_LIST}
ROWS = st.lists(
    st.fixed_dictionaries(
        {
            "b": st.lists(st.binary(max_size=200), max_size=3),
            "f": st.lists(st.floats(width=32, allow_nan=False), max_size=40),
            "i": st.lists(INTEGERS, max_size=20),
        }
    ),
    min_size=1,
    max_size=6,
)


@many
@given(st.binary(max_size=70), st.lists(st.binary(max_size=140), max_size=20), st.lists(INTEGERS, max_size=20))
def test_ranks_are_the_leading_bits_of_md5(salt, keys, numbers):
    def rank(key):
        return int.from_bytes(hashlib.md5(salt + key).digest()[:8], "big") - 2**63

    assert HashOrder(salt).ranks(keys).tolist() == list(map(rank, keys))
    assert HashOrder(salt).ranks(np.array(numbers, np.int64)).tolist() == [rank(b"%d" % each) for each in numbers]


@many
@given(st.lists(st.tuples(INTEGERS, st.integers(0, 64), st.integers(0, 3000)), max_size=4), st.booleans())
def test_ranks_are_ordered_as_by_a_stable_sort(clusters, shuffles):
    rng = np.random.default_rng(0)
    parts = [rng.integers(0, 2**bits, count, np.uint64).view(np.int64) + low for low, bits, count in clusters]
    ranks = np.concatenate([np.empty(0, np.int64), *map(np.sort, parts)])
    ranks = rng.permutation(ranks) if shuffles else ranks
    assert stable_order(ranks).tolist() == np.argsort(ranks, kind="stable").tolist()


@many
@given(st.lists(INTEGERS, max_size=50), st.sampled_from("?bBhHiIqQ"))
def test_varints_of_every_dtype(numbers, code):
    values = np.array(numbers, np.int64).astype(code)
    packed, offsets = pack_varints(values, np.arange(len(values) + 1))
    assert frames.split(packed, offsets[:-1], offsets[1:]) == [varint(each) for each in values.tolist()]


@many
@given(st.lists(st.integers(0, 10_000), max_size=5))
def test_frames_are_those_that_python_makes(sizes):
    records = [random.Random(size).randbytes(size) for size in sizes]
    framed = frames.Frames.of(records)
    assert (framed.data, list(framed)) == (b"".join(frames.frame_parts(records)), records)


def joined(rows):
    starts = {name: columns.starts_of([len(row[name]) for row in rows]) for name in TAGS}
    flat = {name: [value for row in rows for value in row[name]] for name in TAGS}
    values = {"f": np.array(flat["f"], np.float32), "i": np.array(flat["i"], np.int64)}
    found = [columns.Column(name, columns.numbers(array, starts[name])) for name, array in values.items()]
    return columns.join_records([*found, columns.Column("b", columns.strings(flat["b"], starts["b"]))], len(rows), {})


def by_protobuf(record):
    lists = parse_lists(record)
    kinds = {"b": "bytes_list", "f": "float_list", "i": "int64_list"}
    return {name: list(getattr(lists[name], kind).value) if name in lists else [] for name, kind in kinds.items()}


def by_core(records):
    """By name, each record's values. A field that the core leaves to protobuf is left out."""
    framed, found = frames.Frames.of(records), {}
    fields = tuple((name.encode(), tag) for name, tag in TAGS.items())
    for name, column in zip(TAGS, native.core.parse_columns(framed.data, *framed.record_spans(), fields), strict=True):
        if column:
            values = np.frombuffer(column[0], np.float32 if name == "f" else np.int64)
            values = frames.split(framed.data, values[::2], values[1::2]) if name == "b" else values.tolist()
            ends = np.cumsum(np.frombuffer(column[1], np.int64)).tolist()
            found[name] = [values[start:end] for start, end in zip([0, *ends], ends, strict=False)]
    return found


def plan_of_lists():
    number = _Node(_Kind.NUMBERS, shape=(None,))
    members = (
        _Node(_Kind.SEQUENCE, children=(_Node(_Kind.STRING, 0, scalar_types=(bytes, str)),), shape=(None,)),
        number._replace(slot=1, array_kind="f", item_size=4),
        number._replace(slot=2, array_kind="i", item_size=8, least=-(2**63), greatest=2**63 - 1),
    )
    entries = tuple((name.encode(), tag, slot) for slot, (name, tag) in enumerate(TAGS.items()))
    return Plan(_Node(_Kind.DICT, children=members, names=tuple(TAGS)), 3, entries)


def encoded(examples):
    _, data, bounds, left = native.core.encode_examples(plan_of_lists(), enumerate(examples), 99, 1 << 30, 1 << 30)
    return list(frames.Frames(data, bounds)), left


@many
@given(ROWS)
def test_rows_and_columns_give_the_same_records_and_read_back(rows):
    records = list(joined(rows))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(native, "is_available", False)
        assert joined(rows) == records
    assert encoded(rows) == (records, [])
    assert list(map(by_protobuf, records)) == rows
    assert by_core(records) == {name: [row[name] for row in rows] for name in TAGS}


@many
@given(ROWS, st.randoms(use_true_random=False))
def test_a_damaged_record_is_parsed_as_protobuf_does_or_left_to_it(rows, rng):
    for _ in range(20):
        record = bytearray(joined(rows)[0])
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(record) + 1)
            record[at : at + rng.choice([0, 1, 1, 1, 9])] = rng.choice([b"", b"\xff", b"\x0a", rng.randbytes(1)])
        found = by_core([bytes(record)])
        if len(found) == len(TAGS) and all(map(any, found.values())):  # Protobuf may refuse a field that is skipped.
            assert repr({name: values[0] for name, values in found.items()}) == repr(by_protobuf(bytes(record)))


ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()) | st.binary(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("bfi"), inner) | st.tuples(inner),
    max_leaves=6,
)
ARRAYS = st.builds(
    lambda shape, dtype, step: np.ones(shape, dtype)[..., ::step] if shape else np.ones((), dtype),
    st.lists(st.integers(0, 4), max_size=3).map(tuple),
    st.sampled_from(["<f4", ">f4", "<i8", ">i8", "<u8", "?", "O", "U2", "M8[s]"]),
    st.sampled_from([1, 2, -1]),
)


@many
@given(st.sampled_from("bfi"), ANYTHING | ARRAYS)
def test_any_value_is_stored_as_it_is_or_left_to_python(name, value):
    example = {"b": [], "f": [], "i": []} | {name: value}
    records, left = encoded([example])
    if records:
        with np.errstate(over="ignore"):
            given = np.array(value, {"b": object, "f": np.float32, "i": np.int64}[name]).tolist()
        assert repr(by_protobuf(records[0])[name]) == repr(
            [each.encode() if type(each) is str else each for each in given]
        )
    else:
        assert left[0][1] is example


def values_in(value):
    members = [*value, *value.values()] if type(value) is dict else value if type(value) in (list, tuple) else ()
    return 1 + sum(map(values_in, members))


@many
@given(ANYTHING, st.integers(0, 9))
def test_plain_values_are_counted_up_to_a_limit(value, limit):
    count = native.core.count_plain_values(value, 99, limit)
    assert count == values_in(value) if values_in(value) <= limit else count > limit
    assert native.core.count_plain_values([value, {"a": object()}], 99, 999) == 0


NUMERALS = st.from_regex(r" ?[-+]?[0-9_]{0,21}(\.[0-9]{0,30})?(e-?[0-9]{1,3})?\n?", fullmatch=True)
NUMBERS = st.booleans() | st.integers() | INTEGERS.map(np.int64) | st.floats() | st.floats(width=32).map(np.float32)


@many
@given(NUMBERS | INTEGERS.map(float) | NUMERALS | NUMBERS.map(str))
def test_a_number_of_another_type_is_converted_as_numpy_does(value):
    for name, dtype in ("f", np.float32), ("i", np.int64):
        for record in encoded([{"b": [], "f": [], "i": []} | {name: [value]}])[0]:
            with np.errstate(over="ignore"):
                assert repr(by_protobuf(record)[name]) == repr([np.array(value, dtype).item()])


def test_the_core_takes_numbers_as_tables_give_them():
    (record,), _ = encoded([{"b": [], "f": ["0.5", 2**40, True, np.int32(3)], "i": [" 7", 2.0, np.bool_(True)]}])
    assert by_protobuf(record) == {"b": [], "f": [0.5, 2**40, 1, 3], "i": [7, 2, 1]}


def lines_in(png):
    assert struct.unpack(">I", png[-16:-12])[0] == zlib.crc32(png[37:-16])
    return zlib.decompress(png[41:-16])


def unfiltered(lines, height, row_bytes, step):
    """PNG's definition, a byte at a time."""
    rows = [bytearray(step + row_bytes)]
    for line in (lines[y * (row_bytes + 1) :][: row_bytes + 1] for y in range(height)):
        above, row = rows[-1], bytearray(step)
        for x, residue in enumerate(line[1:]):
            left, up, corner = row[x], above[x + step], above[x]
            paeth = min((left, up, corner), key=lambda each: abs(left + up - corner - each))
            row.append((residue + (0, left, up, (left + up) // 2, paeth)[line[0]]) % 256)
        rows.append(row)
    return b"".join(row[step:] for row in rows[1:])


@many
@given(st.integers(1, 40), st.integers(1, 70), st.integers(1, 4), st.sampled_from([8, 16]), st.integers(0, 2**32))
def test_a_png_holds_its_pixels(height, width, channels, depth, seed):
    rng, step = np.random.default_rng(seed), channels * depth // 8
    steps = rng.geometric(rng.choice([0.01, 0.5, 0.99]), (height, width, step)) - 1
    pixels = (steps.cumsum(rng.integers(3)) * (rng.random((height, 1, 1)) < rng.choice([0.1, 1]))).astype(np.uint8)
    (png,) = native.core.encode_pngs(pixels.tobytes(), height, width, channels, depth, zlib.compress)
    assert png is None or unfiltered(lines_in(png), height, width * step, step) == pixels.tobytes()


@many
@given(st.lists(st.integers(0, 150), min_size=3, max_size=3), st.integers(200, 300), st.integers(0, 2**32))
def test_a_png_with_black_margins_holds_its_pixels(heights, width, seed):
    rng, (top, middle, bottom) = np.random.default_rng(seed), heights
    step, noise = rng.choice([1, 2]), rng.choice([0, 0.001, 1])
    pixels = np.zeros((top + middle + bottom + 1, width * step), np.uint8)
    pixels[top : top + middle] = rng.integers(0, 9, (middle, width * step)) * (rng.random((middle, 1)) < noise)
    pixels[top : top + middle, 50:99] = 255
    before = rng.integers(0, 256, pixels.shape, np.uint8)  # Its lines are left in the writer's buffer.
    _, png = native.core.encode_pngs(np.stack([before, pixels]), len(pixels), width, 1, 8 * step, zlib.compress)
    assert [png] == native.core.encode_pngs(pixels, len(pixels), width, 1, 8 * step, zlib.compress)
    assume(png)
    assert native.core.unfilter_png(lines_in(png), width * step, step) == pixels.tobytes()


@many
@given(st.integers(1, 12), st.integers(1, 20), st.integers(1, 8), st.integers(0, 2**32))
def test_every_filter_is_undone(height, width, step, seed):
    rng = np.random.default_rng(seed)
    lines = rng.integers(0, rng.choice([3, 256]), (height, 1 + width * step), np.uint8)
    lines[:, 0] = rng.integers(0, 5, height)
    wanted = unfiltered(lines.tobytes(), height, width * step, step)
    assert native.core.unfilter_png(lines.tobytes(), width * step, step) == wanted
    lines[-1, 0] = 5
    for damaged in (lines.tobytes(), lines.tobytes()[:-1]):
        with pytest.raises(ValueError, match="line"):
            native.core.unfilter_png(damaged, width * step, step)


def test_a_png_of_many_blocks_whose_rarest_bytes_would_need_long_codes():
    pixels = np.random.default_rng(0).geometric(0.45, (300, 500)).cumsum(1).astype(np.uint8)
    for image in (pixels, np.random.default_rng(0).integers(0, 256, pixels.shape, np.uint8)):
        (png,) = native.core.encode_pngs(image, 300, 500, 1, 8, zlib.compress)
        assert unfiltered(lines_in(png), 300, 500, 1) == image.tobytes()


@many
@given(st.lists(st.tuples(st.integers(-2, 20_000), st.integers(-2, 5000)), max_size=8))
def test_spans_are_read_whole_or_not_at_all(tmp_path_factory, spans):
    content, path = random.Random(0).randbytes(19_000), tmp_path_factory.getbasetemp() / "spans"
    path.write_bytes(content)
    offsets, sizes = np.array(sorted(spans), np.int64).reshape(-1, 2).T.copy()
    places = columns.starts_of(sizes.clip(0))
    target = bytearray(places[-1])
    with path.open("rb") as file:
        is_whole = native.core.read_spans(file.fileno(), offsets, sizes, target, places[:-1])
    if is_whole:
        assert target == b"".join(content[offset : offset + size] for offset, size in sorted(spans))
    else:
        assert any(offset < 0 or size < 0 or offset + size > len(content) for offset, size in spans)


@many
@given(ROWS, st.integers(3000, 9000), st.randoms(use_true_random=False))
def test_a_large_string_is_read_apart_or_not_at_all(tmp_path_factory, rows, size, rng):
    rows = [row | {"b": [random.Random(size).randbytes(size + 2000)]} for row in rows]
    framed, path = frames.Frames.of(list(joined(rows))), tmp_path_factory.getbasetemp() / "large"
    content, sizes = bytearray(framed.data), np.diff(framed.bounds)

    def read():
        path.write_bytes(content)
        with path.open("rb") as file:
            return native.core.read_large_records(file.fileno(), framed.bounds[:-1], sizes)

    name, strings, rests = read()
    assert list(map(by_protobuf, LargeRecords(name.decode(), strings, rests))) == rows
    content[rng.choice([rng.randrange(40), rng.randrange(len(content))])] ^= rng.randint(1, 255)
    assert read() is None
    content[:] = framed.data[: rng.randrange(len(content))]
    assert read() is None


@pytest.mark.parametrize("span", [(-1, 2), (3, 2), (0, 11), (2**62, 2**62 + 1)])
def test_a_span_outside_its_buffer_is_refused(span):
    starts, ends = np.array(span)[:, None]
    for function in (native.core.gather, native.core.split, lambda *spans: native.core.parse_columns(*spans, ())):
        with pytest.raises(ValueError, match="outside"):
            function(bytes(10), starts, ends)
    assert frames.damaged_frames(bytes(10), starts, ends).tolist() == [0]


@pytest.mark.parametrize("size", [0, 4, 6])
def test_a_target_of_the_wrong_size_is_refused(size):
    with pytest.raises(ValueError, match="fill"):
        native.core.gather(bytes(10), np.array([1]), np.array([6]), bytearray(size))


OUT_OF_MEMORY = """
import resource, numpy as np, psutil
from shardwriter.native import core
data, values, starts = bytes(1 << 24), np.full(1 << 26, -1, np.int8), np.zeros(100, np.int64)
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (1 << 26), -1))
for call in (
    lambda: core.split(data, starts, starts + len(data)),
    lambda: core.pack_varints(values, starts),
    lambda: core.frame_records([data] * 100),
    lambda: core.encode_pngs(values, 1 << 13, 1 << 13, 1, 8, bytes),
):
    try:
        call()
    except MemoryError:
        print("MemoryError")
"""


@pytest.mark.skipif("FUZZ_EXAMPLES" in os.environ, reason="a sanitizer or an emulator needs the address space")
def test_running_out_of_memory_is_an_error():
    assert subprocess.check_output([sys.executable, "-c", OUT_OF_MEMORY], text=True).split() == ["MemoryError"] * 4
