"""Which variables a block of statements may read before it has assigned them."""

import ast
from collections.abc import Iterable

from shardwriter.builders.syntax import names_bound, names_read

_TRY: tuple[type[ast.Try], ...] = (ast.Try, getattr(ast, "TryStar", ast.Try))  # Python 3.10 has no `except*`.


def reads_before_assignment(block: list[ast.stmt], variables: set[str]) -> list[ast.Name]:
    flow = _Flow()
    flow.run(block, set(variables))
    return flow.early_reads


class _Flow:
    """Each step takes the variables that may still be unassigned, and returns those that may be so after it."""

    def __init__(self) -> None:
        self.early_reads: list[ast.Name] = []

    def run(self, block: Iterable[ast.AST], unset: set[str]) -> set[str]:
        for node in block:
            unset = self._step(node, unset)
        return unset

    def _step(self, node: ast.AST, unset: set[str]) -> set[str]:
        match node:
            case ast.If():
                unset = self._step(node.test, unset)
                return self.run(node.body, unset) | self.run(node.orelse, unset)
            case ast.For() | ast.While():
                unset = self._step(node.iter if isinstance(node, ast.For) else node.test, unset)
                self.run([node.target, *node.body] if isinstance(node, ast.For) else node.body, unset)
                self.run(node.orelse, unset)
                return unset
            case ast.With():
                return self.run([*node.items, *node.body], unset)
            case _ if isinstance(node, _TRY):
                ends = [self.run([*node.body, *node.orelse], unset)]
                ends += [self.run(handler.body, unset - {handler.name}) for handler in node.handlers]
                self.run(node.finalbody, unset)
                return set().union(*ends)
            case ast.Match():
                unset = self._step(node.subject, unset)
                for case in node.cases:
                    self.run([case.pattern, *filter(None, [case.guard]), *case.body], unset)
                return unset
        self.early_reads += [name for name in names_read(node) if name.id in unset]
        if isinstance(node, ast.Return | ast.Raise | ast.Continue | ast.Break):
            return set()  # Nothing follows it.
        # An assignment inside an expression may be skipped by `and`, `or` or `if`.
        skippable = any(isinstance(each, ast.BoolOp | ast.IfExp) for each in ast.walk(node))
        inner = names_bound(each for each in ast.walk(node) if isinstance(each, ast.NamedExpr) and skippable)
        return unset - (names_bound([node]).keys() - inner.keys())
