"""Copies a built-in workload's functions, and all that they use and run, into one source."""

from __future__ import annotations

import ast
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from k2scale.runner.catalog import PACKAGE_FOLDER

_IMPORTS = ast.Import | ast.ImportFrom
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
    """Loads k2scale's modules. The rest stay imports."""

    def __init__(self) -> None:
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
        if name not in self._by_name and name.partition(".")[0] == "k2scale":
            stem = PACKAGE_FOLDER.parent.joinpath(*name.split("."))
            for path in (stem.with_suffix(".py"), stem / "__init__.py"):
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
            inner = self._modules.find(f"{node.module}.{alias.name}")
            self._module.links[alias.asname or alias.name] = inner or Symbol(origin, alias.name)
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


def bundle(source: str, wanted: Iterable[str]) -> str:
    """The source that `wanted` needs, without annotations, docstrings or any import of k2scale."""
    modules = Modules()
    root = modules.parse("__main__", source)
    collector = _Collector()
    for name in wanted:
        target = collector.need(Symbol(root, name))
        if target and target.module is not root:
            # Its definition may be renamed, and the script must still have this name.
            alias = ast.parse(f"{name} = {name}").body[0]
            root.body.append(alias)
            collector.keep(root, alias)
    collector.rename(root)
    kept = [
        statement
        for module in modules.in_import_order
        for statement in module.body
        if statement in collector.kept
    ]
    return _layout(sorted(kept, key=lambda statement: not isinstance(statement, _IMPORTS)))


def _layout(statements: list[ast.stmt]) -> str:
    pieces: list[str] = []
    for statement in statements:
        text = ast.unparse(ast.fix_missing_locations(statement))
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            pieces.append(f"\n{text}\n")
        elif not (isinstance(statement, _IMPORTS) and text in pieces):
            pieces.append(text)
    return "\n".join(pieces).replace("\n\n\n", "\n\n").strip() + "\n"


class _Collector(ast.NodeTransformer):
    """Keeps statements, and through their names every definition that they reach."""

    def __init__(self) -> None:
        self.kept: set[ast.stmt] = set()
        self._uses: dict[Symbol, list[ast.Name]] = {}
        self._all_locals: set[str] = set()
        self._module = Module("", [])
        self._locals: set[str] = set()

    def need(self, symbol: Symbol) -> Symbol | None:
        link = symbol.module.links.get(symbol.name)
        if isinstance(link, Symbol):
            return self.need(link)
        if symbol.name not in symbol.module.definitions:
            return None
        if symbol not in self._uses:
            self._uses[symbol] = []
            for statement in symbol.module.definitions[symbol.name]:
                self.keep(symbol.module, statement)
        return symbol

    def keep(self, module: Module, statement: ast.stmt) -> None:
        if statement not in self.kept:
            self.kept.add(statement)
            outer = self._module, self._locals
            self._module, self._locals = module, set()
            self.visit(statement)
            self._module, self._locals = outer

    def rename(self, root: Module) -> None:
        """One namespace now holds all the modules' names, so a clash gets a prefix."""
        taken = Counter(symbol.name for symbol in self._uses)
        for symbol, uses in self._uses.items():
            definitions = symbol.module.definitions[symbol.name]
            clashes = taken[symbol.name] > 1 or symbol.name in self._all_locals
            name = symbol.name
            if clashes and symbol.module is not root and not isinstance(definitions[0], _IMPORTS):
                name = f"{symbol.module.name.rpartition('.')[2].strip('_')}_{name.strip('_')}"
            for use in uses:
                use.id = name
            for definition in definitions:
                if isinstance(definition, ast.FunctionDef | ast.ClassDef):
                    definition.name = name

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id in self._locals:
            return node
        if isinstance(node.ctx, ast.Store) and node.id in self._module.links:
            return node
        return self._use(Symbol(self._module, node.id), node) or node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if isinstance(node.value, ast.Name) and node.value.id not in self._locals:
            link = self._module.links.get(node.value.id)
            if isinstance(link, Module):
                return self._use(Symbol(link, node.attr), ast.Name(node.attr, node.ctx)) or node
        return self.generic_visit(node)

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(node.arg)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        # A dataclass needs its fields annotated, but not with what.
        kept = "ClassVar" in ast.unparse(node.annotation)
        node.annotation = node.annotation if kept else ast.Name("object", ast.Load())
        if isinstance(node.target, ast.Name) and node.target.id in self._locals:
            node.value = node.value and self.visit(node.value)
            return node
        return self.generic_visit(node)

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else self.generic_visit(node)

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        outer = self._locals
        node.bases = [self.visit(each) for each in node.bases]
        node.decorator_list = [self.visit(each) for each in node.decorator_list]
        body = []
        for statement in node.body:
            # A class's own names are visible in its statements, but not in its methods.
            own = set() if isinstance(statement, ast.FunctionDef) else set(bound_names(statement))
            self._locals = outer | own
            body.append(self.visit(statement))
        self._locals, node.body = outer, list(filter(None, body))
        return fill_empty_body(node)

    def generic_visit(self, node: ast.AST) -> ast.AST:
        outer = self._locals
        if isinstance(node, ast.FunctionDef):
            node.returns = None
        if isinstance(node, SCOPES):
            self._locals = outer | local_names(node)
            self._all_locals |= self._locals
        super().generic_visit(node)
        self._locals = outer
        return fill_empty_body(node)

    def _use(self, symbol: Symbol, node: ast.Name) -> ast.Name | None:
        target = self.need(symbol)
        if target is None:
            return None
        self._uses[target].append(node)
        return node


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
