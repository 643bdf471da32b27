"""What the findings say of k2, as the file that `check` and `explain` read. They know no other.

`python -m k2scale.atlas.summary STORE` regenerates the one that ships in the package.
"""

from __future__ import annotations

import dataclasses
import itertools
import json
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from k2scale.atlas.known import (
    Cost,
    KnownBound,
    KnownBug,
    KnownBuild,
    KnownLimit,
    KnownVariant,
    Signature,
    Summary,
    without_flavour,
)
from k2scale.findings.bugs import find_bugs
from k2scale.findings.cards import card_probes
from k2scale.findings.curves import arc_costs
from k2scale.findings.results import Results, group_by, group_records
from k2scale.findings.standing import Standing
from k2scale.probe.diagnose.failures import find_failures
from k2scale.probe.diagnose.lines import plain_lines
from k2scale.probe.diagnose.stack import Stack, read_frame
from k2scale.records import (
    Basis,
    Bisection,
    Conditions,
    Evidence,
    Laws,
    Outcome,
    Probe,
    Record,
    Replay,
)
from k2scale.records.codec import decode
from k2scale.records.store import Store

SHIPPED = Path(__file__).with_name("summary.json")


def load_summary(store: Store | None = None) -> Summary:
    """The shipped summary, with whatever the user's own store says instead or besides."""
    fields = json.loads(SHIPPED.read_text(encoding="utf-8"))
    builds = [decode(KnownBuild, entry) for entry in fields["builds"]]
    limits = []
    for entry in fields["limits"]:
        known = decode(KnownLimit, {**entry, "version": ""})
        for first, last in entry["builds"]:
            limits += [replace(known, version=b.version) for b in builds[first : last + 1]]
    costs = [decode(Cost, entry) for entry in fields["costs"]]
    bounds = [decode(KnownBound, entry) for entry in fields["bounds"]]
    shipped = Summary(builds, limits, costs, bounds)
    return summarise(store, shipped) if store else shipped


def write_summary(summary: Summary, path: Path) -> None:
    """One entry a line. A limit stands once, with the ranges of builds that have it."""
    places = {build.version: place for place, build in enumerate(summary.builds)}
    limits = []
    for alike in group_by(summary.limits, lambda known: repr(replace(known, version=""))).values():
        fields = _brief(alike[0])
        del fields["version"]
        limits.append({**fields, "builds": _ranges({places[known.version] for known in alike})})
    sections = {
        "builds": [json.dumps(_brief(build)) for build in summary.builds],
        "limits": sorted(map(json.dumps, limits)),
        "costs": sorted(json.dumps(_brief(cost)) for cost in summary.costs),
        "bounds": [json.dumps(_brief(bound)) for bound in summary.bounds],
    }
    parts = (f'"{name}": [\n' + ",\n".join(lines) + "\n]" for name, lines in sections.items())
    path.write_text("{" + ",\n".join(parts) + "}\n", encoding="utf-8")


def _brief(entry: Any) -> dict[str, Any]:
    """Its fields, less those at their defaults. So a new field of a record changes nothing."""
    fields = dataclasses.asdict(entry)
    for field in dataclasses.fields(entry):
        value = getattr(entry, field.name)
        if value == field.default:
            del fields[field.name]
        elif dataclasses.is_dataclass(value):
            fields[field.name] = _brief(value)
    return fields


def _ranges(numbers: set[int]) -> list[tuple[int, int]]:
    firsts = sorted(number for number in numbers if number - 1 not in numbers)
    lasts = sorted(number for number in numbers if number + 1 not in numbers)
    return list(zip(firsts, lasts, strict=True))


def summarise(store: Store, earlier: Summary | None = None) -> Summary:
    """What `store` says of k2, and what it does not contradict of an `earlier` summary."""
    earlier = earlier or Summary()
    records = sorted(filter(_is_general, store.records()), key=lambda record: record.time)
    results = group_records(record for record in records if not isinstance(record, Replay))
    # A card's own limits are in findings/card_limits.py.
    on_cpu = [own for own in results.standings if own.conditions.device == "cpu"]
    standings = group_by(on_cpu, lambda own: KnownVariant(**_variant(own.conditions)).key)

    limits = [
        known
        for known in earlier.limits
        if not any(own.contradicts(known.size, known.basis) for own in standings.get(known.key, ()))
    ]
    limits += _observed(results, on_cpu)
    limits += _predicted(limits, on_cpu)
    for_cards = {probe.conditions.build.key for probe in card_probes(records)}
    costs = [*earlier.costs] + [
        Cost(**_variant(alike[0].conditions), **vars(cost))
        for alike in standings.values()
        for cost in arc_costs(_cost_probes(alike, for_cards))
    ]
    bounds = group_by(earlier.bounds, lambda known: known.key)
    for laws in (r for r in records if isinstance(r, Laws) and r.conditions.device == "cpu"):
        if rehearsed := list(_known_bounds(laws)):
            bounds[rehearsed[0].key] = rehearsed
    return Summary(
        _builds(on_cpu, earlier),
        _brief_passes(limits),
        [*{(cost.key, cost.step): cost for cost in costs}.values()],
        [*itertools.chain(*bounds.values())],
    )


def _cost_probes(standings: Sequence[Standing], for_cards: set[str]) -> list[Probe]:
    """A build for a card speaks for the CPU only where no other build of its version does."""
    probes = [probe for standing in standings for probe in standing.probes]
    return [probe for probe in probes if probe.conditions.build.key not in for_cards] or probes


def _is_general(record: Record) -> bool:
    """It is of k2, and of no user's own graph."""
    if isinstance(record, Bisection):
        return False
    return record.conditions.build.package == "k2" and not record.conditions.workload.files


def _variant(conditions: Conditions) -> dict[str, Any]:
    workload = conditions.workload
    return {
        "workload": workload.name,
        "options": workload.changed_options,
        "version": without_flavour(conditions.build.version),
    }


def _builds(standings: Iterable[Standing], earlier: Summary) -> list[KnownBuild]:
    """Oldest first."""
    builds = {build.version: build for build in earlier.builds}
    imports: dict[str, list[int]] = defaultdict(list)
    for standing in standings:
        build = standing.conditions.build
        version = without_flavour(build.version)
        builds.setdefault(version, KnownBuild(version, build.date))
        imports[version] += [p.import_bytes for p in standing.probes if p.import_bytes]
    for version, amounts in imports.items():
        if amounts:
            # A workload that runs in another library imports less than k2's do.
            builds[version] = replace(builds[version], import_bytes=statistics.median_high(amounts))
    return [builds[version] for version in Summary([*builds.values()]).oldest_first(builds)]


def _observed(results: Results, standings: Iterable[Standing]) -> Iterator[KnownLimit]:
    """Of each workload and build, the onsets, and then the largest pass."""
    bugs = {}
    for bug in find_bugs(results):
        first, last = (without_flavour(bug.builds[end].info.version) for end in (0, -1))
        counts = {str(basis): count for basis, count in bug.builds_by_basis.items()}
        formula = bug.facts.formula if bug.facts else None
        known = KnownBug(bug.function, first, last, counts, bug.is_current, formula)
        bugs.update({case.failure: known for case in bug.occurrences})
    for standing in standings:
        blank = KnownLimit(**_variant(standing.conditions), unit=standing.conditions.workload.unit)
        for failure in (failure for failure in standing.onsets if failure.is_size_limit):
            probe = results.failed_probes.get(failure.onset.probe_id)
            yield replace(
                blank,
                size=failure.size,
                basis=failure.basis,
                counts=failure.onset.counts,
                function=failure.function,
                signature=_signature(probe.evidence) if probe else None,
                bug=bugs.get(failure),
            )
        unchecked = {probe.size for probe in standing.probes if probe.unchecked}
        if passes := set(standing.passes) - unchecked:
            yield replace(blank, largest_ok=max(passes))


def _predicted(limits: Sequence[KnownLimit], standings: Iterable[Standing]) -> Iterator[KnownLimit]:
    """The sites at which another build was seen to fail."""
    onsets: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for known in limits:
        onsets[known.label][known.version] += filter(None, [known.size])
    for standing in standings:
        blank = KnownLimit(**_variant(standing.conditions), unit=standing.conditions.workload.unit)
        sizes = onsets[blank.label]
        for size in standing.predicts([*itertools.chain(*sizes.values())], sizes[blank.version]):
            yield replace(blank, size=size, basis=Basis.PREDICTED)


def _brief_passes(limits: Sequence[KnownLimit]) -> list[KnownLimit]:
    """Keep each onset once, and a version's largest pass if it clears one of the workload's."""
    onsets = [*{repr(replace(known, bug=None)): known for known in limits if known.size}.values()]
    first = {
        workload: min(known.size or 0 for known in group)
        for workload, group in group_by(onsets, lambda known: known.workload).items()
    }
    passes = (k for k in limits if k.workload in first and k.largest_ok >= first[k.workload])
    by_version = group_by(passes, lambda known: known.key).values()
    return onsets + [max(own, key=lambda known: known.largest_ok) for own in by_version]


def _known_bounds(laws: Laws) -> Iterator[KnownBound]:
    variant = _variant(laws.conditions)
    # An axis that is held at 0 may have that as its default, and yet has laws of its own there.
    variant["options"].update({name: 0 for name in laws.axes if name not in laws.smallest})
    for bound in (bound for bound in laws.bounds if not bound.is_ceiling):
        signature = _signature(bound.rehearsal.evidence) if bound.rehearsal else None
        yield KnownBound(**variant, bound=replace(bound, rehearsal=None), signature=signature)


def _signature(evidence: Evidence) -> Signature:
    """Its output is read again, as a user's log would be, by today's rules."""
    # Where the output was not kept, its deciding line still is.
    is_raised = (evidence.line or "") in (evidence.exception or "")
    printed = evidence.stdout or ("" if is_raised else evidence.line)
    output = f"{printed}\n\n{evidence.exception or evidence.stderr}"
    failure = next(find_failures(plain_lines(output)), None)
    stack = (failure.stack if failure else Stack()) | read_frame(evidence.stderr)
    is_read = failure and failure.diagnosis.rule.outcome is Outcome.OVERFLOW
    return Signature(
        rule=failure.diagnosis.rule.name if failure and is_read else evidence.rule or "",
        check=failure.check if failure else None,
        operation=stack.operation,
        function=next(iter(stack.functions), None),
        limit=failure.diagnosis.limit if failure else None,
    )


def main(arguments: Sequence[str]) -> None:
    if len(arguments) != 1:
        sys.exit("usage: python -m k2scale.atlas.summary STORE")
    summary = summarise(Store(arguments[0]))
    if not summary.limits and not summary.costs:
        sys.exit(f"{arguments[0]} holds no usable records, so {SHIPPED} was left as it is.")
    write_summary(summary, SHIPPED)
    print(f"Wrote {len(summary.limits)} limits and {len(summary.costs)} costs to {SHIPPED}")


if __name__ == "__main__":
    main(sys.argv[1:])
