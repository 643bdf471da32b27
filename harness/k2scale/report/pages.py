"""Fills the HTML and Markdown templates. Whatever they print is escaped."""

from __future__ import annotations

import html
import re
from collections.abc import Sequence

import jinja2
from markupsafe import Markup

from k2scale import __version__
from k2scale.report import words
from k2scale.report.contents import Contents
from k2scale.report.findings import growth, unit_cost

_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]|~$#!@]|:(?=//)|(?<=www)\.")


class _Markdown(str):
    """Text that is Markdown already."""


def render_html(contents: Contents, downloads: Sequence[str], plot_suffix: str) -> bytes:
    environment = _environment(autoescape=True)
    environment.finalize = lambda value: words.printable(value) if type(value) is str else value
    environment.filters["breakable"] = _breakable
    return _render(environment, "index.html.jinja", contents, downloads, plot_suffix)


def render_markdown(contents: Contents, downloads: Sequence[str], plot_suffix: str) -> bytes:
    environment = _environment(autoescape=False)
    environment.finalize = _escape_markdown
    environment.filters["fenced"] = _fenced
    return _render(environment, "report.md.jinja", contents, downloads, plot_suffix)


def _environment(autoescape: bool) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("k2scale.report"),
        autoescape=autoescape,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        amount=words.amount,
        clip=words.clip,
        counted=words.counted,
        duration=words.duration,
        exact="{:,}".format,
        growth=growth,
        unit_cost=unit_cost,
    )
    return environment


def _render(
    environment: jinja2.Environment,
    template: str,
    contents: Contents,
    downloads: Sequence[str],
    plot_suffix: str,
) -> bytes:
    survey = contents.survey
    packages = {each.package for each in survey.settings} | {b.package for b in survey.bisections}
    library = words.clip(packages.pop(), 40) if len(packages) == 1 else ""
    times = [each[-1].time for each in (survey.probes, survey.searches, survey.bisections) if each]
    builds = {column.build.key for setting in survey.settings for column in setting.columns}
    counts = (
        (len(survey.probes), "probe", "probes"),
        (len(survey.searches), "search", "searches"),
        (len(survey.bisections), "bisection", "bisections"),
        (len(builds), "build", "builds"),
    )
    page = environment.get_template(template).render(
        contents=contents,
        title=f"Size limits of {library}" if library else "Size limits",
        totals=", ".join(words.counted(*count) for count in counts if count[0]),
        last_day=max(times, default="")[:10],
        rows_left_out=len(survey.rows) - len(contents.sections),
        unchanged=[each for each in survey.bisections if each.change is None][-10:],
        downloads=downloads,
        plot_suffix=plot_suffix,
        version=__version__,
    )
    return page.encode(errors="replace")


def _breakable(version: str) -> Markup:
    """Lets `0.3.3.dev20210421` wrap in a narrow column."""
    return Markup("<wbr>").join(re.split(r"(?=\.dev|\+)", words.printable(version)))


def _escape_markdown(value: object) -> str:
    if isinstance(value, _Markdown):
        return value
    line = words.printable(str(value)).replace("\n", " ")
    return html.escape(_MARKDOWN_SYNTAX.sub(r"\\\g<0>", line), quote=False)


def _fenced(code: str) -> _Markdown:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", code))])
    return _Markdown(f"{fence}sh\n{words.printable(code)}\n{fence}")
