"""`report`, and `overview`, which `make run` calls."""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from k2scale.cli import show
from k2scale.cli.flags import DEFAULT_RESULTS, BuildFlags, Json, ProbeFlags, Results, expand_groups
from k2scale.cli.output import ConsoleProgress, out, print_json
from k2scale.limits.overview import WORKLOADS, measure_overview, overview_budget


def register(app: typer.Typer) -> None:
    app.command()(expand_groups(overview))
    app.command()(report)


def overview(
    builds: BuildFlags,
    folder: Annotated[Path, typer.Option("--out", metavar="DIR", help="The report.")] = Path(
        "report"
    ),
    memory: Annotated[
        str | None, typer.Option(metavar="6GiB", help="Budget. Default: 1GiB, or what fits.")
    ] = None,
    results: Results = DEFAULT_RESULTS,
) -> None:
    """Scale compose and index, find where they fail, and write a report."""
    from k2scale.builds.select import select_builds
    from k2scale.report import write_report

    with ConsoleProgress() as progress:
        flags = ProbeFlags(memory=memory or str(overview_budget()), results=results)
        template = flags.experiment(WORKLOADS[0], progress)
        found = [
            measure_overview(each, template) for each in select_builds(builds.sources(), progress)
        ]
        progress.doing("Writing the report")
        assert template.store
        page = write_report(template.store, folder)
    for each in found:
        for scaling in each.scalings:
            show.scaling(scaling)
        show.limits(each.limits)
    out.print(f"Report: {page}")


class PlotFormat(str, Enum):
    SVG = "svg"
    PNG = "png"


def report(
    folder: Annotated[
        Path, typer.Option("--out", metavar="DIR", help="Where index.html and its exports go.")
    ],
    results: Annotated[
        Path, typer.Option("--results", metavar="DIR", help="The store, read with its subfolders.")
    ] = DEFAULT_RESULTS,
    plots: Annotated[
        PlotFormat, typer.Option("--plots", help="The format of the files under DIR/plots.")
    ] = PlotFormat.SVG,
    as_json: Json = False,
) -> None:
    """Write a page that works offline, with plots and Markdown, CSV and JSON exports."""
    from k2scale.report import write_report
    from k2scale.store import existing_store

    page = write_report(existing_store(results), folder, png=plots is PlotFormat.PNG)
    if as_json:
        print_json({"report": str(page.absolute())})
    else:
        out.print(f"Wrote {page}")
