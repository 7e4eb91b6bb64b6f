#!/usr/bin/env python3
"""Time shardwriter on stand-in input against stock TFDS, litdata and earlier commits, and check that the data agrees.

The sides take turns, and each figure is the median of its runs. Markdown tables go to stdout.
"""

import argparse
import filecmp
import importlib.metadata
import json
import platform
import shutil
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import psutil
from floors import copy_once
from running import (
    COUNTS,
    HERE,
    RELEASE,
    builder_file,
    code_at,
    code_in,
    markdown,
    output_of,
    raw_folder,
    set_cached,
    timed,
)

from shardwriter.runtime.machine import usable_cores

OURS, STOCK, LITDATA = "shardwriter", "stock", "litdata"
QUICK_SCALE = 0.05
_FLOOR = "{wall_s:.1f} s = {set_up_s:.1f} + {examples_s:.1f} + {writing_s:.1f}"


class Case(NamedTuple):
    raw: str  # as make_raw.py calls it
    count: int
    action: str  # "prepare", "write" or "pack"
    workload: str = ""
    against_stock: bool = False
    cached: bool = True


CASES = {name: Case(name, counts["full"], "prepare", name, against_stock=True) for name, counts in COUNTS.items()} | {
    "photos-cold": Case("photo_copies", 12_000, "prepare", "photos", against_stock=True, cached=False),
    "photos-x10": Case("photos", 120_000, "prepare", "photos"),
    "write-photos": Case("photos", 12_000, "write", "photos"),
    "write-ratings": Case("ratings", 200_000, "write", "ratings"),
    "pack-csv": Case("ratings", 5_000_000, "pack"),
    "pack-parquet": Case("ratings_parquet", 5_000_000, "pack"),
}


def command_of(side, code, case, raw, out, litdata_python):
    if side == STOCK:
        return sys.executable, HERE / "stock_build.py", builder_file(case.workload), raw, out
    if side == LITDATA:
        return litdata_python, HERE / "litdata_peer.py", case.workload, raw, out / "data", usable_cores()
    if case.action == "write":
        return sys.executable, HERE / "own_data.py", "--write", case.workload, raw, out, usable_cores()
    if case.action == "pack":
        return *code.command, "pack", *raw.iterdir(), "--name", "rows", "--data-dir", out, "--memory", "600M"
    return *code.command, "prepare", builder_file(case.workload), "--manual-dir", raw, "--data-dir", out


def shards_in(folder):
    return sorted(folder.rglob("*.tfrecord-*"))


def same_shards(first, second):
    ours, theirs = shards_in(first), shards_in(second)
    if [path.name for path in ours] != [path.name for path in theirs]:
        return False
    return bool(ours) and all(filecmp.cmp(*pair, shallow=False) for pair in zip(ours, theirs, strict=True))


def floor_of(case, raw, built):
    """Set-up, then generating and encoding on all cores, then one write. A shuffle lets none of them overlap."""
    cores = usable_cores()

    def measured(flag):
        output = output_of(sys.executable, HERE / "floors.py", builder_file(case.workload), raw, flag)
        return json.loads(output.splitlines()[-1])

    alone = measured("--hand-over")
    with ThreadPoolExecutor(cores) as pool:  # Busy cores slow each other down, through their caches and memory.
        encoding = statistics.mean(each["generating_s"] for each in pool.map(measured, ["--encode"] * cores))
    set_cached(built, True)
    parts = {
        "set_up_s": alone["set_up_s"],
        "examples_s": max(alone["generating_s"] if alone["is_serial"] else 0, encoding / cores),
        "writing_s": copy_once(shards_in(built), built.parent, cores),
    }
    return {"wall_s": sum(parts.values()), **parts}


def compare(name, count, raw, out, codes, arguments):
    case = CASES[name]
    runs = dict.fromkeys(codes, arguments.runs)
    if case.against_stock:
        runs[STOCK] = arguments.stock_runs
    if arguments.litdata_python and case.action == "write":
        runs[LITDATA] = arguments.runs
    row, figures = {"workload": name, "count": count, "same_shards": {}}, {}
    for turn in range(max(runs.values())):
        for side in (side for side, wanted in runs.items() if turn < wanted):
            code, built = codes.get(side), out / side
            set_cached(raw, case.cached)
            command = command_of(side, code, case, raw, built, arguments.litdata_python)
            figures.setdefault(side, []).append(timed(built, *command, environment=code and code.environment))
            if turn == 0 and side == STOCK:
                row["parity"] = output_of(sys.executable, HERE / "same_dataset.py", built, out / OURS).strip()
            elif turn == 0 and code and side != OURS:
                row["same_shards"][side] = same_shards(out / OURS, built)
            if (turn, side) != (0, OURS):
                shutil.rmtree(built)
        if turn == 0:
            if case.against_stock and case.cached and not arguments.quick:
                row["floor"] = floor_of(case, raw, out / OURS)
            shutil.rmtree(out / OURS)
    for side, measured in figures.items():
        row[side] = {key: statistics.median_low(each[key] for each in measured) for key in measured[0]}
        row[side]["each_wall_s"] = [each["wall_s"] for each in measured]
    row["ratios"] = {side: round(row[side]["wall_s"] / row[OURS]["wall_s"], 2) for side in figures if side != OURS}
    return row


def machine(litdata_python):
    versions = {
        name: importlib.metadata.version(name) for name in ("shardwriter", "tensorflow-datasets", "apache-beam")
    }
    if litdata_python:
        asking = "import importlib.metadata; print(importlib.metadata.version('litdata'))"
        versions["litdata"] = output_of(litdata_python, "-c", asking).strip()
    return {
        "cores": usable_cores(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30, 1),
        "system": f"{platform.system()} {platform.machine()}",
        "versions": {"python": platform.python_version(), **versions},
    }


def time_cells(row, others):
    cells = {"stand-in case": row["workload"], "count": f"{row['count']:,}", OURS: f"{row[OURS]['wall_s']:.1f} s"}
    for side in others:
        cells[side] = f"{row[side]['wall_s']:.1f} s, **{row['ratios'][side]:.1f}x**" if side in row else ""
        cells[side] += "" if row["same_shards"].get(side, True) else " (other bytes)"
    cells["floor"] = _FLOOR.format(**row["floor"]) if "floor" in row else ""
    return cells


def size_cells(row, others):
    cells = {"peak memory / disk, MiB": row["workload"]}
    for side in OURS, *others:
        cells[side] = f"{row[side]['peak_mib']:,} / {row[side]['peak_disk_mib']:,}" if side in row else ""
    return cells


def tables(rows):
    others = list(dict.fromkeys(side for row in rows for side in row["ratios"]))
    parts = [markdown([cells(row, others) for row in rows]) for cells in (time_cells, size_cells)]
    ours = {row["workload"]: row[OURS] for row in rows}
    if {"photos", "photos-x10"} <= ours.keys():
        one, ten = ours["photos"], ours["photos-x10"]
        growth = f"{ten['wall_s'] / one['wall_s']:.1f}x the time, and {ten['peak_mib'] - one['peak_mib']:+} MiB"
        parts.append(f"Ten times the photos take {growth}.")
    return "\n\n".join(parts)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: {', '.join(CASES)}")
    parser.add_argument("--peer", action="append", metavar="COMMIT", help=f"repeatable; 'none'; default: {RELEASE}")
    parser.add_argument("--runs", type=int, default=3, help="of each side (default: 3)")
    parser.add_argument("--stock-runs", type=int, help="if stock TFDS is to run less often; 0 leaves it out")
    parser.add_argument("--scale", type=float, help="multiplies the counts")
    parser.add_argument(
        "--quick", action="store_true", help=f"the seven workloads at --scale {QUICK_SCALE}, stock once"
    )
    parser.add_argument("--folder", type=Path, help="the disk to work on; raw data is kept there for the next run")
    parser.add_argument("--litdata-python", metavar="PYTHON", help="a Python that has litdata; else it is left out")
    parser.add_argument("--json", type=Path, metavar="FILE", help="written anew after each case")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"there is no case {min(unknown)!r}. Choose from {', '.join(CASES)}.")
    if arguments.runs < 1:
        parser.error("--runs must be 1 or more.")
    arguments.cases = arguments.cases or list(COUNTS if arguments.quick else CASES)
    arguments.scale = arguments.scale or (QUICK_SCALE if arguments.quick else 1)
    if arguments.stock_runs is None:
        arguments.stock_runs = 1 if arguments.quick else arguments.runs
    return arguments


def main():
    arguments = parse_arguments()
    report = {"machine": machine(arguments.litdata_python), "runs": arguments.runs, "workloads": []}
    if arguments.folder:
        arguments.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=arguments.folder) as temporary:
        scratch = Path(temporary).resolve()
        codes = {OURS: code_in(HERE.parent)}
        for number, commit in enumerate(arguments.peer or [RELEASE]):
            if commit != "none":
                codes[commit] = code_at(commit, scratch / f"code{number}")
        for name in arguments.cases:
            count = max(1, round(CASES[name].count * arguments.scale))
            raw = raw_folder((arguments.folder or scratch).resolve(), CASES[name].raw, count)
            row = compare(name, count, raw, scratch / "out", codes, arguments)
            print(f"{name}: {row[OURS]['wall_s']} s, {row['ratios']} {row.get('parity', '')}", file=sys.stderr)
            report["workloads"].append(row)
            if arguments.json:
                arguments.json.write_text(json.dumps(report, indent=2) + "\n")
    print(tables(report["workloads"]))


if __name__ == "__main__":
    main()
