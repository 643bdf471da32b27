"""`headroom`."""

from dataclasses import asdict
from typing import TYPE_CHECKING

import typer

from k2scale import api
from k2scale.cli import show
from k2scale.cli.flags import BuildFlags, Json, Libraries, ProbeFlags, Size, WorkloadArgument
from k2scale.cli.output import ConsoleProgress, out, print_json, print_table
from k2scale.findings.answer import Answer
from k2scale.units import format_bytes

if TYPE_CHECKING:
    from k2scale.findings.configuration import Axis
    from k2scale.headroom import Headroom


def headroom(
    workload: WorkloadArgument,
    size: Size,
    builds: BuildFlags,
    flags: ProbeFlags,
    libraries: Libraries = None,
    as_json: Json = False,
) -> None:
    """Say whether a configuration fits, and how far each axis can grow.

    Exits with 1 if it fails, and with 3 if that is unknown.
    """
    progress, answers = ConsoleProgress(as_json), []
    settings = flags.settings(progress)
    results = api.sweep_headroom(
        workload, size, builds.sources(), libraries=libraries or (), **settings
    )
    for found in progress.each(results):
        print_json(asdict(found)) if as_json else _show(found)
        answers.append(found.answer)
    raise typer.Exit(Answer.gravest(answers).exit_status)


def _show(found: "Headroom") -> None:
    budget = format_bytes(found.memory_bytes)
    out.print(f"{found.workload.label} on {found.build.label} ({budget} of memory)", style="bold")
    rows = [(_name(axis, found), f"{axis.value:,}", *_limit(axis)) for axis in found.axes]
    columns = ("axis", "value", "largest (predicted)", "stopped by")
    print_table(columns, rows, right=columns[1:3])
    for axis in {axis.formula: axis for axis in found.axes if axis.formula}.values():
        place = f" ({axis.location})" if axis.location else ""
        out.print(f"{axis.function}{place} needs {axis.formula}.")
        out.print(f"  Past that: {axis.failure} ({axis.site_verdict}).")
    if found.peak_bytes is not None and found.peak_interval:
        low, high = map(format_bytes, found.peak_interval)
        basis = f"predicted, from {low} to {high}" if found.peak_error else "measured"
        out.print(f"Peak memory: {format_bytes(found.peak_bytes)} ({basis}).")
    if found.peak_formula:
        show.memory_formula(found.peak_formula, found.holders)
        out.print(f"Its inputs take {found.input_formula} bytes.")
    if found.setup_formula:
        out.print(f"Making them takes the most: {found.setup_formula} bytes.")
    for sentence in (*found.notes, *found.unknown):
        out.print(sentence)
    basis = "" if found.answer is Answer.UNKNOWN else f" ({found.basis})"
    out.print(f"Verdict: {found.verdict}{basis}. {found.reason}")
    if found.next_command:
        out.print(f"Where there is room, this settles it:\n  {found.next_command}")
    out.print()


def _name(axis: "Axis", found: "Headroom") -> str:
    is_named = axis.name == "size" and found.size_name != "size"
    return f"size ({found.size_name})" if is_named else axis.name


def _limit(axis: "Axis") -> tuple[str, str]:
    if axis.stopped_by is None:
        return "any", "nothing"
    if axis.largest is None:
        ends = [f"at least {axis.at_least:,}"] if axis.at_least else []
        ends += [] if axis.at_most is None else [f"at most {axis.at_most:,}"]
        return ", ".join(ends) or "unknown", "unknown"
    cause = f"overflow in {axis.function}" if axis.function else "memory"
    if not axis.largest:
        return "none", cause
    return f"{axis.largest:,}" if axis.exact else f"about {axis.largest:,}", cause
