#!/usr/bin/env python3
"""Stream one shuffled epoch from an S3 server on loopback, over a slow link, with a cache a tenth of the data.

Usage: s3_reading.py WORK_DIR [--link MB_A_SECOND] [--latency MS] [--workers N] [--scale FRACTION]
Needs torch, botocore and moto's server. The data is stand-in, takes about 1.5 GB in WORK_DIR, and is reused.
"""

import argparse
import asyncio
import contextlib
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import shardwriter
from shardwriter.storage.s3.client import request

HERE = Path(__file__).resolve().parent
# Each workload's count, and whether it is shuffled within windows or over the whole split.
ROWS = {"photos": (1_500, False), "patents": (10_000, True), "ratings": (1_000_000, True)}
BATCH = 32


def serve(ports, received, rate, latency):
    """moto, and in front of it a relay that delays each answer and lets all connections share one rate."""
    import logging
    import threading

    from moto.server import create_backend_app
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    s3 = make_server("127.0.0.1", 0, create_backend_app("s3"), threaded=True)
    threading.Thread(target=s3.serve_forever, daemon=True).start()
    free_at = 0.0

    async def pump(source, target, downward):
        nonlocal free_at
        with contextlib.suppress(ConnectionError), contextlib.closing(target):
            while data := await source.read(64 << 10):
                if downward:
                    free_at = max(free_at, time.monotonic()) + len(data) / rate
                    received.value += len(data)
                await asyncio.sleep(free_at - time.monotonic() if downward else latency)
                target.write(data)
                await target.drain()

    async def relay(from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", s3.server_port)
        await asyncio.gather(pump(from_client, to_server, False), pump(from_server, to_client, True))

    async def main():
        link = await asyncio.start_server(relay, "127.0.0.1", 0)
        ports.put((s3.server_port, link.sockets[0].getsockname()[1]))
        await link.serve_forever()

    asyncio.run(main())


def build(work, name, count):
    """In small shards, since moto reads all of an object to answer for a range of it."""
    raw, folder = work / "raw" / name, work / name
    if not raw.exists():
        subprocess.run([sys.executable, HERE / "make_raw.py", name, raw, str(count)], check=True)
    shardwriter.prepare(HERE / f"workloads/{name}.py", manual_dir=raw, data_dir=folder, max_shard_size_mb=4, quiet=True)
    return next(folder.rglob("dataset_info.json")).parent


def epoch(url, options, cache_size, window):
    from torch.utils.data import DataLoader

    with tempfile.TemporaryDirectory(dir=options.work_dir) as cache:
        start = time.perf_counter()
        examples = shardwriter.stream(
            url, batch_size=BATCH, decode=False, shuffle_window=window, cache_dir=cache, cache_size=cache_size
        )
        batches = DataLoader(examples.batches(), None, num_workers=options.workers, collate_fn=len)
        count = BATCH * sum(1 for _ in batches)
        seconds = time.perf_counter() - start
    assert count == len(examples)
    return examples.counters().bytes + 16 * count, seconds


def main(options):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(AWS_ACCESS_KEY_ID="dummy", AWS_SECRET_ACCESS_KEY="dummy", AWS_DEFAULT_REGION="us-east-1")
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_PROXY="127.0.0.1")
    context, rate = multiprocessing.get_context("spawn"), options.link * 1e6
    ports, received = context.Queue(), context.RawValue("q")
    context.Process(target=serve, args=(ports, received, rate, options.latency / 1000), daemon=True).start()
    direct, slow = (f"http://127.0.0.1:{port}" for port in ports.get(timeout=60))

    print(f"Stand-in data, {options.workers} workers, a link of {options.link:g} MB/s, {options.latency:g} ms added.\n")
    print(
        "| data | size | shuffle | share of the link | from a local disk | bytes fetched |\n|---|---|---|---|---|---|"
    )
    for name in options.only or ROWS:
        count, windowed = int(ROWS[name][0] * options.scale), ROWS[name][1]
        folder = build(options.work_dir.resolve() / f"scale-{options.scale:g}", name, count)
        os.environ["AWS_ENDPOINT_URL"] = direct
        request("create_bucket", name)
        for path in folder.iterdir():
            request("put_object", name, Key=f"1.0.0/{path.name}", Body=path.read_bytes())
        os.environ["AWS_ENDPOINT_URL"], received.value = slow, 0
        size = sum(path.stat().st_size for path in folder.glob("*-train.tfrecord-*"))
        window = len(shardwriter.open(folder)) // 100 if windowed else None
        used, seconds = epoch(f"s3://{name}/1.0.0", options, size // 10, window)
        local = used / epoch(folder, options, size // 10, window)[1] / 1e6
        shuffle = f"windows of {window:,}" if window else "whole split"
        share, fetched = used / seconds / rate, received.value / used
        figures = f"{share:.0%} | {local:.1f} MB/s | {fetched:.2f}x"
        print(f"| {name} | {size / 1e6:.0f} MB | {shuffle} | {figures} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work_dir", type=Path)
    parser.add_argument("--link", type=float, default=10, help="MB a second")
    parser.add_argument("--latency", type=float, default=50, help="milliseconds")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--only", action="append", choices=list(ROWS))
    main(parser.parse_args())
