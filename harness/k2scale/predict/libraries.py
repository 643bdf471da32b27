"""Which native code is traced: all of it, but for the runtime and torch unless they are named."""

from __future__ import annotations

import ast
import csv
import ctypes.util
import fnmatch
import functools
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from k2scale.builds.env import installed
from k2scale.builds.env.own_python import describe
from k2scale.builds.process import ISOLATED
from k2scale.errors import BadInputError
from k2scale.probe.catalog import is_shipped
from k2scale.probe.declaration import Declaration
from k2scale.probe.experiment import Build

LOADER = "*/ld-linux-x86-64.so.2", "*/ld-2.*.so"
# By their full names, as a user's own library may well be called libm.so.
_GLIBC = ("c", "m", "mvec", "dl", "pthread", "rt", "util", "resolv", "nss_*")
_RUNTIME = (
    "*/lib-dynload/*",
    "*/libpython3*.so*",
    *LOADER,
    "*/gconv/*",
    "*/*-amd64-linux",  # valgrind's own
    "*/vgpreload_*",
    *(f"*/lib{name}{version}" for name in _GLIBC for version in (".so.?", "-2.*.so")),
    *(f"*/lib{name}.so.*" for name in ("ffi", "gcc_s", "stdc++", "c++", "c++abi", "unwind")),
    *(f"*/lib{name}*.so*" for name in ("gcc_s-", "gomp", "iomp5")),
    "*/libomp.so*",
)
# The standard modules hand these their data in pieces that fit, which no trace sees. So they are
# part of the interpreter, unless other code calls them.
BACKENDS = tuple(
    f"*/lib{name}.so.*"
    for name in ("z", "bz2", "lzma", "zstd", "crypto", "ssl", "sqlite3", "expat")
)
# Graph libraries keep their arrays in torch. It counts in 64 bits, and is slow to trace.
_TORCH = (
    *(f"*-packages/{folder}/*" for folder in ("torch", "torch.libs", "functorch", "nvidia/*/lib")),
    # Where it was built from source.
    *(f"*/{name}.so" for name in ("libtorch", "libtorch_cpu", "libtorch_python", "libc10")),
)
# No function of these calls another library or starts a process, but for the words below.
_PLAIN_MODULES = {
    *("__future__", "array", "bisect", "collections", "contextlib", "copy", "dataclasses", "enum"),
    *("functools", "gc", "heapq", "itertools", "json", "math", "mmap", "os", "pathlib", "random"),
    *("re", "resource", "signal", "string", "struct", "sys", "threading", "time", "typing"),
}
_LOADS_OR_STARTS = re.compile(
    r"\b(system|popen|fork\w*|\w*spawn\w*|exec\w*|eval|getattr|vars|globals|mkfifo|modules"
    r"|meta_path|sys\.path|from sys|sys as|__import__|__builtins__|__dict__|__loader__|__spec__)\b"
)
_LIBRARY = re.compile(r"\.so(\.\d+)*$")


class _Wheel(NamedTuple):
    names: set[str]
    """Its own, and those of its modules."""
    libraries: list[str]


class Selection(NamedTuple):
    """Patterns for the paths of libraries. All code is traced that the last two do not match."""

    named: list[str]
    """Traced in any case."""
    runtime: list[str]
    """The interpreter with its standard modules, and the C and C++ runtime."""
    torch: list[str]


def select_libraries(
    build: Build, workloads: Sequence[Declaration], added: Sequence[str]
) -> Selection:
    """`added` is what --library names. Raises BadInputError for one that does not exist."""
    under_test = ["torch"] if build.info.package == "torch" else []
    beside = [str(path) for workload in workloads for path in workload.path.parent.glob("*.so*")]
    named = [pattern for name in (*under_test, *added) for pattern in _chosen(name, build, beside)]
    return Selection(named, [str(build.python.resolve()), *_RUNTIME], [*_TORCH])


def matches(path: str, patterns: Sequence[str]) -> bool:
    """As the tool matches them: only * and ? are special."""
    return any(fnmatch.fnmatchcase(path, pattern.replace("[", "[[]")) for pattern in patterns)


def is_plain_python(build: Build, workload: Declaration) -> bool:
    """Whether its source proves that a trace would find no library at work, and no subprocess."""
    if is_shipped(workload):
        return False
    folders = [
        workload.path.parent,
        *map(Path, filter(None, build.env.get("PYTHONPATH", "").split(os.pathsep))),
        *build.python.parents[1].glob("lib/*/site-packages"),
    ]
    sources, seen = [workload.path], set[str]()
    for source in sources:
        try:
            tree = ast.parse(source.read_bytes())
        except (OSError, SyntaxError, ValueError):
            return False
        if _LOADS_OR_STARTS.search(ast.unparse(tree)):
            return False
        for name in _imported(tree) - seen:
            seen.add(name)
            # A package or an extension of that name would be imported before a plain file.
            ends = "", ".py", "*.so"
            files = [path for folder in folders for end in ends for path in folder.glob(name + end)]
            if any(path.suffix != ".py" for path in files) or not (files or name in _PLAIN_MODULES):
                return False
            sources += files
    return True


def _imported(tree: ast.AST) -> set[str]:
    """The top-level packages that a file imports anywhere."""
    modules: list[str] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            modules.append(node.module)
    return {module.partition(".")[0] for module in modules}


def _chosen(name: str, build: Build, beside: Sequence[str]) -> list[str]:
    """A word that is both a path and a package's name stands for both."""
    path, patterns = Path(name).expanduser().resolve(), []
    if path.exists():
        patterns.append(f"{path}/*" if path.is_dir() else str(path))
    if "/" not in name:
        patterns += [f"*/{name}", f"*/{name}.*"] if ".so" in name else _package(name, build, beside)
    if not patterns:
        raise BadInputError(
            f"--library {name} does not exist in {build.info.label}. Give a package's name, "
            "a library's file name, or the path of a library or a folder."
        )
    return patterns


def _package(name: str, build: Build, beside: Sequence[str]) -> list[str]:
    """Its libraries, wherever its wheel or a build from source puts them. Empty if it has none."""
    module = name.replace("-", "_")
    patterns = [f"*-packages/{module}/*", f"*-packages/{module}.*so"]
    patterns += f"*/_{module}.*so", f"*/lib{module}*.so*"
    wheels = _read_wheels(build.python, tuple(build.env.items()), build.info.key)
    own = [wheel for wheel in wheels if installed.normalize(name) in wheel.names]
    known = [*beside, *(path for wheel in wheels for path in wheel.libraries)]
    exists = (
        own
        or any(matches(path, patterns) for path in known)
        or name in sys.stdlib_module_names
        or ctypes.util.find_library(name)
    )
    return [*patterns, *(path for wheel in own for path in wheel.libraries)] if exists else []


@functools.lru_cache(maxsize=16)
def _read_wheels(python: Path, env: tuple[tuple[str, str], ...], _key: str) -> list[_Wheel]:
    wheels = []
    folders = describe(python, {**ISOLATED, **dict(env)}).folders
    for name, wheel in installed.distributions(folders).items():
        record = csv.reader((wheel.read_text("RECORD") or "").splitlines())
        files = [row[0] for row in record if row]
        modules = {file.partition("/")[0].partition(".")[0] for file in files}
        libraries = (Path(str(wheel.locate_file(file))) for file in filter(_LIBRARY.search, files))
        names = {name, *map(installed.normalize, modules)}
        wheels.append(_Wheel(names, [str(path.resolve()) for path in libraries]))
    return wheels
