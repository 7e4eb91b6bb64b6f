"""After any sequence of changes and kills, a rebuild gives the files of a clean build, and runs little else."""

import itertools
import json
import os
import random
import shutil
import signal
import time

import pytest
from PIL import Image

import shardwriter
from tests.harness import call_apart, files_of

_MAX_BAD = 3


def examples_in(path):
    for value in json.loads(path.read_text()):
        yield {"from": path.stem, "value": value} if value != "bad" else 1 / 0


class Inputs:
    """A folder with one file for each input, and the changes that a night can bring to it."""

    def __init__(self, folder, rng):
        self.folder, self.rng, self.paths, self.bad = folder, rng, [], set()
        self._numbers = itertools.count()
        folder.mkdir()
        for _ in range(40):
            self.add()

    def add(self, kind="usual"):
        path = self.path_for(f"{self.rng.randrange(1000):03}-{next(self._numbers)}", kind)
        self.paths.insert(self.rng.randrange(len(self.paths) + 1), path)
        self._save(path, kind)
        return path

    def edit(self):
        self._save(self.rng.choice(self.paths), "usual")

    def remove(self, path=None):
        path = path or self.rng.choice(self.paths)
        self.paths.remove(path)
        self.bad.discard(path)
        path.unlink()

    def reorder(self):
        self.rng.shuffle(self.paths)

    def spoil(self):
        if len(self.bad) < _MAX_BAD:
            self.bad.add(self.add("bad"))

    def _save(self, path, kind):
        path.parent.mkdir(exist_ok=True)
        self.bad.discard(path)
        self.save(path, kind)
        os.utime(path, ns=(0, next(self._numbers)))  # Two edits may fall within one tick of the clock.


class Function(Inputs):
    """An input gives no example, one or many. A rare one holds a fraction or None, which widens the features."""

    def path_for(self, name, kind):
        return self.folder / f"{name}.json"

    def save(self, path, kind):
        values = [self.rng.randrange(100) for _ in range(self.rng.choice([0, 1, 1, 1, 30]))]
        path.write_text(
            json.dumps(values + {"usual": [], "rare": [self.rng.choice([0.5, None])], "bad": ["bad"]}[kind])
        )

    def build(self, **options):
        return shardwriter.write(
            examples_in,
            {"train": self.paths[5:], "test": self.paths[:5]},
            if_changed=True,
            accept_changes=True,
            **options,
        )


class Images(Inputs):
    """A rare one brings a new class."""

    def path_for(self, name, kind):
        return self.folder / (self.rng.choice("ace") if kind == "rare" else self.rng.choice("bd")) / f"{name}.png"

    def save(self, path, kind):
        side = self.rng.choice([4, 90])  # The larger ones move by reference.
        Image.frombytes("RGB", (side, side), self.rng.randbytes(3 * side * side)).save(path)
        if kind == "bad":
            path.write_bytes(b"not an image")

    def build(self, **options):
        return shardwriter.pack(self.folder, holdout={"validation": 0.3}, accept_changes=True, **options)


class Tables(Inputs):
    """A rare one brings a new class, a fraction or an empty cell."""

    def path_for(self, name, kind):
        return self.folder / f"{name}.csv"

    def save(self, path, kind):
        rows = [f"{self.rng.randrange(10**6)},{self.rng.choice('bd')}" for _ in range(self.rng.choice([1, 30]))]
        rows += {"usual": [], "rare": [self.rng.choice(["1,a", "0.5,b", ",d"])], "bad": ["1,b,too,many"]}[kind]
        path.write_text("\n".join(["value,kind", *rows, ""]))

    def build(self, **options):
        return shardwriter.pack(
            self.folder, columns={"kind": "label"}, holdout={"validation": 0.3}, accept_changes=True, **options
        )


def _kill_a_build(build, seconds):
    if not (pid := os.fork()):
        try:
            os.setpgid(0, 0)
            build()
        finally:
            time.sleep(60)  # So that there is always a group to kill.
    os.setpgid(pid, pid)
    time.sleep(seconds)
    os.killpg(pid, signal.SIGKILL)
    os.waitpid(pid, 0)


def _nights(source, folder, seed, steps):
    rng = random.Random(seed)
    inputs, rare = source(folder / "in", rng), []
    settings = {"name": "own", "skip_bad": _MAX_BAD, "shuffle": seed % 4 != 3, "wait": True, "quiet": True}

    def build(name="nightly"):
        return inputs.build(data_dir=folder / name, workers=1 + (name == "nightly"), **settings)

    last = build()
    for step in steps or rng.choices(["add", "edit", "remove", "reorder", "spoil", "widen", "narrow", "kill"], k=12):
        if step == "widen":
            rare.append(inputs.add("rare"))
        elif step == "narrow":
            for path in set(rare) & set(inputs.paths):
                inputs.remove(path)
        elif step == "kill":
            inputs.add()
            _kill_a_build(build, rng.random() * last.seconds)
            inputs.edit()
        else:
            getattr(inputs, step)()
        before, last = files_of(last.path), build()
        after, clean = files_of(last.path), files_of(build("clean").path)
        shutil.rmtree(folder / "clean")
        assert [name for name in after.keys() | clean.keys() if after.get(name) != clean.get(name)] == [], step
        if all(before.get(name) == after[name] for name in after if name.endswith(("features.json", ".labels.txt"))):
            # Each split that an input may fall into runs it, and reordering moves up to ten to another split.
            most = 2 * (2 + len(inputs.bad)) + 10 * (step == "reorder")
            assert last.status == "unchanged" or last.encoded_inputs <= most < last.reused_inputs + most, step


@pytest.mark.parametrize(
    ("source", "steps"),
    [
        (Function, ["spoil", "widen", "kill", "narrow"]),
        (Images, ["widen"]),
    ],
)
def test_a_rebuild_is_a_clean_build(tmp_path, source, steps):
    call_apart(_nights, source, tmp_path, 0, steps)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 9))
@pytest.mark.parametrize("source", [Function, Images, Tables])
def test_a_rebuild_is_a_clean_build_over_many_nights(tmp_path, source, seed):
    call_apart(_nights, source, tmp_path, seed, None)
