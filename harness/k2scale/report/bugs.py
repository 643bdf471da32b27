"""A bug in words, with the commands and the script that show it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import zip_longest

from k2scale.findings.bugs import Bug, Occurrence
from k2scale.findings.wording import clip, describe_ending, describe_failure
from k2scale.formulas import describe_limit
from k2scale.probe.experiment import command_line
from k2scale.report import words
from k2scale.units import counted


def ending(case: Occurrence) -> str:
    if probe := case.failure.probe:
        return clip(describe_ending(probe.outcome, probe.evidence, probe.signal), 120)
    return clip(describe_failure(case.site) if case.site else words.noun(case.failure), 120)


def stack(case: Occurrence) -> list[str]:
    """The use that did the harm in its rehearsal, and then the callers."""
    rehearsal = case.site and case.site.failed_rehearsal
    frames = zip_longest(rehearsal.stack, rehearsal.locations) if rehearsal else ()
    return [clip(f"{name} {place or ''}".strip(), 200) for name, place in frames][:6]


def reach(bug: Bug) -> str:
    """Which workloads it ends."""
    name = clip(bug.lead.history.workload.name, 60)
    others = len({case.history.workload.name for case in bug.ended}) - 1
    if others < 0:
        return f"in {name}, behind another failure"
    return f"ends {name} and {counted(others, 'more workload')}" if others else f"ends {name}"


def formula(bug: Bug) -> str | None:
    """What must hold for the operation to pass."""
    site = bug.lead_site
    if not site:
        return None
    where = "" if site.count else f", for n {bug.lead.history.unit}"
    return f"{clip(site.law, 80)} < {describe_limit(site.limit)}{where}"


def scope(bug: Bug) -> str:
    """Its formula, or else the one input for which its size is known."""
    axes = words.axes(bug.lead.history)
    return formula(bug) or (f"no formula: the size holds only for {axes}" if axes else "")


def commands(bug: Bug) -> list[str]:
    """Of the best example whose build anyone can get."""
    return next(filter(None, (words.runnable(_commands(case)) for case in bug.examples)), [])


def script(bug: Bug, scripts: Mapping[str, str]) -> str:
    """`scripts` are named for a workload, with the size or the build if it is not the obvious."""
    names = (name for case in bug.occurrences for name in _script_names(case))
    return next(filter(None, map(scripts.get, names)), "")


def _commands(case: Occurrence) -> Iterator[str]:
    if case.site and (trace := case.standing.trace):
        flags = (word for name in trace.added_libraries for word in ("--library", name))
        yield command_line("trace", trace.conditions, *flags)
    if probe := case.failure.probe:
        yield command_line("probe", probe.conditions, "--size", str(probe.size))


def _script_names(case: Occurrence) -> list[str]:
    label = case.history.label
    if not case.is_first:
        return [f"{label} at {case.failure.size:,}"]
    versioned = f"{label} on {case.build.info.version}"
    return [versioned, label] if case.is_newest else [versioned]
