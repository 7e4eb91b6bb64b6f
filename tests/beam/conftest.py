import importlib
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

import shardwriter
from tests.beam.serial import SerialStages, beams, ours, unordered


@pytest.fixture
def stages(tmp_path):
    return SerialStages(tmp_path)


@pytest.fixture
def same_as_beam(tmp_path):
    def check(build):
        expected = unordered(beams(build, tmp_path))
        found = ours(build, SerialStages(tmp_path))
        assert unordered(found) == expected
        return found

    return check


@pytest.fixture(scope="session")
def beam_caller():
    """A process in which TensorFlow never runs, so that each build is a fork of it and need not import Beam anew."""
    context, preload = multiprocessing.get_context("spawn"), ("tests.beam.builders",)
    with ProcessPoolExecutor(1, context, importlib.import_module, preload) as caller:
        yield caller


@pytest.fixture
def prepare(beam_caller, tmp_path):
    (tmp_path / "raw").mkdir()
    (tmp_path / "raw" / "README").touch()  # An empty manual dir is refused.

    def run(builder, into="data", **options):
        options = {"manual_dir": tmp_path / "raw", "data_dir": tmp_path / into, "workers": 2} | options
        return beam_caller.submit(shardwriter.prepare, builder, **options).result()

    return run
