"""Regenerates what is made from the atlas: the package's summary, and parts of the manual."""

from __future__ import annotations

import shutil
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from k2scale import api
from k2scale.atlas import summary
from k2scale.findings.bug_facts import COMMON_TERMS, JOBS
from k2scale.findings.bugs import Bug, Occurrence, find_bugs
from k2scale.findings.results import Results, group_records
from k2scale.findings.standing import Standing
from k2scale.findings.wording import describe_ending
from k2scale.records import Outcome, Probe, Site
from k2scale.records.store import Store
from k2scale.report import bugs as bug_words
from k2scale.report import words
from k2scale.report.page import Contents, render_markdown
from k2scale.symbols import short_name

DOCS = Path(__file__).parents[2] / "docs"
MANUAL, MEMORY_MANUAL = DOCS / "k2-limits.md", DOCS / "k2-memory.md"
_BEGIN = "<!-- From here on, harness/atlas/publish.py writes this page. -->\n"
_END = "<!-- Its part ends here. -->\n"
_PREFACE = """\
# Rehearsals against probes

This page lists every site of the [atlas](../../docs/k2-limits.md) that has both a rehearsal and a
probe that judged it. `make atlas` writes it.

A rehearsal agreed if both failed or both passed. It was false if only the rehearsal failed. It
missed if only the probes failed, which includes a first failure that no site marks. An estimate
that a probe passed counts as false, although it may only have come too early.

| workload | function | rehearsal | probes | result | builds |
|---|---|---|---|---|--:|
"""

_TableRow = tuple[str, str, str, str]
"""The function, what its rehearsal said, what the probes said, and how the two compare."""


def publish(store: Store) -> None:
    summary.main([str(store.root)])
    with tempfile.TemporaryDirectory() as folder:
        page = api.write_report(folder, results=store.root)
        shutil.copy(page.parent / "plots" / "limits.svg", DOCS / "limits.svg")
    results = group_records(store.records())
    (store.root / "rehearsals.md").write_text(_PREFACE + "\n".join(_table(results)) + "\n")
    MANUAL.write_text(renewed_manual(find_bugs(results)), encoding="utf-8")
    MEMORY_MANUAL.write_text(renewed_memory_manual(results), encoding="utf-8")


def renewed_memory_manual(results: Results) -> str:
    before, _, _ = MEMORY_MANUAL.read_text(encoding="utf-8").partition(_BEGIN)
    (part,) = render_markdown(Contents(results, {}, [], []), "", ["memory.md"]).values()
    return before + _BEGIN + part.decode()


def renewed_manual(bugs: Sequence[Bug]) -> str:
    before, _, rest = MANUAL.read_text(encoding="utf-8").partition(_BEGIN)
    return before + _BEGIN + "\n".join(_bug_list(bugs)) + "\n\n" + rest[rest.index(_END) :]


def _bug_list(bugs: Sequence[Bug]) -> Iterator[str]:
    yield "\n## The bugs, nearest first\n"
    yield "| bug | distance (derived) | variable | function | devices | what happens |"
    yield "|--:|---|---|---|---|---|"
    for number, bug in enumerate(bugs, 1):
        distance = bug.distance and f"{bug_words.factor(bug.distance)} {bug.distance.job.name}"
        ending = bug_words.ending(bug.lead).replace("|", r"\|")
        cells = (
            f"[{number}](#bug-{number})",
            (distance or "") if bug.is_current else "mended",
            f"`{bug.facts.variable}`" if bug.facts else "",
            " in ".join(f"`{short_name(f)}`" for f in (bug.function, bug.card_function) if f),
            bug_words.devices(bug),
            f"`{ending}`" if ending.startswith(("Check failed", "RuntimeError")) else ending,
        )
        yield f"| {' | '.join(cells)} |"
    yield f"\n### The ordinary jobs\n\n{bug_words.ABOUT_JOBS}\n"
    yield "| job | recipe | sizes | note |\n|---|---|---|---|"
    for job in JOBS.values():
        yield f"| {job.name} | `{job.recipe}` | `{bug_words.job_axes(job)}` | {job.note} |"
    yield "\n## Each bug\n\nThe formulas have these terms, unless a bug explains one itself:\n"
    yield from (f"- *{term}*: {meaning}" for term, meaning in COMMON_TERMS.items())
    for number, bug in enumerate(bugs, 1):
        yield f"\n### Bug {number}\n"
        yield from _entry(bug)


def _entry(bug: Bug) -> Iterator[str]:
    if facts := bug.facts:
        first, *others = (f"[{line.location}]({line.url})" for line in facts.sources)
        see = f" See also {' and '.join(others)}." if others else ""
        issue = f" This is k2's issue {facts.issue}." if facts.issue else ""
        yield f"`{facts.variable}` is at {first}. {facts.cause}{issue}{see}\n"
    else:
        yield f"Its source was not read. It lies in {bug.lead.history.library}.\n"
    yield f"- Must hold: {bug_words.scope(bug)}"
    if facts:
        yield from (f"  - *{term}*: {meaning}" for term, meaning in facts.terms.items())
    if bug.distance:
        yield f"- Distance: {bug.distance.job.name} must grow {bug_words.growth(bug.distance)}."
    alike = (case for case in bug.ended if case.source == bug.lead.source)
    usual = (case for case in alike if not case.history.workload.changed)
    yield f"- Fails from: {'; '.join(map(_example, dict.fromkeys((bug.lead, *usual))))}."
    if not bug.is_current:
        yield f"- Builds: {words.builds(bug.builds)}."
    if facts and facts.fix:
        yield f"- Fix tried: {facts.fix}"
    if facts and facts.way_around:
        yield f"- Way around: {facts.way_around}"
    if script := bug_words.script(bug, {}):
        command = f"{script.name} {script.arguments}".strip()
        yield f"- Script: [`{command}`](../results/atlas/reproducers/{script.name})"


def _example(case: Occurrence) -> str:
    failure, label = case.failure, case.history.label
    dagger = "†" if failure.measured and not failure.follows_pass else ""
    where = " on the card" if case.device != "cpu" else ""
    size = f"{words.figure(failure)} {case.history.unit}"
    return f"{size} in `{label}` ({failure.basis}{where}){dagger}"


def _table(results: Results) -> Iterator[str]:
    builds: dict[tuple[str, _TableRow], int] = defaultdict(int)
    on_cpu = (history for history in results.histories if history.platform.device == "cpu")
    for history in sorted(on_cpu, key=lambda history: history.label):
        for standing in history.standings.values():
            for finding in dict.fromkeys(_findings(standing)):
                builds[history.label, finding] += 1
    totals: Counter[str] = Counter()
    for (label, (function, *rest)), count in builds.items():
        totals[rest[-1]] += count
        yield f"| `{label}` | {function and f'`{function}`'} | {' | '.join(rest)} | {count} |"
    yield ""
    yield f"In all: {', '.join(f'{n} {word}' for word, n in totals.most_common())}."


def _findings(standing: Standing) -> Iterator[_TableRow]:
    first = standing.first_overflow if standing.traced else None
    probe = standing.failed_probe(first.size) if first and not first.from_trace else None
    blamed = first.site if first and probe else None
    for site in standing.sites:
        is_cleared = site.passed and not (site.failed_rehearsal and site.open_bounds)
        if site.rehearsal and (site.failed_at or is_cleared or site == blamed):
            yield _against_probes(
                site, probe if site == blamed else standing.failed_probe(site.failed_at or 0)
            )
    if first and probe and not (blamed and blamed.rehearsal):
        ending = describe_ending(probe.outcome, probe.evidence, probe.signal)
        yield short_name(first.function or ""), "none", _short(ending), "missed"


def _against_probes(site: Site, probe: Probe | None) -> _TableRow:
    rehearsal = site.rehearsal
    assert rehearsal
    said = describe_ending(rehearsal.outcome, rehearsal.evidence, rehearsal.signal)
    said = "passed" if rehearsal.outcome is Outcome.OK else _short(said)
    seen = (
        _short(describe_ending(probe.outcome, probe.evidence, probe.signal)) if probe else "passed"
    )
    if (said == "passed") == (seen == "passed"):
        result = "agreed" if said == seen else "agreed with another ending"
    else:
        result = "missed" if probe else "false"
    return short_name(site.function), said, seen, result


def _short(ending: str) -> str:
    check = ending.removeprefix("Check failed: ")
    cell = check[:50].replace("|", r"\|")
    return f"`{cell}`" if check != ending else ending.removeprefix("a silently ")[:50]
