"""The overflow behind a wall, where it follows exactly from one that was measured elsewhere."""

from __future__ import annotations

from dataclasses import replace
from typing import Callable, Iterator, Sequence

from k2scale.findings.sites import derived_size, sites_at
from k2scale.findings.standing import Standing, gather
from k2scale.findings.wording import describe_failure
from k2scale.growth import first_reaching
from k2scale.probe.prober import Prober, Stage
from k2scale.records import Basis, Limit, Onset, Outcome, Site, Verdict


def from_sites(prober: Prober, sites: Sequence[Site], hidden: range) -> Onset | None:
    """The first site in `hidden` that was measured to fail elsewhere in this build."""
    store, own = prober.experiment.store, prober.conditions
    within = [site for site in sites if site.bounds[0] < hidden.stop]
    standings = gather(store.records(own.build.key) if store and within else ()).values()
    onsets = [
        onset
        for other in standings
        for site in within
        if (other.conditions.build.key, other.conditions.device) == (own.build.key, own.device)
        and (onset := _borrowed(site, other))
        and onset.size in hidden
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


def _borrowed(site: Site, other: Standing) -> Onset | None:
    found = derived_size(site, other.sites)
    if found is None:
        return None
    size, source = found
    label = other.conditions.workload.label
    note = (
        f"Its value is {site.law}, and the same instruction was measured to fail in {label} at "
        f"{source.failed_at:,}. Expect this: {describe_failure(site)}. Another might fail first."
    )
    probe = next((each for each in reversed(other.probes) if each.size == source.failed_at), None)
    onset = Onset(Outcome.OVERFLOW, size, Basis.DERIVED, size - 1, stage=label, note=note)
    return replace(onset, probe_id=probe.id if probe else None, function=site.function)
