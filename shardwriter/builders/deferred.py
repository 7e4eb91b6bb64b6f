"""Putting off a builder's `_generate_examples` calls, so that only one split's data is held at a time.

A call is put off only if it changes nothing that outlives it, and if all that it can reach is plain data, which can be
put back as it was for the length of the call. Any other call is made at once, as TFDS makes it.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

from lazy_object_proxy import Proxy

from shardwriter.builders.effects import changes_in, scope_of
from shardwriter.builders.snapshot import Snapshot
from shardwriter.builders.syntax import parameters_of
from shardwriter.changes.walk import names_in
from shardwriter.errors import BuildError
from shardwriter.owners import owner_of_namespace

# Code that names one of these may change a file or a setting of the process after the call, which can't be put back.
_CHANGING_THE_WORLD = frozenset(
    "GFile NamedTemporaryFile TemporaryDirectory chdir copy copyfile dump environ move open remove rename rmtree save "  # noqa: SIM905
    "system to_csv unlink write write_bytes write_text".split()
)


def may_defer(generate: Callable[..., Any]) -> bool:
    """A generator function defers itself."""
    scope = None if inspect.isgeneratorfunction(generate) else scope_of(generate)
    if scope is None or "metadata" in names_in(scope.code):
        return False
    return not changes_in(scope.definition.body, scope, parameters_of(scope.definition))


class DeferredCalls:
    """Takes the place of `_generate_examples` while `_split_generators` runs."""

    def __init__(self, builder: Any, generate: Callable[..., Any]) -> None:
        self._builder_class = type(builder)
        self._generate = generate
        self._outermost = sys._getframe(1).f_code  # It goes on to call `_split_generators`.
        self._snapshots: list[Snapshot] = []

    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        roots = {"_generate_examples": self._generate, "its arguments": [args, kwargs]}
        snapshot = None if _callers_may_change_the_world(self._outermost, self._builder_class) else Snapshot.take(roots)
        if snapshot is None:
            return self._generate(*args, **kwargs)
        self._snapshots.append(snapshot)
        return Deferred(functools.partial(self._make_call, snapshot, args, kwargs))

    def _make_call(self, snapshot: Snapshot, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if path := snapshot.changed_file():
            raise BuildError(
                f"{path} has changed since it was given to _generate_examples. Give each split a file of its own."
            )
        with snapshot.restored():
            return self._generate(*args, **kwargs)

    def close(self) -> None:
        """What changes from here on is the work of earlier splits' calls, which a later call should see."""
        while self._snapshots:
            self._snapshots.pop().stop_following()


def _callers_may_change_the_world(outermost: CodeType, builder_class: type) -> bool:
    """Looks at the builder's functions that are running, and at those that they name."""
    waiting: list[tuple[CodeType, dict[str, Any]]] = []
    frame: Any = sys._getframe()
    while frame and frame.f_code is not outermost:
        waiting.append((frame.f_code, frame.f_globals))
        frame = frame.f_back
    met = set()
    while waiting:
        code, namespace = waiting.pop()
        if code in met or code.co_name == "_generate_examples" or not owner_of_namespace(namespace).writes_builders:
            continue
        met.add(code)
        if not _CHANGING_THE_WORLD.isdisjoint(names_in(code)):
            return True
        for name in names_in(code):
            named = namespace.get(name), inspect.getattr_static(builder_class, name, None)
            waiting += [(each.__code__, each.__globals__) for each in named if type(each) is FunctionType]
    return False


class Deferred(Proxy):  # type: ignore[misc]
    """Stands in for a call's result, and makes the call once the builder touches it or its split starts."""


def resolve(value: Any) -> Any:
    return resolve(value.__wrapped__) if type(value) is Deferred else value


def without_calling(value: Any) -> Any:
    """Return a call's result if the call has been made, and otherwise its arguments. Any look at a proxy makes it."""
    if type(value) is not Deferred:
        return value
    return without_calling(value.__wrapped__) if value.__resolved__ else value.__factory__.args[1:]
