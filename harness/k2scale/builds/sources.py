"""What the user asked to run on."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Sources:
    """The build flags. With none set, it means the newest k2 that installs here."""

    k2: tuple[str, ...] = ()
    pythons: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()
    commits: tuple[str, ...] = ()
    package: str = "k2"
    needs: tuple[str, ...] = ()
    python_version: str | None = None
    find_links: tuple[str, ...] = ()
    repo: str | None = None
    build_command: str | None = None
    branch: str | None = None
    device: str = "cpu"
    """On `cuda`, a provisioned build also gets the CuPy that matches its CUDA."""
    nightly: bool = False
    """Also take k2's wheels from its own page for the device."""
    paths: tuple[str, ...] = ()
    """A history of `repo` leaves out the commits that touch none of these."""
