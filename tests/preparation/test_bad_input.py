"""A short error that names the cause, no version folder, and what --skip-bad makes of the same faults."""

import json

import pytest

from tests.harness import Run

LOOPS = pytest.mark.parametrize("loop", ["yield from", "return"])
FAULTS = {
    "a bad value": ("yield 'k7', {'n': 'seven'}", ["train:", "k7", "'n'"]),
    "a missing field": ("yield 'k7', {}", ["train:", "k7", "n"]),
    "no examples": ("yield from ()", ["train:", "no examples"]),
    "no pair": ("yield {'n': 1}", ["train:", "(key, example)"]),
    "a float key": ("yield 0.5, {'n': 1}", ["train:", "0.5", "int, a str or bytes"]),
    "no generator": ("return 7", ["train:", "must yield"]),
    "a repeated key": ("yield from [(17, {'n': 1}), ('17', {'n': 2})]", ["train:", "key 17 came twice"]),
    "a missing package": ("import pretty_midi; yield", ["pip install", "pretty"]),
    "a repeated key from two files": (
        "return shardwriter.parallel(lambda name: [(0, {'n': 0})], ['a.txt', 'b.txt'])",
        ["train: key 0 came twice", "a.txt", "b.txt"],
    ),
    "a bad value from a file": (
        "return shardwriter.parallel(lambda name: [(name[0], {'n': None})], ['a.txt'])",
        ["train:", "key 'a'", "a.txt", "'n'"],
    ),
    "control codes in a key": (r"yield '\x1b[2J', {'n': 'x'}", [r"\x1b[2J"]),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_an_error_names_the_cause(toy, fault):
    generate, words = FAULTS[fault]
    run = toy.define(generate).run("--json", "--quiet", status=1)
    assert all(word in run.err for word in words), run.err
    assert "Traceback" not in run.err
    assert "\x1b" not in run.err
    assert len(run.err) < 600
    assert run.json["ok"] is False
    assert run.json["error"]["type"] == "BuildError"
    assert not toy.version.exists()


def test_a_repeated_key_in_an_unshuffled_split(toy):
    toy.define("yield from [(3, {'n': 1}), (5, {'n': 1}), (3, {'n': 2})]", info="disable_shuffling=True")
    assert "key 3 came twice" in toy.run(status=1).err


@LOOPS
def test_the_users_own_exception_gets_their_traceback_and_none_of_ours(toy, loop):
    error = toy.define(f"{loop} shardwriter.parallel(lambda n: [(n, {{'n': 1 // n}})], [1, 0])").run(status=1).err
    assert "ZeroDivisionError" in error
    assert 'toy.py", line' in error
    assert "shardwriter/build" not in error


@pytest.mark.parametrize("code", ["input('Sure? ')", "raise SystemExit(0)", "os._exit(0)"])
def test_a_builder_that_asks_or_exits_fails(toy, code):
    toy.define(f"yield 0, {{'n': 0}}; {code}").run(status=1)
    assert not toy.version.exists()


def test_a_builder_that_does_not_load(toy):
    toy.file.write_text("def broken(:\n")
    assert "toy.py" in toy.run(status=1).err


def test_a_builder_that_writes_for_itself_is_refused_by_name(toy):
    toy.define("yield 0, {'n': 0}", members="def _download_and_prepare(self, **_): pass")
    assert "Toy._download_and_prepare" in toy.run(status=1).err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["fashon_mnist"], "Did you mean fashion_mnist"),
        (["./nowhere.py"], "does not exist"),
        (["mnist", "--memory", "lots"], "600M or 4G"),
        (["mnist", "--workers", "0"], "--workers must be"),
        (["mnist:1.0.0"], "version"),
    ],
)
def test_wrong_usage_exits_with_2(tmp_path, arguments, words):
    run = Run(["prepare", *arguments, "--data-dir", tmp_path]).wait()
    assert (run.status, words in run.err) == (2, True), run.err


def test_a_data_dir_that_cannot_be_made(toy):
    toy.define("yield 0, {'n': 0}")
    error = toy.run(status=1, data=toy.file / "data").err
    assert "Not a directory" in error
    assert "Traceback" not in error


def skipped(toy):
    return [
        json.loads(line) for line in (toy.data / "toy/1.0.0.private/shardwriter.skipped.jsonl").read_text().splitlines()
    ]


@LOOPS
def test_skip_bad_drops_up_to_n_examples_and_lists_them(toy, loop):
    toy.define(f"{loop} shardwriter.parallel(lambda n: [(n, {{'n': 'x' if n % 30 == 7 else n}})], range(100))")
    assert "--skip-bad 3 allows" in toy.run("--skip-bad", 3, status=1).err
    assert toy.run("--skip-bad", 4, "--json").json["datasets"][0]["skipped"] == 4
    assert sorted(toy.values()) == [n for n in range(100) if n % 30 != 7]
    assert [(each["split"], each["key"], each["field"]) for each in skipped(toy)] == [
        ("train", key, "n") for key in ("7", "37", "67", "97")
    ]


@pytest.mark.parametrize("size", [10, 3_000_000])
def test_a_skipped_input_leaves_none_of_its_examples(toy, size):
    generate = f"""
        def work(item):
            for n in range(8):
                yield f"{{item}} {{n}}", {{"n": item, "blob": bytes({size} if item == 11 else 10)}}
            assert item != 11, "cut short"
        return shardwriter.parallel(work, range(40))
    """
    toy.define(generate, features='{"n": np.int64, "blob": tfds.features.Text()}')
    toy.run("--skip-bad", 1, "--memory", "250M", "--workers", 5)
    assert sorted(toy.values()) == sorted([n for n in range(40) if n != 11] * 8)
    assert skipped(toy) == [
        {"split": "train", "input": "input 11", "reason": "input 11 failed: AssertionError: cut short"}
    ]


def test_a_missing_package_is_never_skipped(toy):
    toy.define("return shardwriter.parallel(lambda n: n and __import__('pretty_midi') or [(0, {'n': 0})], range(3))")
    assert "pip install" in toy.run("--skip-bad", 9, status=1).err
