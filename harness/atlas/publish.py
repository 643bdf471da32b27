"""Regenerates what is made from the atlas: the package's summary, a figure and a table."""

from __future__ import annotations

import shutil
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from k2scale import api
from k2scale.atlas import summary
from k2scale.findings.results import Results, group_records
from k2scale.findings.standing import Standing
from k2scale.findings.wording import describe_ending
from k2scale.records import Outcome, Probe, Site
from k2scale.records.store import Store
from k2scale.symbols import short_name

DOCS = Path(__file__).parents[2] / "docs"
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
    rows = _table(group_records(store.records()))
    (store.root / "rehearsals.md").write_text(_PREFACE + "".join(f"{row}\n" for row in rows))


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
