"""`bisect`: which release or commit changed a limit, the time or the memory."""

from __future__ import annotations

import contextlib
import shlex
from dataclasses import dataclass, replace
from enum import Enum

from k2scale.builds.candidate import Candidate, History
from k2scale.errors import BadInputError, K2ScaleError
from k2scale.history import DEFAULT_MIN_EFFECT
from k2scale.history.boundary import Bracket
from k2scale.history.costs import MEMORY, TIME, bisect_cost
from k2scale.history.failures import bisect_failure
from k2scale.history.span import Blame, Span, require_runnable
from k2scale.records import Bisection, Conditions
from k2scale.runner.experiment import Experiment, budget_flags


class Metric(str, Enum):
    LIMIT = "limit"
    TIME = "time"
    MEMORY = "memory"

    @classmethod
    def _missing_(cls, value: object) -> None:
        raise BadInputError(f"{value!r} is no metric. Give one of: {', '.join(cls)}.")


@dataclass(frozen=True)
class BisectRequest:
    good: str
    """A version or commit that passes, or costs less. It may be the newer one."""
    bad: str
    metric: Metric = Metric.LIMIT
    size: int | None = None
    smallest: int | None = None
    largest: int | None = None
    """With no `size`, the range in which one is looked for."""
    min_effect: float = DEFAULT_MIN_EFFECT

    def __post_init__(self) -> None:
        if self.size and (self.smallest or self.largest):
            raise BadInputError(
                "--from and --to bound the search for a size, so they do not go with --size. "
                "Give one or the other."
            )
        if not 0 < self.min_effect <= 1:
            raise BadInputError(
                "--min-effect is a fraction above 0 and up to 1, such as 0.1 for a rise of 10%."
            )


_REPOSITORIES = {"k2": "https://github.com/k2-fsa/k2"}


def bisect_history(history: History, experiment: Experiment, request: BisectRequest) -> Bisection:
    """Find the two neighbours between which good turns bad, and save the answer."""
    good, bad = history.find(request.good), history.find(request.bad)
    if good == bad:
        raise BadInputError(
            f"--good {request.good} and --bad {request.bad} are the same build. "
            "Give two different ones."
        )
    oldest_first = history.between(good, bad)
    is_fix = oldest_first[0] != good
    span = Span(oldest_first[::-1] if is_fix else oldest_first, experiment)
    conditions = _try_ends(span, request)
    finding = _search(span, request)
    spans = [span]
    while branch := _merged_branch(history, span, finding, is_fix):
        spans.append(Span(branch, span.experiment))
        inner = _search_branch(spans[-1], request, finding.size)
        if inner is None:
            break
        span, finding = spans[-1], inner
    bisection = Bisection(
        package=conditions.build.package,
        workload=conditions.workload,
        device=conditions.device,
        limits=conditions.limits,
        machine=conditions.machine,
        metric=request.metric.value,
        size=finding.size,
        change=None,
        good=None,
        bad=None,
        builds=len({candidate for each in spans for candidate in each.tried}),
        probes=spans[0].progress.probes,
        summary=f"No difference found. {finding.text}",
    )
    if boundary := finding.boundary:
        between = boundary.between[::-1] if is_fix else boundary.between
        bisection = replace(
            bisection,
            change="fix" if is_fix else "regression",
            good=span.revision(boundary.good),
            bad=span.revision(boundary.bad),
            skipped=[span.revision(position) for position in between],
            bad_outcome=finding.bad_outcome,
            summary=f"{_headline(span, boundary, is_fix)} {finding.text}",
            next_command=_command_for_commits(span, boundary, finding, request.metric),
        )
    if experiment.store:
        experiment.store.append(bisection)
    return bisection


def _search(span: Span, request: BisectRequest) -> Blame:
    sizes = request.size, request.smallest, request.largest
    if request.metric is Metric.LIMIT:
        return bisect_failure(span, *sizes)
    cost = TIME if request.metric is Metric.TIME else MEMORY
    return bisect_cost(span, cost, request.min_effect, *sizes)


def _merged_branch(history: History, span: Span, finding: Blame, is_fix: bool) -> list[Candidate]:
    """If the finding blames a merge, the commits that it brought, from good to bad."""
    if not finding.boundary or finding.boundary.between:
        return []
    good, bad = span.candidates[finding.boundary.good], span.candidates[finding.boundary.bad]
    return history.merged_branch(bad, good)[::-1] if is_fix else history.merged_branch(good, bad)


def _search_branch(span: Span, request: BisectRequest, size: int | None) -> Blame | None:
    """The merge is an answer already, so a branch whose ends cannot be used is no error."""
    span.progress.note("The change came with a merge; going on inside the merged branch.")
    with contextlib.suppress(K2ScaleError):
        finding = _search(span, replace(request, size=size, smallest=None, largest=None))
        if finding.boundary:
            return finding
    span.progress.note("The branch does not show the change by itself, so the merge is the answer.")
    return None


def _bisect_command(experiment: Experiment, *flags: str) -> str:
    words = ["k2scale", "bisect", experiment.workload, *flags]
    for key, value in experiment.options.items():
        words += ["--set", f"{key}={value}"]
    if experiment.device != "cpu":
        words += ["--device", experiment.device]
    return shlex.join([*words, *budget_flags(experiment.limits)])


def _try_ends(span: Span, request: BisectRequest) -> Conditions:
    """Fail before any long search if an end cannot run the workload at all."""
    for end in (span.good_end, span.bad_end):
        with span.needing_end(end), span.open_prober(end) as prober:
            require_runnable(prober.probe(prober.smallest))
    return prober.conditions


def _headline(span: Span, boundary: Bracket, is_fix: bool) -> str:
    good, bad = span.label(boundary.good), span.label(boundary.bad)
    change, older, newer = ("fix", bad, good) if is_fix else ("regression", good, bad)
    if skipped := len(boundary.between):
        return (
            f"The {change} came after {older} and no later than {newer}; "
            f"{skipped} between them could not be tested."
        )
    return f"The {change} came with {newer}, after {older}."


def _command_for_commits(
    span: Span, boundary: Bracket, finding: Blame, metric: Metric
) -> str | None:
    """Between two releases, the command that goes on in the repository."""
    good, bad = span.provision(boundary.good).info, span.provision(boundary.bad).info
    if bad.source != "release" or not (good.commit and bad.commit) or good.commit == bad.commit:
        return None
    flags = ["--repo", _REPOSITORIES.get(bad.package, "REPO"), "--build", "BUILD_COMMAND"]
    flags += ["--good", good.commit[:12], "--bad", bad.commit[:12], *finding.next_flags]
    if metric is not Metric.LIMIT:
        flags += ["--metric", metric.value]
    if bad.python:
        flags += ["--python-version", ".".join(bad.python.split(".")[:2])]
    if bad.torch:
        flags += ["--needs", f"torch=={bad.torch.partition('+')[0]}"]
    return _bisect_command(span.experiment, *flags)
