"""`compare`: what got worse or better between two builds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from k2scale.builds.candidate import Candidate
from k2scale.builds.select import open_history, select_candidates
from k2scale.builds.sources import Sources
from k2scale.errors import BadInputError, UnavailableError
from k2scale.history.compare import describe_other_changes
from k2scale.history.overflows import Tracer
from k2scale.history.pair import Bounds, Delta, Side, compare_sides, lone_untraced, search_side
from k2scale.progress import Progress
from k2scale.records import BuildInfo, Limit
from k2scale.runner.catalog import share_options
from k2scale.runner.experiment import Build, Experiment


@dataclass(frozen=True)
class Variant:
    """A workload with its options."""

    workload: str
    options: Mapping[str, str] = field(default_factory=dict)
    largest: int | None = None
    """Where `compare` stops probing, unless told otherwise. Traces look beyond it."""

    def applied_to(self, template: Experiment) -> Experiment:
        return replace(template, workload=self.workload, options=self.options)


DEFAULT_VARIANTS = (
    Variant("compose-hlg", largest=2**18),
    Variant("compose-hlg", {"topo": "modified"}, largest=2**18),
    Variant("compose-hlg", {"algorithm": "device"}, largest=2**18),
    Variant("compose-lg", largest=2**20),
    Variant("index-fsa"),
    Variant("index-ragged", largest=2**24),
    Variant("index-ragged", {"axes": "3"}, largest=2**24),
    Variant("index-skewed", largest=2**22),
)


@dataclass(frozen=True)
class BuildComparison:
    base: BuildInfo
    head: BuildInfo
    regressions: list[Delta]
    improvements: list[Delta]
    notes: list[str]
    searches: list[tuple[Limit, Limit]]
    """The base's and the head's, for each workload that both run."""
    accepted: list[Delta] = field(default_factory=list)
    """What would be regressions, but for --accept."""
    untraced: list[str] = field(default_factory=list)
    """Why one side could not be traced, for each workload where the other was."""


class UntracedError(UnavailableError):
    """Nothing got worse in what was compared, but one side's overflows are unknown."""

    def __init__(self, reasons: Sequence[str], found: Any) -> None:
        super().__init__(
            f"This is no pass, as only one side could be traced. {reasons[0]}\n"
            "Mend that, or leave out predicted limits with --no-trace."
        )
        self.found = found
        """The comparison, or the round of `watch`."""


def choose_variants(workloads: Sequence[str], options: Mapping[str, str]) -> list[Variant]:
    """Each workload with those of `options` that it has. With none named, compose and index."""
    names = workloads or [each.workload for each in DEFAULT_VARIANTS]
    shares = share_options(names, options)
    if workloads:
        return [Variant(*each) for each in shares.items()]
    chosen: dict[object, Variant] = {}
    for each in DEFAULT_VARIANTS:
        own = {**each.options, **shares[each.workload]}
        chosen[each.workload, repr(sorted(own.items()))] = replace(each, options=own)
    return list(chosen.values())


def find_builds(sources: Sources, base: str, head: str, progress: Progress) -> list[Candidate]:
    """Two revisions of the repository; or else releases, wheel files or interpreters."""
    own = [None if sources.repo else _as_file(sources, name, progress) for name in (base, head)]
    if all(own):
        return [each for each in own if each]
    history = open_history(sources, progress)
    if not any(own):
        return list(history.ends(base, head))
    return [each or history.find(name) for each, name in zip(own, (base, head), strict=True)]


def compare_builds(
    candidates: Sequence[Candidate],
    variants: Sequence[Variant],
    template: Experiment,
    bounds: Bounds,
    min_effect: float,
    trace: bool,
    libraries: Sequence[str] = (),
    accept: Sequence[str] = (),
) -> BuildComparison:
    """`candidates` are the base and the head. `template` has the conditions of every probe."""
    base, head = (each.provision(template.progress) for each in candidates)
    experiments = [each.applied_to(template) for each in variants]
    found = BuildComparison(base.info, head.info, [], [], [], [])
    if others := describe_other_changes(base.info, head.info):
        found.notes.append(others)
    tracer = Tracer(experiments, trace, libraries)
    for variant, experiment in zip(variants, experiments, strict=True):
        smallest, largest = bounds
        sizes = smallest, largest or (variant.largest and max(variant.largest, smallest or 0))
        try:
            old = search_side(base, experiment, sizes, tracer)
        except UnavailableError as error:
            found.notes.append(f"Not compared, as {base.info.label} cannot run it: {error}")
            continue
        new = _search_head(head, old, sizes, tracer)
        deltas = compare_sides(old, new, min_effect, accept)
        found.regressions.extend(deltas.regressions)
        found.improvements.extend(deltas.improvements)
        found.notes.extend(deltas.notes)
        found.accepted.extend(deltas.accepted)
        found.untraced.extend(filter(None, [lone_untraced(old, new)]))
        found.searches.append((old.limit, new.limit))
    if not any(limit.largest_ok for pair in found.searches for limit in pair):
        reason = found.searches[0][0].summary if found.searches else found.notes[-1]
        raise UnavailableError(f"No workload ran, so nothing was compared. {reason}")
    found.notes.extend(tracer.notes)
    return found


def _search_head(head: Build, old: Side, bounds: Bounds, tracer: Tracer) -> Side:
    try:
        return search_side(head, old.experiment, bounds, tracer, old.limit.onsets)
    except UnavailableError as error:
        raise UnavailableError(
            f"The head ({head.info.label}) cannot run a workload that the base runs: {error}"
        ) from error


def _as_file(sources: Sources, name: str, progress: Progress) -> Candidate | None:
    path = Path(name)
    if path.suffix == ".whl":
        if not path.is_file():
            raise BadInputError(f"There is no wheel at {name}. Check the path.")
        requirement = f"{path.name.partition('-')[0]} @ {path.resolve().as_uri()}"
        return select_candidates(replace(sources, requirements=(requirement,)), progress)[0]
    if "/" in name:
        return select_candidates(replace(sources, pythons=(name,)), progress)[0]
    return None
