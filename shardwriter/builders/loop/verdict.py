"""Whether a generator function's loops qualify, from its code alone."""

import ast
from typing import Any

from shardwriter.builders.effects import Scope, scope_of
from shardwriter.builders.loop.reading import Doubt, loops_of
from shardwriter.builders.syntax import walk_scope

NO_SOURCE = Doubt("can't be read", "its source code is missing, or has changed since it was imported")
NO_LOOP = Doubt("no loop", "no for loop of a generator function does the work of making its examples")


def doubts_of_function(function: Any) -> list[Doubt | None]:
    """One entry for each loop that the examples may come from, which is None if that loop qualifies."""
    scope = scope_of(function)
    return doubts_of(scope) if scope else [NO_SOURCE]


def doubts_of(scope: Scope, callers: tuple[object, ...] = ()) -> list[Doubt | None]:
    doubts: list[Doubt | None] = []
    loops = loops_of(scope)
    for loop in loops:
        doubts += _doubts_of_source(loop.source, scope, callers) if loop.hands_over and not loop.doubt else [loop.doubt]
    if not (loops):
        for node in walk_scope(scope.definition.body):
            if isinstance(node, ast.Return):
                doubts += _doubts_of_source(node.value, scope, callers)
    return doubts or [NO_LOOP]


def _doubts_of_source(source: ast.expr | None, scope: Scope, callers: tuple[object, ...]) -> list[Doubt | None]:
    helper = scope_of(scope.value_of(source.func)) if isinstance(source, ast.Call) else None
    if helper is None or helper.code in callers:
        text = f"its examples come from `{ast.unparse(source)[:60] if source else None}`, whose code is not known ahead"
        return [Doubt("not known before it runs", text)]
    return doubts_of(helper, (*callers, scope.code))
