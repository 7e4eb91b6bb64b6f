#!/usr/bin/env python3
"""The build process's memory and the reads of indexes for a very large build, from a simulated journal.

The journal and the runs' tables of extents are real files, but no record is written. The build process's own code then
opens the stage as a resumed build would, cuts the ranges and gathers their extents. Each size gets a fresh process.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from running import markdown

from shardwriter.engine import sort_plan
from shardwriter.engine.checkpoints import Checkpoint, StageJournal
from shardwriter.engine.sort_stage import StoredRuns
from shardwriter.format import frames
from shardwriter.sort.buckets import BUCKETS, BucketWriter, keys_path, read_extents
from shardwriter.sort.orders import HashOrder
from shardwriter.sort.range_files import gather_extents
from shardwriter.sort.ranges import RUN_EXTENT, Buckets

ORDER = HashOrder(b"train")
WORKERS, BUFFER_BYTES = 64, 48 << 20


def model_run(folder, count, record_bytes):
    """A real run, whose table is then scaled up to records of this size. Its buckets are never read."""
    writer = BucketWriter(folder, ORDER, BUFFER_BYTES)
    writer.add([os.urandom(8) for _ in range(count)], [b""] * count, [0] * count)
    (run,) = writer.finish()
    extents = read_extents(folder, run).copy()
    extents["bytes"] = extents["stored"] = extents["count"] * record_bytes
    with keys_path(folder, run.writer).open("r+b") as file:
        file.seek(sum(run.keys_at))
        file.writelines(frames.frame_parts([extents.tobytes()]))
    return run._replace(bytes=count * record_bytes, stored=count * record_bytes)


def peak_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10)


def simulate(terabytes, run_bytes, record_bytes, folder):
    began = time.process_time()
    stage = StageJournal(folder, "train", "simulated", list)
    models = [model_run(folder, run_bytes // record_bytes, record_bytes) for _ in range(WORKERS)]
    runs = round(terabytes * 1e12 / run_bytes)
    for number in range(runs):
        stage.add(Checkpoint(number, number + 1, f"{number:032x}", [models[number % WORKERS]]))
    stage = StageJournal(folder, "train", "simulated", list)
    buckets = Buckets(folder, ORDER, StoredRuns(stage))
    bounds = sort_plan.cut_ranges(buckets, WORKERS, BUFFER_BYTES)
    groups, _ = gather_extents(buckets, bounds)
    peak, seconds = peak_mib(), time.process_time() - began
    # Each index in a group's table is read once if the group's entries are dealt out, or else by each of its ranges.
    entries_read = 0
    for group in groups:
        readers = 1 if len(group) > sort_plan.MAX_RANGES_UNDEALT else len(group)
        blocks = group[0].extents.blocks(folder)
        entries_read += readers * sum(np.frombuffer(block, RUN_EXTENT)["count"].sum() for block in blocks)
    return {
        "simulated size": f"{buckets.bytes / 1e12:.3g} TB",
        "runs": f"{runs:,}",
        "ranges": f"{len(bounds):,}",
        "ranges for each bucket": f"{len(bounds) / BUCKETS:g}",
        "reads of each index": f"{entries_read / buckets.count:.2f}",
        "journal": f"{(folder / 'journal').stat().st_size >> 20:,} MiB",
        "build process's peak memory": f"{peak:,} MiB",
        "its CPU time": f"{seconds:.0f} s",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("terabytes", type=float, nargs="*", default=[0.1, 1, 10])
    parser.add_argument("--run-bytes", type=int, default=20_000_000, help="what one job writes")
    parser.add_argument("--record-bytes", type=int, default=100_000)
    parser.add_argument("--folder", help="needs 3 GB for 10 TB")
    arguments = parser.parse_args()
    rows = []
    for terabytes in arguments.terabytes:
        fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder, fresh:
            sizes = terabytes, arguments.run_bytes, arguments.record_bytes
            rows.append(fresh.submit(simulate, *sizes, Path(folder)).result())
    print(markdown(rows))


if __name__ == "__main__":
    main()
