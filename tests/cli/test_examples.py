"""The docs and examples, run as they are written."""

import configparser
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def on_this_machine(text, data_dir):
    text = text.replace("/opt/shardwriter/.venv/bin", str(Path(sys.executable).parent))
    return text.replace("/opt/shardwriter", str(ROOT)).replace("/data/tfds", str(data_dir))


def test_the_command_reference_is_current():
    printed = subprocess.check_output([sys.executable, ROOT / "docs/commands.py"], text=True)
    assert printed == (ROOT / "docs/reference/commands.md").read_text(), "Run `make reference`."


def test_the_crontab_line_builds_in_silence_and_the_unit_finds_it_done(tmp_path):
    line = (ROOT / "examples/crontab").read_text().splitlines()[-1]
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(ROOT / "examples/shardwriter.service")
    no_metadata = {name: value for name, value in os.environ.items() if "GCE_" in name or "EC2_METADATA" in name}
    bare = {
        "env": {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path), **no_metadata},
        "cwd": "/",
        "stdin": subprocess.DEVNULL,
    }
    cron, service = (
        subprocess.run(on_this_machine(command, tmp_path), shell=True, capture_output=True, text=True, **bare)
        for command in (line.split(maxsplit=5)[5], unit["Service"]["ExecStart"])
    )
    assert (cron.returncode, cron.stdout, cron.stderr) == (0, "", "")
    assert (service.returncode, "is there already" in service.stderr) == (0, True)
    shown = subprocess.check_output([sys.executable, ROOT / "examples/read_shapes.py", tmp_path], text=True)
    assert "train: 9000 examples" in shown


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / "shardwriter.service"
    unit.write_text(on_this_machine((ROOT / "examples/shardwriter.service").read_text(), tmp_path))
    verdict = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert (verdict.returncode, "shardwriter.service" in verdict.stderr) == (0, False), verdict.stderr


@pytest.mark.slow
def test_a_wheel_works_outside_the_checkout(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "shardwriter", source / "shardwriter", ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    for name in ("pyproject.toml", "setup.py", "README.md"):
        shutil.copy(ROOT / name, source)
    build = "import setuptools.build_meta as backend; backend.build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, env=os.environ | {"CFLAGS": "-O0"})
    (wheel,) = tmp_path.glob("*.whl")
    shutil.unpack_archive(wheel, tmp_path / "site", "zip")
    shutil.copy(ROOT / "examples/shapes.py", tmp_path)
    code = "import shardwriter as s; print(s.__file__, s.prepare('shapes.py', data_dir='.', splits=['test']).partial)"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    shown = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment, text=True)
    assert shown == f"{tmp_path}/site/shardwriter/__init__.py without train\n"
