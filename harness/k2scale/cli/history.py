"""`compare`, `bisect` and `watch`."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import typer

import k2scale
from k2scale.cli.flags import (
    EnvironmentFlags,
    Json,
    Libraries,
    ProbeFlags,
    RangeFlags,
    WorkloadArgument,
)
from k2scale.cli.output import ConsoleProgress, out, print_json, print_table
from k2scale.findings.answer import Answer
from k2scale.findings.change import BuildComparison, Changes, Round
from k2scale.history import DEFAULT_MIN_EFFECT, Metric
from k2scale.history.summary import GateSummary, summarize_comparison, summarize_round
from k2scale.records import Bisection, BisectionStep, Revision
from k2scale.records.codec import to_json

_Workloads = Annotated[
    list[str] | None,
    typer.Argument(metavar="[WORKLOAD]...", help="Default: compose, index, decoding and training."),
]
_MinEffect = Annotated[
    float,
    typer.Option(
        metavar="FRACTION",
        help="The least rise in a cost to count. For instructions it is at most 0.02.",
    ),
]
_NoTrace = Annotated[bool, typer.Option("--no-trace", help="Leave out predicted limits.")]
_Accept = Annotated[
    list[str] | None,
    typer.Option(metavar="FUNCTION", help="List its sites, but count none of them. Repeatable."),
]
_Paths = Annotated[
    list[str] | None,
    typer.Option(
        "--path",
        metavar="PATH",
        help="Skip the commits of --repo that touch no such path. Repeatable.",
        rich_help_panel="Build",
    ),
]


@dataclass(frozen=True)
class HistoryFlags(EnvironmentFlags):
    package: Annotated[
        str, typer.Option(metavar="NAME", help="Whose releases are meant.", rich_help_panel="Build")
    ] = "k2"


def compare(
    base: Annotated[
        str,
        typer.Option(
            metavar="A", help="A release, a wheel, an interpreter, or a revision of --repo."
        ),
    ],
    head: Annotated[str, typer.Option(metavar="B", help="The build to judge, named likewise.")],
    sizes: RangeFlags,
    builds: HistoryFlags,
    flags: ProbeFlags,
    workloads: _Workloads = None,
    min_effect: _MinEffect = DEFAULT_MIN_EFFECT,
    no_trace: _NoTrace = False,
    libraries: Libraries = None,
    accept: _Accept = None,
    summary: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the result as Markdown.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Compare two builds' limits, memory and time, and exit with 1 if the head is worse.

    It exits with 3 if that is unknown, as when a build could not be tested or traced.
    """
    from k2scale.history.commands import UndecidedError

    def show(found: BuildComparison) -> None:
        print_json(_comparison_json(found)) if as_json else _show(summarize_comparison(found))

    try:
        with ConsoleProgress() as progress:
            found = k2scale.compare(
                base,
                head,
                workloads or (),
                builds.sources(),
                smallest=sizes.smallest,
                largest=sizes.largest,
                min_effect=min_effect,
                trace=not no_trace,
                summary=summary,
                libraries=libraries or (),
                accept=accept or (),
                **flags.settings(progress),
            )
    except UndecidedError as error:
        assert isinstance(error.found, BuildComparison)
        show(error.found)
        raise
    show(found)
    raise typer.Exit(found.verdict.exit_status)


def bisect(
    workload: WorkloadArgument,
    good: Annotated[
        str, typer.Option(metavar="A", help="A version or commit that passes. Newer finds a fix.")
    ],
    bad: Annotated[str, typer.Option(metavar="B", help="A version or commit that fails.")],
    sizes: RangeFlags,
    builds: HistoryFlags,
    flags: ProbeFlags,
    size: Annotated[
        str | None, typer.Option(metavar="N", help="The size to test. Default: one is found.")
    ] = None,
    metric: Annotated[
        Metric, typer.Option(help="What got worse. overflow is the predicted limit.")
    ] = Metric.LIMIT,
    min_effect: _MinEffect = DEFAULT_MIN_EFFECT,
    libraries: Libraries = None,
    paths: _Paths = None,
    as_json: Json = False,
) -> None:
    """Find the release or commit that changed a limit, the time, the memory or the instructions.

    It exits with 0 if it finds one, with 1 if there is no difference, and with 3 if it can't tell.
    """
    with ConsoleProgress() as progress:
        result = k2scale.bisect(
            workload,
            good,
            bad,
            builds.sources(paths=tuple(paths or ())),
            metric=metric,
            size=size,
            min_effect=min_effect,
            libraries=libraries or (),
            smallest=sizes.smallest,
            largest=sizes.largest,
            **flags.settings(progress),
        )
    print_json(to_json(result)) if as_json else _show_bisection(result)
    raise typer.Exit(Answer(str(result.verdict)).exit_status)


def watch(
    sizes: RangeFlags,
    builds: HistoryFlags,
    flags: ProbeFlags,
    workloads: _Workloads = None,
    every: Annotated[
        str | None,
        typer.Option(metavar="6h", help="Look again after this long, until a round is no pass."),
    ] = None,
    keep_going: Annotated[
        bool, typer.Option("--keep-going", help="With --every, go on after such a round too.")
    ] = False,
    min_effect: _MinEffect = DEFAULT_MIN_EFFECT,
    no_trace: _NoTrace = False,
    libraries: Libraries = None,
    accept: _Accept = None,
    paths: _Paths = None,
    summary: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="For the Markdown. Default: local/watch/summary.md."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Compare each build that is new since the last run, and exit with 1 on a regression.

    It exits with 3 for as long as the newest build could not be tested or traced.
    """
    progress = ConsoleProgress()

    def show(found: Round) -> None:
        with progress:  # leaving it clears the spinner
            shown = summarize_round(found)
        if as_json:
            print_json(_round_json(found))
        else:
            _show(replace(shown, headline=f"{shown.headline} Summary: {found.summary_file}"))

    with progress:
        found = k2scale.watch(
            workloads or (),
            builds.sources(paths=tuple(paths or ())),
            smallest=sizes.smallest,
            largest=sizes.largest,
            every=every,
            keep_going=keep_going,
            min_effect=min_effect,
            trace=not no_trace,
            summary=summary,
            on_round=show,
            libraries=libraries or (),
            accept=accept or (),
            **flags.settings(progress),
        )
    raise typer.Exit(found.verdict.exit_status)


def _show(summary: GateSummary) -> None:
    for table in summary.tables:
        out.print(table.title, style="bold")
        print_table(table.columns, table.rows)
        out.print()
    for note in summary.changes.notes:
        out.print(note)
    if summary.changes.verdict is Answer.FAIL:  # Otherwise they are the error's message.
        for sentence in summary.changes.unknown:
            out.print(sentence)
    out.print(summary.headline)


def _show_bisection(result: Bisection) -> None:
    out.print(result.summary)
    for advice in (sentence for sentence in result.unknown if sentence not in result.summary):
        out.print(advice)
    for number, step in enumerate(result.steps):
        if number:
            out.print(f"\nAlso: {step.summary}")
        out.print()
        _show_step(step, is_fix=result.change == "fix")
    if not (result.good and result.bad):
        return
    out.print(f"\n{result.builds} builds and {result.probes} new probes.")
    if result.next_command:
        ends = (result.bad, result.good) if result.change == "fix" else (result.good, result.bad)
        span = "..".join((revision.commit or "")[:12] for revision in ends)
        out.print(f"The commits between them are {span}. To go on, with a command that builds one:")
        out.print(f"  {result.next_command}")


def _show_step(step: BisectionStep, is_fix: bool) -> None:
    def row(role: str, revision: Revision) -> list[str]:
        commit, date = (revision.commit or "")[:12], (revision.date or "")[:10]
        return [role, revision.version, commit, date, revision.note.partition("\n")[0]]

    ends = [("good", step.good), ("bad", step.bad)]
    older, newer = ends[::-1] if is_fix else ends
    rows = [row(*older), *(row("skipped", build) for build in step.skipped), row(*newer)]
    print_table(["", "version", "commit", "date", ""], rows)


def _answer_json(found: Changes) -> dict[str, Any]:
    names = "verdict", "unknown", "untraced", "unexecuted", "notes"
    return {name: getattr(found, name) for name in names}


def _comparison_json(found: BuildComparison) -> dict[str, Any]:
    searches = [{"base": to_json(base), "head": to_json(head)} for base, head in found.searches]
    changes = {
        name: [{**asdict(c), "base": c.base, "head": c.head} for c in getattr(found, name)]
        for name in ("regressions", "improvements", "accepted")
    }
    builds = {"base": asdict(found.base), "head": asdict(found.head)}
    return {**_answer_json(found), **changes, **builds, "searches": searches}


def _round_json(found: Round) -> dict[str, Any]:
    return {
        **_answer_json(found),
        "measured": [
            {
                "version": measurement.revision.version,
                "commit": measurement.revision.commit,
                "baseline": measurement.is_baseline,
                **to_json(measurement.limit),
            }
            for measurement in found.measured
        ],
        "regressions": list(map(asdict, found.regressions)),
        "accepted": list(map(asdict, found.accepted)),
        "skipped": list(map(asdict, found.skipped)),
        "summary_file": str(found.summary_file),
    }
