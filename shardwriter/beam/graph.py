"""A builder's Beam graph, as one source for each split."""

import collections
import functools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam

from shardwriter.beam import steps
from shardwriter.beam.dofns import step_fault
from shardwriter.beam.flows import FlowTasks
from shardwriter.beam.metrics import FinishedPipeline
from shardwriter.beam.planner import Planner
from shardwriter.beam.recorder import RecordingPipeline, collection_of
from shardwriter.compat import tfds_builders
from shardwriter.engine.source import Pair, Skip, Source, StageRunner, Tasks, shorten
from shardwriter.errors import BuildError, ShardwriterError


class BeamGraph:
    """The steps that a build's Beam code has described.

    `resolve` is for the `RecordingPipeline`, and `for_reuse` for the `Planner`.
    """

    def __init__(
        self, builder: Any, resolve: Callable[[Any], Any] = lambda value: value, for_reuse: bool = False
    ) -> None:
        self._for_reuse = for_reuse
        self._builder = builder
        self._pipeline = RecordingPipeline(tfds_builders.has_beam_metadata(builder), resolve)
        self._awaits_description = False
        self._unused_steps: list[steps.Step] = []

    @property
    def pipeline(self) -> Any:
        """Make the pipeline for a `_split_generators` that takes one. Call `described` when that has returned."""
        self._awaits_description = True
        return self._pipeline

    def described(self, values: Iterable[Any]) -> None:
        """Takes the value of every split, wanted or not, before any deferred `_generate_examples` call is made.

        The steps made so far are common to all splits. Without the values, the last step of a split that is left out
        would pass for one that must run for its side effects. Only PCollections matter, and nothing else is touched.
        """
        self._awaits_description = False
        made = self._pipeline.take_steps()
        outputs = [collection_of(value).step for value in values if issubclass(type(value), beam.PCollection)]
        uses = collections.Counter([*outputs, *(source.step for step in made for source in step.inputs)])
        for number, step in enumerate(made):
            step.common_number, step.common_uses = number, uses[step]
        self._unused_steps += [step for step in made if not uses[step]]

    def legacy(self, generate: Callable[..., Any], kwargs: dict[str, Any]) -> Any:
        """The transform for one SplitGenerator of a BeamBasedBuilder."""
        return beam.ptransform_fn(generate)(**kwargs)

    def source(self, split: str, value: Any) -> Source:
        if self._awaits_description:
            self.described([value])
        if isinstance(value, beam.PTransform):
            try:
                value = self._pipeline.apply(value, self._pipeline, str(split))
            except ShardwriterError:
                raise
            except Exception as error:
                raise step_fault(split, "as it was applied", error) from error
        if not isinstance(value, beam.PCollection):
            raise BuildError(f"The Beam transform gives {shorten(value)}, not one collection of (key, example) pairs.")
        output, made = collection_of(value), self._pipeline.take_steps()
        used = {output.step, *(source.step for step in made for source in step.inputs)}
        self._unused_steps = [step for step in self._unused_steps if step not in used]
        unused_steps = [step for step in made if step not in used]
        return _Split(str(split), output, unused_steps, self._builder.info.metadata, self._for_reuse)

    def finish(self, stages: StageRunner, counters: dict[str, int]) -> None:
        """Run the common steps that lead to no split, and give the builder its pipeline's result."""
        ends, self._unused_steps = self._unused_steps, []
        _run_unused_steps(Planner("all", ends, stages, self._for_reuse), ends, self._builder.info.metadata, stages)
        tfds_builders.give_pipeline_result(self._builder, FinishedPipeline(counters))


class _Split(Source):
    def __init__(
        self, name: str, output: steps.Collection, unused_steps: list[steps.Step], metadata: Any, for_reuse: bool
    ) -> None:
        self._for_reuse = for_reuse
        self._name = name
        self._output = output
        self._unused_steps = unused_steps
        self._metadata = metadata

    def plan(self, stages: StageRunner) -> Tasks:
        planner = Planner(self._name, [self._output.step, *self._unused_steps], stages, self._for_reuse)
        _run_unused_steps(planner, self._unused_steps, self._metadata, stages)
        return FlowTasks(planner.flow(self._output), functools.partial(_examples, self._output.step.label))


def _run_unused_steps(planner: Planner, ends: Sequence[steps.Step], metadata: Any, stages: StageRunner) -> None:
    """Run steps that no split takes output from. They would read the whole input, so a capped build leaves them out."""
    for step in ends:
        if isinstance(step, steps.SetMetadata):
            for key in [key for key in metadata if str(key) == step.key_text]:
                if stages.capped:
                    del metadata[key]
                else:
                    metadata[key] = json.loads(planner.elements(step.inputs[0])[0][0])
        elif not stages.capped:
            planner.run_for_effect(step)


def _examples(label: str, elements: Iterator[Any], number: int, skip: Skip) -> Iterator[Pair]:
    for element in elements:
        try:
            pair = element[0], element[1]
        except (TypeError, LookupError):
            skip(BuildError(f"Beam step '{label}' gave {shorten(element)}, not a (key, example) pair."))
        else:
            yield pair
