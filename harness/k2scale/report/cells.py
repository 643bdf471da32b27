"""What all the records of one workload on one build say together."""

from __future__ import annotations

from functools import cached_property

from k2scale.limits.standing import Standing, StandingOnset
from k2scale.records import Probe
from k2scale.report import words


class Wall(StandingOnset):
    """An onset, in the report's words."""

    @property
    def budget(self) -> str:
        return words.budget(self.outcome, self.conditions.limits)

    @property
    def under(self) -> str:
        return f" under {self.budget}" if self.budget else ""

    @property
    def caveat(self) -> str:
        return "" if self.measured else f" ({self.onset.basis})"

    def describe(self, unit: str) -> str:
        """`overflows at 2,048 copies`, with its budget and its basis."""
        verb = words.VERBS.get(self.outcome, "fails")
        return f"{verb} at {self.size:,} {unit}{self.under}{self.caveat}"


class Cell(Standing):
    @cached_property
    def walls(self) -> list[Wall]:
        return [Wall(**vars(each)) for each in self.onsets]

    @cached_property
    def fault(self) -> Wall | None:
        """The first failure that no larger budget would avoid."""
        return next((wall for wall in self.walls if not wall.outcome.is_wall), None)

    @property
    def largest_ok(self) -> int | None:
        """The largest size that passed, under any budget, below the first fault."""
        if self.fault:
            return self.pass_below(self.fault.size)
        return self.passes[-1] if self.passes else None

    @cached_property
    def ends(self) -> list[Wall]:
        """What ends `largest_ok`: the most generous budget that ran out, and the first fault."""
        passed, ceiling = self.largest_ok or 0, self.fault.size if self.fault else float("inf")
        spent = [wall for wall in self.walls if passed < wall.size < ceiling]
        farthest = max(spent, key=lambda wall: (wall.measured, wall.size), default=None)
        return [wall for wall in (farthest, self.fault) if wall]

    @cached_property
    def obstacle(self) -> Probe | None:
        """The smallest probe that never reached the operation, where nothing else ends it."""
        if self.ends:
            return None
        passed = self.largest_ok or 0
        stopped = (p for p in reversed(self.probes) if p.size > passed and not p.operation_ran)
        return min(stopped, key=lambda probe: probe.size, default=None)
