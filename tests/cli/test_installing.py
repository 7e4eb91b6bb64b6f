"""A plain install, made of our wheel and links to the installed packages that it requires."""

import importlib.metadata
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import shardwriter
from tests.harness import Toy

ROOT = Path(__file__).parents[2]


def required_by(lines):
    packages, seen, waiting = {}, set(), [(line, "") for line in lines]
    while waiting:
        line, extra = waiting.pop()
        wanted = Requirement(line)
        if wanted.marker is None or wanted.marker.evaluate({"extra": extra}):
            package = importlib.metadata.distribution(wanted.name)
            packages[package.name] = package
            for each in {"", *wanted.extras} - {each for name, each in seen if name == package.name}:
                seen.add((package.name, each))
                waiting += [(line, each) for line in package.requires or ()]
    return packages


class Install:
    """On a machine with no compiler."""

    def __init__(self, folder):
        venv.create(folder / "venv", symlinks=True)
        self.folder, self.size = folder, 0
        site = Path(sysconfig.get_path("purelib", vars={"base": folder / "venv"}))
        source = folder / "source"
        shutil.copytree(ROOT / "shardwriter", source / "shardwriter", ignore=shutil.ignore_patterns("*.so", "*.pyc"))
        for name in ("pyproject.toml", "setup.py", "README.md"):
            shutil.copy(ROOT / name, source)
        build = [sys.executable, "-c", "from setuptools import build_meta; build_meta.build_wheel('.')"]
        subprocess.run(build, cwd=source, env=os.environ | {"CC": "false"}, check=True, capture_output=True)
        zipfile.ZipFile(*source.glob("*.whl")).extractall(site)
        (ours,) = importlib.metadata.distributions(path=[str(site)])
        self.packages = required_by(ours.requires)
        for package in self.packages.values():
            files = [file for file in package.files if file.parts[0] not in ("..", "__pycache__")]
            self.size += sum(file.size or 0 for file in files)
            # Several packages share the folder `google`.
            for top in {Path(*file.parts[: 1 + (file.parts[0] == "google")]) for file in files}:
                if not (site / top).exists():
                    (site / top).parent.mkdir(exist_ok=True)
                    (site / top).symlink_to(package.locate_file(top))

    def python(self, *arguments, status=0):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        line = [self.folder / "venv/bin/python", *arguments]
        run = subprocess.run(line, cwd=self.folder, env=environment, capture_output=True, text=True)
        assert run.returncode == status, run.stderr
        return run.stdout + run.stderr

    def command(self, *arguments, status=0):
        return self.python("-m", "shardwriter", *arguments, status=status)


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    return Install(tmp_path_factory.mktemp("install"))


def test_a_plain_install_is_small_and_brings_no_tensorflow(install):
    assert install.size < 600e6  # Bytecode adds to this.
    assert not {"tensorflow", "tensorflow-cpu", "tensorflow_cpu"} & install.packages.keys()
    assert shardwriter.__version__ in install.command("--version")


def test_it_builds_packs_and_reads(install):
    toy = Toy(install.folder / "plain").define(
        "for n in range(5):\n    yield n, {'n': n, 'image': np.zeros((4, 4, 3), np.uint8)}",
        features="{'n': np.int64, 'image': tfds.features.Image()}",
    )
    assert "native core is not in use" in install.command("prepare", toy.file, "--data-dir", "data")
    (install.folder / "rows.csv").write_text("a,b\n1,x\n2,y\n")
    install.command("pack", "rows.csv", "--name", "rows", "--data-dir", "data")
    install.command("verify", "data")
    read = "import shardwriter; print(shardwriter.open('data/toy/1.0.0', split='train')[0]['image'].shape)"
    assert install.python("-c", read) == "(4, 4, 3)\n"


def test_what_needs_tensorflow_names_the_command_that_installs_it(install):
    toy = Toy(install.folder / "needy").define("yield 0, {'n': 0}", top="import tensorflow as tf")
    assert "pip install tensorflow" in install.command("prepare", toy.file, "--data-dir", "data", status=1)
    assert "pip install tensorflow" in install.python("-c", "import shardwriter; shardwriter.load('mnist')", status=1)
