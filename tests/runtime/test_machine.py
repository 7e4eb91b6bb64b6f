"""Limits as the kernel's two kinds of cgroup state them."""

import pytest

from shardwriter.runtime.machine import available_memory, usable_cores

MIB = 1 << 20
LAYOUTS = {
    "v2, limited by a parent": (
        "0::/jobs/ours",
        {
            "jobs/cpu.max": "50000 100000",
            "jobs/memory.max": f"{300 * MIB}",
            "jobs/memory.stat": f"anon {100 * MIB}\nfile {150 * MIB}",
            "jobs/ours/cpu.max": "max 100000",
            "jobs/ours/memory.max": "max",
        },
    ),
    "v1, in a container that shows only its own group": (
        "5:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc",
        {
            "cpu/cpu.cfs_quota_us": "100000",
            "cpu/cpu.cfs_period_us": "100000",
            "memory/memory.limit_in_bytes": f"{300 * MIB}",
            "memory/memory.stat": f"total_rss {100 * MIB}\ntotal_cache {150 * MIB}",
        },
    ),
}


def lay_out(folder, membership, files):
    for name, content in {"membership": membership, **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content + "\n")
    return folder / "membership", folder


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_cgroups_limits_bind(tmp_path, layout):
    places = lay_out(tmp_path, *LAYOUTS[layout])
    assert (usable_cores(*places), available_memory(*places)) == (1, 200 * MIB)


def test_the_limit_of_a_parent_that_a_container_cannot_see_binds(tmp_path):
    files = {"memory/memory.limit_in_bytes": str(2**63 - 4096), "memory/memory.stat": "hierarchical_memory_limit 4096"}
    assert available_memory(*lay_out(tmp_path, "4:memory:/ecs/task", files)) == 4096


def test_a_cgroup_without_limits_leaves_the_machines(tmp_path):
    files = {
        "cpu/cpu.cfs_quota_us": "-1",
        "cpu/cpu.cfs_period_us": "100000",
        "memory/memory.limit_in_bytes": str(2**63),
    }
    places = lay_out(tmp_path, "5:memory:/\n3:cpu:/", files)
    assert usable_cores(*places) == usable_cores(tmp_path / "none", tmp_path)
    assert 200 * MIB < available_memory(*places) < 2**50
