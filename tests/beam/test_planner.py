import gzip
import io
import itertools
import random
import tarfile
import threading

import apache_beam as beam
import pytest
from apache_beam.transforms.window import GlobalWindows

from shardwriter.errors import BuildError
from tests.beam.serial import SerialStages, ours, source_of


def slow(element):
    return element


def count(element, name):
    beam.metrics.Metrics.counter("test", name).inc()
    return element


def test_a_few_inputs_that_fan_out_become_many_tasks_whatever_the_buffers(tmp_path):
    source = source_of(lambda p: p | beam.Create([100] * 3) | beam.FlatMap(range) | beam.Map(slow))
    for buffer_bytes in (2000, 1 << 20):
        stages = SerialStages(tmp_path, buffer_bytes=buffer_bytes)
        assert list(stages.run(source.plan(stages))) == [(at, (0, at % 100)) for at in range(300)]


@pytest.mark.parametrize(
    "build",
    [
        lambda p: p | beam.Create([100] * 3) | beam.FlatMap(range),
        lambda p: p | beam.Create([100] * 3) | beam.Map(slow) | beam.Reshuffle() | beam.Map(str),
        lambda p: p | beam.Create([100] * 50) | beam.FlatMap(range) | beam.Map(slow),
    ],
)
def test_no_spill_where_it_would_not_spread_the_work(build, stages):
    assert ours(build, stages)
    assert not stages.spills


@pytest.mark.parametrize(("files", "tasks"), [(1, 1200), (6, 6)])
def test_a_compressed_file_is_spread_only_if_it_holds_much_of_the_input(files, tasks, tmp_path, stages):
    text = b"".join(random.Random(line).randbytes(1000).hex().encode() + b"\n" for line in range(1200))
    for number in range(files):
        (tmp_path / f"{number}.gz").write_bytes(gzip.compress(text, 1))
    source = source_of(lambda p: p | beam.io.ReadFromText(f"{tmp_path}/*.gz") | beam.Map(slow))
    assert len(source.plan(stages)) == tasks


def test_a_cap_leaves_out_what_only_spreads_the_work(tmp_path):
    def build(p):
        endless = p | beam.Create([0]) | beam.FlatMap(itertools.count) | beam.Map(slow) | beam.Reshuffle()
        return (endless, endless | beam.Map(str)) | beam.Flatten()

    stages = SerialStages(tmp_path, capped=True)
    first = itertools.islice(stages.run(source_of(build).plan(stages)), 3)
    assert [element for _, (_, element) in first] == [0, 1, 2]


def test_open_archive_members_pass_between_steps(tmp_path, stages):
    with tarfile.open(tmp_path / "archive.tar.gz", "w:gz") as archive:
        for name in "abc":
            member = tarfile.TarInfo(name)
            member.size = 1
            archive.addfile(member, io.BytesIO(name.encode()))

    def members(path):
        with tarfile.open(path, "r|gz") as archive:
            yield from map(archive.extractfile, archive)

    def build(p):
        return (
            p | beam.Create([tmp_path / "archive.tar.gz"]) | beam.FlatMap(members) | beam.Map(lambda file: file.read())
        )

    assert ours(build, stages) == [b"a", b"b", b"c"]


def test_a_task_run_again_for_an_unpicklable_element_repeats_no_element_and_no_count(tmp_path):
    def emit(kind):
        for number in range(6):
            yield count(threading.Lock() if (kind, number) == ("mixed", 3) else number, "emitted")

    def build(p):
        elements = p | beam.Create(["mixed", "plain"]) | beam.FlatMap(emit) | beam.Filter(bool)
        return elements | beam.Map(lambda x: count(x if isinstance(x, int) else "lock", "seen"))

    stages = SerialStages(tmp_path)
    assert ours(build, stages) == [1, 2, "lock", 4, 5, 1, 2, 3, 4, 5]
    assert stages.counters == {"test:emitted": 12, "test:seen": 10}


RUNS = itertools.count()  # A step would get a copy of a local one.


def test_a_task_that_gives_other_elements_when_run_again_is_an_error(stages):
    with pytest.raises(BuildError, match="other elements when run again"):
        ours(lambda p: p | beam.Create([0]) | beam.FlatMap(lambda _: [next(RUNS), lambda: 0]) | beam.Map(slow), stages)


def test_a_bundle_left_for_an_unpicklable_element_does_not_leak_into_the_next(stages):
    class Trailing(beam.DoFn):
        def setup(self):
            self.held = []

        def process(self, number):
            self.held.append(number)
            yield lambda: 0

        def finish_bundle(self):
            held, self.held = self.held, []
            return map(GlobalWindows.windowed_value, held)

    def build(p):
        return p | beam.Create([1, 2]) | beam.ParDo(Trailing()) | beam.Filter(lambda x: isinstance(x, int))

    assert ours(build, stages) == [1, 2]


def test_a_collection_with_two_uses_is_computed_once(stages):
    def build(p):
        drawn = p | beam.Create(range(50)) | beam.Map(count, "drawn")
        return (drawn | beam.Partition(lambda *_: random.randrange(3), 3)) | beam.Flatten()

    assert sorted(ours(build, stages)) == list(range(50))
    assert stages.counters == {"test:drawn": 50}


def test_a_tasks_identity_follows_its_side_inputs(tmp_path):
    def identity(side):
        def build(p):
            return p | beam.Create([1]) | beam.Map(max, beam.pvalue.AsSingleton(p | "Side" >> beam.Create([side])))

        return source_of(build).plan(SerialStages(tmp_path)).identity(0)

    assert identity(2) != identity(3)
