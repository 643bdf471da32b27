"""What a bisection is asked. Apart from the job, so that the command line loads it quickly."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from k2scale.errors import BadInputError


class Metric(str, Enum):
    LIMIT = "limit"
    TIME = "time"
    MEMORY = "memory"


@dataclass(frozen=True)
class Question:
    good: str
    """A version or commit that passes, or costs less. It may be the newer one."""
    bad: str
    metric: Metric = Metric.LIMIT
    size: int | None = None
    smallest: int | None = None
    largest: int | None = None
    """With no `size`, the range in which one is looked for."""
    min_effect: float = 0.1
    """The smallest rise in time or memory that counts, as a fraction."""

    def __post_init__(self) -> None:
        if self.size and (self.smallest or self.largest):
            raise BadInputError(
                "--from and --to bound the search for a size, so they do not go with --size. "
                "Give one or the other."
            )
        if not 0 < self.min_effect <= 1:
            raise BadInputError(
                "--min-effect is a fraction above 0 and up to 1, such as 0.1 for a rise of 10%."
            )
