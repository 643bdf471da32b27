"""`trace`."""

from typing import Annotated

import typer

from k2scale import api
from k2scale.cli import show
from k2scale.cli.flags import BuildFlags, Json, Libraries, ProbeFlags, expand_groups
from k2scale.cli.output import ConsoleProgress, out, print_json, print_table
from k2scale.records import Site, Trace
from k2scale.store.codec import to_json

_SHOWN_SITES = 12


def register(app: typer.Typer) -> None:
    app.command()(expand_groups(trace))


def trace(
    builds: BuildFlags,
    flags: ProbeFlags,
    workloads: Annotated[
        list[str] | None,
        typer.Argument(metavar="[WORKLOAD]...", help="Names or paths. Default: all built-in ones."),
    ] = None,
    libraries: Libraries = None,
    show_all: Annotated[
        bool, typer.Option("--all", help=f"List every site, not the first {_SHOWN_SITES}.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Predict every overflow from small runs, and name its function."""
    progress = ConsoleProgress()
    traces = api.sweep_traces(
        workloads or (), builds.sources(), libraries=libraries or (), **flags.settings(progress)
    )
    for each in progress.each(traces):
        print_json(to_json(each)) if as_json else _show(each, show_all)


def _show(result: Trace, show_all: bool) -> None:
    show.heading(result.conditions)
    out.print(result.summary)
    shown = result.sites if show_all else result.sites[:_SHOWN_SITES]
    if shown:
        unit = result.conditions.workload.unit
        columns = (unit, "bits", "law", "function", "library", "status")
        print_table(columns, map(_row, shown), right=(unit, "bits"))
    if rest := result.sites[len(shown) :]:
        out.print(f"{len(rest):,} more, from {rest[0].size:,} on. --all lists them.")


def _row(site: Site) -> tuple[str, ...]:
    size = f"{site.size:,}" if site.exact else f"about {float(f'{site.size:.3g}'):,.0f}"
    function = f"{site.function} ({site.location})" if site.location else site.function
    # Probes may have shown that the value has the other signedness.
    moved = f" at {site.limit_size:,}" if site.limit_size not in (None, site.size) else ""
    library = site.library.partition(".")[0]
    return size, str(site.bits), site.law, function, library, f"{site.status}{moved}"
