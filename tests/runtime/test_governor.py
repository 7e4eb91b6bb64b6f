"""The governor, watching a real process that grows on demand."""

import math
import os
import platform
import subprocess
import sys
import time

import pytest

from shardwriter.runtime.budget import Budget, footprint
from shardwriter.runtime.child import Child
from shardwriter.runtime.executor import WRAP_UP
from shardwriter.runtime.governor import Governor
from shardwriter.runtime.worker import WorkerProcess
from shardwriter.units import MIB


def hold(channel):
    held = []
    while size := channel.receive():
        held.append(b"x" * size)
        channel.send(len(held))


@pytest.fixture
def worker(tmp_path):
    worker = WorkerProcess(Child.fork(hold), tmp_path / "board", 0, [0] * 4)
    yield worker
    worker.end()


def grow(worker, mib):
    worker.child.channel.send(mib * MIB)
    worker.child.channel.receive()


def governor_at_300_of_400_mib(worker):
    grow(worker, 300)
    unlimited = Governor(Budget(400 * MIB, True, 1, os.getpid(), 0))
    exempt = unlimited.meter.used - 300 * MIB
    governor = Governor(Budget(400 * MIB, True, 1, os.getpid(), exempt))
    worker.jobs_done = 1
    governor.note_departure()
    assert not governor.look([worker])
    assert worker.baseline_size == pytest.approx(footprint(worker.child.pid).private, rel=0.05)
    return governor


def look_between_samples(governor, worker):
    governor.meter.due = math.inf
    time.sleep(max(0, governor.due - time.monotonic()))
    return governor.look([worker])


def test_a_fast_leak_is_seen_between_samples_and_its_worker_replaced(worker):
    governor = governor_at_300_of_400_mib(worker)
    grow(worker, 80)
    assert look_between_samples(governor, worker)
    assert worker.worn_out
    assert worker.flags[WRAP_UP]


def test_slight_growth_costs_no_sample_and_no_worker(worker):
    governor = governor_at_300_of_400_mib(worker)
    grow(worker, 5)
    assert not look_between_samples(governor, worker)
    assert governor.meter.due == math.inf
    assert not worker.worn_out


HOLES = """
import os
from shardwriter.runtime.budget import Budget, resident
from shardwriter.runtime.governor import Governor

governor = Governor(Budget(1 << 30, True, 1, os.getpid(), 0))
blocks = [b"x" * 100_000 for _ in range(2000)]
del blocks[::2]
before = resident(os.getpid())
governor.note_departure()
governor.look([])
print(before - resident(os.getpid()))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators have their own ways")
def test_holes_in_the_build_process_heap_are_given_back():
    # In a fresh process, whose heap has no holes yet.
    assert int(subprocess.check_output([sys.executable, "-c", HOLES], timeout=60)) > 80 * MIB
