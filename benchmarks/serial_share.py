#!/usr/bin/env python3
"""Measure what each example costs in the one process that cannot be multiplied, and project to many cores.

A real build runs, and its CPU time is booked by stage, the build process's apart from its workers'. The hand-off is
the time spent taking batches from a plain generator, less that of the generator alone, so it needs large counts. On n
cores each phase is taken to last max(serial, (serial + workers) / n). Disk and memory bandwidth are left out.
Sampling memory is shown apart: it goes by the clock, not by the example, and is paced to 1 to 4% of the time.
"""

import collections
import contextlib
import gc
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

from floors import builder_alone, ignore
from running import builder_file, inputs, markdown, workload_parser

from shardwriter.builders.locate import LocatedFactory
from shardwriter.engine import clock
from shardwriter.engine.signals import Shortcut
from shardwriter.options import parse_options
from shardwriter.runtime.budget import Budget, Meter

CORES = (16, 64)
PHASES = ((clock.GENERATOR, clock.ENCODING, clock.TASKS_RUNNING), (clock.SORTING,))


class CpuClock(clock.Clock):
    """A worker's time is booked when it ends, which is within the phase that started it."""

    def __init__(self):
        super().__init__()
        self.serial, self.workers, self.sampling = collections.Counter(), collections.Counter(), 0.0
        self._open, self._last = [clock.LOADING], self._now()

    @contextlib.contextmanager
    def stage(self, name):
        self._charge()
        self._open.append(name)
        try:
            with super().stage(name):
                yield
        finally:
            self._charge()
            self._open.pop()

    def set_sampling_apart(self):
        sample = Meter.sample

        def timed_sample(*arguments):
            start = time.thread_time()
            sample(*arguments)
            self.sampling += time.thread_time() - start

        Meter.sample = timed_sample

    def _now(self):
        return time.process_time() - self.sampling, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    def _charge(self):
        now = self._now()
        self.serial[self._open[-1]] += now[0] - self._last[0]
        self.workers[self._open[-1]] += now[1] - self._last[1]
        self._last = now


def costs(name, raw, out):
    """The builder runs alone first, so that the build's stages hold none of its imports."""
    alone = builder_alone(builder_file(name), raw)
    gc.collect()

    from shardwriter.preparation.dataset import DatasetBuild

    options, cpu = parse_options({"data_dir": out, "manual_dir": raw}), CpuClock()
    cpu.set_sampling_apart()
    factory = LocatedFactory(builder_file(name))
    DatasetBuild(factory, options, Budget.here(None, None), cpu, ignore, Shortcut.ALL).run()
    phases = [[sum(side[stage] for stage in phase) for side in (cpu.serial, cpu.workers)] for phase in PHASES]
    return alone, cpu.serial[clock.GENERATOR], phases, cpu.sampling


def cells(name, alone, taking, phases, sampling):
    def each(seconds):
        return f"{1e6 * seconds / alone['examples']:,.2f} µs"

    def seconds_on(cores):
        return sum(max(serial, (serial + workers) / cores) for serial, workers in phases)

    def speed_ups(fixed):
        return " / ".join(f"{(fixed + seconds_on(1)) / (fixed + seconds_on(cores)):.1f}x" for cores in CORES)

    serial, workers = map(sum, zip(*phases, strict=True))
    on_cores = f"on {' / '.join(map(str, CORES))} cores"
    return {
        "stand-in workload": name,
        "examples": f"{alone['examples']:,}",
        "set-up, in all": f"{alone['set_up_s']:.1f} s",
        "sampling, in all": f"{sampling:.1f} s",
        "generator": each(alone["generating_s"]) if taking else "in workers",
        "hand-off": each(taking - alone["generating_s"]) if taking else "none",
        "build process": each(serial - taking),
        "workers": each(workers),
        f"projected {on_cores}, at this count": speed_ups(alone["set_up_s"]),
        "the same, without set-up": speed_ups(0),
        f"on {CORES[0]} cores, times the generator's own": f"{seconds_on(CORES[0]) / alone['generating_s']:.2f}"
        if taking
        else "",
    }


def main():
    arguments, rows = workload_parser(__doc__).parse_args(), []
    for name, _, raw, out in inputs(arguments):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            measured = fresh.submit(costs, name, raw, out).result()
        rows.append(cells(name, *measured))
    print(markdown(rows))
    print("\nCosts are measured CPU time for each example. Speed-ups are projections, against one core.")


if __name__ == "__main__":
    main()
