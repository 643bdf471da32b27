"""The report's data as CSV and JSON. Unlike the page, these leave nothing out."""

from __future__ import annotations

import csv
import gzip
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from k2scale.findings.bug_facts import BugFacts
from k2scale.findings.bugs import Bug
from k2scale.findings.curves import Curve
from k2scale.findings.failure import Failure
from k2scale.findings.results import NamedBuild, Results, WorkloadHistory
from k2scale.findings.standing import Standing
from k2scale.findings.transitions import Transition
from k2scale.frames import COLUMNS
from k2scale.records import Basis, Probe, Site
from k2scale.report import bugs, memory, words
from k2scale.report.capacity import Capacity
from k2scale.report.page import Contents
from k2scale.report.takeaways import gather_takeaways

_Fields = dict[str, Any]

_FORMULA_STARTS = frozenset("=+-@\t\r\n")
_MOST_PLAIN_PROBES = 20_000
_SUBJECT = (
    *("workload", "options", "workload_version", "unit", "device", "machine", "package"),
    *("version", "commit", "build_key"),
)
_FACTS = ("variable", "cause", "fix", "way_around", "issue")
_LIMIT = (
    *("largest_ok", "outcome", "size", "basis", "until", "budget_bytes", "gpu_budget_bytes"),
    *("timeout_seconds", "function", "unchecked_from", "library"),
)
_SITE = (
    *("size", "bits", "exact", "law", "function", "library", "status", "other_size", "location"),
    *("verdict", "fails_from"),
)


def export_json(contents: Contents) -> dict[str, bytes]:
    results, sections = contents.results, contents.sections.values()
    report = {
        "bugs": [_bug(bug, contents) for bug in contents.all_bugs],
        "jobs": list(map(vars, contents.jobs)),
        "unexplained": [
            {
                **_workload(history),
                **_build(history.newest),
                **_attributes(failure, "size", "outcome"),
                "statement": bugs.why_no_bug(history, failure),
            }
            for history, failure in contents.unexplained
        ],
        "findings": [
            {"kind": takeaway.tag, "subject": takeaway.subject, "statement": takeaway.statement}
            for takeaway in gather_takeaways(contents)
        ],
        "changes": [_change(transition, contents) for transition in contents.transitions],
        "limits": [
            {
                **_workload(history),
                "library": history.library,
                "builds": [_standing(*pair) for pair in history.standings.items()],
            }
            for history in results.histories
        ],
        "capacity": [_capacity(section.capacity) for section in sections],
        "memory": list(map(memory.export_footprints, contents.all_footprints)),
        "avoidable": list(map(memory.export_avoidable, contents.avoidable)),
        "scaling": [_curve(curve) for section in sections for curve in section.curves],
        "machines": list({p.machine.id: vars(p.machine) for p in results.platforms}.values()),
    }
    return {"report.json": json.dumps(report, allow_nan=False).encode() + b"\n"}


def export_tables(results: Results) -> dict[str, bytes]:
    columns = COLUMNS[Probe.KIND]
    rows = ({column.name: column.read(probe) for column in columns} for probe in results.probes)
    probes = _csv([column.name for column in columns], rows)
    files = {"limits.csv": _csv([*_SUBJECT, *_LIMIT], _limit_rows(results))}
    if results.traces:
        header = [*_SUBJECT, "traced_sizes", *_SITE, "trace_doubts"]
        files["traces.csv"] = _csv(header, _site_rows(results))
    if len(results.probes) > _MOST_PLAIN_PROBES:
        return {**files, "probes.csv.gz": gzip.compress(probes, compresslevel=1, mtime=0)}
    return {**files, "probes.csv": probes}


def _csv(header: Sequence[str], rows: Iterable[_Fields]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(header)
    writer.writerows([_inert(row.get(name)) for name in header] for row in rows)
    return text.getvalue().encode(errors="replace")


def _inert(cell: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running the cell."""
    if type(cell) is dict:
        return json.dumps(cell, sort_keys=True, ensure_ascii=False)
    if type(cell) is not str:
        return cell
    cell = cell.replace("\0", "\ufffd")
    return f"'{cell}" if cell.lstrip(" ")[:1] in _FORMULA_STARTS else cell


def _limit_rows(results: Results) -> Iterator[_Fields]:
    for history in results.histories:
        for build, standing in history.standings.items():
            fields = {**_workload(history), **_standing(build, standing)}
            if standing.probes or standing.searches:
                for onset in fields["onsets"] or [{}]:
                    yield {**fields, **onset, "library": history.library}


def _site_rows(results: Results) -> Iterator[_Fields]:
    for history in results.histories:
        for build, standing in history.standings.items():
            if standing.traces:
                fields = {
                    **_workload(history),
                    **_build(build),
                    "traced_sizes": (standing.trace or standing.traces[-1]).traced_sizes,
                    "trace_doubts": " ".join(standing.trace_doubts),
                }
                yield from ({**fields, **site} for site in [*map(_site, standing.sites)] or [{}])


def _workload(history: WorkloadHistory) -> _Fields:
    workload, platform = history.workload, history.platform
    return {
        "workload": workload.name,
        # JSON has no infinity, so an option such as `beam=inf` becomes text.
        "options": json.loads(json.dumps(workload.options), parse_constant=str),
        "workload_version": workload.version,
        "unit": workload.unit,
        "device": platform.device,
        "machine": platform.machine.id,
        "package": platform.package,
    }


def _build(build: NamedBuild) -> _Fields:
    return {"version": build.info.version, "commit": build.info.commit, "build_key": build.info.key}


def _standing(build: NamedBuild, standing: Standing) -> _Fields:
    return {
        **_build(build),
        "largest_ok": standing.largest_ok,
        "unchecked_from": standing.unchecked_from,
        "trace_doubts": standing.trace_doubts,
        "onsets": list(map(_onset, standing.onsets)),
        "sites": list(map(_site, standing.sites)),
    }


def _onset(failure: Failure) -> _Fields:
    limits = failure.conditions.limits
    return {
        **_attributes(failure, "outcome", "size", "basis", "until"),
        "budget_bytes": limits.memory_bytes,
        "gpu_budget_bytes": limits.gpu_memory_bytes,
        "timeout_seconds": limits.timeout_seconds,
        "function": failure.function,
    }


def _site(site: Site) -> _Fields:
    return _attributes(site, *_SITE)


def _attributes(source: object, *names: str) -> _Fields:
    return {name: getattr(source, name) for name in names}


def _bug(bug: Bug, contents: Contents) -> _Fields:
    lead, files = bug.lead, bugs.workload_files(bug, contents.scripts)
    script = bugs.script(bug, contents.scripts)
    elsewhere = [other for case in bug.workloads for other in bug.on_each_device(case)[1:]]
    return {
        **_attributes(bug, "function", "location", "card_function"),
        **_facts(bug.facts),
        "devices": bug.devices,
        "formula": bugs.formula(bug),
        "outcome": lead.failure.expected_outcome,
        "basis": lead.failure.basis,
        "workloads": [case.history.label for case in bug.workloads],
        "builds": [build.info.version for build in bug.builds],
        "library": lead.history.library,
        "failure": bugs.ending(lead),
        "current": bug.is_current,
        "cases": [
            {
                **_workload(case.history),
                **_build(case.build),
                **_attributes(case.failure, "size", "exact"),
                "outcome": case.failure.expected_outcome,
                "basis": case.failure.basis,
                "first": case.is_first,
                "memory_bytes": case.memory_bytes,
            }
            for case in (*bug.workloads, *elsewhere)
        ],
        "commands": bugs.commands(bug),
        "reproducer": script.text if script else next(iter(files.values()), None),
        "reproducer_command": script and script.command,
    }


def _facts(facts: BugFacts | None) -> _Fields:
    lines = (
        [_attributes(line, "location", "commit", "url") for line in facts.sources] if facts else []
    )
    distance = facts.distance if facts else None
    return {
        **{name: facts and getattr(facts, name) for name in _FACTS},
        "url": facts and facts.sources[0].url,
        "lines": lines,
        "terms": facts.explained_terms if facts else {},
        "distance": distance
        and {
            **_attributes(distance, "factor", "axis", "onset"),
            "job": distance.job.name,
            "basis": Basis.DERIVED,
        },
    }


def _capacity(capacity: Capacity) -> _Fields:
    law, curve, first = capacity.law, capacity.curve, capacity.overflow
    return {
        **_workload(capacity.history),
        **_build(capacity.build),
        "library": capacity.history.library,
        "element": capacity.element,
        "bytes_per_element": law and law.coefficient,
        "seconds_per_element": capacity.seconds_per_element,
        "fixed_bytes": law and law.fixed,
        "power": law and law.exponent,
        "cost_version": law and (curve or capacity).build.info.version,
        "peak_formula": capacity.formula,
        "walls": [
            {
                "memory_bytes": memory,
                "size": wall.size,
                "basis": wall.basis,
                "source": wall.source,
                "error": wall.peak.error,
                "first": capacity.comes_first(memory),
            }
            for memory, wall in capacity.walls.items()
        ],
        "overflow": first
        and {
            **_attributes(first, "size", "outcome", "basis", "exact", "function"),
            "memory_bytes": capacity.overflow_bytes,
            "memory_source": capacity.needed and capacity.needed.source,
        },
    }


def _change(transition: Transition, contents: Contents) -> _Fields:
    return {
        "kind": transition.kind,
        **_attributes(contents.describe(transition), "subject", "before", "after", "statement"),
        "bisected": transition.bisection is not None,
    }


def _curve(curve: Curve) -> _Fields:
    return {
        **_workload(curve.history),
        **_build(curve.build),
        "time_exponent": curve.time and curve.time.exponent,
        "memory_exponent": curve.memory and curve.memory.exponent,
        "element": words.element(curve),
        **_attributes(curve, "contended", "huge_pages"),
        "points": [vars(point) for point in curve.points],
    }
