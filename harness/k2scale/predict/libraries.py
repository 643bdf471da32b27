"""Which shared libraries are traced, as patterns for their paths."""

from __future__ import annotations

import ast
import contextlib
import csv
import ctypes.util
import fnmatch
import functools
import re
import sys
from pathlib import Path
from typing import NamedTuple, Sequence

from k2scale.builds.env import installed
from k2scale.builds.env.own_python import describe
from k2scale.builds.process import ISOLATED
from k2scale.errors import BadInputError
from k2scale.probe.catalog import is_shipped
from k2scale.probe.declaration import Declaration
from k2scale.probe.experiment import Build

# Graph libraries keep their arrays in torch. It counts in 64 bits, and is slow to trace.
_ONLY_IF_NAMED = ("torch",)
_LIBRARY = re.compile(r"\.so(\.\d+)*$")


class _Wheel(NamedTuple):
    names: set[str]
    """Its own, and those of its modules."""
    libraries: list[str]


def library_patterns(build: Build, workload: Declaration, added: Sequence[str]) -> list[str]:
    """The package under test, numpy, what the workload imports or lies beside, and `added`."""
    package, imported = build.info.package, _imported(workload.path).difference(_ONLY_IF_NAMED)
    patterns = [*_named(package), *_brought_by(build, package), *_installed("numpy")]
    patterns += (pattern for name in imported for pattern in _installed(name))
    if not is_shipped(workload):
        patterns += (pattern for name in imported for pattern in _brought_by(build, name))
        patterns += map(str, _beside(workload))
    return sorted({*patterns, *(each for name in added for each in _chosen(name, build, workload))})


@functools.lru_cache(maxsize=4096)
def is_traced(path: str, patterns: tuple[str, ...]) -> bool:
    """As the tool matches them: only * and ? are special."""
    return any(fnmatch.fnmatchcase(path, each.replace("[", "[[]")) for each in patterns)


def may_run_compiled_code(build: Build, workload: Declaration, added: Sequence[str]) -> bool:
    """False where all that the workload imports is plain Python, so a trace would be empty."""
    if added or is_shipped(workload) or _beside(workload):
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
    """Also outside its folder, where builds from source keep libraries."""
    module = package.replace("-", "_")
    # `python` stands for an environment without the package, whose interpreter is not under test.
    loose = [] if package == "python" else [f"*/_{module}.*so", f"*/lib{module}*.so*"]
    return [*_installed(module), *loose]


def _beside(workload: Declaration) -> list[Path]:
    return [path.resolve() for path in workload.path.parent.glob("*.so*")]


def _brought_by(build: Build, name: str) -> list[str]:
    """Every library in the wheel of a package or module, wherever the wheel puts it."""
    wanted = installed.normalize(name)
    return [path for wheel in _wheels(build) if wanted in wheel.names for path in wheel.libraries]


def _wheels(build: Build) -> list[_Wheel]:
    return _read_wheels(build.python, tuple(build.env.items()), build.info.key)


@functools.lru_cache(maxsize=16)
def _read_wheels(python: Path, env: tuple[tuple[str, str], ...], _key: str) -> list[_Wheel]:
    wheels = []
    folders = describe(python, {**ISOLATED, **dict(env)}).folders
    for name, each in installed.distributions(folders).items():
        files = [row[0] for row in csv.reader((each.read_text("RECORD") or "").splitlines()) if row]
        modules = {file.partition("/")[0].partition(".")[0] for file in files}
        libraries = (Path(str(each.locate_file(file))) for file in filter(_LIBRARY.search, files))
        names = {name, *map(installed.normalize, modules)}
        wheels.append(_Wheel(names, [str(path.resolve()) for path in libraries]))
    return wheels


def _chosen(name: str, build: Build, workload: Declaration) -> list[str]:
    path = Path(name).expanduser().resolve()
    if "/" in name and path.exists():
        return [f"{path}/*" if path.is_dir() else str(path)]
    if "/" not in name and ".so" in name:
        return [f"*/{name}", f"*/{name}.*"]
    if "/" not in name and _exists(name, build, workload):
        return [*_named(name), *_brought_by(build, name)]
    raise BadInputError(
        f"--library {name} does not exist in {build.info.label}. Give a package's name, "
        "a library's file name, or the path of a library or a folder."
    )


def _exists(name: str, build: Build, workload: Declaration) -> bool:
    wheels, patterns = _wheels(build), tuple(_named(name))
    known = [*map(str, _beside(workload)), *(path for each in wheels for path in each.libraries)]
    return (
        any(installed.normalize(name) in each.names for each in wheels)
        or any(is_traced(path, patterns) for path in known)
        or name in getattr(sys, "stdlib_module_names", ())
        or bool(ctypes.util.find_library(name))
    )
