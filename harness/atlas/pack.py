"""Packs the atlas for git, and regenerates the summary and the figure that are made from it."""

from __future__ import annotations

import json
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from k2scale import api
from k2scale.forecast import summary
from k2scale.records import Bisection, Laws, Limit, Probe, Record, Site, Trace
from k2scale.report.cells import Cell
from k2scale.report.survey import Survey, survey_records
from k2scale.runner.transcript import anonymize
from k2scale.store import Store
from k2scale.store.codec import to_json

FIGURE = Path(__file__).parents[2] / "docs" / "limits.svg"

_UNTESTED_SITES = 3
_SYSTEM_FOLDER = re.compile(r"(?:/usr)?/lib/[\w-]+/")


def pack(store: Store) -> None:
    """One file a workload, in place of all that the store holds."""
    files: dict[str, list[Record]] = defaultdict(list)
    laws = (replace(each, dependencies=[]) for each in store.read(Laws))
    records = [*_packed(survey_records(store.records())), *laws]
    for record in sorted(records, key=lambda each: each.time):
        conditions = record if isinstance(record, Bisection) else record.conditions
        files[conditions.workload.name].append(record)
    loose = set(store.root.rglob("*.jsonl"))
    for name, kept in files.items():
        path = store.root / f"{name}.jsonl"
        draft = path.with_suffix(".draft")
        draft.write_text(
            "".join(json.dumps(to_json(each), separators=(",", ":")) + "\n" for each in kept)
        )
        loose.discard(draft.replace(path))
    for path in loose:
        path.unlink()


def publish(store: Store) -> None:
    summary.main([str(store.root)])
    with tempfile.TemporaryDirectory() as folder:
        page = api.write_report(folder, results=store.root)
        shutil.copy(page.parent / "plots" / "limits.svg", FIGURE)


def _packed(survey: Survey) -> Iterator[Record]:
    yield from survey.bisections
    named = {onset.probe_id for search in survey.searches for onset in search.onsets}
    for row in survey.rows:
        for cell in row.cells.values():
            at_onsets = named | {w.onset.probe_id for w in cell.walls if not w.outcome.is_wall}
            yield from (_packed_probe(probe, probe.id in at_onsets) for probe in cell.probes)
            yield from map(_packed_search, cell.searches)
            yield from (_packed_trace(trace, cell) for trace in filter(None, [cell.trace]))


def _packed_probe(probe: Probe, at_onset: bool) -> Probe:
    """Output is most of the bytes, so only a probe at an onset keeps it."""

    def kept(text: str | None, wanted: bool = at_onset) -> str:
        return _SYSTEM_FOLDER.sub("", anonymize(text or "", [])) if wanted else ""

    full = probe.evidence
    brief = replace(
        full,
        line=kept(full.line, wanted=True) or None,
        exception=kept(full.exception) or None,
        stdout=kept(full.stdout),
        stderr=kept(full.stderr),
    )
    return replace(probe, evidence=brief, dependencies=[])


def _packed_search(search: Limit) -> Limit:
    """Its trace has the sites."""
    first = [replace(site, places=[]) for site in search.predicted[:1]]
    return replace(search, predicted=first, sites=[])


def _packed_trace(trace: Trace, cell: Cell) -> Trace:
    """The sites that probes spoke of, and the first few that could still be limits."""
    untested = [each.site for each in cell.overflows if each.site and not each.site.failed_at][
        :_UNTESTED_SITES
    ]
    tested = {place for site in cell.confirmed_in_build for place in site.places}
    kept = [
        _packed_site(site, tested)
        for site in cell.sites
        if site in untested or site.passed or site.failed_at
    ]
    return replace(trace, sites=kept, dependencies=[])


def _packed_site(site: Site, tested: Collection[str]) -> Site:
    """Its places serve to match it with a site that probes tested."""
    return replace(site, places=[each for each in site.places if each in tested] or site.places[:1])
