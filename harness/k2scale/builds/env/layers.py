"""Virtual environments, and the sets of packages that several of them share.

A build holds only the wheel under test. Its dependencies are a layer: an environment of its own,
made once by uv and named in the build's .pth file. So all builds on one torch share that torch.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement

from k2scale.builds.cache import CacheEntry, CacheSection, Manifest, download_folder, stamp
from k2scale.builds.env.runtimes import Interpreter
from k2scale.builds.index.settings import IndexSettings, local_path
from k2scale.builds.process import ISOLATED, CommandError, run_logged
from k2scale.progress import Progress


def site_of(environment: Path) -> Path:
    return next(environment.glob("lib/python3*/site-packages"))


def python_of(environment: Path) -> Path:
    return environment / "bin" / "python"


def add_sites(environment: Path, sites: Iterable[Path | str]) -> None:
    """Let the environment import from `sites`, after its own packages."""
    lines = [f"import site; site.addsitedir({str(folder)!a})\n" for folder in sites]
    (site_of(environment) / "k2scale-layers.pth").write_text("".join(lines))


def identify(requirements: Iterable[Requirement]) -> list[tuple[str, str | None]]:
    """What makes two lists of requirements the same: their text, and any file that they name."""
    paths = {str(requirement): local_path(requirement.url or "") for requirement in requirements}
    return [(text, stamp(path) if path else None) for text, path in sorted(paths.items())]


@dataclass(frozen=True)
class Installer:
    interpreter: Interpreter
    settings: IndexSettings
    progress: Progress

    def create(self, environment: Path, log: Path) -> None:
        """Make an empty virtual environment."""
        command = ["venv", "--no-project", "--allow-existing", "--python", self.interpreter.path]
        self._uv([*map(str, command), str(environment)], log, "Cannot create an environment")

    def layer(self, requirements: Sequence[Requirement], without: str | None = None) -> CacheEntry:
        """An environment with `requirements`, but never with the package `without`."""
        interpreter = self.interpreter
        names = sorted(
            {need.name for need in requirements}, key=lambda name: (name != "torch", name)
        )
        first = next(requirement for requirement in requirements if requirement.name == names[0])
        label = f"{first.name}{first.specifier}".replace("==", "-")
        entry = CacheEntry.named(
            CacheSection.PACKAGES,
            f"{label}-py{interpreter.minor_version}",
            interpreter.path,
            identify(requirements),
            without,
        )

        def make() -> Manifest:
            self.progress.doing(f"Installing {', '.join(names)}")
            self.create(entry.path, entry.log)
            self._install(entry, requirements, without)
            return Manifest(uses=interpreter.uses, stamps=interpreter.stamps)

        entry.obtain(make, self.progress)
        return entry

    def _install(
        self, entry: CacheEntry, wanted: Sequence[Requirement], without: str | None
    ) -> None:
        command = ["pip", "install", "--python", str(python_of(entry.path))]
        if without:
            overrides = entry.scratch / "overrides.txt"
            overrides.write_text(f"{without}; sys_platform == 'never'\n")
            command += ["--overrides", overrides.as_uri()]  # uv splits a plain path at spaces.
        command += [f"--allow-insecure-host={host}" for host in self.settings.trusted_hosts]
        if not self.settings.first_index_wins:
            command.append("--index-strategy=unsafe-best-match")
        command += map(str, wanted)
        failure = f"Cannot install {', '.join(map(str, wanted))}"
        # Wheels first: a dependency's newest source often no longer compiles for an old Python.
        if all(need.url is None or need.url.endswith(".whl") for need in wanted):
            try:
                return self._resolve([*command, "--only-binary=:all:"], entry.log, failure)
            except CommandError as error:
                if not is_unsatisfiable(error):
                    raise
        return self._resolve(command, entry.log, failure)

    def _resolve(self, command: Sequence[str], log: Path, failure: str) -> None:
        if not self.settings.indexes:
            return self._uv([*command, "--no-index"], log, failure)
        try:
            return self._uv(command, log, failure)
        except CommandError as error:
            if not self.settings.find_links or is_unsatisfiable(error):
                raise
            # uv gives up on an index that it cannot reach, though --find-links may have it all.
            try:
                return self._uv([*command, "--no-index"], log, failure)
            except CommandError:
                raise error from None

    def _uv(self, arguments: Sequence[str], log: Path, failure: str) -> None:
        from uv import find_uv_bin

        settings = self.settings
        env = {
            **ISOLATED,
            "UV_NATIVE_TLS": "1",
            "UV_SYSTEM_CERTS": "1",
            "UV_PYTHON_DOWNLOADS": "never",
            "UV_CACHE_DIR": os.environ.get("UV_CACHE_DIR")
            or str(download_folder("uv", self.progress)),
        }
        # Variables, not flags, since an index's URL may hold a password.
        if settings.find_links:
            env["UV_FIND_LINKS"] = ",".join(url.replace(",", "%2C") for url in settings.find_links)
        if settings.indexes:
            env["UV_DEFAULT_INDEX"] = settings.indexes[-1]
        if settings.indexes[:-1]:
            env["UV_EXTRA_INDEX_URL"] = " ".join(settings.indexes[:-1])
        if settings.cert:
            env["SSL_CERT_FILE"] = settings.cert
        if settings.proxy:
            env["ALL_PROXY"] = settings.proxy
        run_logged([find_uv_bin(), *arguments], log, failure, env)


def is_unsatisfiable(error: CommandError) -> bool:
    """Whether uv saw every source and found no versions that fit, which no retry will change."""
    return "No solution found" in error.output
