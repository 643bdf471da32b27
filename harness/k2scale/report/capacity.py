"""What can I run? Each operation's cost, its walls and its first overflow."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from k2scale.findings.curves import Curve, curve_with_law, make_curve
from k2scale.findings.failure import Failure
from k2scale.findings.memory_use import Figure, MemoryUse
from k2scale.findings.results import NamedBuild, WorkloadHistory, group_by
from k2scale.findings.standing import Standing
from k2scale.growth import PowerLaw
from k2scale.report import words
from k2scale.units import GIB

MEMORIES = (16 * GIB, 64 * GIB, 256 * GIB)

_POWER_SIGNS = {1.0: "", 2.0: "²", 3.0: "³"}


@dataclass(frozen=True)
class Capacity:
    """One workload on its newest build."""

    history: WorkloadHistory

    @property
    def build(self) -> NamedBuild:
        return self.history.newest

    @property
    def standing(self) -> Standing:
        return self.history.standings[self.build]

    @property
    def overflow(self) -> Failure | None:
        return self.standing.first_overflow

    @cached_property
    def curve(self) -> Curve | None:
        return curve_with_law(self.history) or make_curve(self.history, self.build)

    @cached_property
    def _use(self) -> MemoryUse:
        return MemoryUse(self.history, self.build, self.curve)

    @cached_property
    def walls(self) -> dict[int, Figure]:
        """By the memory, where one can be predicted."""
        return {memory: wall for memory in MEMORIES if (wall := self._use.wall(memory))}

    @cached_property
    def law(self) -> PowerLaw | None:
        return next(map(self._use.law_up_to, self.walls.values()), None)

    @cached_property
    def formula(self) -> str | None:
        """At the first wall."""
        return next((self._use.formula(wall.size) for wall in self.walls.values()), None)

    @property
    def element(self) -> str:
        """What the costs are given for: one unit of size, to the power of the law."""
        power = self.law.exponent if self.law else 1
        return words.one_of(self.history.unit) + _POWER_SIGNS.get(power, f"^{power:g}")

    @property
    def seconds_per_element(self) -> float | None:
        if not (self.curve and self.curve.timed and self.law):
            return None
        last = self.curve.timed[-1]
        return (last.seconds or 0) / float(last.size**self.law.exponent)

    @cached_property
    def needed(self) -> Figure | None:
        """To reach the overflow."""
        return self._use.to_reach(self.overflow) if self.overflow else None

    @property
    def overflow_bytes(self) -> float | None:
        return self.needed.peak.typical if self.needed else None

    @property
    def sources(self) -> str:
        """`memory from probes`, or what each source gave where there are several."""
        figures = {f"at {words.amount(memory)}": wall for memory, wall in self.walls.items()}
        figures |= {"at the overflow": self.needed} if self.needed else {}
        errors = (figure.peak.error for figure in figures.values() if figure.source == "replay")
        replay = f"from a replay (within {max(errors, default=0):.0%})"
        names = {"probe": "measured", "curve": "from probes", "replay": replay}
        groups = group_by(figures, lambda place: names[figures[place].source])
        parts = [f"{source} {', '.join(places)}" for source, places in groups.items()]
        return f"memory {'; '.join(parts if len(groups) > 1 else groups)}" if groups else ""

    @property
    def without_overflow(self) -> str:
        """What is known of a workload that has none."""
        standing = self.standing
        facts = ["none met" if standing.traced else "none met, and not traced"]
        if not standing.trace_doubts:
            facts = ["none predicted"]
        if standing.largest_ok:
            facts.append(f"ran up to {standing.largest_ok:,}")
        facts += (words.describe(wall, self.history.unit) for wall in standing.ends)
        return "; ".join(facts)

    def comes_first(self, memory_bytes: int) -> str | None:
        """`overflow` or `memory`, on a machine with that much. None unless both are known."""
        if self.overflow_bytes is None:
            return None
        if self.overflow_bytes <= memory_bytes:
            return "overflow"
        return None if self.standing.is_partly_traced else "memory"
