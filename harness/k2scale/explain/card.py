"""Matches a failure against the limits that k2 has only on a card."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from k2scale.explain.log import LogFinding
from k2scale.findings.card_limits import BY_NAME, CARD_LIMITS, MEASURED_ON, CardLimit
from k2scale.probe.diagnose import rules
from k2scale.probe.diagnose.rules import Cause, Rule

_KERNEL_FAULTS = (rules.ILLEGAL_ACCESS, rules.ILLEGAL_INSTRUCTION)


@dataclass(frozen=True)
class _Sign:
    """What a log of one limit shows."""

    rules: tuple[Rule, ...]
    functions: tuple[str, ...] = ()
    words: str = ""
    """Those that the CPU's code never prints."""
    operations: tuple[str, ...] = ()
    """For an exception, which shows no function of k2."""


_SIGNS = {
    "merge-path": _Sign(_KERNEL_FAULTS, ("Cat", "RowSplitsToRowIds")),
    "state-powers": _Sign(_KERNEL_FAULTS, ("GetStateBatches",)),
    "segmented-sort": _Sign(_KERNEL_FAULTS, ("SortSublists",)),
    "block-count": _Sign(
        (rules.LAUNCH_REFUSED, rules.GPU_FAILURE),
        ("SwooshForward", "SwooshForwardAndDeriv", "SwooshFunction"),
    ),
    "radix-scratch": _Sign((rules.NEGATIVE_SIZE,), ("GetTransposeReordering",), "T = signed char"),
    "packed-accessor": _Sign((rules.INTEGER_RANGE,), (), "packed_accessor64", ("rnnt_loss",)),
}


def shown_limit(finding: LogFinding) -> CardLimit | None:
    """The limit that fails in this way, and in this very function."""
    stack, rule = finding.stack, finding.diagnosis.rule
    # A kernel's error that shows in a container's method only passed through its caller.
    place = stack.checked_in.split("::") if rule in rules.CUDA_ERRORS else stack.functions[:1]
    for name, sign in _SIGNS.items():
        is_there = set(place) & set(sign.functions) or stack.operation in sign.operations
        has_words = sign.words.replace(" ", "") in (finding.line or "").replace(" ", "")
        if rule in sign.rules and is_there and has_words:
            return BY_NAME[name]
    return None


def with_card_limit(finding: LogFinding) -> LogFinding:
    """A CUDA error has no numbers, so the function in which it shows must give its cause."""
    limit, diagnosis = shown_limit(finding), finding.diagnosis
    if not limit or diagnosis.cause is not Cause.UNKNOWN:
        return finding
    return replace(finding, diagnosis=replace(diagnosis, limit=limit.first, is_at_limit=True))


def advise_on_card(finding: LogFinding) -> Iterator[str]:
    stack, rule = finding.stack, finding.diagnosis.rule
    if limit := shown_limit(finding):
        where = f"In {stack.checked_in}, it" if stack.checked_in else "It"
        yield f"{where} matches a limit that k2 has only on a card: {_describe(limit)}"
        yield f"The cause is at {limit.location}. {limit.cause} {limit.fix or ''}".strip()
        if rule in _KERNEL_FAULTS:
            yield "If your input is far below that size, the error is that of an earlier kernel."
        return
    if rule not in rules.CUDA_ERRORS or not (stack.functions or stack.operation):
        return
    seen = {*stack.functions, *stack.checked_in.split("::")}
    own = [limit for limit in CARD_LIMITS if seen.intersection(_functions(limit))]
    earlier = [BY_NAME[name] for name, sign in _SIGNS.items() if rule in sign.rules]
    for limit in own:
        yield f"A candidate in this stack: {_describe(limit)}"
    for limit in (limit for limit in earlier if limit not in own):
        yield f"A candidate, as an earlier kernel may have done the harm: {_describe(limit)}"


def _functions(limit: CardLimit) -> tuple[str, ...]:
    sign = _SIGNS.get(limit.name)
    return limit.function.rpartition("::")[2], *(sign.functions if sign else ())


def _describe(limit: CardLimit) -> str:
    first = f"{limit.first:,} {limit.quantity} ({limit.failure}; measured on {MEASURED_ON})"
    if len(limit.windows) == 1:
        return f"{limit.function} fails from {first}."
    return f"{limit.function} fails at {first}, and just above each larger power of two (derived)."
