"""`bisect`: which release or commit changed a limit or a cost."""

from __future__ import annotations

import contextlib
import shlex
from dataclasses import dataclass, replace

from k2scale.builds.candidate import History
from k2scale.errors import BadInputError, K2ScaleError
from k2scale.findings.regressions import describe_other_changes
from k2scale.history import DEFAULT_MIN_EFFECT, Metric
from k2scale.history.costs import MEMORY, TIME, bisect_cost, check_min_effect
from k2scale.history.failures import bisect_failure, weigh_failure
from k2scale.history.instructions import bisect_instructions
from k2scale.history.overflows import bisect_overflow
from k2scale.history.span import Blame, Span, try_out
from k2scale.probe.experiment import Experiment, budget_flags
from k2scale.records import Bisection, BisectionStep, Conditions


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
    libraries: tuple[str, ...] = ()
    """Further libraries to trace."""

    def __post_init__(self) -> None:
        if self.size and (self.smallest or self.largest):
            raise BadInputError(
                "--from and --to bound the search for a size, so they do not go with --size. "
                "Give one or the other."
            )
        if self.metric is Metric.OVERFLOW and (self.size or self.smallest or self.largest):
            raise BadInputError(
                "--metric overflow finds its size by tracing. Drop --size, --from and --to, "
                "or bisect by probes with --metric limit."
            )
        if self.libraries and self.metric is not Metric.OVERFLOW:
            raise BadInputError("--library names what to trace, so it needs --metric overflow.")
        check_min_effect(self.min_effect)


_REPOSITORIES = {"k2": "https://github.com/k2-fsa/k2"}
_MOST_STEPS = 8


def bisect_history(history: History, experiment: Experiment, request: BisectRequest) -> Bisection:
    """Find each pair of neighbours between which it gets worse, and save the answer."""
    good, bad = history.ends(request.good, request.bad)
    if good == bad:
        raise BadInputError(
            f"--good {request.good} and --bad {request.bad} are the same build. "
            "Give two different ones."
        )
    oldest_first = history.between(good, bad)
    is_fix = oldest_first[0] != good
    span = Span(oldest_first[::-1] if is_fix else oldest_first, experiment)
    conditions = _try_ends(span)
    first = _search(span, request)
    blames = [
        _follow_merges(history, each, request, is_fix) for each in _steps(span, first, request)
    ]
    steps = [_describe_step(each.step, each, is_fix) for each in blames if each.step]
    bisection = Bisection(
        package=conditions.build.package,
        workload=conditions.workload,
        device=conditions.device,
        limits=conditions.limits,
        machine=conditions.machine,
        metric=request.metric.value,
        size=first.size,
        change=None,
        good=None,
        bad=None,
        builds=len(span.tried),
        probes=span.progress.probes,
        summary=f"No difference found. {first.text} {_other_changes(span, is_fix)}".strip(),
    )
    if steps:
        count = f"It changed in {len(steps)} steps, of which this is the largest. "
        bisection = replace(
            replace(bisection, **vars(steps[0])),
            change="fix" if is_fix else "regression",
            summary=count * (len(steps) > 1) + steps[0].summary,
            steps=steps,
            next_command=_command_for_commits(blames[0], request, experiment),
        )
    if experiment.store:
        # A record names no folder, so its command has the workload and options as it stores them.
        workload = conditions.workload
        options = {key: workload.options[key] for key in workload.changed}
        named = replace(experiment, workload=workload.name, options=options)
        command = _command_for_commits(blames[0], request, named) if steps else None
        experiment.store.append(replace(bisection, next_command=command))
    return bisection


def _search(span: Span, request: BisectRequest, further: bool = False) -> Blame:
    sizes = request.size, request.smallest, request.largest
    if request.metric is Metric.LIMIT:
        return bisect_failure(span, *sizes, further)
    if request.metric is Metric.OVERFLOW:
        return bisect_overflow(span, request.libraries)
    if request.metric is Metric.INSTRUCTIONS:
        return bisect_instructions(span, request.min_effect, *sizes)
    cost = TIME if request.metric is Metric.TIME else MEMORY
    return bisect_cost(span, cost, request.min_effect, *sizes)


def _steps(span: Span, first: Blame, request: BisectRequest) -> list[Blame]:
    """The first step and, where the metric is exact, those on either side. The largest first."""
    found = [first] if first.step else []
    step = first.step or first.excused
    if not step or request.size or request.metric in (Metric.TIME, Metric.MEMORY):
        return found
    parts = span.around(step)
    while parts and len(found) < _MOST_STEPS:
        part = parts.pop(0)
        try:
            blame = _search(part, request, further=True)
        except K2ScaleError as error:
            span.progress.note(f"Further steps were not sought in one stretch: {error}")
            continue
        found += [blame] if blame.step else []
        if step := blame.step or blame.excused:
            parts += part.around(step)
    if parts:
        span.progress.note(f"There may be more steps than these {_MOST_STEPS}.")
    if len(found) > 1 and request.metric is Metric.LIMIT:
        found = [weigh_failure(each, request.smallest, request.largest) for each in found]
    return sorted(found, key=lambda each: each.weight, reverse=True)


def _follow_merges(history: History, blame: Blame, request: BisectRequest, is_fix: bool) -> Blame:
    """Where a step is a merge, the step inside the branch that it brought."""
    if request.metric not in (Metric.OVERFLOW, Metric.INSTRUCTIONS):
        request = replace(request, size=blame.size, smallest=None, largest=None)
    while (step := blame.step) and len(step) == 2:
        good, bad = step.candidates
        branch = (
            history.merged_branch(bad, good)[::-1] if is_fix else history.merged_branch(good, bad)
        )
        inner = _search_branch(step.over(branch), request) if branch else None
        if inner is None:
            break
        blame = inner
    return blame


def _search_branch(span: Span, request: BisectRequest) -> Blame | None:
    """The merge is an answer already, so a branch whose ends cannot be used is no error."""
    span.progress.note("The change came with a merge; going on inside the merged branch.")
    with contextlib.suppress(K2ScaleError):
        blame = _search(span, request)
        if blame.step:
            return blame
    span.progress.note("The branch does not show the change by itself, so the merge is the answer.")
    return None


def _describe_step(step: Span, blame: Blame, is_fix: bool) -> BisectionStep:
    skipped = [step.revision(position) for position in range(1, step.bad_end)]
    return BisectionStep(
        good=step.revision(step.good_end),
        bad=step.revision(step.bad_end),
        skipped=skipped[::-1] if is_fix else skipped,
        size=blame.size,
        bad_outcome=blame.bad_outcome,
        summary=f"{_headline(step, is_fix)} {blame.text} {_other_changes(step, is_fix)}".strip(),
    )


def _other_changes(span: Span, is_fix: bool) -> str:
    good, bad = span.provision(span.good_end).info, span.provision(span.bad_end).info
    return describe_other_changes(bad, good) if is_fix else describe_other_changes(good, bad)


def _bisect_command(experiment: Experiment, *flags: str) -> str:
    words = ["k2scale", "bisect", experiment.workload, *flags]
    for key, value in experiment.options.items():
        words += ["--set", f"{key}={value}"]
    if experiment.device != "cpu":
        words += ["--device", experiment.device]
    return shlex.join([*words, *budget_flags(experiment.limits)])


def _try_ends(span: Span) -> Conditions:
    """Fail before any long search if an end cannot run the workload at all."""
    for end in (span.good_end, span.bad_end):
        with span.needing_end(end):
            probe = try_out(span.provision(end), span.experiment)
    return probe.conditions


def _headline(step: Span, is_fix: bool) -> str:
    good, bad = step.label(step.good_end), step.label(step.bad_end)
    change, older, newer = ("fix", bad, good) if is_fix else ("regression", good, bad)
    if skipped := len(step) - 2:
        return (
            f"The {change} came after {older} and no later than {newer}; "
            f"{skipped} between them could not be tested."
        )
    return f"The {change} came with {newer}, after {older}."


def _command_for_commits(
    blame: Blame, request: BisectRequest, experiment: Experiment
) -> str | None:
    """Between two releases, the command that goes on in the repository."""
    step = blame.step
    assert step
    good, bad = step.provision(step.good_end).info, step.provision(step.bad_end).info
    if bad.source != "release" or not (good.commit and bad.commit) or good.commit == bad.commit:
        return None
    flags = ["--repo", _REPOSITORIES.get(bad.package, "REPO"), "--build", "BUILD_COMMAND"]
    flags += ["--good", good.commit[:12], "--bad", bad.commit[:12], *blame.next_flags]
    if request.metric is not Metric.LIMIT:
        flags += ["--metric", request.metric.value]
    flags += (word for name in request.libraries for word in ("--library", name))
    if bad.python:
        flags += ["--python-version", ".".join(bad.python.split(".")[:2])]
    if bad.torch:
        flags += ["--needs", f"torch=={bad.torch.partition('+')[0]}"]
    return _bisect_command(experiment, *flags)
