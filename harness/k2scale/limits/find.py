"""Finds a workload's onsets on one build: measured by probes, or derived from a stage's."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from k2scale.errors import BadInputError
from k2scale.limits.crossings import (
    DEFAULT_LARGEST_COUNT,
    find_crossings,
    first_reaching,
    size_with_count,
)
from k2scale.limits.observations import Observation
from k2scale.limits.plan import DEFAULT_PATIENCE, DEFAULT_TOLERANCE, Goal, Plan
from k2scale.limits.search import Findings, search_onsets
from k2scale.records import Basis, Budget, Limit, Onset, Outcome, Probe
from k2scale.runner.catalog import find_workload
from k2scale.runner.experiment import Build, Experiment
from k2scale.runner.prober import Prober
from k2scale.units import MAX_SIZE

_DEEPEST_STAGE = 3
_MOST_GUESSES = 6


@dataclass(frozen=True)
class Effort:
    """How hard to search. `Plan` explains the first two."""

    tolerance: float = DEFAULT_TOLERANCE
    patience: float = DEFAULT_PATIENCE
    stage_limits: Budget | None = None
    """For the search of a stage, which may need more memory than is worth spending on the wall."""

    def __post_init__(self) -> None:
        if not 0 <= self.tolerance <= 1:
            raise BadInputError("--tolerance is a fraction from 0 to 1, such as 0.02 for 2%.")
        if not self.patience >= 0:
            raise BadInputError("--patience is a number of seconds, 0 or more.")


def find_limit(
    build: Build,
    experiment: Experiment,
    smallest: int | None = None,
    largest: int | None = None,
    hints: Iterable[Onset] = (),
    *,
    stop_at_first: bool = False,
    effort: Effort | None = None,
) -> Limit:
    """Search a range and save the result. `hints` are a neighbouring build's onsets."""
    job = _Job(build, effort or Effort(), Goal.FIRST if stop_at_first else Goal.ALL, tuple(hints))
    limit = job.run(experiment, smallest, largest)
    if experiment.store:
        experiment.store.append(limit)
    return limit


class _Observer:
    """A prober, as the search sees it. It keeps the probes that the observations came from."""

    def __init__(self, prober: Prober) -> None:
        self._prober = prober
        self.probes: dict[str, Probe] = {}

    def probe(self, size: int) -> Observation:
        return self._observe(self._prober.probe(size))

    def probe_again(self, size: int) -> Observation:
        return self._observe(self._prober.probe_again(size))

    def probe_briefly(self, size: int, seconds: float) -> Observation | None:
        probe = self._prober.probe_within(size, seconds)
        return self._observe(probe) if probe else None

    def _observe(self, probe: Probe) -> Observation:
        self.probes[probe.id] = probe
        return Observation(
            probe.size,
            probe.outcome,
            in_setup=not probe.operation_ran,
            seconds=probe.wall_seconds,
            resident_bytes=probe.resident_bytes or 0,
            overshoot=probe.evidence.overshoot,
            probe_id=probe.id,
            wording=re.sub(r"-?[0-9][0-9,]*", "", probe.evidence.line or ""),
        )


def resolve_range(prober: Prober, smallest: int | None, largest: int | None) -> tuple[int, int]:
    smallest = max(smallest or 1, prober.smallest)
    if largest is None:
        return smallest, size_with_count(prober.counts, DEFAULT_LARGEST_COUNT, smallest)
    check_largest(largest, smallest, prober.conditions.workload.name)
    return smallest, largest


def check_largest(largest: int | None, smallest: int, workload: str) -> None:
    if largest is not None and largest < smallest:
        raise BadInputError(
            f"--to {largest:,} is below {smallest:,}, the smallest size of {workload}. "
            "Give a larger one."
        )


@dataclass(frozen=True)
class _Job:
    build: Build
    effort: Effort
    goal: Goal
    hints: Sequence[Onset] = ()
    depth: int = 0

    def run(self, experiment: Experiment, smallest: int | None, largest: int | None) -> Limit:
        start = time.monotonic()
        with Prober(self.build, experiment) as prober:
            smallest, largest = resolve_range(prober, smallest, largest)
            observer = _Observer(prober)
            found = search_onsets(self._plan(prober, smallest, largest), observer)
            probes = observer.probes
            searches, derived = self._derive(prober, found, largest)
            onsets = [
                replace(
                    onset,
                    counts=prober.counts(onset.size),
                    note=onset.note or probes[onset.probe_id or ""].evidence.summary,
                )
                for onset in sorted([*found.onsets, *derived], key=lambda each: each.size)
            ]
            # An earlier run may have seen the disagreement.
            flaky = [
                each.size
                for each in found.observations
                if len({probe.outcome for probe in prober.history(each.size)}) > 1
            ]
        first, setup_failure = found.observations[0], found.setup_failure
        limit = Limit(
            prober.conditions,
            smallest,
            largest,
            found.largest_ok,
            onsets,
            tried=[each.size for each in found.observations],
            probes=prober.probes_run + sum(each.probes for each in searches),
            outcome=first.outcome
            if first.outcome in (Outcome.OK, Outcome.UNSUPPORTED)
            else Outcome.ERROR,
            reused=prober.probes_reused + sum(each.reused for each in searches),
            flaky=sorted({*found.flaky, *flaky}),
            setup_fails_at=setup_failure.size if setup_failure else None,
            wall_seconds=time.monotonic() - start,
        )
        return replace(limit, summary=summarize(limit, found, probes))

    def _plan(self, prober: Prober, smallest: int, largest: int) -> Plan:
        guesses = _stored_onsets(prober, own_build=bool(self.depth))
        return Plan(
            smallest,
            largest,
            find_crossings(prober.counts, smallest, largest),
            prober.conditions.limits,
            self.goal,
            self.effort.tolerance,
            self.effort.patience,
            guesses=guesses,
            # A stage is searched for one overflow, so a known one is simply tried first.
            expected=[onset for onset in guesses if onset.outcome is Outcome.OVERFLOW][:1]
            if self.depth
            else [hint for hint in self.hints if hint.basis is Basis.MEASURED],
        )

    def _derive(
        self, prober: Prober, found: Findings, largest: int
    ) -> tuple[list[Limit], list[Onset]]:
        """Behind a wall, the earliest overflow that follows from a stage's measured one."""
        last_pass = found.last_pass_before_wall
        if last_pass is None or self.goal is Goal.FIRST or self.depth >= _DEEPEST_STAGE:
            return [], []
        overflows = [each.size for each in found.onsets if each.outcome is Outcome.OVERFLOW]
        low = last_pass + 1
        high = min([largest, *(size - 1 for size in overflows if size >= low)])
        searches, derived = [], []
        for index in range(len(prober.stages(high)) if low <= high else 0):
            search, onset = self._derive_from_stage(prober, index, low, high)
            searches.append(search)
            derived += [onset] if onset else []
        return searches, sorted(derived, key=lambda each: each.size)[:1]

    def _derive_from_stage(
        self, prober: Prober, index: int, low: int, high: int
    ) -> tuple[Limit, Onset | None]:
        def stage_size(size: int) -> int:
            stages = prober.stages(size)
            return stages[index].size if index < len(stages) else 0

        stage = prober.stages(high)[index]
        experiment = replace(
            prober.experiment,
            workload=stage.workload,
            options=stage.options,
            limits=self.effort.stage_limits or prober.experiment.limits,
        )
        job = replace(self, goal=Goal.FIRST_OVERFLOW, hints=(), depth=self.depth + 1)
        largest = max(stage.size, find_workload(stage.workload).smallest)
        search = job.run(experiment, None, min(MAX_SIZE, largest))
        name = search.conditions.workload.label
        for source in search.onsets:
            size = first_reaching(stage_size, source.size, low - 1, high)
            # Where the stage's count passed its limit and the whole passed, nothing follows.
            if source.outcome is not Outcome.OVERFLOW or size is None or size < low:
                continue
            note = (
                f"Its stage {name} then has size {stage_size(size):,}, and overflows from "
                f"{source.size:,} on ({source.basis}). An earlier stage might fail first."
            )
            derived = Onset(Outcome.OVERFLOW, size, Basis.DERIVED, size - 1, stage=name, note=note)
            return search, replace(derived, probe_id=source.probe_id)
        return search, None


def _stored_onsets(prober: Prober, own_build: bool) -> list[Onset]:
    """Exact onsets of the same workload on any build or machine, the likeliest first.

    A repeated search leaves out its own build's: it must take the path of the first search, to
    find its probes stored.
    """
    store, own = prober.experiment.store, prober.conditions
    if store is None or prober.experiment.fresh:
        return []
    alike = [
        limit
        for limit in reversed(store.read(Limit, containing='"limit"'))
        if (limit.conditions.workload, limit.conditions.device) == (own.workload, own.device)
        and (own_build or limit.conditions.build.key != own.build.key)
    ]
    alike.sort(key=lambda limit: limit.conditions.build.version != own.build.version)
    onsets = {
        (onset.outcome, onset.size): onset
        for limit in alike
        for onset in limit.onsets
        if not onset.outcome.is_wall and onset.basis is Basis.MEASURED
    }
    return list(onsets.values())[:_MOST_GUESSES]


def summarize(limit: Limit, found: Findings, probes: Mapping[str, Probe]) -> str:
    def cause(probe_id: str | None) -> str:
        probe = probes[probe_id or ""]
        return f"{probe.outcome} in {probe.phase}. {probe.evidence.summary}".strip()

    first = found.observations[0]
    if limit.outcome is not Outcome.OK:
        return f"No search: the smallest size, {first.size:,}, gives {cause(first.probe_id)}"
    sentences = [f"Onsets: {'; '.join(map(describe_onset, limit.onsets))}."]
    if not limit.onsets:
        sentences = [f"Onsets: none up to {limit.largest_ok:,}. Tried: {_listed(limit.tried)}."]
    if found.setup_failure:
        size, probe_id = found.setup_failure.size, found.setup_failure.probe_id
        sentences.append(f"The inputs cannot be made at {size:,}: {cause(probe_id)}")
    located = {Outcome.OK, None, *(onset.outcome for onset in limit.onsets)}
    for each in found.observations:
        if each.regime not in located and not any(map(each.continues, found.observations)):
            located.add(each.regime)
            sentences.append(f"Size {each.size:,} gave {each.outcome}; its onset was not sought.")
    if found.untried:
        sentences.append(f"Not tried, for their cost: {_listed(found.untried)}.")
    if limit.flaky:
        sentences.append(f"Flaky, with different outcomes on two runs: {_listed(limit.flaky)}.")
    return " ".join(sentences)


def describe_onset(onset: Onset) -> str:
    return f"{onset.outcome} {describe_sizes(onset)} ({onset.basis})"


def describe_sizes(onset: Onset) -> str:
    exact = onset.below in (None, onset.size - 1)
    start = f"at {onset.size:,}" if exact else f"between {onset.below:,} and {onset.size:,}"
    return f"{start}, until {onset.until:,}" if onset.until else start


def _listed(sizes: Iterable[int]) -> str:
    return " ".join(f"{size:,}" for size in sizes)
