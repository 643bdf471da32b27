"""The builds that one round of `watch` can see."""

from __future__ import annotations

from k2scale.builds.history import History
from k2scale.errors import K2ScaleError, UnavailableError
from k2scale.records import Revision
from k2scale.runner.build import Build
from k2scale.runner.experiment import Progress


class Builds:
    """Each is provisioned, or fails to be, once for all workloads."""

    def __init__(self, history: History, environment: str, progress: Progress) -> None:
        self.revisions = [each.revision for each in history.candidates if not each.problem]
        self.environment = environment
        self._history, self._progress = history, progress
        self._tried: dict[str, Build | UnavailableError] = {}

    def after(self, revision: Revision) -> list[Revision]:
        for position, each in enumerate(self.revisions):
            if each.version == revision.version:
                return self.revisions[position + 1 :]
        self._progress.note(f"{revision.version} has left the history; going on from the newest.")
        return self.revisions[-1:]

    def get(self, revision: Revision) -> Build:
        name = revision.version
        if name not in self._tried:
            try:
                self._tried[name] = self._history.find(name).provision(self._progress)
            except K2ScaleError as error:
                self._tried[name] = UnavailableError(str(error))
        build = self._tried[name]
        if isinstance(build, UnavailableError):
            raise build
        return build
