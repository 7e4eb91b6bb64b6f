"""Reads code for the changes that it makes to objects that outlive it, following calls into the builder's own code.

It goes by the names of methods and by plain aliases, so it can miss a change. Callers also watch the real state.
"""

import ast
import functools
import inspect
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from shardwriter.builders.syntax import definition_of, names_bound, parameters_of, walk_scope
from shardwriter.owners import owner_of_namespace

RANDOM_STATE = "random state"
_CHANGING_METHODS = frozenset(
    "add append appendleft clear difference_update discard extend extendleft extractfile fill insert "  # noqa: SIM905
    "intersection_update move_to_end pop popitem popleft put read readinto readline readlines remove reverse rotate "
    "seek send setdefault sort subtract update write writelines writerow writerows __next__".split()
)
_DRAWING_METHODS = frozenset(
    "binomial choice choices integers normal permutation rand randint randn random random_sample randrange "  # noqa: SIM905
    "sample seed shuffle uniform".split()
)
_CHANGING_FUNCTIONS = ("next", "setattr", "delattr", "heappush", "heappop", "insort", "shuffle")
_OWN_GENERATORS = ("Random", "RandomState", "default_rng", "Generator", "SeedSequence", "PCG64", "MT19937", "PRNGKey")
# These give the same members again, so a change to a member of the result is a change to the argument's.
_PASSING_FUNCTIONS = ("enumerate", "zip", "iter", "reversed", "getattr", "vars")
_PASSING_METHODS = ("get", "items", "values", "setdefault")
_UNKNOWN = object()

# The outer variables whose objects a local name may stand for.
Origins = frozenset[str]


@dataclass(frozen=True)
class Change:
    variable: str  # as the code that was asked about names it
    text: str  # what is changed, as the line that does it spells it
    filename: str
    line: int
    is_global: bool = False

    @property
    def place(self) -> str:
        return f"{os.path.basename(self.filename)}, line {self.line}"


@dataclass(frozen=True)
class Scope:
    """A function, with the values that are known before it runs."""

    code: CodeType
    definition: ast.FunctionDef
    globals: Mapping[str, Any]
    values: Mapping[str, Any]

    @functools.cached_property
    def local_names(self) -> set[str]:
        return {*self.code.co_varnames, *self.code.co_cellvars, *self.code.co_freevars}

    @functools.cached_property
    def inner_functions(self) -> dict[str, ast.FunctionDef]:
        return {node.name: node for node in walk_scope(self.definition.body) if isinstance(node, ast.FunctionDef)}

    def value_of(self, node: ast.expr) -> Any:
        """What a name, or a chain of attributes, stands for. It runs no code of the user's."""
        if isinstance(node, ast.Name):
            return (self.values if node.id in self.local_names else self.globals).get(node.id, _UNKNOWN)
        if isinstance(node, ast.Attribute) and (owner := self.value_of(node.value)) is not _UNKNOWN:
            member = inspect.getattr_static(owner, node.attr, _UNKNOWN)
            on_class = member is inspect.getattr_static(type(owner), node.attr, None)
            if type(member) in (staticmethod, classmethod) or (type(member) is FunctionType and on_class):
                return member.__get__(*((None, owner) if issubclass(type(owner), type) else (owner, type(owner))))
            return member
        return _UNKNOWN


def scope_of(function: Any) -> Scope | None:
    """Return a function's variables and code. None for a library's function, and for one without source."""
    owner = function.__self__ if type(function) is MethodType else None
    function = function.__func__ if owner is not None else function
    while type(function) is FunctionType and "__wrapped__" in vars(function):
        function = function.__wrapped__  # type: ignore[attr-defined]
    if type(function) is not FunctionType or not (definition := definition_of(function.__code__)):
        return None
    values: dict[str, Any] = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        values |= {name: cell.cell_contents} if cell != type(cell)() else {}
    if owner is not None:
        values |= dict.fromkeys(parameters_of(definition)[:1], owner)
    return Scope(function.__code__, definition, function.__globals__, values)


def changes_in(nodes: Iterable[ast.AST], scope: Scope, given: Iterable[str] = ()) -> list[Change]:
    """List what this code may change outside itself.

    `given` are variables that `nodes` may assign, but which hold an outer object to begin with.
    """
    return _Reader(scope, {}).read(list(nodes), given)


class _Reader(ast.NodeVisitor):
    def __init__(self, scope: Scope, summaries: dict[object, list[Change]]) -> None:
        self._scope = scope
        self._summaries = summaries
        self._changes: list[Change] = []
        self._origins: dict[str, Origins] = {}
        self._outer: set[str] = set()  # by `global` and `nonlocal`

    def read(self, nodes: list[ast.AST], given: Iterable[str]) -> list[Change]:
        declared = [*walk_scope(self._scope.definition.body), *walk_scope(nodes)]
        self._outer = {name for node in declared if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}
        self._origins = {name: Origins() for name in names_bound(nodes) if name not in self._outer}
        self._origins |= {name: Origins([name]) for name in given}
        self._visit_all(nodes)
        return self._changes

    def _visit_all(self, nodes: Iterable[ast.AST]) -> None:
        for node in nodes:
            self.visit(node)

    def _origins_of(self, node: ast.AST) -> Origins:
        match node:
            case ast.Name(id=name) if name in self._origins:
                return self._origins[name]
            case ast.Name(id=name):
                return Origins() if self._is_library(node) else Origins([name])
            case ast.Subscript(slice=ast.Slice()):
                return Origins()
            case ast.Attribute(value=inner) | ast.Subscript(value=inner) | ast.Starred(value=inner):
                return self._origins_of(inner)
            case ast.Call(func=ast.Attribute(value=inner, attr=name)) if name in _PASSING_METHODS:
                return self._origins_of(inner)
            case ast.Call(func=ast.Name(id=name), args=parts) if name in _PASSING_FUNCTIONS:
                return Origins().union(*map(self._origins_of, parts))
            case ast.BoolOp(values=parts):
                return Origins().union(*map(self._origins_of, parts))
            case ast.IfExp(body=first, orelse=second):
                return self._origins_of(first) | self._origins_of(second)
        return Origins()

    def _is_library(self, node: ast.expr) -> bool:
        value = self._scope.value_of(node)
        if issubclass(type(value), ModuleType):
            return not owner_of_namespace(vars(value)).writes_builders
        return type(value).__name__ == "LazyModule"

    def _note(self, origins: Iterable[str], text: str, node: Any) -> None:
        for name in sorted(origins):
            is_global = name not in self._scope.local_names and name not in self._origins
            self._changes.append(Change(name, text, self._scope.code.co_filename, node.lineno, is_global))

    def _change(self, changed: ast.expr, shown: ast.expr | None = None) -> None:
        self._note(self._origins_of(changed), ast.unparse(shown or changed), changed)

    def _assign(self, target: ast.expr, origins: Origins) -> None:
        match target:
            case ast.Name(id=name) if name in self._outer:
                self._note([name], name, target)
            case ast.Name(id=name):
                self._origins[name] = origins
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                for part in parts:
                    self._assign(part, origins)
            case _:
                self.visit(target)

    def visit_Assign(self, node: ast.Assign) -> None:
        self.visit(node.value)
        for target in node.targets:
            self._assign(target, self._origins_of(node.value))

    def visit_AnnAssign(self, node: ast.AnnAssign | ast.NamedExpr) -> None:
        if node.value:
            self.visit(node.value)
            self._assign(node.target, self._origins_of(node.value))

    visit_NamedExpr = visit_AnnAssign

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        self.visit(node.value)
        if isinstance(node.value, ast.List | ast.ListComp | ast.Set | ast.Dict):  # These extend the target in place.
            self._change(node.target)
        self._assign(node.target, self._origins_of(node.target))

    def visit_Attribute(self, node: ast.Attribute | ast.Subscript) -> None:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            self._change(node.value, node if isinstance(node, ast.Attribute) else None)

    visit_Subscript = visit_Attribute

    def _visit_branches(self, *branches: list[ast.stmt]) -> None:
        before, after = self._origins, dict[str, Origins]()
        for branch in branches:
            self._origins = dict(before)
            self._visit_all(branch)
            after |= {name: after.get(name, Origins()) | origins for name, origins in self._origins.items()}
        self._origins = after

    def visit_If(self, node: ast.If | ast.While) -> None:
        self.visit(node.test)
        self._visit_branches(node.body, node.orelse)

    visit_While = visit_If

    def visit_For(self, node: ast.For) -> None:
        self.visit(node.iter)
        self._assign(node.target, self._origins_of(node.iter))
        self._visit_branches(node.body, node.orelse)

    def visit_ListComp(self, node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp) -> None:
        before = dict(self._origins)
        for clause in node.generators:
            self._assign(clause.target, self._origins_of(clause.iter))
        self.generic_visit(node)
        self._origins = before

    visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_ListComp

    def visit_Lambda(self, node: ast.Lambda) -> None:
        before = self._origins
        self._origins = before | dict.fromkeys(parameters_of(node), Origins())
        self.visit(node.body)
        self._origins = before

    def visit_FunctionDef(self, node: ast.FunctionDef) -> None:
        """Skip a nested function, which is read where it is called."""

    def visit_Call(self, node: ast.Call) -> None:
        self.generic_visit(node)
        callee, scope = node.func, self._scope
        *owners, name = ast.unparse(callee).split(".")
        function = scope.value_of(callee)
        if isinstance(callee, ast.Name) and name in scope.inner_functions:
            self._call(node, scope, scope.inner_functions[name], [])
        elif (helper := self._helper(function)) is not None:
            bound = [callee.value] if isinstance(callee, ast.Attribute) and type(function) is MethodType else []
            self._call(
                node, helper, helper.definition, bound if type(function) is not MethodType else bound or [callee]
            )
        elif _draws_from_global_state(owners, name, function) and not self._is_own_variable(owners):
            self._changes.append(Change(RANDOM_STATE, ast.unparse(callee), scope.code.co_filename, node.lineno, True))
        elif isinstance(callee, ast.Attribute) and name in _CHANGING_METHODS | _DRAWING_METHODS:
            self._change(callee.value)
        if name in _CHANGING_FUNCTIONS and node.args:
            self._change(node.args[0])

    def _is_own_variable(self, owners: list[str]) -> bool:
        """Whether the name is the function's own variable, as in `random = np.random.default_rng(seed)`."""
        assigned = (each for each in walk_scope(self._scope.definition.body) if isinstance(each, ast.Name))
        return bool(owners) and any(each.id == owners[0] and isinstance(each.ctx, ast.Store) for each in assigned)

    def _helper(self, function: Any) -> Scope | None:
        plain = function.__func__ if type(function) is MethodType else function
        if type(plain) is not FunctionType:
            return None
        package = str(plain.__globals__.get("__package__") or "").partition(".")[0]
        ours = package not in ("", "tensorflow_datasets") and str(self._scope.globals.get("__name__")).startswith(
            package
        )
        return scope_of(function) if ours or owner_of_namespace(plain.__globals__).writes_builders else None

    def _call(self, call: ast.Call, scope: Scope, definition: ast.FunctionDef, first: list[ast.expr]) -> None:
        parameters = parameters_of(definition)
        if definition not in self._summaries:
            self._summaries[definition] = []  # It may call itself.
            self._summaries[definition] = _Reader(scope, self._summaries).read(list(definition.body), parameters)
        passed = dict(zip(parameters, [*first, *call.args], strict=False))
        passed |= {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
        defaults = dict(zip(reversed(definition.args.args), reversed(definition.args.defaults), strict=False))
        lasting = {each.arg for each, value in defaults.items() if not isinstance(value, ast.Constant)}
        for change in self._summaries[definition]:
            name = change.variable
            if name in passed and not change.is_global:
                for origin in sorted(self._origins_of(passed[name])):
                    is_global = origin not in self._scope.local_names and origin not in self._origins
                    self._changes.append(replace(change, variable=origin, is_global=is_global))
            elif change.is_global or name in lasting or (name not in parameters and scope is not self._scope):
                self._changes.append(replace(change, is_global=True))
            elif name not in parameters:  # An inner function changes a variable of this one.
                self._changes += [replace(change, variable=each) for each in self._origins.get(name, [name])]


def _draws_from_global_state(owners: list[str], name: str, function: Any) -> bool:
    if (
        "random" in owners[:2]
        and len(owners) <= 2
        and not any("(" in owner for owner in owners)
        and owners[0] != "self"
    ):
        return name not in _OWN_GENERATORS and not name.startswith("stateless")
    # As after `from random import shuffle`.
    owner = getattr(function, "__self__", None) if not owners and inspect.isroutine(function) else None
    return type(owner).__name__ in ("Random", "RandomState")
