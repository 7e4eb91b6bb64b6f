"""A Beam pipeline that notes each primitive applied to it as one of our steps, and is never run."""

import logging
import re
from collections.abc import Callable
from typing import Any

import apache_beam as beam
from apache_beam.io import filebasedsource
from apache_beam.options.pipeline_options import PipelineOptions, TypeOptions
from apache_beam.transforms import util

from shardwriter.beam import rewrites, steps
from shardwriter.beam.formats import format_of_read_all, format_of_source
from shardwriter.beam.pickling import live_functions
from shardwriter.beam.refusals import reason_to_refuse, refusal
from shardwriter.compat import beam_sdk
from shardwriter.errors import BuildError

_METADATA_LABEL = re.compile(r"metadata_(.*)_write", re.DOTALL)
_BUNDLE_METHODS = ("start_bundle", "finish_bundle")


class RecordingPipeline(beam.Pipeline):  # type: ignore[misc]
    """A Beam pipeline that notes the transforms applied to it, and runs none.

    `resolve` turns a stand-in for a transform or a collection into the real one.
    """

    def __init__(self, keeps_metadata: bool, resolve: Callable[[Any], Any] = lambda value: value) -> None:
        self._resolve = resolve
        placeholder = logging.NullHandler()  # Beam sets logging up unless the root logger has a handler.
        logging.root.addHandler(placeholder)
        try:
            options = PipelineOptions([])
            options.view_as(TypeOptions).pipeline_type_check = False  # As in TFDS.
            super().__init__(_Recorder(self, keeps_metadata), options)
        finally:
            logging.root.removeHandler(placeholder)
        beam_sdk.remove_staging_folder(self)
        beam_sdk.RUNNING_GRAPHS.require()

    def apply(self, transform: Any, pvalueish: Any = None, label: str | None = None) -> Any:
        with live_functions():
            result = super().apply(self._resolve(transform), self._resolve(pvalueish), label)
        beam_sdk.forget_applications(self)
        return result

    def run(self, *_: Any, **__: Any) -> None:
        raise BuildError("The builder runs the pipeline that it was given. It should only return its collections.")

    def take_steps(self) -> list[steps.Step]:
        """The steps made since the last call, in order."""
        made: list[steps.Step] = self.runner.made
        self.runner.made = []
        return made


def collection_of(pcollection: Any) -> steps.Collection:
    step = getattr(pcollection.producer, "recorded_step", None)
    if step is None:
        raise BuildError(f"{pcollection} does not come from the pipeline that the builder was given.")
    return steps.Collection(step, pcollection.tag)


class _Recorder(beam.runners.PipelineRunner):  # type: ignore[misc]
    def __init__(self, pipeline: RecordingPipeline, keeps_metadata: bool) -> None:
        self._pipeline = pipeline
        self.made: list[steps.Step] = []
        self._keeps_metadata = keeps_metadata

    def apply(self, transform: Any, given: Any, options: Any) -> Any:
        pipeline = self._pipeline
        application = beam_sdk.current_application(pipeline)
        label = application.full_label
        if reason := reason_to_refuse(transform):
            raise refusal(label, reason)
        if isinstance(transform, beam.WindowInto):
            return given  # Into the global window, where everything already is.
        if rewrite := rewrites.rewrite_for(transform):
            return rewrite(transform, given)
        if step := self._whole_step(transform, given, label):
            result = beam.PCollection(pipeline)
        else:
            result = transform.expand(given)
            if not isinstance(result, beam.pvalue.PValue) or result.producer is not None:
                return result  # A composite, whose parts have come through here.
            if isinstance(result, beam.pvalue.PDone) and application.parts:
                return result
            step = _primitive_step(transform, given, label)
        application.recorded_step = step
        self.made.append(step)
        return result

    def _whole_step(self, transform: Any, given: Any, label: str) -> steps.Step | None:
        """Return the step for one of the composites that we run as one step.

        A subclass with an `expand` of its own is not one of them.
        """
        expand = type(transform).expand
        if expand is beam.Create.expand:
            return steps.Create(label, (), transform.values)
        if expand in (beam.Reshuffle.expand, util.ReshufflePerKey.expand):
            return steps.Reshuffle(label, (collection_of(given),))
        if expand is filebasedsource.ReadAllFiles.expand:
            return steps.ReadFiles(label, (collection_of(given),), format_of_read_all(transform), None)
        if expand is beam.io.Read.expand and isinstance(transform.source, beam.io.iobase.BoundedSource):
            if file_format := format_of_source(transform.source):
                return steps.ReadFiles(label, (), file_format, beam_sdk.file_pattern(transform.source))
            return steps.ReadSource(label, (), transform.source)
        # TFDS passes a metadata value through a temporary file, which another process or a later run would not find.
        written = expand is beam.io.WriteToText.expand and _METADATA_LABEL.fullmatch(transform.label)
        if written and self._keeps_metadata:
            return steps.SetMetadata(label, (collection_of(given),), written[1])
        return None


def _primitive_step(transform: Any, given: Any, label: str) -> steps.Step:
    if isinstance(transform, beam.Impulse):
        return steps.Create(label, (), (b"",))
    if isinstance(transform, beam.Flatten):
        return steps.Flatten(label, tuple(map(collection_of, given)))
    if isinstance(transform, beam.GroupByKey):
        return steps.Group(label, (collection_of(given),))
    if not isinstance(transform, beam.ParDo):
        raise refusal(label, f"is a primitive of its own kind, {type(transform).__name__}")
    dofn, views = transform.fn, tuple(transform.side_inputs)
    function, fans_out = beam_sdk.inner_function(dofn)
    module = getattr(function, "__module__", None) or ""
    return steps.Apply(
        label,
        (collection_of(given), *(collection_of(view.pvalue) for view in views)),
        dofn,
        tuple(transform.args),
        transform.kwargs,
        views,
        fans_out=fans_out and not isinstance(dofn, rewrites.Combining),
        runs_user_code=not module.startswith(("apache_beam.", "shardwriter.")),
        uses_bundles=any(
            getattr(getattr(dofn, name), "__func__", None) is not getattr(beam.DoFn, name) for name in _BUNDLE_METHODS
        ),
    )
