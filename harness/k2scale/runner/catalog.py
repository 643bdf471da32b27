"""Finds a workload by its name or path."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Mapping

from k2scale.errors import BadInputError, unknown
from k2scale.runner.declaration import Declaration, read_declaration
from k2scale.runner.options import convert_options

PACKAGE_FOLDER = Path(__file__).resolve().parents[1]


def _builtin_paths() -> dict[str, Path]:
    paths = sorted((PACKAGE_FOLDER / "workloads").glob("[!_]*.py"))
    return {path.stem.replace("_", "-"): path for path in paths}


def builtin_workloads() -> list[Declaration]:
    return [read_declaration(path, name) for name, path in _builtin_paths().items()]


def find_workload(reference: str) -> Declaration:
    builtin = _builtin_paths()
    if reference in builtin:
        return read_declaration(builtin[reference], reference)
    path = Path(reference)
    if path.is_file():
        return read_declaration(path, path.name)
    if path.suffix == ".py" or "/" in reference:
        raise BadInputError(
            f"There is no workload file at {reference}. Give the path of a Python file, "
            "or a name from `k2scale workloads`."
        )
    raise unknown("workload", reference, builtin)


def is_shipped(workload: Declaration) -> bool:
    return PACKAGE_FOLDER in workload.path.resolve().parents


def check_workload(reference: str, options: Mapping[str, Any]) -> None:
    """Refuse what can be refused before a build is provisioned."""
    workload = find_workload(reference)
    if is_shipped(workload):
        convert_options(workload, options)
