"""Regressions and fixes: from bisections, and from where neighbouring builds disagree."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from k2scale.chronology import NO_DATE, parse_date
from k2scale.findings.change import Change, Kind
from k2scale.findings.failure import Failure
from k2scale.findings.regressions import (
    EXACT_MARGIN,
    describe_other_changes,
    find_earlier_site,
    find_regressions,
    has_verdict,
)
from k2scale.findings.results import NamedBuild, Results, WorkloadHistory
from k2scale.records import Basis, Bisection, BuildInfo, Outcome, Revision
from k2scale.symbols import short_name

REGRESSION, FIX = "regression", "fix"
DEPENDENCY = "dependency"
"""A memory wall moved, and a change of torch or Python may be all that moved it."""

_NEIGHBOURS = 16
# Where a wild access lands is luck.
_OTHER_ENDINGS = (
    (Outcome.OVERFLOW, Outcome.CRASH),
    (Outcome.ERROR, Outcome.CRASH),
    (Outcome.CRASH, Outcome.WRONG),
)


@dataclass(frozen=True)
class Disagreement:
    """Two builds of a workload's history, of which one fails where the other does not."""

    history: WorkloadHistory
    better: NamedBuild
    worse: NamedBuild
    change: Change
    failure: Failure
    """The worse build's."""

    @property
    def builds(self) -> list[NamedBuild]:
        """The older first."""
        return sorted((self.better, self.worse), key=lambda build: build.age)

    @property
    def is_from_traces(self) -> bool:
        return self.change.kind is Kind.PREDICTED_LIMIT


@dataclass(frozen=True)
class Transition:
    """A step in a library's history, known from a disagreement, a bisection or both."""

    kind: str
    """`REGRESSION`, `FIX` or `DEPENDENCY`."""
    seen: Disagreement | None = None
    bisection: Bisection | None = None
    other_changes: str = ""
    """For `DEPENDENCY`, a sentence on what else differs."""

    @property
    def sides(self) -> Sequence[BuildInfo | Revision]:
        """The last build before it and the first after, as closely as they are known."""
        if found := self.bisection:
            assert found.good and found.bad
            return (
                (found.good, found.bad) if found.change == REGRESSION else (found.bad, found.good)
            )
        assert self.seen
        return [build.info for build in self.seen.builds]

    @property
    def outcome(self) -> Outcome | None:
        if self.seen:
            return self.seen.failure.outcome
        assert self.bisection
        is_overflow = self.bisection.metric == "overflow"
        return self.bisection.bad_outcome or (Outcome.OVERFLOW if is_overflow else None)

    @property
    def of_budget(self) -> bool:
        return self.outcome is not None and self.outcome.is_wall

    @property
    def predicted(self) -> bool:
        """Traces showed it, and probes did not confirm both of its sides."""
        if not self.seen or not self.seen.is_from_traces:
            return False
        onsets = self.seen.change.onset, self.seen.change.counterpart
        return any(not onset or onset.basis is not Basis.MEASURED for onset in onsets)

    @property
    def slight(self) -> bool:
        """It moved by a few elements, or only ends in another way."""
        if not self.seen or self.predicted:
            return False
        change = self.seen.change
        is_near = (
            change.counterpart and change.counterpart.size < self.seen.failure.size * EXACT_MARGIN
        )
        return bool(is_near) or (change.was, change.outcome) in _OTHER_ENDINGS


def find_transitions(results: Results) -> list[Transition]:
    """Faults before budgets, regressions before fixes, and slight changes last."""
    found: dict[Hashable, Transition] = {}
    for history in results.histories:
        for seen in _disagreements(history):
            transition = Transition(REGRESSION if seen.better.age < seen.worse.age else FIX, seen)
            found.setdefault(_identity(transition), transition)
    for bisection in _steps(results.bisections):
        bisected = Transition(bisection.change or "", bisection=bisection)
        key = _identity(bisected)
        if key not in found:
            key = next((at for at, wider in found.items() if _narrows(bisected, wider)), key)
        if key in found and found[key].seen:
            found[key] = replace(found[key], bisection=bisection)
        else:
            found[key] = _unless_of_dependency(bisected, results)
    # What probes showed on any machine needs no second entry from traces.
    probed = {_move(t) for t in found.values() if t.seen and not t.seen.is_from_traces}
    kept = [
        t for t in found.values() if not (t.seen and t.seen.is_from_traces and _move(t) in probed)
    ]
    return sorted(kept, key=lambda t: (t.slight, t.of_budget, t.kind != REGRESSION, t.predicted))


def group_transitions(transitions: Sequence[Transition]) -> list[list[Transition]]:
    """What one function did between two builds is one change, in however many workloads."""
    groups: dict[Hashable, list[Transition]] = defaultdict(list)
    for step in transitions:
        cause = short_name(step.seen.change.function or "") if step.seen else ""
        key = step.kind, _revisions(step), step.slight, step.of_budget, cause or id(step)
        groups[key].append(step)
    return [sorted(group, key=lambda step: step.predicted) for group in groups.values()]


def _disagreements(history: WorkloadHistory) -> Iterator[Disagreement]:
    builds = list(history.standings)
    for place, build in enumerate(builds):
        older = builds[max(0, place - _NEIGHBOURS) : place][::-1]
        newer = builds[place + 1 : place + 1 + _NEIGHBOURS]
        yield from _with_neighbours(history, build, older)
        yield from _with_neighbours(history, build, newer)
    alike: dict[Hashable, list[NamedBuild]] = defaultdict(list)
    for build, standing in history.standings.items():
        for settings in {t.tracer_settings for t in standing.traces if t.outcome is Outcome.OK}:
            alike[settings].append(build)
    for one, other in dict.fromkeys(pair for own in alike.values() for pair in pairwise(own)):
        if one.age != other.age:
            yield from _in_traces(history, one, other)
            yield from _in_traces(history, other, one)


def _with_neighbours(
    history: WorkloadHistory, build: NamedBuild, neighbours: Sequence[NamedBuild]
) -> Iterator[Disagreement]:
    """For each onset, the nearest build that has a verdict on it, if that one does better."""
    own = history.standings[build]
    pending = [failure for failure in own.onsets if not own.lacks_feature(failure)]
    for neighbour in neighbours:
        if pending and neighbour.age != build.age:
            other = history.standings[neighbour]
            for change in find_regressions(other, own):
                if failure := next((f for f in pending if f.onset == change.onset), None):
                    pending.remove(failure)
                    change = replace(change, function=failure.function)
                    yield Disagreement(history, neighbour, build, change, failure)
            pending = [failure for failure in pending if not has_verdict(other, failure)]


def _in_traces(
    history: WorkloadHistory, better: NamedBuild, worse: NamedBuild
) -> Iterator[Disagreement]:
    old, new = history.standings[better], history.standings[worse]
    change = find_earlier_site(old, new)
    # The gate can put a doubtful site to a probe, and the records alone cannot.
    shown = {s.fails_from for s in new.limiting if s.failed_at or (s.failed_rehearsal and s.exact)}
    if change and change.onset and change.size in shown and old.would_show(change.size):
        yield Disagreement(history, better, worse, change, Failure(change.onset, new.conditions))


def _steps(bisections: Sequence[Bisection]) -> Iterator[Bisection]:
    for found in bisections:
        if found.change in (REGRESSION, FIX) and found.good and found.bad:
            yield found
            yield from (replace(found, **vars(step), next_command=None) for step in found.steps[1:])


def _unless_of_dependency(bisected: Transition, results: Results) -> Transition:
    """For a bisection that no two builds of the results bear out."""
    infos = (build.info for platform in results.platforms for build in platform.builds)
    builds = {(info.version, info.commit): info for info in infos}
    before, after = (builds.get((side.version, side.commit)) for side in bisected.sides)
    if not (bisected.outcome is Outcome.OOM and before and after):
        return bisected
    others = describe_other_changes(before, after)
    return replace(bisected, kind=DEPENDENCY, other_changes=others) if others else bisected


def _identity(transition: Transition) -> Hashable:
    """Equal for a bisection and for the disagreement between its two neighbours."""
    return _topic(transition), _revisions(transition)


def _revisions(transition: Transition) -> Hashable:
    return tuple(side.commit or side.version for side in transition.sides)


def _topic(transition: Transition) -> Hashable:
    where = transition.seen.failure.conditions if transition.seen else transition.bisection
    assert where
    metric = where.metric.replace("overflow", "limit") if isinstance(where, Bisection) else "limit"
    place = where.machine.id, where.device, where.workload.key, metric
    outcome = transition.outcome
    return place, transition.kind, outcome, where.limits.allowance(outcome or Outcome.OK)


def _narrows(bisected: Transition, wider: Transition) -> bool:
    """Whether a bisection ended between the two builds that were seen to disagree."""
    if wider.bisection or _topic(wider) != _topic(bisected):
        return False
    first, last, *inner = (parse_date(side.date) for side in (*wider.sides, *bisected.sides))
    return all(NO_DATE < first <= date <= last for date in inner)


def _move(transition: Transition) -> Hashable:
    """Equal for one move of an overflow, whichever machine saw it."""
    seen = transition.seen
    assert seen
    is_minor = transition.of_budget or transition.slight
    return seen.failure.conditions.subject, seen.better.info.key, is_minor
