"""Overflows behind a workload's first failure. Another configuration may meet them first."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from k2scale.errors import UnavailableError
from k2scale.findings.change import Change, Changes
from k2scale.findings.missing import Missing, Remedy
from k2scale.findings.regressions import (
    MovedSite,
    find_earlier_site,
    find_moved_sites,
    is_accepted,
    sizes_to_rehearse,
)
from k2scale.findings.standing import Standing
from k2scale.history.searcher import Searcher, Side
from k2scale.predict.axes.space import Space
from k2scale.probe.experiment import Experiment
from k2scale.records import Trace

_STRETCH = 16


def compare_later_sites(base: Side, head: Side, searcher: Searcher) -> Changes:
    """Only a site that has moved or is new costs a run."""
    found, moved = Changes(), find_moved_sites(base.standing, head.standing)
    try:
        head = searcher.rehearsed(head, sizes_to_rehearse(head.standing, moved))
        moved = find_moved_sites(base.standing, head.standing)
        failed = [own for own in moved if own.site.failed_rehearsal]
        base = searcher.rehearsed(base, sizes_to_rehearse(base.standing, failed))
        harmful = [own for own in find_moved_sites(base.standing, head.standing) if own.is_harmful]
        changes = _find_regressions(base, head, harmful, searcher)
    except UnavailableError as error:
        label = head.limit.conditions.workload.label
        reason = f"{label}: a site has moved behind the first failure, and was not tested. {error}"
        return Changes(missing=[Missing(reason, Remedy.COMPARE)])
    for change in changes:
        is_excused = is_accepted(change.function, searcher.rules.accept)
        (found.accepted if is_excused else found.regressions).append(change)
    if harmful and not changes:
        change = harmful[0].as_change(head.limit.conditions.workload)
        found.notes.append(
            f"{change.workload}: {change.function} has an {change.after}, where the base has "
            f"{change.before}. No configuration was found to meet it first."
        )
    return found


def _find_regressions(
    base: Side, head: Side, harmful: Sequence[MovedSite], searcher: Searcher
) -> list[Change]:
    # The default variants stand for all of k2, whose other operations call the same functions.
    if searcher.variant(head.experiment).is_default and any(own.was for own in harmful):
        firsts = {own.site.function: own for own in reversed(harmful) if own.was}
        return [own.as_change(head.limit.conditions.workload) for own in reversed(firsts.values())]
    functions, found = {own.site.function for own in harmful}, []
    for experiment in _other_configurations(head) if harmful else ():
        new = _standing(head, experiment, searcher)
        first = new and next((site for site in new.limiting if site.failed_rehearsal), None)
        if new and first and first.function in functions:
            old = _standing(base, experiment, searcher)
            if change := old and find_earlier_site(old, new):
                found.append(change)
                functions.discard(first.function)
        if not functions:
            break
    return found


def _standing(side: Side, experiment: Experiment, searcher: Searcher) -> Standing | None:
    build = side.provision()
    trace = searcher.trace_elsewhere(build, experiment)
    return Standing.of_trace(trace, build, experiment) if isinstance(trace, Trace) else None


def _other_configurations(side: Side) -> Iterator[Experiment]:
    """With the other axes at their least, and then with each of them long in turn."""
    with side.open_prober() as prober:
        space = Space.along_size(prober.workload, prober.options, prober.smallest, every_axis=True)
        least = space.options_at(space.find_smallest(prober))
    stretched = ({**least, axis: _STRETCH * space.point[axis]} for axis in least)
    for options in (least, *stretched) if least else ():
        yield replace(side.experiment, options={**side.experiment.options, **options})
