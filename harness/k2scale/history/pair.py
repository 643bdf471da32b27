"""Measures two builds on one workload, and lists what differs. `compare` and `watch` share it."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import partial

from k2scale.errors import UnavailableError
from k2scale.history.compare import (
    Difference,
    find_earlier_site,
    find_regressions,
    first_new_size,
    is_accepted,
    is_worse,
    predicted_size,
)
from k2scale.history.costs import measure_costs
from k2scale.history.overflows import Tracer, describe_site
from k2scale.history.span import try_out
from k2scale.limits.confirm import probe_sites
from k2scale.limits.find import Effort, find_limit
from k2scale.limits.standing import Standing, StandingOnset
from k2scale.limits.summary import describe_sizes
from k2scale.progress import Progress
from k2scale.records import Limit, Onset, Outcome, Probe, Trace
from k2scale.runner.experiment import Build, Experiment
from k2scale.runner.prober import Prober

Bounds = tuple[int | None, int | None]


class DeltaKind(str, Enum):
    LIMIT = "limit"
    PREDICTED_LIMIT = "predicted-limit"
    MEMORY = "memory"
    TIME = "time"

    @property
    def is_limit(self) -> bool:
        return self in (DeltaKind.LIMIT, DeltaKind.PREDICTED_LIMIT)


@dataclass(frozen=True)
class Delta:
    """One way in which two builds differ."""

    workload: str
    kind: DeltaKind
    base: str
    head: str
    """What each build does, in words."""
    size: int
    """Where the worse build fails, or the size that was measured."""
    unit: str
    outcome: Outcome | None = None
    function: str | None = None
    ratio: float | None = None
    """The head's time or memory over the base's."""

    def swapped(self) -> Delta:
        return replace(self, base=self.head, head=self.base)


@dataclass
class Deltas:
    regressions: list[Delta] = field(default_factory=list)
    improvements: list[Delta] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What could not be compared, and what else changed."""
    accepted: list[Delta] = field(default_factory=list)
    """What would be regressions, but for --accept."""


@dataclass(frozen=True)
class Side:
    """One build's search of one workload."""

    provision: Callable[[], Build]
    """Raises UnavailableError where the build can no longer be had."""
    experiment: Experiment
    limit: Limit
    first: Probe | None
    """Of the smallest size."""
    trace: Trace | None
    untraced: str = ""
    """Why the trace that was wanted could not be had."""

    @property
    def standing(self) -> Standing:
        return Standing.of(self.limit, self.first, self.trace)

    def open_prober(self) -> Prober:
        return Prober(self.provision(), self.experiment)

    def open_quiet_prober(self) -> Prober:
        """For samples, which are too many to be shown."""
        return Prober(self.provision(), replace(self.experiment, progress=Progress()))

    def probe_sites(self, standing: Standing, below: float = math.inf) -> Standing:
        with self.open_prober() as prober:
            return probe_sites(prober, standing, below)

    def probe_afresh(self, size: int) -> Probe:
        with self.open_prober() as prober:
            return prober.probe(size, fresh=True)


def search_side(
    build: Build,
    experiment: Experiment,
    bounds: Bounds,
    tracer: Tracer,
    hints: Sequence[Onset] = (),
) -> Side:
    """Raises UnavailableError if the build cannot begin the workload."""
    first = try_out(build, experiment)
    trace, untraced = tracer.trace(build, experiment)
    limit = find_limit(build, experiment, *bounds, hints, effort=Effort(trace=False), trace=trace)
    return Side(lambda: build, experiment, limit, first, trace, untraced)


def lone_untraced(base: Side, head: Side) -> str:
    """Why one side could not be traced, where the other was. Such a pair is never a pass."""
    return (head.untraced if base.trace else "") or (base.untraced if head.trace else "")


def compare_limits(base: Side, head: Side, accept: Collection[str] = ()) -> Deltas:
    """Measured and predicted limits. Only a suspected change costs probes."""
    worse = _worse_limits(base, head, ())
    accepted = [each for each in worse if is_accepted(each.function, accept)]
    if accept:  # Another site may lie behind an accepted one.
        worse = _worse_limits(base, head, accept)
    regressions = [each for each in worse if not is_accepted(each.function, accept)]
    improvements = [each.swapped() for each in _worse_limits(head, base, ())]
    return Deltas(regressions, improvements, accepted=accepted)


def compare_sides(
    base: Side, head: Side, min_effect: float, accept: Collection[str] = ()
) -> Deltas:
    """Limits, memory and time."""
    found = compare_limits(base, head, accept)
    workload = head.limit.conditions.workload
    largest = min(base.limit.largest_ok or 0, head.limit.largest_ok or 0)
    try:
        base.provision()
    except UnavailableError as error:
        found.notes.append(f"{workload.label}: memory and time were not compared. {error}")
        return found
    if not largest:
        found.notes.append(f"{workload.label}: no size passes on both, so no cost was compared.")
        return found
    head.experiment.progress.doing(f"Comparing the memory and time of {workload.label}")
    openers = base.open_quiet_prober, head.open_quiet_prober
    costs = measure_costs(openers, head.limit.smallest, largest, min_effect)
    for kind, cost in zip((DeltaKind.MEMORY, DeltaKind.TIME), costs, strict=True):
        if cost.doubt:
            found.notes.append(f"{workload.label}: {cost.doubt}")
        if cost.changed:
            before = f"{cost.before} at {cost.size:,} {workload.unit}"
            after = f"{cost.after} (×{cost.ratio:.2f})"
            delta = Delta(workload.label, kind, before, after, cost.size, workload.unit)
            listed = found.regressions if cost.ratio > 1 else found.improvements
            listed.append(replace(delta, ratio=round(cost.ratio, 3)))
    return found


def _worse_limits(old: Side, new: Side, accept: Collection[str]) -> list[Delta]:
    try:
        return list(_judge(old, new, accept, probing=True))
    except UnavailableError:
        # One of the builds can no longer be had, so its record must speak for it.
        return list(_judge(old, new, accept, probing=False))


def _judge(old: Side, new: Side, accept: Collection[str], probing: bool) -> Iterator[Delta]:
    before, after = old.standing, new.standing
    probes = (old.probe_afresh, new.probe_afresh) if probing else None
    differences = find_regressions(before, after, probes)
    yield from (_limit_delta(each) for each in differences)
    yield from _other_failures(old, new, probing)
    if probing and (size := first_new_size(before, after)):
        # A site that both builds have may yet prove harmless, and must not hide the new one.
        before, after = old.probe_sites(before, below=size), new.probe_sites(after, below=size)
    if probing and find_earlier_site(before, after, accept):
        after = new.probe_sites(after)
    if sites := find_earlier_site(before, after, accept):
        site, later = sites
        if not any(each.size == predicted_size(site) for each in differences):
            workload = after.conditions.workload
            was = describe_site(later, workload.unit) if later else "no overflow predicted"
            texts = was, describe_site(site, workload.unit)
            kind, size = DeltaKind.PREDICTED_LIMIT, predicted_size(site)
            yield Delta(
                workload.label, kind, *texts, size, workload.unit, Outcome.OVERFLOW, site.function
            )


def _other_failures(old: Side, new: Side, probing: bool) -> Iterator[Delta]:
    """Those that are no onset: at random, or while the library makes the inputs."""
    workload, passed = new.limit.conditions.workload, old.limit.largest_ok or 0
    delta = partial(Delta, workload.label, DeltaKind.LIMIT, unit=workload.unit)
    if (rate := new.limit.failure_rate) and not old.limit.failure_rate:
        first = min(new.limit.flaky, default=new.limit.smallest)
        yield delta("no random failure seen", f"fails at random, in {rate:.0%} of runs", first)
    size = new.limit.setup_fails_at
    if probing and size and size <= passed:
        outcome = new.probe_afresh(size).outcome
        if is_worse(Outcome.OK, outcome) and not outcome.is_wall:
            texts = f"passes {passed:,}", f"{outcome} in set-up at {size:,} {workload.unit}"
            yield delta(*texts, size, outcome=outcome)


def _limit_delta(found: Difference) -> Delta:
    workload = found.onset.conditions.workload
    now = _describe_onset(found.onset, found.now)
    if found.counterpart:
        was = _describe_onset(found.counterpart, found.counterpart.outcome)
    elif found.was is Outcome.OK:
        was = f"passes {found.passed:,} {workload.unit}"
    else:
        was = f"{found.was} at {found.size:,} {workload.unit}"
    if found.start > found.onset.size:
        now += f", and still at {found.start:,}"
    facts = found.start, workload.unit, found.now, found.onset.onset.function
    return Delta(workload.label, DeltaKind.LIMIT, was, now, *facts)


def _describe_onset(each: StandingOnset, outcome: Outcome) -> str:
    unit = each.conditions.workload.unit
    return f"{outcome} {describe_sizes(each.onset)} {unit} ({each.onset.basis})"
