#!/usr/bin/env python3
"""CPU time of one shuffled epoch in batches of 256, from the page cache: ours, the release's, and tf.data's.

Usage: epochs.py WORK_DIR [CASE...] [--peer COMMIT]
The data is stand-in, and is kept in WORK_DIR. Imports are not timed. The sides take turns, each in a fresh process.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from running import (
    COUNTS,
    HERE,
    OFFLINE,
    RELEASE,
    SHARDWRITER,
    builder_file,
    code_at,
    code_in,
    markdown,
    output_of,
    raw_folder,
    set_cached,
)

BATCH = 256


def ours(case, folder):
    import shardwriter

    batches = shardwriter.stream(folder, batch_size=BATCH, decode=case != "photos").batches()
    return (BATCH for _ in batches)


def tf_data(case, folder):
    """Its shuffle is a buffer of 10,000 rows or 1,000 photos, where ours is of the whole split."""
    import tensorflow as tf
    import tensorflow_datasets as tfds

    specs = {
        name: tf.io.RaggedFeature(info.tf_dtype)
        if None in info.shape
        else tf.io.FixedLenFeature([], {"bool": tf.int64}.get(info.tf_dtype.name, info.tf_dtype))
        for name, info in tfds.builder_from_directory(folder).info.features.get_serialized_info().items()
    }
    records = tf.data.TFRecordDataset(sorted(map(str, Path(folder).glob("*.tfrecord-*"))))
    batches = records.shuffle(1000 if case == "photos" else 10_000).batch(BATCH, drop_remainder=True)
    parsed = batches.map(lambda batch: tf.io.parse_example(batch, specs))
    return (BATCH for _ in parsed)


def epoch(side, case, folder):
    counts = (tf_data if side == "tf.data" else ours)(case, folder)
    began = time.process_time()
    count = sum(counts)
    print((time.process_time() - began) / count * 1e6)


def time_epoch(side, case, folder, variables):
    """Microseconds for each example, in a fresh process with these environment variables."""
    command = [sys.executable, __file__, "--epoch", json.dumps([side, case, str(folder)])]
    done = subprocess.run(command, env=os.environ | OFFLINE | variables, capture_output=True, text=True)
    return float(done.stdout) if not done.returncode else sys.exit(done.stderr[-3000:])


def built(work, case):
    folder = work / "datasets" / case / "1.0.0"
    if not folder.exists():
        raw = raw_folder(work, case, COUNTS[case]["full"])
        output_of(SHARDWRITER, "prepare", builder_file(case), "--manual-dir", raw, "--data-dir", work / "datasets")
        (folder / "shardwriter.json").unlink()  # An earlier release may not read its version.
    set_cached(folder, True)
    return folder


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("cases", nargs="*", default=["ratings", "photos"])
    parser.add_argument("--peer", default=RELEASE)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        sides = {
            "ours": code_in(HERE.parent).environment,
            "release": code_at(arguments.peer, Path(scratch)).environment,
            "tf.data": {},
        }
        for case in arguments.cases:
            folder, times = built(arguments.work.resolve(), case), {side: [] for side in sides}
            for _ in range(arguments.runs):
                for side, variables in sides.items():
                    times[side].append(time_epoch(side, case, folder, variables))
            each = {side: statistics.median(measured) for side, measured in times.items()}
            rows.append(
                {"CPU time for each example": case}
                | {side: f"{it:,.2f} µs ({it / each['ours']:.1f}x)" for side, it in each.items()}
            )
    print(markdown(rows))


if __name__ == "__main__":
    epoch(*json.loads(sys.argv[2])) if sys.argv[1:2] == ["--epoch"] else main()
