"""A bad night: refused, looked at, accepted or undone, and cleaned up after."""

import functools
import os
import shlex
import shutil
import sys

import pytest
from PIL import Image

import shardwriter
from tests.harness import Run, Toy, files_of


def _take_environment(variables):
    os.environ.clear()
    os.environ.update(variables)


def command(*arguments, status=0):
    run = Run(arguments, functools.partial(_take_environment, dict(os.environ))).wait()
    assert run.status == status, run.err
    return run


class Pets:
    def __init__(self, folder, data=None):
        self.raw, self.data = folder / "raw", data or folder / "data"
        self.path = f"{self.data}/pets/1.0.0" if data else self.data / "pets/1.0.0"
        for name, count in {"cat": 4, "dog": 9}.items():
            self.add(name, range(count))

    def add(self, name, numbers):
        (self.raw / name).mkdir(parents=True, exist_ok=True)
        for number in numbers:
            Image.new("RGB", (4, 4), (number, ord(name[0]), 0)).save(self.raw / name / f"{number}.png")

    def pack(self, *flags, status=0):
        return command("pack", self.raw, "--name", "pets", "--data-dir", self.data, "--json", *flags, status=status)

    def result(self, *flags):
        return self.pack(*flags).json["datasets"][0]


def check_the_round(pets):
    good = pets.result("--keep", 2)["build"]
    shutil.rmtree(pets.raw / "cat")
    pets.add("owl", range(2))
    plan = pets.result("--dry-run")["dry_run"]
    assert (plan["would_build"], len(plan["new"]), len(plan["gone"]), plan["changed"]) == (True, 2, 4, [])
    refusal = pets.pack("--keep", 2, status=1).err
    assert all(word in refusal for word in ("cat", "dog", "--accept-changes"))
    assert shardwriter.open(pets.path).build == good
    accepted = pets.result("--keep", 2, "--accept-changes")
    assert (accepted["encoded_inputs"], shardwriter.open(pets.path).build) == (0, accepted["build"])
    found = command("diff", pets.path, "--json").json
    assert found["features"]["classes"]["label"] == {
        "added": ["owl"],
        "removed": ["cat"],
        "renumbered": {"dog": [1, 0]},
    }
    assert (found["splits"]["train"]["added"], found["splits"]["train"]["removed"]) == (11, 13)
    reader = shardwriter.open(pets.path)
    assert command("restore", pets.path, good, "--json").json["replaced"] == accepted["build"]
    assert (shardwriter.open(pets.path).build, len(list(reader))) == (good, 11)
    command("verify", pets.path)
    assert command("stats", pets.path, "--json").json["splits"]["train"]["fields"]["label"]["classes"] == {
        "cat": 4,
        "dog": 9,
    }
    command("clean", pets.data, "--yes")
    assert len(shardwriter.open(pets.path, build=accepted["build"])) == 11
    assert any(
        each["deleted"] for each in command("clean", pets.data, "--yes", "--keep", 0, "--json").json["leftovers"]
    )
    with pytest.raises(shardwriter.BuildGoneError):
        shardwriter.open(pets.path, build=accepted["build"])
    assert len(list(shardwriter.open(pets.path))) == 13


@pytest.fixture
def pets(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return Pets(tmp_path)


def test_the_whole_round(pets):
    check_the_round(pets)


def test_a_dry_run_writes_nothing(pets):
    assert pets.result("--dry-run")["dry_run"]["would_build"] and not pets.data.exists()
    pets.pack()
    before = {path: path.stat().st_mtime_ns for path in pets.data.rglob("*")}
    assert not pets.result("--dry-run")["dry_run"]["would_build"]
    assert {path: path.stat().st_mtime_ns for path in pets.data.rglob("*")} == before


def test_a_file_of_labels_lets_a_class_be_added(pets, tmp_path):
    (labels := tmp_path / "labels.txt").write_text("dog\ncat\n")
    pets.pack("--labels", labels, "--keep", 1)
    pets.add("ant", range(2))
    labels.write_text("dog\ncat\nant\n")
    pets.pack("--labels", labels, "--keep", 1)
    assert shardwriter.open(pets.path).label_names == {"label": ["dog", "cat", "ant"]}
    pets.pack("--labels", labels, "--keep", 0)
    assert not list(pets.data.glob("pets/*.kept/*"))


def test_a_check_sees_the_dataset_first_and_its_folder_stays_an_argument(tmp_path):
    pets = Pets(tmp_path / "a b; $(false)")
    check = [sys.executable, "-c", "import sys, shardwriter; sys.exit(len(shardwriter.open(sys.argv[1])) != 14)"]
    assert "--check failed" in pets.pack("--check", shlex.join(check), status=1).err and not pets.path.exists()
    pets.add("cat", [9])
    assert pets.result("--check", shlex.join(check))["status"] == "built"


def test_a_builder_whose_input_shrank_is_held_back(tmp_path):
    toy = Toy(tmp_path).define("yield from ((n, {'n': n}) for n in range(int((self.raw / 'count').read_text())))")
    (toy.raw / "count").write_text("10")
    toy.run()
    before = files_of(toy.version)
    (toy.raw / "count").write_text("4")
    assert "--accept-changes" in toy.run("--if-changed", status=1).err and files_of(toy.version) == before
    toy.run("--overwrite")
    assert len(toy.values()) == 4


def test_clean_leaves_what_is_not_ours_and_a_running_build(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    toy = Toy(tmp_path).define("yield 0, {'n': 0}\nlog('waiting')\ntime.sleep(100)")
    run = toy.start()
    while not toy.take_log():
        assert run.process.is_alive(), run.err
        run.process.join(0.05)
    (mine := toy.data / "toy/notes.work/a.txt").parent.mkdir()
    mine.touch()
    assert [each.deleted for each in shardwriter.clean(toy.data, yes=True) if str(toy.data) in each.path] == [False]
    run.process.terminate()
    run.wait()
    assert [each.deleted for each in shardwriter.clean(toy.data, yes=True) if str(toy.data) in each.path] == [True]
    assert mine.exists()
