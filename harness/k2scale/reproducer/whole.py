"""Copies a workload whole, with the modules that it imports from beside it and from k2scale."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from importlib.util import decode_source
from pathlib import Path

from k2scale.probe.catalog import PACKAGE_FOLDER

_UNPACK = '''
def _unpack(files):
    """Make the modules that the workload imports importable."""
    import atexit, pathlib, shutil, sys, tempfile

    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    for name, text in files.items():
        path = pathlib.Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("# coding: utf-8\\n" + text, encoding="utf-8")
    sys.path.insert(0, folder)


_unpack({{
{files}}})

'''


def copy_whole(source: str, beside: Path) -> str:
    """The source as it is, less its `__main__` block, which a probe does not run either."""
    tree = ast.parse(source)
    lines = [f"{line}\n" for line in source.replace("\r\n", "\n").split("\n")]
    futures_end = 0
    for statement in tree.body:
        end = statement.end_lineno or statement.lineno
        if isinstance(statement, ast.ImportFrom) and statement.module == "__future__":
            futures_end = end
        elif _is_main_block(statement):
            lines[statement.lineno - 1 : end] = [""] * (end - statement.lineno + 1)
    files: dict[str, str] = {}
    _add_imported(tree, [], beside, files)
    if files:
        entries = "".join(f"{name!r}: {_literal(text)},\n" for name, text in files.items())
        lines.insert(futures_end, _UNPACK.format(files=entries))
    return "".join(lines)


def _is_main_block(statement: ast.stmt) -> bool:
    tests = ("__name__ == '__main__'", "'__main__' == __name__")
    if not isinstance(statement, ast.If) or statement.orelse:
        return False
    return ast.unparse(statement.test) in tests


def _add_imported(tree: ast.AST, package: list[str], beside: Path, files: dict[str, str]) -> None:
    for parts in _imported(tree, package):
        root = PACKAGE_FOLDER.parent if parts[0] == "k2scale" else beside
        for stem in (Path(*parts[:depth]) for depth in range(1, len(parts) + 1)):
            for name in (f"{stem}.py", f"{stem}/__init__.py"):
                if name in files or not (root / name).is_file():
                    continue
                # k2scale's own would bring in the whole command line.
                is_api = name == "k2scale/__init__.py"
                files[name] = "" if is_api else decode_source((root / name).read_bytes())
                try:
                    module = ast.parse(files[name])
                except SyntaxError:
                    continue  # It may be for another Python, and never imported.
                _add_imported(module, name.split("/")[:-1], beside, files)


def _imported(tree: ast.AST, package: list[str]) -> Iterator[list[str]]:
    """Each dotted name that may be a module which the code imports."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = package[: len(package) + 1 - node.level] if node.level else []
            origin += node.module.split(".") if node.module else []
            yield from ([*origin, alias.name] for alias in node.names)
        elif isinstance(node, ast.Call) and "import" in ast.unparse(node.func) and node.args:
            parts = str(getattr(node.args[0], "value", "")).split(".")
            if all(map(str.isidentifier, parts)):
                yield parts


def _literal(text: str) -> str:
    readable = "'''" not in text and text.endswith("\n")
    return f"r'''{text}'''" if readable else repr(text)
