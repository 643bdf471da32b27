"""Reads k2scale's part of asv.conf.json."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from k2scale.asv_plugin.plan import BenchmarkCase, Suite
from k2scale.builds.sources import Sources
from k2scale.errors import BadInputError, UnavailableError, unknown
from k2scale.probe.catalog import check_workload, find_workload, is_shipped
from k2scale.probe.declaration import Declaration
from k2scale.probe.machine import require_device
from k2scale.records import Revision
from k2scale.units import parse_bytes, parse_size

RELEASES = "releases"
_EVERY_BUILTIN = "*"

_DEFAULTS = {
    "workloads": [_EVERY_BUILTIN],
    "needs": [],
    "find_links": [],
    "nightly": False,
    "python_version": "",
    "memory": "1GiB",
    "gpu_memory": "1GiB",
    "timeout": 120,
    "results": "results",
}
_KINDS: dict[type, str] = {list: "a list", dict: "an object"}
_CASE_DEFAULTS = {
    "workload": "",
    "name": "",
    "set": {},
    "sizes": [],
    "from": "",
    "to": "",
    "real_size": "",
}

# For a configured workload that gives none: the sizes to time, and the top of its search.
_BUILTIN = {
    "arc-sort": ([10**4, 10**5, 10**6], 10**7),
    "compose-hlg": ([10**3, 10**4, 10**5], 10**6),
    "compose-lg": ([10**3, 10**4, 10**5], 3 * 10**5),
    "connect": ([10**4, 10**5, 10**6], 10**7),
    "ctc-loss": ([8, 32, 64], 500),
    "ctc-topo": ([100, 300, 1000], 3000),
    "cupy-spgemm": ([10**4, 10**5, 10**6], 10**7),
    "determinize": ([10**3, 10**4, 10**5], 10**6),
    "index-fsa": ([1, 4, 8], 2**12),
    "index-ragged": ([10**5, 10**6, 10**7], 2**27),
    "index-skewed": ([10**3, 10**4, 5 * 10**4], 2**22),
    "intersect-dense": ([1, 2, 4], 16),
    "intersect-device": ([10**3, 10**4, 10**5], 10**6),
    "levenshtein": ([1, 2, 8], 32),
    "load-graph": ([10**3, 10**4, 10**5], 10**6),
    "mmi-loss": ([1, 2, 8], 64),
    "nbest": ([8, 32, 64], 500),
    "pipeline": ([10**2, 10**3, 10**4], 10**5),
    "remove-epsilon": ([10**3, 10**4, 10**5], 10**6),
    "rescore-lattice": ([1, 2, 8], 64),
    "rnnt-decode": ([1, 2, 8], 64),
    "rnnt-loss": ([2, 4, 8], 200),
    "serialize": ([10**4, 10**5, 10**6], 10**7),
    "shortest-path": ([16, 64, 256], 2000),
    "sort-ragged": ([10**4, 10**5, 10**6], 10**7),
    "swoosh": ([10**4, 10**5, 10**6], 10**7),
    "torch-index": ([10**5, 10**6, 10**7], 2**27),
    "total-scores": ([16, 64, 256], 2000),
}
_OTHER = (100, 1000)


@dataclass(frozen=True)
class Settings:
    sources: Sources
    suite: Suite
    env_dir: Path
    results_dir: Path
    offline: bool = False
    """No index and no remote may be asked."""
    installed: Revision | None = None
    """What the existing environment holds, if the command runs in one."""


def read_settings(conf: Any) -> Settings:
    """Check the configuration, before anything slow starts. Paths count from its folder."""
    own = _with_defaults(getattr(conf, "k2scale", {}), _DEFAULTS, '"k2scale"')
    command = conf.build_command
    repo = None if conf.repo == RELEASES else conf.repo
    if command and not repo:
        raise BadInputError(
            f'In asv.conf.json, "build_command" needs a repository as "repo", not "{RELEASES}".'
        )
    if own["nightly"] not in ("True", "False"):
        raise BadInputError('In asv.conf.json, "nightly" must be true or false.')
    sources = Sources(
        package=conf.project,
        needs=tuple(map(str, own["needs"])),
        python_version=own["python_version"] or None,
        find_links=tuple(map(str, own["find_links"])),
        nightly=own["nightly"] == "True",
        repo=repo,
        build_command=" && ".join(command) if isinstance(command, list) else command,
        device=_best_device(),
    )
    if not own["timeout"].replace(".", "", 1).isdecimal() or not float(own["timeout"]):
        raise BadInputError('In asv.conf.json, "timeout" must be a number of seconds above 0.')
    entries = own["workloads"]
    suite = Suite(
        _read_cases(entry for entry in entries if entry != _EVERY_BUILTIN),
        _read_cases(_BUILTIN if _EVERY_BUILTIN in entries else ()),
        memory_bytes=parse_bytes(own["memory"]),
        gpu_memory_bytes=parse_bytes(own["gpu_memory"]),
        timeout_seconds=float(own["timeout"]),
        store=str(Path(own["results"]).absolute()),
    )
    return Settings(sources, suite, Path(conf.env_dir).absolute(), Path(conf.results_dir))


def _with_defaults(given: object, defaults: Mapping[str, Any], place: str) -> dict[str, Any]:
    """Lists and objects stay as they are; any other value becomes text, as a flag's would be."""
    if not isinstance(given, dict):
        raise BadInputError(f"In asv.conf.json, {place} must be an object, not {given!r}.")
    values = {}
    for key, value in {**defaults, **given}.items():
        if key not in defaults:
            raise unknown(f"key of {place} in asv.conf.json", key, defaults)
        nested = isinstance(defaults[key], list | dict)
        if not isinstance(value, type(defaults[key]) if nested else str | int | float):
            wanted = _KINDS[type(defaults[key])] if nested else "a single value"
            raise BadInputError(f'In asv.conf.json, "{key}" must be {wanted}, not {value!r}.')
        values[key] = value if nested else str(value)
    return values


def _read_cases(entries: Iterable[object]) -> list[BenchmarkCase]:
    # A later entry replaces an earlier one of its name.
    return list({case.name: case for case in map(_read_case, entries)}.values())


def _read_case(entry: object) -> BenchmarkCase:
    given = {"workload": entry} if isinstance(entry, str) else entry
    own = _with_defaults(given, _CASE_DEFAULTS, 'an entry of "workloads"')
    options = {key: str(value) for key, value in own["set"].items()}
    check_workload(own["workload"], options)
    workload = find_workload(own["workload"])
    name = own["name"] or "_".join([workload.path.stem, *map("_".join, options.items())])
    sizes, largest = _usual_sizes(workload)
    largest = parse_size(own["to"]) if own["to"] else largest
    return BenchmarkCase(
        # asv passes over a class whose name starts with an underscore.
        name=re.sub(r"\W", "_", name).lstrip("_"),
        workload=own["workload"] if is_shipped(workload) else str(workload.path),
        options=options,
        sizes=[parse_size(str(size)) for size in own["sizes"]] or sizes,
        smallest=parse_size(own["from"]) if own["from"] else None,
        largest=largest,
        real_size=parse_size(own["real_size"]) if own["real_size"] else largest,
    )


def _best_device() -> str:
    try:
        return require_device("cuda")
    except UnavailableError:
        return "cpu"


def _usual_sizes(workload: Declaration) -> tuple[list[int], int | None]:
    """Any other workload gets small sizes, and the range that `k2scale limit` would search."""
    if workload.name in _BUILTIN:
        return _BUILTIN[workload.name]
    return sorted({max(size, workload.smallest) for size in _OTHER}), None
