"""The commits of --repo as a history, each built with the user's own command."""

from __future__ import annotations

import contextlib
import re
import shlex
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime, timezone
from functools import cached_property, partial
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from k2scale.builds.cache import CacheEntry, CacheSection, Manifest, recall, remember, stamp
from k2scale.builds.candidate import Candidate
from k2scale.builds.clone import Clone, GitError
from k2scale.builds.env import installed
from k2scale.builds.env.layers import Installer, add_sites, identify, python_of, site_of
from k2scale.builds.env.provision import InstallPlan, provision
from k2scale.builds.env.runtimes import find_interpreter
from k2scale.builds.index.files import File
from k2scale.builds.index.settings import read_settings
from k2scale.builds.index.wheels import HOST_PYTHON, Wheel, sha256_of
from k2scale.builds.process import ISOLATED, WRITE_BYTECODE, CommandError, run_logged, search_path
from k2scale.builds.requirements import needs_of, parse_requirement
from k2scale.builds.sources import Sources
from k2scale.errors import BadInputError, UnavailableError
from k2scale.probe.experiment import Build
from k2scale.progress import Progress
from k2scale.records import Revision

_STANDARD_BUILD = "{python} -m pip wheel . --no-deps --verbose -w {wheel_dir}"
_NOTE_SECONDS = 60
_BUILD_TOOLS = ("pip", "setuptools", "wheel")
_COSTLY_SECONDS = 60
"""A build that took this long to fail is not tried again while its log is there."""


def fill_in(command: str, python: Path, wheel_dir: Path) -> str:
    """Other braces stay, since the shell and Python have their own uses for them."""
    values = {"python": python, "wheel_dir": wheel_dir}
    placeholder = r"""(["']?)\{(python|wheel_dir)\}\1"""
    # Quotes of the user's own around a placeholder stay, and make ours needless.
    return re.sub(
        placeholder,
        lambda m: f"{m[1]}{values[m[2]]}{m[1]}" if m[1] else shlex.quote(str(values[m[2]])),
        command,
    )


def _standard_build(checkout: Path) -> str:
    """A project that declares no build requirements is built with those of --needs."""
    project = checkout / "pyproject.toml"
    declares = project.exists() and b"build-system" in project.read_bytes()
    return _STANDARD_BUILD if declares else f"{_STANDARD_BUILD} --no-build-isolation"


def _reporter(activity: str, log: Path, progress: Progress) -> Callable[[float, str], None]:
    """Shows a build's last line, and keeps one each minute for those who read a CI's log."""
    noted = 0

    def report(seconds: float, line: str) -> None:
        nonlocal noted
        progress.doing(f"{activity}: {line}")
        if seconds // _NOTE_SECONDS > noted:
            where = "" if noted else f" (its log is {log})"
            noted = int(seconds // _NOTE_SECONDS)
            progress.note(f"{activity}, {seconds / 60:.0f} min so far{where}: {line}")

    return report


def _install_tools(installer: Installer) -> list[Path]:
    try:
        return [installer.layer([*map(Requirement, _BUILD_TOOLS)]).path]
    except CommandError:
        installer.progress.note("No index offers pip, setuptools and wheel; using Python's own.")
    interpreter = installer.interpreter
    library = interpreter.path.parent.parent / "lib" / f"python{interpreter.minor_version}"
    bundled = [parse_requirement(str(wheel), "") for wheel in library.glob("ensurepip/*/*.whl")]
    offline = replace(installer, settings=replace(installer.settings, indexes=(), find_links=()))
    return [offline.layer(bundled).path] if bundled else []


class CommitBuilder:
    def __init__(self, clone: Clone, sources: Sources) -> None:
        self._clone = clone
        self._sources = sources
        self._command = sources.build_command or ""
        self._python = sources.python_version or HOST_PYTHON
        self._needs = needs_of(sources)
        self._settings = read_settings(sources.find_links)
        self._tool_layers: list[Path] | None = None

    def likely_package(self) -> str:
        named = self._sources.package if self._sources.package != "k2" else self._clone.name
        return str(recall("package", self._clone.source) or named)

    def provision(self, revision: Revision, progress: Progress) -> Build:
        identity = (revision.commit, self._command, self._python, identify(self._needs))
        entry = CacheEntry.named(
            CacheSection.WHEEL, f"{self._clone.name}-{revision.version}", *identity
        )
        failed = recall("failure", entry.id)
        if failed and failed["log"] == stamp(entry.log):
            raise UnavailableError(f"{failed['message']}\nDelete that log to build it again.")

        def make() -> Manifest:
            with self._workspace(progress) as folder:
                return self._build(entry, folder, revision, progress)

        facts = entry.obtain(make, progress).facts
        if self.likely_package() != facts["package"]:
            remember("package", self._clone.source, facts["package"])
        wheel = Wheel(File((entry.path / facts["wheel"]).as_uri(), facts["sha256"]), self._python)
        on_gpu = self._sources.device.startswith("cuda")
        # It runs on the very versions that it was built against.
        needs = [*self._needs, *map(Requirement, facts["pins"])]
        plan = InstallPlan(facts["package"], revision, wheel, needs, on_gpu, from_repo=True)
        return provision(plan, self._settings, progress)

    @contextlib.contextmanager
    def _workspace(self, progress: Progress) -> Iterator[Path]:
        """An empty folder, at one path for all commits: a compiler cache keys on paths."""
        entry = CacheEntry.named(
            CacheSection.REPO, f"{self._clone.name}-workspace", self._clone.source
        )
        entry.obtain(Manifest, progress)
        with entry.changing(progress):
            shutil.rmtree(entry.scratch, ignore_errors=True)  # Left by a build that was killed.
            entry.scratch.mkdir()
            try:
                yield entry.scratch
            finally:
                shutil.rmtree(entry.scratch, ignore_errors=True)

    def _build(
        self, entry: CacheEntry, folder: Path, revision: Revision, progress: Progress
    ) -> Manifest:
        checkout, wheel_dir, environment = (folder / name for name in ("src", "dist", "python"))
        interpreter = find_interpreter(self._python, progress, complete=True)
        installer = Installer(interpreter, self._settings, progress)
        layers = [installer.layer(self._needs).path] if self._needs else []
        versions = installed.versions(map(site_of, layers))
        pins = [
            f"{need.name}=={versions[need.name]}" for need in self._needs if need.name in versions
        ]
        if self._tool_layers is None:
            self._tool_layers = _install_tools(installer)
        layers += self._tool_layers

        activity = f"Building {self._clone.name} {revision.version}"
        progress.doing(activity)
        # A new environment each time, so that what one command installs is not seen by the next.
        installer.create(environment, entry.log)
        add_sites(environment, map(site_of, layers))
        self._clone.check_out(str(revision.commit), checkout, entry.log)
        wheel_dir.mkdir()
        env = {
            **ISOLATED,
            **WRITE_BYTECODE,
            "VIRTUAL_ENV": str(environment),
            "PATH": search_path("PATH", [prefix / "bin" for prefix in (environment, *layers)]),
        }
        if self._settings.find_links:
            env["PIP_FIND_LINKS"] = " ".join(self._settings.find_links)
        command = fill_in(
            self._command or _standard_build(checkout), python_of(environment), wheel_dir
        )
        report = _reporter(activity, entry.log, progress)
        failure = f"The build of commit {revision.version} failed"
        start = time.monotonic()
        try:
            run_logged(["/bin/sh", "-c", command], entry.log, failure, env, checkout, report)
        except CommandError as error:
            if time.monotonic() - start >= _COSTLY_SECONDS:
                remember("failure", entry.id, {"log": stamp(entry.log), "message": str(error)})
            raise

        package, built = self._own_wheel(wheel_dir, f"{failure}: it left", entry.log)
        wheel = built.replace(entry.path / built.name)
        facts = {"package": package, "wheel": wheel.name, "sha256": sha256_of(wheel), "pins": pins}
        return Manifest(facts)

    def _own_wheel(self, folder: Path, failure: str, log: Path) -> tuple[str, Path]:
        """`pip wheel` also leaves the dependencies' wheels: ours is the one that none requires."""
        wheels = {
            release[0]: path
            for path in sorted(folder.glob("*.whl"))
            if (release := File(path.as_uri()).release)
        }
        required = {name for path in wheels.values() for name in installed.required_by(path)}
        roots = [name for name in wheels if name not in required]
        for name in (canonicalize_name(self._sources.package), *(roots if len(roots) == 1 else ())):
            if name in wheels:
                return name, wheels[name]
        found = f"wheels of {', '.join(wheels)}" if wheels else "no wheel"
        raise UnavailableError(
            f"{failure} {found} in {{wheel_dir}}, where one package's is needed. Its log is {log}"
        )


class CommitHistory:
    """A branch's first parents: a merged branch counts as one change."""

    def __init__(self, sources: Sources, progress: Progress) -> None:
        assert sources.repo is not None
        self._clone = Clone(sources.repo, progress)
        self._builder = CommitBuilder(self._clone, sources)
        self._package = self._builder.likely_package()
        self.tip = self._clone.resolve(sources.branch or "HEAD", "branch")
        self._paths = sources.paths
        for path in self._paths:
            self._check_path(path)

    @cached_property
    def candidates(self) -> list[Candidate]:
        return self._list("--first-parent", self.tip, "--", *self._paths)

    def find(self, name: str) -> Candidate:
        return self._list("--no-walk", self._clone.resolve(name))[0]

    def ends(self, one: str, other: str) -> tuple[Candidate, Candidate]:
        return self.find(one), self.find(other)

    def between(self, one: Candidate | str, other: Candidate | str) -> list[Candidate]:
        ends = [self.find(end) if isinstance(end, str) else end for end in (one, other)]
        try:
            base = self._clone.git("merge-base", *(str(end.revision.commit) for end in ends))
        except GitError as error:
            names = " and ".join(end.revision.version for end in ends)
            raise BadInputError(f"The commits {names} share no history.") from error
        old, new = sorted(ends, key=lambda end: (end.revision.commit != base, end.revision.date))
        span = f"{base}..{new.revision.commit}"
        # Where the old end was merged in, the first parents before that merge do not hold it.
        descendants = set(self._clone.git("rev-list", "--ancestry-path", span).split())
        touching = self._list("--first-parent", span, "--", *self._paths)
        line = [
            candidate
            for candidate in touching
            if candidate.revision.commit in descendants and candidate != new
        ]
        # Ends on two branches are joined through the commit where the branches parted.
        fork = [] if old.revision.commit == base else [self.find(base)]
        return [old, *fork, *line, new] if old != new else [old]

    def merged_branch(self, before: Candidate, after: Candidate) -> list[Candidate]:
        parents = self._clone.git("rev-parse", f"{after.revision.commit}^@").split()
        others = [parent for parent in parents if parent != before.revision.commit]
        if (len(parents), len(others)) != (2, 1):
            return []
        try:
            fork = self._clone.git("merge-base", *parents)
        except GitError:  # The branch has a root of its own.
            return []
        return [] if fork == others[0] else self.between(fork, others[0])

    def _check_path(self, path: str) -> None:
        """A mistyped path would skip every commit, and so hide every change."""
        with contextlib.suppress(GitError):
            if self._clone.git("rev-list", "--max-count=1", "--all", "--", path):
                return
        raise BadInputError(
            f"No commit touches --path {path!r}. Give a path from the repository's top folder."
        )

    def _list(self, *selection: str) -> list[Candidate]:
        candidates = []
        for line in self._clone.git(
            "rev-list", "--reverse", "--timestamp", *selection
        ).splitlines():
            seconds, commit = line.split()
            date = datetime.fromtimestamp(int(seconds), timezone.utc).isoformat()
            revision = Revision(commit[:8], commit, date)
            provision = partial(self._builder.provision, revision)
            candidates.append(Candidate(self._package, revision, provision))
        return candidates
