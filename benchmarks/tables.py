#!/usr/bin/env python3
"""`pack` of a stand-in table of ratings, as CSV, Parquet and JSON Lines, against another checkout of this project.

The commands are timed whole, and their shards must be equal byte for byte.
"""

import argparse
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet
from own_data import run

HERE = Path(__file__).resolve().parent


def table_file(csv, suffix):
    path = csv.with_suffix(f".{suffix}")
    if suffix == "parquet":
        pyarrow.parquet.write_table(pyarrow.csv.read_csv(csv), path)
    elif suffix == "jsonl":
        with path.open("w") as file:
            for batch in pyarrow.csv.open_csv(csv):
                file.writelines(json.dumps(row) + "\n" for row in batch.to_pylist())
    return path


def packed(checkout, source, memory):
    """The command's figures, and a digest of its shards."""
    out = source.with_name("out")
    command = [Path(sys.executable).with_name("shardwriter"), "pack", source, "--name", "own", "--data-dir", out]
    figures = run([*command, "--memory", memory], env=os.environ | {"PYTHONPATH": str(checkout)})
    digests = []
    for shard in sorted(out.glob("own/1.0.0/*.tfrecord-?????-of-?????")):
        with shard.open("rb") as file:
            digests.append(hashlib.sha256(file.read()).hexdigest())
    shutil.rmtree(out)
    return figures, digests


def compare(source, arguments):
    ours, shards = packed(HERE.parent, source, arguments.memory)
    result = {"file": source.name, "rows": arguments.count, "input_mib": source.stat().st_size >> 20, "ours": ours}
    if not arguments.peer:
        return result
    peer, peers_shards = packed(arguments.peer.resolve(), source, arguments.memory)
    if not shards or shards != peers_shards:
        sys.exit(f"{source.name}: the shards differ.")
    return result | {"peer": peer, "times_faster": round(peer["wall_s"] / ours["wall_s"], 2)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("formats", nargs="+", choices=["csv", "parquet", "jsonl"])
    parser.add_argument("--count", type=int, default=5_000_000)
    parser.add_argument("--memory", default="600M")
    parser.add_argument("--peer", type=Path, help="a checkout of another commit")
    parser.add_argument("--folder", help="where the files go meanwhile")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        raw = Path(folder) / "raw"
        subprocess.run([sys.executable, HERE / "make_raw.py", "ratings", raw, str(arguments.count)], check=True)
        for suffix in arguments.formats:
            print(json.dumps(compare(table_file(raw / "ratings.csv", suffix), arguments)), flush=True)
