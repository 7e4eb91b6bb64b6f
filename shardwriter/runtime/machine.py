"""The cores and memory that this process may really use, cgroup limits included."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

MEMBERSHIP = Path("/proc/self/cgroup")
CGROUPS = Path("/sys/fs/cgroup")


def usable_cores(membership: Path = MEMBERSHIP, root: Path = CGROUPS) -> int:
    cores = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for group in _groups("cpu", membership, root):
        quota = _words(group / "cpu.max") or _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        if len(quota) == 2 and quota[0].isdigit():
            cores.append(math.ceil(int(quota[0]) / int(quota[1])))
    return max(1, min(cores))


def available_memory(membership: Path = MEMBERSHIP, root: Path = CGROUPS) -> int:
    amounts = [psutil.virtual_memory().available]
    for group in _groups("memory", membership, root):
        words = _words(group / "memory.stat")
        usage = dict(zip(words[::2], words[1::2], strict=False))
        # The page cache gives way, so only what processes hold is taken.
        held = sum(int(usage.get(name, 0)) for name in ("anon", "shmem", "total_rss", "total_shmem"))
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            amounts += [max(int(limit) - held, 0) for limit in _words(group / name) if limit.isdigit()]
        # Under cgroup v1, this alone shows the limit of a parent that a container can't see, such as an ECS task.
        amounts += [max(int(limit) - held, 0) for name, limit in usage.items() if name == "hierarchical_memory_limit"]
    return min(amounts)


def _groups(controller: str, membership: Path, root: Path) -> Iterator[Path]:
    """Our cgroup's folder and those above it, whose limits bind too. A container may show only the topmost."""
    if membership.exists():
        for line in membership.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                mount = root / controller if controllers else root
                own = Path(path.lstrip("/"))
                yield from (mount / folder for folder in (own, *own.parents))


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
