"""What one message says, and the arithmetic of integers that wrapped."""

from __future__ import annotations

import re
from dataclasses import dataclass

from k2scale.diagnose.rules import Rule

INT32_LIMIT = 2**31
SMALL = 2**16
"""A negative number nearer to zero than this is a sentinel or a slip, and no sign of a wrap."""


@dataclass(frozen=True)
class Reading:
    rule: Rule
    detail: str = ""
    """What the message's numbers add to the rule's summary: one clause."""
    size: int | None = None
    """The true count, where the numbers determine it."""
    limit: int | None = None
    """The count at which this kind of failure begins."""
    overshoot: float | None = None
    """The failing quantity over its limit, if it wrapped only once."""
    requested_bytes: int | None = None
    crowded: bool = False
    """Most of the card was held by something other than the allocator that failed."""

    @property
    def summary(self) -> str:
        return f"{self.rule.summary[:-1]}: {self.detail}." if self.detail else self.rule.summary


def counted(rule: Rule, size: int, limit: int, unit: str = "elements") -> Reading:
    """The reading of a message that determines the true count."""
    detail = f"{size:,} {unit}, against a limit of {limit:,}"
    return Reading(rule, detail, size, limit, size / limit)


def went_negative(rule: Rule, value: int) -> Reading:
    """The reading of a negative int32, which gives the count only modulo 2^32."""
    least = value + 2**32
    detail = f"{value:,} stands for {least:,} or more, against a limit of {INT32_LIMIT:,}"
    return Reading(rule, detail, limit=INT32_LIMIT, overshoot=least / INT32_LIMIT)


def signed(value: int) -> int:
    """Undo the cast of a negative number to size_t."""
    return value - 2**64 if 2**63 <= value < 2**64 else value


def looks_wrapped(value: int) -> bool:
    return -INT32_LIMIT <= value <= -SMALL


def integers(text: str) -> list[int]:
    """The whole numbers in a text, signed; parts of floats, names and addresses are left out."""
    found = re.findall(
        r"(?<![\w.,/-])-?(?:\d{1,3}(?:,\d{3}){2,6}|\d{1,20})(?!\d|\.\d|e[+-]?\d)", text
    )
    return [signed(int(number.replace(",", ""))) for number in found]


def phrases(*patterns: str) -> re.Pattern[str]:
    """Match any pattern, in any case. Spaces are optional: joining wrapped lines loses some."""
    return re.compile("|".join(patterns).replace(" ", r"\s*"), re.IGNORECASE)


FAILED_CHECK = phrases(r"Check failed:? ")
