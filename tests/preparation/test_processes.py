"""Workers that die, stall, leak or lag; signals; the lock; and the limits of the machine."""

import functools
import json
import os
import resource
import signal
import subprocess

import pytest

import shardwriter
from tests.harness import BLOBS, COMMAND, TWO_SPLITS, files_of, wait_until


def tasks(toy, body, count=20, **settings):
    generate = f"""
        def work(n):
            {body}
            yield n, {{"n": n}}
        return shardwriter.parallel(work, range({count}))
    """
    return toy.define(generate, **settings)


def test_a_task_whose_worker_died_is_tried_again(toy):
    tasks(toy, "n == 19 and first_time('killed') and os.kill(os.getpid(), signal.SIGKILL)")
    assert "SIGKILL on input 19. Trying it again, alone" in toy.run().err
    assert sorted(toy.values()) == list(range(20))


def test_workers_get_one_blas_thread_and_a_later_generator_gets_all(toy):
    generate = """
        import threadpoolctl
        def threads(n):
            yield n, {"n": max(each["num_threads"] for each in threadpoolctl.threadpool_info())}
        if split == "train":
            threadpoolctl.threadpool_limits(2)
            return shardwriter.parallel(threads, range(4))
        return threads(0)
    """
    toy.define(generate, splits=TWO_SPLITS).run()
    assert (toy.values("train"), toy.values("test")) == ([1] * 4, [2])


def test_a_task_that_always_kills_its_worker_is_reported_or_skipped(toy):
    tasks(toy, "n == 13 and os.kill(os.getpid(), signal.SIGSEGV)")
    assert "Error: train: the worker was killed by SIGSEGV on input 13" in toy.run(status=1).err
    toy.run("--skip-bad", 1)
    assert sorted(toy.values()) == [n for n in range(20) if n != 13]


def test_a_killed_encoder_does_not_end_a_generators_build(toy):
    generate = """
        import psutil
        for n in range(300):
            if n == 200 and first_time("killed"):
                for child in psutil.Process().children():
                    child.kill()
            yield n, {"n": n, "blob": noise(n, 100_000)}
    """
    toy.define(generate, features=BLOBS).run()
    assert files_of(toy.version) == toy.clean_files()


def test_a_timeout_ends_a_task_and_shows_its_stack(toy):
    tasks(toy, "n == 19 and time.sleep(1000)")
    error = toy.run("--task-timeout", 1, status=1).err
    assert "input 19 gave nothing for 1 s" in error
    assert "in work" in error
    toy.run("--task-timeout", 1, "--skip-bad", 1)
    assert sorted(toy.values()) == list(range(19))


def test_a_timeout_ends_a_generator(toy):
    error = toy.define("yield 0, {'n': 0}; time.sleep(1000)").run("--task-timeout", 1, status=1).err
    assert "after 1 examples" in error
    assert "time.sleep(1000)" in error


def impatient():
    from shardwriter.preparation import display
    from shardwriter.runtime import stalls

    stalls.STALL_SECONDS = display.LINE_SECONDS = 0.3


@pytest.mark.parametrize(("loop", "subject"), [("return", "input 1 has"), ("yield from", "examples, has")])
def test_a_stall_is_reported_and_the_build_goes_on(toy, loop, subject):
    toy.define(f"{loop} shardwriter.parallel(lambda n: time.sleep(2 * n) or [(n, {{'n': n}})], [0, 1])")
    run = toy.run(before=impatient)
    assert f"{subject} given nothing" in run.err
    assert "<lambda>" in run.err
    assert run.err.count("train: encoding") > 1
    assert not run.survivors()
    assert sorted(toy.values()) == [0, 1]


WAITS = "log(n); n == 19 and first_time('waiting') and time.sleep(1000)"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_stops_all_processes_and_keeps_the_work(toy, number):
    run = tasks(toy, WAITS).start("--workers", 1)
    wait_until((toy.folder / "waiting").exists)
    os.kill(run.process.pid, number)
    assert run.wait().status == (-number if number == signal.SIGKILL else 128 + number)
    wait_until(lambda: not run.survivors())
    assert "Traceback" not in run.err
    toy.take_log()
    toy.run("--skip-sample-check")
    assert "0" not in toy.take_log()
    assert sorted(os.listdir(toy.version.parent)) == ["1.0.0", "1.0.0.private"]


def test_a_second_run_names_the_holder_or_waits(toy):
    first = tasks(
        toy, "log(n); first_time('started'); [time.sleep(0.05) for _ in iter((HERE / 'go').exists, True)]", 1
    ).start()
    wait_until((toy.folder / "started").exists)
    assert f"process {first.process.pid}" in toy.run(status=75).err
    waiting = toy.start("--wait", "--json")
    wait_until(lambda: "Waiting for" in waiting.err)
    (toy.folder / "go").touch()
    assert (first.wait().status, waiting.wait().status) == (0, 0)
    assert waiting.json["datasets"][0]["status"] == "unchanged"
    assert toy.take_log() == ["0"]


def test_workers_that_leak_are_replaced(toy):
    leak = "ctypes.pythonapi.Py_IncRef(ctypes.py_object(b'x' * (4_000_000 + n))); "
    tasks(toy, leak + "log(os.getpid()); time.sleep(0.01)", 200, top="import ctypes")
    toy.run("--memory", "350M", "--workers", 2)
    assert len(set(toy.take_log())) > 3
    assert sorted(toy.values()) == list(range(200))


@pytest.mark.parametrize(("loop", "words"), [("return", "input 0 does not fit"), ("yield from", "builder alone holds")])
def test_what_cannot_fit_in_the_budget_is_named(toy, loop, words):
    toy.define(f"{loop} shardwriter.parallel(lambda n: [b'x' * 400_000_000, time.sleep(20)], [0])")
    error = toy.run("--memory", "250M", status=1).err
    assert words in error
    assert "Raise --memory" in error


@pytest.mark.parametrize("shuffled", [True, False])
def test_64_workers_within_64_open_files(toy, shuffled):
    work = "lambda n: time.sleep(0.02) or [(n, {'n': n, 'blob': noise(n, 50_000)})]"
    generate = f"return shardwriter.parallel({work}, range(600))"
    toy.define(generate, features=BLOBS, info=f"disable_shuffling={not shuffled}")
    limit = functools.partial(resource.setrlimit, resource.RLIMIT_NOFILE, (64, 64))
    toy.run("--workers", 64, "--num-shards", 100, before=limit)
    assert sorted(toy.values()) == list(range(600))
    assert shuffled or toy.values() == list(range(600))


def test_workers_start_afresh_once_tensorflow_has_run(toy):
    members = """
        def __init__(self, **arguments):
            super().__init__(**arguments)
            import tensorflow as tf
            self.square = lambda n: int(tf.matmul(tf.fill([200, 200], n), tf.fill([200, 200], n))[0, 0])
            self.square(1)
    """
    toy.define("return shardwriter.parallel(lambda n: [(n, {'n': self.square(n)})], range(9))", members=members)
    assert toy.run("--workers", 1, "--task-timeout", 3, "--json").json["datasets"][0]["warnings"] == []
    assert sorted(toy.values()) == [200 * n * n for n in range(9)]


def test_output_without_a_terminal(toy):
    run = tasks(toy, r"print('\x1b[31mnote\x1b[0m\r', end='\n' * (n == 19))").run("--json", "--workers", 1)
    (dataset,) = json.loads(run.out)["datasets"]
    assert dataset["splits"]["train"]["examples"] == 20
    assert dataset["peak_memory"] > 0 < dataset["seconds"]
    assert "note" in run.err
    assert not {"\x1b", "\r"} & set(run.err)
    quiet = toy.run("--overwrite", "--quiet")
    assert quiet.out + quiet.err == ""


def test_workers_that_set_the_builder_up_for_themselves_are_kept_for_the_next_split(toy):
    top = "from shardwriter.runtime import forking\nforking._HAZARDS += (('A model', 'os', bool),)"
    generate = "return shardwriter.parallel(lambda n: time.sleep(0.3) or [(n, {'n': os.getpid()})], range(8))"
    toy.define(generate, splits=TWO_SPLITS, top=top).run("--workers", 2)
    train, test = (
        {int(each["n"]) for each in shardwriter.open("toy", data_dir=toy.data, split=name)}
        for name in ("train", "test")
    )
    assert len(train) == 2 and test == train


def test_without_the_native_core_the_same_shards_come_and_the_summary_says_so(toy):
    toy.define("yield from ((n, {'n': n}) for n in range(5000))")
    environment = os.environ | {"SHARDWRITER_PURE_PYTHON": "1"}
    said = subprocess.run(
        [COMMAND, "prepare", toy.file, "--data-dir", toy.data], env=environment, capture_output=True, text=True
    )
    assert "native core is not in use" in said.stderr
    build = shardwriter.open("toy", data_dir=toy.data).build
    assert "native core" not in toy.run("--overwrite").err
    assert shardwriter.open("toy", data_dir=toy.data).build == build
