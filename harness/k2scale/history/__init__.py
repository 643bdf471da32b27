"""What changed from build to build: `compare`, `bisect` and `watch`."""

from enum import Enum

from k2scale.errors import BadInputError

DEFAULT_MIN_EFFECT = 0.1
"""The least rise in time or memory that counts, as a fraction."""


class Metric(str, Enum):
    """What a bisection follows."""

    LIMIT = "limit"
    OVERFLOW = "overflow"
    TIME = "time"
    MEMORY = "memory"
    INSTRUCTIONS = "instructions"

    @classmethod
    def _missing_(cls, value: object) -> None:
        raise BadInputError(f"{value!r} is no metric. Give one of: {', '.join(cls)}.")


def check_min_effect(min_effect: float) -> None:
    if not 0 < min_effect <= 1:
        raise BadInputError(
            "--min-effect is a fraction above 0 and up to 1, such as 0.1 for a rise of 10%."
        )
