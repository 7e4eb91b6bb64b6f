import gc
import logging
import subprocess
import sys
import types
import weakref

import apache_beam as beam
import pytest
import tensorflow_datasets as tfds
from apache_beam.metrics import Metrics, MetricsFilter
from apache_beam.transforms import periodicsequence, trigger, userstate, window

from shardwriter.beam.pickling import live_functions
from shardwriter.compat import beam_sdk
from shardwriter.errors import BuildError
from tests.beam.serial import SerialStages, new_graph, source_of


def counted(number):
    Metrics.counter("test", "read").inc()
    Metrics.distribution("test", "size").update(number)
    return number, number


def test_a_common_collection_is_computed_once_even_for_splits_described_later(tmp_path):
    def build(splits, stages):
        graph = new_graph()
        common = graph.pipeline | beam.Create(range(6)) | beam.Map(counted)
        graph.described([])
        for split, rest in splits.items():
            value = common | split >> beam.Filter(lambda pair, rest: pair[0] % 2 == rest, rest)
            assert [key for key, _ in stages.examples(graph.source(split, value))] == [rest, rest + 2, rest + 4]
        graph.finish(stages, {})

    stages = SerialStages(tmp_path)
    build({"even": 0, "odd": 1}, stages)
    build({"odd": 1}, stages)  # As a fresh worker or a resumed run would.
    assert stages.counters["test:read"] == 6
    assert len(stages.spills) == len(stages.shared) == 1


def test_finish_runs_side_effects_but_not_the_splits_left_out(tmp_path, stages):
    graph = new_graph()
    splits = {name: graph.pipeline | name >> (beam.Create([1, 2]) | beam.Map(counted)) for name in ("train", "test")}
    splits["train"] | beam.Keys() | beam.io.WriteToText(f"{tmp_path}/keys", shard_name_template="")
    graph.described(splits.values())
    assert stages.examples(graph.source("train", splits["train"])) == [(1, 1), (2, 2)]
    graph.finish(stages, {})
    assert (tmp_path / "keys").read_text() == "1\n2\n"
    assert stages.counters["test:read"] == 2


@pytest.mark.parametrize(("capped", "expected"), [(False, {"plain": 1, "total": [6]}), (True, {"plain": 1})])
def test_metadata_collections_become_values(capped, expected, tmp_path):
    metadata = tfds.core.BeamMetadataDict(plain=1)

    def generate(pipeline):
        numbers = pipeline | beam.Create([1, 2, 3])
        metadata["total"] = numbers | beam.CombineGlobally(sum) | beam.Map(lambda total: (total,))
        return numbers | beam.Map(counted)

    graph = new_graph(metadata)
    assert len(SerialStages(tmp_path, capped=capped).examples(graph.source("train", graph.legacy(generate, {})))) == 3
    metadata.save_metadata(tmp_path)
    assert metadata == expected


def test_the_builder_gets_the_metrics_as_its_pipelines_result(stages):
    results = []
    graph = new_graph(on_result=lambda pipeline_result: results.append(pipeline_result))
    stages.examples(graph.source("train", beam.Create([2, 4, 9]) | beam.Map(counted)))
    graph.finish(stages, stages.counters)
    found = results[0].metrics().query(MetricsFilter().with_namespace("test"))
    assert [(counter.key.metric.name, counter.result) for counter in found["counters"]] == [("read", 3)]
    assert [(sizes.result.count, sizes.result.mean) for sizes in found["distributions"]] == [(3, 5)]
    assert not results[0].metrics().query(MetricsFilter().with_name("other"))["counters"]


def test_a_finished_splits_data_is_freed_without_a_garbage_collection(stages):
    class Annotations:
        nbytes = 1 << 30

    def generate():
        annotations = Annotations()
        return weakref.ref(annotations), beam.Create([1]) | beam.Map(lambda x: (x, id(annotations)))

    graph = new_graph()
    gc.disable()
    try:
        with live_functions():
            alive, transform = generate()
        assert stages.examples(graph.source("train", transform)) == [(1, id(alive()))]
        del transform
        assert alive() is None
    finally:
        gc.enable()


def test_live_functions_takes_effect_when_beam_is_first_imported_inside_it():
    script = """
import sys
from shardwriter.beam.pickling import live_functions
class Unpicklable:
    def __reduce__(self): raise SystemExit("copied")
finders = list(sys.meta_path)
with live_functions():
    assert "apache_beam" not in sys.modules
assert sys.meta_path == finders
with live_functions():
    import apache_beam as beam
    beam.Map(max, [Unpicklable()] * 20_000)
print("live")
beam.Map(max, [Unpicklable()] * 20_000)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=100)
    assert (result.stdout, result.stderr.splitlines()[-1]) == ("live\n", "copied")


def test_beam_still_calls_the_names_that_are_patched():
    class Untyped:
        as_dict = None  # Beam's inference of a type would call it.

    rows = [[number] for number in range(20_000)]
    with live_functions():
        assert beam.Map(max, rows).args[0][0] is rows[0]
        beam.Create([Untyped()])
    assert beam.Map(max, rows).args[0][0] is not rows[0]
    with pytest.raises(TypeError):
        beam.Create([Untyped()])


def test_without_the_patched_name_beam_makes_its_own_copies(monkeypatch, stages):
    monkeypatch.setattr(beam_sdk, "pickler", types.SimpleNamespace())
    with pytest.warns(UserWarning, match="no roundtrip"), live_functions():
        source = new_graph().source("train", beam.Create([1]) | beam.Map(lambda key, value: (key, value), [2]))
    assert stages.examples(source) == [(1, [2])]


def test_logging_is_left_as_it_was(monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    new_graph()
    assert logging.root.handlers == []


class Remembering(beam.DoFn):
    SEEN = userstate.BagStateSpec("seen", beam.coders.VarIntCoder())

    def process(self, pair, seen=beam.DoFn.StateParam(SEEN)):  # noqa: B008
        yield pair


class Native(beam.PTransform):
    def expand(self, pairs):
        return beam.PCollection(pairs.pipeline)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: beam.WindowInto(window.FixedWindows(5)), "uses windows"),
        (lambda: beam.WindowInto(window.GlobalWindows(), trigger.AfterCount(1), 1), "uses windows or triggers"),
        (lambda: periodicsequence.PeriodicSequence(), "is a streaming source"),
        (lambda: beam.io.ReadFromPubSub("projects/stand-in/topics/stand-in"), "needs a cloud service"),
        (lambda: beam.ExternalTransform("urn:stand-in", None, object()), "is a cross-language transform"),
        (lambda: beam.ParDo(Remembering()), "uses state"),
        (lambda: beam.Map(lambda x, at=beam.DoFn.TimestampParam: at), "asks for TimestampParam"),
        (Native, "is a primitive of its own kind"),
    ],
)
def test_what_we_cannot_run_is_refused_by_its_label_before_any_task(make, reason):
    with pytest.raises(BuildError, match=f"Beam step 'train/Odd' {reason}"):
        source_of(lambda p: p | beam.Create([(1, 1)]) | "Odd" >> make())


def test_a_transform_must_give_one_collection():
    with pytest.raises(BuildError, match="not one collection"):
        new_graph().source("train", beam.Create([1]) | beam.Partition(lambda *_: 0, 2))
