#!/usr/bin/env python3
"""Stand-in rows of many shapes, against 0.1: from a builder that does no other work, from Parquet, and read back.

The commands are timed whole and in turns, and their shards must be equal byte for byte. Reading is by the CPU time of
one shuffled epoch of the builder's dataset, as in epochs.py.
"""

import argparse
import itertools
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from bench import same_shards, shards_in
from epochs import time_epoch
from running import HERE, RELEASE, builder_file, code_at, code_in, markdown, set_cached, timed
from workloads.row_shapes import SHAPES, rows_of

_ROWS_A_GROUP = 20_000


def plain(value):
    """Arrow has no type for an array of several dimensions."""
    if isinstance(value, dict):
        return {name: plain(member) for name, member in value.items()}
    return list(value) if isinstance(value, np.ndarray) and value.ndim > 1 else value


def write_parquet(shape, path):
    rows = map(plain, rows_of(shape))
    groups = iter(lambda: list(itertools.islice(rows, _ROWS_A_GROUP)), [])
    pyarrow.parquet.write_table(pa.concat_tables(map(pa.Table.from_pylist, groups)), path, _ROWS_A_GROUP)
    return path


def compare_builds(command, codes, folder, runs):
    """Leaves each side's last build in its folder."""
    figures = {side: [] for side in codes}
    for _ in range(runs):
        for side, code in codes.items():
            shutil.rmtree(folder / side, ignore_errors=True)
            whole = *code.command, *command, "--data-dir", folder / side
            figures[side].append(timed(folder / side, *whole, environment=code.environment))
        if not same_shards(*(folder / side for side in codes)):
            sys.exit(f"The shards differ: {' '.join(map(str, command))}")
    (ours, theirs), memory = (
        [statistics.median_low(run[key] for run in figures[side]) for side in codes] for key in ("wall_s", "peak_mib")
    )
    return f"{ours:.1f} s, {theirs / ours:.1f}x", "{} / {}".format(*memory)


def compare_epochs(shape, codes, dataset, runs):
    set_cached(dataset, True)
    turns = [[time_epoch("ours", shape, dataset, code.environment) for code in codes.values()] for _ in range(runs)]
    ours, theirs = map(statistics.median, zip(*turns, strict=True))
    return f"{ours:.1f} µs, {theirs / ours:.1f}x"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", metavar="SHAPE", help=f"default: {', '.join(SHAPES)}")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--folder", help="the disk to work on")
    arguments = parser.parse_args()
    if unknown := set(arguments.shapes) - set(SHAPES):
        parser.error(f"there is no shape {min(unknown)!r}.")
    rows = []
    with tempfile.TemporaryDirectory(dir=arguments.folder) as temporary:
        folder = Path(temporary).resolve()
        codes = {"ours": code_in(HERE.parent), "peer": code_at(RELEASE, folder / "code")}
        for shape in arguments.shapes or SHAPES:
            row = {"shape": shape, "rows": f"{SHAPES[shape][0]:,}"}
            for command in (
                ("pack", write_parquet(shape, folder / "rows.parquet"), "--name", "rows"),
                ("prepare", builder_file("row_shapes"), "--config", shape),
            ):
                row[command[0]], row[f"{command[0]}, MiB"] = compare_builds(command, codes, folder, arguments.runs)
            row["epoch"] = compare_epochs(shape, codes, shards_in(folder / "peer")[0].parent, arguments.runs)
            print(*row.values(), sep="\t", file=sys.stderr)
            rows.append(row)
    print(markdown(rows))


if __name__ == "__main__":
    main()
