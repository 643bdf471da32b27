"""Drops the parts of a script that did not run, such as those for other options."""

from __future__ import annotations

import ast
from collections.abc import Collection

from k2scale.reproducer.modules import fill_empty_body


def prune(source: str, lines_run: Collection[int]) -> str:
    return ast.unparse(ast.fix_missing_locations(_Pruner(lines_run).visit(ast.parse(source))))


def _assigns(test: ast.expr) -> bool:
    return any(isinstance(each, ast.NamedExpr) for each in ast.walk(test))


class _Pruner(ast.NodeTransformer):
    def __init__(self, lines_run: Collection[int]) -> None:
        self._lines_run = lines_run

    def _ran(self, statements: list[ast.stmt]) -> bool:
        spans = (range(each.lineno, (each.end_lineno or 0) + 1) for each in statements)
        return any(line in self._lines_run for span in spans for line in span)

    def _block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        kept: list[ast.stmt] = []
        for statement in statements:
            if kept and isinstance(kept[-1], ast.Return | ast.Raise):
                break
            result = self.visit(statement)
            kept += result if isinstance(result, list) else [result]
        return kept

    def visit_If(self, node: ast.If) -> ast.AST | list[ast.stmt]:
        if _assigns(node.test):
            return node
        if not self._ran(node.body):
            return self._block(node.orelse)
        if node.orelse and not self._ran(node.orelse):
            return self._block(node.body)
        node.body, node.orelse = self._block(node.body), self._block(node.orelse)
        return fill_empty_body(node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        # One that never ran may still be named in a table, so its name stays.
        last_run = max((i for i, each in enumerate(node.body) if self._ran([each])), default=-1)
        cut_short = last_run + 1 < len(node.body)
        node.body = self._block(node.body[: last_run + 1])
        last = node.body[-1] if node.body else None
        # What follows the last `if` never ran, so its condition always held.
        if cut_short and isinstance(last, ast.If) and not last.orelse and not _assigns(last.test):
            node.body[-1:] = last.body
        return fill_empty_body(node)

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        used = [s for s in node.body if not isinstance(s, ast.FunctionDef) or self._ran(s.body)]
        node.body = self._block(used)
        return fill_empty_body(node)

    def generic_visit(self, node: ast.AST) -> ast.AST:
        return fill_empty_body(super().generic_visit(node))
