"""How the report says numbers, outcomes and other people's text."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from k2scale.findings.failure import Failure
from k2scale.records import Budget, Outcome
from k2scale.units import format_bytes, format_seconds

NOUNS = {
    Outcome.OVERFLOW: "overflow",
    Outcome.OOM: "out of memory",
    Outcome.TIMEOUT: "timeout",
    Outcome.WRONG: "wrong result",
    Outcome.CRASH: "crash",
    Outcome.ERROR: "error",
    Outcome.UNSUPPORTED: "unsupported",
}
VERBS = {
    Outcome.OVERFLOW: "overflows",
    Outcome.OOM: "runs out of memory",
    Outcome.TIMEOUT: "times out",
    Outcome.WRONG: "returns a wrong result",
    Outcome.CRASH: "crashes",
    Outcome.ERROR: "raises an error",
}

CONTENDED = " (timed on a busy machine)"
_LONGEST_COMMAND = 1000

_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# Controls, lone surrogates and non-characters break XML or UTF-8; direction marks reorder text.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069\ufffe\uffff]"
)
_MOST_MEMORY = 2**42
_PREFIXES = ((10**15, "P"), (10**12, "T"), (10**9, "G"), (10**6, "M"), (10**3, "k"))


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", _COLOUR_CODE.sub("", text).replace("\r\n", "\n"))


def runnable(commands: Iterable[str]) -> list[str]:
    """Each once. A long one is left out, as half a command would run something else."""
    return [each for each in dict.fromkeys(commands) if each and len(each) <= _LONGEST_COMMAND]


def clip(text: str, length: int) -> str:
    """Shorten by leaving out the middle: both ends of a name or a log say the most."""
    if len(text) <= length:
        return text
    half = (length - 1) // 2
    return f"{text[:half]}…{text[-half:]}"


def rounded(number: float) -> str:
    """`537M`, with the prefixes that sizes on the command line take."""
    for scale, prefix in _PREFIXES:
        if number >= max(scale * 0.9995, 10_000):
            return f"{significant(number / scale)}{prefix}"
    return significant(number)


def about(number: float) -> str:
    return f"about {rounded(number)}"


def builds(names: Sequence[str]) -> str:
    """`names` are oldest first."""
    if len(names) <= 2:
        return " and ".join(names)
    return f"{len(names)} builds, {names[0]} to {names[-1]}"


def span(sizes: Sequence[int]) -> str:
    smallest, largest = min(sizes), max(sizes)
    return f"{smallest:,}" if smallest == largest else f"{smallest:,} to {largest:,}"


def significant(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def duration(seconds: float) -> str:
    """Like `format_seconds`, down to the nanoseconds that one arc costs."""
    for scale, unit in ((1e-9, "ns"), (1e-6, "µs"), (1e-3, "ms")):
        if seconds < scale * 999.5:
            return f"{significant(seconds / scale)} {unit}"
    return format_seconds(seconds)


def amount(size: float) -> str:
    return f"{significant(size)} B" if size < 1024 else format_bytes(size).replace(".0 ", " ")


def needed(size: float) -> str:
    """Memory that a fit calls for. Beyond any machine, its figure is of no use."""
    return amount(size) if size <= _MOST_MEMORY else f"over {amount(_MOST_MEMORY)}"


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def budget(outcome: Outcome, limits: Budget) -> str:
    """The limit that an outcome depends on; empty if it would be the same under any."""
    if outcome is Outcome.TIMEOUT:
        return f"{limits.timeout_seconds:g} s"
    if outcome is not Outcome.OOM:
        return ""
    card = f", {amount(limits.gpu_memory_bytes)} on the GPU" if limits.gpu_memory_bytes else ""
    return amount(limits.memory_bytes) + card


def budget_of(failure: Failure) -> str:
    return budget(failure.outcome, failure.conditions.limits)


def under(failure: Failure) -> str:
    return f" under {budget_of(failure)}" if failure.outcome.is_wall else ""


def caveat(failure: Failure) -> str:
    return "" if failure.measured else f" ({failure.basis})"


def describe(failure: Failure, unit: str) -> str:
    """`overflows at 2,048 copies`, with its budget and its basis."""
    verb = VERBS.get(failure.outcome, "fails")
    return f"{verb} at {failure.size:,} {unit}{under(failure)}{caveat(failure)}"


def figure(failure: Failure) -> str:
    return f"{failure.size:,}" if failure.exact else about(failure.size)


def noun(failure: Failure) -> str:
    return NOUNS[failure.outcome] + (f" until {failure.until:,}" if failure.until else "")


def function(failure: Failure) -> str:
    return clip(failure.function or "", 120)


def one_of(unit: str) -> str:
    """`arc` for `arcs`, and `size unit` for what has no evident singular."""
    head, space, rest = unit.partition(" ")
    for ending, singular in (("ies", "y"), ("xes", "x"), ("s", "")):
        if head.endswith(ending):
            return head.removesuffix(ending) + singular + space + rest
        if unit.endswith(ending):
            return unit.removesuffix(ending) + singular
    return "size unit"
