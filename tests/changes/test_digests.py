"""What counts as a change to code, to a value, and to an input."""

import dataclasses
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardwriter.changes.digest import Depth, digest_of
from shardwriter.changes.files import NamedFiles
from shardwriter.changes.fingerprints import Fingerprinter
from shardwriter.changes.modules import source_state
from shardwriter.changes.walk import walk
from shardwriter.owners import Owner, owner_of_file

pytestmark = pytest.mark.quick
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary()
VALUES = st.recursive(SCALARS, lambda each: st.lists(each) | st.tuples(each) | st.dictionaries(st.text(), each))


def digests(code):
    scope = {"__name__": "__main__"}
    exec(code, scope)
    return walk({"fn": scope["fn"]}, Depth.WHOLE).digests()


@given(VALUES, VALUES)
def test_two_values_have_one_digest_exactly_if_they_are_written_alike(first, second):
    assert (digest_of(first).text == digest_of(second).text) == (repr(first) == repr(second))
    assert digest_of([first, first]).text == digest_of([first, eval(repr(first), {"inf": np.inf})]).text


@given(VALUES, VALUES, st.lists(st.sampled_from([list, tuple, dict]), max_size=40))
def test_a_search_finds_a_generator_among_plain_data(before, after, containers):
    value = generator = random.Random()
    for container in containers:
        members = [before, value, after]
        value = dict(enumerate(members)) if container is dict else container(members)
    assert digest_of(value, Depth.SEARCH).moving == [generator]


def test_a_search_ends_in_a_list_that_holds_itself_or_is_shared_many_times():
    circle, shared = [], [0.5]
    circle.append(circle)
    for _ in range(30):
        shared = [shared] * 30
    assert digest_of(circle, Depth.SEARCH).opaque == [circle]
    assert digest_of([shared, 1], Depth.SEARCH).too_large


def test_a_set_has_one_digest_in_every_process():
    code = "from shardwriter.changes.digest import *; print(digest_of([{str(n) for n in range(99)}]).text)"
    runs = [subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": n}) for n in "12"]
    assert runs[0] == runs[1]


@pytest.mark.parametrize(
    ("code", "edit"),
    [
        ("def a(x): return x\nsteps = [a, a]\ndef fn(x): return steps", ("[a, a]", "[a, a, a]")),
        ("def a(x): return x\ndef b(x): return -x\nsteps = [a, b, a]\ndef fn(x): return steps", ("b, a]", "b, b]")),
        ("import types\nbox = types.SimpleNamespace(f=lambda x: x + 1)\ndef fn(x): return box.f(x)", ("+ 1", "+ 2")),
        ("import numpy\nrng = numpy.random.default_rng(1)\ndef fn(x): return rng.random()", ("(1)", "(2)")),
        ("import enum\nclass Kind(enum.Enum):\n  A = 1\ndef fn(x): return list(Kind)", ("A = 1", "A = 2")),
        ("def fn(x, scale=2): return x * scale", ("=2", "=3")),
        ("import functools\nfn = functools.partial(pow, exp=2)", ("=2", "=3")),
        ("table = dict.fromkeys(range(300_000), 1)\ntable[299_999] = 2\ndef fn(x): return table", ("= 2", "= 3")),
        ("def fn(x): return [y + 1 for y in x]", ("+ 1", "+ 2")),
    ],
)
def test_an_edit_is_a_change_and_a_comment_is_none(code, edit):
    before = digests(code)
    assert None not in before.values()
    assert digests(f"# A comment.\n\n{code}  # Another.") == before
    assert digests(code.replace(*edit)) != before


@pytest.mark.parametrize(
    "code",
    [
        "import functools\nheld = functools.cache(len)\nheld('a')",
        "import sqlite3\nheld = sqlite3.connect(':memory:')",
        "held = (n for n in range(3))",
        "import numpy\nheld = numpy.random.default_rng()",
    ],
)
def test_what_cannot_be_digested_is_named(code):
    assert digests(f"{code}\ndef fn(x): return held")["held"] is None


def test_a_modules_comments_and_docstrings_are_no_change(tmp_path):
    def state(text):
        (tmp_path / "a.py").write_text(text)
        return source_state(str(tmp_path / "a.py"))

    assert state("def f():\n  return 1") == state('"""Why."""\n# How.\ndef f():\n    """What."""\n    return (1)')
    assert state("def f():\n  return 1") != state("def f():\n  return 2")
    assert state('"""One."""\nabout = __doc__') != state('"""Two."""\nabout = __doc__')


@dataclasses.dataclass
class Episode:
    folder: Path


@pytest.mark.parametrize(
    "name",
    [lambda: "run/a", lambda: "run", lambda: {"deep": [[(Path("run/a"),)]]}, lambda: Episode(Path("run").absolute())],
)
def test_an_input_changes_with_each_file_that_it_names(name, tmp_path, monkeypatch):
    def fingerprint():
        return Fingerprinter(NamedFiles()).of(name()).digest

    monkeypatch.chdir(tmp_path)
    Path("run").mkdir()
    Path("run/a").write_text("old")
    os.utime("run/a", (0, 0))
    before = fingerprint()
    Path("other").touch()
    assert fingerprint() == before is not None
    while fingerprint() == before:  # Only its change time differs, once the clock has moved.
        os.utime("run/a", (0, 0))


def test_only_real_site_folders_hold_libraries(tmp_path):
    assert owner_of_file(np.__file__) is Owner.LIBRARY
    assert owner_of_file(os.__file__) is Owner.PYTHON
    for folder in ("r-packages", "site-packages"):
        assert owner_of_file(str(tmp_path / folder / "a.py")) is Owner.USER
