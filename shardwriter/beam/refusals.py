"""Transforms that can't be run exactly here. Each is refused before Beam expands it, which may call a service."""

from typing import Any

import apache_beam as beam
from apache_beam.transforms import external, trigger, window

from shardwriter.compat import beam_sdk
from shardwriter.errors import BuildError

_CLOUD_PACKAGES = ("apache_beam.io.gcp.", "apache_beam.io.aws.", "apache_beam.io.azure.", "apache_beam.ml.gcp.")
_CROSS_LANGUAGE = (external.ExternalTransform, external.SchemaAwareExternalTransform)
_STREAMING_MODULES = ("apache_beam.transforms.periodicsequence", "apache_beam.testing.test_stream")
_GIVEN_PARAMETERS = (beam.DoFn.ElementParam, beam.DoFn.KeyParam, beam.DoFn.WindowParam, beam.DoFn.SideInputParam)


def refusal(label: str, reason: str) -> BuildError:
    return BuildError(
        f"Beam step '{label}' {reason}, which shardwriter can't run. "
        "Change the step, or build this dataset with `tfds build` and a Beam runner."
    )


def reason_to_refuse(transform: Any) -> str | None:
    parts = (transform, getattr(transform, "source", None) if isinstance(transform, beam.io.Read) else None)
    modules = [kind.__module__ for part in parts for kind in type(part).__mro__]
    if isinstance(transform, _CROSS_LANGUAGE):
        return "is a cross-language transform"
    if any(module.startswith(_CLOUD_PACKAGES) for module in modules):
        return "needs a cloud service"
    if any(module in _STREAMING_MODULES for module in modules):
        return "is a streaming source"
    if isinstance(transform, beam.io.Read):
        return (
            None
            if isinstance(transform.source, beam.io.iobase.BoundedSource | beam.PTransform)
            else "reads without end"
        )
    if isinstance(transform, beam.WindowInto):
        windowing = transform.windowing
        plain = windowing.windowfn == window.GlobalWindows() and windowing.triggerfn == trigger.DefaultTrigger()
        return None if plain else "uses windows or triggers"
    return _reason_in_dofn(transform) if isinstance(transform, beam.ParDo) else None


def _reason_in_dofn(pardo: Any) -> str | None:
    if beam_sdk.is_stateful(pardo):
        return "uses state or timers"
    if beam_sdk.is_batched(pardo.fn):
        return "works only on batches, or yields them"
    defaults = list(beam_sdk.parameter_defaults(pardo.fn)[1])
    for method in ("setup", "start_bundle", "finish_bundle", "teardown"):
        if any(map(_is_runner_parameter, pardo.fn.get_function_arguments(method)[1])):
            return f"asks the runner for an argument of {method}"
    for default in filter(_is_runner_parameter, defaults):
        if isinstance(default, beam.DoFn.RestrictionParam):
            return "is a splittable DoFn"
        if default not in _GIVEN_PARAMETERS:
            return f"asks for {getattr(default, '__name__', default)}"
    return None


def _is_runner_parameter(default: Any) -> bool:
    return beam_sdk.is_special_parameter(default) or default is beam.DoFn.BundleFinalizerParam
