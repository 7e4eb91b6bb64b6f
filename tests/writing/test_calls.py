"""How `write` calls the function: in batches, with `setup`, and for its sample."""

import os
import signal
import time

import numpy as np
import pytest
from PIL import Image

import shardwriter
from shardwriter import BuildError, UsageError
from shardwriter.writing.dataframe import FrameItems
from shardwriter.writing.values.observe import Observer
from tests.harness import call_apart


def test_a_batch_loses_only_its_bad_inputs(write):
    def invert(numbers):
        return [{"x": 6 // n, "of": len(numbers)} for n in numbers]

    with pytest.raises(BuildError, match="input 0 failed: ZeroDivisionError"):
        write(invert, [1, 2, 3, 6, 0], batch_size=3)
    made = write(invert, [1, 2, 3, 6, 0, 1, 2], batch_size=3, skip_bad=1)
    assert (made.column("x"), made.column("of")) == ([6, 3, 2, 1, 6, 3], [3, 3, 3, 2, 2, 1])


@pytest.mark.parametrize(
    "setting", [{"batch_size": 0}, {"batch_size": 2.0}, {"setup": "a model"}, {"setup": lambda: 1 / 0}]
)
def test_a_wrong_setting_is_no_bad_input(write, setting):
    with pytest.raises(UsageError, match=f"{next(iter(setting))}="):
        write(lambda n, model: {"n": n}, range(3), skip_bad=5, **setting)


def test_text_that_names_a_file_stays_text(written, tmp_path):
    Image.new("L", (2, 2)).save(path := tmp_path / "a.png")
    made = written([{"meant": path, "about": {"names": [str(path)]}, "name": os.fsencode(path)}])
    assert (made.rows[0]["meant"].shape, list(made.rows[0]["about"]["names"])) == ((2, 2, 1), [str(path)])
    assert made.rows[0]["name"] == str(path)


def test_a_frame_by_column_gives_the_records_of_its_rows(write, monkeypatch):
    import pandas as pd

    monkeypatch.setattr("shardwriter.writing.dataframe.ROWS_AT_ONCE", 2)
    columns = {
        "n": np.int8([1, -2, 3]),
        "x": np.float32([0.1, np.nan, 3]),
        "ok": [True, False, True],
        "é": ["", "1", "ü"],
    }
    for more in (
        {},
        {"gap": pd.Series(["a", "b", None], dtype=object)},
        {"large": np.uint64([1, 2, 2**63])},
        {7: [[1], [], [2]]},
        {"masked": pd.array([1, 2, 3], "Int32"), "kind": pd.Categorical(["a", "b", "a"])},
    ):
        frame = pd.DataFrame(columns | more).set_axis([5, 5, 0])
        assert write(lambda row: row, frame).records == write(dict, frame.to_dict("records")).records
    assert (
        len(
            FrameItems(pd.DataFrame(columns)).records(
                range(3), Observer().kind_of(pd.DataFrame(columns).to_dict("records")[0])
            )
        )
        == 3
    )
    with pytest.raises(UsageError, match="two columns named 'a'"):
        write(dict, pd.DataFrame([[1, 2]], columns=["a", "a"]))


def _build_in_batches_and_singly(folder):
    def load():
        with (folder / "loads").open("a") as log:
            log.write(f"{os.getpid()}\n")
        return 10

    def build(name, fn, **settings):
        result = shardwriter.write(fn, range(50), name="own", data_dir=folder / name, quiet=True, **settings)
        return next(result.path.glob("*.tfrecord-*")).read_bytes(), result.encoded_inputs

    def one(n, factor=10):
        return {"n": n * factor} if n % 7 else None

    return build("a", lambda some, factor: [one(n, factor) for n in some], batch_size=8, setup=load), build("b", one)


def test_batches_and_setup_give_the_bytes_of_single_calls(tmp_path):
    (batched, inputs), (single, _) = call_apart(_build_in_batches_and_singly, tmp_path)
    loads = (tmp_path / "loads").read_text().split()
    assert batched == single and inputs == 50 and len(loads) == len(set(loads))


def _build_past_faults(folder):
    def example(n, loaded):
        if n == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(100 * (n == 4))
        return {"n": n}

    settings = {"name": "own", "data_dir": folder, "skip_bad": 2, "task_timeout": 1, "quiet": True}
    return shardwriter.write(example, range(8), setup=lambda: time.sleep(1.3), **settings).path


def test_the_sample_skips_a_crash_and_a_hang_but_setup_may_take_its_time(tmp_path):
    kept = shardwriter.open(call_apart(_build_past_faults, tmp_path))
    assert sorted(each["n"] for each in kept) == [1, 2, 3, 5, 6, 7]


def _build_past_the_budget(folder):
    def example(n):
        held = []
        while len(held) < 40:
            held.append(b"x" * (25 << 20))
            time.sleep(0.05)

    shardwriter.write(example, range(8), name="own", data_dir=folder, memory="400M", quiet=True)


def test_the_sample_keeps_to_the_budget(tmp_path):
    with pytest.raises(BuildError, match="input 0 does not fit in the budget"):
        call_apart(_build_past_the_budget, tmp_path)
