"""What small runs showed of one workload in all its axes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar, Dict, List, Mapping, Optional

from k2scale.formulas import Term, axes_of, describe, describe_limit, evaluate
from k2scale.records.conditions import Conditions, new_id, now
from k2scale.records.traces import Rehearsal, Verdict


@dataclass(frozen=True)
class Bound:
    """A site's law in all the axes of a workload, which must stay below `limit`."""

    terms: List[Term]
    limit: int
    function: str
    verdict: Verdict
    failure: str
    """What happens past it, in words."""
    error: float = 0.0
    """For an estimate, how far the traced values lay from it, as a share."""
    location: Optional[str] = None
    rehearsal: Optional[Rehearsal] = None
    falls_short: bool = False
    """Some inputs keep the value below the law, so it may fail only later."""
    is_ceiling: bool = False
    """The value only stays below this law. With no `terms`, not even that is known."""
    python_line: Optional[str] = None
    python_call: Optional[str] = None
    card_limit: Optional[str] = None
    failing_count: Optional[int] = None
    """These two are as for a site."""
    until: Optional[int] = None
    """Where the values that fail are a window, its last."""

    @property
    def exact(self) -> bool:
        return not (self.error or self.falls_short or self.is_ceiling)

    @property
    def axes(self) -> list[str]:
        return axes_of(self.terms)

    @property
    def formula(self) -> str:
        inequality = f"{describe(self.terms)} < {describe_limit(self.limit)}"
        if self.until:
            more = f" to {self.until:,}" if self.until > self.limit else ""
            inequality = f"{describe(self.terms)} ≠ {self.limit:,}{more}"
        return inequality if self.exact else f"about {inequality}"

    def value(self, axes: Mapping[str, int]) -> float:
        return float(evaluate(self.terms, axes))


@dataclass(frozen=True)
class Laws:
    """What `headroom` has learnt of the overflows of one workload on one build."""

    KIND: ClassVar[str] = "laws"

    conditions: Conditions
    axes: List[str]
    smallest: Dict[str, int]
    """The least of each option that was varied. An axis without one was held at 0."""
    bounds: List[Bound] = field(default_factory=list)
    """Those that are not harmless, and are the first to fail somewhere."""
    memory: Optional[Dict[str, Any]] = None
    """Only older records have it. A `Replay` has taken its place."""
    doubts: List[str] = field(default_factory=list)
    """Why a limit may be missing from `bounds`."""
    method: int = 0
    added_libraries: List[str] = field(default_factory=list)
    dependencies: List[str] = field(default_factory=list)
    wall_seconds: float = 0.0
    id: str = field(default_factory=new_id)
    time: str = field(default_factory=now)
    libraries: List[str] = field(default_factory=list)
    untraced: List[str] = field(default_factory=list)
    compared_output: bool = False
    """These three are as for a trace."""
    card_bounds: List[Bound] = field(default_factory=list)
    """Those that only a card has, each with its first window."""

    @property
    def identity(self) -> tuple[object, ...]:
        own = self.conditions
        return own.build.key, own.workload.key, own.machine.id, self.method, self.added_libraries
