#!/usr/bin/env python3
"""What it costs to build again, on stand-in data.

Usage: incremental.py change|unchanged|memory|copy [--count N]
  change     a first build that spends its time on each input file, and a rebuild after 1% of them were edited
  unchanged  a run that finds nothing to do, against a loop that only stats the same files
  memory     a first build and a rebuild of many tiny inputs, within --memory
  copy       `pack` of a dataset with records of --size bytes, against a plain copy that is synced too
"""

import argparse
import hashlib
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import measure

COUNTS = {"change": 5000, "unchanged": 1_000_000, "memory": 10_000_000, "copy": 20_000}


def costly(path):
    data = Path(path).read_bytes()
    return {"data": data, "digest": hashlib.pbkdf2_hmac("sha256", data[:32], b"", 100_000)}


def cheap(path):
    with open(path, "rb") as file:
        return {"data": file.read()}


def paths_in(folder, count):
    return [f"{folder}/in/{number // 1000}/{number}.bin" for number in range(count)]


def make_files(paths, size):
    for path in paths:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        Path(path).write_bytes(random.randbytes(size))


def write(arguments):
    """In a process of its own. The time is that of the call, with the import of TFDS that it brings."""
    import shardwriter

    count, size, night = arguments.count, arguments.size, arguments.night
    fn, inputs = {
        "change": lambda: (costly, paths_in(arguments.folder, count)),
        "unchanged": lambda: (cheap, paths_in(arguments.folder, count)),
        "memory": lambda: (lambda n: {"n": n}, range(night * count // 100, count + night * count // 100)),
        "copy": lambda: (lambda n: {"data": random.Random(n).randbytes(size)}, range(count)),
    }[arguments.case]()
    memory = arguments.memory if arguments.case == "memory" else None
    settings = {"if_changed": True, "watch": [], "memory": memory, "quiet": True}
    result = shardwriter.write(fn, inputs, name="own", data_dir=f"{arguments.folder}/out", **settings)
    found = {"status": result.status, "encoded": result.encoded_inputs, "reused": result.reused_inputs}
    print(json.dumps(found | {"call_s": round(result.seconds, 2)}))


def run(*command):
    os.sync()  # The last command's pages must not be written on this one's time.
    with tempfile.TemporaryFile("w+") as output:
        figures = measure(list(map(str, command)), stdout=output)
        if figures.pop("exit"):
            sys.exit(f"{command} failed.")
        output.seek(0)
        return figures | json.loads(output.read() or "{}")


def timed(work):
    os.sync()
    start = time.perf_counter()
    work()
    return round(time.perf_counter() - start, 2)


def copy_seconds(folder):
    seconds = timed(
        lambda: subprocess.run("cp -r --reflink=never out copied && sync", shell=True, cwd=folder, check=True)
    )
    shutil.rmtree(f"{folder}/copied")
    return seconds


def compare(arguments, folder):
    case, count = arguments.case, arguments.count

    def build(night):
        settings = ["--count", count, "--size", arguments.size, "--memory", arguments.memory, "--folder", folder]
        return run(sys.executable, __file__, case, *settings, "--night", night)

    if case == "memory":
        return {"budget": arguments.memory, "first": build(0), "rebuild": build(1)}
    if case == "copy":
        build(0)
        command = [Path(sys.executable).with_name("shardwriter"), "pack", f"{folder}/out/own", "--name", "again"]
        plain, packed = copy_seconds(folder), run(*command, "--data-dir", f"{folder}/packed", "--quiet")
        return {"copy_s": plain, "pack": packed, "times_copy": round(packed["wall_s"] / plain, 2)}
    paths = paths_in(folder, count)
    make_files(paths, 20_000 if case == "change" else 0)
    first = build(0)
    if case == "change":
        make_files(paths[::100], 20_000)
        again = build(1)
        share = round(again["wall_s"] / first["wall_s"], 3)
        return {"first": first, "rebuild": again, "share": share, "copy_s": copy_seconds(folder)}
    stat, again = timed(lambda: all(map(os.stat, paths))), build(1)
    return {"first": first, "again": again, "stat_s": stat, "times_stat": round(again["call_s"] / max(stat, 0.01), 2)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("case", choices=COUNTS)
    parser.add_argument("--count", type=int)
    parser.add_argument("--size", type=int, default=100_000)
    parser.add_argument("--memory", default="600M")
    parser.add_argument("--folder", help="where the files go meanwhile")
    parser.add_argument("--night", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    arguments.count = arguments.count or COUNTS[arguments.case]
    if arguments.night is not None:
        write(arguments)
    else:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            print(json.dumps({"case": arguments.case, "inputs": arguments.count} | compare(arguments, folder)))
