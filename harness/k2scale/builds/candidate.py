"""A build that may not have been provisioned yet, and a line of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from k2scale.probe.experiment import Build
from k2scale.progress import Progress
from k2scale.records import Revision


@dataclass(frozen=True)
class Candidate:
    package: str
    """For a commit, a guess until one commit of its repository has been built."""
    revision: Revision
    provision: Callable[[Progress], Build] = field(compare=False, repr=False)
    """Raises UnavailableError when the build cannot be had."""
    problem: str | None = None
    """Why it cannot be installed here, where that is known without trying."""
    flags: tuple[str, ...] = ()
    """Those that choose it, where it is provisioned already."""

    @property
    def label(self) -> str:
        return f"{self.package} {self.revision.version}"

    @staticmethod
    def of(build: Build) -> Candidate:
        revision = Revision(build.info.version, build.info.commit, build.info.date)
        return Candidate(build.info.package, revision, lambda _: build, flags=(*build.flags,))


class History(Protocol):
    """The releases of a package, or the commits of a branch."""

    @property
    def candidates(self) -> list[Candidate]:
        """Oldest first, with those that cannot be installed."""

    def find(self, name: str) -> Candidate:
        """The one with this version or commit. Raises BadInputError if there is none."""

    def ends(self, one: str, other: str) -> tuple[Candidate, Candidate]:
        """Two to compare, in that order, with the same torch and Python where that can be."""

    def between(self, one: Candidate | str, other: Candidate | str) -> list[Candidate]:
        """Both ends and all that lies between them, oldest first whichever end is given first."""

    def merged_branch(self, before: Candidate, after: Candidate) -> list[Candidate]:
        """If `after` merges a branch into `before`, that branch from its fork, oldest first."""
