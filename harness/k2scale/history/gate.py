"""`compare`: what got worse or better between two builds."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from k2scale.builds.candidate import Candidate
from k2scale.builds.select import open_history, select_candidates
from k2scale.builds.sources import Sources
from k2scale.errors import BadInputError, UnavailableError
from k2scale.findings.change import BuildComparison
from k2scale.findings.missing import Missing
from k2scale.findings.regressions import describe_other_changes
from k2scale.history.pair import compare_sides
from k2scale.history.searcher import Rules, Searcher, Side
from k2scale.history.span import UnsupportedError
from k2scale.history.unexecuted import find_unexecuted
from k2scale.history.variants import GateWorkload
from k2scale.probe.experiment import Build, Experiment
from k2scale.progress import Progress

Named = Build | str | os.PathLike[str]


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
    repo: str | None = None,
) -> BuildComparison:
    """`candidates` are the base and the head. `template` has the conditions of every probe."""
    base, head = (candidate.provision(template.progress) for candidate in candidates)
    experiments = [variant.applied_to(template) for variant in variants]
    found = BuildComparison(base.info, head.info)
    found.notes += filter(None, [describe_other_changes(base.info, head.info)])
    with Searcher(experiments, replace(rules, variants=variants)) as searcher:
        searcher.expect(base, head)
        sides = [_compare_variant(base, head, own, searcher, found) for own in experiments]
        if repo:
            old, new = (candidate.revision for candidate in candidates)
            found.extend(find_unexecuted(repo, old, new, list(filter(None, sides)), searcher))
    if not found.searches:
        found.missing.append(Missing("No workload ran on both builds, so nothing was compared."))
    return found


def _compare_variant(
    base: Build, head: Build, experiment: Experiment, searcher: Searcher, found: BuildComparison
) -> Side | None:
    """Returns the head's side, if it can run the workload."""
    old = None
    try:
        old = searcher.search(base, experiment, hints=())
    except UnavailableError as error:
        found.notes.append(f"Not compared, as {base.info.label} cannot run it: {error}")
    try:
        new = searcher.search(head, experiment, hints=old.limit.onsets if old else ())
    except UnavailableError as error:
        # A default variant may be for a function that is newer than both builds.
        is_too_new = searcher.variant(experiment).is_default and isinstance(error, UnsupportedError)
        if old or not is_too_new:
            reason = f"The head ({head.info.label}) cannot run a workload: {error}"
            found.missing.append(Missing(reason))
        return None
    if old:
        found.missing += old.trace_gaps
        found.extend(compare_sides(old, new, searcher))
        found.searches.append((old.limit, new.limit))
    else:
        found.missing += new.missing()
    return new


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
