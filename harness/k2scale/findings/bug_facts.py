"""The facts of k2_bugs.toml: which failures they explain, and how far a job is from each."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import tomli

from k2scale.findings.card_limits import BY_NAME
from k2scale.findings.failure import Failure
from k2scale.findings.inequality import Inequality
from k2scale.findings.links import JULY_2025, SourceLine
from k2scale.records import WorkloadInfo
from k2scale.symbols import short_name


def read_facts(name: str) -> dict[str, Any]:
    return tomli.loads(Path(__file__).with_name(name).read_text(encoding="utf-8"))


_DATA = read_facts("k2_bugs.toml")
COMMON_TERMS: Mapping[str, str] = _DATA["terms"]
# k2 of July 2025 pins this commit.
_MODERNGPU = "8ec9ac0de8672de7217d014917eedec5317f75f3", "moderngpu/moderngpu"


@dataclass(frozen=True)
class Job:
    """An ordinary run of one of icefall's LibriSpeech recipes."""

    name: str
    recipe: str
    axes: Mapping[str, int]
    note: str


JOBS = {name: Job(name, **fields) for name, fields in _DATA["jobs"].items()}


@dataclass(frozen=True)
class Distance:
    """How far one axis of a job must grow before the job meets a bug."""

    job: Job
    axis: str
    onset: int
    is_by_chance: bool
    """Only a few counts fail, so from there on a batch merely may meet it."""

    @property
    def factor(self) -> float:
        """In two digits, as the jobs are no more exact."""
        return float(f"{self.onset / self.job.axes[self.axis]:.2g}")


@dataclass(frozen=True, eq=False)
class BugFacts:
    name: str
    function: str
    variable: str
    lines: Sequence[str]
    """The first holds the variable. A fix must look at the others too."""
    cause: str
    formula: str
    """What must hold for an operation to pass."""
    workloads: Mapping[str, Mapping[str, str]]
    """For a workload with certain options, the formula's terms in its axes and counts."""
    jobs: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """The same for each job that runs the code."""
    terms: Mapping[str, str] = field(default_factory=dict)
    """What they mean, where the file's own list does not say."""
    commit: str = JULY_2025
    """That at which it was read."""
    fix: str | None = None
    """Only one that was tried."""
    way_around: str | None = None
    """Only one with which a recorded probe passes."""
    issue: int | None = None
    script: str | None = None
    """A file among the atlas's reproducers and its arguments, if it is not named as the bug."""
    card_limit: str | None = None
    is_card_only: bool = False
    traced_at: Sequence[str] = ()
    """Other lines that a trace gives it at that commit, such as the first of a kernel's macro."""
    inlined_in: Sequence[str] = ()
    """Other functions that a trace gives it."""
    harms_in: str | None = None
    """A function on the stack of its rehearsal, which tells it from a bug of the same line."""

    @cached_property
    def sources(self) -> list[SourceLine]:
        return [
            SourceLine(line, self.commit)
            if line.startswith("k2/")
            else SourceLine(line, *_MODERNGPU)
            for line in self.lines
        ]

    @property
    def explained_terms(self) -> dict[str, str]:
        meanings = {**COMMON_TERMS, **self.terms}
        return {term: meanings[term] for term in Inequality(self.formula).terms}

    @cached_property
    def bits(self) -> int:
        """The width of its variable."""
        return next(bits for bits in (16, 32, 64) if Inequality(self.formula).limit <= 2**bits + 1)

    @cached_property
    def distance(self) -> Distance | None:
        """That of the nearest job, along its nearest axis."""
        return min(self._distances(), key=lambda distance: distance.factor, default=None)

    def in_workload(self, workload: WorkloadInfo) -> Inequality | None:
        settings = {f"{key}={value}" for key, value in workload.options.items()}
        for label, meanings in self.workloads.items():
            name, *wanted = label.split()
            if name == workload.name and settings.issuperset(wanted):
                return Inequality(self.formula, meanings)
        return None

    def onset_in(self, workload: WorkloadInfo) -> int | None:
        """The size that the formula gives, if the workload's options settle all its terms."""
        axes = {key: value for key, value in workload.options.items() if type(value) is int}
        grown, formula = str(workload.options.get("grow", "size")), self.in_workload(workload)
        return formula.onset(axes, grown) if formula and {*formula.axes} <= {grown, *axes} else None

    def _distances(self) -> Iterator[Distance]:
        for name, meanings in self.jobs.items():
            job, formula = JOBS[name], Inequality(self.formula, meanings)
            for axis in formula.axes:
                if onset := formula.onset(job.axes, axis):
                    yield Distance(job, axis, onset, "≠" in self.formula)


def _read(name: str, fields: dict[str, Any]) -> BugFacts:
    if limit := BY_NAME.get(fields.get("card_limit", "")):
        own = {"function": limit.function, "cause": limit.cause, "fix": limit.fix}
        fields = {**own, "lines": [limit.source], "is_card_only": True, **fields}
    return BugFacts(name, **fields)


KNOWN_BUGS = [_read(name, fields) for name, fields in _DATA["bugs"].items()]


def find_facts(failure: Failure, line: str | None) -> BugFacts | None:
    """Those of a failure of k2, unless the evidence fits none or several."""
    site, where, function = failure.site, failure.conditions, short_name(failure.function or "")
    if site and site.card_limit:
        return next((facts for facts in KNOWN_BUGS if facts.card_limit == site.card_limit), None)
    stack = (
        [*map(short_name, site.failed_rehearsal.stack)] if site and site.failed_rehearsal else []
    )

    def only(found: Sequence[BugFacts]) -> BugFacts | None:
        harmed = [facts for facts in found if facts.harms_in in stack]
        found = harmed or [facts for facts in found if not facts.harms_in] or found
        return found[0] if len(found) == 1 else None

    possible = [
        facts
        for facts in KNOWN_BUGS
        if not facts.is_card_only and (not site or site.bits == facts.bits)
    ]
    read_here = [facts for facts in possible if line and facts.commit == where.build.commit]
    at_line = [f for f in read_here if line in (*f.traced_at, *(s.location for s in f.sources))]
    named = [f for f in possible if not function or function in (f.function, *f.inlined_in)]
    onsets = {facts: facts.onset_in(where.workload) for facts in (*at_line, *named)}
    # A value may wrap before it does harm, and another build may read it with the other sign.
    for sizes in ([failure.size], site.bounds if site else []):
        if fitting := [facts for facts, onset in onsets.items() if onset in sizes]:
            return only(fitting)
    if at_line or not site:
        return only(at_line)
    # Only a name is left. It does not speak for a mended bug, or against a line or a formula.
    found = only(named)
    if not found or found in read_here or (onsets[found] and site.exact):
        return None
    is_own = function == found.function or found.harms_in in stack
    return found if is_own and found.commit in (JULY_2025, where.build.commit) else None
