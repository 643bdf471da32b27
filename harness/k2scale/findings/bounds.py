"""What a law in several axes says about one configuration, once probes have had their say."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from k2scale.findings.answer import Answer
from k2scale.findings.card_limits import BY_NAME
from k2scale.findings.deciding import Estimate
from k2scale.findings.margins import error_of, interval
from k2scale.findings.sites import passes_to_clear
from k2scale.findings.wording import describe_failure
from k2scale.formulas import Point, Term, differs_only_in, largest_below
from k2scale.records import Bound, Laws, Outcome, Probe, Site, Verdict

_SIGNED_LIMITS = (2**7, 2**15, 2**31, 2**63)


def point_of(probe: Probe, laws: Laws) -> dict[str, int]:
    options = probe.conditions.workload.options
    size_name, *others = dict.fromkeys([*laws.axes, *laws.smallest])
    return {size_name: probe.size, **{name: options[name] for name in others}}


def bound_of_site(site: Site, size_name: str) -> Bound:
    """A site of a trace, as a limit on the size for inputs of that trace's shape."""
    return Bound(
        [Term(1, [size_name])],
        site.fails_from or site.size,
        site.function,
        site.verdict,
        describe_failure(site),
        0 if site.failed_at else error_of(site),
        site.location,
        site.rehearsal,
        python_line=site.python_line,
        python_call=site.python_call,
        card_limit=site.card_limit,
        failing_count=site.failing_count,
        until=site.until,
    )


def is_law_of(site: Site, bound: Bound) -> bool:
    """Whether the two speak of the same values."""
    if site.card_limit or bound.card_limit:
        return site.card_limit == bound.card_limit
    return site.function == bound.function and bound.limit.bit_length() - site.bits in (0, 1)


def holds(bound: Bound, point: Point) -> Answer:
    """Only a law that was seen to do harm can fail, and a value with no law never passes."""
    if not bound.terms:
        return Answer.UNKNOWN
    if bound.until and not is_past(bound, point):
        return Answer.PASS
    # The last index of 2^32 elements fits, but their count is 0, and a test for 0 is not traced.
    is_index = any(term.factor == -1 and not term.names for term in bound.terms)
    if is_index and bound.value(point) + 1 == bound.limit == 2**32:
        return Answer.UNKNOWN
    # A third has no exact float, so the limit is put between two whole numbers.
    limit = min(bound.limit - 1e-4, math.nextafter(bound.limit, 0))
    answer = Estimate.around(bound.value(point), bound.error).stays_within(limit)
    return Answer.UNKNOWN if answer is Answer.FAIL and not does_harm(bound) else answer


def is_past(bound: Bound, point: Point) -> bool:
    return bound.limit <= round(bound.value(point), 4) <= (bound.until or math.inf)


def does_harm(bound: Bound) -> bool:
    return bound.verdict is not Verdict.UNDECIDED and not bound.is_ceiling


def is_silent(bound: Bound) -> bool:
    is_rehearsed = bound.rehearsal is not None and bound.rehearsal.outcome is Outcome.WRONG
    return is_rehearsed or is_silent_on_a_card(bound)


def is_silent_on_a_card(bound: Bound) -> bool:
    return bound.card_limit is not None and BY_NAME[bound.card_limit].outcome is Outcome.WRONG


def would_show(bound: Bound) -> bool:
    """Its value is only roughly known, but a run that ends cannot have met it: it fails loudly."""
    fails = bound.rehearsal is not None and bound.rehearsal.outcome is not Outcome.OK
    return fails and not is_silent(bound) and not bound.exact


def largest_safe(bound: Bound, laws: Laws, point: Point, axis: str) -> int | None:
    """The most of one axis at which the bound holds: 0 if it never does, None if it always does."""
    limit = bound.limit / (1 + bound.error)
    largest = largest_below(bound.value, limit, point, axis, laws.smallest[axis])
    if largest is None or not bound.until:
        return largest
    # A window stops an axis only if it lies ahead, and the axis does not step over it.
    first = max(largest + 1, point[axis])
    return largest if is_past(bound, {**point, axis: first}) else None


def testing_size(bound: Bound, laws: Laws, point: Point) -> int | None:
    """The smallest size at which a probe tests the bound, with the other axes as at `point`."""
    size_name = laws.axes[0]
    safe = largest_safe(bound, laws, point, size_name) if bound.terms else None
    if safe is None:
        return None
    return interval(safe + 1, bound.error).high if safe else laws.smallest[size_name]


def after_probes(bound: Bound, laws: Laws, point: Point, probes: Sequence[Probe]) -> Bound | None:
    """The bound as it stands for `point`. None where probes have shown that it is harmless.

    A pass clears only an exact law, and only for inputs of its own shape. Any other pass beyond
    the bound leaves it undecided, since one input may hide what another shows.
    """
    if not bound.terms or bound.is_ceiling:
        return bound
    beyond = [probe for probe in probes if is_past(bound, point_of(probe, laws))]
    if any(probe.outcome.is_fault and probe.operation_ran for probe in beyond):
        return bound
    passes = [p for p in beyond if p.outcome is Outcome.OK and (p.checked or not is_silent(bound))]
    first = testing_size(bound, laws, point) or 0
    alike = [p for p in passes if differs_only_in(laws.axes[0], point_of(p, laws), point)]
    # Past twice its limit, a value has wrapped again, and may look right by chance.
    wrapped_once = {
        probe.size
        for probe in alike
        if probe.checked and bound.value(point_of(probe, laws)) < 2 * bound.limit
    }
    has_enough = len(wrapped_once) >= passes_to_clear(bound.rehearsal)
    if bound.exact and has_enough and max(wrapped_once) >= first:
        if bound.limit not in _SIGNED_LIMITS:
            return None
        unsigned = replace(bound, limit=2 * bound.limit, verdict=Verdict.UNDECIDED)
        return after_probes(unsigned, laws, point, probes)
    # A loop's index trails its bound, so a pass within a few elements contradicts nothing.
    if any(probe not in alike or probe.size >= first for probe in passes):
        return replace(bound, verdict=Verdict.UNDECIDED)
    return bound
