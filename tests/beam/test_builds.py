"""Graphs of several stages on the real engine: workers, budgets, caps, faults and resume."""

import json

import pytest

import shardwriter
from shardwriter.errors import BuildError, ShardwriterError
from shardwriter.format.manifest import SKIPPED_NAME
from tests.beam import builders

pytestmark = pytest.mark.filterwarnings("ignore:.*is partial")
STEPS = ["shared", "side", "grouping", "last"]


@pytest.fixture
def log(tmp_path):
    return builders.Log(tmp_path)


def shards(result):
    found = {path.name: path.read_bytes() for path in result.path.glob("*.tfrecord-*")}
    assert found
    return found


def column(result, name):
    return sorted(example[name] for example in shardwriter.open(result.path, split="train"))


def skipped(result):
    return list(map(json.loads, (result.path.with_name("1.0.0.private") / SKIPPED_NAME).read_text().splitlines()))


def write_lines(folder, lines, name="a"):
    (folder / "raw" / f"{name}.txt").write_text("".join(f"{line}\n" for line in lines))


def test_a_shared_collection_is_computed_and_counted_once(prepare, log):
    result = prepare(builders.BeamStages)
    assert result.counters == {f"steps:{step}": 300 for step in STEPS}
    assert [len(log.pids(step)) for step in STEPS] == [300] * 4


def test_one_input_that_fans_out_keeps_both_workers_busy(prepare, log):
    prepare(builders.BeamFewInputs)
    pids = log.pids("slow")
    assert len(pids) == 100
    assert len(set(pids)) == 2


@pytest.mark.slow
def test_shards_are_the_same_with_any_workers_and_budget(prepare):
    settings = [{"workers": 1}, {"workers": 3}, {"workers": 8, "memory": "400M"}]
    first, *others = (shards(prepare(builders.BeamGroupOrder, str(n), **each)) for n, each in enumerate(settings))
    assert others == [first, first]


@pytest.mark.parametrize(
    "step", [pytest.param(step, marks=[pytest.mark.slow] * (step != "grouping")) for step in STEPS]
)
def test_a_build_killed_in_any_stage_goes_on_to_the_same_bytes(step, prepare, log):
    log.arm(step)
    with pytest.raises(BuildError, match="SIGKILL"):
        prepare(builders.BeamStages)
    before = {name: len(log.pids(name)) for name in STEPS}
    resumed = prepare(builders.BeamStages, skip_sample_check=True)
    again = {name: len(log.pids(name)) - before[name] for name in STEPS}
    assert 0 < again[step] < 300
    assert [again[name] for name in STEPS if before[name] == 300 and name != step] == [0] * STEPS.index(step)
    clean = prepare(builders.BeamStages, "clean")
    assert shards(resumed) == shards(clean)
    assert resumed.counters == clean.counters
    assert json.loads((resumed.path / "metadata.json").read_text()) == {"largest": 299}


def test_a_finished_split_is_not_grouped_again_though_its_groups_are_deleted(prepare, log):
    log.arm("last")
    with pytest.raises(BuildError, match="SIGKILL"):
        prepare(builders.BeamStages)
    assert prepare(builders.BeamStages).splits["train"].examples == 100
    assert 300 < len(log.pids("grouping")) < 330  # Only the sample ran again.


def test_a_finished_split_with_a_large_side_input_is_not_built_again(prepare, log):
    log.arm("test")
    with pytest.raises(BuildError, match="SIGKILL"):
        prepare(builders.BeamLargeSideInput)
    assert prepare(builders.BeamLargeSideInput, skip_sample_check=True).warnings == []
    assert len(log.pids("train")) == 3


@pytest.mark.slow
def test_a_damaged_spill_is_made_again(prepare, log, tmp_path):
    log.arm("last")
    with pytest.raises(BuildError, match="SIGKILL"):
        prepare(builders.BeamStages)
    bucket = max((tmp_path / "data").rglob("shared*output*/*.bucket"), key=lambda path: path.stat().st_size)
    bucket.write_bytes(bucket.read_bytes()[:-9])
    assert shards(prepare(builders.BeamStages)) == shards(prepare(builders.BeamStages, "clean"))


def test_a_cap_stops_the_reading_early(prepare, log, tmp_path):
    write_lines(tmp_path, range(20, 100_000))
    result = prepare(builders.BeamLines, max_examples_per_split=5)
    assert column(result, "number") == [20, 21, 22, 23, 24]
    assert result.counters == {"lines:read": 5}
    assert (len(log.pids("read")), len(log.pids("teardown"))) == (5, 1)


@pytest.mark.parametrize("cap", [None, 5])
@pytest.mark.slow
def test_workers_started_afresh_run_every_stage(cap, prepare):
    result = prepare(builders.BeamModel, workers=1, max_examples_per_split=cap)
    assert [warning for warning in result.warnings if "partial" not in warning and "tfds.load" not in warning] == []
    expected = [sum(2 * key * number for number in range(key, 20, 5)) for key in range(5)]
    assert sorted(map(int, column(result, "text"))) == expected


def test_a_fault_gives_the_step_the_element_and_the_users_traceback(prepare, tmp_path):
    write_lines(tmp_path, range(20))
    with pytest.raises(BuildError, match=r"train: Beam step '.*Invert' failed on 13: ZeroDivisionError") as caught:
        prepare(builders.BeamLines)
    assert "1 / (number - 13)" in caught.value.details
    assert "shardwriter/sources" not in caught.value.details


@pytest.mark.parametrize("cap", [None, 100])
def test_skip_bad_drops_single_elements_in_every_stage(cap, prepare, tmp_path):
    write_lines(tmp_path, [*range(10), "ten", *range(11, 20)])
    with pytest.raises(BuildError, match="more than --skip-bad 1 allows"):
        prepare(builders.BeamLines, skip_bad=1, max_examples_per_split=cap)
    result = prepare(builders.BeamLines, skip_bad=2, max_examples_per_split=cap)
    assert column(result, "number") == [number for number in range(20) if number not in (10, 13)]
    first, second = (entry["reason"] for entry in skipped(result))
    assert "Parse' failed on 'ten'" in first
    assert "Invert' failed on 13" in second


def test_a_failing_setup_is_not_skipped(prepare, log, tmp_path):
    write_lines(tmp_path, range(5))
    log.arm("setup")
    with pytest.raises(ShardwriterError, match="Parse' failed in setup: RuntimeError: no model") as caught:
        prepare(builders.BeamLines, skip_bad=100)
    assert "--skip-bad" not in str(caught.value)


def test_a_mended_file_is_the_only_one_read_again(prepare, log, tmp_path):
    for number in range(20):
        write_lines(tmp_path, ["torn" if number == 15 else 100 + number], f"{number:02d}")
    with pytest.raises(BuildError, match="torn"):
        prepare(builders.BeamLines, workers=1)
    write_lines(tmp_path, [115], "15")
    assert column(prepare(builders.BeamLines, skip_sample_check=True), "number") == list(range(100, 120))
    assert len(log.pids("read")) == 21


def test_a_pattern_that_matches_nothing_names_the_split(prepare):
    with pytest.raises(BuildError, match=r"train: .*no file that matches .*\*\.txt"):
        prepare(builders.BeamLines)


@pytest.mark.parametrize(
    ("builder", "message"),
    [
        (builders.BeamWindows, r"train: Beam step '.*Hourly' uses windows"),
        (builders.BeamOwnWriter, r"BeamOwnWriter\._download_and_prepare replaces"),
    ],
)
def test_what_cannot_run_is_refused_by_name_and_nothing_runs(builder, message, prepare, log, tmp_path):
    with pytest.raises(BuildError, match=message):
        prepare(builder)
    assert log.pids("ran") == []
    assert not list(tmp_path.rglob("1.0.0"))


def test_a_multithreaded_builders_bad_item_is_named_and_costs_only_itself(prepare):
    with pytest.raises(BuildError, match="train: PARSE_FCN on 'torn' failed: ValueError") as caught:
        prepare(builders.RobotEpisodesWithFault)
    assert "in parse_episodes" in caught.value.details
    result = prepare(builders.RobotEpisodesWithFault, skip_bad=1)
    assert column(result, "number") == [number for number in range(400) if number not in (7, 102)]
