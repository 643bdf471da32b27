"""An asv environment that is whichever k2scale build was last asked for."""

from __future__ import annotations

import os
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import asv_runner
from asv import util
from asv.console import log
from asv.environment import Environment

import k2scale
from k2scale.asv_plugin.plan import BenchmarkCase, SuitePlan, TracedValue
from k2scale.asv_plugin.repos import Commits, LogProgress, Releases
from k2scale.asv_plugin.settings import Settings
from k2scale.asv_plugin.traced import run_tracer
from k2scale.builds.process import search_path
from k2scale.errors import UnavailableError
from k2scale.probe.experiment import Build
from k2scale.worker.nvidia import pynvml_file


class BuildEnvironment(Environment):  # type: ignore[misc]
    """Builds are never installed into it: they lie in k2scale's cache, and it points at one."""

    tool_name = "k2scale"
    matches_python_fallback = False

    def __init__(
        self, conf: Any, python: str, requirements: dict[str, str], env_vars: dict[Any, str]
    ) -> None:
        self._settings: Settings = conf.repo
        self._python = python
        # They are part of the environment's name, so results under other needs stay apart.
        self._requirements = dict.fromkeys(self._needs, "")
        self._current: tuple[str, Build] | None = None
        self._broken: set[str] = set()
        self._traced: list[TracedValue] = []
        super().__init__(conf, python, self._requirements, env_vars)

    @property
    def _needs(self) -> Sequence[str]:
        return self._settings.sources.needs

    @property
    def build(self) -> Build:
        assert self._current, "asv installs a commit before it runs anything"
        return self._current[1]

    @property
    def installed_commit_hash(self) -> str | None:
        return self._current[0] if self._current else None

    @property
    def requirements(self) -> dict[str, str]:
        """asv draws a line for each value, apart from older runs with huge pages."""
        return {**self._requirements, "malloc": "default"}

    @property
    def versions(self) -> dict[str, str]:
        """Saved with the results, so that the build can be named and ordered with no index."""
        sources = self._settings.sources
        return {} if sources.repo else {sources.package: self.build.info.version}

    def create(self) -> None:
        """Link the packages that a benchmark needs, and none of the host's others."""
        folder = Path(self._path)
        folder.mkdir(parents=True, exist_ok=True)
        for source in filter(None, (k2scale.__path__[0], asv_runner.__path__[0], pynvml_file())):
            link = folder / uuid.uuid4().hex
            link.symlink_to(source)
            link.replace(folder / Path(source).name)

    def install_project(self, conf: Any, repo: Commits | Releases, commit_hash: str) -> None:
        self._current = None
        if commit_hash not in self._broken:
            try:
                self._current = commit_hash, repo.candidate(commit_hash).provision(LogProgress())
            except UnavailableError as error:
                log.error(str(error))
                self._broken.add(commit_hash)
        if not self._current:
            raise util.ProcessError(["k2scale", "provision", commit_hash[:8]], 3, "", "")
        self._set_commit_hash(commit_hash)

    def trace(self, traced: Sequence[BenchmarkCase], counted: Sequence[BenchmarkCase]) -> list[str]:
        """Find the current build's overflows and instructions, for the benchmarks to report.

        Returns a sentence for each that is unknown.
        """
        build, suite = self.build, self._settings.suite
        self._traced = run_tracer(build, suite, traced, counted, LogProgress())
        unknown = (value for value in self._traced if value.is_unknown)
        return [f"{value.case} on {build.info.label}: {value.summary}" for value in unknown]

    def run(self, args: list[str], **kwargs: Any) -> Any:
        build = self.build
        plan = SuitePlan(self._settings.suite, build.info, dict(build.env), self._traced)
        folders = os.pathsep.join(filter(None, [self._path, build.env.get("PYTHONPATH")]))
        env = {
            **kwargs.pop("env", os.environ),
            **self._global_env_vars,
            **build.env,
            **plan.as_environment(),
            "PATH": search_path("PATH", [build.python.parent]),
            # asv's script drops the first from its path once it has started, unless told twice.
            "PYTHONPATH": folders,
            "ASV_PYTHONPATH": folders,
        }
        timeout = kwargs.pop("timeout", None) or self._install_timeout
        return util.check_output([str(build.python), *args], env=env, timeout=timeout, **kwargs)
