"""When a rerun says "unchanged", resumes or reuses, the data is what a clean build would give."""

import contextlib
import inspect
import os
import sqlite3
import stat

import numpy as np
import pytest

from shardwriter.compat import gfile_events as gfile
from tests.harness import TWO_SPLITS, files_of

TRUSTING = {"if_changed": True, "skip_sample_check": True}
# Each gives n * 2 for input n, until its file is rewritten with 3 in place of 2.
SEEN = {
    "a module imported in the function": ("import inner; return {'n': n * inner.K}", "inner_py", "K = {}"),
    "a file opened by name": ("return {'n': n * int(open(named('k')).read())}", "k_txt", "{}"),
    "a file named in the code, and read by C": ("return {'n': n * unseen('k.txt')}", "k_txt", "{}"),
    "a file's size": ("return {'n': n * (os.path.getsize(named('k')) - 2)}", "k_txt", "{0:{0}}.."),
    "a file that a program reads": (
        "return {'n': n * int(subprocess.check_output(['cat', named('k')]))}",
        "k_txt",
        "{}",
    ),
}


def ran(result):
    return result.status, result.reused_inputs, result.encoded_inputs


def stamps(folder):
    return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in folder.iterdir()}


def test_a_plain_write_runs_every_input_and_leaves_equal_records_untouched(script):
    script.define("def fn(n): return {'n': n * unseen(named('k'))}", k_txt=2).run(keep=1)
    second = script.put(k_txt=3).run(keep=1)
    before, kept = stamps(second.path), list(second.path.with_name("1.0.0.kept").iterdir())
    assert ran(script.run(keep=1)) == ("unchanged", 0, 6)
    assert (stamps(second.path), list(second.path.with_name("1.0.0.kept").iterdir())) == (before, kept)
    assert ran(script.put(k_txt=4).run(if_missing=True)) == ("unchanged", 0, 0)
    assert script.values() == [0, 3, 6, 9, 12, 15]


def test_equal_records_replace_a_shard_that_was_damaged_in_place(script):
    (shard,) = script.define("def fn(n): return {'n': n}").run().path.glob("*.tfrecord-*")
    sound = shard.read_bytes()
    shard.write_bytes(sound[::-1])
    assert script.run().status == "built"
    assert shard.read_bytes() == sound


@pytest.mark.parametrize("way", SEEN)
def test_what_the_function_used_is_watched(script, way):
    body, file, content = SEEN[way]
    script.define(f"def fn(n): {body}", **{file: content.format(2)}).run()
    assert ran(script.run(watch=[], **TRUSTING)) == ("unchanged", 0, 0)
    assert ran(script.put(**{file: content.format(3)}).run(watch=[], **TRUSTING)) == ("built", 0, 6)
    assert script.values() == [0, 3, 6, 9, 12, 15]


def test_a_build_that_shows_no_file_runs_again_until_it_declares(script):
    (script.folder / "raw").mkdir()
    script.define("def fn(n): return {'n': n * unseen(named('raw/k'))}", **{"raw/k_txt": 2}).run()
    assert ran(script.run(**TRUSTING)) == ("unchanged", 0, 6)
    assert "watch=[]" in script.said
    script.run(watch="raw", **TRUSTING)
    assert ran(script.run(watch="raw", **TRUSTING)) == ("unchanged", 0, 0)
    assert ran(script.put(**{"raw/k_txt": 3}).run(watch="raw", **TRUSTING)) == ("built", 0, 6)


def test_a_file_belongs_to_one_input_only_if_that_input_names_it(script):
    script.put(**{f"{n}_txt": n for n in range(6)})
    script.define("def fn(path): return {'n': int(open(path).read())}", "list(map(named, range(6)))").run()
    assert ran(script.put(**{"3_txt": 33}).run(if_changed=True)) == ("built", 5, 1)
    script.define("def fn(n): return {'n': int(open(named(n)).read())}").run()
    assert ran(script.put(**{"3_txt": 44}).run(if_changed=True)) == ("built", 0, 6)


def test_a_shared_file_is_remembered_through_a_rebuild_that_does_not_read_it(script):
    code = "def fn(n): return {'n': int(open(named('k')).read()) if n == 0 else n}"
    script.define(code, k_txt=0).run()
    assert ran(script.define(code, "range(7)").run(**TRUSTING)) == ("built", 6, 1)
    script.put(k_txt=99).run(**TRUSTING)
    assert script.values() == [1, 2, 3, 4, 5, 6, 99]


def test_scratch_files_are_no_inputs(script):
    code = """
        import tempfile
        def fn(n):
            with tempfile.TemporaryDirectory() as folder:
                subprocess.run(f"echo {n} > {folder}/out", shell=True)
                return {"n": int(open(f"{folder}/{os.listdir(folder)[0]}").read())}
    """
    script.define(code).run()
    assert ran(script.run(if_changed=True, watch=[])) == ("unchanged", 0, 0)


def test_a_commit_to_a_write_ahead_log_is_a_change(script):
    code = """
        import sqlite3
        def fn(n): return {"n": sqlite3.connect(named("db")).execute("SELECT k FROM t").fetchone()[0]}
    """
    with contextlib.closing(sqlite3.connect(script.folder / "db.txt", isolation_level=None)) as database:
        database.executescript("PRAGMA journal_mode=WAL; CREATE TABLE t (k); INSERT INTO t VALUES (1)")
        script.define(code).run()
        assert ran(script.run(**TRUSTING)) == ("unchanged", 0, 0)
        database.execute("UPDATE t SET k = 2")
        script.run(**TRUSTING)
    assert script.values() == [2] * 6


def test_a_file_that_changes_during_the_build_is_read_again(script):
    code = """
        def fn(n):
            found = len(open(named("k")).read())
            if n == 5 and found == 1:
                subprocess.run("echo >> k.$END", shell=True, env={"END": "txt"})
            return {"n": found}
    """
    script.define(code, k_txt=1).run(workers=1, features={"n": np.int64})
    script.run(watch=[], features={"n": np.int64}, **TRUSTING)
    assert script.values() == [2] * 6


def test_a_skipped_input_is_tried_again_alone(script):
    script.define("def fn(n): return {'n': n + 0 // (n - unseen(named('k')))}", k_txt=4).run(skip_bad=1)
    assert ran(script.put(k_txt=9).run(watch=[], **TRUSTING)) == ("built", 5, 1)
    assert script.values() == list(range(6))


def test_a_new_version_of_a_library_is_a_change(script):
    site = script.folder / "site-packages"
    (site / "tidy").mkdir(parents=True)
    code = """
        import sys
        sys.path.insert(0, os.path.abspath("site-packages"))
        import tidy
        def fn(n): return {"n": tidy.K}
    """
    script.define(code)
    for version in (1, 2):
        (site / "tidy/__init__.py").write_text(f"K = {version}")
        (info := site / f"tidy-{version}.dist-info").mkdir()
        assert ran(script.run(watch=[], **TRUSTING)) == ("built", 0, 6)
        assert ran(script.run(watch=[], **TRUSTING)) == ("unchanged", 0, 0)
        info.rmdir()


def test_the_sample_is_an_alarm_for_a_broken_contract(script):
    script.define("def fn(n): return {'n': n * unseen(named('k'))}", k_txt=2).run()
    declared = {"if_changed": True, "watch": []}
    assert ran(script.run(**declared)) == ("unchanged", 0, 0)
    assert script.put(k_txt=3).run(skip_sample_check=True, **declared).status == "unchanged"
    assert ran(script.run(**declared)) == ("built", 0, 6)
    assert "now gives other examples" in script.said
    script.define("def fn(n): return {'n': n * unseen(named('k'))}", "range(7)", k_txt=4).run(**declared)
    assert script.values() == [0, 4, 8, 12, 16, 20, 24]


@pytest.mark.parametrize("draw", ["random.getrandbits(60)", "time.time_ns()"])
def test_a_function_that_differs_from_itself_runs_again(script, draw):
    script.define(f"def fn(n): return {{'n': {draw}}}").run()
    assert ran(script.run(if_changed=True, watch=[])) == ("built", 0, 6)


def test_a_function_that_differs_from_itself_still_resumes(script):
    script.define("def fn(n): assert n < 5 or os.path.exists('repaired'); return {'n': time.time_ns()}")
    script.fail(features={"n": np.int64}, workers=1)
    (script.folder / "repaired").touch()
    script.run(features={"n": np.int64})
    assert "resuming, with 5 of 6" in script.said


def test_a_plain_prepare_builds_again_for_an_edit_and_not_for_a_comment(toy):
    generate = "log(split)\nyield 0, {'n': 1}"
    toy.define(generate, splits=TWO_SPLITS).run("--split", "train")
    toy.define(f"{generate}  # One example.", splits=TWO_SPLITS).run("--split", "train")
    toy.define(generate.replace("1}", "2}"), splits=TWO_SPLITS).run("--split", "train", "--if-missing")
    assert "the code changed" in toy.run("--if-missing", status=2).err
    assert (toy.take_log(), toy.values()) == (["train"], [1])
    toy.run()
    assert toy.values("train") == toy.values("test") == [2]
    assert files_of(toy.version) == toy.clean_files()


def test_a_manual_file_that_no_input_names_is_shared(toy):
    generate = """
        def read(path):
            yield path.name, {"n": int(path.read_text()) + len(pyarrow.OSFile(f"{self.raw}/k").read())}
        return shardwriter.parallel(read, sorted(self.raw.glob("*.txt")))
    """
    for name in ("a.txt", "b.txt", "k"):
        (toy.raw / name).write_text("1")
    flags = "--if-changed", "--skip-sample-check", "--json"
    toy.define(generate, top="import pyarrow").run(*flags)
    (toy.raw / "a.txt").write_text("20")
    assert toy.run(*flags).json["datasets"][0]["reused_inputs"] == 1
    (toy.raw / "k").write_text("333")
    assert toy.run(*flags).json["datasets"][0]["reused_inputs"] == 0
    assert sorted(toy.values()) == [4, 23]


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
    script.define(
        "def fn(n): return {'n': n, 'pad': b'x' * (30_000 if KEY else 30)}\nKEY = OPTIONS.get('key')", "range(20)"
    )
    code = (script.folder / "script.py").read_text()
    for options in ({"data_dir": "small"}, {"data_dir": "large", "key": "n"}):
        (script.folder / "script.py").write_text(code)
        (shard,) = script.run(**options).path.glob("*.tfrecord-*")
        content = bytearray(shard.read_bytes())
        content[30] ^= 1
        shard.write_bytes(content)
        (script.folder / "script.py").write_text(code.replace("range(20)", "range(21)"))
        result = script.run(if_changed=True, watch=[], **options)
        assert (result.reused_inputs, result.encoded_inputs) == (19, 2)
        assert script.values(options["data_dir"]) == list(range(21))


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
    toy.run("--if-changed", "--workers", 1)
    assert sorted(toy.values()) == [1] * 19 + [22]
