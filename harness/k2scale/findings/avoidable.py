"""Allocations of k2 that look avoidable, each with its share of the peak in a store's replays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from k2scale.findings.bug_facts import read_facts
from k2scale.findings.footprints import Footprint, FootprintHistory
from k2scale.findings.links import JULY_2025, SourceLine
from k2scale.formulas import evaluate


@dataclass(frozen=True)
class AvoidableFacts:
    """They were read in k2 of July 2025, and the fix was tried there."""

    name: str
    function: str
    line: str
    cause: str
    holders: Sequence[str]
    """The lines or the functions that a replay names for its blocks."""
    workloads: Sequence[str]
    """The labels of those in which these holders have this cause. The fix ran in the first."""
    fix: str
    size: int
    before_bytes: int
    after_bytes: int
    """What the operation took at that size in checked probes, without the fix and with it."""

    @property
    def source(self) -> SourceLine:
        return SourceLine(self.line)

    @property
    def saved_share(self) -> float:
        return 1 - self.after_bytes / self.before_bytes


KNOWN_AVOIDABLE = [
    AvoidableFacts(name, **own) for name, own in read_facts("k2_memory.toml").items()
]


@dataclass(frozen=True)
class Held:
    """An allocation's blocks at one workload's peak."""

    label: str
    formula: str
    share: float


@dataclass(frozen=True)
class Avoidable:
    facts: AvoidableFacts
    cases: list[Held]


def find_avoidable(histories: Sequence[FootprintHistory]) -> list[Avoidable]:
    """Those that a replay of their commit holds at a peak. The largest saving comes first."""
    footprints = {
        footprint.conditions.workload.label: footprint
        for history in reversed(histories)
        for footprint in history.footprints
        if footprint.conditions.build.commit == JULY_2025
    }
    found = []
    for facts in sorted(KNOWN_AVOIDABLE, key=lambda facts: -facts.saved_share):
        cases = (_held(facts, footprints[own]) for own in facts.workloads if own in footprints)
        if seen := [case for case in cases if case.share > 0]:
            found.append(Avoidable(facts, seen))
    return found


def _held(facts: AvoidableFacts, footprint: Footprint) -> Held:
    terms, there = footprint.held_by(facts.holders), footprint.prediction
    share = footprint.share(evaluate(terms, there.point))
    return Held(footprint.conditions.workload.label, there.formula_of(terms), share)
