"""Packs the atlas for git."""

from __future__ import annotations

import json
import lzma
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from plan import TRACING

from k2scale.findings.results import Results, group_records
from k2scale.findings.standing import Standing
from k2scale.probe.transcript import anonymize
from k2scale.records import Bisection, Evidence, Laws, Limit, Probe, Record, Site, Trace
from k2scale.records.codec import to_json
from k2scale.records.store import PACKED, Store

_UNREHEARSED_SITES = 2


def pack(store: Store) -> None:
    """One file a workload, in place of all that the store holds. A card's files stay whole."""
    cards = store.root / "cards"
    of_cards = {record.id for record in Store(cards).records()}
    files: dict[str, list[Record]] = defaultdict(list)
    laws = (replace(record, dependencies=[]) for record in store.read(Laws))
    own = (record for record in store.records() if record.id not in of_cards)
    records = [*_packed(group_records(own)), *laws]
    for record in sorted(records, key=lambda record: record.time):
        conditions = record if isinstance(record, Bisection) else record.conditions
        files[conditions.workload.name].append(record)
    loose = {path for path in store.root.rglob("*.jsonl*") if cards not in path.parents}
    for name, kept in files.items():
        path = store.root / f"{name}{PACKED}"
        draft = path.with_suffix(".draft")
        lines = (json.dumps(to_json(record), separators=(",", ":")) + "\n" for record in kept)
        draft.write_bytes(lzma.compress("".join(lines).encode()))
        loose.discard(draft.replace(path))
    for path in loose:
        path.unlink()


def _packed(results: Results) -> Iterator[Record]:
    yield from results.bisections
    newest = {(r.conditions.subject, r.conditions.machine.id, *r.aim): r for r in results.replays}
    yield from (replace(replay, dependencies=[]) for replay in newest.values())
    named = {onset.probe_id for search in results.searches for onset in search.onsets}
    for standing in results.standings:
        at_onsets = named | {failure.onset.probe_id for failure in standing.overflows}
        at_onsets |= {failure.probe.id for failure in standing.overflows if failure.probe}
        yield from (_packed_probe(probe, probe.id in at_onsets) for probe in standing.probes)
        yield from map(_packed_search, standing.searches)
        traces = [standing.trace] if standing.trace else standing.traces[-1:]
        yield from (_packed_trace(trace, standing) for trace in traces)


def _packed_probe(probe: Probe, at_onset: bool) -> Probe:
    """Only the step `timings` needs a quiet machine. The others have huge pages, or bisect."""
    is_quiet = not probe.conditions.huge_pages and probe.conditions.limits != TRACING
    seconds = probe.seconds if is_quiet else None
    evidence = _packed_evidence(probe.evidence, at_onset)
    return replace(probe, seconds=seconds, evidence=evidence, dependencies=[])


def _packed_evidence(full: Evidence, with_output: bool) -> Evidence:
    """Output is most of the bytes."""

    def kept(text: str | None, wanted: bool = with_output) -> str:
        return anonymize(text or "", []) if wanted else ""

    return replace(
        full,
        line=kept(full.line, wanted=True) or None,
        exception=kept(full.exception) or None,
        stdout=kept(full.stdout),
        stderr=kept(full.stderr),
    )


def _packed_search(search: Limit) -> Limit:
    """Its trace has the sites."""
    first = [replace(site, places=[]) for site in search.predicted[:1]]
    return replace(search, predicted=first, sites=[])


def _packed_trace(trace: Trace, standing: Standing) -> Trace:
    """The sites that probes, rehearsals or a card spoke of, and the first few others."""
    unrehearsed = [site for site in standing.limiting if not site.rehearsal][:_UNREHEARSED_SITES]
    kept = [
        _packed_site(site)
        for site in standing.sites
        if site.rehearsal or site.passed or site.failed_at or site.card_limit or site in unrehearsed
    ]
    return replace(trace, sites=kept, dependencies=[])


def _packed_site(site: Site) -> Site:
    """Its places serve to match it with other sites, which matters only where it was tried."""
    places = site.places if site.rehearsal or site.failed_at else site.places[:1]
    if rehearsal := site.rehearsal:
        rehearsal = replace(rehearsal, evidence=_packed_evidence(rehearsal.evidence, False))
    return replace(site, places=places, rehearsal=rehearsal)
