"""How the report says numbers, outcomes and other people's text."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import TypeVar

from k2scale.findings.curves import Curve
from k2scale.findings.failure import Failure
from k2scale.findings.results import NamedBuild, Platform, WorkloadHistory
from k2scale.findings.standing import Standing
from k2scale.findings.wording import clip
from k2scale.records import Budget, Outcome
from k2scale.units import counted, format_bytes, format_seconds

_Item = TypeVar("_Item")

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

INCOMPLETE = "its trace is incomplete"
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
    return [line for line in dict.fromkeys(commands) if line and len(line) <= _LONGEST_COMMAND]


def rounded(number: float) -> str:
    """`537M`, with the prefixes that sizes on the command line take."""
    for scale, prefix in _PREFIXES:
        if number >= max(scale * 0.9995, 10_000):
            return f"{significant(number / scale)}{prefix}"
    return significant(number)


def about(number: float) -> str:
    return f"about {rounded(number)}"


def builds(several: Iterable[NamedBuild]) -> str:
    """A card's build and the CPU's of one version count once."""
    names = [*dict.fromkeys(build.name for build in sorted(several, key=lambda build: build.age))]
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


def doubts(standing: Standing) -> list[str]:
    """Why the sizes below its first overflow may not be safe."""
    reasons = [
        standing.unchecked_from and f"unchecked from {standing.unchecked_from:,}",
        standing.fails_at_random and "fails at random",
        standing.is_partly_traced and INCOMPLETE,
    ]
    return [reason for reason in reasons if reason]


def axes(history: WorkloadHistory) -> str:
    """A limit in one dimension is that of one value of each of the others."""
    return clip(", ".join(f"{name}={value}" for name, value in history.fixed_axes.items()), 200)


def ran_in(history: WorkloadHistory, build: NamedBuild) -> str:
    """Who is to blame: `k2 1.23.4`, or `scipy (beside k2 1.23.4)`."""
    if history.library.lower() == build.info.package.lower():
        return build.label
    version = f" {build.info.torch}" if history.library == "torch" and build.info.torch else ""
    return f"{history.library}{version} (beside {build.label})"


def hardware(platform: Platform) -> str:
    machine = platform.machine
    parts = [
        machine.gpu if platform.device != "cpu" else None,
        machine.cpu,
        machine.cores and counted(machine.cores, "core"),
        machine.memory_bytes and amount(machine.memory_bytes),
        machine.os,
    ]
    return ", ".join(clip(part, 100) for part in parts if part)


def element(curve: Curve) -> str:
    return "output arc" if curve.by_arcs else one_of(curve.history.unit)


def unit_cost(curve: Curve) -> str:
    """Without the inputs, at the largest size with each figure: fixed costs matter least."""
    last = curve.points[-1]
    timed = next(reversed(curve.timed), last)
    costs = ((duration, timed.seconds, timed), (amount, last.peak_bytes, last))
    shown = " and ".join(show(cost / point.elements) for show, cost, point in costs if cost)
    if not curve.timed:
        memory = f"{shown} per {element(curve)} besides the inputs, and " if shown else ""
        return f"{memory}no time, as the card was shared"
    busy = " (timed on a busy machine)" if curve.contended else ""
    return f"{shown} per {element(curve)} besides the inputs{busy}"


def growth(curve: Curve) -> str:
    """The cost of one element, and the fitted exponents."""
    fits = (("time", curve.time), ("memory", curve.memory))
    exponents = (f"{name} exponent {fit.exponent:.2f}" for name, fit in fits if fit)
    return "; ".join([unit_cost(curve), *exponents])


def spread(items: Sequence[_Item], most: int) -> list[_Item]:
    """At most `most` items, evenly spaced, with the first and the last."""
    if len(items) <= most:
        return list(items)
    return [items[round(step * (len(items) - 1) / (most - 1))] for step in range(most)]


def one_of(unit: str) -> str:
    """`arc` for `arcs`, and `size unit` for what has no evident singular."""
    head, space, rest = unit.partition(" ")
    for ending, singular in (("ies", "y"), ("xes", "x"), ("s", "")):
        if head.endswith(ending):
            return head.removesuffix(ending) + singular + space + rest
        if unit.endswith(ending):
            return unit.removesuffix(ending) + singular
    return "size unit"
