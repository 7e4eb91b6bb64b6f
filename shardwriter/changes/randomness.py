"""Random generators that tasks share.

Every worker starts with a copy of each generator, so all would draw the same numbers. Once one is seen to move, it is
seeded anew before each task, from its first state and the task's number. A user's seed then repeats the build for any
number of workers, and no two tasks draw alike.
"""

import functools
import pickle
import random
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from shardwriter.changes.digest import Depth
from shardwriter.changes.walk import walk
from shardwriter.compat import frameworks


@dataclass(frozen=True)
class Generator:
    name: str
    get_state: Callable[[], object]
    seed: Callable[[int], object]

    def state(self) -> str:
        return xxhash.xxh3_128_hexdigest(pickle.dumps(self.get_state()))


def as_generator(name: str, value: Any) -> Generator | None:
    kind = type(value)
    if issubclass(kind, random.Random) and not issubclass(kind, random.SystemRandom):
        return Generator(name, value.getstate, value.seed)
    if kind is np.random.RandomState:
        return Generator(name, lambda: value.get_state(legacy=False), lambda seed: _seed_legacy(value, seed))
    if issubclass(kind, np.random.BitGenerator):  # It holds the state of a np.random.Generator.
        return Generator(name, lambda: value.state, lambda seed: setattr(value, "state", kind(seed).state))
    if kind is np.random.SeedSequence:  # What it spawns depends on how many it has spawned.
        reset = functools.partial(value.__init__, value.entropy, pool_size=value.pool_size)
        return Generator(name, lambda: repr(value), lambda seed: reset(spawn_key=(seed,)))
    if kind.__name__ == "Generator" and kind.__module__ == "torch._C":
        return Generator(name, lambda: value.get_state().numpy().tobytes(), value.manual_seed)
    if kind.__name__ == "Generator" and kind.__module__.startswith("tensorflow."):
        return Generator(name, lambda: value.state.numpy().tobytes(), value.reset_from_seed)
    return None


def _seed_legacy(generator: Any, seed: int) -> None:
    kind = getattr(np.random, generator.get_state(legacy=False)["bit_generator"])
    if kind is np.random.MT19937:
        generator.seed([seed & 0xFFFFFFFF, seed >> 32])
    else:
        generator.set_state(np.random.RandomState(kind(seed)).get_state(legacy=False))


def _global_generators() -> dict[str, Any]:
    found = {"random": random.random.__self__, "numpy.random": np.random.random.__self__}  # type: ignore[attr-defined]
    if torch := getattr(sys.modules.get("torch"), "default_generator", None):
        found["torch"] = torch
    return found


def _tensorflows_global_generator() -> list[Generator]:
    """Find TensorFlow's global generator.

    Only after `tf.random.set_seed` does it have a state. Without one, each operation seeds itself.
    """
    if frameworks.tensorflow_generator() is None:
        return []
    set_seed = sys.modules["tensorflow"].random.set_seed
    return [Generator("tf.random", lambda: frameworks.tensorflow_generator().getstate(), set_seed)]


def global_states() -> dict[str, str]:
    """Taken in the build process, since a worker's own may differ: Python reseeds `random` in every fork."""
    found = filter(None, (as_generator(*item) for item in _global_generators().items()))
    return {generator.name: generator.state() for generator in [*found, *_tensorflows_global_generator()]}


def saved_globals() -> tuple[Any, Any]:
    """Return the global generators' states, for a process that is to go on where this one stands.

    Python reseeds `random` in every fork.
    """
    return random.getstate(), np.random.get_state(legacy=False)


def restore_globals(saved: tuple[Any, Any]) -> None:
    random.setstate(saved[0])
    np.random.set_state(saved[1])


def find_generators(roots: Iterable[tuple[str, object]]) -> dict[int, Generator]:
    """Each root has a walk of its own, so that a large one can't hide the generators of the others."""
    named = list(_global_generators().items())
    digests: dict[int, Any] = {}
    for root in roots:
        variables = walk(dict([root]), Depth.SEARCH, digests).variables.values()
        named += [(variable.name, each) for variable in variables for each in variable.digest.moving]
    found = {id(value): generator for name, value in reversed(named) if (generator := as_generator(name, value))}
    return found | dict(enumerate(_tensorflows_global_generator()))


class TaskSeeding:
    """One worker's generators. `salt` sets this stage apart from others that start from the same states."""

    def __init__(self, roots: list[tuple[str, object]], global_states: dict[str, str], salt: str) -> None:
        self._roots = roots
        self._salt = salt
        self._generators = find_generators(roots)
        self._idle = {key: generator.state() for key, generator in self._generators.items()}
        self._first = {key: global_states.get(self._generators[key].name, state) for key, state in self._idle.items()}
        self._ends: dict[int, str] = {}  # the state that each generator was first seen to move to
        self._modules = len(sys.modules)
        self._has_run = False
        self.moved: list[int] = []
        self.drawn_from: set[str] = set()  # Not those that tasks seed themselves, which our seeds don't touch.

    def seed_for(self, task: int) -> None:
        for key in self.moved:
            material = f"{self._first[key]} {self._salt} {task}".encode(errors="replace")
            self._generators[key].seed(xxhash.xxh3_64_intdigest(material) >> 1)

    def needs_rerun(self) -> bool:
        """Whether the tasks just run may have drawn from a generator that was not seeded for them."""
        ends, self._ends = self._ends, {}
        self.drawn_from |= {self._generators[k].name for k, end in ends.items() if self._generators[k].state() != end}
        has_imported, self._modules = self._modules != len(sys.modules), len(sys.modules)
        moved = {key: now for key, before in self._idle.items() if (now := self._generators[key].state()) != before}
        if has_imported:  # Importing TensorFlow or SciPy draws numbers. Running again shows whether the tasks do too.
            self._idle |= moved
        else:
            self._ends = moved
            self.moved += moved
            self._idle = {key: state for key, state in self._idle.items() if key not in moved}
        has_new = (has_imported or not self._has_run) and self._find_new()
        self._has_run = True
        return has_new or bool(moved)

    def _find_new(self) -> bool:
        """A task may make a generator for later ones, or import a module that has one."""
        found = find_generators(self._roots)
        new = {key: each for key, each in found.items() if key not in self._generators and each.name != "torch"}
        self._generators |= new
        self._idle |= {key: generator.state() for key, generator in new.items()}
        self._first |= {key: generator.name for key, generator in new.items()}
        return bool(new)
