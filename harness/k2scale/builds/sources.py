"""What the user asked to run on."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Iterable, cast

from k2scale.errors import BadInputError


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

    def __post_init__(self) -> None:
        for name in ("k2", "pythons", "requirements", "commits", "needs", "find_links", "paths"):
            object.__setattr__(self, name, as_texts(name, getattr(self, name)))
        object.__setattr__(self, "repo", self.repo and str(self.repo))

    @property
    def names_build(self) -> bool:
        return self != Sources(device=self.device)


def as_texts(name: str, values: object) -> tuple[str, ...]:
    """For an argument that may be None, one name or path, or several."""
    if isinstance(values, (str, os.PathLike)):
        return (os.fspath(values),)
    if not isinstance(values or (), Iterable):
        raise BadInputError(f"`{name}` is {values!r}. Give text, or a list of texts.")
    return tuple(map(str, cast(Iterable[object], values or ())))
