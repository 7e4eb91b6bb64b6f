#!/usr/bin/env python3
"""CPU time for each row of Parquet to TFRecord: `pack`, against tfx-bsl's encoder and TensorFlow's writer.

Usage: tfx_peer.py WORK_DIR PYTHON_WITH_TFX_BSL
Ours also shuffles, takes checksums and syncs, and the peer does not. Neither side's start-up counts: ours is taken off
as the cost of a tiny `pack`.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

ROWS = 5_000_000
RUNS = 3


def by_tfx(source, target):
    import pyarrow as pa
    import pyarrow.parquet as pq
    import tensorflow as tf
    from tfx_bsl.coders.example_coder import RecordBatchToExamplesEncoder

    def as_lists(column):
        kind = (
            pa.large_binary()
            if pa.types.is_string(column.type)
            else pa.float32()
            if pa.types.is_floating(column.type)
            else pa.int64()
        )
        return pa.LargeListArray.from_arrays(starts[: len(column) + 1], column.cast(kind))

    encoder, starts, began = RecordBatchToExamplesEncoder(), pa.array(range(8193), pa.int64()), time.process_time()
    with tf.io.TFRecordWriter(target) as writer:
        for batch in pq.ParquetFile(source).iter_batches(8192):
            for record in encoder.encode(pa.record_batch(list(map(as_lists, batch.columns)), batch.schema.names)):
                writer.write(record)
    print(time.process_time() - began)


def main(work, python):
    from running import SHARDWRITER, output_of, raw_folder, set_cached, timed

    def our_seconds(source, out):
        return timed(out, SHARDWRITER, "pack", source, "--name", "rows", "--data-dir", out)["cpu_s"]

    (tiny,), (source,) = (raw_folder(Path(work).resolve(), "ratings_parquet", n).iterdir() for n in (100, ROWS))
    times = []
    for _ in range(RUNS):
        set_cached(source.parent, True)
        with tempfile.TemporaryDirectory(dir=work) as out:
            ours = our_seconds(source, Path(out, "all")) - our_seconds(tiny, Path(out, "tiny"))
            times.append((ours, float(output_of(python, __file__, "--tfx", source, f"{out}/peer"))))
    ours, theirs = map(statistics.median, zip(*times, strict=True))
    print(f"{ours / ROWS * 1e6:.2f} µs a row, against tfx-bsl's {theirs / ROWS * 1e6:.2f} µs: {theirs / ours:.1f}x")


if __name__ == "__main__":
    by_tfx(*sys.argv[2:]) if sys.argv[1] == "--tfx" else main(*sys.argv[1:])
