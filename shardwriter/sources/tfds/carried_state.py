"""State that one split's generator leaves for the next, such as a count of ids or a set of the texts seen."""

import ast
import inspect
from collections.abc import Iterator
from typing import Any

from shardwriter.changes.digest import Depth
from shardwriter.changes.randomness import find_generators
from shardwriter.changes.walk import names_in, walk
from shardwriter.sources.tfds.effects import RANDOM_STATE, Change, Scope, changes_in, scope_of
from shardwriter.sources.tfds.loop.pausing import function_of
from shardwriter.sources.tfds.parallel import Parallel
from shardwriter.sources.tfds.syntax import parameters_of


class CarriedState:
    """Make it before a split runs. `later` are the splits that are still to come, whose arguments it may share."""

    def __init__(self, generate: Any, later: list[object]) -> None:
        self._roots = {"_generate_examples": generate, "an argument of _generate_examples": later}
        self._before = walk(self._roots, Depth.WATCH)
        generators = find_generators(self._roots.items()).values()
        self._generators = [(generator, generator.state()) for generator in generators]

    def changed(self) -> str | None:
        """The name of a variable that is not as it was."""
        changed = (
            now.name for _, now in walk(self._roots, Depth.WATCH).changed_since(self._before) if not now.in_library
        )
        moved = (each.name for each, state in self._generators if each.state() != state)
        return next(changed, None) or next(moved, None)


def variable_changed_by(split: object, generate: Any, others: list[object]) -> str | None:
    """By reading the code of a split that is not run: a variable that it changes, and that the `others` can reach."""
    theirs = {id(value) for other in others for value in _variables_of(other).values()}
    arguments = _variables_of(split)
    functions = [generate, function_of(split) if inspect.isgenerator(split) else getattr(split, "fn", None)]
    for scope in filter(None, map(scope_of, functions)):
        scope = Scope(scope.code, scope.definition, scope.globals, {**arguments, **scope.values})
        for change in _changes(scope):
            if change.variable == RANDOM_STATE:
                if "seed" not in names_in(scope.code):
                    return change.text
            elif change.is_global:
                return change.variable
            # TFDS's own features and metadata are kept from split to split, and merged.
            elif id(scope.values.get(change.variable, change)) in theirs and not change.text.startswith("self.info"):
                return change.text
    return None


def _changes(scope: Scope) -> Iterator[Change]:
    yield from changes_in(scope.definition.body, scope, parameters_of(scope.definition))
    for inner in scope.inner_functions.values():  # It may be handed to another function to call.
        yield from changes_in([ast.Call(ast.Name(inner.name, ast.Load()), [], [], lineno=inner.lineno)], scope)


def _variables_of(split: object) -> dict[str, Any]:
    if inspect.isgenerator(split):
        return dict(inspect.getgeneratorlocals(split))
    scope = scope_of(split.fn) if isinstance(split, Parallel) else None
    return dict(scope.values) if scope else {}
