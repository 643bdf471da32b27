"""From a wheel to an environment, and running further tools or a command in that."""

from __future__ import annotations

import os
import signal
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import NoReturn

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

import k2scale
from k2scale.builds import k2_quirks
from k2scale.builds.cache import CacheEntry, CacheSection, Manifest
from k2scale.builds.env import installed, runtimes
from k2scale.builds.env.layers import (
    Installer,
    add_sites,
    identify,
    is_unsatisfiable,
    python_of,
    site_of,
)
from k2scale.builds.env.own_python import describe
from k2scale.builds.env.runtimes import Interpreter, find_interpreter
from k2scale.builds.index.settings import IndexSettings, read_settings
from k2scale.builds.index.wheels import Wheel, sha256_of
from k2scale.builds.process import ISOLATED, WRITE_BYTECODE, CommandError, run_logged, search_path
from k2scale.errors import BadInputError, UnavailableError
from k2scale.probe.experiment import Build
from k2scale.progress import Progress
from k2scale.records import BuildInfo, Revision
from k2scale.records.codec import digest


@dataclass(frozen=True)
class InstallPlan:
    """All that decides what a provisioned build holds."""

    package: str
    revision: Revision
    wheel: Wheel
    needs: Sequence[Requirement]
    on_gpu: bool
    extras: frozenset[str] = frozenset()
    from_repo: bool = False


def provision(plan: InstallPlan, settings: IndexSettings, progress: Progress) -> Build:
    """The plan's build, from the cache if it is there."""
    entry = CacheEntry.named(
        CacheSection.BUILD,
        f"{plan.package}-{plan.revision.version}",
        plan.wheel.identity,
        plan.wheel.python,
        identify(plan.needs),
        plan.on_gpu,
        sorted(plan.extras),
        plan.revision.commit if plan.from_repo else None,
    )
    facts = entry.obtain(lambda: _Assembly(plan, entry, settings, progress).run(), progress).facts
    info = replace(BuildInfo(**facts["info"]), date=plan.revision.date)
    return Build(info, python_of(entry.path), _environment(facts["libraries"]))


def _environment(libraries: Sequence[Path | str]) -> dict[str, str]:
    env = dict(ISOLATED)
    if libraries:
        env["LD_LIBRARY_PATH"] = search_path("LD_LIBRARY_PATH", libraries)
    # CuPy looks for CUDA's headers in site-packages, where a layer's files are not.
    for root in (Path(folder).parent for folder in libraries):
        if (root / "include" / "cuda_runtime.h").exists():
            env.setdefault("CUDA_PATH", str(root))
    return env


@dataclass
class _Assembly:
    """One build while it is being made."""

    plan: InstallPlan
    entry: CacheEntry
    settings: IndexSettings
    progress: Progress
    uses: list[CacheEntry] = field(default_factory=list)
    sites: list[Path] = field(default_factory=list)
    libraries: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def label(self) -> str:
        return f"{self.plan.package} {self.plan.revision.version}"

    def run(self) -> Manifest:
        plan, root = self.plan, self.entry.path
        if not plan.from_repo:
            self.progress.note(f"Installing {self.label} for Python {plan.wheel.python}")
        self.progress.doing(f"Fetching {plan.wheel.file.name}")
        wheel = plan.wheel.fetch(self.entry.scratch, self.settings)
        complete = plan.from_repo or (plan.package == "k2" and not plan.wheel.is_pure)
        interpreter = find_interpreter(plan.wheel.python, self.progress, complete=complete)
        installer = Installer(interpreter, self.settings, self.progress)

        self.progress.doing(f"Unpacking {self.label}")
        installer.create(root, self.entry.log)
        self.sites.append(site_of(root))
        _unpack(wheel, root)
        extension = installed.find_extension(self.sites[0]) if plan.package == "k2" else None
        origin = installed.read_origin(extension) if extension else installed.Origin()
        if origin.commit:
            k2_quirks.learn_origin(plan.wheel.identity, origin)

        self._add_dependencies(installer, origin if extension else None)
        if plan.on_gpu:
            self._add_cupy(installer)
        add_sites(root, self.sites[1:])
        if extension:
            self._link_libraries(extension, origin, interpreter.path)
            self.notes += k2_quirks.repair(self.sites, origin)
            self._check_import()
            origin = installed.with_commit(origin, python_of(root), _environment(self.libraries))

        info = self._describe(sha256_of(wheel), interpreter.version, origin)
        return Manifest(
            {"info": asdict(info), "libraries": [str(folder) for folder in self.libraries]},
            [*interpreter.uses, *(entry.id for entry in self.uses)],
            interpreter.stamps,
        )

    def _add_layer(self, installer: Installer, requirements: Sequence[Requirement]) -> None:
        layer = installer.layer(requirements, without=self.plan.package)
        self.uses.append(layer)
        self.sites.append(site_of(layer.path))

    def _add_dependencies(self, installer: Installer, k2: installed.Origin | None) -> None:
        wanted = [*self._declared(installer.interpreter.version), *self.plan.needs]
        if k2:
            wanted = k2_quirks.pin_torch(wanted, k2.torch)
        chosen = {canonicalize_name(requirement.name) for requirement in self.plan.needs}
        if (k2 or self.plan.package == "torch") and "numpy" not in chosen:
            itself = Requirement(f"{self.plan.package}=={self._version()}")
            wanted.append(k2_quirks.numpy_for(k2_quirks.torch_pin([*wanted, itself])))
        if k2:
            try:
                companions = map(Requirement, k2_quirks.OPTIONAL_COMPANIONS)
                return self._add_layer(installer, [*wanted, *companions])
            except CommandError as error:
                if not is_unsatisfiable(error):
                    raise
                self.notes.append(f"Installed without {', '.join(k2_quirks.OPTIONAL_COMPANIONS)}.")
        return self._add_layer(installer, wanted) if wanted else None

    def _version(self) -> str:
        return installed.versions(self.sites[:1]).get(self.plan.package, "0")

    def _declared(self, python: str) -> list[Requirement]:
        """The wheel's own dependencies on this Python, with their markers evaluated and removed."""
        context = {"python_version": self.plan.wheel.python, "python_full_version": python}
        found = []
        for distribution in installed.distributions(self.sites[:1]).values():
            for text in distribution.requires or ():
                try:
                    requirement = Requirement(text)
                except InvalidRequirement:
                    self.notes.append(f"Its invalid requirement {text!r} was left out.")
                    continue
                marker, requirement.marker = requirement.marker, None
                contexts = [{**context, "extra": extra} for extra in ("", *self.plan.extras)]
                if not marker or any(map(marker.evaluate, contexts)):
                    found.append(requirement)
        return found

    def _add_cupy(self, installer: Installer) -> None:
        version = installed.torch_cuda(self.sites)
        if version is None:
            return
        present = installed.versions(self.sites)
        wanted = [Requirement("nvidia-ml-py")]
        if not any(name.startswith("cupy") for name in present):
            wanted.append(runtimes.cupy_for(version))
        if "numpy" in present:
            wanted.append(Requirement(f"numpy=={present['numpy']}"))
        self._add_layer(installer, wanted)
        self.libraries += runtimes.wheel_library_folders(self.sites)
        if toolkit := runtimes.toolkit(version, self.progress):
            self.uses.append(toolkit)
            self.libraries.append(toolkit.path / "lib")

    def _link_libraries(self, extension: Path, origin: installed.Origin, python: Path) -> None:
        """Gather just what k2 links, so that no other library of the system is shadowed."""
        links = self.entry.path / "libraries"
        links.mkdir()
        folders = [python.parent.parent / "lib", *(site / "torch/lib" for site in self.sites)]
        folders += runtimes.wheel_library_folders(self.sites)
        for name in sorted(installed.linked_libraries(extension)):
            found = runtimes.find_library(name, folders)
            if not found and origin.cuda and not name.startswith("libpython"):
                runtime = runtimes.runtime(origin.cuda, self.progress)
                self.uses.append(runtime)
                found = runtimes.find_library(name, [runtime.path / "lib"])
            if found:
                (links / name).symlink_to(found)
        # Early wheels put k2's own libraries beside the module, where they miss each other.
        self.libraries += [links, self.sites[0]]

    def _check_import(self) -> None:
        self.progress.doing(f"Checking {self.label}")
        run_logged(
            [python_of(self.entry.path), "-c", "import torch, k2"],
            self.entry.log,
            f"{self.label} was installed but does not import",
            _environment(self.libraries) | WRITE_BYTECODE,
        )

    def _describe(self, sha256: str, python: str, origin: installed.Origin) -> BuildInfo:
        plan = self.plan
        versions = installed.versions(self.sites)
        commit = plan.revision.commit if plan.from_repo else origin.commit
        return BuildInfo(
            package=plan.package,
            version=self._version() if plan.from_repo else plan.revision.version,
            key=digest(sha256, commit, python, versions),
            source="commit" if plan.from_repo else "release",
            commit=commit,
            python=python,
            torch=versions.get("torch"),
            wheel_sha256=sha256,
            notes=self.notes,
        )


def _unpack(wheel: Path, environment: Path) -> None:
    """Install the wheel's files. uv would refuse k2's, for their tags."""
    from installer import install
    from installer.destinations import SchemeDictionaryDestination
    from installer.exceptions import InstallerError
    from installer.sources import WheelFile

    site = site_of(environment)
    folders = {
        "purelib": site,
        "platlib": site,
        "scripts": environment / "bin",
        "headers": environment / "include",
        "data": environment,
    }
    destination = SchemeDictionaryDestination(
        {scheme: str(folder) for scheme, folder in folders.items()},
        interpreter=str(python_of(environment)),
        script_kind="posix",
        overwrite_existing=True,
    )
    try:
        with WheelFile.open(wheel) as source:
            install(source, destination, {"INSTALLER": b"k2scale\n"})
    except (zipfile.BadZipFile, InstallerError, ValueError, KeyError, AssertionError) as error:
        raise UnavailableError(f"{wheel.name} is not a valid wheel: {error}") from error


def with_tools(build: Build, requirements: Iterable[str], progress: Progress) -> Build:
    """An environment that sees the build's packages first, and then the tools that it lacks."""
    description = describe(build.python, build.env)
    present = installed.versions(description.folders)
    missing = [tool for tool in map(Requirement, requirements) if tool.name not in present]
    if not missing:
        return build
    # Keyed on the base interpreter, so that builds on one Python share their tools.
    base = Interpreter(Path(description.executable).resolve(), description.version)
    installer = Installer(base, read_settings(), progress)
    tools = installer.layer(missing)
    entry = CacheEntry.named(
        CacheSection.BUILD, f"{build.info.label}-tools", description.folders, tools.id
    )

    def make() -> Manifest:
        installer.create(entry.path, entry.log)
        add_sites(entry.path, [*description.folders, site_of(tools.path)])
        return Manifest(uses=[tools.id], stamps=base.stamps)

    entry.obtain(make, progress)
    return replace(build, python=python_of(entry.path))


def execute(build: Build, command: Sequence[str]) -> NoReturn:
    """Replace this process, so that stdio, signals and the exit status are the command's own."""
    program, *arguments = command
    if program in ("python", "python3"):
        program = str(build.python)
    import_path = str(_folder_with_only_k2scale()), build.env.get("PYTHONPATH")
    env = {
        **os.environ,
        **build.env,
        "PATH": search_path("PATH", [build.python.parent]),
        "PYTHONPATH": os.pathsep.join(filter(None, import_path)),
    }
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvpe(program, [program, *arguments], env)
    except (OSError, ValueError) as error:
        raise BadInputError(
            f"Cannot run {program!r} in {build.info.label}: it is not a program there. "
            "Try `k2scale exec -- python ARGS`."
        ) from error


def _folder_with_only_k2scale() -> Path:
    """The folder that really holds the package may be the host's site-packages."""
    package = Path(k2scale.__file__).resolve().parent
    entry = CacheEntry.named(CacheSection.PACKAGES, "k2scale", package)

    def make() -> Manifest:
        (entry.path / "k2scale").symlink_to(package)
        return Manifest()

    entry.obtain(make, Progress())
    return entry.path
