"""Packs the atlas for git."""

from __future__ import annotations

import json
import lzma
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace

from plan import TRACING
from replays import is_of_a_job

from k2scale.findings.results import Results, group_by, group_records
from k2scale.findings.standing import Standing
from k2scale.probe.transcript import anonymize
from k2scale.records import (
    Bisection,
    BuildInfo,
    Evidence,
    Laws,
    Limit,
    Machine,
    Probe,
    Record,
    Site,
    Trace,
)
from k2scale.records.codec import to_json
from k2scale.records.store import PACKED, Store
from k2scale.units import GIB

_UNREHEARSED_SITES = 2


class Filing:
    """A renewal has a new virtual machine and a newly compiled wheel. Its records are filed with
    those of the first machine of that kind, and of the first build of that version."""

    def __init__(self, records: Iterable[Record]) -> None:
        self._machines: dict[Hashable, Machine] = {}
        self._builds: dict[str, BuildInfo] = {}
        for record in sorted(records, key=lambda record: record.time):
            if not isinstance(record, Bisection):
                self.record(record)

    def build(self, build: BuildInfo) -> BuildInfo:
        first = self._builds.setdefault(build.version, build)
        return replace(build, key=first.key, commit=first.commit, date=first.date)

    def record(self, record: Record) -> Record:
        if isinstance(record, Bisection):
            return replace(record, machine=self._machine(record.machine))
        where = record.conditions
        filed = replace(where, build=self.build(where.build), machine=self._machine(where.machine))
        return replace(record, conditions=filed)

    def _machine(self, machine: Machine) -> Machine:
        kind = machine.cpu, machine.cores, round(machine.memory_bytes / GIB), machine.gpu
        return self._machines.setdefault(kind, machine)


def pack(store: Store) -> None:
    """One file a workload, in place of all that the store holds. A card's files stay whole."""
    cards = store.root / "cards"
    of_cards = {record.id for record in Store(cards).records()}
    files: dict[str, list[Record]] = defaultdict(list)
    own = [record for record in store.records() if record.id not in of_cards]
    own = sorted(map(Filing(own).record, own), key=lambda record: record.time)
    # An axis that is held at 0 has laws of its own, and no smallest value.
    laws = {(r.conditions.subject, *r.axes, *r.smallest): r for r in own if isinstance(r, Laws)}
    records = [*_packed(group_records(own)), *(replace(r, dependencies=[]) for r in laws.values())]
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
    yield from (replace(replay, dependencies=[]) for replay in filter(is_of_a_job, newest.values()))
    named = {onset.probe_id for search in results.searches for onset in search.onsets}
    for standing in results.standings:
        at_onsets = named | {failure.onset.probe_id for failure in standing.overflows}
        at_onsets |= {failure.probe.id for failure in standing.overflows if failure.probe}
        yield from (_packed_probe(probe, probe.id in at_onsets) for probe in standing.probes)
        yield from map(_packed_search, standing.searches)
    for history in results.histories:
        line = list(history.standings.values())
        for place, standing in enumerate(line):
            yield from _packed_traces(standing, line[max(place - 1, 0) : place + 2])


def _packed_traces(standing: Standing, neighbours: Iterable[Standing]) -> Iterator[Trace]:
    """Its best one, and an older one if a neighbouring build can be compared only with that."""
    if not standing.trace:
        yield from (_packed_trace(trace, standing) for trace in standing.traces[-1:])
    wanted = {other.trace.tracer_settings for other in neighbours if other.trace}
    for settings, traces in group_by(standing.traces, lambda trace: trace.tracer_settings).items():
        alike = replace(standing, traces=traces)
        if alike.trace and settings in wanted:
            yield _packed_trace(alike.trace, alike)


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
