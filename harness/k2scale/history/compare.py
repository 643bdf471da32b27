"""Whether one build is worse than another."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from k2scale.records import Basis, Limit, Onset, Outcome
from k2scale.runner.prober import same_experiment

OutcomeAt = Callable[[int], Outcome]


def like_with_like(old: Limit, new: Limit) -> bool:
    """True when two searches differ in nothing but the build."""
    same_range = (old.smallest, old.largest) == (new.smallest, new.largest)
    as_if_old = replace(new.conditions, build=old.conditions.build)
    return same_range and same_experiment(old.conditions, as_if_old)


def worse_onset(old: Limit, new: Limit, try_old: OutcomeAt, try_new: OutcomeAt) -> Onset | None:
    """The first onset of `new` that is a regression. Only a suspect one costs fresh probes."""
    for onset in new.failures:
        sure = onset.beyond_noise()
        before = next((each for each in old.failures if each.outcome is onset.outcome), None)
        if before and before.size <= sure:
            continue
        if onset.basis is Basis.DERIVED:
            # It cannot be probed, and follows exactly from a stage's measured limit.
            if before:
                return onset
        elif _was_better(try_old(sure), onset, old, new) and try_new(sure) is not Outcome.OK:
            return onset
    return None


def _was_better(then: Outcome, onset: Onset, old: Limit, new: Limit) -> bool:
    if (then, onset.outcome) != (Outcome.OOM, Outcome.OVERFLOW):
        return then is Outcome.OK
    # An overflow behind the old memory wall. A build that merely needs less memory uncovers one
    # too, so either the old build overflowed later, or the wall has not moved.
    return any(
        each.outcome is Outcome.OVERFLOW
        or (
            each.outcome is Outcome.OOM and (new.largest_ok or 0) < each.beyond_noise() < onset.size
        )
        for each in old.onsets
    )
