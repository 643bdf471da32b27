"""The public functions `compare`, `bisect` and `watch` (docs/python.md)."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from k2scale.arguments import (
    DEFAULT_SOURCES,
    RunSettings,
    expect,
    make_experiment,
    on_device,
    results_flags,
)
from k2scale.builds.select import open_history
from k2scale.builds.sources import Sources, as_texts
from k2scale.errors import UnavailableError, own_errors
from k2scale.findings.answer import Answer
from k2scale.findings.change import BuildComparison, Changes, Round
from k2scale.history import DEFAULT_MIN_EFFECT, Metric
from k2scale.history.bisect import bisect_history
from k2scale.history.bisector import BisectRequest
from k2scale.history.gate import compare_builds, find_builds
from k2scale.history.rerun import CommandLine, flag_words, source_flags
from k2scale.history.searcher import Rules
from k2scale.history.summary import summarize_comparison, summary_file
from k2scale.history.variants import Costs, choose_variants
from k2scale.history.watch import Schedule, watch_rounds
from k2scale.probe.experiment import Build, Experiment
from k2scale.probe.machine import parse_device
from k2scale.records import Bisection
from k2scale.units import parse_range, parse_size

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from k2scale.arguments import Amount, Place


class UndecidedError(UnavailableError):
    """No regression was found, but not all could be compared. `found` is the whole result."""

    def __init__(self, found: Changes) -> None:
        super().__init__("\n".join(["This is no pass.", *found.unknown]))
        self.found = found


@own_errors()
def compare(
    base: Build | Place,
    head: Build | Place,
    workloads: Sequence[Place] = (),
    sources: Sources = DEFAULT_SOURCES,
    *,
    smallest: Amount | None = None,
    largest: Amount | None = None,
    min_effect: float = DEFAULT_MIN_EFFECT,
    trace: bool = True,
    summary: Place | None = None,
    libraries: str | Sequence[str] = (),
    accept: str | Sequence[str] = (),
    **settings: Unpack[RunSettings],
) -> BuildComparison:
    """`compare`: what got worse or better. `summary` is a file for it, in Markdown.

    Where the verdict is unknown, it raises UnavailableError.
    """
    rules = _rules(smallest, largest, min_effect, trace, libraries, accept)
    names, options = as_texts("workloads", workloads), settings.pop("options", None) or {}
    is_traced = trace and parse_device(settings.get("device") or "cpu") == "cpu"
    variants = choose_variants(names, options, is_traced)
    settings["options"] = variants[0].options
    template = make_experiment(variants[0].workload, **settings)
    file = None if summary is None else summary_file(Path(summary))
    builds = find_builds(on_device(sources, template.device), base, head, template.progress)
    found = compare_builds(builds, variants, template, rules, sources.repo)
    sides = [side.python if isinstance(side, Build) else side for side in (base, head)]
    flags = {"--base": sides[0], "--head": sides[1], **_rule_flags(rules)}
    command = _command_line("compare", names, flags, sources, replace(template, options=options))
    found.put_in_words(command.explain)
    if file:
        file.write_text(summarize_comparison(found).markdown("k2scale compare"), encoding="utf-8")
    if found.verdict is Answer.UNKNOWN:
        raise UndecidedError(found)
    return found


@own_errors()
def bisect(
    workload: Place,
    good: str,
    bad: str,
    sources: Sources = DEFAULT_SOURCES,
    *,
    metric: str = "limit",
    size: Amount | None = None,
    smallest: Amount | None = None,
    largest: Amount | None = None,
    min_effect: float = DEFAULT_MIN_EFFECT,
    libraries: str | Sequence[str] = (),
    **settings: Unpack[RunSettings],
) -> Bisection:
    """`bisect`: the release or commit that changed a limit, the time or the memory."""
    good, bad = (expect("an end", end, str, "a version or a commit") for end in (good, bad))
    count = None if size is None else parse_size(size)
    bounds = parse_range(smallest, largest)
    request = BisectRequest(
        good, bad, Metric(metric), count, *bounds, min_effect, as_texts("libraries", libraries)
    )
    experiment = make_experiment(workload, **settings)
    history = open_history(on_device(sources, experiment.device), experiment.progress)
    rules = Rules(*bounds, min_effect, libraries=request.libraries)
    flags = {"--good": good, "--bad": bad, "--metric": request.metric.value, "--size": count}
    command = _command_line(
        "bisect", [experiment.workload], flags | _rule_flags(rules), sources, experiment
    )
    return bisect_history(history, experiment, request, command)


@own_errors()
def watch(
    workloads: Sequence[Place] = (),
    sources: Sources = DEFAULT_SOURCES,
    *,
    smallest: Amount | None = None,
    largest: Amount | None = None,
    every: float | str | None = None,
    keep_going: bool = False,
    summary: Place | None = None,
    on_round: Callable[[Round], None] = lambda _round: None,
    min_effect: float = DEFAULT_MIN_EFFECT,
    trace: bool = True,
    libraries: str | Sequence[str] = (),
    accept: str | Sequence[str] = (),
    **settings: Unpack[RunSettings],
) -> Round:
    """`watch`: compare each build that is new since the last call. Returns the last round.

    Where its verdict is unknown, it raises UnavailableError.
    """
    rules = _rules(smallest, largest, min_effect, trace, libraries, accept)
    schedule = Schedule.parse(every, keep_going)
    names, options = as_texts("workloads", workloads), settings.pop("options", None) or {}
    variants = choose_variants(names, options)
    settings["options"] = variants[0].options
    template = make_experiment(variants[0].workload, **settings)
    experiments = [variant.applied_to(template) for variant in variants]
    # Nobody waits for it, so it also finds the walls of the variants that are like real work.
    whole = [
        own if own.has_own_shape and own.costs is Costs.NONE else replace(own, largest=None)
        for own in variants
    ]
    rules = replace(rules, variants=whole)
    sources = on_device(sources, template.device)
    file = None if summary is None else Path(summary)
    command = _command_line(
        "watch", names, _rule_flags(rules), sources, replace(template, options=options)
    )
    found = watch_rounds(sources, experiments, rules, schedule, file, on_round, command)
    if found.verdict is Answer.UNKNOWN:
        raise UndecidedError(found)
    return found


def _rules(
    smallest: Amount | None,
    largest: Amount | None,
    min_effect: float,
    trace: bool,
    libraries: object,
    accept: object,
) -> Rules:
    names = as_texts("libraries", libraries), as_texts("accept", accept)
    return Rules(*parse_range(smallest, largest), min_effect, trace, *names)


def _rule_flags(rules: Rules) -> dict[str, object]:
    return {
        "--from": rules.smallest,
        "--to": rules.largest,
        "--min-effect": None if rules.min_effect == DEFAULT_MIN_EFFECT else rules.min_effect,
        "--no-trace": not rules.trace,
        "--library": rules.libraries,
        "--accept": rules.accept,
    }


def _command_line(
    name: str,
    workloads: Sequence[str],
    flags: Mapping[str, object],
    sources: Sources,
    experiment: Experiment,
) -> CommandLine:
    words = *flag_words({**flags, **source_flags(sources)}), *results_flags(experiment.store)
    return CommandLine(name, [*workloads, *words], experiment)
