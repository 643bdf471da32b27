"""From a store to the files of a report."""

from __future__ import annotations

from pathlib import Path

from k2scale.report.alongside import alongside
from k2scale.report.contents import choose_contents
from k2scale.report.exports import export_json, export_tables
from k2scale.report.folder import prepare_folder, replace_report
from k2scale.report.pages import render_html, render_markdown
from k2scale.report.survey import survey_records
from k2scale.store import Store


def write_report(store: Store, out: Path, *, png: bool = False) -> Path:
    """Write `out/index.html` with its exports and plots, SVG unless `png`, and return its path."""
    survey = survey_records(store.records())
    prepare_folder(out)
    with alongside(lambda: export_tables(survey)) as tables:
        contents = choose_contents(survey, png)
        exports = {**export_json(contents), **tables()}
    suffix = "png" if png else "svg"
    files = {
        **{f"plots/{plot.name}.{suffix}": plot.png or plot.svg for plot in contents.plots},
        **exports,
        "report.md": render_markdown(contents, list(exports), suffix),
        "index.html": render_html(contents, ["report.md", *exports], suffix),
    }
    replace_report(out, files)
    return out / "index.html"
