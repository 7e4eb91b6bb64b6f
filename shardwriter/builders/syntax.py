"""The syntax tree of a function that is already loaded."""

import ast
import functools
import linecache
import warnings
from collections.abc import Iterable, Iterator
from types import CodeType

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


@functools.cache
def _parsed(filename: str, source: str) -> tuple[ast.Module, list[CodeType]]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Importing the file has shown them.
        tree = ast.parse(source, filename)
        # A notebook compiles each statement of a cell on its own, which gives slightly other code.
        units = (
            [tree]
            if filename.endswith(".py") and "ipykernel" not in filename
            else [tree, *(ast.Module([each], []) for each in tree.body)]
        )
        return tree, [code for unit in units for code in codes_in(compile(unit, filename, "exec", dont_inherit=True))]


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def _behaviour(code: CodeType) -> list[object]:
    return [
        (each.co_code, each.co_names, each.co_varnames, [c for c in each.co_consts if not isinstance(c, CodeType)])
        for each in codes_in(code)
    ]


def enclosing_class(code: CodeType) -> str | None:
    """The innermost class around a function that has a definition."""
    tree, _ = _parsed(code.co_filename, "".join(linecache.getlines(code.co_filename)))
    classes = [each for each in ast.walk(tree) if isinstance(each, ast.ClassDef)]
    around = [each for each in classes if each.lineno <= code.co_firstlineno <= (each.end_lineno or 0)]
    return around[-1].name if around else None


def definition_of(code: CodeType) -> ast.FunctionDef | None:
    """Return the code's syntax tree, or None if there is no source, or if it no longer compiles to this code.

    The tree is shared: don't change it.
    """
    linecache.checkcache(code.co_filename)
    try:
        tree, codes = _parsed(code.co_filename, "".join(linecache.getlines(code.co_filename)))
    except (SyntaxError, ValueError):
        return None
    place = code.co_name, code.co_firstlineno
    compiled = (each for each in codes if (each.co_name, each.co_firstlineno) == place)
    if _behaviour(code) not in map(_behaviour, compiled):
        return None
    for node in ast.walk(tree):
        if (
            isinstance(node, ast.FunctionDef)
            and (node.name, (node.decorator_list[0] if node.decorator_list else node).lineno) == place
        ):
            return node
    return None


def walk_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yield all nodes in the order of the source, without entering the functions and classes that are defined there."""
    for node in nodes:
        yield node
        if not isinstance(node, SCOPES):
            yield from walk_scope(ast.iter_child_nodes(node))


def yields_in(nodes: Iterable[ast.AST]) -> list[ast.expr]:
    return [node for node in walk_scope(nodes) if isinstance(node, ast.Yield | ast.YieldFrom)]


def names_bound(nodes: Iterable[ast.AST]) -> dict[str, int]:
    """The variables that these statements assign or delete, each with the first line that does."""
    found: dict[str, int] = {}
    nodes = list(walk_scope(nodes))
    private = {name for node in nodes if isinstance(node, ast.comprehension) for name in ast.walk(node.target)}
    for node in nodes:
        name = None
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load) and node not in private:
            name = node.id
        elif isinstance(node, ast.alias):
            name = node.asname or node.name.partition(".")[0]
        elif isinstance(node, ast.FunctionDef | ast.ClassDef | ast.ExceptHandler | ast.MatchAs | ast.MatchStar):
            name = node.name
        elif isinstance(node, ast.MatchMapping):
            name = node.rest
        if name:
            found.setdefault(name, node.lineno)  # type: ignore[attr-defined]
    return found


def parameters_of(function: ast.FunctionDef | ast.Lambda) -> list[str]:
    return [node.arg for node in ast.iter_child_nodes(function.args) if isinstance(node, ast.arg)]


def names_read(node: ast.AST, hidden: frozenset[str] = frozenset()) -> Iterator[ast.Name]:
    """Where a variable of the enclosing function is read, by this node or by a function inside it."""
    if isinstance(node, ast.Name) and node.id not in hidden and not isinstance(node.ctx, ast.Store):
        yield node
    elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name) and node.target.id not in hidden:
        yield node.target
    inner = hidden
    if isinstance(node, COMPREHENSIONS):
        yield from names_read(node.generators[0].iter, hidden)
        inner |= set(names_bound(each.target for each in node.generators))
    elif isinstance(node, ast.FunctionDef | ast.Lambda):
        yield from names_read(node.args, hidden)
        body = node.body if isinstance(node.body, list) else [node.body]
        outer = {name for each in walk_scope(body) if isinstance(each, ast.Nonlocal) for name in each.names}
        inner |= {*parameters_of(node), *names_bound(body)} - outer
    for child in ast.iter_child_nodes(node):
        yield from names_read(child, inner)
