"""Builders on `MultiThreadedDatasetBuilder`, or its `Adhoc` twin: classes that robotics projects copy from one another.

Its own `_download_and_prepare` is a process pool around private parts of an older TFDS, so we take only its inputs.
"""

import collections
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from shardwriter.builders.template_check import first_edit
from shardwriter.changes.walk import walk
from shardwriter.compat import tfds_builders
from shardwriter.engine.faults import blame, is_fault_of_input
from shardwriter.engine.source import Pair, Skip, Source, StageRunner, Tasks, shorten
from shardwriter.errors import BuildError

_TASKS_WANTED = 64
_USUAL_WORKERS, _USUAL_ITEMS_IN_MEMORY = 10, 100


# What the usual copy of the twin names, beyond what the other does.
_USUAL_IN_TWIN = (
    "str zip arange num_examples _split_dict _split_datasets _generator_fcn _n_workers _max_episodes_in_memory"
)


def _is_adhoc_twin(builder: Any) -> bool:
    return all(hasattr(builder, name) for name in ("_generator_fcn", "_split_datasets", "_max_episodes_in_memory"))


def edit_in(builder: Any, method: Any) -> str | None:
    return first_edit(method, _USUAL_IN_TWIN if _is_adhoc_twin(builder) else "")


def is_multithreaded(builder: Any) -> bool:
    """Whether this is a `MultiThreadedDatasetBuilder` whose pool we can replace.

    False for a copy that has no pool of its own, and whose `_split_generators` does more than call the function.
    """
    if _is_adhoc_twin(builder):
        return True
    if not (callable(getattr(type(builder), "PARSE_FCN", None)) and callable(getattr(builder, "_split_paths", None))):
        return False
    edit = first_edit(tfds_builders.split_generators_method(builder), unread=[type(builder).PARSE_FCN])
    return bool(tfds_builders.replaced_writing_methods(builder)) or not edit


def multithreaded_splits(builder: Any) -> dict[str, Source]:
    if _is_adhoc_twin(builder):
        generate, lengths, workers, at_once = tfds_builders.slicing_settings(builder)
        return {
            split: _Lists(functools.partial(_read_slices, generate, split), _slices(length, workers, at_once), 1)
            for split, length in lengths.items()
        }
    # The function may load a model on each call, and its author chose how many items make that worth while.
    in_memory = getattr(builder, "MAX_PATHS_IN_MEMORY", _USUAL_ITEMS_IN_MEMORY)
    usual_size = math.ceil(in_memory / max(1, getattr(builder, "N_WORKERS", _USUAL_WORKERS)))
    parse = type(builder).PARSE_FCN  # Looked up on the builder, it would be bound as a method.
    return {
        str(split): _Lists(parse, list(items), usual_size)
        for split, items in tfds_builders.paths_by_split(builder).items()
    }


def _slices(length: int, workers: int, at_once: int) -> list[range]:
    """The twin's own cuts. TFDS reads a slice's shards in turns, so other cuts would give an episode another key."""
    slices = []
    for start in range(0, length, at_once):
        size, larger = divmod(min(at_once, length - start), workers)
        cuts = [start + size * number + min(number, larger) for number in range(workers + 1)]
        slices += [range(first, end) for first, end in itertools.pairwise(cuts) if first < end]
    return slices


def _read_slices(generate: Callable[..., Iterable[Any]], split: str, slices: list[range]) -> Iterator[Pair]:
    for numbers in slices:
        episodes = generate(split=f"{split}[{numbers.start}:{numbers.stop}]")
        yield from ((str(number), each) for number, each in zip(numbers, episodes, strict=False) if each is not None)


class _Lists(Source, Tasks):
    def __init__(self, parse: Callable[[list[Any]], Iterable[Any]], items: Sequence[Any], usual_size: int) -> None:
        self._parse = parse
        self._items = items
        self._size = max(1, min(usual_size, math.ceil(len(items) / _TASKS_WANTED)))

    def plan(self, stages: StageRunner) -> Tasks:
        return self

    def __len__(self) -> int:
        return math.ceil(len(self._items) / self._size)

    def _share(self, number: int) -> list[Any]:
        return list(self._items[number * self._size : (number + 1) * self._size])

    def pairs(self, number: int, skip: Skip) -> Iterator[Pair]:
        items = self._share(number)
        given: collections.Counter[str] = collections.Counter()
        try:
            for key, example in self._parsed(items):
                given[repr(key)] += 1
                yield key, example
            return
        except Exception as error:
            fault = blame(error, f"PARSE_FCN on {self.describe(number)}")
        if len(items) == 1 or not is_fault_of_input(fault):
            raise fault
        yield from self._one_by_one(items, given, skip)
        if +given:  # Its keys are not repeatable, so some examples have now come twice.
            raise fault

    def _one_by_one(self, items: list[Any], given: collections.Counter[str], skip: Skip) -> Iterator[Pair]:
        """Finds the item that made its list fail, so that the error names it and --skip-bad drops no other."""
        for item in items:
            try:
                for key, example in self._parsed([item]):
                    given[repr(key)] -= 1
                    if given[repr(key)] < 0:
                        yield key, example
            except Exception as error:
                fault = blame(error, f"PARSE_FCN on {shorten(item)}")
                if not isinstance(fault, BuildError):
                    raise
                skip(fault)

    def _parsed(self, items: list[Any]) -> Iterator[Pair]:
        for pair in self._parse(list(items)):
            if isinstance(pair, tuple | list) and len(pair) == 2:
                yield pair[0], pair[1]
            elif pair is not None:
                raise TypeError(f"it gave {shorten(pair)}, not a (key, example) pair")

    def describe(self, number: int) -> str:
        share = self._share(number)
        return ", ".join(map(shorten, share[:10])) + (f" and the next {len(share) - 10}" if len(share) > 10 else "")

    def identity(self, number: int) -> object:
        return self._share(number)

    def shared_identity(self) -> object | None:
        return walk({"PARSE_FCN": self._parse}).identity()
