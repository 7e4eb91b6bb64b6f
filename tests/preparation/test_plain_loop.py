"""Running in workers gives what a plain loop gives, or says that it doesn't."""

import os
import sys
import time

import numpy as np
import pytest

import shardwriter
from shardwriter.runtime.forking import fork_hazard
from tests.harness import TWO_SPLITS, call_apart, files_of

GENERATORS = """
    class Augment:
        def __init__(self): self.rng = np.random.RandomState(1)
    random.seed(2); np.random.seed(3)
    held, module_level, draw = Augment(), np.random.default_rng(4), random.Random(5).random
    made_late, parent, bits = [], np.random.default_rng(7), np.random.PCG64(8)
    def fn(n):
        made_late[:] = made_late or [np.random.default_rng(6)]
        draws = held.rng.rand(), random.random(), np.random.rand(), module_level.random(), draw(), made_late[0].random()
        draws += parent.spawn(1)[0].random(), bits.random_raw() / 2**64
        return ({"n": int(each * 2**50)} for each in draws)
"""


def test_no_two_inputs_draw_alike_and_a_seed_repeats_the_build(script):
    script.define(GENERATORS, "range(60)")
    results = [script.run(workers=workers, data_dir=f"on{workers}") for workers in (1, 2)]
    assert len(set(script.values("on2"))) == 480
    assert files_of(results[0].path) == files_of(results[1].path)
    assert any("shared random state" in warning for warning in results[0].warnings)


def test_inputs_that_seed_themselves_get_a_plain_loops_numbers(script):
    import random

    result = script.define("def fn(n): random.seed(n); return {'n': random.getrandbits(50)}").run()
    assert script.values() == sorted(random.Random(n).getrandbits(50) for n in range(6))
    assert not result.warnings


def test_workers_share_no_position_in_a_file(script):
    code = """
        import tempfile
        file = tempfile.TemporaryFile(buffering=0)
        file.write(bytes(range(200)))
        def fn(n):
            file.seek(n)
            time.sleep(0.002)
            return {"n": file.read(1)[0]}
    """
    script.define(code, "range(200)").run()
    assert script.values() == list(range(200))


@pytest.mark.parametrize("loop", ["yield from", "return"])
def test_a_pipe_to_a_program_stays_the_builders_own(toy, loop):
    generate = f"""
        tool = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
        def ask(n):
            tool.stdin.write(f"{{n}}\\n")
            yield n, {{"n": int(tool.stdout.readline()) - n}}
        {loop} shardwriter.parallel(ask, range(20_000 if {loop != "return"} else 50))
        tool.stdin.close()
        tool.wait()
    """
    said = toy.define(generate, top="import subprocess").run("--workers", 2).err
    assert set(toy.values()) == {0}
    assert ("runs on one core" in said) == (loop == "return")


def test_a_transient_error_is_tried_again_and_never_skipped(script):
    code = """
        def fn(n):
            if n == 4:
                log(n)
                if os.path.getsize("log") < OPTIONS["skip_bad"]:
                    raise OSError(errno.ESTALE, "Stale file handle")
            return {"n": n}
        shardwriter.engine.task_stage.RETRY_WAITS = (0, 0, 0)
    """
    script.define(code)
    assert "never skipped" in script.fail(skip_bad=100, features={"n": np.int64})
    assert script.take_log() == ["4"] * 4
    assert script.run(skip_bad=5, features={"n": np.int64}).skipped == 0
    assert script.values() == [0, 1, 2, 3, 4, 5]


def test_repairing_one_split_keeps_the_other(toy):
    toy.define("log(split); yield 0, {'n': 0}", splits=TWO_SPLITS).run()
    before = files_of(toy.version)
    next(toy.version.glob("*-test.tfrecord-*")).unlink()
    toy.run("--split", "test")
    assert files_of(toy.version) == before
    assert toy.take_log() == ["train", "test", "test"]


def _close_stderr():
    os.close(2)
    sys.stderr = None


def _fill_stderr():
    os.dup2(os.open("/dev/full", os.O_WRONLY), 2)


@pytest.mark.parametrize("spoil", [_close_stderr, _fill_stderr])
def test_a_useless_stderr_does_not_end_the_build(toy, spoil):
    toy.define("print('noise'); yield 0, {'n': 7}").run(before=spoil)
    assert toy.values() == [7]


def _hazards():
    import tensorflow as tf
    from tensorflow.python.client import session

    found = [fork_hazard()]
    counter = session.__dict__.pop("_python_session_create_counter")
    found.append(fork_hazard())
    session._python_session_create_counter = counter
    tf.constant(1) + 1
    return [*found, fork_hazard()]


def _hazards_of_array_record(folder):
    (folder / "a.csv").write_text("n\n1\n")
    options = {"data_dir": folder / "data", "file_format": "array_record", "quiet": True}
    dataset = shardwriter.pack(folder / "a.csv", name="first", **options).path
    before, _ = fork_hazard(), shardwriter.open(dataset)[0]
    return before, fork_hazard(), shardwriter.open(shardwriter.pack(folder / "a.csv", name="second", **options).path)[0]


def _pack_after_writing_array_record(folder):
    from array_record.python.array_record_module import ArrayRecordWriter

    (folder / "a.csv").write_text("n\n1\n")
    options = {"data_dir": folder / "data", "quiet": True}
    dataset = shardwriter.pack(folder / "a.csv", name="first", file_format="array_record", **options).path
    writer = ArrayRecordWriter(str(folder / "users own"), "group_size:1")
    writer.write(b"record")
    writer.close()
    time.sleep(0.1)  # For the thread that it leaves to start waiting, after which a forked reader would crash.
    return shardwriter.open(shardwriter.pack(dataset, name="second", **options).path)[0]


def test_array_record_can_be_read_after_the_caller_has_written_it(tmp_path):
    assert call_apart(_pack_after_writing_array_record, tmp_path) == {"n": 1}


def test_array_record_can_be_written_after_it_was_read(tmp_path):
    assert call_apart(_hazards_of_array_record, tmp_path) == (None, "ArrayRecord", {"n": 1})


def test_tensorflows_private_names_still_tell_when_a_fork_is_unsafe():
    """Unused, with one of those names gone, and started."""
    assert call_apart(_hazards) == [None, "TensorFlow", "TensorFlow"]
