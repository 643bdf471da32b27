"""Regenerates what is made from the atlas: the package's summary, a figure and a table."""

from __future__ import annotations

import shutil
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from k2scale import api
from k2scale.forecast import summary
from k2scale.limits.summary import describe_ending
from k2scale.records import Outcome, Site
from k2scale.report.cells import Cell
from k2scale.report.survey import Survey, survey_records
from k2scale.store import Store
from k2scale.symbols import short_name

DOCS = Path(__file__).parents[2] / "docs"
_PREFACE = """\
# Rehearsals against probes

This page lists every site of the [atlas](k2-limits.md) that has both a rehearsal and a probe that
judged it. `make atlas` writes it.

A rehearsal agreed if both failed or both passed. It was false if only the rehearsal failed. It
missed if only the probes failed, which includes a first failure that no site marks.

| workload | function | rehearsal | probes | result | builds |
|---|---|---|---|---|--:|
"""

Finding = tuple[str, str, str, str]
"""The function, what its rehearsal said, what the probes said, and how the two compare."""


def publish(store: Store) -> None:
    summary.main([str(store.root)])
    with tempfile.TemporaryDirectory() as folder:
        page = api.write_report(folder, results=store.root)
        shutil.copy(page.parent / "plots" / "limits.svg", DOCS / "limits.svg")
    rows = _table(survey_records(store.records()))
    (DOCS / "rehearsals.md").write_text(_PREFACE + "".join(f"{row}\n" for row in rows))


def _table(survey: Survey) -> Iterator[str]:
    builds: dict[tuple[str, Finding], int] = defaultdict(int)
    for row in sorted(survey.rows, key=lambda row: row.label):
        for cell in row.cells.values():
            for finding in dict.fromkeys(_findings(cell)):
                builds[row.label, finding] += 1
    totals: Counter[str] = Counter()
    for (label, (function, *rest)), count in builds.items():
        totals[rest[-1]] += count
        yield f"| `{label}` | {function and f'`{function}`'} | {' | '.join(rest)} | {count} |"
    yield ""
    yield f"In all: {', '.join(f'{n} {word}' for word, n in totals.most_common())}."


def _findings(cell: Cell) -> Iterator[Finding]:
    for site in cell.sites:
        is_cleared = site.passed and not (site.failed_rehearsal and site.open_bounds)
        if site.rehearsal and (site.failed_at or is_cleared):
            yield _against_probes(site, cell)
    for overflow in cell.overflows[:1] if cell.traced else ():
        probe = cell.failure_at(overflow.size)
        rehearsal = overflow.site and overflow.site.rehearsal
        if (
            probe
            and overflow.wall
            and not (overflow.site and rehearsal and overflow.site.failed_at)
        ):
            ending = describe_ending(probe.outcome, probe.evidence, probe.signal)
            said = "passed" if rehearsal else "none"
            yield short_name(overflow.function), said, _short(ending), "missed"


def _against_probes(site: Site, cell: Cell) -> Finding:
    rehearsal, probe = site.rehearsal, cell.failure_at(site.failed_at or 0)
    assert rehearsal
    said = describe_ending(rehearsal.outcome, rehearsal.evidence, rehearsal.signal)
    said = "passed" if rehearsal.outcome is Outcome.OK else _short(said)
    seen = (
        _short(describe_ending(probe.outcome, probe.evidence, probe.signal)) if probe else "passed"
    )
    if (said == "passed") == (seen == "passed"):
        result = "agreed" if said == seen else "agreed, with another ending"
    else:
        result = "missed" if probe else "false"
    return short_name(site.function), said, seen, result


def _short(ending: str) -> str:
    check = ending.removeprefix("Check failed: ")
    return f"`{check[:50]}`" if check != ending else ending.removeprefix("a silently ")[:50]
