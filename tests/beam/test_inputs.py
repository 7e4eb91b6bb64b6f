import bz2
import gzip
import lzma
import random
import zlib

import apache_beam as beam
import pyarrow
import pyarrow.parquet
import pytest
import zstandard
from apache_beam.io import textio, tfrecordio

from shardwriter.errors import BuildError
from shardwriter.format.frames import frame_parts
from tests.beam.serial import SerialStages, ours, source_of

COMPRESSORS = {
    "": bytes,
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".deflate": zlib.compress,
    ".zst": zstandard.compress,
}


def read_by_beam(source):
    return list(source.read(source.get_range_tracker(None, None)))


def awkward_text(seed):
    chance = random.Random(seed)
    pieces = ["\n", "\r\n", "\r", "a", "é", "<", ">", "<|", "<|>", "\\", "word " * 9]
    return "".join(chance.choices([*pieces, "x" * 2500], [60] * len(pieces) + [1], k=chance.randrange(900))).encode()


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"strip_trailing_newlines": False},
        {"skip_header_lines": 3},
        {"skip_header_lines": 130},
        {"delimiter": b"<|>", "skip_header_lines": 1},
        {"delimiter": b"\n", "coder": beam.coders.BytesCoder()},
        {"escapechar": b"\\"},
    ],
    ids=str,
)
def test_lines_are_beams_wherever_a_file_is_cut(options, suffix, tmp_path, stages):
    texts = [
        b"\n",
        b"no end\r",
        b"\r\n\r\n",
        b"x" * 1023 + b"\n" + b"y" * 1023 + b"\r\nz",
        *map(awkward_text, range(12)),
    ]
    for number, text in enumerate(texts):
        (tmp_path / f"{number:02d}.txt{suffix}").write_bytes(COMPRESSORS[suffix](text))
    (tmp_path / f"empty.txt{suffix}").touch()
    expected = []
    for path in sorted(tmp_path.glob("*.txt*")):
        expected += read_by_beam(textio.ReadFromText(str(path), **options)._source)
    assert ours(lambda p: p | textio.ReadFromText(f"{tmp_path}/*.txt*", **options), stages) == expected


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_reads_records_through_every_compression_and_several_streams(suffix, tmp_path, stages):
    records = [b"", random.Random(0).randbytes(200_000), bytes(3 << 20), *(b"%d" % number for number in range(99))]
    data, path = b"".join(frame_parts(records)), tmp_path / f"records{suffix}"
    path.write_bytes(b"".join(map(COMPRESSORS[suffix], [data[:7], b"", data[7:-900], data[-900:]])))
    transform = tfrecordio.ReadFromTFRecord(str(path))
    assert ours(lambda p: p | transform, stages) == read_by_beam(transform._source) == records


@pytest.mark.parametrize("suffix", list(COMPRESSORS)[1:])
def test_a_compressed_file_cut_short_is_an_error(suffix, tmp_path, stages):
    path = tmp_path / f"lines{suffix}"
    path.write_bytes(COMPRESSORS[suffix](b"line\n" * 1000)[:-3])
    with pytest.raises(BuildError, match=f"failed on {path}: .*cut short"):
        ours(lambda p: p | textio.ReadFromText(str(path)), stages)


@pytest.mark.parametrize(
    ("at", "message"), [(20, "length is damaged"), (33, "fails its checksum"), (None, "cut short")]
)
def test_a_damaged_record_is_named_by_file_and_offset(at, message, tmp_path, stages):
    data = bytearray(b"".join(frame_parts([b"good", b"other"])))
    if at:
        data[at] ^= 1
    (tmp_path / "records").write_bytes(data if at else data[:-1])
    with pytest.raises(BuildError, match=f"{tmp_path}/records: .*offset 20.*{message}"):
        ours(lambda p: p | tfrecordio.ReadFromTFRecord(f"{tmp_path}/records"), stages)


def test_a_line_that_does_not_decode_can_be_skipped_alone(tmp_path):
    (tmp_path / "lines").write_bytes(b"a\n\xff\nb\n")
    stages = SerialStages(tmp_path, skips=1)
    assert ours(lambda p: p | textio.ReadFromText(f"{tmp_path}/lines"), stages) == ["a", "b"]
    assert f"in {tmp_path}/lines" in str(stages.skipped[0])


def test_read_all_forms_and_other_sources_are_beams(tmp_path, same_as_beam):
    for name in "ab":
        (tmp_path / f"{name}.txt").write_text(f"header\n{name}\\\n1\n")
        (tmp_path / f"{name}.records").write_bytes(gzip.compress(b"".join(frame_parts([name.encode()]))))
        pyarrow.parquet.write_table(pyarrow.table({"name": [name] * 3}), tmp_path / f"{name}.parquet")

    def build(p):
        def patterns(label, suffix):
            return p | label >> beam.Create(["a", "[b]"]) | f"{label}." >> beam.Map(f"{tmp_path}/{{}}.{suffix}".format)

        return [
            patterns("A", "txt") | textio.ReadAllFromText(skip_header_lines=1, with_filename=True),
            patterns("B", "txt") | "Escaped" >> textio.ReadAllFromText(escapechar=b"\\"),
            patterns("C", "records") | tfrecordio.ReadAllFromTFRecord(compression_type="gzip", with_filename=True),
            patterns("D", "parquet") | beam.io.ReadAllFromParquet(),
            p | beam.io.ReadFromParquet(f"{tmp_path}/*.parquet"),
            p | textio.ReadFromTextWithFilename(f"{tmp_path}/a.txt"),
        ] | beam.Flatten()

    assert len(same_as_beam(build)) == 4 + 4 + 2 + 6 + 6 + 3


@pytest.mark.parametrize(
    "read",
    [
        lambda p, pattern: p | textio.ReadFromText(pattern),
        lambda p, pattern: p | textio.ReadFromText(pattern, validate=False),
        lambda p, pattern: p | beam.io.ReadFromParquet(pattern, validate=False),
        lambda p, pattern: p | beam.Create([__file__, pattern]) | textio.ReadAllFromText(),
    ],
)
def test_a_pattern_that_matches_nothing_is_an_error(read, tmp_path, stages):
    with pytest.raises(BuildError, match=rf"'train.*{tmp_path}/none-\*"):
        ours(lambda p: read(p, f"{tmp_path}/none-*"), stages)


def test_one_plain_file_gives_many_tasks(tmp_path, stages):
    (tmp_path / "lines").write_text("a line\n" * 30_000)
    assert len(source_of(lambda p: p | textio.ReadFromText(f"{tmp_path}/lines")).plan(stages)) > 100
