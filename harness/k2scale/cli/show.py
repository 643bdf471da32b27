"""Workloads and their measurements, laid out for a terminal."""

from collections.abc import Iterable, Mapping, Sequence

from rich.text import Text

from k2scale.cli.output import out, outcome_text, print_table
from k2scale.limits.find import describe_sizes
from k2scale.limits.scale import Scaling
from k2scale.records import Conditions, Limit, Outcome, Probe
from k2scale.runner.declaration import Declaration
from k2scale.units import format_bytes, format_seconds


def workloads(found: Iterable[Declaration]) -> None:
    def option(workload: Declaration, key: str) -> str:
        default = workload.options[key]
        others = [str(each) for each in workload.choices.get(key, ()) if each != default]
        return f"{key}={'|'.join([str(default), *others])}"

    print_table(
        ("workload", "size counts", "options (default first)"),
        (
            (each.name, each.unit, " ".join(option(each, key) for key in each.options))
            for each in found
        ),
    )


def probe(result: Probe) -> None:
    heading(result.conditions)
    place = (
        ", unchecked" * result.unchecked if result.outcome is Outcome.OK else f" in {result.phase}"
    )
    out.print(Text.assemble(f"size {result.size:,}: ", outcome_text(result.outcome), place))
    basis = "sampled" if result.peak_sampled else "measured"
    facts = {
        "cause": result.evidence.summary,
        "evidence": result.evidence.line,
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
    if result.onsets:
        passing = (outcome_text(Outcome.OK), f"up to {result.largest_ok:,}", "measured", "")
        print_table(
            ("outcome", result.conditions.workload.unit, "basis", "cause"),
            [
                passing,
                *(
                    (outcome_text(o.outcome), describe_sizes(o), o.basis.value, o.note)
                    for o in result.onsets
                ),
            ],
        )
    out.print(result.summary)
    cost = f"{result.probes} probe{'s' * (result.probes != 1)} run and {result.reused} reused"
    out.print(f"{cost}, in {_seconds(result.wall_seconds)}.\n", style="dim")


def limits(results: Sequence[Limit]) -> None:
    """Several searches of one build, under one budget, in one table."""
    conditions = results[0].conditions
    budget = format_bytes(conditions.limits.memory_bytes)
    out.print(
        f"Limits of {conditions.build.label} ({conditions.device}, {budget} budget)", style="bold"
    )
    rows: list[Sequence[str | Text]] = []
    for result in results:
        workload = result.conditions.workload
        rows += [
            (
                workload.label,
                outcome_text(o.outcome),
                describe_sizes(o),
                workload.unit,
                o.basis.value,
            )
            for o in result.onsets
        ] or [(workload.label, "", result.summary, "", "")]
    print_table(("workload", "outcome", "begins", "unit", "basis"), rows)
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
    if stop := result.stopped_by:
        out.print(
            f"Size {stop.size:,} gives {stop.outcome} in {stop.phase}. {stop.evidence.summary}"
        )
    out.print()


def heading(conditions: Conditions) -> None:
    out.print(
        f"{conditions.workload.label} on {conditions.build.label} "
        f"({conditions.device}, {format_bytes(conditions.limits.memory_bytes)} budget)",
        style="bold",
    )


def _seconds(value: float | None) -> str:
    return "-" if value is None else format_seconds(value)


def _bytes(value: int | None) -> str:
    return "-" if value is None else format_bytes(value)


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())
