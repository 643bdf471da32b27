"""The builds that one bisection walks, from its good end to its bad end."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from k2scale.builds.candidate import Candidate
from k2scale.errors import UnavailableError
from k2scale.history.boundary import Bracket, Judgement
from k2scale.progress import Progress
from k2scale.records import Outcome, Phase, Probe, Revision
from k2scale.runner.experiment import Build, Experiment
from k2scale.runner.prober import Prober


@dataclass(frozen=True)
class Blame:
    """What a bisection saw. Without a boundary, `text` says why nothing is blamed."""

    text: str
    size: int | None = None
    boundary: Bracket | None = None
    bad_outcome: Outcome | None = None
    next_flags: tuple[str, ...] = ()
    """The flags with which a bisection of the commits between two releases asks the same."""


class _ProbeCounter(Progress):
    """Counts the probes that ran."""

    def __init__(self, inner: Progress) -> None:
        self._inner = inner
        self.probes = 0
        self.show_probes = True

    def doing(self, activity: str) -> None:
        self._inner.doing(activity)

    def note(self, text: str) -> None:
        self._inner.note(text)

    def probed(self, probe: Probe, reused: bool) -> None:
        self.probes += not reused
        if self.show_probes:
            self._inner.probed(probe, reused)


class Span:
    """Provisions each build when it is first needed, and remembers why one was skipped."""

    def __init__(self, candidates: Sequence[Candidate], experiment: Experiment) -> None:
        self.good_end, self.bad_end = 0, len(candidates) - 1
        self.progress = _ProbeCounter(experiment.progress)
        self.experiment = replace(experiment, progress=self.progress)
        self.candidates = candidates
        self._builds: dict[int, Build] = {}
        self._skips: dict[int, str] = {}

    def __len__(self) -> int:
        return len(self.candidates)

    @property
    def tried(self) -> set[Candidate]:
        return {self.candidates[each] for each in self._builds.keys() | self._skips.keys()}

    def provision(self, position: int) -> Build:
        """Raises UnavailableError."""
        if position not in self._builds:
            self._builds[position] = self.candidates[position].provision(self.progress)
        return self._builds[position]

    def open_prober(self, position: int) -> Prober:
        return Prober(self.provision(position), self.experiment)

    def revision(self, position: int) -> Revision:
        revision = self.candidates[position].revision
        if position in self._builds:
            # A release may tell its commit only once it is installed.
            revision = replace(revision, commit=self._builds[position].info.commit)
        return replace(revision, note=self._skips.get(position, revision.note))

    def label(self, position: int) -> str:
        if position in self._builds:
            return self._builds[position].info.label
        candidate = self.candidates[position]
        return f"{candidate.package} {candidate.revision.version}"

    def end_name(self, position: int) -> str:
        return f"the {'good' if position == self.good_end else 'bad'} end ({self.label(position)})"

    def skip(self, position: int, reason: str) -> Judgement:
        self._skips[position] = reason
        self.progress.note(f"{self.label(position)} is skipped: {reason}")
        return Judgement.SKIP

    @contextmanager
    def needing_end(self, position: int) -> Iterator[None]:
        """An end cannot be skipped, so say which one is at fault."""
        try:
            yield
        except UnavailableError as error:
            flag = "--good" if position == self.good_end else "--bad"
            raise UnavailableError(
                f"Cannot test {self.end_name(position)}; fix that, or give another {flag}. {error}"
            ) from error


def describe(probe: Probe) -> str:
    """Such as `fails with overflow (a 16-bit count wrapped)`."""
    if probe.outcome is Outcome.OK:
        return "passes"
    phase = {Phase.IMPORT: " on import", Phase.SETUP: " in set-up"}.get(probe.phase, "")
    cause = f" ({probe.evidence.summary.rstrip('.')})" if probe.evidence.summary else ""
    return f"fails{phase} with {probe.outcome}{cause}"


def require_runnable(probe: Probe) -> Probe:
    """Raise UnavailableError if the build could not even begin the workload."""
    if not probe.workload_loaded:
        raise UnavailableError(f"{probe.conditions.workload.label} {describe(probe)}.")
    return probe
