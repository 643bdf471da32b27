"""A build with further tools, such as memray, that leaves the build itself untouched."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement

from k2scale.builds import installed
from k2scale.builds.cache import Entry, Kind, Manifest
from k2scale.builds.interpreters import Interpreter
from k2scale.builds.layers import Installer, add_sites, python_of, site_of
from k2scale.builds.own_python import describe
from k2scale.builds.settings import read_settings
from k2scale.runner.build import Build
from k2scale.runner.experiment import Progress


def with_tools(build: Build, requirements: Iterable[str], progress: Progress) -> Build:
    """An environment that sees the build's packages first, and then the tools that it lacks."""
    description = describe(build.python, build.env)
    present = installed.versions(description.folders)
    missing = [each for each in map(Requirement, requirements) if each.name not in present]
    if not missing:
        return build
    # Keyed on the base interpreter, so that builds on one Python share their tools.
    base = Interpreter(Path(description.executable).resolve(), description.version)
    installer = Installer(base, read_settings(), progress)
    tools = installer.layer(missing)
    entry = Entry.named(Kind.BUILD, f"{build.info.label}-tools", description.folders, tools.id)

    def make() -> Manifest:
        installer.create(entry.path, entry.log)
        add_sites(entry.path, [*description.folders, site_of(tools.path)])
        return Manifest(uses=[tools.id], stamps=base.stamps)

    entry.obtain(make, progress)
    return replace(build, python=python_of(entry.path))
