"""A table's tasks: the same for any workers, and known by their own rows."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardwriter
from shardwriter import BuildError
from shardwriter.options import parse_options
from shardwriter.packing.factory import PackFactory
from shardwriter.packing.settings import Settings
from shardwriter.runtime.executor import Inline


def save(path, numbers):
    if path.suffix == ".parquet":
        pq.write_table(pa.table({"n": numbers, "word": [None if n % 3 else "x" for n in numbers]}), path)
    else:
        line = '{{"n": {}}}\n' if path.suffix == ".jsonl" else "{}\n"
        path.write_text("n\n" * (path.suffix == ".csv") + "".join(map(line.format, numbers)))


@pytest.fixture
def tasks_of(tmp_path_factory):
    def tasks_of(source, **settings):
        factory, options = PackFactory(source, "own", Settings.parse(settings)), parse_options({})
        factory.scratch, factory.executor = tmp_path_factory.mktemp("scratch"), lambda setup: Inline(setup.inherited)
        factory.digest_inputs(None, options, ())
        tasks = factory.prepare(options, lambda event: None)[1]["train"]
        return tasks, list(map(tasks.identity, range(len(tasks))))

    return tasks_of


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_only_a_changed_file_has_new_tasks(tasks_of, tmp_path, suffix):
    for name, numbers in {"a": [1, 2, 3], "c": [4, 5, 6], "d": [7, 8, 9]}.items():
        save(tmp_path / f"{name}.{suffix}", numbers)
    before, old = tasks_of(tmp_path)
    save(tmp_path / f"b.{suffix}", [0])
    save(tmp_path / f"c.{suffix}", [4, 5, 6])
    save(tmp_path / f"d.{suffix}", [7, 8, 12])
    after, new = tasks_of(tmp_path)
    assert [each in old for each in new] == [True, False, True, False]
    assert after.shared_identity() == before.shared_identity()
    assert (before.final_keys([1], [2]), after.final_keys([2], [2])) == ([5], [6])


def test_a_task_depends_on_how_its_cells_are_read_and_on_the_files_that_they_name(tasks_of, tmp_path):
    (tmp_path / "a.csv").write_text("n,file\n1.234,a.mp4\n")
    (tmp_path / "a.mp4").write_bytes(b"one")
    before, old = tasks_of(tmp_path / "*.csv", columns={"file": "video"}, decimal=".")
    (tmp_path / "b.csv").write_text('n,file\n"1,5",b.mp4\n')  # Now 1.234 is over a thousand, and still a float64.
    (tmp_path / "a.mp4").write_bytes(b"another")
    after, new = tasks_of(tmp_path / "*.csv", columns={"file": "video"}, decimal=",")
    assert after.shared_identity() != before.shared_identity() and new[0] != old[0]


def test_workers_keep_the_order_of_rows_and_of_faults(tmp_path):
    rows = [f'{n},"{"word " * 20}\n{n}"\n' for n in range(30_000)]
    (tmp_path / "t.csv").write_text("n,text\n" + "".join(rows))
    settings = {"name": "own", "data_dir": tmp_path / "out", "workers": 2, "shuffle": False, "quiet": True}
    built = shardwriter.open(shardwriter.pack(tmp_path / "t.csv", **settings).path)
    assert len(built) == 30_000 and [built[n]["n"] for n in range(0, 30_000, 997)] == list(range(0, 30_000, 997))
    rows[17_000], rows[19_000] = "1,2,3\n", '1,"a"b\n'
    (tmp_path / "t.csv").write_bytes(("n,text\n" + "".join(rows)).encode() + b"\xff")
    with pytest.raises(BuildError, match="line 34002: the row has 3 cells"):
        shardwriter.pack(tmp_path / "t.csv", **settings)
