"""Boils a store down to the summary that `check` and `explain` read. They know no other limits.

`python -m k2scale.atlas.summary STORE` regenerates the one that ships in the package.
"""

from __future__ import annotations

import dataclasses
import itertools
import json
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from k2scale.atlas.known import (
    Cost,
    KnownBound,
    KnownBuild,
    KnownLimit,
    Rate,
    Signature,
    Summary,
    Variant,
    group_by,
    without_flavour,
)
from k2scale.findings.sites import sites_at
from k2scale.findings.standing import Standing, gather
from k2scale.probe.diagnose.failures import find_failures
from k2scale.probe.diagnose.lines import plain_lines
from k2scale.probe.diagnose.stack import Stack, read_frame
from k2scale.records import (
    Basis,
    Bisection,
    Conditions,
    Evidence,
    Laws,
    Onset,
    Outcome,
    Probe,
    Record,
)
from k2scale.records.codec import decode
from k2scale.records.store import Store
from k2scale.units import MIB

SHIPPED = Path(__file__).with_name("summary.json")

# More memory or time cures none of these.
_OVERFLOW_LIKE = (Outcome.OVERFLOW, Outcome.CRASH, Outcome.WRONG)
# Below this, the allocator's slack is much of a peak.
_SMALLEST_PEAK = 16 * MIB
# Costs per arc drift with size, so only probes within this factor of the largest count.
_SPAN = 16
_COMPOSITION = "compose-hlg"

_Sample = tuple[Probe, int, float]
"""A probe, with the bytes and the seconds in question."""


def load_summary(store: Store | None = None) -> Summary:
    """The shipped summary, with whatever the user's own store says instead or besides."""
    fields = json.loads(SHIPPED.read_text(encoding="utf-8"))
    builds = [decode(KnownBuild, each) for each in fields["builds"]]
    limits = []
    for each in fields["limits"]:
        known = decode(KnownLimit, {**each, "version": ""})
        for first, last in each["builds"]:
            limits += [replace(known, version=b.version) for b in builds[first : last + 1]]
    costs = [decode(Cost, each) for each in fields["costs"]]
    shipped = Summary(
        builds, limits, costs, [decode(KnownBound, each) for each in fields["bounds"]]
    )
    return summarise(store, shipped) if store else shipped


def write_summary(summary: Summary, path: Path) -> None:
    """One entry a line. A limit stands once, with the ranges of builds that have it."""
    places = {build.version: place for place, build in enumerate(summary.builds)}
    limits = []
    for alike in group_by(summary.limits, lambda each: repr(replace(each, version=""))):
        fields = _brief(replace(alike[0], version=""))
        del fields["version"]
        limits.append({**fields, "builds": _ranges({places[each.version] for each in alike})})
    sections = {
        "builds": [json.dumps(_brief(each)) for each in summary.builds],
        "limits": sorted(map(json.dumps, limits)),
        "costs": sorted(json.dumps(_brief(each)) for each in summary.costs),
        "bounds": [json.dumps(_brief(each)) for each in summary.bounds],
    }
    parts = (f'"{name}": [\n' + ",\n".join(lines) + "\n]" for name, lines in sections.items())
    path.write_text("{" + ",\n".join(parts) + "}\n", encoding="utf-8")


def _brief(entry: Any) -> dict[str, Any]:
    """Its fields, less those at their defaults."""
    defaults = {each.name: each.default for each in dataclasses.fields(entry)}
    return {k: v for k, v in dataclasses.asdict(entry).items() if v != defaults[k]}


def _ranges(numbers: set[int]) -> list[tuple[int, int]]:
    firsts = sorted(each for each in numbers if each - 1 not in numbers)
    lasts = sorted(each for each in numbers if each + 1 not in numbers)
    return list(zip(firsts, lasts, strict=True))


def summarise(store: Store, earlier: Summary | None = None) -> Summary:
    """What `store` says of k2, and what it does not contradict of an `earlier` summary."""
    earlier = earlier or Summary()
    records = list(filter(_is_general, store.records()))
    standings = gather(records, lambda c: _key(Variant(**_variant(c))))
    probes = {probe.id: probe for each in standings.values() for probe in each.probes}

    limits = [each for each in earlier.limits if _still_holds(each, standings.get(_key(each)))]
    for standing in standings.values():
        limits += _observed(standing, probes)
    limits += _predicted(limits, standings.values())
    costs = [*earlier.costs, *itertools.chain(*map(_costs, standings.values()))]
    newest = {(*_key(cost), cost.step): cost for cost in costs}
    bounds = {_key(group[0]): group for group in group_by(earlier.bounds, _key)}
    for laws in sorted(records, key=lambda each: each.time):
        if isinstance(laws, Laws) and (known := list(_known_bounds(laws))):
            bounds[_key(known[0])] = known
    builds, rehearsed = _builds(standings.values(), earlier), itertools.chain(*bounds.values())
    return Summary(builds, _brief_passes(limits), [*newest.values()], [*rehearsed])


def _known_bounds(laws: Laws) -> Iterator[KnownBound]:
    variant = _variant(laws.conditions)
    # An axis that is held at 0 may have that as its default, and yet has laws of its own there.
    variant["options"].update({name: 0 for name in laws.axes if name not in laws.smallest})
    for bound in (each for each in laws.bounds if not each.is_ceiling):
        signature = _signature(bound.rehearsal.evidence) if bound.rehearsal else None
        yield KnownBound(**variant, bound=replace(bound, rehearsal=None), signature=signature)


def _is_general(record: Record) -> bool:
    """It is of k2, and of no user's own graph."""
    if isinstance(record, Bisection):
        return False
    return record.conditions.build.package == "k2" and not record.conditions.workload.files


def _variant(conditions: Conditions) -> dict[str, Any]:
    workload = conditions.workload
    return {
        "workload": workload.name,
        "options": {name: workload.options[name] for name in workload.changed},
        "version": without_flavour(conditions.build.version),
        "device": conditions.device,
    }


def _key(variant: Variant) -> tuple[str, str]:
    return variant.label, variant.version


def _builds(standings: Iterable[Standing], earlier: Summary) -> list[KnownBuild]:
    """Oldest first."""
    builds = {each.version: each for each in earlier.builds}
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
    return [builds[each] for each in Summary([*builds.values()]).oldest_first(builds)]


def _still_holds(known: KnownLimit, standing: Standing | None) -> bool:
    if standing is None or known.size is None:
        return True
    return not standing.is_contradicted(Onset(Outcome.OVERFLOW, known.size, known.basis))


def _observed(standing: Standing, probes: Mapping[str, Probe]) -> Iterator[KnownLimit]:
    """The onsets, and then the largest pass."""
    blank = KnownLimit(**_variant(standing.conditions), unit=standing.conditions.workload.unit)
    for failure in standing.onsets:
        onset = failure.onset
        is_exact = standing.pass_below(onset.size) == onset.size - 1
        if onset.outcome in _OVERFLOW_LIKE or (onset.outcome is Outcome.ERROR and is_exact):
            probe = probes.get(onset.probe_id or "")
            yield replace(
                blank,
                size=onset.size,
                basis=onset.basis,
                counts=onset.counts,
                function=failure.function,
                signature=_signature(probe.evidence) if probe else None,
            )
    unchecked = {probe.size for probe in standing.probes if probe.unchecked}
    if checked := [size for size in standing.passes if size not in unchecked]:
        yield replace(blank, largest_ok=checked[-1])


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


def _predicted(limits: Sequence[KnownLimit], standings: Iterable[Standing]) -> Iterator[KnownLimit]:
    """The sites at which another build was seen to fail."""
    onsets = {
        group[0].label: group
        for group in group_by((each for each in limits if each.size), lambda each: each.label)
    }
    for standing in standings:
        blank = KnownLimit(**_variant(standing.conditions), unit=standing.conditions.workload.unit)
        seen, named = onsets.get(blank.label, []), set()
        for site in (each for each in standing.limiting if each.exact or each.rehearsal):
            alike = [each for each in seen if sites_at(each.size or 0, [site])]
            if (
                alike
                and alike[0].size not in named
                and all(e.version != blank.version for e in alike)
            ):
                named.add(alike[0].size)
                # An estimate differs a little on each build, and says no more than the onset does.
                size = site.fails_from if site.exact else alike[0].size
                yield replace(blank, size=size, basis=Basis.PREDICTED)


def _brief_passes(limits: Sequence[KnownLimit]) -> list[KnownLimit]:
    """Keep each onset once, and a version's largest pass if it clears one of the workload's."""
    onsets = [*{repr(each): each for each in limits if each.size}.values()]
    first = {
        group[0].workload: min(each.size or 0 for each in group)
        for group in group_by(onsets, lambda each: each.workload)
    }
    passes = (e for e in limits if e.workload in first and e.largest_ok >= first[e.workload])
    return onsets + [max(e, key=lambda known: known.largest_ok) for e in group_by(passes, _key)]


def _costs(standing: Standing) -> Iterator[Cost]:
    probes = [
        probe
        for probe in standing.probes
        if probe.outcome is Outcome.OK
        and probe.seconds is not None
        and (probe.device_peak_bytes or 0) >= _SMALLEST_PEAK
    ]
    if not probes:
        return
    largest = max(map(_arcs, probes))
    probes = [probe for probe in probes if _arcs(probe) * _SPAN >= largest]
    yield _fit(None, [(p, p.device_peak_bytes or 0, p.seconds or 0) for p in probes])
    later = defaultdict(list)
    for probe in probes:
        steps = [*itertools.dropwhile(lambda step: step.name != _COMPOSITION, probe.steps)]
        for step in steps[1:]:
            start = (steps[0].resident_bytes or 0) - (steps[0].peak_bytes or 0)
            later[step.name].append((probe, (step.resident_bytes or 0) - start, step.seconds or 0))
    yield from itertools.starmap(_fit, later.items())


def _arcs(probe: Probe) -> int:
    return probe.counts.get("arcs") or probe.expected_counts.get("arcs") or probe.size


def _fit(step: str | None, samples: Sequence[_Sample]) -> Cost:
    # A user's malloc has no huge pages, and two machines' times do not mix.
    sized = _newest_series(samples)
    timed = _newest_series([each for each in samples if not each[0].contended]) or sized
    rates = [amount / _arcs(probe) for probe, amount, _ in sized]
    pace = statistics.median(seconds / _arcs(probe) for probe, _, seconds in timed)
    return Cost(
        **_variant(samples[0][0].conditions),
        step=step,
        bytes_per_arc=Rate(*map(_round, (min(rates), statistics.median(rates), max(rates)))),
        seconds_per_arc=_round(pace),
        contended=any(probe.contended for probe, _, _ in timed),
        largest_arcs=max(_arcs(probe) for probe, _, _ in sized),
        probes=len(sized),
    )


def _newest_series(samples: Sequence[_Sample]) -> list[_Sample]:
    def series(probe: Probe) -> tuple[bool, str]:
        return probe.conditions.huge_pages, probe.conditions.machine.id

    probes = (probe for probe, _, _ in samples)
    newest = max(probes, key=lambda p: (not p.conditions.huge_pages, p.time), default=None)
    return [each for each in samples if newest and series(each[0]) == series(newest)]


def _round(figure: float) -> float:
    return float(f"{figure:.4g}")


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
