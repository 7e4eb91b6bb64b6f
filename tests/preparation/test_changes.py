"""When a rerun says "unchanged", resumes or reuses, the data is what a clean build would give."""

import inspect
import os
import stat

import numpy as np
import pytest
from shardwriter.engine.code_digest import digest_live_code
from shardwriter.engine.observe import gfile

# Each gives n * 2 for input n, until its file is rewritten with 3 in place of 2.
SEEN = {
    "a module imported in the function": ("import inner; return {'n': n * inner.K}", "inner_py", "K = {}"),
    "a file opened by name": ("return {'n': n * int(open(named('k')).read())}", "k_txt", "{}"),
    "a file that a program reads": (
        "return {'n': n * int(subprocess.check_output(['cat', named('k')]))}",
        "k_txt",
        "{}",
    ),
}


@pytest.mark.parametrize("way", SEEN)
def test_what_the_function_used_is_watched(script, way):
    body, file, content = SEEN[way]
    script.define(f"def fn(n): {body}", **{file: content.format(2)}).run()
    assert script.run(skip_sample_check=True).status == "unchanged"
    assert script.put(**{file: content.format(3)}).run(skip_sample_check=True).reused_inputs == 0
    assert file.split("_")[0] in script.said
    assert script.values() == [0, 3, 6, 9, 12, 15]


def test_a_file_made_from_an_id_reruns_that_input_alone(script):
    code = "def fn(n): return {'n': int(open(f'{n}.txt').read())} if n < 5 or os.listdir('more') else None"
    (script.folder / "more").mkdir()
    script.define(code, **{f"{n}_txt": n for n in range(6)}).run()
    result = script.put(**{"3_txt": 33}).run()
    assert (result.reused_inputs, result.encoded_inputs) == (5, 1)
    (script.folder / "more" / "new").touch()
    script.run()
    assert script.values() == [0, 1, 2, 4, 5, 33]


def test_a_file_that_one_input_loads_for_all_reruns_all(script):
    code = """
        import functools
        table = functools.cache(lambda: open(named("table")).read().split())
        def fn(n): return {"n": int(table()[n])}
    """
    script.define(code, "range(40)", table_txt=" ".join(["1"] * 40)).run()
    assert script.put(table_txt=" ".join(["1"] * 7 + ["2"] + ["1"] * 32)).run().reused_inputs == 0
    assert script.values() == [1] * 39 + [2]


def test_scratch_files_are_no_inputs(script):
    code = """
        import tempfile
        def fn(n):
            with tempfile.TemporaryDirectory() as folder:
                subprocess.run(f"echo {n} > {folder}/out", shell=True)
                return {"n": int(open(f"{folder}/{os.listdir(folder)[0]}").read())}
    """
    script.define(code).run()
    assert script.run().status == "unchanged"


def test_the_sample_finds_what_cannot_be_seen(script):
    script.define("def fn(n): return {'n': n * unseen(named('k'))}", k_txt=2).run()
    assert script.run().status == "unchanged"
    assert script.put(k_txt=3).run(skip_sample_check=True).status == "unchanged"
    assert script.run().reused_inputs == 0
    assert "now gives other examples" in script.said
    assert script.values() == [0, 3, 6, 9, 12, 15]
    script.define("def fn(n): return {'n': n * unseen(named('k'))}", "range(7)", k_txt=4).run()
    assert script.values() == [0, 4, 8, 12, 16, 20, 24]


@pytest.mark.parametrize("draw", ["rng.integers(1 << 60)", "time.time_ns()"])
def test_a_function_that_differs_from_itself_is_not_rebuilt(script, draw):
    script.define(f"rng = np.random.default_rng()\ndef fn(n): return {{'n': int({draw})}}").run()
    result = script.run()
    assert result.status == "unchanged"
    assert ["other examples each time" in warning for warning in result.warnings] == [True]


@pytest.mark.parametrize(
    ("read", "file", "content"),
    [("unseen(named('k'))", "k_txt", "{}"), ("__import__('inner').K", "inner_py", "K = {}")],
)
def test_a_resumed_run_never_mixes_two_versions(script, read, file, content):
    code = f"""
        def fn(n):
            assert n < 5 or os.path.exists("repaired")
            return {{"n": n * {read}}}
    """
    options = {"features": {"n": np.int64}, "workers": 1}
    assert "Finished work is kept" in script.define(code, **{file: content.format(2)}).fail(**options)
    (script.folder / "repaired").touch()
    script.put(**{file: content.format(3)}).run(**options)
    assert script.values() == [0, 3, 6, 9, 12, 15]


def test_work_that_others_can_write_is_not_resumed(script):
    code = "def fn(n): assert n < 5 or os.path.exists('repaired'); return {'n': n}"
    script.define(code).fail(features={"n": np.int64}, workers=1)
    (journal,) = (script.folder / "data").rglob("observed")
    assert not journal.parent.stat().st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    os.chmod(journal.parent, 0o777)
    (script.folder / "repaired").touch()
    script.run(features={"n": np.int64})
    assert "others can write" in script.said
    assert "resuming" not in script.said


def test_a_trial_does_not_replace_the_whole(script):
    script.define("def fn(n): return {'n': n}").run()
    assert "--overwrite" in script.define("def fn(n): return {'n': -n}").fail(max_examples_per_split=2)
    assert script.values() == [0, 1, 2, 3, 4, 5]
    script.run(max_examples_per_split=2, overwrite=True)
    assert script.values() == [-1, 0]


def test_a_damaged_record_runs_its_input_again(script):
    script.define("def fn(n): return {'n': n, 'pad': b'x' * (30_000 if OPTIONS.get('key') else 30)}", "range(20)")
    code = (script.folder / "script.py").read_text()
    for options in ({"data_dir": "small"}, {"data_dir": "large", "key": "n"}):
        (script.folder / "script.py").write_text(code)
        (shard,) = script.run(**options).path.glob("*.tfrecord-*")
        content = bytearray(shard.read_bytes())
        content[30] ^= 1
        shard.write_bytes(content)
        (script.folder / "script.py").write_text(code.replace("range(20)", "range(21)"))
        result = script.run(**options)
        assert (result.reused_inputs, result.encoded_inputs) == (19, 2)
        assert script.values(options["data_dir"]) == list(range(21))


def _digest(code):
    scope = {"__name__": "__main__"}
    exec(code, scope)
    return digest_live_code(scope["fn"])


@pytest.mark.quick
@pytest.mark.parametrize(
    ("code", "edit"),
    [
        ("def a(x): return x\nsteps = [a, a]\ndef fn(x): return steps", ("[a, a]", "[a, a, a]")),
        ("def a(x): return x\ndef b(x): return -x\nsteps = [a, b, a]\ndef fn(x): return steps", ("b, a]", "b, b]")),
        ("import types\nbox = types.SimpleNamespace(f=lambda x: x + 1)\ndef fn(x): return box.f(x)", ("+ 1", "+ 2")),
        ("import numpy\nrng = numpy.random.default_rng(1)\ndef fn(x): return rng.random()", ("(1)", "(2)")),
    ],
)
def test_an_edit_changes_the_codes_digest(code, edit):
    assert _digest(code) == _digest(code) is not None
    assert _digest(code.replace(*edit)) not in (_digest(code), None)


READERS = {
    "open": "open(path).read()",
    "gfile": "__import__('tensorflow').io.gfile.GFile(path).read()",
    "C code": "__import__('pyarrow').OSFile(path).read()",
}


def test_tensorflow_still_reads_through_the_private_names_that_are_watched():
    from tensorflow.python.lib.io import file_io

    assert file_io._pywrap_file_io.__name__ == gfile._MODULE
    assert all(f"_pywrap_file_io.{name}(" in inspect.getsource(file_io) for name in gfile._REPORTERS)


@pytest.mark.parametrize("reader", ["open", pytest.param("gfile", marks=pytest.mark.slow), "C code"])
def test_an_edited_manual_file_never_leaves_a_stale_record(toy, reader):
    generate = f"""
        def read(n):
            path = str(self.raw / str(n))
            yield n, {{"n": int({READERS[reader]})}}
        return shardwriter.parallel(read, range(20))
    """
    for n in range(20):
        (toy.raw / str(n)).write_text("1")
    toy.define(generate).run("--workers", 1)
    (toy.raw / "7").write_text("22")
    (result,) = toy.run("--if-changed", "--json", "--workers", 1).json["datasets"]
    assert result["reused_inputs"] == (0 if reader == "C code" else 19)
    assert sorted(toy.values()) == [1] * 19 + [22]
