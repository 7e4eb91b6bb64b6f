import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("distributed", reason="Dask is not installed")

from tests.runtime.dask.loopback import LoopbackCluster

BUILDER = '''
import os, random, signal, time
from pathlib import Path

import numpy as np
import tensorflow_datasets as tfds

import shardwriter

CONTROL = Path({control!r})
SALT = "one"


def note(what):
    with (CONTROL / "log").open("a") as log:
        log.write(f"{{os.environ.get('WORKER', 'here')}} {{what}}\\n")


def examples(item):
    """Files in CONTROL make an input misbehave."""
    note(f"task {{item}}")
    while (CONTROL / f"hold-{{item}}").exists() or (CONTROL / f"hold-{{os.environ.get('WORKER')}}").exists():
        time.sleep(0.02)
    if (CONTROL / f"crash-{{item}}").exists():
        os.kill(os.getpid(), signal.SIGKILL)
    if (CONTROL / f"fail-{{item}}").exists():
        raise ValueError("a bad input")
    for key in range(10 * item, 10 * item + 10):
        yield key, {{"id": key, "data": random.Random(f"{{SALT}} {{key}}").randbytes(20_000)}}


class Noise(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = tfds.features.FeaturesDict({{"id": np.int64, "data": np.str_}})
        return tfds.core.DatasetInfo(builder=self, features=features)

    def _split_generators(self, dl_manager):
        note("set-up")
        return {{"train": self._generate_examples(range(40)), "test": self._generate_examples(range(40, 44))}}

    def _generate_examples(self, items):
        {body}
'''
PARALLEL = "return shardwriter.parallel(examples, iter(items))"


class Project:
    """A builder's file, and the command line run on it from its folder."""

    def __init__(self, folder):
        self.folder = folder / "project"  # Its name is part of the module's, which the dataset records.
        self.file = self.folder / "noise_builder.py"
        self.control = self.folder / "control"
        self.control.mkdir(parents=True)
        self.started = []
        self.write()

    def write(self, body=PARALLEL):
        self.file.write_text(BUILDER.format(control=str(self.control), body=body))

    def start(self, *options, **environment):
        command = [Path(sys.executable).with_name("shardwriter"), "prepare", self.file.name, "--json"]
        command += ["--data-dir", "data", "--num-shards", "3", *map(str, options)]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.started.append(subprocess.Popen(command, cwd=self.folder, env=os.environ | environment, **streams))
        return self.started[-1]

    def finish(self, process, status=0):
        try:
            output, self.said = process.communicate(timeout=120)
        finally:
            process.kill()
        assert process.returncode == status, self.said
        return json.loads(output)

    def build(self, *options, status=0, **environment):
        return self.finish(self.start(*options, **environment), status)

    def log(self, what):
        """The worker behind each line that starts with these words."""
        lines = (self.control / "log").read_text().splitlines() if (self.control / "log").exists() else []
        return [line.split()[0] for line in lines if line.split()[1:][: len(what.split())] == what.split()]

    def clear_log(self):
        (self.control / "log").unlink()

    def files(self, data_dir="data"):
        """All that is in the data dir, but for the recipes."""
        root = self.folder / data_dir
        paths = [path for path in root.rglob("*") if path.is_file() and path.parent.suffix != ".private"]
        assert paths
        return {str(path.relative_to(root)): hash(path.read_bytes()) for path in paths}


@pytest.fixture
def project(tmp_path):
    made = Project(tmp_path)
    yield made
    for process in made.started:
        process.kill()
        process.wait()


@pytest.fixture(scope="session")
def local_files(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("local"))
    project.build()
    return project.files()


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with contextlib.closing(LoopbackCluster(tmp_path_factory.mktemp("dask"))) as running:
        running.workers = [running.add_worker(threads=2, WORKER="a"), running.add_worker(WORKER="b")]
        yield running


@pytest.fixture
def empty_cluster(tmp_path):
    with contextlib.closing(LoopbackCluster(tmp_path / "dask")) as running:
        yield running
