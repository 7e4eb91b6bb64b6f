#!/usr/bin/env python3
"""One shuffled epoch through a PyTorch loader, ours against its peers in the same run, on stand-in data.

Usage: loading.py WORK_DIR [--peer-python PYTHON] [--release FOLDER] [--only WORKLOAD] [--scale FRACTION]
Needs torch and datasets, and litdata in PYTHON. WORK_DIR takes about 7 GB at full scale, and is reused.
FOLDER holds an earlier release's `shardwriter` package. Without it, that side is today's row-by-row path.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
COUNTS = {"ratings": 1_000_000, "tokens": 100_000, "photos": 12_000}
BATCH, TOKENS, VOCABULARY, PART = 256, 2048, 50_257, 500
OFFLINE = {"NO_GCE_CHECK": "true", "AWS_EC2_METADATA_DISABLED": "true", "LITDATA_DISABLE_VERSION_CHECK": "1"}


def token_blocks(part):
    return np.random.default_rng(part).integers(VOCABULARY, size=(PART, TOKENS), dtype=np.int32)


def documents(part):
    """Of about 1,000 tokens on average, so that a block spans several."""
    cuts = np.random.default_rng(part).choice(np.arange(1, PART * TOKENS), 2 * PART, replace=False)
    return np.split(token_blocks(part).ravel(), np.sort(cuts))


def token_examples(part):
    yield from ({"tokens": document} for document in documents(part))


def token_tensors(part):
    import torch

    yield from map(torch.from_numpy, documents(part))


def write_tokens(side, out, count, workers):
    parts = list(range(max(workers, count // PART)))
    if side == "ours":
        import shardwriter

        shardwriter.write(token_examples, parts, name="tokens", data_dir=Path(out).parents[1], quiet=True)
        shardwriter.open(out, blocks={"tokens": TOKENS})  # Finds the lengths, once.
    elif side == "datasets":
        import datasets

        features = datasets.Features({"tokens": datasets.List(datasets.Value("int32"), TOKENS)})
        tables = [datasets.Dataset.from_dict({"tokens": token_blocks(part)}, features) for part in parts]
        datasets.concatenate_datasets(tables).save_to_disk(out)
    else:
        import litdata

        options = {"num_workers": workers, "chunk_size": TOKENS * 8192, "item_loader": litdata.TokensLoader()}
        litdata.optimize(token_tensors, parts, output_dir=out, **options)


def photo_count(batch):
    return len(batch["image"])


def loader_of(workload, side, folder, workers):
    """The loader, and how to count a batch's examples.

    Photos stay in the workers on both sides, or the pipe to the main process would be all that is measured.
    """
    import torch
    from torch.utils.data import DataLoader

    if side == "litdata":
        import litdata

        tokens = {"item_loader": litdata.TokensLoader(block_size=TOKENS)} if workload == "tokens" else {}
        dataset, collate = litdata.StreamingDataset(folder, shuffle=True, **tokens), None if tokens else len
        loader = litdata.StreamingDataLoader(dataset, batch_size=BATCH, num_workers=workers, collate_fn=collate)
        return loader, len if tokens else int
    if side == "datasets":
        import datasets

        dataset = datasets.load_from_disk(folder).with_format("torch", dtype=torch.int32)
        return DataLoader(dataset, BATCH, shuffle=True, num_workers=workers), lambda batch: len(batch["tokens"])
    import shardwriter

    blocks = {"blocks": {"tokens": TOKENS}} if workload == "tokens" else {}
    rows = shardwriter.stream(folder, batch_size=BATCH, decode=workload != "photos", **blocks)
    if side == "rows":  # The default collation refuses lists of varying length, so this side only counts.
        return DataLoader(rows, BATCH, num_workers=workers, collate_fn=len), int
    if workload == "photos":
        return DataLoader(rows.batches(), None, num_workers=workers, collate_fn=photo_count), int
    return shardwriter.loader(rows, workers), lambda batch: len(next(iter(batch.values())))


def epoch(workload, side, folder, workers):
    """Examples for each second, and for each CPU second of the main process and its workers."""
    loader, count_of = loader_of(workload, side, folder, workers)
    for path in filter(Path.is_file, Path(folder).iterdir()):  # Into the page cache.
        with path.open("rb", buffering=0) as file:
            while file.read(1 << 20):
                pass
    start, used = time.perf_counter(), sum(os.times()[:4])
    count = sum(map(count_of, loader))
    seconds = time.perf_counter() - start
    del loader  # The workers' time counts once they have ended.
    return [count / seconds, count / (sum(os.times()[:4]) - used)]


def run(*command, **variables):
    done = subprocess.run(list(map(str, command)), env=os.environ | OFFLINE | variables, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr[-3000:]}")
    return done.stdout


def call(options, side, function, *arguments):
    """In a fresh process, so that no side inherits another's imports, threads or caches."""
    python = options.peer_python if side == "litdata" else sys.executable
    variables = {"PYTHONPATH": str(options.release)} if side == "rows" and options.release else {}
    return run(python, __file__, "--call", json.dumps([function.__name__, *arguments], default=str), **variables)


def build(options, work, workload, side):
    count, raw = int(COUNTS[workload] * options.scale), work / "raw" / workload
    folder = work / workload / "1.0.0" if side in ("ours", "rows") else work / f"{workload}-{side}"
    if folder.exists():
        return folder
    if workload == "tokens":
        call(options, side, write_tokens, side, folder, count, options.workers)
        return folder
    if not raw.exists():
        run(sys.executable, HERE / "make_raw.py", workload, raw, count)
    if side == "litdata":
        run(options.peer_python, HERE / "litdata_peer.py", workload, raw, folder, options.workers)
    else:
        command = Path(sys.executable).with_name("shardwriter")
        run(command, "prepare", HERE / f"workloads/{workload}.py", "--manual-dir", raw, "--data-dir", work)
    return folder


def main(options):
    work = options.work_dir.resolve() / f"scale-{options.scale:g}"
    peers = {"ratings": ["rows"], "tokens": ["litdata", "datasets"], "photos": ["litdata"]}
    print(f"Stand-in data, batches of {BATCH}, {options.workers} workers, median of {options.rounds}.\n")
    print("| data | reader | examples a second | for each CPU second | ours to theirs |\n|---|---|---|---|---|")
    for workload in options.only or peers:
        folders = {side: build(options, work, workload, side) for side in ["ours", *peers[workload]]}
        rates = {side: [] for side in folders}
        for _ in range(options.rounds):  # Sides take turns, so that a busy spell of the machine falls on all.
            for side, folder in folders.items():
                output = call(options, side, epoch, workload, side, folder, options.workers)
                rates[side].append(json.loads(output.splitlines()[-1]))
        medians = {side: list(map(statistics.median, zip(*each, strict=True))) for side, each in rates.items()}
        for side, (rate, by_cpu) in medians.items():
            ratios = f"{medians['ours'][0] / rate:.2f}x, by CPU {medians['ours'][1] / by_cpu:.2f}x" * (side != "ours")
            print(f"| {workload} | {side} | {rate:,.0f} | {by_cpu:,.0f} | {ratios} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--call"]:
        name, *arguments = json.loads(sys.argv[2])
        print("", json.dumps({"epoch": epoch, "write_tokens": write_tokens}[name](*arguments)), sep="\n")
    else:
        parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
        parser.add_argument("work_dir", type=Path)
        parser.add_argument("--peer-python", default=sys.executable)
        parser.add_argument("--release", type=Path)
        parser.add_argument("--only", action="append", choices=list(COUNTS))
        parser.add_argument("--workers", type=int, default=2)
        parser.add_argument("--scale", type=float, default=1.0)
        parser.add_argument("--rounds", type=int, default=3)
        main(parser.parse_args())
