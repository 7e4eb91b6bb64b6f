"""Runs a generator as far as its loop, and takes the loop's body out as a function of one item.

The function is compiled again from its own syntax tree, so tracebacks show its own lines.
`for x in items: BODY` becomes

    def iteration(item):
        for x in (item,): BODY
    for x in (yield Pause(items, iteration)): BODY

Whoever holds the paused generator sends it the items that it should run itself: none, if tasks have run them all.
"""

import __future__

import ast
import copy
import inspect
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from types import CellType, FunctionType, GeneratorType
from typing import Any, NamedTuple

from shardwriter.builders.effects import Scope
from shardwriter.builders.loop.reading import Doubt, Loop, loops_of
from shardwriter.builders.loop.verdict import NO_LOOP, NO_SOURCE
from shardwriter.builders.syntax import codes_in, definition_of, enclosing_class, parameters_of
from shardwriter.compat.generators import function_of
from shardwriter.engine.source import Pair

_PAUSE, _ITERATION, _ITEM = "_loop_pause", "_loop_iteration", "_loop_item"


class _Pause(NamedTuple):
    number: int  # of the loop, among the function's
    items: Any
    iteration: Any


@dataclass
class Paused:
    loop: Loop
    items: Iterable[Any]
    iteration: Callable[[Any], Iterator[Pair]]
    arguments: dict[str, Any]  # of the generator, and of those that handed over to it
    variables: dict[str, Any]
    # Takes the items that are still to run, and gives the rest of the generator's examples.
    resume: Callable[[Iterable[Any]], Iterable[Pair]]


@dataclass
class Serial:
    doubt: Doubt
    pairs: Iterable[Pair]  # all the generator's examples


def pause_at_loop(generator: Any) -> Paused | Serial:
    if type(generator) is not GeneratorType or inspect.getgeneratorstate(generator) != inspect.GEN_CREATED:
        return Serial(NO_LOOP, generator)
    code = generator.gi_code
    if (definition := definition_of(code)) is None:
        return Serial(NO_LOOP if code.co_name.startswith("<") else NO_SOURCE, generator)
    values = dict(inspect.getgeneratorlocals(generator))
    function = function_of(generator)
    loops = loops_of(Scope(code, definition, function.__globals__, values))
    if all(loop.doubt for loop in loops):
        return Serial(loops[0].doubt or NO_LOOP if loops else NO_LOOP, generator)
    arguments = {name: values[name] for name in parameters_of(definition)}
    running = _with_pauses(function, definition, loops)(*arguments.values())
    first = list(itertools.islice(running, 1))
    if not first or type(first[0]) is not _Pause:
        line = running.gi_frame.f_lineno if first else 0
        reached = (loop.doubt for loop in loops if loop.node.lineno <= line <= (loop.node.end_lineno or 0))
        return Serial(next(reached, None) or NO_LOOP, itertools.chain(first, running))
    number, items, iteration = first[0]
    if iteration is not None:
        iteration.__code__ = iteration.__code__.replace(co_name=code.co_name)
        variables = dict(inspect.getgeneratorlocals(running))
        return Paused(loops[number], items, iteration, arguments, variables, lambda rest: _resumed(running, rest))
    inner = pause_at_loop(items)
    if isinstance(inner, Serial):
        return Serial(inner.doubt, _resumed(running, inner.pairs))
    resume = inner.resume
    inner.resume = lambda rest: _resumed(running, resume(rest))
    inner.arguments |= {f"{name} of {code.co_name}": value for name, value in arguments.items()}
    return inner


def _resumed(generator: Generator[Any, Any, Any], items: Iterable[Any]) -> Iterator[Pair]:
    try:
        yield generator.send(items)
    except StopIteration:
        return
    yield from generator


def _with_pauses(function: FunctionType, definition: ast.FunctionDef, loops: list[Loop]) -> Any:
    """The function again, with a pause before each loop that qualifies, and with every parameter a plain one."""
    code, parameters = function.__code__, parameters_of(definition)
    numbers = {(loop.node.lineno, loop.node.col_offset): n for n, loop in enumerate(loops) if not loop.doubt}
    changed = _Pauses(numbers, loops, parameters).visit(copy.deepcopy(definition))
    changed.args, changed.decorator_list, changed.returns = (
        _parsed(f"def f({', '.join(parameters)}): pass").args,
        [],
        None,
    )
    # The outer function stands for the closure. The class makes private names and `super()` mean what they did.
    free, owner = [_PAUSE, *(name for name in code.co_freevars if name != "__class__")], enclosing_class(code) or "_"
    outer = _parsed(
        f"def outer({', '.join(free)}):\n {'pass' if owner in free else f'global {owner}'}\n class {owner}: pass"
    )
    outer.body[1].body = [changed]
    flags = code.co_flags & __future__.annotations.compiler_flag
    module = compile(
        ast.fix_missing_locations(ast.Module([outer], [])), code.co_filename, "exec", flags, dont_inherit=True
    )
    new = list(codes_in(module))[3]  # after those of the module, the outer function and the class
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True)) | {_PAUSE: CellType(_Pause)}
    return FunctionType(new, function.__globals__, closure=tuple(cells[name] for name in new.co_freevars))


def _parsed(text: str, at: ast.AST | None = None) -> Any:
    statement = ast.parse(text).body[0]
    if at:
        for node in ast.walk(statement):
            ast.copy_location(node, at)
    return statement


class _Pauses(ast.NodeTransformer):
    def __init__(self, numbers: dict[tuple[int, int], int], loops: list[Loop], parameters: list[str]) -> None:
        self._numbers = numbers
        self._loops = loops
        self._parameters = parameters

    def visit_For(self, node: ast.For) -> Any:
        if (number := self._numbers.get((node.lineno, node.col_offset))) is None:
            return node
        if self._loops[number].hands_over:
            node.iter = self._pause(number, node.iter, "None")
            return node
        iteration = _parsed(f"def {_ITERATION}({_ITEM}):\n for _ in ({_ITEM},): pass", node.iter)
        iteration.body[0].target, iteration.body[0].body = copy.deepcopy((node.target, node.body))
        for call in ast.walk(iteration):
            match call:  # Without arguments it would take the item for `self`.
                case ast.Call(func=ast.Name(id="super"), args=[]) if self._parameters:
                    call.args = _parsed(f"__class__, {self._parameters[0]}", call).value.elts
        node.iter = self._pause(number, node.iter, _ITERATION)
        return [iteration, node]

    def visit_Expr(self, node: ast.Expr) -> ast.Expr:
        number = self._numbers.get((node.lineno, node.col_offset))
        if number is not None and isinstance(node.value, ast.YieldFrom):
            node.value.value = self._pause(number, node.value.value, "None")
        return node

    def _pause(self, number: int, items: ast.expr, iteration: str) -> Any:
        pause = _parsed(f"(yield {_PAUSE}({number}, None, {iteration}))", items).value
        pause.value.args[1] = items
        return pause
