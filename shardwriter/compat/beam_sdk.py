"""The names that Beam keeps private."""

import contextlib
import inspect
import os
import warnings
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.internal import pickler
from apache_beam.internal import util as internal_util
from apache_beam.io import textio, tfrecordio
from apache_beam.metrics import cells
from apache_beam.runners.worker import statesampler
from apache_beam.transforms import combiners, core, ptransform, util

from shardwriter.compat.capability import beam_capability

RUNNING_GRAPHS = beam_capability(
    "Running a Beam builder",
    *("transforms.core:_DoFnParam", "transforms.core:_MultiParDo", "transforms.core:CallableWrapperDoFn"),
    *("internal.util:insert_values_in_args", "transforms.combiners:curry_combine_fn"),
    "runners.worker.statesampler:set_current_tracker",
)
OWN_READERS = beam_capability(
    "Cutting text and TFRecord files into tasks",
    *("io.textio:_TextSource", "io.textio:_TextSourceWithFilename", "io.textio:_create_text_source"),
    *("io.tfrecordio:_TFRecordSource", "io.tfrecordio:_create_tfrecordio_source"),
    without="Beam's own sources read them, which is slower.",
)


class _Gone(beam.PTransform):  # type: ignore[misc]
    """Stands in for a class that this Beam lacks. Its transform is then expanded into simpler ones, as any other is."""

    def expand(self, inputs: Any) -> Any:
        raise NotImplementedError


CoGroup = getattr(util, "_CoGBKImpl", _Gone)
CombineWithFanout = getattr(core, "_CombinePerKeyWithHotKeyFanout", _Gone)


class FileSettings(NamedTuple):
    """The settings of a source of text or TFRecord files."""

    compression: str
    decode: Callable[[Any], Any]
    is_text: bool
    with_path: bool = False
    delimiter: bytes | None = None
    strip: bool = False
    header_lines: int = 0


def is_special_parameter(default: Any) -> bool:
    """Whether this default asks for a key, a window or the like."""
    return isinstance(default, core._DoFnParam)


def with_side_inputs(args: Any, kwargs: Any, values: Any) -> tuple[Any, Any]:
    """A step's arguments, with these values in the places of its side inputs."""
    args, kwargs = internal_util.insert_values_in_args(args, kwargs, values)
    return args, kwargs


def with_arguments(combiner: Any, args: Any, kwargs: Any) -> Any:
    return combiners.curry_combine_fn(combiner, args, kwargs)


@contextlib.contextmanager
def without_copies(copy: Callable[[Any], Any]) -> Iterator[None]:
    """Spares Beam two slow jobs while it describes a graph: copying large data, and inferring the type of a Create.

    `copy` takes the place of Beam's. If a name has gone from Beam, that job is left to Beam, which costs time and
    memory but gives the same results.
    """

    def roundtrip(value: Any) -> Any:
        # Beam keeps its copy of a step's arguments. Its copy of the function is only a check, and is thrown away.
        return value if isinstance(value, beam.DoFn | beam.CombineFn) else copy(value)

    step, initialise = ptransform.PTransformWithSideInputs, ptransform.PTransformWithSideInputs.__init__

    def initialise_without_pickling(*arguments: Any, **keywords: Any) -> None:
        """An older Beam writes the round trip out, as `loads(dumps(value))`."""
        ptransform.pickler = SimpleNamespace(dumps=roundtrip, loads=lambda copied: copied)
        try:
            initialise(*arguments, **keywords)
        finally:
            ptransform.pickler = pickler

    with contextlib.ExitStack() as undo:
        for owner, name, replacement in (
            (step, "__init__", initialise_without_pickling)
            if "dumps" in initialise.__code__.co_names
            else (pickler, "roundtrip", roundtrip),
            (core.Create, "infer_output_type", lambda *_: beam.typehints.Any),
        ):
            if hasattr(owner, name):
                undo.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, replacement)
            else:
                warnings.warn(f"This Beam has no {name}, so setting up a split may need more memory.", stacklevel=1)
        yield


def remove_staging_folder(pipeline: Any) -> None:
    os.rmdir(pipeline.local_tempdir)


def current_application(pipeline: Any) -> Any:
    """The transform being applied. It becomes the `producer` of a collection that it makes itself."""
    return pipeline.transforms_stack[-1]


def forget_applications(pipeline: Any) -> None:
    """Drop the pipeline's references to its transforms, so that a step's data is freed with its last collection."""
    if len(pipeline.transforms_stack) > 1:
        return
    applications = [pipeline.transforms_stack[0]]
    while applications:
        application = applications.pop()
        if not isinstance(application.transform, core._MultiParDo):  # It looks its tags up later.
            applications += application.parts
            application.parts, application.outputs = [], {}


def parameter_defaults(dofn: Any) -> tuple[list[str], list[Any]]:
    """The names of the positional parameters of `process`, and the defaults of the last of them."""
    names, defaults = dofn.get_function_arguments("process")
    return names, defaults


def is_batched(dofn: Any) -> bool:
    return bool(dofn._can_yield_batches or not dofn._process_defined)


def is_stateful(pardo: Any) -> bool:
    return bool(pardo._signature.is_stateful_dofn())


def wraps_function(dofn: Any) -> bool:
    """Whether Beam made this DoFn from a plain function, as for Map and FlatMap."""
    return isinstance(dofn, core.CallableWrapperDoFn)


def element_logger(transform: Any) -> Callable[[Any], Any]:
    """The `process` of a LogElements. It leaves out timestamps and panes, which elements don't have here."""
    dofn = transform._LoggingFn(transform.prefix, with_window=transform.with_window, level=transform.level)
    dofn.use_epoch_time = getattr(transform, "use_epoch_time", False)
    return lambda element: dofn.process(element, window=beam.window.GlobalWindow())


def inner_function(dofn: Any) -> tuple[Any, bool]:
    """The code behind a DoFn, and whether one input may give many outputs."""
    if isinstance(dofn, core._ExceptionHandlingWrapperDoFn):
        return inner_function(dofn._fn)
    if not isinstance(dofn, core.CallableWrapperDoFn):
        return dofn, not isinstance(dofn, core._KeyWithNone | core.Partition.ApplyPartitionFnFn)
    function = dofn._fn
    if inspect.isfunction(function) and function.__module__ == core.__name__:
        maker = _maker_of(function)
        if maker:
            return inspect.getclosurevars(function).nonlocals["fn"], maker == "FlatMapTuple"
    return function, True


def _maker_of(function: Any) -> str:
    """The function of Beam's that made this one. Its own name may have been set to the user's."""
    for name in ("Map", "MapTuple", "Filter", "FlatMapTuple"):
        if function.__code__ in getattr(core, name).__code__.co_consts:
            return name
    return ""


def fanout_combiner(transform: Any) -> Any:
    return transform._combine_fn


def view_maker(view: Any) -> Callable[[Any], Any]:
    """What turns the elements of a side input into the argument that a function gets."""
    maker: Callable[[Any], Any] = view._side_input_data().view_fn
    return maker


def view_settings(view: Any) -> object:
    return type(view), getattr(view, "default_value", None)


def file_pattern(source: Any) -> str:
    return str(source._pattern.get())


def file_of_bundle(bundle: Any) -> str:
    return str(getattr(bundle.source, "_file_name", ""))


def file_settings(source: Any) -> FileSettings | None:
    """Return a source's settings, or None unless a reader of ours would give the same elements."""
    if not OWN_READERS:
        return None
    if type(source) is tfrecordio._TFRecordSource:
        return FileSettings(source._compression_type, source._coder.decode, is_text=False)
    plain = type(source) in (textio._TextSource, textio._TextSourceWithFilename)
    if not plain or source._escapechar or source._header_matcher:
        return None
    return FileSettings(
        source._compression_type,
        source._coder.decode,
        is_text=True,
        with_path=type(source) is textio._TextSourceWithFilename,
        delimiter=source._delimiter,
        strip=source._strip_trailing_newlines,
        header_lines=source._skip_header_lines,
    )


class ReadAll(NamedTuple):
    """What a `ReadAllFiles` does with each path."""

    make_source: Callable[[str], Any]
    compression: str
    with_path: bool
    settings: FileSettings | None


def read_all(transform: Any) -> ReadAll:
    make_source, settings = transform._source_from_file, None
    maker = getattr(make_source, "func", None)
    if OWN_READERS and maker is textio._create_text_source:
        settings = file_settings(make_source("", validate=False))
    elif OWN_READERS and maker is tfrecordio._create_tfrecordio_source:
        settings = file_settings(make_source(""))
    return ReadAll(make_source, transform._compression_type, transform._with_filename, settings)


class _Tracker:
    def __init__(self, count: Callable[[str, str, int], None], sample: Callable[[str, str, int], None]) -> None:
        self._receivers = {cells.CounterCell: count, cells.DistributionCell: sample}

    def update_metric(self, typed_name: Any, value: Any) -> None:
        cell_type, name = typed_name.__reduce__()[1]  # Compiled, the class hides its fields.
        if receiver := self._receivers.get(cell_type):
            receiver(name.namespace, name.name, int(value))


def send_metrics_to(count: Callable[[str, str, int], None], sample: Callable[[str, str, int], None]) -> None:
    """Hand this thread's counters and distributions to functions of namespace, name and value."""
    statesampler.set_current_tracker(_Tracker(count, sample))


def stop_sending_metrics() -> None:
    statesampler.set_current_tracker(None)
