"""Running one DoFn over a stream of elements. A task is what Beam calls a bundle."""

import contextlib
import enum
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import TaggedOutput
from apache_beam.transforms.window import GlobalWindow, TimestampedValue
from apache_beam.utils.windowed_value import WindowedValue

from shardwriter.beam import steps
from shardwriter.beam.copies import copy_by_pickling
from shardwriter.compat import beam_sdk
from shardwriter.engine.faults import user_traceback
from shardwriter.engine.source import Skip, shorten
from shardwriter.errors import BuildError, DamageError, ShardwriterError

_WRAPPERS = (TaggedOutput, WindowedValue, TimestampedValue)


class Tags(enum.Enum):
    ALL = enum.auto()  # Every output is wanted, and those with a tag stay wrapped in it.


class SetupError(ShardwriterError):
    """A failure that every input would meet. It is no BuildError, so that --skip-bad does not drop task after task."""


def step_fault(label: str, where: str, error: Exception) -> BuildError:
    """The error to show for a failed step. One that the input did not cause is raised here, so it is never skipped."""
    if isinstance(error, DamageError | MemoryError):
        raise error
    fault = BuildError(f"Beam step '{label}' failed {where}: {type(error).__name__}: {error}", user_traceback(error))
    fault.__cause__ = error
    return fault


class RunningDoFn:
    """A step's own copy of its DoFn in one process, from `setup` to `teardown`."""

    def __init__(self, step: steps.Apply, side_inputs: Sequence[Any]) -> None:
        try:
            self._dofn, args, kwargs = copy_by_pickling((step.dofn, step.args, step.kwargs))
        except Exception as error:
            fault = step_fault(step.label, "as its function was unpickled", error)
            raise SetupError(str(fault), fault.details) from error
        self._label = step.label
        self._uses_bundles = step.uses_bundles
        self._process = _bind(self._dofn, *beam_sdk.with_side_inputs(args, kwargs, side_inputs))
        # Beam lets a FlatMap flatten these. From a DoFn's own `process` it takes them for a mistake.
        self._not_outputs = () if beam_sdk.wraps_function(step.dofn) else (str, bytes, dict)
        self._call("setup")

    def close(self) -> None:
        self._call("teardown")

    def _call(self, method: str) -> Any:
        try:
            return getattr(self._dofn, method)()
        except Exception as error:
            fault = step_fault(self._label, f"in {method}", error)
            raise SetupError(str(fault), fault.details) from error

    def outputs(self, elements: Iterable[Any], tag: str | Tags | None, skip: Skip) -> Generator[Any, None, None]:
        """Each output is used before the next is asked for, so it may be an open member of an archive."""
        if self._uses_bundles and self._call("start_bundle") is not None:
            raise SetupError(f"Beam step '{self._label}' gives output in start_bundle, which Beam forbids.")
        process, takes_untagged = self._process, tag is None or tag is Tags.ALL
        try:
            for element in elements:
                try:
                    results = process(element)
                    if results is None:
                        continue
                    if isinstance(results, self._not_outputs):
                        raise TypeError(f"it must return an iterable of elements, not a {type(results).__name__}")
                    for result in results:
                        if isinstance(result, _WRAPPERS):
                            yield from _unwrap(result, tag)
                        elif takes_untagged:
                            yield result
                except Exception as error:
                    skip(step_fault(self._label, f"on {shorten(element)}", error))
        except BaseException:
            # What the DoFn still holds of an abandoned task must not turn up in the next one.
            with contextlib.suppress(Exception):
                list(self._dofn.finish_bundle() or ())
            raise
        if self._uses_bundles:
            try:
                for result in self._dofn.finish_bundle() or ():
                    yield from _unwrap(result, tag)
            except Exception as error:
                raise step_fault(self._label, "in finish_bundle", error) from error


def _unwrap(result: Any, wanted: str | Tags | None) -> tuple[Any, ...]:
    """The bare element, if it has the wanted tag. Timestamps are dropped, since steps that read them are refused."""
    tag, value = (result.tag, result.value) if isinstance(result, TaggedOutput) else (None, result)
    if isinstance(value, WindowedValue) and tuple(value.windows) != (GlobalWindow(),):
        raise ValueError("it puts an element into a window, and shardwriter has only the global one")
    if isinstance(value, WindowedValue | TimestampedValue):
        value = value.value
    if wanted is Tags.ALL:
        return (value if tag is None else TaggedOutput(tag, value),)
    return (value,) if tag == wanted else ()


def _bind(dofn: Any, args: list[Any], kwargs: dict[str, Any]) -> Callable[[Any], Any]:
    """Return `process` as a function of the element alone."""
    process: Callable[..., Any] = dofn.process
    names, defaults = beam_sdk.parameter_defaults(dofn)
    asked = {
        position: default
        for position, default in enumerate(defaults, len(names) - len(defaults))
        if beam_sdk.is_special_parameter(default) and default != beam.DoFn.SideInputParam
    }
    if not asked:
        return (lambda element: process(element, *args, **kwargs)) if args or kwargs else process
    if beam.DoFn.ElementParam not in asked.values():
        asked[0] = beam.DoFn.ElementParam

    # The step's own arguments fill the places that the runner does not.
    template, remaining, kwargs = [], list(args), dict(kwargs)
    for position in range(max(asked) + 1):
        if position in asked:
            template.append(GlobalWindow())
        elif remaining:
            template.append(remaining.pop(0))
        elif names[position] in kwargs:
            template.append(kwargs.pop(names[position]))
        elif position >= len(names) - len(defaults):
            template.append(defaults[position - len(names)])
        else:
            return process  # Calling it reports the argument that is missing.
    element_at = [position for position, default in asked.items() if default == beam.DoFn.ElementParam]
    key_at = [position for position, default in asked.items() if default == beam.DoFn.KeyParam]

    def call(element: Any) -> Any:
        filled = template.copy()
        for position in element_at:
            filled[position] = element
        for position in key_at:
            filled[position], _ = element
        return process(*filled, *remaining, **kwargs)

    return call
