"""Bisects a failure: one probe a build, at a size that separates the ends."""

from __future__ import annotations

import functools
import math
from dataclasses import replace

from k2scale.errors import BadInputError, K2ScaleError
from k2scale.findings.change import Change
from k2scale.findings.regressions import describe_other_changes, find_regressions, is_worse
from k2scale.findings.standing import Standing
from k2scale.history.boundary import Judgement, UnsteadyEndError, find_boundary
from k2scale.history.span import Blame, Span, describe, require_runnable, try_out
from k2scale.probe.prober import Prober
from k2scale.records import Basis, Outcome, Probe
from k2scale.search.find import Effort, find_limit, resolve_range

_QUICK_SECONDS = 3
_MAY_HIDE = (
    " An allocation that fails first can hide an overflow, so the good side may have it too: "
    "a larger --memory settles that."
)


def bisect_failure(
    span: Span, size: int | None, smallest: int | None, largest: int | None, further: bool = False
) -> Blame:
    """With `further`, the span is what is left beside a step that was already found."""
    given = size is not None
    if further:
        found = _find_differences(span, smallest, largest)
        size = _middle_of(found[0]) if found else None
    else:
        size = size or _find_separating_size(span, smallest, largest)
    if size is None:
        return Blame(
            f"No size was found at which {span.end_name(span.bad_end)} fails and "
            f"{span.end_name(span.good_end)} passes. Try a larger --to or --memory, "
            "or --metric time or memory."
        )
    bad, good = (_probe_end(span, end, size) for end in (span.bad_end, span.good_end))
    behind_oom = (
        not given
        and good.outcome.is_wall
        and not bad.outcome.is_wall
        and bad.outcome is not Outcome.OK
    )
    if not behind_oom and (objection := _check_ends(span, good, bad)):
        return Blame(objection, size)

    def judge(position: int, fresh: bool = False) -> Judgement:
        try:
            probe = _probe(span, position, size, fresh)
        except K2ScaleError as error:
            return span.skip(position, str(error))
        if probe.unchecked and bad.outcome is Outcome.WRONG:
            return span.skip(position, "Its check did not finish, so its result may be wrong too.")
        if probe.outcome is Outcome.OK or _same_kind(probe, good):
            verdict = Judgement.GOOD
        elif _same_kind(probe, bad):
            verdict = Judgement.BAD
        else:
            return span.skip(position, f"It {describe(probe)}, unlike the bad end.")
        if first_verdicts.setdefault(position, verdict) is not verdict:
            return span.skip(position, "Two probes of it disagree.")
        return verdict

    first_verdicts = {span.good_end: Judgement.GOOD, span.bad_end: Judgement.BAD}
    try:
        boundary = find_boundary(len(span), judge, functools.partial(judge, fresh=True))
    except UnsteadyEndError as error:
        return Blame(
            f"At size {size:,}, two probes of {span.end_name(error.position)} disagree. "
            "Give a --size farther from its limit.",
            size,
        )
    step = span.part(boundary)
    if bad.outcome is Outcome.OOM and _is_only_the_import(step, size):
        return Blame(
            f"At size {size:,}, {step.label(step.bad_end)} runs out of memory and "
            f"{step.label(step.good_end)} does not, but the wall moved no further than what is "
            "imported beside the library, and noise, explain.",
            size,
            excused=step,
        )
    text = f"At size {size:,} the bad side {describe(bad)}, and the good side {describe(good)}."
    # A given --size must pass on the good end, so behind its memory wall the range is handed on.
    flags = ("--to" if behind_oom else "--size", str(size))
    return Blame(text + _MAY_HIDE * behind_oom, size, step, bad.outcome, flags)


def _probe(span: Span, position: int, size: int, fresh: bool = False) -> Probe:
    with span.open_prober(position) as prober:
        return require_runnable(prober.probe(size, fresh=fresh))


def _probe_end(span: Span, position: int, size: int) -> Probe:
    with span.needing_end(position):
        return _probe(span, position, size)


def _same_kind(one: Probe, other: Probe) -> bool:
    return (one.outcome, one.operation_ran) == (other.outcome, other.operation_ran)


def _check_ends(span: Span, good: Probe, bad: Probe) -> str | None:
    """Say why the ends do not differ, if so. Raise if they differ in a way that cannot be used."""
    at = f"At size {good.size:,}"
    good_end, bad_end = span.end_name(span.good_end), span.end_name(span.bad_end)
    if good.unchecked and bad.outcome is Outcome.WRONG:
        return f"{at}, the check of {good_end} did not finish. Give more --memory or --timeout."
    if is_worse(good.outcome, bad.outcome):
        return None
    if good.outcome is Outcome.OK:
        return f"{at}, {bad_end} passes too. Give a larger --size, or none to have one found."
    if _same_kind(good, bad):
        return (
            f"{at}, {good_end} {describe(good)}, as the bad end does. "
            "Give a smaller --size, or none to have one found."
        )
    if bad.outcome is Outcome.OK:
        fix = "Swap --good and --bad: --good is the one that passes, also when it is the newer."
    elif good.outcome is Outcome.OOM:
        fix = "The good end must pass: give more --memory, or no --size to have one found."
    else:
        fix = "The good end must pass: give another --good, or no --size to have one found."
    raise BadInputError(f"{at}, {good_end} {describe(good)}, and {bad_end} {describe(bad)}. {fix}")


def weigh_failure(blame: Blame, smallest: int | None, largest: int | None) -> Blame:
    """Say how far a step moved the limit, from searches of its two neighbours."""
    found = _find_differences(blame.step, smallest, largest) if blame.step else []
    alike = [each for each in found if each.outcome is blame.bad_outcome]
    if not alike:
        return blame
    own = min(alike, key=lambda each: abs(math.log(each.size / (blame.size or 1))))
    if own.counterpart:
        moved = f"The {own.outcome} limit goes from {own.counterpart.size:,} to {own.size:,}."
        blame = replace(blame, text=f"{moved} {blame.text}")
    if not own.is_of_budget:
        blame = replace(blame, size=own.size)
    return replace(blame, weight=own.gravity)


def _find_separating_size(span: Span, smallest: int | None, largest: int | None) -> int | None:
    """A size at which the bad end is worse.

    The good end is run up to its own limit only if the bad end's first onset settles nothing.
    """
    with span.open_prober(span.good_end) as good, span.open_prober(span.bad_end) as bad:
        unsearched = Standing(good.conditions, [good.probe(good.smallest)])
        first = _search(span, span.bad_end, smallest, largest, first_only=True)
        found = find_regressions(unsearched, first, (good.probe, bad.probe))
        if not found:
            of_good = _search(span, span.good_end, smallest, largest)
            of_bad = _search(span, span.bad_end, smallest, largest)
            found = find_regressions(of_good, of_bad, (good.probe, bad.probe))
            # This shows that the ends were given the wrong way round.
            found = found or find_regressions(of_bad, of_good, (bad.probe, good.probe))
    for each in found:
        if _is_measured(each):
            return _clearest_size(each)
        span.progress.note(
            f"The {each.outcome} at {each.size:,} is derived, so it cannot be probed. "
            "--metric overflow can follow it."
        )
    return None


def _find_differences(span: Span, smallest: int | None, largest: int | None) -> list[Change]:
    """Where the bad end is worse. Without `largest`, as far up as the good end is quick."""
    with span.open_prober(span.good_end) as good, span.open_prober(span.bad_end) as bad:
        if largest is None:
            largest = _find_quick_reach(good, smallest)
        of_good = _search(span, span.good_end, smallest, largest)
        of_bad = _search(span, span.bad_end, smallest, largest)
        found = find_regressions(of_good, of_bad, (good.probe, bad.probe))
    return list(filter(_is_measured, found))


def _find_quick_reach(prober: Prober, smallest: int | None) -> int:
    size, largest = resolve_range(prober, smallest, None)
    while size < largest and prober.probe(size).wall_seconds < _QUICK_SECONDS:
        size = min(size * 4, largest)
    if size < largest:
        prober.experiment.progress.note(
            f"Further steps are sought up to size {size:,} only; --to sets how far."
        )
    return size


def _is_measured(found: Change) -> bool:
    return found.onset is not None and found.onset.basis is Basis.MEASURED


def _clearest_size(found: Change) -> int:
    """For a wall, one between the two builds' walls and close to neither."""
    between = min(2 * found.size, (found.size + found.passed + 1) // 2)
    return between if found.is_of_budget else found.size


def _middle_of(found: Change) -> int:
    """Of the steps by which an onset moved, a size halfway is the likeliest to find the largest."""
    if found.onset and found.counterpart and found.was is Outcome.OK and not found.onset.until:
        return max(found.size, math.isqrt(found.size * found.counterpart.size))
    return _clearest_size(found)


def _is_only_the_import(step: Span, size: int) -> bool:
    """Whether a memory wall moved only by what another torch or Python takes."""
    ends = step.good_end, step.bad_end
    if not describe_other_changes(*(step.provision(end).info for end in ends)):
        return False
    return not _find_differences(step, None, 2 * size)


def _search(
    span: Span, position: int, smallest: int | None, largest: int | None, first_only: bool = False
) -> Standing:
    build, experiment = span.provision(position), span.experiment
    effort = Effort(trace=False)
    limit = find_limit(
        build, experiment, smallest, largest, stop_at_first=first_only, effort=effort
    )
    return Standing.of(limit, try_out(build, experiment))
