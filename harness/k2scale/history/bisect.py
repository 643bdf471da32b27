"""`bisect`: which release or commit changed a limit or a cost."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from functools import partial

from k2scale.builds.candidate import History
from k2scale.errors import BadInputError, K2ScaleError
from k2scale.findings.missing import Missing, Remedy, bisection_verdict
from k2scale.findings.regressions import describe_other_changes
from k2scale.history import Metric
from k2scale.history.bisector import Bisector, BisectRequest, Blame
from k2scale.history.boundary import Bracket, Judgement, UnsteadyEndError, find_boundary
from k2scale.history.costs import TimeBisector
from k2scale.history.failures import FailureBisector
from k2scale.history.instructions import InstructionBisector
from k2scale.history.memory import MemoryBisector
from k2scale.history.overflows import OverflowBisector
from k2scale.history.rerun import CommandLine, flag_words
from k2scale.history.span import Span, try_out
from k2scale.probe.experiment import Experiment
from k2scale.records import Bisection, BisectionStep, Conditions

_BISECTORS: dict[Metric, type[Bisector]] = {
    Metric.LIMIT: FailureBisector,
    Metric.OVERFLOW: OverflowBisector,
    Metric.TIME: TimeBisector,
    Metric.MEMORY: MemoryBisector,
    Metric.INSTRUCTIONS: InstructionBisector,
}
_REPOSITORIES = {"k2": "https://github.com/k2-fsa/k2"}
_MOST_STEPS = 8
_NOISY_ATTEMPTS = 3


def bisect_history(
    history: History,
    experiment: Experiment,
    request: BisectRequest,
    command: CommandLine | None = None,
) -> Bisection:
    """Find each pair of neighbours between which it gets worse, and save the answer.

    `command` is the one that asks this, for an answer that is unknown.
    """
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
        _follow_merges(history, blame, request, is_fix) for blame in _steps(span, first, request)
    ]
    steps = [_describe_step(blame.step, blame, is_fix) for blame in blames if blame.step]
    headline = (
        "It is unknown where it changed, if it did." if first.missing else "No difference found."
    )
    unknown = [gap.sentence for gap in first.missing]
    sentences = headline, first.text, *unknown, _other_changes(span, is_fix)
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
        summary=" ".join(filter(None, sentences)),
        verdict=bisection_verdict(bool(steps), first.missing),
        unknown=unknown,
    )
    if steps:
        count = f"It changed in {len(steps)} steps, of which this is the largest. "
        bisection = replace(
            replace(bisection, **vars(steps[0])),
            change="fix" if is_fix else "regression",
            summary=count + steps[0].summary if len(steps) > 1 else steps[0].summary,
            steps=steps,
            next_command=_command_for_commits(blames[0], request, experiment),
        )
    if experiment.store:
        # A record names no folder, so its command has the workload and options as it stores them.
        workload = conditions.workload
        named = replace(experiment, workload=workload.name, options=workload.changed_options)
        onward = _command_for_commits(blames[0], request, named) if steps else None
        experiment.store.append(replace(bisection, next_command=onward))
    return replace(bisection, unknown=command.explain(first.missing)) if command else bisection


def _search(span: Span, request: BisectRequest, further: bool = False) -> Blame:
    """Find one step, by any metric."""
    bisector = _BISECTORS[request.metric](span, request, further)
    if alike := bisector.compare_ends():
        return alike
    # One wrong turn in the noise ends at two builds that do not differ, so search again.
    for _ in range(_NOISY_ATTEMPTS if bisector.is_noisy else 1):
        try:
            blame = bisector.blame(_find_neighbours(span, bisector))
        except UnsteadyEndError as error:
            end, size = span.end_name(error.position), bisector.size
            unsteady = Missing(f"At size {size:,}, two probes of {end} disagree.", Remedy.QUIET)
            return Blame(size=size, missing=[unsteady])
        if blame.step:
            break
    return blame


def _find_neighbours(span: Span, bisector: Bisector) -> Bracket:
    judged = {span.good_end: Judgement.GOOD, span.bad_end: Judgement.BAD}

    def judge(position: int, again: bool = False) -> Judgement:
        try:
            judgement = Judgement.BAD if bisector.is_bad(position, again) else Judgement.GOOD
        except K2ScaleError as error:
            return span.skip(position, str(error))
        if judged.setdefault(position, judgement) is not judgement:
            return span.skip(position, "Two probes of it disagree.")
        span.progress.note(f"{span.label(position)} is {judgement.value}.")
        return judgement

    confirm = partial(judge, again=True) if bisector.repeats_neighbours else None
    return find_boundary(len(span), judge, confirm)


def _steps(span: Span, first: Blame, request: BisectRequest) -> list[Blame]:
    """The first step and, where the metric is exact, those on either side. The largest first."""
    found = [first] if first.step else []
    step, bisector = first.step or first.excused, _BISECTORS[request.metric]
    if not step or request.size or bisector.is_noisy:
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
    if len(found) > 1:
        found = [bisector.weigh(blame, request) for blame in found]
    return sorted(found, key=lambda blame: blame.weight, reverse=True)


def _follow_merges(history: History, blame: Blame, request: BisectRequest, is_fix: bool) -> Blame:
    """Where a step is a merge, the step inside the branch that it brought."""
    request = replace(request, looks_behind=blame.is_behind)
    if _BISECTORS[request.metric].keeps_size:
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
    ends = {
        "--repo": _REPOSITORIES.get(bad.package, "REPO"),
        "--build": "BUILD_COMMAND",
        "--good": good.commit[:12],
        "--bad": bad.commit[:12],
    }
    settings = {
        "--metric": None if request.metric is Metric.LIMIT else request.metric.value,
        "--library": request.libraries,
        "--python-version": bad.python and ".".join(bad.python.split(".")[:2]),
        "--needs": bad.torch and f"torch=={bad.torch.partition('+')[0]}",
    }
    words = [experiment.workload, *flag_words(ends), *blame.next_flags, *flag_words(settings)]
    return str(CommandLine("bisect", words, experiment))
