"""The results of searches: over sizes, and over builds."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar, List, Optional

from k2scale.records.conditions import (
    Budget,
    Conditions,
    Counts,
    Machine,
    WorkloadInfo,
    new_id,
    now,
)
from k2scale.records.outcomes import Basis, Outcome
from k2scale.records.traces import Site


@dataclass(frozen=True)
class Onset:
    """The smallest size found with one failing outcome."""

    outcome: Outcome
    size: int
    basis: Basis = Basis.MEASURED
    below: Optional[int] = None
    """The nearest smaller size that did not fail this way: `size - 1` unless it is a bracket."""
    until: Optional[int] = None
    """The last size of the window, when the size above it passes again."""
    stage: Optional[str] = None
    """For a derived onset, the stage whose measured limit it follows from."""
    counts: Counts = field(default_factory=dict)
    note: str = ""
    probe_id: Optional[str] = None
    """The failing probe; for a derived onset, the stage's."""
    function: Optional[str] = None
    """That of the traced site which explains it."""


@dataclass(frozen=True)
class Limit:
    """The result of one search for onsets."""

    KIND: ClassVar[str] = "limit"

    conditions: Conditions
    smallest: int
    largest: int
    """The range that was asked for."""
    largest_ok: Optional[int]
    onsets: List[Onset]
    tried: List[int]
    probes: int
    outcome: Outcome = Outcome.OK
    """`ok` when the search ran; otherwise why the smallest size already failed."""
    reused: int = 0
    flaky: List[int] = field(default_factory=list)
    setup_fails_at: Optional[int] = None
    """Where the climb stopped because the inputs could not be made."""
    summary: str = ""
    wall_seconds: float = 0.0
    failure_rate: Optional[float] = None
    """The share of runs that fail at random, whatever their size."""
    unchecked_from: Optional[int] = None
    """The first size at which the result's check did not finish. A pass from here may be wrong."""
    predicted: List[Site] = field(default_factory=list)
    """The sites in the range that probes could not test, the first expected to fail first."""
    sites: List[Site] = field(default_factory=list)
    """All of the trace's sites in the range, each with its status."""
    id: str = field(default_factory=new_id)
    time: str = field(default_factory=now)

    @property
    def failures(self) -> list[Onset]:
        """The onsets, counting a failure at the very first size as one."""
        return self.onsets if self.outcome is Outcome.OK else [Onset(self.outcome, self.smallest)]


@dataclass(frozen=True)
class Revision:
    """A release or commit, whether or not it could be installed."""

    version: str
    commit: Optional[str] = None
    date: Optional[str] = None
    note: str = ""


@dataclass(frozen=True)
class BisectionStep:
    """Two neighbours between which a workload's behaviour changed."""

    good: Revision
    bad: Revision
    skipped: List[Revision]
    size: Optional[int]
    bad_outcome: Optional[Outcome]
    summary: str


@dataclass(frozen=True)
class Bisection:
    """Where in a history a workload's behaviour changed."""

    KIND: ClassVar[str] = "bisection"

    package: str
    workload: WorkloadInfo
    device: str
    limits: Budget
    machine: Machine
    metric: str
    """`limit`, `overflow`, `time`, `memory` or `instructions`."""
    size: Optional[int]
    change: Optional[str]
    """`regression`, `fix`, or None where none was found."""
    good: Optional[Revision]
    bad: Optional[Revision]
    skipped: List[Revision] = field(default_factory=list)
    bad_outcome: Optional[Outcome] = None
    builds: int = 0
    probes: int = 0
    summary: str = ""
    next_command: Optional[str] = None
    steps: List[BisectionStep] = field(default_factory=list)
    """Every step, the largest first. The fields above repeat that one."""
    id: str = field(default_factory=new_id)
    time: str = field(default_factory=now)
    verdict: Optional[str] = None
    """`pass` for a change, `fail` for none, or `unknown`. Older records have no verdict."""
    unknown: List[str] = field(default_factory=list)
    """Why it could not tell."""
