"""Whether one build is worse than another."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from k2scale.records import Basis, Limit, Onset, Outcome
from k2scale.runner.prober import same_experiment

NOISE = {Outcome.OOM: 1.1, Outcome.TIMEOUT: 1.5}
"""Memory and time vary between runs: onsets that differ by a smaller factor are the same."""


def beyond_noise(onset: Onset) -> int:
    """The size that another build must pass to be surely better than this onset."""
    noise = NOISE.get(onset.outcome)
    return onset.size if noise is None else math.ceil(onset.size * noise)


def failures(limit: Limit) -> list[Onset]:
    """A search's onsets, counting a failure at its very first size as one."""
    return limit.onsets if limit.outcome is Outcome.OK else [Onset(limit.outcome, limit.smallest)]


OutcomeAt = Callable[[int], Outcome]


def like_with_like(old: Limit, new: Limit) -> bool:
    """True when two searches differ in nothing but the build."""
    same_range = (old.smallest, old.largest) == (new.smallest, new.largest)
    as_if_old = replace(new.conditions, build=old.conditions.build)
    return same_range and same_experiment(old.conditions, as_if_old)


def worse_onset(old: Limit, new: Limit, try_old: OutcomeAt, try_new: OutcomeAt) -> Onset | None:
    """The first onset of `new` that is a regression. Only a suspect one costs fresh probes."""
    for onset in failures(new):
        sure = beyond_noise(onset)
        before = next((each for each in failures(old) if each.outcome is onset.outcome), None)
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
        or (each.outcome is Outcome.OOM and (new.largest_ok or 0) < beyond_noise(each) < onset.size)
        for each in old.onsets
    )
