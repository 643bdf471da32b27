"""What a trace, a search or a comparison has not shown, and what would show it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from k2scale.findings.answer import Answer
from k2scale.findings.deciding import decide
from k2scale.findings.margins import noise_of
from k2scale.records import Conditions, Laws, Limit, Outcome, Probe, Trace
from k2scale.records.outcomes import Word


class Remedy(Word):
    MEND = "mend"
    """The build or the workload is at fault, and the same command will tell once it is mended."""
    TRACE = "trace"
    """Likewise, or the user does without predicted limits."""
    BUDGET = "budget"
    QUIET = "quiet"
    """A quieter machine, or a larger size."""
    GRADUAL = "gradual"
    """A bisection that counts smaller steps."""
    ACCEPT = "accept"
    """Someone must read the line that holds a term."""
    COMPARE = "compare"
    """A comparison with an earlier build, which `watch` could not make."""


@dataclass(frozen=True)
class Missing:
    """One reason that an answer is unknown."""

    sentence: str
    remedy: Remedy = Remedy.MEND


@dataclass(frozen=True)
class Undecided:
    """A cost whose rise was neither shown nor ruled out."""

    reason: str
    is_excused: bool = False
    """The cost is too small to matter, or it met a wall, and walls are compared as limits."""


def bisection_verdict(found_step: bool, missing: Sequence[Missing]) -> Answer:
    """A bisection passes by finding a change, and fails by showing that there is none."""
    return Answer.PASS if found_step else Answer.UNKNOWN if missing else Answer.FAIL


def gaps(trace: Trace) -> list[str]:
    """A sentence for each reason that an overflow may have been missed. Any makes it unknown."""
    return list(trace.doubts) if trace.outcome is Outcome.OK else [trace.summary]


def answer_of_trace(trace: Trace, overflows: bool) -> Answer:
    """An overflow stands whatever the trace missed. A safe value does not."""
    return decide(overflows, gaps(trace))


def describe_left_out(record: Trace | Laws) -> str:
    """What may stay out of a trace, and so is no gap. Empty if nothing is recorded."""
    sentences = []
    if record.compared_output:
        sentences.append(
            "With no `check`, a wrap counts as harmless if a small run printed, wrote and returned "
            "the same with it as without. A result that is not in that output may still be wrong."
        )
    if any(name.startswith(("libtorch", "libc10")) for name in record.untraced):
        sentences.append(
            "The interpreter, the C and C++ runtime and torch were not traced; "
            "--library torch adds torch."
        )
    elif record.untraced:
        sentences.append("The interpreter and the C and C++ runtime were not traced.")
    return " ".join(sentences)


def missing_in_trace(conditions: Conditions, trace: Trace | str | None) -> list[Missing]:
    """`trace` may be the reason that there is none. None means that none was asked for."""
    reasons = [] if trace is None else gaps(trace) if isinstance(trace, Trace) else [trace]
    unknown = f"The overflows of {conditions.label} are unknown."
    return [Missing(f"{unknown} {reason}".strip(), Remedy.TRACE) for reason in reasons]


def missing_in_probes(head: Limit, base: Limit | None = None) -> Iterator[Missing]:
    """Where probes did not test the head, although it is not known to fail there."""
    subject, passed = head.conditions.label, head.largest_ok
    if not passed:
        remedy = Remedy.BUDGET if any(f.outcome.is_wall for f in head.failures) else Remedy.MEND
        yield Missing(f"No size of {subject} passes. {head.summary}".strip(), remedy)
        return
    if head.unchecked_from and not _is_unchecked_for_its_budget(head, base):
        unchecked = f"The check of {subject} did not finish from size {head.unchecked_from:,}"
        yield Missing(f"{unchecked}, so its results may be wrong.", Remedy.BUDGET)
    if base is None:
        return
    if head.setup_fails_at and _is_clearly_below(head.setup_fails_at, base.largest_ok):
        untested = f"The inputs of {subject} could not be made at size {head.setup_fails_at:,}"
        yield Missing(f"{untested}, which the other build passes.", Remedy.BUDGET)
    wrong = next((f.size for f in head.failures if f.outcome is Outcome.WRONG), None)
    if wrong and base.unchecked_from and base.unchecked_from <= wrong <= (base.largest_ok or 0):
        unchecked = f"The result of {subject} is wrong at size {wrong:,}"
        yield Missing(f"{unchecked}, where the other build's check did not finish.", Remedy.BUDGET)


def largest_shown_to_pass(search: Limit) -> int | None:
    """Below the first failure, and below any check that did not finish."""
    if search.failure_rate or not search.largest_ok:
        return None
    if not search.unchecked_from or search.unchecked_from > search.largest_ok:
        return search.largest_ok
    return max((size for size in search.tried if size < search.unchecked_from), default=None)


def missing_at_size(good: Probe, bad: Probe) -> Missing | None:
    """Why two probes of one size cannot tell their builds apart, nor show them to be alike."""
    at = f"At size {good.size:,}"
    if not (good.operation_ran or bad.operation_ran):
        remedy = Remedy.BUDGET if bad.outcome.is_wall else Remedy.MEND
        return Missing(f"{at}, the inputs could be made on neither build.", remedy)
    # A result that was not checked may be wrong, or just as wrong as the other.
    if good.unchecked and bad.outcome is Outcome.WRONG:
        unchecked = good
    elif bad.unchecked and good.outcome is Outcome.OK:
        unchecked = bad
    else:
        return None
    return Missing(
        f"{at}, the check of {unchecked.conditions.label} did not finish.", Remedy.BUDGET
    )


def _is_unchecked_for_its_budget(head: Limit, base: Limit | None) -> bool:
    """A check needs room beside the result, so on every build it gives out before the wall."""
    unchecked = head.unchecked_from or 0
    checked_on_base = (base.unchecked_from or base.largest_ok) if base else None
    return (
        unchecked > head.smallest
        and any(onset.outcome.is_wall for onset in head.onsets)
        and not _is_clearly_below(unchecked, checked_on_base)
    )


def _is_clearly_below(size: int, other: int | None) -> bool:
    """By more than a wall moves from run to run. Records don't say which budget ran out."""
    return size * noise_of(Outcome.TIMEOUT) <= (other or 0)
