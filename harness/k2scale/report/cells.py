"""What all the records of one workload on one build say together."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from operator import itemgetter

from k2scale.records import Basis, Budget, Conditions, Limit, Onset, Outcome, Probe
from k2scale.report import words


@dataclass(frozen=True)
class Wall:
    """An onset, with the conditions that it holds under."""

    onset: Onset
    conditions: Conditions
    search: Limit | None = None
    """None for a failing probe that no search accounts for."""

    @property
    def size(self) -> int:
        return self.onset.size

    @property
    def outcome(self) -> Outcome:
        return self.onset.outcome

    @property
    def measured(self) -> bool:
        return self.onset.basis is Basis.MEASURED

    @property
    def allowance(self) -> tuple[float, ...]:
        return self.conditions.limits.allowance(self.outcome)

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


@dataclass(eq=False)
class Cell:
    conditions: Conditions
    probes: list[Probe] = field(default_factory=list)
    searches: list[Limit] = field(default_factory=list)
    """Both are oldest first, and complete before any property is read."""

    @cached_property
    def passes(self) -> list[int]:
        """The sizes that passed under any budget, ascending."""
        return sorted({size for size, _ in self._passing})

    def largest_pass(self, wall: Wall) -> int:
        """The largest size that passed under the budget that `wall` depends on, or 0."""
        given = wall.allowance
        alike = (size for size, limits in self._passing if limits.allowance(wall.outcome) == given)
        return next(alike, 0)

    def pass_below(self, size: int) -> int | None:
        place = bisect.bisect_left(self.passes, size)
        return self.passes[place - 1] if place else None

    def passes_within(self, smallest: int, largest: int) -> bool:
        return (self.pass_below(largest + 1) or 0) >= smallest

    @cached_property
    def walls(self) -> list[Wall]:
        """Every distinct onset that still stands, by size."""
        kinds: dict[tuple[Outcome, tuple[float, ...]], list[Wall]] = defaultdict(list)
        for wall in self._candidates():
            kinds[wall.outcome, wall.allowance].append(wall)
        walls: list[Wall] = []
        for (outcome, _), found in kinds.items():
            walls += self._budget_wall(found) if outcome.is_wall else self._faults(found)
        return sorted(walls, key=lambda wall: wall.size)

    @cached_property
    def firm_walls(self) -> list[Wall]:
        """Those that builds can be compared by. An error at every size is a missing feature."""
        return [
            wall
            for wall in self.walls
            if wall.onset.basis is not Basis.PREDICTED
            and (wall.outcome is not Outcome.ERROR or self.pass_below(wall.size))
        ]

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

    @cached_property
    def _passing(self) -> list[tuple[int, Budget]]:
        """Each size that passed, largest first, unless a later probe took the pass back."""
        found = [(p.size, p.conditions.limits) for p in self.probes if p.outcome is Outcome.OK]
        found += [(s.largest_ok, s.conditions.limits) for s in self.searches if s.largest_ok]
        newest = self._newest
        found = [each for each in found if each[0] not in newest or newest[each[0]] is Outcome.OK]
        return sorted(found, key=itemgetter(0), reverse=True)

    @cached_property
    def _newest(self) -> dict[int, Outcome]:
        """At each size, the last outcome that says something about the library itself."""
        return {
            probe.size: probe.outcome
            for probe in self.probes
            if not probe.outcome.is_wall and probe.operation_ran
        }

    def _candidates(self) -> Iterator[Wall]:
        """Newest first, and searches before single probes: the order that settles a tie."""
        for search in reversed(self.searches):
            for onset in search.onsets:
                yield Wall(onset, search.conditions, search)
        for probe in reversed(self.probes):
            if probe.outcome is not Outcome.OK and probe.operation_ran:
                onset = Onset(
                    probe.outcome, probe.size, counts=probe.expected_counts, probe_id=probe.id
                )
                yield Wall(onset, probe.conditions)

    def _budget_wall(self, found: list[Wall]) -> list[Wall]:
        """One onset per budget, as whatever passed under it clears all smaller sizes."""
        cleared = self.largest_pass(found[0])
        standing = [wall for wall in found if wall.size > cleared]
        # Near a budget the outcome is noisy, so a search's own answer outranks the passes.
        standing = standing or [wall for wall in found if wall.search and wall.measured][:1]
        return sorted(standing, key=lambda wall: (not wall.measured, wall.size))[:1]

    def _faults(self, found: list[Wall]) -> list[Wall]:
        """The start of each run of failures that no pass interrupts."""
        starts: list[Wall] = []
        for wall in sorted((each for each in found if each.measured), key=lambda each: each.size):
            if self._newest.get(wall.size, wall.outcome) is not wall.outcome:
                continue
            if not starts or self._has_recovered(starts[-1], wall.size):
                starts.append(wall)
        estimates = [
            wall
            for wall in found
            if not wall.measured
            and not self.passes_within(wall.size, wall.onset.until or max(self.passes, default=0))
            and all(
                self._has_recovered(each, wall.size) for each in starts if each.size <= wall.size
            )
        ]
        estimates.sort(key=lambda wall: wall.onset.basis is Basis.PREDICTED)
        return starts + estimates[:1]

    def _has_recovered(self, wall: Wall, size: int) -> bool:
        until = wall.onset.until
        return (until is not None and until < size) or self.passes_within(wall.size + 1, size)
