"""Both phases, against Python's own sort and TensorFlow's reader."""

import dataclasses
import hashlib
import itertools
import os
import tempfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwriter.engine import sort_plan
from shardwriter.errors import DamageError
from shardwriter.format import frames
from shardwriter.format.index import map_index
from shardwriter.format.references import FileRange, Spliced, StaleReference, StoredRecord, stamp_of
from shardwriter.runtime.executor import Inline
from shardwriter.sort import ranges, seal, shards
from shardwriter.sort.buckets import BucketWriter, SortedRun, is_sound
from shardwriter.sort.merge import RepeatedKey
from shardwriter.sort.orders import HIGHEST_RANK, LOWEST_RANK, HashOrder, NumberOrder, stable_order
from shardwriter.sort.range_files import deal_entries, gather_extents
from shardwriter.sort.ranges import Buckets
from shardwriter.sort.spill import cut_spill
from shardwriter.sort.unclaimed import free_unclaimed
from shardwriter.sort.whole_file import write_whole

BY_HASH = st.tuples(
    st.just(HashOrder(b"train")), st.lists(st.binary(max_size=6), min_size=1, max_size=150, unique=True)
)
# Huge numbers that are close share a rank, so that only their exact values order them.
NUMBERS = st.integers(-50, 50) | st.integers() | st.integers(2**100, 2**100 + 50) | st.integers(-(2**63) - 9, -(2**62))
BY_NUMBER = st.tuples(st.just(NumberOrder()), st.lists(NUMBERS, min_size=1, max_size=150, unique=True))
BY_TEXT = st.tuples(
    st.just(NumberOrder(takes_any_key=True)), st.lists(st.text(max_size=4), min_size=1, max_size=150, unique=True)
)


def record_of(key, size=0):
    return repr(key).encode() * (1 + hashlib.sha256(repr(key).encode()).digest()[0] % 4 * size)


def in_form(form, record, path):
    """The record as a sort entry of one of the four kinds. What that refers to is written to `path`."""
    if form == "bytes":
        return record
    if form == "parts":
        return Spliced([record[:1], memoryview(record)[1:]])
    path.write_bytes(b"before" + b"".join(frames.frame_parts([record])))
    if form == "stored":
        return StoredRecord(str(path), 6, len(record))
    return Spliced([record[:1], FileRange(str(path), 6 + 12 + 1, len(record) - 1, stamp_of(path.stat()))])


def ranges_of(buckets, bounds, dealt):
    """Dealt, all ranges are taken as one group."""
    groups, _ = gather_extents(buckets, [(LOWEST_RANK, HIGHEST_RANK)] if dealt else bounds)
    if not dealt:
        return list(itertools.chain(*groups))
    group = [dataclasses.replace(groups[0][0], low=low, high=high) for low, high in bounds]
    return [dataclasses.replace(each, entries=file) for each, file in zip(group, deal_entries(group, 30), strict=True)]


def store(folder, order, keys, buffer_bytes=2000, writers=2, size=0, forms=("bytes",)):
    pool = [BucketWriter(folder, order, buffer_bytes) for _ in range(writers)]
    for task, key in enumerate(keys):
        record = in_form(forms[task % len(forms)], record_of(key, size), folder / f"{task}.source")
        pool[task % writers].add([key], [record], [task])
    return [SortedRun.from_json(run.to_json()) for writer in pool for run in writer.finish()]


@settings(max_examples=60)
@given(
    BY_HASH | BY_NUMBER | BY_TEXT,
    st.integers(0, 50_000),
    st.integers(1, 3),
    st.integers(5, 200),
    st.integers(1, 5),
    st.data(),
)
def test_shards_hold_every_record_in_order(sort, buffer_bytes, writers, max_records, shard_count, data):
    order, keys = sort
    size = data.draw(st.sampled_from([0, 1, 3000]))
    forms = data.draw(st.lists(st.sampled_from(["bytes", "parts", "stored", "file"]), min_size=1, max_size=5))
    place = (lambda key: hashlib.md5(b"train" + key).digest()) if isinstance(order, HashOrder) else None
    expected = [record_of(key, size) for key in sorted(keys, key=place)]
    offsets = [0, *itertools.accumulate(len(record) + 16 for record in expected)]
    starts = [len(keys) * shard // shard_count for shard in range(shard_count + 1)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        buckets = Buckets(folder, order, store(folder, order, keys, buffer_bytes, writers, size, forms))
        paths = [folder / f"shard{number}" for number in range(shard_count)]
        layout = shards.Layout(paths, folder / "index", starts, [offsets[start] for start in starts])
        spans, at = shards.create_files(layout), 0
        assert [path.stat().st_size for path in paths] == [b - a for a, b in itertools.pairwise(layout.first_bytes)]
        for source in ranges_of(buckets, buckets.cut(max_records, 100_000, 100_000), data.draw(st.booleans())):
            count, _ = shards.survey(source)
            if count:
                spans += shards.copy_range(source, layout.around(at, at + count), at, offsets[at], buffer_bytes, True)
            at += count
        for path, (start, stop) in zip(paths, itertools.pairwise(starts), strict=True):
            assert list(tf.compat.v1.io.tf_record_iterator(str(path))) == expected[start:stop]
            sealed = seal.seal(path, [span for span in spans if span.file == path.name])
            assert sealed.sha256 == hashlib.sha256(path.read_bytes()).hexdigest()
            assert {span.sha256 for span in spans if span.file == path.name} <= {"", sealed.sha256}
        assert map_index(layout.index).tolist() == offsets


@settings(max_examples=30)
@given(BY_HASH | BY_NUMBER, st.integers(0), st.booleans())
def test_a_repeated_key_is_found_with_both_its_tasks(sort, choice, dealt):
    order, keys = sort
    task = choice % len(keys)
    with tempfile.TemporaryDirectory() as name:
        buckets = Buckets(Path(name), order, store(Path(name), order, [*keys, keys[task]]))
        surveys = list(map(shards.survey, ranges_of(buckets, buckets.cut(40, 1 << 20, 1 << 20), dealt)))
    (found,) = [survey for survey in surveys if isinstance(survey, RepeatedKey)]
    assert (found.key, sorted(found.tasks)) == (keys[task], [task, len(keys)])


@settings(max_examples=30)
@given(st.integers(0), st.integers(0), st.booleans())
def test_any_damaged_byte_of_a_bucket_is_noticed(file, offset, cut):
    with tempfile.TemporaryDirectory() as name:
        folder, order = Path(name), NumberOrder()
        runs = store(folder, order, range(30))
        assert all(is_sound(folder, run) for run in runs)
        path = sorted(folder.glob("*.bucket"))[file % 2]
        content = bytearray(path.read_bytes())
        content[offset % len(content)] ^= 0x10
        path.write_bytes(content[: offset % len(content)] if cut else content)
        assert not all(is_sound(folder, run) for run in runs)
        with pytest.raises(DamageError, match=path.name):
            [list(part.read()) for part in cut_spill(folder, order, runs).parts]


@settings(max_examples=40)
@given(BY_HASH | BY_NUMBER, st.integers(0, 5000), st.integers(1, 3), st.data())
def test_freeing_room_keeps_all_that_is_claimed_and_not_a_byte_after_it(sort, buffer_bytes, writers, data):
    order, keys = sort
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        runs = data.draw(st.permutations(store(folder, order, keys, buffer_bytes, writers)))
        kept = runs[: data.draw(st.integers(0, len(runs)))]
        free_unclaimed(folder, kept)
        assert all(is_sound(folder, run) for run in kept)
        left = list(folder.iterdir())
        assert bool(left) == bool(kept)
        for path in data.draw(st.permutations(left))[:3]:
            content = path.read_bytes()
            path.write_bytes(content[:-1])
            assert not all(is_sound(folder, run) for run in kept)
            path.write_bytes(content)


def overwrite(path):
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_bytes(bytes(before.st_size))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("form", ["stored", "file"])
@pytest.mark.parametrize("change", [os.unlink, overwrite, lambda path: os.truncate(path, 20)])
def test_a_source_that_changes_between_the_phases_is_noticed(tmp_path, form, change):
    order = NumberOrder()
    runs = store(tmp_path, order, range(100, 110), forms=[form])
    assert all(is_sound(tmp_path, run) for run in runs)
    change(tmp_path / "3.source")
    if form == "file" or change is os.unlink:
        assert not all(is_sound(tmp_path, run) for run in runs)
    with pytest.raises(StaleReference, match=r"3\.source"):
        [list(part.read()) for part in cut_spill(tmp_path, order, runs).parts]


@pytest.mark.parametrize("order", [HashOrder(b"train"), NumberOrder()])
def test_indexes_are_read_no_more_often_for_more_ranges(tmp_path, order, monkeypatch):
    count, writer = 6000, BucketWriter(tmp_path, order, 400_000)
    for number in range(count):
        key = b"%d" % number if isinstance(order, HashOrder) else number
        writer.add([key], [bytes(2000)], [number])
    buckets, read, read_entries = Buckets(tmp_path, order, writer.finish()), [], ranges._read_entries
    monkeypatch.setattr(
        ranges, "_read_entries", lambda *args: read.append(args[1]["count"].sum()) or read_entries(*args)
    )
    bounds = buckets.cut(5, 1 << 30, 0) if isinstance(order, HashOrder) else [(n, n + 4) for n in range(0, count, 5)]
    sources, _ = sort_plan.index_ranges(buckets, bounds, Inline())
    assert len(sources) >= 1200
    assert sum(shards.survey(source)[0] for source in sources) == count
    assert count <= sum(read) < 3 * count


@pytest.mark.parametrize("keys", [range(40), range(2**100, 2**100 + 40)], ids=["apart", "of one rank"])
def test_each_shard_is_one_range_unless_a_rank_lies_across_two(tmp_path, keys):
    buckets = Buckets(tmp_path, NumberOrder(), store(tmp_path, NumberOrder(), keys, size=3000, forms=["stored"]))
    sources, _ = sort_plan.index_ranges(buckets, buckets.cut(15, 1 << 30, 0), Inline())
    plan, ranks = sort_plan.make_plan(sources, 40, lambda *_: [0, 10, 20, 30, 40], Inline(), str)
    whole = sort_plan.by_whole_shards(plan, ranks, buckets, Inline())
    sources, _ = sort_plan.index_ranges(buckets, whole.bounds, Inline())
    assert [shards.survey(source) for source in sources] == list(map(whole.size_of, range(len(sources))))
    assert (whole.range_records == plan.shard_records) == (keys[0] == 0)


@pytest.mark.parametrize("size", [0, 1, 4096, 4101, 1 << 20, (1 << 20) + 777])
def test_a_whole_file_is_written_with_its_checksums(tmp_path, size):
    content, source = os.urandom(size), tmp_path / "source"
    source.write_bytes(content)
    cuts = itertools.pairwise([0, min(5, size), max(min(5, size), size - 9000), size])
    pieces = [FileRange(str(source), start, end - start, stamp_of(source.stat())) for start, end in cuts]
    with (tmp_path / "file").open("wb") as file:
        sums = write_whole(file.fileno(), pieces)
    assert (tmp_path / "file").read_bytes() == content
    assert sums == (frames.crc32c(content), hashlib.sha256(content).hexdigest())


@given(st.lists(st.sampled_from([LOWEST_RANK, HIGHEST_RANK - 9, 0, 2**40]).flatmap(lambda at: st.integers(at, at + 9))))
def test_ranks_are_sorted_stably(ranks):
    assert stable_order(np.array(ranks, np.int64)).tolist() == sorted(range(len(ranks)), key=ranks.__getitem__)
