"""State that one split's generator leaves for the next, such as a count of ids or a set of the texts seen."""

import ast
import dataclasses
import inspect
from collections.abc import Iterator
from types import GeneratorType
from typing import Any

from shardwriter.builders.effects import RANDOM_STATE, Change, Scope, changes_in, scope_of
from shardwriter.builders.parallel import Parallel
from shardwriter.builders.syntax import parameters_of
from shardwriter.changes.digest import Depth
from shardwriter.changes.randomness import find_generators
from shardwriter.changes.walk import names_in, walk
from shardwriter.compat.generators import function_of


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


def variable_changed_by(split: Any, generate: Any, others: list[object]) -> str | None:
    """Read the code of a split that is not run, and return a variable that it changes and the `others` can reach."""
    builder = getattr(generate, "__self__", None)
    reachable = {id(builder), *(id(value) for other in others for value in _variables_of(other).values())}
    is_plain = type(split) is GeneratorType
    own_function = function_of(split) if is_plain else split.fn if type(split) is Parallel else None
    for scope in filter(None, map(scope_of, [generate, own_function])):
        values = {**_variables_of(split), **scope.values}
        for change in _changes(dataclasses.replace(scope, values=values)):
            if change.variable == RANDOM_STATE:  # Tasks are seeded one by one, whatever ran before.
                is_carried = is_plain and "seed" not in names_in(scope.code)
            elif change.variable in values and not change.is_global:
                # TFDS's own features and metadata are kept from split to split, and merged.
                is_carried = id(values[change.variable]) in reachable and not change.text.startswith("self.info")
            else:
                is_carried = change.is_global or (not is_plain and change.variable in parameters_of(scope.definition))
            if is_carried:
                return change.text
    return None


def _changes(scope: Scope) -> Iterator[Change]:
    yield from changes_in(scope.definition.body, scope, parameters_of(scope.definition))
    for inner in scope.inner_functions.values():  # It may be handed to another function to call.
        yield from changes_in([ast.Call(ast.Name(inner.name, ast.Load()), [], [], lineno=inner.lineno)], scope)


def _variables_of(split: Any) -> dict[str, Any]:
    if type(split) is GeneratorType:
        return dict(inspect.getgeneratorlocals(split))
    scope = scope_of(split.fn) if type(split) is Parallel else None
    return dict(scope.values) if scope else {}
