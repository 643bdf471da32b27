"""Keeps released names importable at the paths that they were released under."""

from __future__ import annotations

import functools
import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Callable

MOVED = {
    "builds.history": {"open_history": "builds.select:open_history"},
    "jobs": {},
    "jobs.bisect": {"bisect_history": "history.bisect:bisect_history"},
    "jobs.bisect_question": {
        "Metric": "history:Metric",
        "Question": "history.bisect:BisectRequest",
    },
    "jobs.limit": {"Effort": "limits.find:Effort", "find_limit": "limits.find:find_limit"},
    "jobs.scale": {"measure_scaling": "limits.scale:measure_scaling"},
    "records": {"Limits": "records:Budget"},
    "runner.build": {"Build": "runner.experiment:Build"},
    "runner.output": {"for_the_record": "runner.transcript:anonymize"},
    "search": {},
    "search.noise": {"beyond_noise": "records:Onset.beyond_noise"},
    "search.observations": {"WALLS": "records:WALLS"},
}
"""For each module below `k2scale`, where its released names are now."""


def released_names(module: str) -> Callable[[str], Any]:
    """A `__getattr__` for `module`. One that still exists installs it itself."""
    moved = MOVED[module.partition(".")[2]]

    def look_up(name: str) -> Any:
        if name not in moved:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        home, _, path = moved[name].partition(":")
        found = importlib.import_module(f"k2scale.{home}")
        return functools.reduce(getattr, path.split("."), found)

    return look_up


class _RemovedModules:
    """Last on `sys.meta_path`, so it is asked only about modules that have no file."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, rest = name.partition(".")
        if package != "k2scale" or rest not in MOVED:
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = released_names(module.__name__)


def install() -> None:
    sys.meta_path.append(_RemovedModules())
