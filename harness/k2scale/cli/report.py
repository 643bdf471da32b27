"""`report`: a page, plots and exports from the store."""

import gc
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from k2scale.cli.flags import DEFAULT_RESULTS, Json
from k2scale.cli.output import out, print_json


class PlotFormat(str, Enum):
    SVG = "svg"
    PNG = "png"


def register(app: typer.Typer) -> None:
    app.command("report")(report)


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
    from k2scale.store.columns import existing_store

    # The process ends with the report, so collecting a large store's objects only costs seconds.
    gc.disable()
    page = write_report(existing_store(results), folder, png=plots is PlotFormat.PNG)
    gc.freeze()
    if as_json:
        print_json({"report": str(page.absolute())})
    else:
        out.print(f"Wrote {page}")
