"""What a metric does in a bisection.

To add one, give it a name in `Metric`, subclass `Bisector`, and list the class in bisect.py.
The rule for "is it worse" goes into findings/.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from k2scale.errors import BadInputError
from k2scale.findings.missing import Missing
from k2scale.history import DEFAULT_MIN_EFFECT, Metric, check_min_effect
from k2scale.history.boundary import Bracket
from k2scale.history.span import Span
from k2scale.records import Outcome

SWAP_THE_ENDS = "The bad end is the better one: swap --good and --bad to find where it improved."


@dataclass(frozen=True)
class BisectRequest:
    good: str
    """A version or commit that passes, or costs less. It may be the newer one."""
    bad: str
    metric: Metric = Metric.LIMIT
    size: int | None = None
    smallest: int | None = None
    largest: int | None = None
    """With no `size`, the range in which one is looked for."""
    min_effect: float = DEFAULT_MIN_EFFECT
    libraries: tuple[str, ...] = ()
    """Further libraries to trace."""
    looks_behind: bool = True
    """It may follow an overflow behind the first failure."""

    def __post_init__(self) -> None:
        if self.size and (self.smallest or self.largest):
            raise BadInputError(
                "--from and --to bound the search for a size, so they do not go with --size. "
                "Give one or the other."
            )
        if self.metric is Metric.OVERFLOW and (self.size or self.smallest or self.largest):
            raise BadInputError(
                "--metric overflow finds its size by tracing. Drop --size, --from and --to, "
                "or bisect by probes with --metric limit."
            )
        if self.libraries and self.metric is not Metric.OVERFLOW:
            raise BadInputError("--library names what to trace, so it needs --metric overflow.")
        check_min_effect(self.min_effect)


@dataclass(frozen=True)
class Blame:
    """What a bisection saw. Without a step, it says why nothing is blamed."""

    text: str = ""
    size: int | None = None
    step: Span | None = None
    """From the last good build to the first bad one, with only skipped ones between."""
    bad_outcome: Outcome | None = None
    next_flags: tuple[str, ...] = ()
    """The flags with which a bisection of the commits between two releases asks the same."""
    excused: Span | None = None
    """A step that was found, and is not the library's doing."""
    weight: tuple[float, ...] = ()
    """Of several steps, the one with the greatest is named first."""
    is_behind: bool = False
    """Its overflow lies behind the first failure."""
    missing: Sequence[Missing] = ()
    """Why it could not tell. Without any, and without a step, the ends were shown to be alike."""


class Bisector(ABC):
    """One search for one step. Its methods are called in the order in which they stand here."""

    is_noisy: ClassVar[bool] = False
    """Its search is repeated if no step holds up, and it looks for no further steps."""
    repeats_neighbours: ClassVar[bool] = False
    """The two builds that are left are judged once more."""
    keeps_size: ClassVar[bool] = True
    """Inside a merged branch, it goes on at the size that it found."""

    def __init__(self, span: Span, request: BisectRequest, further: bool = False) -> None:
        """With `further`, the span is what is left beside a step that was already found."""
        self.span, self.request, self.further = span, request, further
        self.size = request.size or 0

    @abstractmethod
    def compare_ends(self) -> Blame | None:
        """None if the bad end is the worse. Otherwise, why there is nothing to bisect."""

    @abstractmethod
    def is_bad(self, position: int, again: bool) -> bool:
        """Whether a build is like the bad end. A K2ScaleError skips it."""

    @abstractmethod
    def blame(self, neighbours: Bracket) -> Blame:
        """Describe the step from the last good build to the first bad one, if it holds up."""

    @classmethod
    def weigh(cls, blame: Blame, request: BisectRequest) -> Blame:
        """For one of several steps, where its `weight` takes further runs."""
        return blame
