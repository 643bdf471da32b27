"""What changed between two builds, and the results of `compare` and `watch` that list it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Optional

from k2scale.findings.answer import Answer
from k2scale.findings.deciding import decide
from k2scale.findings.missing import Missing, Remedy, Undecided
from k2scale.records import BuildInfo, Limit, Onset, Outcome, Revision

# `watch` stores changes, and the store's decoder reads Optional[X], and not X | None.
# ruff: noqa: UP045


class Kind(str, Enum):
    LIMIT = "limit"
    PREDICTED_LIMIT = "predicted-limit"
    MEMORY = "memory"
    TIME = "time"
    INSTRUCTIONS = "instructions"

    @property
    def is_limit(self) -> bool:
        return self in (Kind.LIMIT, Kind.PREDICTED_LIMIT)


@dataclass(frozen=True)
class Change:
    """One way in which one of two builds is the worse."""

    workload: str
    unit: str
    size: int
    """From where the worse build fails, or the size that was measured."""
    kind: Kind = Kind.LIMIT
    before: str = ""
    after: str = ""
    """What each build does, in words."""
    outcome: Optional[Outcome] = None
    function: Optional[str] = None
    ratio: Optional[float] = None
    """The later build's time, memory or instructions over the earlier one's."""
    onset: Optional[Onset] = None
    """The worse build's failure."""
    counterpart: Optional[Onset] = None
    """Where the better build begins to fail in this way, if the onset only moved."""
    was: Optional[Outcome] = None
    passed: int = 0
    """What the better build does at `size`, and the most that it passes under the same budget."""
    good: Optional[Revision] = None
    bad: Optional[Revision] = None
    largest_ok_before: Optional[int] = None
    largest_ok: Optional[int] = None
    """These four place it in the history that `watch` follows."""
    steeper: bool = False
    """The instructions grow more steeply with the size, or the memory has a new term."""
    term: Optional[str] = None
    location: Optional[str] = None
    """The term of the memory that came or went, and the line that holds it."""

    @property
    def is_rise(self) -> bool:
        return self.steeper or (self.ratio or 0) > 1

    @property
    def base(self) -> str:
        return self.before

    @property
    def head(self) -> str:
        return self.after

    @property
    def is_of_budget(self) -> bool:
        return self.onset is not None and self.onset.outcome.is_wall

    @property
    def gravity(self) -> tuple[float, ...]:
        """A silent wrong result outweighs all else, and then the factor of sizes that was lost."""
        kept = self.counterpart.size if self.counterpart else self.passed or float("inf")
        return self.outcome is Outcome.WRONG, kept / self.size


CostFinding = Change | Undecided | None
"""None where a rise is ruled out."""


@dataclass(kw_only=True)
class Changes:
    regressions: list[Change] = field(default_factory=list)
    improvements: list[Change] = field(default_factory=list)
    accepted: list[Change] = field(default_factory=list)
    """What would be regressions, but for --accept."""
    notes: list[str] = field(default_factory=list)
    """What could not be compared, and what else changed."""
    missing: list[Missing] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)
    """`missing` in words, with the commands that would settle it."""
    untraced: list[str] = field(default_factory=list)
    """Those sentences that are about traces."""
    unexecuted: list[str] = field(default_factory=list)
    """With a repository, the changed source files that no workload's operation executed."""

    @property
    def verdict(self) -> Answer:
        return decide(self.regressions, self.missing)

    def put_in_words(self, explain: Callable[[list[Missing]], list[str]]) -> None:
        self.unknown = explain(self.missing)
        self.untraced = [gap.sentence for gap in self.missing if gap.remedy is Remedy.TRACE]

    def extend(self, other: Changes) -> None:
        self.regressions += other.regressions
        self.improvements += other.improvements
        self.accepted += other.accepted
        self.notes += (note for note in other.notes if note not in self.notes)
        self.missing += other.missing
        self.unexecuted = sorted({*self.unexecuted, *other.unexecuted})

    def add_cost(self, workload: str, cost: CostFinding, is_needed: bool = True) -> None:
        """An undecided cost leaves the answer unknown, unless another stands in for it."""
        if isinstance(cost, Change):
            (self.regressions if cost.is_rise else self.improvements).append(cost)
        elif cost and is_needed and not cost.is_excused:
            self.missing.append(Missing(f"{workload}: {cost.reason}", Remedy.QUIET))
        elif cost:
            self.notes.append(f"{workload}: {cost.reason}")

    def add_work(self, workload: str, instructions: CostFinding, time: CostFinding) -> None:
        """Either of the two shows that the head does no more work, so a busy machine can pass."""
        self.add_cost(workload, instructions, is_needed=False)
        self.add_cost(workload, time, is_needed=isinstance(instructions, Undecided))


@dataclass
class BuildComparison(Changes):
    base: BuildInfo
    head: BuildInfo
    searches: list[tuple[Limit, Limit]] = field(default_factory=list)
    """The base's and the head's, for each workload that both run."""


@dataclass(frozen=True)
class Measurement:
    revision: Revision
    limit: Limit
    is_baseline: bool
    """There was nothing to compare it with."""


@dataclass
class Round(Changes):
    """One look of `watch` at the new builds."""

    measured: list[Measurement] = field(default_factory=list)
    skipped: list[Revision] = field(default_factory=list)
    """New builds that could not be tested, each with the reason as its note."""
    earlier: list[Change] = field(default_factory=list)
    """Regressions that earlier rounds reported."""
    summary_file: Path | None = None
