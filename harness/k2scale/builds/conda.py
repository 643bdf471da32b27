"""Interpreters and CUDA libraries from conda-forge, with no conda on the machine."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from k2scale.builds.cache import Entry, Kind, Manifest, download_folder
from k2scale.builds.process import run_logged
from k2scale.runner.experiment import Progress

_INSTALLER = Path(__file__).with_name("scripts") / "install_conda.py"


def conda_package(name: str, version: str, progress: Progress, *, alone: bool = False) -> Entry:
    """A prefix that holds the package and, unless `alone`, its dependencies."""
    entry = Entry.named(Kind.RUNTIME, f"{name}-{version}", name, version, alone)

    def make() -> Manifest:
        progress.doing(f"Installing {name} {version}")
        channel = os.environ.get("K2SCALE_CONDA_CHANNEL") or "conda-forge"
        downloads = download_folder("conda", progress)
        # In a process of its own, which Ctrl-C ends and whose threads do not stay in ours.
        command = [sys.executable, _INSTALLER, channel, name, version, entry.path, downloads]
        failure = f"Cannot install {name} {version} from the conda channel"
        run_logged([*map(str, command), *["--alone"] * alone], entry.log, failure)
        return Manifest()

    entry.obtain(make, progress)
    return entry
