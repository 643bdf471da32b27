"""Bisects a failure: one probe a build, at a size that separates the ends."""

from __future__ import annotations

import math
from dataclasses import replace

from k2scale.errors import BadInputError, UnavailableError
from k2scale.findings.change import Change
from k2scale.findings.missing import Missing, Remedy, missing_at_size, missing_in_probes
from k2scale.findings.regressions import (
    describe_other_changes,
    find_random_failure,
    find_regressions,
    is_worse,
)
from k2scale.findings.standing import Standing
from k2scale.history.bisector import Bisector, BisectRequest, Blame
from k2scale.history.boundary import Bracket
from k2scale.history.span import Span, describe, require_runnable, try_out
from k2scale.probe.prober import Prober
from k2scale.records import Basis, Outcome, Probe
from k2scale.search.climb import climb
from k2scale.search.find import find_limit, resolve_range

_QUICK_SECONDS = 3
_MAY_HIDE = (
    " An allocation that fails first can hide an overflow, so the good side may have it too: "
    "a larger --memory settles that."
)


class FailureBisector(Bisector):
    repeats_neighbours = True

    def compare_ends(self) -> Blame | None:
        span, request = self.span, self.request
        missing: list[Missing] = []
        if self.further:
            changes = _find_differences(span, request.smallest, request.largest)
            self.size = _middle_of(changes[0]) if changes else 0
        elif not self.size:
            self.size, missing = _find_separating_size(span, request.smallest, request.largest)
        if not self.size:
            text = (
                f"No size was found at which {span.end_name(span.bad_end)} fails and "
                f"{span.end_name(span.good_end)} passes. Try a larger --to or --memory, "
                "or --metric time or memory."
            )
            return Blame(text, missing=missing)
        self._bad, self._good = bad, good = [
            self._probe_end(end) for end in (span.bad_end, span.good_end)
        ]
        self._is_behind_wall = not request.size and good.outcome.is_wall and bad.outcome.is_fault
        return None if self._is_behind_wall else _check_ends(span, good, bad)

    def is_bad(self, position: int, again: bool) -> bool:
        probe = self._probe(position, fresh=again)
        if probe.unchecked and self._bad.outcome is Outcome.WRONG:
            raise UnavailableError("Its check did not finish, so its result may be wrong too.")
        if probe.outcome is Outcome.OK or _same_kind(probe, self._good):
            return False
        if not _same_kind(probe, self._bad):
            raise UnavailableError(f"It {describe(probe)}, unlike the bad end.")
        return True

    def blame(self, neighbours: Bracket) -> Blame:
        step, size, good, bad = self.span.part(neighbours), self.size, self._good, self._bad
        if bad.outcome is Outcome.OOM and _is_only_the_import(step, size):
            return Blame(
                f"At size {size:,}, {step.label(step.bad_end)} runs out of memory and "
                f"{step.label(step.good_end)} does not, but the wall moved no further than what is "
                "imported beside the library, and noise, explain.",
                size,
                excused=step,
            )
        text = f"At size {size:,} the bad side {describe(bad)}, and the good side {describe(good)}."
        if self._is_behind_wall:
            # A given --size must pass on the good end, so the range is handed on instead.
            return Blame(text + _MAY_HIDE, size, step, bad.outcome, ("--to", str(size)))
        return Blame(text, size, step, bad.outcome, ("--size", str(size)))

    @classmethod
    def weigh(cls, blame: Blame, request: BisectRequest) -> Blame:
        """Say how far a step moved the limit, from searches of its two neighbours."""
        assert blame.step
        changes = _find_differences(blame.step, request.smallest, request.largest)
        alike = [change for change in changes if change.outcome is blame.bad_outcome]
        if not alike:
            return blame
        own = min(alike, key=lambda change: abs(math.log(change.size / (blame.size or 1))))
        if own.counterpart:
            moved = f"The {own.outcome} limit goes from {own.counterpart.size:,} to {own.size:,}."
            blame = replace(blame, text=f"{moved} {blame.text}")
        if not own.is_of_budget:
            blame = replace(blame, size=own.size)
        return replace(blame, weight=own.gravity)

    def _probe(self, position: int, fresh: bool = False) -> Probe:
        with self.span.open_prober(position) as prober:
            return require_runnable(prober.probe(self.size, fresh=fresh))

    def _probe_end(self, position: int) -> Probe:
        with self.span.needing_end(position):
            return self._probe(position)


def _same_kind(one: Probe, other: Probe) -> bool:
    return (one.outcome, one.operation_ran) == (other.outcome, other.operation_ran)


def _check_ends(span: Span, good: Probe, bad: Probe) -> Blame | None:
    """Say why the ends do not differ, if so. Raise if they differ in a way that cannot be used."""
    size, at = good.size, f"At size {good.size:,}"
    good_end, bad_end = span.end_name(span.good_end), span.end_name(span.bad_end)
    if missing := missing_at_size(good, bad):
        return Blame(size=size, missing=[missing])
    if is_worse(good.outcome, bad.outcome):
        return None
    if good.outcome is Outcome.OK:
        advice = "Give a larger --size, or none to have one found."
        return Blame(f"{at}, {bad_end} passes too. {advice}", size)
    if _same_kind(good, bad):
        advice = "Give a smaller --size, or none to have one found."
        return Blame(f"{at}, {good_end} {describe(good)}, as the bad end does. {advice}", size)
    if bad.outcome is Outcome.OK:
        fix = "Swap --good and --bad: --good is the one that passes, also when it is the newer."
    elif good.outcome is Outcome.OOM:
        fix = "The good end must pass: give more --memory, or no --size to have one found."
    else:
        fix = "The good end must pass: give another --good, or no --size to have one found."
    raise BadInputError(f"{at}, {good_end} {describe(good)}, and {bad_end} {describe(bad)}. {fix}")


def _find_separating_size(
    span: Span, smallest: int | None, largest: int | None
) -> tuple[int, list[Missing]]:
    """A size at which the bad end is worse; or 0, with what keeps the ends from being alike.

    The good end is run up to its own limit only if the bad end's first onset settles nothing.
    """
    with span.open_prober(span.good_end) as good, span.open_prober(span.bad_end) as bad:
        unsearched = Standing(good.conditions, [good.probe(good.smallest)])
        first = _search(span, span.bad_end, smallest, largest, first_only=True)
        changes = find_regressions(unsearched, first, (good.probe, bad.probe))
        missing: list[Missing] = []
        if not changes:
            of_good = _search(span, span.good_end, smallest, largest)
            of_bad = _search(span, span.bad_end, smallest, largest)
            changes = find_regressions(of_good, of_bad, (good.probe, bad.probe))
            # This shows that the ends were given the wrong way round.
            changes = changes or find_regressions(of_bad, of_good, (bad.probe, good.probe))
            (old,), (new,) = of_good.searches, of_bad.searches
            missing += missing_in_probes(new, old)
            if random := find_random_failure(old, new):
                unsteady = f"The bad end {random.after}, so one probe cannot judge a build."
                missing.append(Missing(unsteady, Remedy.QUIET))
    for change in changes:
        if _is_measured(change):
            return _clearest_size(change), []
        derived = f"The {change.outcome} at {change.size:,} is derived, so it cannot be probed."
        missing.append(Missing(f"{derived} --metric overflow can follow it.", Remedy.BUDGET))
    return 0, missing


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
    start, largest = resolve_range(prober, smallest, None)
    size = max(
        climb(prober.probe, start, lambda _, last: last.wall_seconds >= _QUICK_SECONDS, 4, largest)
    )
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
    limit = find_limit(build, experiment, smallest, largest, stop_at_first=first_only)
    return Standing.of(limit, try_out(build, experiment))
