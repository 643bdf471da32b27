"""Chooses what the page shows, and fills its templates. A page is bounded, whatever the store."""

from __future__ import annotations

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import jinja2
from markupsafe import Markup

from k2scale import __version__
from k2scale.findings.wording import describe_failure
from k2scale.records import Site
from k2scale.report import words
from k2scale.report.bugs import Bug, find_bugs
from k2scale.report.capacity import MEMORIES, Capacity, find_capacity
from k2scale.report.changes import Entry, find_changes, group_changes
from k2scale.report.curves import Comparison, Curve, find_comparisons, make_curve, spread
from k2scale.report.failures import FailureReport, find_failures
from k2scale.report.grid import GridRow, choose_columns, make_line
from k2scale.report.plots import (
    MEMORY,
    TIME,
    UNIT_COST,
    Plot,
    Series,
    plot_limits,
    plot_scaling,
    plot_style,
)
from k2scale.report.survey import Column, Row, Setting, Survey
from k2scale.text import escape_markdown

_MOST_SETTINGS = 8
_MOST_ROWS = 120
_MOST_CHANGES = 200
_MOST_FAILURES = 400
_MOST_FAILURES_PER_ROW = 30
_MOST_COMPARISONS = 6
_MOST_CURVES = 12
_MOST_SITES = 5
_MOST_PLOTTED_ROWS = 24
_BUILDS_PER_PLOT = 3
_MOST_BUGS = 100
_LEADING_ROWS = 25
_LEADING_PLOTS = 3


@dataclass
class Section:
    """All that is shown about one row."""

    row: Row
    anchor: str
    curves: list[Curve]
    """Newest build first."""
    failures: list[FailureReport]
    capacity: Capacity
    plots: list[Plot] = field(default_factory=list)

    @property
    def sites(self) -> list[tuple[Site, str]]:
        """The first few to fail, each with its verdict."""
        return [(site, _verdict(site)) for site in self.capacity.cell.limiting[:_MOST_SITES]]

    @property
    def harmless_sites(self) -> int:
        return len(self.capacity.cell.sites) - len(self.capacity.cell.limiting)

    @property
    def digest(self) -> str:
        curve = max(self.curves, key=lambda each: each.quality, default=None)
        cost = f"{curve.growth} on {curve.column.name}" if curve else ""
        failures = words.counted(len(self.failures), "failure") if self.failures else ""
        return " · ".join(filter(None, (cost, failures)))


@dataclass
class Panel:
    """All that is shown about one setting."""

    setting: Setting
    columns: list[Column]
    capacities: list[Capacity]
    lines: dict[Row, GridRow] = field(default_factory=dict)
    overview: Plot | None = None

    @property
    def leading(self) -> list[Capacity]:
        """Where there are many, those with default options, which are shaped like a real job."""
        usual = [each for each in self.capacities if not each.row.workload.changed]
        is_long = len(self.capacities) > _LEADING_ROWS
        return (usual if is_long and usual else self.capacities)[:_LEADING_ROWS]

    @property
    def further(self) -> list[Capacity]:
        leading = {each.row for each in self.leading}
        return [each for each in self.capacities if each.row not in leading]

    @property
    def newest(self) -> Column:
        """The build that most of the capacities are of."""
        return Counter(each.column for each in self.capacities).most_common(1)[0][0]


@dataclass
class Contents:
    survey: Survey
    all_changes: list[Entry]
    panels: list[Panel] = field(default_factory=list)
    sections: dict[Row, Section] = field(default_factory=dict)
    all_bugs: list[Bug] = field(default_factory=list)
    comparisons: list[tuple[Comparison, list[Plot]]] = field(default_factory=list)
    plotted: list[Section] = field(default_factory=list)
    """The most telling first."""

    @property
    def bugs(self) -> list[Bug]:
        return self.all_bugs[:_MOST_BUGS]

    @property
    def changes(self) -> list[list[Entry]]:
        return group_changes(self.all_changes[:_MOST_CHANGES])

    @property
    def leading_plots(self) -> list[Section]:
        return self.plotted[:_LEADING_PLOTS]

    def number_of(self, capacity: Capacity) -> int | None:
        """That of the bug which ends a workload."""
        ends = (
            number
            for number, bug in enumerate(self.bugs, 1)
            if any(case.overflow is capacity.overflow for case in bug.cases)
        )
        return next(ends, None)

    @property
    def plots(self) -> list[Plot]:
        groups = [each.plots for each in self.sections.values()]
        groups += [plots for _, plots in self.comparisons]
        return [*filter(None, (each.overview for each in self.panels)), *itertools.chain(*groups)]


def choose_contents(survey: Survey, scripts: Mapping[str, str], png: bool) -> Contents:
    contents = Contents(survey, find_changes(survey))
    changes: dict[Row | None, list[Entry]] = defaultdict(list)
    for change in contents.all_changes:
        changes[change.row].append(change)
    shown = _choose_rows(survey, changes)
    for setting in survey.settings:
        if rows := [row for row in setting.rows if row in shown]:
            columns = choose_columns(setting, rows, [each for row in rows for each in changes[row]])
            for row in rows:
                contents.sections[row] = _section(row, columns, contents)
            capacities = [contents.sections[row].capacity for row in rows]
            contents.panels.append(Panel(setting, columns, capacities))
    anchors = _anchor_failures(list(contents.sections.values()))
    for panel in contents.panels:
        rows = [each.row for each in panel.capacities]
        panel.lines = {row: make_line(row, panel.columns, changes[row], anchors) for row in rows}
    found = (each for panel in contents.panels for each in find_comparisons(panel.setting))
    comparisons = list(itertools.islice(found, _MOST_COMPARISONS))
    by_row = {row: section.capacity for row, section in contents.sections.items()}
    contents.all_bugs = find_bugs(survey, by_row, scripts)
    with plot_style():
        _draw(contents, comparisons, png)
    return contents


def _choose_rows(survey: Survey, changes: dict[Row | None, list[Entry]]) -> set[Row]:
    def interest(row: Row) -> tuple[bool, bool, int, int]:
        cells = row.cells.values()
        searched = any(cell.searches or cell.traces for cell in cells)
        return row in changes, searched, len(cells), sum(len(cell.probes) for cell in cells)

    # The settings take turns, so that a small one is not lost behind a large one.
    settings = survey.settings[:_MOST_SETTINGS]
    turns = itertools.zip_longest(*(sorted(each.rows, key=interest)[::-1] for each in settings))
    return set(itertools.islice(filter(None, itertools.chain.from_iterable(turns)), _MOST_ROWS))


def _section(row: Row, columns: list[Column], contents: Contents) -> Section:
    present = [column for column in columns if column in row.cells] or [*row.cells][-1:]
    curves = [curve for column in reversed(present) if (curve := make_curve(row, column))]
    failures = find_failures(row, present, contents.survey.failed_probes)
    anchor = _free_name(row.label, {each.anchor for each in contents.sections.values()})
    capacity = find_capacity(row, curves)
    return Section(
        row, anchor, spread(curves, _MOST_CURVES), failures[:_MOST_FAILURES_PER_ROW], capacity
    )


def _verdict(site: Site) -> str:
    if site.failed_at or not site.rehearsal:
        return str(site.verdict)
    return f"{site.verdict}: {words.clip(describe_failure(site), 120)}"


def _free_name(label: str, taken: set[str]) -> str:
    """A name for files and links."""
    stem = re.sub(r"[^a-z0-9]+", "-", label.lower())[:60].strip("-") or "workload"
    names = (stem if number == 1 else f"{stem}-{number}" for number in itertools.count(1))
    return next(name for name in names if name not in taken)


def _anchor_failures(sections: Sequence[Section]) -> dict[int, str]:
    share = _MOST_FAILURES_PER_ROW
    while sum(min(share, len(each.failures)) for each in sections) > _MOST_FAILURES:
        share -= 1
    anchors = {}
    for section in sections:
        del section.failures[share:]
        section.failures.sort(key=lambda each: each.outcome.is_wall)
        for number, failure in enumerate(section.failures, 1):
            failure.anchor = f"{section.anchor}.{number}"
            anchors.update({id(source): failure.anchor for source in failure.sources})
    return anchors


def _draw(contents: Contents, comparisons: Sequence[Comparison], png: bool) -> None:
    for place, panel in enumerate(contents.panels):
        name = f"limits_{place + 1}" if place else "limits"
        panel.overview = plot_limits(panel.capacities, name, png)
    plottable = [each for each in contents.sections.values() if each.curves]
    plottable.sort(
        key=lambda each: (
            -len(each.row.setting.rows),
            bool(each.row.workload.changed),
            -len(each.curves),
            -len(each.row.cells),
            -max(len(curve.points) for curve in each.curves),
        )
    )
    contents.plotted = plottable[:_MOST_PLOTTED_ROWS]
    for section in contents.plotted:
        best = max(curve.quality for curve in section.curves)
        ladders = [curve for curve in section.curves if curve.quality == best]
        series = [Series(each.column.label, each) for each in spread(ladders, _BUILDS_PER_PLOT)]
        section.plots = [
            plot
            for quantity in (TIME, MEMORY, UNIT_COST)
            if (plot := plot_scaling(series, quantity, section.row.title, section.anchor, png))
        ]
    stems: set[str] = set()
    for each in comparisons:
        series = [
            Series(each.usual_name, each.usual),
            Series(each.alternative_name, each.alternative),
        ]
        subject = f"{each.usual.row.title} on {each.usual.column.label}"
        stems.add(stem := _free_name(f"{each.usual.row.label} {each.option}", stems))
        plots = [
            plot
            for quantity in (TIME, MEMORY)
            if (plot := plot_scaling(series, quantity, subject, f"compare_{stem}", png))
        ]
        contents.comparisons.append((each, plots))


class _Markdown(str):
    """Text that is Markdown already."""


def render_html(contents: Contents, downloads: Sequence[str], plot_suffix: str) -> bytes:
    environment = _environment(autoescape=True)
    environment.finalize = lambda value: words.printable(value) if type(value) is str else value
    environment.filters["breakable"] = _breakable
    return _render(environment, "index.html.jinja", contents, downloads, plot_suffix)


def render_markdown(contents: Contents, plot_suffix: str) -> dict[str, bytes]:
    environment = _environment(autoescape=False)
    environment.finalize = _escape_markdown
    environment.filters["fenced"] = _fenced
    names = "report.md", "details.md"
    return {
        name: _render(environment, f"{name}.jinja", contents, (), plot_suffix) for name in names
    }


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
        rounded=words.rounded,
        clip=words.clip,
        counted=words.counted,
        duration=words.duration,
        exact="{:,}".format,
        needed=words.needed,
        figure=words.figure,
        noun=words.noun,
        function=words.function,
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
    kinds = survey.probes, survey.traces, survey.searches, survey.bisections
    times = [each[-1].time for each in kinds if each]
    builds = {column.build.key for setting in survey.settings for column in setting.columns}
    counts = (
        (len(survey.probes), "probe", "probes"),
        (len(survey.traces), "trace", "traces"),
        (len(survey.searches), "search", "searches"),
        (len(survey.bisections), "bisection", "bisections"),
        (len(builds), "build", "builds"),
    )
    page = environment.get_template(template).render(
        contents=contents,
        memories=MEMORIES,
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


def _breakable(name: str) -> Markup:
    """Lets a long function wrap in a narrow column."""
    return Markup("<wbr>").join(re.split(r"(?<=::)|(?=[<(])", words.printable(name)))


def _escape_markdown(value: object) -> str:
    return value if isinstance(value, _Markdown) else escape_markdown(words.printable(str(value)))


def _fenced(code: str, language: str = "sh") -> _Markdown:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", code))])
    return _Markdown(f"{fence}{language}\n{words.printable(code)}\n{fence}")
