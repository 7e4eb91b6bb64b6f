"""Keeping the workers within the budget: who may start a job, who is replaced, and who must stop."""

import os
import time
from collections.abc import Sequence

from shardwriter.runtime.allocator import Trimmer
from shardwriter.runtime.budget import SHORTEST_PAUSE, Budget, Footprint, Meter, paced, resident, seconds_to_fill
from shardwriter.runtime.executor import WRAP_UP, Job
from shardwriter.runtime.worker import WorkerProcess
from shardwriter.units import MIB

# Memory is sampled, so we act short of the limit: plan up to the first share, and stop workers at the second.
_PLANNED = 0.8
_CRITICAL = 0.9
_MIN_SURGE = 0.02
_BARE_WORKER = 8 * MIB
_UNKNOWN_WORKER = 256 * MIB  # Kept free for a new worker until it has shown its size.
_SECONDS_TO_SHOW = 0.5
_HALF_LIFE = 20.0  # After a large task has passed, more workers are slowly let in again.


class Governor:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._trimmer = Trimmer()
        self.meter = Meter(budget, os.getpid())
        self.meter.sample()
        self._room = _PLANNED * budget.limit - self.meter.used
        self._need = 0.0  # what one worker has been seen to need
        self._sampled = self._next_glance = time.monotonic()
        self._resident: dict[int, int] = {}  # of each worker, at the last sample or else when first seen
        # A job holds about three buffers: values, records, and records on their way out.
        self.buffer_bytes = int(min(max(self._room / budget.workers / 4, 4 * MIB), 32 * MIB))

    @property
    def due(self) -> float:
        """When to call `look` again."""
        return min(self.meter.due, self._next_glance)

    def size_of(self, worker: WorkerProcess) -> int:
        return self.meter.footprints.get(worker.child.pid, Footprint()).private

    def look(self, workers: Sequence[WorkerProcess]) -> bool:
        """Take a sample if one is due, and say whether memory is running out."""
        now = time.monotonic()
        if now < self.meter.due and not self._have_surged(workers):
            return False
        self._trimmer.trim_if_grown()
        self.meter.sample(worker.child.pid for worker in workers)
        self._room = _PLANNED * self._budget.limit - self.meter.used + sum(map(self.size_of, workers))
        self._need *= 0.5 ** ((now - self._sampled) / _HALF_LIFE)
        self._sampled, self._next_glance = now, now + SHORTEST_PAUSE
        self._resident = {pid: each.resident for pid, each in self.meter.footprints.items()}
        is_critical = self.meter.used > _CRITICAL * self._budget.limit
        for worker in workers:
            size = self.size_of(worker)
            has_outgrown = size > max(self._room / len(workers), 1.5 * worker.baseline_size + 2 * self.buffer_bytes)
            # A worker that leaks fast has a high baseline, and would reach the limit before it outgrew that.
            still_grows = size > worker.baseline_size + _MIN_SURGE * self._budget.limit
            if not worker.baseline_size:
                self._need = max(self._need, size)
                worker.baseline_size = size if worker.jobs_done else 0
            elif has_outgrown or (is_critical and still_grows):
                worker.worn_out = True
                worker.flags[WRAP_UP] = True
        return is_critical

    def _have_surged(self, workers: Sequence[WorkerProcess]) -> bool:
        """Samples are too dear to take often, so in between we glance at whether half the room left has gone."""
        now, start_cpu = time.monotonic(), time.thread_time()
        if now < self._next_glance:
            return False
        sizes = {worker.child.pid: resident(worker.child.pid) for worker in workers}
        growth = sum(max(0, size - self._resident.setdefault(pid, size)) for pid, size in sizes.items())
        allowed = max((_CRITICAL * self._budget.limit - self.meter.used) / 2, _MIN_SURGE * self._budget.limit)
        self._next_glance = now + paced(seconds_to_fill(allowed - growth), start_cpu)
        return growth > allowed

    def admits(self, job: Job, taker: WorkerProcess | None, workers: Sequence[WorkerProcess]) -> bool:
        """Whether `job` fits beside the running ones, on `taker` or else on a new worker."""
        if not any(worker.job for worker in workers):
            return True
        others = sum(self._reserved(worker, worker.job) for worker in workers if worker is not taker)
        return others + (self._reserved(taker, job) if taker else self._wanted(job)) <= self._room

    def has_slack(self, workers: Sequence[WorkerProcess], memory: int) -> bool:
        """Whether the build process may take `memory` for the next job while the present ones run."""
        return sum(self._reserved(worker, worker.job) for worker in workers) + memory <= self._room

    def note_eviction(self, worker: WorkerProcess) -> None:
        self._need = max(self._need, 1.5 * self.size_of(worker))

    def note_departure(self) -> None:
        self.meter.due = 0.0

    def _wanted(self, job: Job) -> float:
        return max(self._need, _BARE_WORKER + job.memory)

    def _reserved(self, worker: WorkerProcess, job: Job | None) -> float:
        if job is None:
            return self.size_of(worker)
        unknown = not worker.jobs_done and time.monotonic() - worker.started < _SECONDS_TO_SHOW
        return max(self.size_of(worker), self._wanted(job), _UNKNOWN_WORKER * unknown)
