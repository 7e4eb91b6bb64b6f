#!/usr/bin/env python3
"""Peak memory and disk of 2 GiB builds under a small budget and 64 open files: limits.py SCRATCH_DIR [CASE...]

This file is also the builder, with a config for each case. Its data is random bytes.
"""

import ctypes
import dataclasses
import os
import resource
import sys
import tempfile
from pathlib import Path

import numpy as np
import tensorflow_datasets as tfds

import shardwriter

MIB = 1 << 20


@dataclasses.dataclass
class Case(tfds.core.BuilderConfig):
    sizes: tuple = (20_000,)  # of the records, in turn
    shuffled: bool = True
    stride: int = 1  # between one key and the next, modulo their count
    workers: int | None = None  # With a count, the examples come from tasks.
    leak: int = 0
    budget: int = 400


CASES = [
    Case(name="shuffled"),
    Case(name="unshuffled", shuffled=False),
    Case(name="unshuffled_scattered_keys", shuffled=False, stride=7919),
    Case(name="each_record_a_tenth_of_the_budget", sizes=(40 * MIB,)),
    Case(name="each_record_a_quarter_of_the_budget", sizes=(150 * MIB,), budget=600),
    Case(name="uneven_records_8_workers", sizes=(30 * MIB, *[2000] * 3000), workers=8),
    Case(name="leaking_workers", workers=2, leak=20_000),
    Case(name="64_workers", workers=64),
    Case(name="64_workers_4G", workers=64, budget=4096),
]


class Limits(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS = CASES

    def _info(self):
        features = tfds.features.FeaturesDict({"blob": tfds.features.Tensor(shape=(), dtype=np.str_)})
        return tfds.core.DatasetInfo(
            builder=self, features=features, disable_shuffling=not self.builder_config.shuffled
        )

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples()}

    def _generate_examples(self):
        case, noise = self.builder_config, os.urandom(1000)
        count = 2048 * MIB * len(case.sizes) // sum(case.sizes) + 1

        def make(number):
            if case.leak:  # In C, as libraries do. A Python list that grew would make the build run on one core.
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(b"x" * case.leak))
            yield number * case.stride % count, {"blob": noise * (case.sizes[number % len(case.sizes)] // 1000)}

        work = shardwriter.parallel(make, range(count))
        return work if case.workers else iter(work)


def main(scratch, *names):
    from running import SHARDWRITER, markdown, timed

    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    rows = []
    for case in (each for each in CASES if each.name in names or not names):
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            flags = ["--config", case.name, "--memory", f"{case.budget}M", "--workers", case.workers or 2]
            figures = timed(Path(folder), SHARDWRITER, "prepare", __file__, "--data-dir", folder, *flags)
            shardwriter.verify(folder, sha256=False)
        disk = figures["peak_disk_mib"] / figures["final_disk_mib"]
        memory = f"{figures['peak_mib']:,} of {case.budget:,} MiB"
        rows.append({"case": case.name.replace("_", " "), "peak memory": memory, "peak disk / output": f"{disk:.2f}"})
        print(rows[-1], figures, file=sys.stderr)
    print(markdown(rows))


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
