import functools
import threading
import types
import zipfile

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.pvalue import AsSingleton, TaggedOutput
from apache_beam.transforms.window import GlobalWindows, IntervalWindow, TimestampedValue
from apache_beam.utils.windowed_value import WindowedValue

from shardwriter.errors import BuildError
from tests.beam.serial import SerialStages, new_graph, ours


def test_life_cycle_comes_in_beams_order(stages):
    calls = []

    class Noting(beam.DoFn):
        def setup(self):
            calls.append("setup")

        def start_bundle(self):
            calls.append("start")

        def process(self, element):
            calls.append(element)

        def finish_bundle(self):
            calls.append("finish")

        def teardown(self):
            calls.append("teardown")

    ours(lambda p: p | beam.Create([1, 2]) | beam.ParDo(Noting()), stages)
    assert calls == ["setup", "start", 1, "finish", "start", 2, "finish", "teardown"]


def test_runner_parameters_and_arguments_are_placed_as_beam_places_them(same_as_beam):
    class Asking(beam.DoFn):
        def process(self, pair, first, key=beam.DoFn.KeyParam, second=0, window=beam.DoFn.WindowParam, third=0):
            yield pair, first, key, second, str(window), third

    class ElementLast(beam.DoFn):
        def process(self, first, element=beam.DoFn.ElementParam):
            yield first, element

    def build(p):
        side = AsSingleton(p | "Side" >> beam.Create(["side"]))
        return p | beam.Create({"k": 1}) | beam.ParDo(Asking(), side, 2, third=3) | beam.ParDo(ElementLast(), "x")

    assert same_as_beam(build) == [("x", (("k", 1), "side", "k", 2, "GlobalWindow", 3))]


def test_tags_timestamps_and_none_come_out_as_in_beam(same_as_beam):
    def emit(number):
        return [TimestampedValue(number, 5), None, TaggedOutput("undeclared", -number)] if number else None

    assert same_as_beam(lambda p: p | beam.Create([0, 1]) | beam.FlatMap(emit)) == [1, None]


def test_exception_handling_sends_failures_to_their_own_output(same_as_beam):
    def build(p):
        good, bad = p | beam.Create([0, 1, 2]) | beam.Map(lambda x: 2 // x).with_exception_handling()
        return (good, bad | beam.Map(lambda failure: f"bad {failure[0]}")) | beam.Flatten()

    assert "bad 0" in same_as_beam(build)


def test_an_empty_singleton_gives_its_default(same_as_beam):
    def build(p):
        empty = AsSingleton(p | "Empty" >> beam.Create([]), default_value="none")
        return p | beam.Create([1]) | beam.Map(lambda _, side: side, empty)

    assert same_as_beam(build) == ["none"]


def test_a_singleton_of_two_elements_is_an_error(stages):
    def build(p):
        return p | beam.Create([1]) | beam.Map(max, AsSingleton(p | "Two" >> beam.Create([1, 2])))

    with pytest.raises(BuildError, match=r"'train/Two' failed as a side input.*more than one element"):
        ours(build, stages)


def test_one_dofn_in_two_steps_keeps_two_bundles(same_as_beam):
    class Doubling(beam.DoFn):
        def start_bundle(self):
            self.held = []

        def process(self, number):
            self.held.append(2 * number)

        def finish_bundle(self):
            return [GlobalWindows.windowed_value(number) for number in self.held]

    dofn = Doubling()
    same_as_beam(lambda p: p | beam.Create(range(40)) | "A" >> beam.ParDo(dofn) | "B" >> beam.ParDo(dofn))


def test_a_step_may_change_values_that_have_a_part_in_common(same_as_beam):
    common = {"seen": 0}

    def visit(value):
        value["common"]["seen"] += 1
        return value["common"]["seen"]

    assert same_as_beam(lambda p: p | beam.Create([{"common": common}] * 3) | beam.Map(visit)) == [1, 1, 1]


def test_settings_changed_after_a_step_was_made_do_not_reach_it(same_as_beam):
    def build(p):
        settings, start, branches = {"names": []}, p | beam.Create([0]), []
        for name in "ab":
            settings["names"].append(name)
            branches.append(start | name >> beam.Map(lambda _, given: "".join(given["names"]), settings))
        return branches | beam.Flatten()

    assert same_as_beam(build) == ["a", "ab"]


class Scale:
    """Only a copy made by pickling has a factor of 100."""

    factor = 1

    def __getstate__(self):
        return {"loaded": False}

    def __setstate__(self, state):
        self.factor = 100

    def __call__(self, number):
        return number * self.factor

    def times(self, number):
        return self(number)


class ScaleFn(Scale, beam.DoFn):
    def process(self, number):
        yield self(number)


class ScaledSum(Scale, beam.CombineFn):
    def create_accumulator(self):
        return 0

    def add_input(self, total, number):
        return total + number

    def merge_accumulators(self, totals):
        return sum(totals)

    def extract_output(self, total):
        return self(total)


def test_every_kind_of_function_and_argument_is_a_pickled_copy(same_as_beam):
    scale = Scale()
    forms = {
        "dofn": beam.ParDo(ScaleFn()),
        "guarded": beam.ParDo(ScaleFn()).with_exception_handling(),
        "callable": beam.Map(scale),
        "method": beam.Map(scale.times),
        "closure": beam.Map(lambda n: scale(n)),
        "default": beam.Map(lambda n, given=scale: given(n)),
        "partial": beam.Map(functools.partial(Scale.times, scale)),
        "argument": beam.Map(lambda n, given: given(n), scale),
        "combiner": beam.CombineGlobally(ScaledSum()),
    }

    def build(p):
        start = p | beam.Create([2])
        ends = {name: start | name >> form for name, form in forms.items()}
        return (ends | {"guarded": ends["guarded"][None]}).values() | beam.Flatten()

    assert same_as_beam(build) == [200] * len(forms)


def test_two_steps_share_no_state(same_as_beam):
    class Unseen(beam.DoFn):
        def __init__(self):
            self.seen = set()

        def process(self, number):
            if number not in self.seen:
                self.seen.add(number)
                yield number

    dofn, seen = Unseen(), set()

    def unseen(number):
        return number not in seen and not seen.add(number)

    def build(p):
        numbers = p | beam.Create([1, 2]) | "A" >> beam.ParDo(dofn) | "B" >> beam.ParDo(dofn)
        return numbers | "C" >> beam.Filter(unseen) | "D" >> beam.Filter(unseen)

    assert same_as_beam(build) == [1, 2]


def test_an_object_or_a_long_list_changed_after_a_step_was_made_does_not_reach_it(same_as_beam):
    def build(p):
        settings, rows, start, branches = types.SimpleNamespace(), [], p | beam.Create([0]), []
        for settings.name in "ab":
            rows += range(20_000)
            branches.append(start | settings.name >> beam.Map(lambda _, s, r: (s.name, len(r)), settings, rows))
        return branches | beam.Flatten()

    assert same_as_beam(build) == [("a", 20_000), ("b", 40_000)]


def test_large_data_and_open_files_are_shared_not_copied(stages, tmp_path):
    table, array = dict.fromkeys(range(20_000)), np.zeros(1 << 20)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:

        def identify(number):
            return identify(0) if number else (id(table), id(array), id(archive))

        assert ours(lambda p: p | beam.Create([1]) | beam.Map(identify), stages) == [identify(0)]


def test_flat_map_flattens_text_bytes_and_dicts(same_as_beam):
    found = same_as_beam(lambda p: p | beam.Create(["ab", b"c", {"d": 1}]) | beam.FlatMap(lambda value: value))
    assert found == ["a", "b", 99, "d"]


def test_log_elements_logs_what_beam_logs(same_as_beam, capsys):
    assert same_as_beam(lambda p: p | beam.Create([7]) | beam.LogElements(prefix="n=", with_window=True)) == [7]
    beams, mine = capsys.readouterr().out.splitlines()
    assert mine == beams


def test_functions_and_values_need_not_be_picklable(stages):
    lock = threading.Lock()
    assert ours(lambda p: p | beam.Create([lock]) | beam.Map(lambda a, b: a is b is lock, lock), stages) == [True]


def parse(text):
    return int(text)


def test_an_error_names_the_step_and_the_element_and_shows_the_users_code(stages):
    with pytest.raises(BuildError) as raised:
        ours(lambda p: p | beam.Create(["1", "x" * 5000]) | "Parse" >> beam.Map(parse), stages)
    assert str(raised.value).startswith("Beam step 'train/Parse' failed on 'xxx")
    assert len(str(raised.value)) < 600
    assert "return int(text)" in raised.value.details
    assert isinstance(raised.value.__cause__, ValueError)


def test_a_skipped_element_costs_only_itself(tmp_path):
    stages = SerialStages(tmp_path, skips=1)
    assert ours(lambda p: p | beam.Create(["1 x 3"]) | beam.FlatMap(str.split) | beam.Map(parse), stages) == [1, 3]
    assert "'x'" in str(stages.skipped[0])


class Returning(beam.DoFn):
    def process(self, _, result):
        return result


@pytest.mark.parametrize(
    ("result", "message"),
    [("text", "not a str"), ({"a": 1}, "not a dict"), ([WindowedValue(1, 0, [IntervalWindow(0, 9)])], "a window")],
)
def test_an_output_that_would_be_misread_is_an_error(result, message, stages):
    with pytest.raises(BuildError, match=message):
        ours(lambda p: p | beam.Create([1]) | beam.ParDo(Returning(), result), stages)


def test_a_last_step_must_give_pairs(stages):
    with pytest.raises(BuildError, match=r"'train/Numbers' gave 7, not a \(key, example\) pair"):
        stages.examples(new_graph().source("train", beam.ptransform_fn(lambda p: p | "Numbers" >> beam.Create([7]))()))
