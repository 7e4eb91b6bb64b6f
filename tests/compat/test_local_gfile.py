"""Our `tf.io.gfile` for local files, against TensorFlow's."""

import os

import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from shardwriter.compat.local_gfile import gfile
from tests.harness import Toy

CALLS = st.one_of(
    st.tuples(st.just("read"), st.integers(-2, 12)),
    st.tuples(st.just("seek"), st.integers(-5, 25), st.integers(0, 3)),
    st.sampled_from(["read", "readline", "readlines", "tell", "size", "__next__", "close", "seekable"]).map(
        lambda n: (n,)
    ),
    st.just(("write", "a")),
)
CONTENT = st.lists(st.sampled_from([b"a", b"bc", b"\n", b"\r", b"\r\n", "é".encode(), b"\xff", b"\0"]), max_size=12)


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except Exception as error:
        return type(error)


@given(CONTENT, st.sampled_from(["r", "rb"]), st.lists(CALLS, max_size=8))
def test_a_file_behaves_as_tensorflows(tmp_path_factory, content, mode, calls):
    (path := tmp_path_factory.getbasetemp() / "gfile").write_bytes(b"".join(content))
    ours, theirs = gfile.GFile(path, mode), tf.io.gfile.GFile(path, mode)
    assert type(ours) is not type(theirs)
    for name, *arguments in calls:
        expected = outcome(getattr(theirs, name), *arguments)
        assert outcome(getattr(ours, name), *arguments) == expected
        if isinstance(expected, type):  # Where a file stands after an error is not defined.
            break


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    root = tmp_path_factory.mktemp("tree")
    for name in ("b/1.txt", "b/0.txt", "b/.hidden.txt", "b/é.txt", "a/x/2.txt", "a/[1].txt", "top.txt", "b/z.TXT"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    (root / "link").symlink_to(root / "b")
    (root / "b/dangling.txt").symlink_to(root / "gone")
    return root


PATTERNS = [
    "*",
    "*/*",
    "b/*.txt",
    "*/*/*.txt",
    "*/x",
    "*/dangling.txt",
    "b/?.txt",
    "a/[1].txt",
    "b/",
    "b//*",
    "**/*.txt",
]
PLACES = ["", "b", "b/", "top.txt", "link", "gone", "gone/*", "top.txt/*", "b/dangling.txt", "a/../b"]


@pytest.mark.parametrize("name", PATTERNS + PLACES)
def test_listings_and_errors_are_tensorflows(tree, name):
    path = os.path.join(tree, name)
    for function in ("exists", "isdir", "listdir"):
        assert outcome(getattr(gfile, function), path) == outcome(getattr(tf.io.gfile, function), path)
    assert list(gfile.walk(path)) == list(tf.io.gfile.walk(path))
    # TensorFlow reads several folders at once, so it has an order only within each.
    assert sorted(gfile.glob(path), key=os.path.dirname) == sorted(tf.io.gfile.glob(path), key=os.path.dirname)
    assert outcome(lambda: gfile.GFile(path).read()) == outcome(lambda: tf.io.gfile.GFile(path).read())


def test_a_builder_that_only_reads_files_never_imports_tensorflow(tmp_path):
    toy = Toy(tmp_path).define(
        """
        for path in tf.io.gfile.glob(str(HERE / "*.py")):
            yield path, {"n": len(tf.io.gfile.GFile(path).readlines()), "sound": [1, 2]}
        assert "tensorflow" not in sys.modules
        assert tf.io.gfile.stat(path).length and tf.io.gfile.GFile.__module__.startswith("tensorflow.")
        """,
        top="import sys\nfrom tensorflow_datasets.core.utils.lazy_imports_utils import tensorflow as tf",
        features='{"n": np.int64, "sound": tfds.features.Audio()}',
    )
    assert "1 examples" in toy.run().err
