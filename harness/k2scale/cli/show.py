"""Workloads and their measurements, laid out for a terminal."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from rich.text import Text

from k2scale.cli.output import out, outcome_text, print_table
from k2scale.findings.sites import limiting
from k2scale.findings.wording import (
    Located,
    describe_failure,
    describe_prediction,
    describe_python_line,
    describe_sizes,
    describe_value,
)
from k2scale.probe.declaration import Declaration
from k2scale.records import Basis, Conditions, Holder, Limit, Outcome, Probe, Site
from k2scale.search.scale import Scaling
from k2scale.units import counted, format_bytes, format_seconds

_PREDICTIONS_SHOWN = 3


def workloads(found: Iterable[Declaration]) -> None:
    rows = ((workload.name, workload.unit, " ".join(_options(workload))) for workload in found)
    print_table(("workload", "size counts", "options (default first)"), rows)


def _options(workload: Declaration) -> Iterator[str]:
    for key, default in workload.options.items():
        others = [str(choice) for choice in workload.choices.get(key, ()) if choice != default]
        yield f"{key}={'|'.join([str(default), *others])}"


def probe(result: Probe) -> None:
    heading(result.conditions)
    place = "" if result.outcome is Outcome.OK else f" in {result.phase}"
    place = ", unchecked" if result.unchecked else place
    out.print(Text.assemble(f"size {result.size:,}: ", outcome_text(result.outcome), place))
    basis = "sampled" if result.peak_sampled else "measured"
    facts = {
        "cause": result.evidence.summary,
        "evidence": result.evidence.line,
        "your code": describe_python_line(result.evidence),
        "signal": result.signal,
        "time": result.seconds is not None and f"{_seconds(result.seconds)} (measured)",
        "set-up": result.setup_seconds is not None and _seconds(result.setup_seconds),
        "memory" if result.conditions.device == "cpu" else "on the host": result.peak_bytes
        is not None
        and f"{_bytes(result.peak_bytes)} for the operation, "
        f"{_bytes(result.resident_bytes)} in all ({basis})",
        "on the card": result.gpu.get("peak_bytes") and _bytes(result.gpu["peak_bytes"]),
        "counts": _counts(result.counts),
    }
    for name, value in facts.items():
        if value:
            out.print(f"  {name + ':':<13}{value}")
    if result.steps:
        print_table(
            ("step", "time", "resident", "counts"),
            (
                (s.name, _seconds(s.seconds), _bytes(s.resident_bytes), _counts(s.counts))
                for s in result.steps
            ),
            right=("time", "resident"),
        )


def limit(result: Limit) -> None:
    heading(result.conditions)
    if result.onsets or result.predicted:
        unit = result.conditions.workload.unit
        print_table(("outcome", unit, "basis", "function", "cause"), _limit_rows(result))
    out.print(result.summary)
    cost = f"{counted(result.probes, 'probe')} run and {result.reused} reused"
    out.print(f"{cost}, in {_seconds(result.wall_seconds)}.\n", style="dim")


def _derived_sites(result: Limit) -> list[Site]:
    """No probe has seen these fail, so only their rehearsals can say how they will."""
    derived = {onset.size for onset in result.onsets if onset.basis is Basis.DERIVED}
    return [s for s in limiting(result.sites) if s.fails_from in derived and s.failed_rehearsal][:1]


def limits(results: Sequence[Limit]) -> None:
    """Several searches of one build, under one budget, in one table."""
    conditions = results[0].conditions
    out.print(f"Limits of {conditions.build.label} ({_place(conditions)})", style="bold")
    rows: list[Sequence[str | Text]] = []
    expected: list[str] = []
    for result in results:
        workload = result.conditions.workload
        # An overflow that is known already hides those behind it.
        predictions = 0 if any(onset.outcome.is_fault for onset in result.onsets) else 1
        failures = _limit_rows(result, predictions)[1:]
        rows += [
            (workload.label, outcome, sizes, workload.unit, basis, function)
            for outcome, sizes, basis, function, _ in failures
        ] or [(workload.label, "", result.summary, "", "", "")]
        expected += (
            f"{workload.label} {describe_prediction(site)} {workload.unit} should end with "
            f"{describe_failure(site)} in {site.function} ({site.verdict})."
            for site in (*result.predicted[:predictions], *_derived_sites(result))
            if site.failed_rehearsal
        )
    print_table(("workload", "outcome", "begins", "unit", "basis", "function"), rows)
    for sentence in expected:
        out.print(sentence)
    out.print()


def scaling(result: Scaling) -> None:
    heading(result.conditions)
    unit = result.conditions.workload.unit
    print_table(
        (unit, "time", "peak memory", "counts"),
        (
            (f"{p.size:,}", _seconds(p.seconds), _bytes(p.device_peak_bytes), _counts(p.counts))
            for p in result.points
        ),
        right=(unit, "time", "peak memory"),
    )
    fits = {"time": result.time, "memory": result.memory}
    growth = [f"{name} grows as size^{fit.exponent:.2f}" for name, fit in fits.items() if fit]
    if growth:
        out.print(f"Fitted to the measured points: {', '.join(growth)}.")
    if any(point.contended for point in result.points):
        out.print("The machine was busy, so some times are too long. --fresh measures them again.")
    if unchecked := [point.size for point in result.points if point.unchecked]:
        out.print(f"From {unchecked[0]:,} on, results are unchecked: the check did not finish.")
    if stop := result.stopped_by:
        out.print(
            f"Size {stop.size:,} gives {stop.outcome} in {stop.phase}. {stop.evidence.summary}"
        )
    out.print()


def _limit_rows(result: Limit, predictions: int = _PREDICTIONS_SHOWN) -> list[Sequence[str | Text]]:
    """The passing sizes, and then onsets and predictions in order of size."""
    unchecked = f"Unchecked from {result.unchecked_from:,}." if result.unchecked_from else ""
    passing = (
        outcome_text(Outcome.OK),
        f"up to {result.largest_ok or 0:,}",
        "measured",
        "",
        unchecked,
    )
    rows: list[tuple[int, Sequence[str | Text]]] = [(0, passing)]
    for onset in result.onsets:
        cells = describe_sizes(onset), onset.basis.value, onset.function or "", onset.note
        rows.append((onset.size, (outcome_text(onset.outcome), *cells)))
    for site in result.predicted[:predictions]:
        cause = f"{site.verdict.capitalize()}: {describe_failure(site)}. "
        cause += describe_value(site)
        cells = describe_prediction(site), "predicted", site.function, cause
        rows.append((site.fails_from or 0, (outcome_text(Outcome.OVERFLOW), *cells)))
    return [row for _, row in sorted(rows, key=lambda row: row[0])]


def heading(conditions: Conditions) -> None:
    out.print(f"{conditions.label} ({_place(conditions)})", style="bold")


def _place(conditions: Conditions) -> str:
    budget, card_bytes = conditions.limits.memory_bytes, conditions.limits.gpu_memory_bytes
    card = f" with {format_bytes(card_bytes)}" if card_bytes else ""
    host = "" if conditions.device == "cpu" else " on the host"
    return f"{conditions.device}{card}, {format_bytes(budget)} budget{host}"


def _seconds(value: float | None) -> str:
    return "-" if value is None else format_seconds(value)


def _bytes(value: int | None) -> str:
    return "-" if value is None else format_bytes(value)


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def memory_formula(formula: str, holders: Sequence[Holder]) -> None:
    out.print(f"At its peak, the operation holds {formula} bytes (predicted).")
    memory_holders(holders)


def memory_holders(holders: Sequence[Holder], formulas: bool = True) -> None:
    cells = {
        "holds": [format_bytes(holder.bytes) for holder in holders],
        "formula": [holder.formula if formulas else "" for holder in holders],
        "line": [(own.location != own.python_line and own.location) or "" for own in holders],
        "function": [holder.function for holder in holders],
    }
    if columns := {name: column for name, column in cells.items() if any(column)}:
        rows = zip(*columns.values(), strict=True)
        print_located(list(columns), rows, holders, right=("holds",))


def print_located(
    columns: Sequence[str],
    rows: Iterable[Sequence[str]],
    found: Sequence[Located],
    right: Sequence[str],
) -> None:
    """A table with a row for each of `found`, and with the user's lines where it has any."""
    if any(own.python_line for own in found):
        columns = *columns, "your code"
        rows = [(*row, own.python_line or "") for row, own in zip(rows, found, strict=True)]
    print_table(columns, rows, right)
    python_lines(found)


def python_lines(found: Iterable[Located]) -> None:
    for line in dict.fromkeys(filter(None, map(describe_python_line, found))):
        out.print(f"  {line}")
