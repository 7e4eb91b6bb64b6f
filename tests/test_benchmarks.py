"""The benchmarks that reach into the package must keep up with it."""

import json
import subprocess
import sys
from pathlib import Path

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


def output_of(script, *arguments):
    return subprocess.check_output([sys.executable, BENCHMARKS / script, *arguments], text=True)


def test_the_projection_and_the_floor_count_every_example(tmp_path):
    assert "| ratings | 2,000 |" in output_of("serial_share.py", "ratings", "--scale", "0.002", "--folder", tmp_path)
    floor = output_of("floors.py", BENCHMARKS / "workloads/ratings.py", tmp_path / "ratings-2000", "--encode")
    assert json.loads(floor)["examples"] == 2000
