#!/usr/bin/env python3
"""Pack a folder of photos from an S3 server on loopback, over the slow link of s3_reading.py.

Usage: s3_packing.py WORK_DIR [--link MB_A_SECOND] [--latency MS] [--photos N] [--workers N]
Needs botocore and moto's server. The photos are stand-ins, and are reused.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from s3_reading import serve

import shardwriter
from shardwriter.storage.s3.client import request

HERE = Path(__file__).resolve().parent


def main(options):
    for name in [name for name in os.environ if name.startswith("AWS_") and "EC2_METADATA" not in name]:
        del os.environ[name]
    os.environ.update(AWS_ACCESS_KEY_ID="dummy", AWS_SECRET_ACCESS_KEY="dummy", AWS_DEFAULT_REGION="us-east-1")
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_PROXY="127.0.0.1")
    raw = options.work_dir.resolve() / f"photos-{options.photos}"
    if not raw.exists():
        subprocess.run([sys.executable, HERE / "make_raw.py", "photos", raw, str(options.photos)], check=True)
    context, rate = multiprocessing.get_context("spawn"), options.link * 1e6
    ports, received = context.Queue(), context.RawValue("q")
    context.Process(target=serve, args=(ports, received, rate, options.latency / 1000), daemon=True).start()
    direct, slow = (f"http://127.0.0.1:{port}" for port in ports.get(timeout=60))

    os.environ["AWS_ENDPOINT_URL"], size = direct, 0
    request("create_bucket", "photos")
    for path in raw.rglob("*.jpg"):
        request("put_object", "photos", Key=f"raw/{path.name}", Body=path.read_bytes())
        size += path.stat().st_size
    os.environ["AWS_ENDPOINT_URL"] = slow
    with tempfile.TemporaryDirectory(dir=options.work_dir) as data:
        result = shardwriter.pack("s3://photos/raw", name="photos", data_dir=data, workers=options.workers, quiet=True)
    stage, seconds = max(result.seconds_by_stage.items(), key=lambda each: each[1])
    print(f"{size / 1e6:.0f} MB of stand-in photos, a link of {options.link:g} MB/s, {options.latency:g} ms added.")
    print(f"Share of the link: {size / result.seconds / rate:.0%} over all {result.seconds:.1f} s of the command,")
    print(f"and {size / seconds / rate:.0%} over the {seconds:.1f} s of its longest stage ({stage}).")
    print(f"Bytes fetched: {received.value / size:.2f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work_dir", type=Path)
    parser.add_argument("--link", type=float, default=10, help="MB a second")
    parser.add_argument("--latency", type=float, default=50, help="milliseconds")
    parser.add_argument("--photos", type=int, default=3000)
    parser.add_argument("--workers", type=int)
    main(parser.parse_args())
