"""Whole builds of each kind of builder that has tasks: with --parallel-loop, and again after an input has changed."""

import dataclasses

import pytest

from shardwriter.engine import clock
from shardwriter.preparation.summary import summarise
from shardwriter.result import Result
from tests.harness import TWO_SPLITS, Toy, files_of

FILES = 12
READ = """
def read(path):
    log(Path(path).name)
    for at, line in enumerate(Path(path).read_text().split()):
        yield f"{Path(path).name} {at}", {"n": int(line)}
"""
PATHS = "sorted(map(str, self.raw.glob('*.txt')))"
LOOP = f"""
for path in {PATHS}:
    for key, example in read(path):
        yield key, {{"n": example["n"] + len(split)}}
"""
SHARDS = f"""
def _shard_iterators_per_split(self, dl_manager):
    self.raw = HERE / "raw"
    return {{"train": [lambda path=path: read(path) for path in {PATHS}]}}
"""
KINDS = {
    "loop": {"generate": LOOP},
    "parallel": {"generate": f"return shardwriter.parallel(read, {PATHS})"},
    "beam": {
        "generate": f"""
        import apache_beam as beam
        return beam.Create({PATHS}) | beam.FlatMap(read) | beam.Reshuffle() | beam.MapTuple(lambda k, v: (k, v))
        """
    },
    "shards": {"generate": "pass", "members": SHARDS, "base": "ShardBasedBuilder"},
}


@pytest.fixture
def toy(tmp_path):
    toy = Toy(tmp_path)
    for number in range(FILES):
        (toy.raw / f"{number:02}.txt").write_text(" ".join(map(str, range(number, 2 * number))))
    return toy


def dataset(files):
    """Without our own record of how it was built."""
    return {
        name: data for name, data in files.items() if not name.startswith(("shardwriter.", "SHA256")) or "idx" in name
    }


@pytest.mark.parametrize("info", ["", pytest.param("disable_shuffling=True", marks=pytest.mark.slow)])
def test_a_parallel_loop_gives_the_serial_dataset(toy, info):
    generate = LOOP + "    log(f'pid{os.getpid()}')\nlog(f'after{os.getpid()}')"
    toy.define(generate, top=READ, splits=TWO_SPLITS, info=info)
    assert "one core" not in toy.run("--parallel-loop", "--workers", 2).err
    logged = toy.take_log()
    after = [word for word in logged if word.startswith("after")]
    assert len(after) == 2
    assert after[0].replace("after", "pid") not in logged
    assert dataset(files_of(toy.version)) == dataset(toy.clean_files())


def test_what_a_worker_finds_makes_the_split_serial(toy):
    toy.define("""
        lists = [[]]
        for n in range(40):
            min(lists).append(n)
            yield n, {"n": len(lists[0])}
        """)
    assert "one core, since its iterations change `lists`" in toy.run("--parallel-loop", "--workers", 2).err
    assert sorted(toy.values()) == list(range(1, 41))


@pytest.mark.slow
def test_the_summary_suggests_the_flag_for_a_slow_loop_that_qualifies(toy):
    (found,) = toy.define(LOOP, top=READ).run("--json").json["datasets"]
    result = Result(**found | {"splits": {}, "seconds_by_stage": {clock.GENERATOR: 60}})
    assert "--parallel-loop" in summarise(result)
    assert "--parallel-loop" not in summarise(dataclasses.replace(result, loop_qualifies=False))


@pytest.mark.slow
def test_a_stopped_loop_resumes_without_a_replay(toy):
    toy.define("""
        for n in range(200):
            log(n)
            if n == 199 and first_time("stop"):
                raise OSError("stopped")
            yield n, {"n": n}
        """)
    flags = "--parallel-loop", "--workers", 1, "--skip-sample-check"
    toy.run(*flags, status=1)
    toy.take_log()
    toy.run(*flags)
    assert toy.take_log() == ["199"]
    assert sorted(toy.values()) == list(range(200))


@pytest.mark.slow
def test_workers_that_cannot_be_forked_run_the_loop_too(toy):
    toy.define("""
        import tensorflow as tf
        scale = int(tf.constant(2) + 1)
        for n in map(int, "0123456789"):
            yield n, {"n": int(tf.constant(n) * scale)}
        """)
    assert "one core" not in toy.run("--parallel-loop", "--workers", 2).err
    assert sorted(toy.values()) == list(range(0, 30, 3))


@pytest.mark.slow
def test_a_bad_iteration_is_named_and_can_be_skipped(toy):
    (toy.raw / "05.txt").write_text("x")
    error = toy.define(LOOP, top=READ).run("--parallel-loop", status=1).err
    assert "05.txt" in error
    assert "for key, example in read(path):" in error
    assert toy.run("--parallel-loop", "--skip-bad", 1, "--json").json["datasets"][0]["skipped"] == 1


@pytest.mark.parametrize("kind", [pytest.param(kind, marks=[pytest.mark.slow] * (kind != "loop")) for kind in KINDS])
def test_only_changed_inputs_run_again(toy, kind):
    flags = "--if-changed", "--parallel-loop", "--skip-sample-check", "--json"
    toy.define(top=READ, **KINDS[kind]).run(*flags)
    (toy.raw / "03.txt").write_text("100 200")
    (toy.raw / "05b.txt").write_text("300")
    (toy.raw / "08.txt").unlink()
    toy.take_log()
    (result,) = toy.run(*flags).json["datasets"]
    assert set(toy.take_log()) == {"03.txt", "05b.txt"}
    assert (result["reused_inputs"], result["encoded_inputs"]) == (FILES - 2, 2)
    assert dataset(files_of(toy.version)) == dataset(toy.clean_files())


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["loop", "parallel"])
def test_a_value_that_all_tasks_use_makes_them_all_run(toy, kind):
    body = {
        "loop": "for n in range(9):\n    yield n, {'n': n * scale}",
        "parallel": "return shardwriter.parallel(lambda n: [(n, {'n': n * scale})], range(9))",
    }
    toy.define(f"scale = len(os.listdir(self.raw))\n{body[kind]}")
    flags = "--if-changed", "--parallel-loop", "--skip-sample-check"
    toy.run(*flags)
    (toy.raw / "new.txt").touch()
    toy.run(*flags)
    assert max(toy.values()) == 8 * (FILES + 1)
