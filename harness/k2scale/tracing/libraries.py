"""Which shared libraries are traced, as patterns for their paths."""

from __future__ import annotations

import ast
import contextlib
import sys
from pathlib import Path
from typing import Sequence

from k2scale.errors import BadInputError
from k2scale.runner.catalog import is_shipped
from k2scale.runner.declaration import Declaration
from k2scale.runner.experiment import Build

# Graph libraries keep their arrays in torch. It counts in 64 bits, and is slow to trace.
_ONLY_IF_NAMED = ("torch",)


def library_patterns(package: str, workload: Declaration, added: Sequence[str]) -> list[str]:
    """The package under test, numpy, what the workload imports or lies beside, and `added`."""
    patterns = [*_named(package.replace("-", "_")), *_installed("numpy")]
    for name in _imported(workload.path).difference(_ONLY_IF_NAMED):
        patterns += _installed(name)
    if not is_shipped(workload):
        patterns += [str(path.resolve()) for path in workload.path.parent.glob("*.so*")]
    return sorted({*patterns, *(pattern for name in added for pattern in _chosen(name))})


def may_run_compiled_code(build: Build, workload: Declaration, added: Sequence[str]) -> bool:
    """False where all that the workload imports is plain Python, so a trace would be empty."""
    if added or is_shipped(workload) or any(workload.path.parent.glob("*.so*")):
        return True
    folders = [workload.path.parent, *build.python.parents[1].glob("lib/*/site-packages")]
    plain = set(getattr(sys, "stdlib_module_names", ())) - {"ctypes", "importlib"}
    sources = [workload.path]
    for source in sources:
        for name in _imported(source) - plain:
            files = [path for each in folders if (path := each / f"{name}.py").is_file()]
            if not files:
                return True
            plain.add(name)
            sources += files
    return False


def _imported(source: Path) -> set[str]:
    """The top-level packages that a file imports anywhere. One that does not parse has none."""
    modules: list[str] = []
    with contextlib.suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source.read_bytes())):
            if isinstance(node, ast.Import):
                modules += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                modules.append(node.module or "")
    return {module.partition(".")[0] for module in modules}


def _installed(module: str) -> list[str]:
    return [f"*-packages/{module}/*", f"*-packages/{module}.*so"]


def _named(package: str) -> list[str]:
    """Also outside its folder, where old wheels of k2 and builds from source keep libraries."""
    # `python` stands for an environment without the package, whose interpreter is not under test.
    loose = [] if package == "python" else [f"*/_{package}.*so", f"*/lib{package}*.so*"]
    return [*_installed(package), *loose]


def _chosen(name: str) -> list[str]:
    if "/" not in name:
        return [f"*/{name}", f"*/{name}.*"] if ".so" in name else _named(name.replace("-", "_"))
    path = Path(name).expanduser().resolve()
    if not path.exists():
        raise BadInputError(
            f"--library {name} does not exist. Give a package's name, a library's file name, "
            "or the path of a library or a folder."
        )
    return [f"{path}/*" if path.is_dir() else str(path)]
