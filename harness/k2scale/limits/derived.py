"""The overflow behind a wall, where it follows exactly from one that was measured elsewhere."""

from __future__ import annotations

from dataclasses import replace
from typing import Callable, Iterator, Sequence

from k2scale.growth import first_reaching
from k2scale.limits.predictions import derived_size, sites_at
from k2scale.limits.standing import Standing
from k2scale.limits.summary import describe_failure
from k2scale.records import Basis, Limit, Onset, Outcome, Probe, Site, Trace, Verdict
from k2scale.runner.prober import Prober, Stage


def from_sites(prober: Prober, sites: Sequence[Site], hidden: range) -> Onset | None:
    """The first exact site in `hidden` that was measured to fail in another workload."""
    within = [site for site in sites if site.exact and site.bounds[0] < hidden.stop]
    onsets = [
        Onset(
            Outcome.OVERFLOW,
            found[0],
            Basis.DERIVED,
            found[0] - 1,
            stage=trace.conditions.workload.label,
            note=f"Its value is {site.law}, and the same instruction was measured to fail in "
            f"{trace.conditions.workload.label} at {found[1].failed_at:,}. "
            f"Its rehearsal ended with {describe_failure(site)}. Another might fail first.",
            probe_id=next(p.id for p in reversed(probes) if p.size == found[1].failed_at),
            function=site.function,
        )
        for trace, probes in (_confirmed_traces(prober) if within else ())
        for site in within
        if (found := derived_size(site, trace.sites)) and found[0] in hidden
    ]
    return min(onsets, key=lambda onset: onset.size, default=None)


def from_stages(prober: Prober, hidden: range, search: Callable[[Stage], Limit]) -> Iterator[Onset]:
    """For each of the workload's `stages`, the size in `hidden` at which it overflows."""
    for index, stage in enumerate(prober.stages(hidden[-1])):

        def stage_size(size: int, index: int = index) -> int:
            stages = prober.stages(size)
            return stages[index].size if index < len(stages) else 0

        limit = search(stage)
        name = limit.conditions.workload.label
        for source in limit.onsets:
            size = first_reaching(stage_size, source.size, hidden.start - 1, hidden[-1])
            # Where the stage's count passed its limit and the whole passed, nothing follows.
            if source.outcome is Outcome.OVERFLOW and size is not None and size in hidden:
                note = (
                    f"Its stage {name} then has size {stage_size(size):,}, and overflows from "
                    f"{source.size:,} on ({source.basis}). An earlier stage might fail first."
                )
                onset = Onset(
                    Outcome.OVERFLOW, size, Basis.DERIVED, size - 1, stage=name, note=note
                )
                yield replace(onset, probe_id=source.probe_id)
                break


def is_borne_out(onset: Onset, sites: Sequence[Site]) -> bool:
    """Where the workload's own trace has a site at a stage's overflow, its rehearsal must fail."""
    own = sites_at(onset.size, sites)
    return not own or any(site.verdict is Verdict.REHEARSED for site in own)


def _confirmed_traces(prober: Prober) -> Iterator[tuple[Trace, list[Probe]]]:
    """This build's stored traces with their confirmed sites alone, and the probes behind them."""
    store, own = prober.experiment.store, prober.conditions
    records = sorted(store.records(own.build.key), key=lambda each: each.time) if store else []
    for trace in records:
        if isinstance(trace, Trace) and trace.conditions.device == own.device:
            probes = [
                each
                for each in records
                if isinstance(each, Probe) and each.conditions.subject == trace.conditions.subject
            ]
            judged = Standing(trace.conditions, probes, traces=[trace]).sites
            sites = [site for site in judged if site.failed_at]
            yield replace(trace, sites=sites), probes
