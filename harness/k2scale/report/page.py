"""Chooses what the page shows, and fills its templates. A page is bounded, whatever the store."""

from __future__ import annotations

import inspect
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter

import jinja2
from markupsafe import Markup

from k2scale import __version__
from k2scale.findings.avoidable import Avoidable, find_avoidable
from k2scale.findings.bug_facts import JOBS, Job
from k2scale.findings.bugs import Bug, find_bugs
from k2scale.findings.curves import Curve, make_curve
from k2scale.findings.failure import Failure
from k2scale.findings.footprints import FootprintHistory, find_footprints
from k2scale.findings.links import SourceLine
from k2scale.findings.results import NamedBuild, Platform, Results, WorkloadHistory
from k2scale.findings.transitions import Transition, find_transitions, group_transitions
from k2scale.findings.wording import clip, describe_failure
from k2scale.records import Site
from k2scale.report import bugs, memory, words
from k2scale.report.capacity import MEMORIES, Capacity
from k2scale.report.changes import ChangeText, describe_transition, tag
from k2scale.report.comparisons import Comparison, compare_devices, find_comparisons
from k2scale.report.failures import EvidenceBlock, gather_evidence
from k2scale.report.grid import Band, choose_columns, make_bands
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
from k2scale.text import escape_markdown
from k2scale.units import counted

_MOST_PLATFORMS = 8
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
    """All that is shown about one workload."""

    history: WorkloadHistory
    anchor: str
    curves: list[Curve]
    """Newest build first."""
    failures: list[EvidenceBlock]
    capacity: Capacity
    bands: list[Band] = field(default_factory=list)
    plots: list[Plot] = field(default_factory=list)

    @property
    def sites(self) -> list[tuple[Site, str]]:
        """The first few to fail, each with its verdict."""
        return [(site, _verdict(site)) for site in self.capacity.standing.limiting[:_MOST_SITES]]

    @property
    def harmless_sites(self) -> int:
        return len(self.capacity.standing.sites) - len(self.capacity.standing.limiting)

    @property
    def headline(self) -> str:
        curve = max(self.curves, key=attrgetter("quality"), default=None)
        cost = f"{words.growth(curve)} on {curve.build.name}" if curve else ""
        failures = counted(len(self.failures), "failure") if self.failures else ""
        return " · ".join(filter(None, (cost, failures)))


@dataclass
class Panel:
    """All that is shown about one platform."""

    platform: Platform
    columns: list[NamedBuild]
    sections: list[Section]
    overview: Plot | None = None

    @property
    def capacities(self) -> list[Capacity]:
        return [section.capacity for section in self.sections]

    @property
    def leading(self) -> list[Capacity]:
        """Where there are many, those with default options, which are shaped like a real job."""
        usual = [capacity for capacity in self.capacities if not capacity.history.workload.changed]
        is_long = len(self.sections) > _LEADING_ROWS
        return (usual if is_long and usual else self.capacities)[:_LEADING_ROWS]

    @property
    def further(self) -> list[Capacity]:
        leading = self.leading
        return [capacity for capacity in self.capacities if capacity not in leading]

    @property
    def newest(self) -> NamedBuild:
        """The build that most of the capacities are of."""
        return Counter(capacity.build for capacity in self.capacities).most_common(1)[0][0]


@dataclass
class Contents:
    results: Results
    scripts: Mapping[str, str]
    all_bugs: list[Bug]
    transitions: list[Transition]
    panels: list[Panel] = field(default_factory=list)
    sections: dict[WorkloadHistory, Section] = field(default_factory=dict)
    comparisons: list[tuple[Comparison, list[Plot]]] = field(default_factory=list)
    plotted: list[Section] = field(default_factory=list)
    """Those with the most data first."""

    @property
    def bugs(self) -> list[Bug]:
        return self.all_bugs[:_MOST_BUGS]

    @property
    def jobs(self) -> list[Job]:
        """Those by which the bugs are ranked."""
        nearest = {bug.distance.job.name for bug in self.all_bugs if bug.distance}
        return [job for name, job in JOBS.items() if name in nearest]

    @property
    def tally(self) -> str:
        """The findings, each with a cause of its own, and their parts."""
        places = Counter(bugs.devices(bug) for bug in self.all_bugs)
        parts = ", ".join(f"{count} on the {place}" for place, count in places.most_common())
        mended = sum(not bug.is_current for bug in self.all_bugs)
        later = f" Later builds have mended {mended} of the bugs." if mended else ""
        found = f"{counted(len(self.all_bugs), 'bug')} ({parts})"
        if self.avoidable:
            total = len(self.all_bugs) + len(self.avoidable)
            avoidable = counted(len(self.avoidable), "avoidable allocation")
            found = f"{total} findings: {found}, and {avoidable}"
        return f"{found}.{later}"

    @property
    def changes(self) -> list[list[Transition]]:
        return group_transitions(self.transitions[:_MOST_CHANGES])

    @cached_property
    def all_footprints(self) -> list[FootprintHistory]:
        return find_footprints(self.results)

    @property
    def footprints(self) -> list[FootprintHistory]:
        return self.all_footprints[:_MOST_ROWS]

    @cached_property
    def avoidable(self) -> list[Avoidable]:
        return find_avoidable(self.all_footprints)

    @cached_property
    def unexplained(self) -> list[tuple[WorkloadHistory, Failure]]:
        """The first failures that probes met, and that belong to no bug."""
        faults = ((h, h.standings[h.newest].fault) for h in self.results.histories)
        return [(h, f) for h, f in faults if f and f.measured and f not in self._listed]

    @property
    def open_questions(self) -> dict[str, list[WorkloadHistory]]:
        """The workloads that may have a bug that is not listed, by the reasons."""
        questions: dict[str, list[WorkloadHistory]] = defaultdict(list)
        for history in self.sections:
            standing = history.standings[history.newest]
            reasons, first = standing.trace_doubts, standing.first_overflow
            if first and first not in self._listed and (history, first) not in self.unexplained:
                size = f"{words.figure(first)} {history.unit}{words.caveat(first)}"
                reasons = [f"It may fail from {size}.", *reasons]
            if reasons:
                questions[clip(" ".join(reasons), 400)].append(history)
        return questions

    @cached_property
    def _listed(self) -> set[Failure]:
        return {case.failure for bug in self.all_bugs for case in bug.occurrences}

    @property
    def leading_plots(self) -> list[Section]:
        return self.plotted[:_LEADING_PLOTS]

    @property
    def plots(self) -> list[Plot]:
        groups = [section.plots for section in self.sections.values()]
        groups += [plots for _, plots in self.comparisons]
        return [*filter(None, (panel.overview for panel in self.panels)), *itertools.chain(*groups)]

    def number_of(self, capacity: Capacity) -> int | None:
        """That of the bug which ends a workload."""
        ends = (
            number
            for number, bug in enumerate(self.bugs, 1)
            if any(case.failure is capacity.overflow for case in bug.occurrences)
        )
        return next(ends, None)

    def describe(self, transition: Transition) -> ChangeText:
        return describe_transition(transition, self.results)


def choose_contents(results: Results, scripts: Mapping[str, str], png: bool) -> Contents:
    contents = Contents(results, scripts, find_bugs(results), find_transitions(results))
    changes: dict[WorkloadHistory, list[Transition]] = defaultdict(list)
    for transition in contents.transitions:
        if transition.seen:
            changes[transition.seen.history].append(transition)
    shown = _choose_histories(results, set(changes))
    for platform in results.platforms:
        if own := [history for history in platform.histories if history in shown]:
            columns = choose_columns(platform, own, [step for h in own for step in changes[h]])
            for history in own:
                contents.sections[history] = _section(history, columns, contents)
            contents.panels.append(Panel(platform, columns, [contents.sections[h] for h in own]))
    anchors = _anchor_failures(list(contents.sections.values()))
    for panel in contents.panels:
        for section in panel.sections:
            history = section.history
            section.bands = make_bands(history, panel.columns, changes[history], anchors)
    pairs = (pair for panel in contents.panels for pair in find_comparisons(panel.platform))
    with plot_style():
        _draw(contents, png)
        devices = itertools.islice(compare_devices(results), _MOST_COMPARISONS)
        _draw_comparisons(contents, devices, png)
        _draw_comparisons(contents, itertools.islice(pairs, _MOST_COMPARISONS), png)
    return contents


def _choose_histories(results: Results, changed: set[WorkloadHistory]) -> set[WorkloadHistory]:
    def interest(history: WorkloadHistory) -> tuple[bool, bool, int, int]:
        standings = history.standings.values()
        searched = any(s.searches or s.traces or s.fault for s in standings)
        return history in changed, searched, len(standings), sum(len(s.probes) for s in standings)

    # The platforms take turns, so that a small one is not lost behind a large one.
    platforms = results.platforms[:_MOST_PLATFORMS]
    turns = itertools.zip_longest(*(sorted(p.histories, key=interest)[::-1] for p in platforms))
    return set(itertools.islice(filter(None, itertools.chain.from_iterable(turns)), _MOST_ROWS))


def _section(history: WorkloadHistory, columns: list[NamedBuild], contents: Contents) -> Section:
    builds = [build for build in columns if build in history.standings] or [*history.standings][-1:]
    curves = [curve for build in reversed(builds) if (curve := make_curve(history, build))]
    return Section(
        history,
        _free_name(history.label, {section.anchor for section in contents.sections.values()}),
        words.spread(curves, _MOST_CURVES),
        gather_evidence(history, builds, contents.results.failed_probes),
        Capacity(history),
    )


def _verdict(site: Site) -> str:
    if site.failed_at or not site.rehearsal:
        return str(site.verdict)
    return f"{site.verdict}: {clip(describe_failure(site), 120)}"


def _free_name(label: str, taken: set[str]) -> str:
    """A name for files and links."""
    stem = re.sub(r"[^a-z0-9]+", "-", label.lower())[:60].strip("-") or "workload"
    names = (stem if number == 1 else f"{stem}-{number}" for number in itertools.count(1))
    return next(name for name in names if name not in taken)


def _anchor_failures(sections: Sequence[Section]) -> dict[int, str]:
    share = _MOST_FAILURES_PER_ROW
    while sum(min(share, len(section.failures)) for section in sections) > _MOST_FAILURES:
        share -= 1
    anchors = {}
    for section in sections:
        del section.failures[share:]
        section.failures.sort(key=lambda block: block.outcome.is_wall)
        for number, block in enumerate(section.failures, 1):
            block.anchor = f"{section.anchor}.{number}"
            anchors.update({id(source): block.anchor for source in block.sources})
    return anchors


def _draw(contents: Contents, png: bool) -> None:
    for place, panel in enumerate(contents.panels):
        name = f"limits_{place + 1}" if place else "limits"
        panel.overview = plot_limits(panel.capacities, name, png)
    plottable = [section for section in contents.sections.values() if section.curves]
    plottable.sort(
        key=lambda section: (
            -len(section.history.platform.histories),
            bool(section.history.workload.changed),
            -len(section.curves),
            -len(section.history.standings),
            -max(len(curve.points) for curve in section.curves),
        )
    )
    contents.plotted = plottable[:_MOST_PLOTTED_ROWS]
    for section in contents.plotted:
        best = max(curve.quality for curve in section.curves)
        curves = words.spread([c for c in section.curves if c.quality == best], _BUILDS_PER_PLOT)
        series = [Series(curve.build.label, curve) for curve in curves]
        section.plots = [
            plot
            for quantity in (TIME, MEMORY, UNIT_COST)
            if (plot := plot_scaling(series, quantity, section.history.title, section.anchor, png))
        ]


def _draw_comparisons(contents: Contents, pairs: Iterable[Comparison], png: bool) -> None:
    stems: set[str] = set()
    for pair in pairs:
        usual = pair.usual
        series = [Series(pair.usual_name, usual), Series(pair.alternative_name, pair.alternative)]
        subject = f"{pair.subject} on {usual.build.label}"
        stems.add(stem := _free_name(f"{usual.history.label} {pair.option}", stems))
        plots = [
            plot
            for quantity in (TIME, MEMORY)
            if (plot := plot_scaling(series, quantity, subject, f"compare_{stem}", png))
        ]
        contents.comparisons.append((pair, plots))


_WORDS = dict(inspect.getmembers(words, inspect.isfunction))
"""A template may use each as a filter."""


class _Markdown(str):
    """Text that is Markdown already."""


def render_html(contents: Contents, downloads: Sequence[str], plot_suffix: str) -> bytes:
    environment = _environment(autoescape=True)
    environment.finalize = lambda value: words.printable(value) if type(value) is str else value
    environment.filters.update(breakable=_breakable, with_code=_with_code)
    return _render(environment, "index.html.jinja", contents, downloads, plot_suffix)


def render_markdown(
    contents: Contents, plot_suffix: str, names: Sequence[str] = ("report.md", "details.md")
) -> dict[str, bytes]:
    environment = _environment(autoescape=False)
    environment.finalize = _escape_markdown
    environment.filters.update(fenced=_fenced, with_code=_Markdown, link=_link)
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
    environment.filters.update(_WORDS, tag=tag, exact="{:,}".format)
    environment.globals.update(bugs=bugs, memory_text=memory)
    return environment


def _render(
    environment: jinja2.Environment,
    template: str,
    contents: Contents,
    downloads: Sequence[str],
    plot_suffix: str,
) -> bytes:
    results = contents.results
    packages = {source.package for source in results.platforms} | {
        b.package for b in results.bisections
    }
    library = clip(packages.pop(), 40) if len(packages) == 1 else ""
    kinds = results.probes, results.traces, results.searches, results.bisections, results.replays
    times = [records[-1].time for records in kinds if records]
    builds = {build.info.key for platform in results.platforms for build in platform.builds}
    counts = (
        (len(results.probes), "probe", "probes"),
        (len(results.traces), "trace", "traces"),
        (len(results.replays), "replay", "replays"),
        (len(results.searches), "search", "searches"),
        (len(results.bisections), "bisection", "bisections"),
        (len(builds), "build", "builds"),
    )
    page = environment.get_template(template).render(
        contents=contents,
        memories=MEMORIES,
        title=f"Size limits of {library}" if library else "Size limits",
        totals=", ".join(counted(*count) for count in counts if count[0]),
        last_day=max(times, default="")[:10],
        unexplained=contents.unexplained[:_MOST_BUGS],
        rows_left_out=len(results.histories) - len(contents.sections),
        unchanged=[found for found in results.bisections if found.change is None][-10:],
        downloads=downloads,
        plot_suffix=plot_suffix,
        version=__version__,
    )
    return page.encode(errors="replace")


def _breakable(name: str) -> Markup:
    """Lets a long function wrap in a narrow column."""
    return Markup("<wbr>").join(re.split(r"(?<=::)|(?=[<(])", words.printable(name)))


def _with_code(sentence: str) -> Markup:
    """For k2scale's own sentences, which have code in backticks."""
    return Markup(re.sub(r"`(.+?)`", r"<code>\1</code>", str(Markup.escape(sentence))))


def _escape_markdown(value: object) -> str:
    return value if isinstance(value, _Markdown) else escape_markdown(words.printable(str(value)))


def _link(line: SourceLine) -> _Markdown:
    return _Markdown(f"[{line.location}]({line.url})")


def _fenced(code: str, language: str = "sh") -> _Markdown:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", code))])
    return _Markdown(f"{fence}{language}\n{words.printable(code)}\n{fence}")
