"""Finds a size that tells the two ends of a bisection apart, at the least cost."""

from __future__ import annotations

from k2scale.jobs.bisect_row import Row
from k2scale.jobs.limit import find_limit
from k2scale.records import Basis, Limit, Onset, Outcome
from k2scale.runner.prober import Prober
from k2scale.search.noise import beyond_noise


def failures(limit: Limit) -> list[Onset]:
    """A search's onsets, counting a failure at its very first size as one."""
    return limit.onsets if limit.outcome is Outcome.OK else [Onset(limit.outcome, limit.smallest)]


def separating_size(row: Row, smallest: int | None, largest: int | None) -> int | None:
    """A size at which the ends differ, for choice one that the good end passes.

    The good end is only asked about the bad end's onsets, so it is not run up to its own limit
    unless those settle nothing.
    """

    def search(position: int, hints: list[Onset], first_only: bool) -> list[Onset]:
        build = row.build(position)
        limit = find_limit(
            build, row.experiment, smallest, largest, hints=hints, stop_at_first=first_only
        )
        for onset in limit.onsets:
            if onset.basis is Basis.DERIVED:
                row.progress.note(
                    f"The {onset.outcome} of {row.label(position)} at {onset.size:,} is derived, "
                    f"so it cannot be probed. To follow it, bisect its stage {onset.stage}."
                )
        return [onset for onset in failures(limit) if onset.basis is Basis.MEASURED]

    with row.prober(row.good_end) as good:
        of_bad = search(row.bad_end, [], first_only=True)
        size = _passed_by(good, of_bad)
        if size is None and of_bad:
            of_bad = search(row.bad_end, [], first_only=False)
            size = _passed_by(good, of_bad) or _overflow_behind_oom(good, of_bad)
    if size is not None:
        return size
    of_good = search(row.good_end, of_bad, first_only=not of_bad)
    with row.prober(row.bad_end) as bad:
        # The second shows that the ends were given the wrong way round.
        return _failed_after_window(bad, of_good) or _passed_by(bad, of_good)


def _passed_by(other: Prober, onsets: list[Onset]) -> int | None:
    for onset in onsets:
        sure = beyond_noise(onset)
        if other.probe(sure).outcome is Outcome.OK:
            # Halfway, so that neither end is close to its own limit.
            return (onset.size + sure + 1) // 2
        if onset.until and other.probe(onset.until).outcome is Outcome.OK:
            return onset.until
    return None


def _overflow_behind_oom(other: Prober, onsets: list[Onset]) -> int | None:
    overflows = (onset.size for onset in onsets if onset.outcome is Outcome.OVERFLOW)
    return next((size for size in overflows if other.probe(size).outcome is Outcome.OOM), None)


def _failed_after_window(other: Prober, onsets: list[Onset]) -> int | None:
    passing = (onset.until + 1 for onset in onsets if onset.until)
    return next((size for size in passing if other.probe(size).outcome is not Outcome.OK), None)
