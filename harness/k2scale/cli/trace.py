"""`trace`."""

import itertools
from pathlib import Path
from typing import Annotated

import typer

from k2scale import api
from k2scale.cli import show
from k2scale.cli.flags import BuildFlags, Json, Libraries, ProbeFlags
from k2scale.cli.output import ConsoleProgress, out, print_json
from k2scale.findings.answer import Answer
from k2scale.findings.missing import describe_left_out, gaps
from k2scale.findings.sites import limiting
from k2scale.findings.wording import describe_card_limit, describe_doubt, describe_failure
from k2scale.records import Outcome, Site, Trace
from k2scale.records.codec import to_json

_SHOWN_SITES = 5


def trace(
    builds: BuildFlags,
    flags: ProbeFlags,
    workloads: Annotated[
        list[str] | None,
        typer.Argument(metavar="[WORKLOAD]...", help="Names or paths. Default: all built-in ones."),
    ] = None,
    libraries: Libraries = None,
    show_all: Annotated[
        bool, typer.Option("--all", help="List every site, the harmless ones too.")
    ] = False,
    reproducer: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write a standalone script for the first overflow."),
    ] = None,
    formula: Annotated[
        bool, typer.Option(help="Find the formula of the peak memory too, in about 15 seconds.")
    ] = True,
    as_json: Json = False,
) -> None:
    """Predict each overflow from small runs, and rehearse it to show how it will fail."""
    progress, results = ConsoleProgress(), []
    traces = api.sweep_traces(
        workloads or (),
        builds.sources(),
        libraries=libraries or (),
        reproducer=reproducer,
        formula=formula,
        **flags.settings(progress),
    )
    for result in progress.each(traces):
        print_json(to_json(result)) if as_json else _show(result, show_all)
        results.append(result)
    # An old build may lack some of the built-in workloads, which nobody asked for by name.
    judged = [result for result in results if workloads or result.outcome is Outcome.OK]
    if not judged or any(map(gaps, judged)):
        raise typer.Exit(Answer.UNKNOWN.exit_status)


def _show(result: Trace, show_all: bool) -> None:
    show.heading(result.conditions)
    failing, unit = limiting(result.sites), result.conditions.workload.unit
    harmless = [site for site in result.sites if not site.fails_from]
    shown = [*failing, *harmless] if show_all else failing[:_SHOWN_SITES]
    if shown:
        columns = (unit, "verdict", "failure", "law", "bits", "function")
        show.print_located(columns, map(_row, shown), shown, right=(unit, "bits"))
    if failing:
        _show_first(failing[0])
    unlisted = [] if show_all else failing[_SHOWN_SITES:]
    sentences = [result.summary, describe_left_out(result)]
    if gaps(result):
        sentences.insert(0, "Whether more overflows is unknown." if failing else "unknown:")
    elif result.sites and not failing:
        sentences.append("No site does harm.")
    if guard := next((site.guard for site in harmless if site.guard and site.guard.held), None):
        sentences.append(f"From {guard.size:,} on, {guard.function} refuses the input.")
    if unlisted:
        sentences.append(f"Further sites: {len(unlisted):,}, from {unlisted[0].fails_from:,} on.")
    if harmless:
        sentences.append(f"Harmless sites: {len(harmless):,}.")
    if (unlisted or harmless) and not show_all:
        sentences.append("--all lists them.")
    out.print(" ".join(filter(None, sentences)))
    if result.memory_summary:
        out.print(result.memory_summary)
    if result.peak_formula:
        show.memory_formula(result.peak_formula, result.holders)
    out.print()


def _row(site: Site) -> tuple[str, ...]:
    size = site.fails_from or site.bound or site.size
    is_exact = site.exact or site.failed_at
    figure = f"{size:,}" if is_exact else f"about {float(f'{size:.3g}'):,.0f}"
    if site.until:
        figure = f"only {figure}" if site.until == size else f"{figure} to {site.until:,}"
    function = _located(site.function, site.location)
    return figure, str(site.verdict), describe_failure(site), site.law, str(site.bits), function


def _show_first(site: Site) -> None:
    """What a maintainer needs to fix it."""
    if site.card_limit:
        out.print(f"The first is a limit of the card. {describe_card_limit(site)}")
        return
    out.print(
        f"The first is computed in {_located(site.function, site.location)}, in {site.library}."
    )
    if rehearsal := site.failed_rehearsal:
        for depth, frame in enumerate(itertools.zip_longest(rehearsal.stack, rehearsal.locations)):
            out.print(f"  {'called by' if depth else 'used in':<9} {_located(*frame)}")
        evidence = rehearsal.evidence.line or rehearsal.evidence.summary
        out.print(
            f"Rehearsed at size {rehearsal.size:,}, it ended with {rehearsal.outcome}: {evidence}"
        )
    if doubt := describe_doubt(site):
        out.print(f"{doubt} A probe at that size may settle it.")


def _located(function: str, location: str | None) -> str:
    return f"{function} ({location})" if location else function
