"""A loop's tasks, run apart in forks of this process, against the same generator run plainly."""

import io
import multiprocessing
import re
import tarfile
import traceback
import types

import numpy as np
import pytest
import tensorflow_datasets as tfds

from shardwriter.builders.loop.source import LoopSource
from shardwriter.builders.loop.verdict import doubts_of_function
from shardwriter.engine.signals import RunSerially
from tests.builders import loops

STAGES = types.SimpleNamespace(spool=lambda name, items: list(items))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "rows.csv").write_text("n\n" + "".join(f"{n}\n" for n in range(loops.N)))
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        for n in range(loops.N):
            member = tarfile.TarInfo(f"{n}.txt")
            member.size = n
            archive.addfile(member, io.BytesIO(b"x" * n))
    return tmp_path


def work(tasks, numbers, pipe):
    try:
        found = {number: list(tasks.pairs(number, None)) for number in numbers}
        tasks.close()
    except Exception as error:
        error.lines = traceback.format_exc()
        found = error
    pipe.send(found)


def in_two_workers(source):
    tasks, found, context = source.plan(STAGES), {}, multiprocessing.get_context("fork")
    for first in (1, 0):
        ours, theirs = context.Pipe()
        worker = context.Process(target=work, args=(tasks, range(first, len(tasks), 2), theirs))
        worker.start()
        answer = ours.recv()
        worker.join()
        if isinstance(answer, Exception):
            raise answer
        found |= answer
    source.finish()
    return [pair for number in sorted(found) for pair in found[number]]


@pytest.mark.parametrize("generate", loops.QUALIFY)
def test_tasks_give_the_plain_loops_examples(generate, folder):
    assert in_two_workers(LoopSource("train", generate(folder))) == list(generate(folder))


@pytest.mark.parametrize(("generate", "cause"), loops.SERIAL)
def test_a_loop_that_carries_something_names_it_and_still_gives_its_examples(generate, cause, folder):
    source = LoopSource("train", generate(folder))
    with pytest.raises(RunSerially, match=cause):
        in_two_workers(source)
    assert list(source.serially()) == list(generate(folder))


def test_the_code_around_the_loop_runs_once_and_in_its_place():
    events = []

    def generate():
        events.append("before")
        for n in range(3):
            yield n, n
        else:
            events.append("else")
        events.append("after")

    source = LoopSource("train", generate())
    source.plan(STAGES)
    assert events == ["before"]
    in_two_workers(source)
    assert events == ["before", "else", "after"]


def test_a_traceback_shows_the_users_line_and_function():
    def generate():
        for text in ("1", "x"):
            yield text, int(text)

    with pytest.raises(ValueError, match="'x'") as raised:
        in_two_workers(LoopSource("train", generate()))
    line = generate.__code__.co_firstlineno + 2
    assert re.search(rf'{__file__}", line {line}, in generate\n +yield text, int\(text\)', raised.value.lines)


def test_a_file_edited_since_its_import_is_not_trusted(tmp_path):
    path, namespace = tmp_path / "edited.py", {}
    path.write_text("def generate():\n    for n in range(3):\n        yield n, n + 1\n")
    exec(compile(path.read_text(), path, "exec"), namespace)
    path.write_text(path.read_text().replace("+", "-") + "\n")
    with pytest.raises(RunSerially, match="changed since it was imported"):
        LoopSource("train", namespace["generate"]()).plan(STAGES)


def test_identities_follow_what_the_iterations_read_and_not_the_list():
    def generate(items, scale, unused):
        for item in items:
            yield item, np.sum(scale) * len(item)

    def identities(*arguments):
        tasks = LoopSource("train", generate(*arguments)).plan(STAGES)
        return tasks.shared_identity(), tasks.identity(len(tasks) - 1)

    assert identities(["b"], np.ones(2), 0) == identities(iter("ab"), np.ones(2), 1) != identities("b", np.zeros(2), 0)


@pytest.mark.parametrize(("name", "cause"), [("mnist", None), ("squad", None), ("cifar10", "`index` is carried")])
def test_the_catalogs_code_is_read_without_running_it(name, cause):
    doubts = doubts_of_function(object.__new__(tfds.builder_cls(name))._generate_examples)
    assert {doubt and doubt.text[: len(cause)] for doubt in doubts} == {cause}
