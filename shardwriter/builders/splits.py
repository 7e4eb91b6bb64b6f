"""A builder's splits, each opened only when its turn comes."""

import contextlib
import functools
import importlib.util
import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any

from shardwriter.builders import construct
from shardwriter.builders.carried_state import CarriedState, variable_changed_by
from shardwriter.builders.deferred import DeferredCalls, may_defer, resolve, without_calling
from shardwriter.builders.items import ParallelSource, ShardSource
from shardwriter.builders.loop.source import LoopSource
from shardwriter.builders.loop.verdict import doubts_of_function
from shardwriter.builders.multithreaded import edit_in, is_multithreaded, multithreaded_splits
from shardwriter.builders.parallel import Parallel
from shardwriter.compat import tfds_builders
from shardwriter.engine.source import Pair, Source, StageRunner, shorten
from shardwriter.errors import BuildError
from shardwriter.events import Report
from shardwriter.options import Options


def require_runnable(builder: Any) -> None:
    if is_multithreaded(builder):
        for method in tfds_builders.replaced_writing_methods(builder):
            if edit := edit_in(builder, method):
                raise BuildError(
                    f"{method.__qualname__} does more than spread PARSE_FCN over a pool: {edit}. shardwriter does not "
                    "call that method, so this would be lost. Move the step into PARSE_FCN, _split_paths or _info, "
                    "and delete the method. Or use `tfds build`."
                )
        return
    known = tfds_builders.is_generator_based(builder) or tfds_builders.is_shard_based(builder)
    replaced = [method.__qualname__ for method in tfds_builders.replaced_writing_methods(builder)]
    if replaced or not known:
        raise BuildError(
            f"{next(iter(replaced), type(builder).__name__)} replaces the way TFDS writes a dataset, which is the part "
            "that shardwriter does itself. Move its work into _split_generators or _generate_examples, or use "
            "`tfds build`."
        )


def loop_qualifies(builder: Any, options: Options) -> bool:
    """Whether --parallel-loop is worth suggesting, by the code alone."""
    if options.parallel_loop or not tfds_builders.is_generator_based(builder):
        return False
    with contextlib.suppress(Exception):  # It is only advice, about a dataset that is published by now.
        return None in doubts_of_function(tfds_builders.generate_examples_method(builder))
    return False


def _live_functions() -> AbstractContextManager[object]:
    if importlib.util.find_spec("apache_beam") is None:
        return contextlib.nullcontext()
    from shardwriter.beam.pickling import live_functions

    return live_functions()


class Splits:
    """Making this runs the builder's `_split_generators`, and so its downloads."""

    def __init__(
        self,
        builder: Any,
        options: Options,
        wanted: Iterable[str],
        workers: int,
        report: Report,
        *,
        may_download: bool = True,
        asks_servers: bool = False,
    ) -> None:
        self._builder = builder
        self._options = options
        self.manager = construct.download_manager(builder, options, wanted, workers, report)
        if not may_download:
            self.manager.forbid_downloads()
        if asks_servers:
            self.manager.ask_servers()
        with _live_functions():
            self._openers = {str(name): opener for name, opener in self._find_openers().items()}
        self.names = list(self._openers)
        if not self.names:
            raise BuildError("The builder returned no splits. Check its input.")
        if any(name.lower() == "all" for name in self.names):
            raise BuildError("TFDS keeps the name 'all' for the union of the splits. Give the split another name.")

    @functools.cached_property
    def _graph(self) -> Any:
        from shardwriter.beam.graph import BeamGraph

        return BeamGraph(self._builder, resolve, for_reuse=self._options.if_changed)

    def _find_openers(self) -> Mapping[Any, Callable[[], Any]]:
        builder = self._builder
        if is_multithreaded(builder):
            return _ready(multithreaded_splits(builder))
        if tfds_builders.is_hugging_face(builder):
            return _hugging_face_splits(builder)
        if tfds_builders.is_shard_based(builder):
            shards = tfds_builders.shard_generators(builder, self.manager)
            return {name: functools.partial(ShardSource, each, counts_framing=True) for name, each in shards.items()}
        split_generators = tfds_builders.split_generators_method(builder)
        generate = tfds_builders.generate_examples_method(builder)
        takes_pipeline = "pipeline" in inspect.signature(split_generators).parameters
        with contextlib.ExitStack() as stack:
            if may_defer(generate):
                calls = stack.enter_context(contextlib.closing(DeferredCalls(builder, generate)))
                defer = functools.wraps(generate)(functools.partial(calls.call))
                stack.enter_context(tfds_builders.generate_examples_replaced(builder, defer))
            found = split_generators(self.manager, **({"pipeline": self._graph.pipeline} if takes_pipeline else {}))
        if takes_pipeline:
            self._graph.described(found.values() if isinstance(found, dict) else [])
        if isinstance(found, dict):
            return _ready(found)
        if not isinstance(found, list):
            raise BuildError(f"_split_generators returned {shorten(found)}. It must return a dict of splits.")
        if tfds_builders.is_beam_based(builder):
            return {each.name: functools.partial(self._graph.legacy, generate, each.gen_kwargs or {}) for each in found}
        openers = {each.name: functools.partial(generate, **each.gen_kwargs or {}) for each in found}
        return openers if may_defer(generate) else _ready({name: call() for name, call in openers.items()})

    def open(self, name: str) -> Source | Iterable[Pair]:
        """Call it once for each split. No reference to the split is kept here, so its data can be freed."""
        self._opened_last = self.names.index(name)
        with _live_functions():
            value = self._openers.pop(name)()
            if isinstance(value, Parallel):
                return ParallelSource(name, value)
            if any(kind.__module__.startswith("apache_beam.") for kind in type(value).__mro__):
                source: Source = self._graph.source(name, value)
                return source
        if not isinstance(value, Source | Iterable):
            raise BuildError(f"The split is {shorten(value)}. _generate_examples must yield (key, example) pairs.")
        if self._options.parallel_loop and not isinstance(value, Source):
            return LoopSource(name, value)
        return value

    def watch_carried_state(self) -> CarriedState | None:
        """Start watching what the split that was opened last leaves to later ones.

        Return None if no other comes after it.
        """
        later = self._unopened(self.names[self._opened_last + 1 :])
        return CarriedState(self._generate_examples(), later) if later else None

    def variable_changed_by(self, name: str) -> str | None:
        """A variable that this split would change if it ran, and that later ones can reach."""
        split, *later = self._unopened(self.names[self.names.index(name) :])
        return variable_changed_by(split, self._generate_examples(), later)

    def _generate_examples(self) -> Any:
        return (
            None
            if tfds_builders.is_shard_based(self._builder)
            else tfds_builders.generate_examples_method(self._builder)
        )

    def _unopened(self, names: list[str]) -> list[object]:
        """Return what `_split_generators` gave for each, or the arguments of a call that was put off."""
        openers: list[Any] = [self._openers[name] for name in names]
        return [without_calling(each.args[0]) if each.func is resolve else each for each in openers]

    def finish(self, stages: StageRunner, counters: dict[str, int]) -> None:
        if "_graph" in vars(self):
            self._graph.finish(stages, counters)


def _hugging_face_splits(builder: Any) -> dict[str, Callable[[], Source]]:
    tfds_builders.HUGGING_FACE.require()
    from shardwriter.compat import tfds_huggingface

    shards = tfds_huggingface.shard_generators(builder)
    origin = tfds_huggingface.data_identity(builder)
    return {name: functools.partial(ShardSource, each, origin) for name, each in shards.items()}


def _ready(values: Mapping[Any, Any]) -> dict[Any, Callable[[], Any]]:
    return {name: functools.partial(resolve, value) for name, value in values.items()}
