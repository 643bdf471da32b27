"""Overflows behind a workload's first failure. Another configuration may meet them first."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from k2scale.errors import UnavailableError
from k2scale.findings.change import Change, Changes
from k2scale.findings.missing import Missing, Remedy
from k2scale.findings.regressions import (
    MovedSite,
    find_earlier_site,
    find_moved_sites,
    is_accepted,
)
from k2scale.findings.results import group_by
from k2scale.findings.standing import Standing
from k2scale.history.searcher import Searcher, Side
from k2scale.predict.axes.space import Space
from k2scale.probe.experiment import Experiment

_STRETCH = 16


def compare_later_sites(base: Side, head: Side, searcher: Searcher) -> Changes:
    found, workload = Changes(), head.limit.conditions.workload
    rehearsing = (partial(searcher.rehearse, side) for side in (base, head))
    try:
        moved = find_moved_sites(base.standing, head.standing, *rehearsing)
        harmful = [own for own in moved if own.is_harmful]
        changes = _find_regressions(base, head, harmful, searcher)
    except UnavailableError as error:
        reason = f"{workload.label}: a site has moved behind the first failure, untested. {error}"
        return Changes(missing=[Missing(reason, Remedy.COMPARE)])
    found.missing += (
        own.as_missing(workload)
        for own in moved
        if own.is_open and not is_accepted(own.site.function, searcher.rules.accept)
    )
    for change in changes:
        is_excused = is_accepted(change.function, searcher.rules.accept)
        (found.accepted if is_excused else found.regressions).append(change)
    if harmful and not changes:
        sentence = harmful[0].describe(workload)
        found.notes.append(f"{sentence} No configuration was found to meet it first.")
    return found


def _find_regressions(
    base: Side, head: Side, harmful: Sequence[MovedSite], searcher: Searcher
) -> list[Change]:
    # The default variants stand for all of k2, whose other operations call the same functions.
    if searcher.variant(head.experiment).is_default:
        firsts = group_by(harmful, lambda own: own.site.function).values()
        return [own.as_change(head.limit.conditions.workload) for own, *_ in firsts]
    functions, found, untraced = {own.site.function for own in harmful}, [], []
    others = list(_other_configurations(head)) if harmful else []
    for experiment in others:
        try:
            new = _standing(head, experiment, searcher)
        except UnavailableError as error:  # A workload may refuse such a shape.
            untraced.append(error)
            continue
        first = next((site for site in new.limiting if site.failed_rehearsal), None)
        if not first or first.function not in functions:
            continue
        if change := find_earlier_site(_standing(base, experiment, searcher), new):
            found.append(change)
            functions.discard(first.function)
        if not functions:
            break
    if untraced and len(untraced) == len(others):
        raise untraced[0]
    return found


def _standing(side: Side, experiment: Experiment, searcher: Searcher) -> Standing:
    build = side.provision()
    trace = searcher.trace_elsewhere(build, experiment)
    if isinstance(trace, str):
        raise UnavailableError(trace)
    return Standing.of_trace(trace, build, experiment)


def _other_configurations(side: Side) -> Iterator[Experiment]:
    """With the other axes at their least, and then with each of them long in turn."""
    with side.open_prober() as prober:
        space = Space.along_size(prober.workload, prober.options, prober.smallest, every_axis=True)
        least = space.options_at(space.find_smallest(prober))
    stretched = ({**least, axis: _STRETCH * space.point[axis]} for axis in least)
    for options in (least, *stretched) if least else ():
        yield replace(side.experiment, options={**side.experiment.options, **options})
