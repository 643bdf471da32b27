"""Bisection over a row of builds, some of which cannot be tested."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum


class Judgement(Enum):
    GOOD = "good"
    BAD = "bad"
    SKIP = "skip"


Judge = Callable[[int], Judgement]


@dataclass(frozen=True)
class Bracket:
    """The positions of a good build and of the nearest bad one."""

    good: int
    bad: int

    @property
    def between(self) -> range:
        return range(self.good + 1, self.bad)


class UnsteadyEndError(Exception):
    """An end of the row changed its verdict, so nothing between the ends can be blamed."""

    def __init__(self, position: int) -> None:
        super().__init__(position)
        self.position = position


def find_boundary(count: int, judge: Judge, confirm: Judge | None = None) -> Bracket:
    """Find where good turns bad, given that position 0 is good and `count - 1` is bad.

    Every position between the two that are returned was tried and skipped. Both are judged once
    more by `confirm`. One that changes its verdict is skipped too, and the search goes on.
    """
    verdicts = {0: Judgement.GOOD, count - 1: Judgement.BAD}
    confirmed: set[int] = set()
    while True:
        boundary = _narrowest(verdicts)
        position = _next_position(boundary, verdicts)
        if position is not None:
            verdicts[position] = judge(position)
            continue
        # The bad side first: a failure is the likelier to be a fluke, and is often the quicker.
        doubted = [side for side in (boundary.bad, boundary.good) if side not in confirmed]
        if confirm is None or not doubted:
            return boundary
        position = doubted[0]
        if confirm(position) is verdicts[position]:
            confirmed.add(position)
        elif position in (0, count - 1):
            raise UnsteadyEndError(position)
        else:
            verdicts[position] = Judgement.SKIP


def _narrowest(verdicts: dict[int, Judgement]) -> Bracket:
    # Only positions inside the boundary are ever judged, so every good lies before every bad.
    return Bracket(
        good=max(position for position, verdict in verdicts.items() if verdict is Judgement.GOOD),
        bad=min(position for position, verdict in verdicts.items() if verdict is Judgement.BAD),
    )


def _next_position(boundary: Bracket, verdicts: dict[int, Judgement]) -> int | None:
    """The untried position nearest to the middle that keeps clear of the skipped ones.

    Broken commits come in runs. The clearance doubles with each skip, so that leaving a run costs
    the logarithm of its length, while a lone broken commit costs one build.
    """
    skipped = [position for position in boundary.between if position in verdicts]
    clearance = 2 ** len(skipped) // 2

    def merit(position: int) -> tuple[int, int]:
        room = min([clearance, *(abs(position - other) for other in skipped)])
        return room, -abs(2 * position - boundary.good - boundary.bad)

    untried = (position for position in boundary.between if position not in verdicts)
    return max(untried, key=merit, default=None)
