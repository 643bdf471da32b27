"""The builds that one bisection walks, from its good end to its bad end."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from k2scale.builds.candidate import Candidate
from k2scale.errors import UnavailableError
from k2scale.history.boundary import Bracket, Judgement
from k2scale.probe.experiment import Build, Experiment
from k2scale.probe.prober import Prober
from k2scale.progress import Progress
from k2scale.records import Outcome, Phase, Probe, Revision


class UnsupportedError(UnavailableError):
    """The build lacks what the workload calls."""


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

    good_end = 0

    def __init__(self, candidates: Sequence[Candidate], experiment: Experiment) -> None:
        self.progress = _ProbeCounter(experiment.progress)
        self.experiment = replace(experiment, progress=self.progress)
        self.candidates = candidates
        self._builds: dict[Candidate, Build] = {}
        self._skips: dict[Candidate, str] = {}

    def __len__(self) -> int:
        return len(self.candidates)

    @property
    def bad_end(self) -> int:
        return len(self) - 1

    @property
    def tried(self) -> set[Candidate]:
        return self._builds.keys() | self._skips.keys()

    def over(self, candidates: Sequence[Candidate]) -> Span:
        """Other builds of the same bisection. What was provisioned, skipped or run is shared."""
        other = copy.copy(self)
        other.candidates = candidates
        return other

    def part(self, bracket: Bracket) -> Span:
        return self.over(self.candidates[bracket.good : bracket.bad + 1])

    def around(self, step: Span) -> list[Span]:
        """What lies before one of its steps and after it, where that is more than one build."""
        good, bad = (self.candidates.index(step.candidates[end]) for end in (0, -1))
        parts = self.part(Bracket(self.good_end, good)), self.part(Bracket(bad, self.bad_end))
        return [part for part in parts if len(part) > 1]

    def provision(self, position: int) -> Build:
        """Raises UnavailableError."""
        candidate = self.candidates[position]
        if candidate not in self._builds:
            self._builds[candidate] = candidate.provision(self.progress)
        return self._builds[candidate]

    def open_prober(self, position: int) -> Prober:
        return Prober(self.provision(position), self.experiment)

    def revision(self, position: int) -> Revision:
        candidate = self.candidates[position]
        revision = candidate.revision
        if candidate in self._builds:
            # A release may tell its commit only once it is installed.
            revision = replace(revision, commit=self._builds[candidate].info.commit)
        return replace(revision, note=self._skips.get(candidate, revision.note))

    def label(self, position: int) -> str:
        candidate = self.candidates[position]
        if candidate in self._builds:
            return self._builds[candidate].info.label
        return candidate.label

    def end_name(self, position: int) -> str:
        return f"the {'good' if position == self.good_end else 'bad'} end ({self.label(position)})"

    def skip(self, position: int, reason: str) -> Judgement:
        self._skips[self.candidates[position]] = reason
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
        error = UnsupportedError if probe.outcome is Outcome.UNSUPPORTED else UnavailableError
        raise error(f"{probe.conditions.workload.label} {describe(probe)}.")
    return probe


def try_out(build: Build, experiment: Experiment) -> Probe:
    """Probe the smallest size. Raises UnavailableError if the build cannot begin the workload."""
    with Prober(build, experiment) as prober:
        return require_runnable(prober.probe(prober.smallest))
