"""`report`, and `overview`, which `make run` calls."""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from k2scale import api
from k2scale.cli import show
from k2scale.cli.flags import DEFAULT_RESULTS, BuildFlags, Json, Results
from k2scale.cli.output import ConsoleProgress, out, print_json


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
    with ConsoleProgress() as progress:
        found = [
            api.run_overview(build=build, memory=memory, results=results, progress=progress)
            for build in api.get_builds(builds.sources(), progress)
        ]
        progress.doing("Writing the report")
        page = api.write_report(folder, results=results)
    for result in found:
        for scaling in result.scalings:
            show.scaling(scaling)
        show.limits(result.limits)
    out.print(f"Report: {page}")


class PlotFormat(str, Enum):
    SVG = "svg"
    PNG = "png"


def report(
    folder: Annotated[
        Path, typer.Option("--out", metavar="DIR", help="Where index.html and its exports go.")
    ],
    results: Annotated[
        Path | None,
        typer.Option(
            "--results", metavar="DIR", help="The store, with its subfolders. Default: results."
        ),
    ] = None,
    atlas: Annotated[
        bool,
        typer.Option("--atlas", help="Report k2's known limits, and --results only if given."),
    ] = False,
    plots: Annotated[
        PlotFormat, typer.Option("--plots", help="The format of the files under DIR/plots.")
    ] = PlotFormat.SVG,
    as_json: Json = False,
) -> None:
    """Write a page that works offline, with plots and Markdown, CSV and JSON exports."""
    page = api.write_report(folder, results=results, png=plots is PlotFormat.PNG, atlas=atlas)
    if as_json:
        print_json({"report": str(page.absolute())})
    else:
        out.print(f"Wrote {page}")
