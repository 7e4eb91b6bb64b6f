"""Finds a generator's loops, and reads each for what no worker could see: early exits, and carried local variables."""

import ast
import os
from collections.abc import Iterator
from dataclasses import dataclass, field

from shardwriter.builders.effects import Scope, changes_in
from shardwriter.builders.loop.assignment import reads_before_assignment
from shardwriter.builders.syntax import SCOPES, names_bound, names_read, walk_scope, yields_in

_OPENERS = ("open", "GFile", "File", "ZipFile", "TarFile", "reader", "DictReader", "iter", "iter_archive")
_INSPECTING = ("locals", "eval", "exec")
_CATCH_NAME_ERRORS = ("BaseException", "Exception", "NameError", "UnboundLocalError")


@dataclass(frozen=True)
class Doubt:
    """Why a loop must run serially. `kind` is for counting, and `text` completes "because ..."."""

    kind: str
    text: str


@dataclass
class Loop:
    """A statement that yields, outside any loop: a `for`, or a `yield from`, which hands over to another generator."""

    node: ast.stmt
    place: str
    before: list[ast.AST]  # all that may have run when it starts
    after: list[ast.stmt]  # all that may run once it has ended
    around: list[ast.stmt]
    doubt: Doubt | None = None
    changes_items: bool = False
    own_names: set[str] = field(default_factory=set)  # the variables that each iteration assigns for itself

    @property
    def source(self) -> ast.expr | None:
        """What it takes its items from."""
        match self.node:
            case ast.For(iter=source) | ast.Expr(value=ast.YieldFrom(value=source)):
                return source
        return None

    @property
    def hands_over(self) -> bool:
        """Whether it only passes on the items of its source."""
        match self.node:
            case ast.For(target=target, body=[ast.Expr(value=ast.Yield(value=ast.expr() as value))]):
                return ast.unparse(target) == ast.unparse(value)
        return isinstance(self.node, ast.Expr) and self.source is not None


def loops_of(scope: Scope) -> list[Loop]:
    """There are several where the function has one in each branch of an `if`."""
    loops = list(_find(scope, scope.definition.body, [], [], []))
    for loop in loops:
        loop.doubt = next(_doubts_of_place(loop, scope), None)
        if isinstance(loop.node, ast.For) and not loop.hands_over and not loop.doubt:
            loop.own_names = set(names_bound([loop.node.target, *loop.node.body]))
            loop.doubt = next(_doubts_of_body(loop, loop.node, scope), None)
    return loops


def _at(scope: Scope, line: int) -> str:
    return f"{os.path.basename(scope.code.co_filename)}, line {line}"


def _find(
    scope: Scope, block: list[ast.stmt], before: list[ast.AST], after: list[ast.stmt], around: list[ast.stmt]
) -> Iterator[Loop]:
    ends = isinstance(block[-1], ast.Return | ast.Raise) if block else False
    for at, node in enumerate(block):
        if not yields_in([node]):
            continue
        earlier = [*before, *filter(_may_go_on, block[:at])]
        later = [*block[at + 1 :], *([] if ends else after)]
        if isinstance(node, ast.If):
            for branch in (node.body, node.orelse):
                yield from _find(scope, branch, [*earlier, node.test], later, around)
        elif isinstance(node, ast.With):
            yield from _find(scope, node.body, [*earlier, *node.items], later, [*around, node])
        elif isinstance(node, ast.Try) and yields_in(node.body):
            later = [*node.orelse, *node.finalbody, *later]
            yield from _find(scope, node.body, earlier, later, [*around, node])
        else:
            yield Loop(node, _at(scope, node.lineno), earlier, [*getattr(node, "orelse", ()), *later], around)


def _may_go_on(node: ast.stmt) -> bool:
    """Whether this statement may have run when the next one does, which `if ...: yield ...; return` has not."""
    return not (isinstance(node, ast.If) and not node.orelse and isinstance(node.body[-1], ast.Return))


def _doubts_of_place(loop: Loop, scope: Scope) -> Iterator[Doubt]:
    if isinstance(loop.node, ast.While):
        yield Doubt("a while loop", f"it is a while loop, with no list of items ({loop.place})")
    if loop.source is None:
        yield Doubt("no loop", f"it yields outside a for loop ({loop.place})")
    for other in yields_in([*loop.before, *loop.after]):
        yield Doubt("yields outside the loop", f"it also yields outside the loop ({_at(scope, other.lineno)})")
    for node in loop.around:
        suppresses = isinstance(node, ast.With) and any("suppress" in ast.unparse(item) for item in node.items)
        if suppresses or (isinstance(node, ast.Try) and not all(map(_raises_again, node.handlers))):
            yield Doubt("ends early", f"an error that it catches would end the loop ({_at(scope, node.lineno)})")


def _raises_again(handler: ast.ExceptHandler) -> bool:
    return isinstance(handler.body[-1], ast.Raise) and not yields_in(handler.body)


def _doubts_of_body(loop: Loop, node: ast.For, scope: Scope) -> Iterator[Doubt]:
    for leaving in _exits(node.body):
        word = type(leaving).__name__.lower()
        yield Doubt("ends early", f"`{word}` lets one iteration end the loop ({_at(scope, leaving.lineno)})")
    for each in walk_scope(node.body):
        if isinstance(each, ast.Name) and each.id in _INSPECTING:
            yield Doubt("can't be read", f"`{each.id}` hides what it uses ({_at(scope, each.lineno)})")
    if not all(
        isinstance(each, ast.Name | ast.Tuple | ast.List | ast.Starred | ast.Store) for each in ast.walk(node.target)
    ):
        yield Doubt("changes shared state", f"it assigns `{ast.unparse(node.target)}` ({loop.place})")
    yield from _carried_variables(loop, node, scope)
    yield from _shared_files(loop, node, scope)
    targets = set(names_bound([node.target]))
    # Changes to anything else are left to the workers, which watch for them.
    changes = changes_in(node.body, scope, targets)
    loop.changes_items = any(change.variable in targets and not change.is_global for change in changes)


def _exits(nodes: list[ast.stmt], in_inner_loop: bool = False) -> Iterator[ast.stmt]:
    for node in nodes:
        if isinstance(node, ast.Return) or (isinstance(node, ast.Break) and not in_inner_loop):
            yield node
        elif isinstance(node, ast.For | ast.While):
            yield from _exits(node.body, True)
            yield from _exits(node.orelse, in_inner_loop)
        elif not isinstance(node, (*SCOPES, ast.expr)):
            yield from _exits(list(ast.iter_child_nodes(node)), in_inner_loop)  # type: ignore[arg-type]


def _carried_variables(loop: Loop, node: ast.For, scope: Scope) -> Iterator[Doubt]:
    def carried(name: ast.Name, how: str = "is carried from one iteration to the next") -> Doubt:
        return Doubt("carries a variable", f"`{name.id}` {how} ({_at(scope, name.lineno)})")

    parameters = scope.code.co_varnames[: scope.code.co_argcount + scope.code.co_kwonlyargcount]
    outside = {*parameters, *names_bound(loop.before)}
    handlers = [each for each in walk_scope(node.body) if isinstance(each, ast.ExceptHandler)]
    hides_errors = any(
        not each.type or any(word in _CATCH_NAME_ERRORS for word in ast.unparse(each.type).strip("()").split(", "))
        for each in handlers
    )
    hides_errors |= any(
        isinstance(each, ast.withitem) and "suppress(" in ast.unparse(each) for each in walk_scope(node.body)
    )
    # Any other such read raises UnboundLocalError in a task if it ever happens, and is noticed then.
    for name in reads_before_assignment(node.body, loop.own_names - set(names_bound([node.target]))):
        if name.id in outside or hides_errors:
            yield carried(name)
    for name in reads_before_assignment(loop.after, loop.own_names):
        yield carried(name, "is set in the loop and read after it")
    # A function or generator expression from before the loop would see the variables that the loop assigns.
    for each in walk_scope([*loop.before, node.iter]):
        if isinstance(each, ast.FunctionDef | ast.GeneratorExp) or _is_named_lambda(each):
            lazy = each.generators[0].iter if isinstance(each, ast.GeneratorExp) else None
            eager = set(names_read(lazy)) if lazy else set()
            for name in names_read(each):
                if name.id in loop.own_names and name not in eager:
                    yield carried(name, "is set in the loop and read by a function outside it")


def _is_named_lambda(node: ast.AST) -> bool:
    return isinstance(node, ast.Assign) and any(isinstance(each, ast.Lambda) for each in ast.walk(node.value))


def _shared_files(loop: Loop, node: ast.For, scope: Scope) -> Iterator[Doubt]:
    opened = set()
    for each in walk_scope(loop.before):
        match each:
            case ast.withitem(ast.Call(func=opener), ast.Name(id=name)) | ast.Assign(
                [ast.Name(id=name)], ast.Call(func=opener)
            ) if ast.unparse(opener).rpartition(".")[2] in _OPENERS:
                opened.add(name)
    for used in (name for statement in node.body for name in names_read(statement)):
        if used.id in opened - loop.own_names:
            text = f"its iterations share the file or iterator `{used.id}` ({_at(scope, used.lineno)})"
            yield Doubt("shares a file or iterator", text)
    # Workers watch for this in Python's own `open`, but can't see the files that a library's C code writes.
    for call in walk_scope(node.body):
        if (path := _path_written(call)) and not any(name.id in loop.own_names for name in names_read(path)):
            text = f"its iterations all write `{ast.unparse(path)}` ({_at(scope, path.lineno)})"
            yield Doubt("shares a file or iterator", text)


def _path_written(call: ast.AST) -> ast.expr | None:
    match call:
        case ast.Call(func=ast.Attribute(attr="imwrite" | "imsave" | "export" | "write_file"), args=[path, *_]):
            return path
        case ast.Call(func=ast.Attribute(attr="GFile"), args=[path, ast.Constant(value="w" | "wb")]):
            return path
        case ast.Call(func=ast.Attribute(value=ast.Attribute(attr="gfile"), attr="copy"), args=[_, path, *_]):
            return path
    return None
