"""Source files as tables of top-level names, for following a name to its definition."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from k2scale.runner.catalog import PACKAGE_FOLDER

SCOPES = (ast.FunctionDef, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


@dataclass(eq=False)
class Module:
    name: str
    body: list[ast.stmt]
    definitions: dict[str, list[ast.stmt]] = field(default_factory=lambda: defaultdict(list))
    links: dict[str, Module | Symbol] = field(default_factory=dict)
    """Names imported from modules that are copied into the script."""


@dataclass(frozen=True)
class Symbol:
    module: Module
    name: str


class Modules:
    """Loads k2scale's modules, and those beside the workload file. The rest stay imports."""

    def __init__(self, beside: Path | None) -> None:
        self._beside = beside
        self._by_name: dict[str, Module] = {}
        self.in_import_order: list[Module] = []

    def parse(self, name: str, source: str | bytes) -> Module:
        module = self._by_name[name] = Module(name, [])
        tree = _Unlink(self, module).visit(ast.parse(source))
        module.body = tree.body
        for statement in module.body:
            for bound in set(bound_names(statement)):
                module.definitions[bound].append(statement)
        self.in_import_order.append(module)
        return module

    def find(self, name: str) -> Module | None:
        if name not in self._by_name:
            root = PACKAGE_FOLDER.parent if name.partition(".")[0] == "k2scale" else self._beside
            stem = root and root.joinpath(*name.split("."))
            for path in (stem.with_suffix(".py"), stem / "__init__.py") if stem else ():
                if path.is_file():
                    return self.parse(name, path.read_bytes())
        return self._by_name.get(name)


class _Unlink(ast.NodeTransformer):
    """Turns imports of copied modules into links, and gives each other name its own import."""

    def __init__(self, modules: Modules, module: Module) -> None:
        self._modules, self._module = modules, module

    def visit_Import(self, node: ast.Import) -> list[ast.stmt]:
        kept: list[ast.stmt] = []
        for alias in node.names:
            if (alias.asname or "." not in alias.name) and (
                found := self._modules.find(alias.name)
            ):
                self._module.links[alias.asname or alias.name] = found
            else:
                kept.append(ast.Import([alias]))
        return kept

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.stmt]:
        origin = None if node.level else self._modules.find(node.module or "")
        if origin is None:
            names = [] if node.module == "__future__" else node.names
            return [ast.ImportFrom(node.module, [alias], node.level) for alias in names]
        for alias in node.names:
            names = (
                [ast.alias(each) for each in origin.definitions] if alias.name == "*" else [alias]
            )
            for each in names:
                inner = self._modules.find(f"{node.module}.{each.name}")
                self._module.links[each.asname or each.name] = inner or Symbol(origin, each.name)
        return []

    def generic_visit(self, node: ast.AST) -> ast.AST:
        return fill_empty_body(super().generic_visit(node))


def fill_empty_body(node: ast.AST) -> ast.AST:
    if not isinstance(node, ast.Module) and getattr(node, "body", None) == []:
        node.body = [ast.Pass()]  # type: ignore[attr-defined]
    return node


def bound_names(node: ast.AST) -> Iterator[str]:
    """The names that a statement binds in the scope where it stands."""
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        yield node.name
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(node, ast.arg):
        yield node.arg
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif not isinstance(node, SCOPES):
        for child in ast.iter_child_nodes(node):
            yield from bound_names(child)


def local_names(scope: ast.AST) -> set[str]:
    declared = {
        name for each in ast.walk(scope) if isinstance(each, ast.Global) for name in each.names
    }
    return {name for child in ast.iter_child_nodes(scope) for name in bound_names(child)} - declared
