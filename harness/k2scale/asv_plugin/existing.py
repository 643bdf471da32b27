"""An environment of the user's own: `asv run --python=same`, or `-E existing:PATH`."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from asv.console import log
from asv.repo import NoSuchNameError

from k2scale.asv_plugin.environment import BuildEnvironment
from k2scale.asv_plugin.plan import BenchmarkCase, TracedValue
from k2scale.asv_plugin.repos import EXISTING, Commits, choose_history, stand_in_hash
from k2scale.asv_plugin.settings import Settings
from k2scale.builds.active import why_k2_fails
from k2scale.builds.env.own_python import NO_VERSION, own_build
from k2scale.errors import BadInputError, UnavailableError
from k2scale.predict.toolchain import tracer_needs_network
from k2scale.probe.experiment import Build
from k2scale.records import BuildInfo, Outcome, Revision
from k2scale.records.codec import digest

_NO_TRACER = (
    "The tracer is not in k2scale's cache, so track_overflow and track_instructions are skipped. "
    "`k2scale trace index-ragged` fetches it, on a connected machine that shares the cache."
)


class ExistingEnvironment(BuildEnvironment):
    """It is only read, and nothing is fetched for it."""

    tool_name = EXISTING
    _needs = ()

    def __init__(
        self, conf: Any, python: str, requirements: dict[str, str], env_vars: dict[Any, str]
    ) -> None:
        self._build = own_build(python, conf.project)
        # asv takes `python` for a parameter, so the website draws a line for each environment.
        super().__init__(conf, _name_of(self._build), requirements, env_vars)

    @property
    def name(self) -> str:
        return self._python

    def install_project(self, conf: Any, repo: Any, commit_hash: str) -> None:
        self._current = commit_hash, self._build
        self._set_commit_hash(commit_hash)

    def trace(self, traced: Sequence[BenchmarkCase], counted: Sequence[BenchmarkCase]) -> list[str]:
        asked: list[tuple[str, int | None]] = [(case.name, None) for case in traced]
        asked += [(case.name, size) for case in counted for size in case.sizes]
        if not asked or not tracer_needs_network():
            return super().trace(traced, counted)
        log.warning(_NO_TRACER)
        self._traced = [TracedValue(*which, Outcome.UNSUPPORTED, _NO_TRACER) for which in asked]
        return []


def _name_of(build: Build) -> str:
    """It stays the same when the package is built again in place, and it gives away no path."""
    info, package = build.info, build.info.package
    # A k2 that is built from source may be on PYTHONPATH, beside folders that do not matter.
    folders = filter(None, build.env["PYTHONPATH"].split(":"))
    modules = (package, f"{package}.py", f"_{package}.*so")
    holders = [path for path in folders if any(any(Path(path).glob(name)) for name in modules)]
    place = digest(str(build.python.parent.resolve()), holders)[:8]
    python = ".".join(str(info.python).split(".")[:2])
    torch = [f"torch{info.torch}"] if info.torch and package != "torch" else []
    return "-".join([EXISTING, f"py{python}", *torch, place])


def existing_python(spec: str) -> str | None:
    """The interpreter that a value of --environment names. asv turns --python=X into ":X"."""
    tool, _, python = spec.partition(":")
    if not tool and re.fullmatch(r"[\d.]+", python):
        raise BadInputError(
            f'--python takes "same" or a path. For Python {python}, set "python_version" in '
            'the object "k2scale" of asv.conf.json.'
        )
    if tool not in ("", EXISTING):
        return None
    return sys.executable if python in ("", "same") else python


def find_installed(python: str, settings: Settings, named_commit: str | None) -> Revision:
    """The commit under which the environment's results are filed. Raises if it cannot run."""
    package = settings.sources.package
    build = own_build(python, package)
    info = build.info
    if info.package == "python":
        raise BadInputError(
            f"{build.python} has no {package}. Name an interpreter that has it with "
            "-E existing:PATH, or leave the flag out to have it installed."
        )
    if package == "k2" and (failure := why_k2_fails(build.python)):
        raise UnavailableError(
            f"In {build.python}, {failure}\nSet the variables that it needs, such as "
            "LD_LIBRARY_PATH, before you start asv. `k2scale exec` sets them for a cached build."
        )
    commit = _resolve(named_commit, settings) if named_commit else _own_commit(info)
    # A repository's commits have no versions to be ordered by.
    version = NO_VERSION if settings.sources.repo else info.version
    return Revision(version, commit, info.date or datetime.now(timezone.utc).isoformat())


def _own_commit(info: BuildInfo) -> str:
    if info.commit:
        return info.commit
    if info.version == NO_VERSION:
        raise BadInputError(
            f"This {info.package} tells neither its commit nor its version. Name the commit "
            "with --set-commit-hash."
        )
    log.warning(
        f"{info.label} tells no commit, so its results are filed under its version. "
        "--set-commit-hash names a commit."
    )
    return stand_in_hash(info.package, info.version)


def _resolve(name: str, settings: Settings) -> str:
    has_clone = settings.sources.repo and Commits.is_at_hand(settings)
    history = Commits if has_clone else choose_history(settings)
    try:
        return str(history(settings, settings.sources.package).get_hash_from_name(name))
    except NoSuchNameError:
        # asv names a file of results by the first eight digits.
        if re.fullmatch(r"[0-9a-f]{8,40}", name.lower()):
            return name.lower()
    raise BadInputError(
        f"--set-commit-hash {name!r} is not known here. Give at least 8 digits of the hash."
    )
