"""A function that passes state from input to input gives a plain loop's examples. A mere cache keeps the cores."""

import textwrap

import pytest

import shardwriter
from tests.harness import TWO_SPLITS

INPUTS = 120
slow = pytest.mark.slow
# Each has `value(n)`, which gives the example's number or None. The first word is the variable that is to be named.
CARRIES = [
    ("count", "count = 0\ndef value(n):\n  global count; count += 1; return count"),
    ("seen", "seen = {}\ndef value(n):\n  if n % 7 not in seen: seen[n % 7] = n; return n"),
    ("ids", "ids = {}\ndef value(n): return ids.setdefault(n * 7, len(ids))"),
    ("ids", "import itertools\nids = itertools.count()\ndef value(n): return next(ids)"),
    ("seen", "seen = set()\ndef value(n):\n  if n % 7 not in seen: seen.add(n % 7); return n"),
    ("at", "def make(at=0):\n  def f(n): nonlocal at; at += n in (3, 90); return at\n  return f\nvalue = make()"),
    ("calls", "class A:\n  calls = 0\n  def __call__(self, n): self.calls += 1; return self.calls\nvalue = A()"),
    ("first", "first = None\ndef value(n):\n  global first; first = first or [n + 1]; return first[0]"),
    ("left", "def value(n, left=list(range(999))): return left.pop()"),
    ("counts", "counts = dict.fromkeys(range(9000), 0)\ndef value(n): counts[8000] += 1; return counts[8000]"),
    ("value", "import functools\n@functools.cache\ndef value(n): return value.cache_info().currsize"),
]
CACHES = [
    "squares = {}\ndef value(n):\n  if n % 9 not in squares: squares[n % 9] = (n % 9) ** 2\n  return squares[n % 9]",
    "model = None\ndef value(n):\n  global model\n  model = model or {'scale': 3}\n  return n * model['scale']",
    "import functools\nsize = functools.lru_cache(4)(lambda k: k * k)\ndef value(n): return size(n % 9)",
    "table = list(range(500_000))\ndef value(n): return table[n]",
]
FN = "\ndef fn(n):\n  time.sleep(0.002)\n  return None if (found := value(n)) is None else {'n': found}"


def plain_loop(code, inputs=range(INPUTS)):
    scope = {}
    exec(code, scope)
    return sorted(found for found in map(scope["value"], inputs) if found is not None)


@pytest.mark.parametrize(
    ("variable", "code"), [*CARRIES[:3], *(pytest.param(*each, marks=slow) for each in CARRIES[3:])]
)
def test_state_that_later_inputs_read_means_one_core(script, variable, code):
    result = script.define(code + FN, f"range({INPUTS})").run()
    assert script.values() == plain_loop(code)
    assert [variable in warning and "one core" in warning for warning in result.warnings] == [True]


@pytest.mark.parametrize("later", [6, 60, 101])
def test_a_dict_that_two_inputs_share_a_key_of_is_right_whichever_workers_get_them(script, later):
    code = f"owner = {{}}\ndef value(n): return owner.setdefault(5 if n == {later} else n, n)"
    script.define(code + FN, f"range({INPUTS})").run()
    assert script.values() == plain_loop(code)


@pytest.mark.parametrize("code", CACHES)
def test_a_cache_keeps_the_cores(script, code):
    assert script.define(code + FN, f"range({INPUTS})").run().warnings == []
    assert script.values() == plain_loop(code)


def test_a_count_is_right_after_the_features_widen_and_an_input_is_skipped(script):
    code = """
        count = 0
        def fn(n):
            global count
            count += 1
            assert n != 20
            return {"n": count, "x": 0.5 if n == 77 else 1}
    """
    script.define(code, "range(100)").run(skip_bad=1)
    assert script.values() == [count for count in range(1, 101) if count != 21]


def test_what_setup_returns_is_watched(script):
    code = "def fn(n, seen):\n  time.sleep(0.002)\n  if n % 7 not in seen: seen.add(n % 7); return {'n': n}"
    script.define(code, "range(120)").run(setup=set)
    assert script.values() == list(range(7))


def test_a_later_split_sees_what_an_earlier_one_noted(script):
    code = """
        trained = {}
        def fn(n):
            if n < 50:
                trained[n] = str(n)
            return None if n >= 50 and n - 50 in trained else {"n": n}
    """
    result = script.define(code, "{'train': range(20), 'test': range(50, 75)}").run()
    assert sorted(each["n"] for each in shardwriter.open(result.path, split="test")) == list(range(70, 75))


def test_state_too_large_to_watch_makes_a_loop_serial(toy):
    generate = """
        ids = collections.defaultdict(lambda: len(ids), {f"{k:030}": k for k in range(400_000)})
        for n in range(60):
            yield n, {"n": ids[n % 6] - 400_000}
    """
    assert "`ids`, which is too large" in toy.define(generate, top="import collections").run("--parallel-loop").err
    assert sorted(toy.values()) == sorted(n % 6 for n in range(60))


SHARED_ARGUMENT = '{name: self._generate_examples(seen) for seen in [set()] for name in ("train", "test")}'


@pytest.mark.parametrize(
    ("variable", "generate", "settings"),
    [
        ("SEEN", "yield 0, {'n': len(SEEN)}\nSEEN.add(split)", {"top": "SEEN = set()"}),
        ("self.count", "self.count += 1\nyield 0, {'n': self.count - 1}", {"members": "count = 0"}),
        ("split", "yield 0, {'n': len(split)}\nsplit.add(1)", {"splits": SHARED_ARGUMENT}),
        pytest.param(
            "IDS",
            "def read(n): yield n, {'n': next(IDS)}\nreturn shardwriter.parallel(read, [0])",
            {"top": "import itertools; IDS = itertools.count()"},
            marks=slow,
        ),
    ],
)
def test_a_split_that_may_need_an_earlier_one_is_never_built_without_it(toy, variable, generate, settings):
    toy.define(generate, **{"splits": TWO_SPLITS} | settings)
    assert f"`{variable}`" in toy.run("--split", "test", status=2).err
    toy.run("--split", "train")
    assert "runs on from one split to the next" in toy.run().err
    assert (toy.values("train"), toy.values("test")) == ([0], [1])


def test_a_split_that_changes_only_its_own_argument_is_built_alone(toy):
    splits = '{name: self._generate_examples([1, 2]) for name in ("train", "test")}'
    toy.define("yield 0, {'n': split.pop()}", splits=splits).run("--split", "test")
    assert toy.values("test") == [2]


POOL = """
    N_WORKERS, MAX_PATHS_IN_MEMORY, PARSE_FCN = 2, 4, lambda paths: ((n, {{"n": n}}) for n in paths)

    def _split_paths(self):
        return {{"train": range(9)}}

    def _download_and_prepare(self, dl_manager, download_config):
        writer = tfds.core.writer.Writer(hash_salt=self.name, disable_shuffling=self.info.disable_shuffling)
        for sample in type(self).PARSE_FCN(self._split_paths()):
            if sample is None:
                continue
            key, example = sample
            {edit}
            writer.write(key, self.info.features.encode_example(example))
"""


def test_a_multithreaded_builders_own_pool_is_passed_over(toy):
    toy.define("pass", members=POOL.format(edit="print(key)")).run()
    assert sorted(toy.values()) == list(range(9))


@pytest.mark.parametrize(
    "edit",
    [
        "key = hash(key)",
        "if key % 2: continue",
        pytest.param("example['n'] += 1", marks=slow),
        pytest.param("self.info.as_proto.disable_shuffling = True", marks=slow),
        pytest.param("writer = tfds.core.writer.Writer(disable_shuffling=True)", marks=slow),
    ],
)
def test_an_edit_to_that_pool_is_refused_by_name(toy, edit):
    error = toy.define("pass", members=POOL.format(edit=edit)).run(status=1).err
    assert "Toy._download_and_prepare" in error
    assert any(word in error for word in edit.split() if len(word) > 2)


def test_a_copy_without_a_pool_runs_as_it_is_written(toy):
    members = textwrap.dedent(POOL.format(edit="")).partition("def _download")[0]
    splits = '{"train": type(self).PARSE_FCN(sorted(self._split_paths()["train"])[:3])}'
    toy.define("pass", members=members, splits=splits).run()
    assert sorted(toy.values()) == [0, 1, 2]
