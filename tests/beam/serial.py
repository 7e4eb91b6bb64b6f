"""Runs a graph in this process, on the real sort: once by our planner, and once by Beam's own local runner."""

import collections
import pickle
import tempfile
import types
from pathlib import Path

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from shardwriter.beam.graph import BeamGraph
from shardwriter.sort.buckets import BucketWriter
from shardwriter.sort.orders import HashOrder, NumberOrder
from shardwriter.sort.spill import cut_spill


class SerialStages:
    def __init__(self, folder, *, capped=False, buffer_bytes=1 << 20, skips=0):
        self.capped = capped
        self.spills = {}
        self.shared = set()
        self.counters = collections.Counter()
        self.skipped = []
        self._folder, self._buffer_bytes, self._skips = folder, buffer_bytes, skips

    def skip(self, error):
        if len(self.skipped) >= self._skips:
            raise error
        self.skipped.append(error)

    def run(self, tasks):
        try:
            for number in range(len(tasks)):
                tasks.describe(number), tasks.identity(number)
                yield from ((number, pair) for pair in tasks.pairs(number, self.skip))
                self.counters.update(tasks.take_counters())
        finally:
            tasks.close()

    def spill(self, name, tasks, *, grouped, shared=False):
        if name not in self.spills:
            folder = Path(tempfile.mkdtemp(dir=self._folder))
            order = HashOrder(b"") if grouped else NumberOrder()
            writer = BucketWriter(folder, order, self._buffer_bytes)
            for position, (number, (key, record)) in enumerate(self.run(tasks)):
                writer.add([key if grouped else position], [record], [number])
            self.spills[name] = cut_spill(folder, order, writer.finish())
            self.shared |= {name} if shared else set()
        return self.spills[name]

    def examples(self, source):
        return [pair for _, pair in self.run(source.plan(self))]


def new_graph(metadata=None, on_result=lambda pipeline_result: None):
    """A graph needs only these two parts of its builder."""
    info = types.SimpleNamespace(metadata=metadata)
    return BeamGraph(types.SimpleNamespace(info=info, _process_pipeline_result=on_result))


def source_of(build):
    """`build` takes a pipeline and returns a collection of any elements. Each becomes an example."""
    return new_graph().source("train", beam.ptransform_fn(lambda start: build(start) | "Key" >> beam.WithKeys(0))())


def ours(build, stages):
    return [element for _, element in stages.examples(source_of(build))]


def beams(build, folder):
    path = Path(tempfile.mkdtemp(dir=folder)) / "elements"
    path.touch()

    def keep(element):
        with path.open("ab") as file:
            pickle.dump(element, file)

    options = PipelineOptions([], pipeline_type_check=False)
    with beam.Pipeline(FnApiRunner(), options) as pipeline:
        build(pipeline) | "Keep" >> beam.Map(keep)
    elements = []
    with path.open("rb") as file:
        while file.peek(1):
            elements.append(pickle.load(file))
    return elements


def unordered(elements):
    """By repr, so that 1, 1.0 and True differ."""
    return sorted(map(repr, elements))
