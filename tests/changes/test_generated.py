"""Seeded nights of edits and kills, over the ways to name and read a file. Exit 0 means a clean build's records."""

import os
import random
import signal
import time

import pytest

import shardwriter
from tests.harness import _SERVER
from tests.preparation.scripts import _run

FOLDERS = ["raw", "r-packages", "site-packages", ".hidden", "with space"]
# How an input stands for its file: the inputs, how the function gets the path, and whether the input names the file.
NAMINGS = [
    ("[f'{FOLDER}/{n}/value' for n in NUMBERS]", "item", True),
    ("[{'run': {'folder': Path(FOLDER, str(n))}} for n in NUMBERS]", "str(item['run']['folder'] / 'value')", True),
    ("(Path(FOLDER, str(n), 'value').absolute() for n in NUMBERS)", "str(item)", True),
    ("[(Path(FOLDER), n) for n in NUMBERS]", "f'{item[0]}/{item[1]}/value'", False),
    ("NUMBERS", "f'{FOLDER}/{item}/value'", False),
]
READS = [
    "int(open(path).read())",
    "int(Path(path).read_bytes())",
    "unseen(path)",
    "int(subprocess.check_output(['cat', path]))",
    "int(subprocess.check_output(f'cat \"$P\"', shell=True, env={'P': path, 'PATH': os.defpath}))",
    "in_a_fork(path)",
]
# How the file that all inputs share is loaded.
SCALES = [
    "def scale(): return int(open(named('scale')).read())",
    "scale = functools.cache(lambda: int(open(named('scale')).read()))",
    "scale = functools.cache(lambda: int(open(named('scale')).read())); scale()",
    "SCALE = int(open(named('scale')).read())\ndef scale(): return SCALE",
    "memo = {}\ndef scale():\n  if not memo: memo['k'] = [int(open(named('scale')).read())]\n  return memo['k'][0]",
    "def scale(): return int(os.environ['SCALE'])",
]
PRELUDE = """
import functools, multiprocessing
import shardwriter.changes.observer, shardwriter.preparation.recipe
shardwriter.changes.observer._MAX_HELD = shardwriter.preparation.recipe._MAX_REMEMBERED = {limit}
FOLDER = {folder!r}
NUMBERS = sorted(map(int, os.listdir(FOLDER)))
TABLE = list(range({table}))
os.environ["SCALE"] = open(named("scale")).read()

def in_a_fork(path):
    reader, writer = os.pipe()
    if not os.fork():
        os.write(writer, open(path, "rb").read())
        os._exit(0)
    os.wait()
    content = os.read(reader, 99)
    os.close(reader), os.close(writer)
    return int(content)

{scale}
def fn(item):
    path = {path}
    return {{"n": {read} * scale() + TABLE[0]}}
"""


class Nights:
    def __init__(self, script, seed):
        self.script, self.random = script, random.Random(seed)
        choose = self.random.choice
        inputs, path, self.names_files = NAMINGS[seed % len(NAMINGS)]
        read, self.scale_code, name = READS[seed % len(READS)], choose(SCALES), choose(FOLDERS)
        self.folder, self.values = script.folder / name, {}
        self.reads_count_as_shared = "$P" in read or "fork" in read
        # C code that opens a computed name is outside the contract, unless the folder is declared.
        is_unseen = read.startswith("unseen") and inputs == "NUMBERS"
        self.options = {"if_changed": seed % 7 != 6, "watch": [name] if is_unseen else None, "wait": True}
        for number in range(choose([3, 160])):
            self.put(number)
        self.edit_scale()
        sizes = {"limit": choose([2, 10_000]), "table": choose([1, 2001, 300_000])}
        script.define(PRELUDE.format(folder=name, scale=self.scale_code, path=path, read=read, **sizes), inputs)

    def put(self, number):
        """Always of one size and modification time."""
        self.values[number] = self.random.randrange(1000, 9999)
        (path := self.folder / str(number) / "value").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(str(self.values[number]))
        os.utime(path, (0, 0))

    def edit(self):
        self.put(self.random.choice(sorted(self.values)))

    def add(self):
        self.put(max(self.values) + 1)

    def remove(self):
        del self.values[number := self.random.choice(sorted(self.values))]
        (self.folder / str(number) / "value").unlink()
        (self.folder / str(number)).rmdir()

    def edit_scale(self):
        self.scale = self.random.randrange(2, 99)
        self.script.put(scale_txt=self.scale)

    def kill(self):
        self.edit()
        process = _SERVER.Process(target=_run, args=(self.script.folder, self.options))
        process.start()
        time.sleep(self.random.uniform(0.1, 0.7))
        os.kill(process.pid, signal.SIGKILL) if process.is_alive() else None
        process.join()

    def build(self):
        result = self.script.run(**self.options)
        assert self.script.values() == sorted(value * self.scale for value in self.values.values()), self.script.said
        return result


@pytest.mark.parametrize("seed", [0, 9, 14, *(pytest.param(n, marks=pytest.mark.slow) for n in range(15, 45))])
def test_every_build_is_a_clean_build(script, seed):
    nights = Nights(script, seed)
    first = nights.build()
    assert nights.build().build == first.build
    for step in nights.random.sample([nights.edit, nights.add, nights.remove, nights.edit_scale, nights.kill], 4):
        step()
        nights.build()
    shardwriter.verify(first.path)
    nights.edit()
    result = nights.build()
    is_known = not (nights.scale_code.endswith("; scale()") or nights.reads_count_as_shared)
    if nights.options["if_changed"] and nights.names_files and is_known:
        assert result.encoded_inputs == 1, script.said
