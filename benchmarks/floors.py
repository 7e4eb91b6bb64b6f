#!/usr/bin/env python3
"""What no engine can avoid: the builder's own work, encoding, and writing the output once with its checksums.

Usage: floors.py BUILDER.py RAW_DIR [--encode | --hand-over]
Prints, as JSON, the CPU time of the builder alone in one process. With --encode, its examples are encoded there too.
With --hand-over, a plain generator's are made into batches for workers, which no other process can do.
"""

import collections
import functools
import itertools
import json
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from shardwriter.builders.locate import LocatedFactory
from shardwriter.format.references import FileRange, stamp_of
from shardwriter.options import parse_options
from shardwriter.preparation.environment import prepare_process
from shardwriter.sort.whole_file import write_whole

BLOCK = 4 << 20


class NoStages:
    """Has a Beam graph planned without the stages that only spread its work. No workload needs another kind."""

    capped = True


def ignore(event):
    pass


def refuse(error):
    raise error


def pairs_of_tasks(tasks):
    return itertools.chain.from_iterable(tasks.pairs(number, refuse) for number in range(len(tasks)))


def count_encoded(features, pairs):
    from shardwriter.codec.encoder import Encoder

    batches = iter(functools.partial(Encoder(features).encode_pairs, pairs, BLOCK), None)
    return sum(len(batch.keys) for batch in batches)


def count_handed_over(features, pairs):
    from shardwriter.codec.handoff import Batcher

    return sum(batch.count for batch in iter(functools.partial(Batcher(features).take, pairs), None))


def count_yielded(features, pairs):
    last = collections.deque(enumerate(pairs, 1), maxlen=1)
    return last[0][0] if last else 0


def builder_alone(builder_file, raw, count=count_yielded):
    """Set-up is all that this process has done up to each split's first example, since builders import late."""
    examples, generating, is_serial = 0, 0.0, True
    with tempfile.TemporaryDirectory() as data_dir:
        options = parse_options({"data_dir": data_dir, "manual_dir": raw})
        prepare_process(options)

        from shardwriter.builders.splits import Splits
        from shardwriter.engine.source import Source

        builder = LocatedFactory(builder_file).builder(options, ignore)
        splits = Splits(builder, options, (), 1, ignore)
        for name in splits.names:
            source = splits.open(name)
            is_serial = not isinstance(source, Source)
            pairs = iter(source) if is_serial else pairs_of_tasks(source.plan(NoStages()))
            next(pairs)
            start = time.process_time()
            counter = count_yielded if count is count_handed_over and not is_serial else count
            examples += 1 + counter(builder.info.features, pairs)
            generating += time.process_time() - start
    set_up = time.process_time() - generating
    return {"examples": examples, "set_up_s": set_up, "generating_s": generating, "is_serial": is_serial}


def copy_once(files, folder, threads):
    """Seconds to copy `files`, take their checksums on the way, and sync the copies."""

    def copy(source):
        status = source.stat()
        starts = range(0, status.st_size, BLOCK)
        pieces = (FileRange(str(source), at, min(BLOCK, status.st_size - at), stamp_of(status)) for at in starts)
        with open(Path(scratch, source.name), "wb") as writing:
            write_whole(writing.fileno(), pieces)
            os.fsync(writing.fileno())

    with tempfile.TemporaryDirectory(dir=folder) as scratch, ThreadPoolExecutor(2 * threads) as pool:
        began = time.perf_counter()
        list(pool.map(copy, files))
        return time.perf_counter() - began


if __name__ == "__main__":
    counters = {(): count_yielded, ("--encode",): count_encoded, ("--hand-over",): count_handed_over}
    if len(sys.argv) < 3 or tuple(sys.argv[3:]) not in counters:
        sys.exit(__doc__)
    print(json.dumps(builder_alone(*sys.argv[1:3], counters[tuple(sys.argv[3:])])))
