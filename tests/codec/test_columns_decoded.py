"""Decoding by column, with protobuf's own parser as the judge."""

import contextlib
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwriter import native
from shardwriter.codec.decode import columns, message
from shardwriter.codec.decode.batch import finished, map_columns
from shardwriter.codec.decode.example import compile_decoder
from shardwriter.codec.schema import Group, Leaf, Repeated
from tests.read.judge import assert_batch_of

pytestmark = pytest.mark.quick

FEATURES = Group(
    {
        "a": Leaf("tensor", "int64", (None,)),
        "ab": Leaf("tensor", "uint16"),
        "b": Leaf("tensor", "float32", (None, 2)),
        "text": Leaf("text"),
        "é" * 70: Leaf("tensor", "int32", (None,), encoding="bytes"),
    }
)
Example = message._declare()
integers = st.integers(0, 63).flatmap(lambda bits: st.integers(-(1 << bits), (1 << bits) - 1))
lists = st.tuples(
    st.tuples(st.just("int64_list"), st.lists(integers, max_size=30) | st.lists(st.integers(0, 127), max_size=3)),
    st.tuples(st.just("int64_list"), st.tuples(st.integers(0, 65535))),
    st.tuples(st.just("float_list"), st.lists(st.floats(width=32), max_size=12).map(lambda values: values * 2)),
    st.tuples(st.just("bytes_list"), st.tuples(st.binary(max_size=9) | st.just(b"x" * 20_000))),
    st.tuples(st.just("bytes_list"), st.tuples(st.binary(max_size=40).map(lambda content: content * 4))),
).map(lambda values: [*zip(FEATURES.children, values, strict=True), ("unread", ("int64_list", [1]))])


def serialize(entries):
    """With the entries in this order, which protobuf's own map would not keep."""
    parts = []
    for name, (kind, values) in entries:
        example = Example()
        getattr(example.features.feature[name], kind).value.extend(values)
        parts.append(example.features.SerializeToString())
    body = b"".join(parts)
    size = [len(body) >> shift & 127 for shift in range(0, len(body).bit_length(), 7)]
    return bytes([0x0A, *(digit | 128 for digit in size[:-1]), size[-1]]) + body


def by_column(records, features=FEATURES):
    return map_columns(finished, columns.compile_batch_decoder(features)(records))


@settings(max_examples=60)
@given(st.lists(lists.flatmap(st.permutations).map(serialize), min_size=1, max_size=5))
def test_any_values_in_any_order_decode_without_protobuf(records):
    no_rows = mock.patch.object(columns, "parse_lists", side_effect=AssertionError("fell back to rows"))
    with no_rows if native.is_available else contextlib.nullcontext():
        batch = by_column(records)
    assert_batch_of(batch, list(map(compile_decoder(FEATURES), records)))


def test_a_record_with_any_byte_changed_is_read_as_protobuf_reads_it_or_not_at_all():
    values = [[1, -1, 300], [7], [0.5, 2], [b"abc"], [b"wxyz"]]
    kinds = ["int64_list", "int64_list", "float_list", "bytes_list", "bytes_list"]
    sound = serialize(zip(FEATURES.children, zip(kinds, values, strict=True), strict=True))
    by_row, random, compared = compile_decoder(FEATURES), np.random.default_rng(0), 0
    for at in [at for at, byte in enumerate(sound) if byte not in "é".encode()]:
        for byte in (0, sound[at] ^ 0x80, sound[at] ^ 2, (sound[at] + 1) % 256, random.integers(256)):
            records, rows = [sound, sound[:at] + bytes([byte]) + sound[at + 1 :], sound], None
            with contextlib.suppress(Exception):
                rows = list(map(by_row, records))
            if rows:
                assert_batch_of(by_column(records), rows)
                compared += 1
    assert compared > 50


INTEGER, TEXT = Leaf("tensor", "int64"), Leaf("text")
PAIR = Leaf("tensor", "float32", (2,))
NESTED = Group(
    {
        "words": Repeated(TEXT, None),
        "grid": Leaf("tensor", "string", (2, 1)),
        "maybe": Leaf("tensor", "int32", optional=True),
        "maybe_pair": Leaf("tensor", "bool", (2,), optional=True),
        "maybe_text": Leaf("tensor", "string", optional=True),
        "deep": Repeated(Repeated(Repeated(PAIR, None), None), None),
        "steps": Repeated(Group({"n": INTEGER, "seen": Group({"words": Repeated(TEXT, None)})}), None, as_steps=True),
    }
)
texts = st.binary(max_size=3)


def some(items):
    return st.lists(items, max_size=3)


@st.composite
def nested_entries(draw):
    deep = draw(some(some(some(st.lists(st.floats(width=32), min_size=2, max_size=2)))))
    words = draw(some(some(texts)))
    entries = {
        "words": ("bytes_list", draw(some(texts))),
        "grid": ("bytes_list", [draw(texts), draw(texts)]),
        "deep/ragged_flat_values": ("float_list", [x for a in deep for b in a for pair in b for x in pair]),
        "deep/ragged_row_lengths_0": ("int64_list", list(map(len, deep))),
        "deep/ragged_row_lengths_1": ("int64_list", [len(b) for a in deep for b in a]),
        "steps/n": ("int64_list", list(range(len(words)))),
        "steps/seen/words/ragged_flat_values": ("bytes_list", [word for step in words for word in step]),
        "steps/seen/words/ragged_row_lengths_0": ("int64_list", list(map(len, words))),
    }
    optional = {
        "maybe": ("int64_list", [7]),
        "maybe_pair": ("int64_list", [1, 0]),
        "maybe_text": ("bytes_list", [b"a"]),
    }
    return entries | {name: entry for name, entry in optional.items() if draw(st.booleans())}


@settings(max_examples=60)
@given(st.lists(nested_entries(), min_size=1, max_size=4))
def test_lists_of_text_nested_lists_steps_and_absent_values_decode_without_protobuf(examples):
    records = [serialize(entries.items()) for entries in examples]
    no_rows = mock.patch.object(columns, "parse_lists", side_effect=AssertionError("fell back to rows"))
    with no_rows if native.is_available else contextlib.nullcontext():
        batch = by_column(records, NESTED)
    assert_batch_of(batch, list(map(compile_decoder(NESTED), records)))


@settings(max_examples=200)
@given(nested_entries(), nested_entries(), st.data())
def test_lists_that_do_not_fit_together_are_refused_as_in_a_row(first, second, data):
    for entries in first, second:  # One record may lack what the other has too much of.
        name = data.draw(st.sampled_from(sorted(entries)))
        kind, values = entries[name]
        odd = [[], values[1:], values * 2, *([[-1, 1, *values], [2**62] * 4 + values] if "length" in name else [])]
        entries[name] = kind, data.draw(st.sampled_from([values, *odd]))
    records = [serialize(entries.items()) for entries in (first, second)]
    try:
        rows = list(map(compile_decoder(NESTED), records))
    except ValueError:
        with pytest.raises(ValueError):
            by_column(records, NESTED)
    else:
        assert_batch_of(by_column(records, NESTED), rows)
