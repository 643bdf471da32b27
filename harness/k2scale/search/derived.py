"""The overflow behind a wall, where it follows exactly from one that was measured elsewhere."""

from __future__ import annotations

from dataclasses import replace
from operator import attrgetter
from typing import Callable, Iterator, Sequence

from k2scale.findings.sites import sites_at
from k2scale.findings.standing import derive, gather
from k2scale.growth import first_reaching
from k2scale.probe.prober import Prober, Stage
from k2scale.records import Basis, Limit, Onset, Outcome, Site, Verdict


def from_sites(prober: Prober, sites: Sequence[Site], hidden: range) -> Onset | None:
    """The first site in `hidden` that was measured to fail elsewhere in this build."""
    store, own = prober.experiment.store, prober.conditions
    within = [site for site in sites if site.bounds[0] < hidden.stop]
    stored = store.records(own.build.key) if store and within else ()
    siblings = [
        other
        for other in gather(stored).values()
        if (other.conditions.build.key, other.conditions.device) == (own.build.key, own.device)
    ]
    onsets = (derive(site, siblings) for site in within)
    return min((o for o in onsets if o and o.size in hidden), key=attrgetter("size"), default=None)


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
