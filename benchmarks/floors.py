#!/usr/bin/env python3
"""The two things that no engine can avoid: the builder's own work, and copying the output's bytes.

Usage: floors.py BUILDER.py RAW_DIR     (prints the CPU time of the builder alone, with nothing encoded, as JSON)
"""

import collections
import itertools
import json
import os
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from shardwriter.builders.locate import LocatedFactory
from shardwriter.options import parse_options
from shardwriter.preparation.environment import prepare_process

BLOCK = 4 << 20


class NoStages:
    """Has a Beam graph planned without the stages that only spread its work. No workload needs another kind."""

    capped = True


def ignore(event):
    pass


def refuse(error):
    raise error


def pairs_of(source):
    from shardwriter.engine.source import Source

    if not isinstance(source, Source):
        return iter(source)
    tasks = source.plan(NoStages())
    return itertools.chain.from_iterable(tasks.pairs(number, refuse) for number in range(len(tasks)))


def builder_alone(builder_file, raw):
    """Set-up is all that this process has done up to each split's first example, since builders import late."""
    examples, generating = 0, 0.0
    with tempfile.TemporaryDirectory() as data_dir:
        options = parse_options({"data_dir": data_dir, "manual_dir": raw})
        prepare_process(options)

        from shardwriter.builders.splits import Splits

        splits = Splits(LocatedFactory(builder_file).builder(options, ignore), options, (), 1, ignore)
        for name in splits.names:
            numbered = enumerate(pairs_of(splits.open(name)), 1)
            last = collections.deque([next(numbered)], maxlen=1)
            start = time.process_time()
            last.extend(numbered)
            generating += time.process_time() - start
            examples += last[0][0]
    return {"examples": examples, "set_up_s": time.process_time() - generating, "generating_s": generating}


def copy_once(files, folder, threads):
    """Seconds to copy `files` and sync the copies."""

    def copy(source):
        with open(source, "rb", buffering=0) as reading, open(Path(scratch, source.name), "wb") as writing:
            shutil.copyfileobj(reading, writing, BLOCK)
            writing.flush()
            os.fsync(writing.fileno())

    with tempfile.TemporaryDirectory(dir=folder) as scratch, ThreadPoolExecutor(2 * threads) as pool:
        began = time.perf_counter()
        list(pool.map(copy, files))
        return time.perf_counter() - began


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    print(json.dumps(builder_alone(*sys.argv[1:])))
