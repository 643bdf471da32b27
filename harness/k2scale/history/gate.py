"""`compare`: what got worse or better between two builds."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from k2scale.builds.candidate import Candidate
from k2scale.builds.select import open_history, select_candidates
from k2scale.builds.sources import Sources
from k2scale.errors import BadInputError, UnavailableError
from k2scale.findings.change import BuildComparison
from k2scale.findings.missing import Missing
from k2scale.findings.regressions import describe_other_changes
from k2scale.history.pair import Rules, Searcher, compare_sides
from k2scale.history.span import UnsupportedError
from k2scale.probe.catalog import share_options
from k2scale.probe.experiment import Build, Experiment
from k2scale.progress import Progress
from k2scale.search.find import Effort

Named = Build | str | os.PathLike[str]


@dataclass(frozen=True)
class GateWorkload:
    """A workload with its options."""

    workload: str
    options: Mapping[str, str] = field(default_factory=dict)
    largest: int | None = None
    """Where `compare` stops probing, unless told otherwise. Traces look beyond it."""
    effort: Effort | None = None
    is_default: bool = False
    """The user named no workload."""

    def applied_to(self, template: Experiment) -> Experiment:
        return replace(template, workload=self.workload, options=self.options)


DEFAULT_VARIANTS = (
    GateWorkload("compose-hlg", largest=2**18),
    GateWorkload("compose-hlg", {"topo": "modified"}, largest=2**18),
    GateWorkload("compose-hlg", {"algorithm": "device"}, largest=2**18),
    GateWorkload("compose-lg", largest=2**20),
    # Each probe behind its wall fills the memory, and its trace says what lies there.
    GateWorkload("index-fsa", effort=Effort(tolerance=0.1, patience=0)),
    GateWorkload("index-ragged", largest=2**24),
    GateWorkload("index-ragged", {"axes": "3"}, largest=2**24),
    GateWorkload("index-skewed", largest=2**22),
)


def choose_variants(workloads: Sequence[str], options: Mapping[str, str]) -> list[GateWorkload]:
    """Each workload with those of `options` that it has. With none named, compose and index."""
    names = workloads or [variant.workload for variant in DEFAULT_VARIANTS]
    shares = share_options(names, options)
    if workloads:
        return [GateWorkload(name, own) for name, own in shares.items()]
    chosen: dict[object, GateWorkload] = {}
    for variant in DEFAULT_VARIANTS:
        own = {**variant.options, **shares[variant.workload]}
        chosen[variant.workload, repr(sorted(own.items()))] = replace(
            variant, options=own, is_default=True
        )
    return list(chosen.values())


def find_builds(sources: Sources, base: Named, head: Named, progress: Progress) -> list[Candidate]:
    """Two revisions of the repository; or else releases, wheel files, interpreters or builds."""
    own = [_as_given(sources, side, progress) for side in (base, head)]
    if all(own):
        return list(filter(None, own))
    history, names = open_history(sources, progress), (str(base), str(head))
    if not any(own):
        return list(history.ends(*names))
    return [given or history.find(name) for given, name in zip(own, names, strict=True)]


def compare_builds(
    candidates: Sequence[Candidate],
    variants: Sequence[GateWorkload],
    template: Experiment,
    rules: Rules,
) -> BuildComparison:
    """`candidates` are the base and the head. `template` has the conditions of every probe."""
    base, head = (candidate.provision(template.progress) for candidate in candidates)
    experiments = [variant.applied_to(template) for variant in variants]
    found = BuildComparison(base.info, head.info)
    searcher = Searcher(experiments, rules, upcoming=head)
    found.notes += filter(None, [describe_other_changes(base.info, head.info)])
    with searcher.replaying_ahead(base, head):
        for variant, experiment in zip(variants, experiments, strict=True):
            _compare_variant(base, head, variant, experiment, searcher, found)
    if not found.searches:
        found.missing.append(Missing("No workload ran on both builds, so nothing was compared."))
    return found


def _compare_variant(
    base: Build,
    head: Build,
    variant: GateWorkload,
    experiment: Experiment,
    searcher: Searcher,
    found: BuildComparison,
) -> None:
    search = partial(
        searcher.search, experiment=experiment, largest=variant.largest, effort=variant.effort
    )
    old = None
    try:
        old = search(base, hints=())
    except UnavailableError as error:
        found.notes.append(f"Not compared, as {base.info.label} cannot run it: {error}")
    try:
        new = search(head, hints=old.limit.onsets if old else ())
    except UnavailableError as error:
        # A default variant may be for a function that is newer than both builds.
        if old or not (variant.is_default and isinstance(error, UnsupportedError)):
            reason = f"The head ({head.info.label}) cannot run a workload: {error}"
            found.missing.append(Missing(reason))
        return
    if old:
        found.missing += old.trace_gaps
        found.extend(compare_sides(old, new, searcher))
        found.searches.append((old.limit, new.limit))
    else:
        found.missing += new.missing()


def _as_given(sources: Sources, side: Named, progress: Progress) -> Candidate | None:
    """None for a name that only the history knows."""
    if isinstance(side, Build):
        return Candidate.of(side)
    is_path = isinstance(side, os.PathLike)
    if sources.repo and not is_path:
        return None
    name, sources = str(side), replace(sources, repo=None, build_command=None)
    path = Path(name)
    if path.suffix == ".whl":
        if not path.is_file():
            raise BadInputError(f"There is no wheel at {name}. Check the path.")
        requirement = f"{path.name.partition('-')[0]} @ {path.resolve().as_uri()}"
        return select_candidates(replace(sources, requirements=(requirement,)), progress)[0]
    if is_path or "/" in name:
        return select_candidates(replace(sources, pythons=(str(path.absolute()),)), progress)[0]
    return None
