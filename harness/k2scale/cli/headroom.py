"""`headroom`."""

from dataclasses import asdict
from typing import TYPE_CHECKING

import typer

from k2scale import api
from k2scale.cli.flags import (
    BuildFlags,
    Json,
    Libraries,
    ProbeFlags,
    Size,
    WorkloadArgument,
    expand_groups,
)
from k2scale.cli.output import ConsoleProgress, out, print_json, print_table
from k2scale.records import Verdict
from k2scale.units import format_bytes

if TYPE_CHECKING:
    from k2scale.headroom import Axis, Headroom


def register(app: typer.Typer) -> None:
    app.command()(expand_groups(headroom))


def headroom(
    workload: WorkloadArgument,
    size: Size,
    builds: BuildFlags,
    flags: ProbeFlags,
    libraries: Libraries = None,
    as_json: Json = False,
) -> None:
    """Say whether a configuration fits, and how far each axis can grow. Exits with 1 if not."""
    progress, verdicts = ConsoleProgress(), []
    settings = flags.settings(progress)
    answers = api.sweep_headroom(
        workload, size, builds.sources(), libraries=libraries or (), **settings
    )
    for each in progress.each(answers):
        print_json({**asdict(each), "basis": "predicted"}) if as_json else _show(each)
        verdicts.append(each.verdict)
    raise typer.Exit(int(set(verdicts) != {"fits"}))


def _show(found: "Headroom") -> None:
    budget = format_bytes(found.memory_bytes)
    out.print(f"{found.workload.label} on {found.build.label} ({budget} of memory)", style="bold")
    names = [found.size_name if each.name == "size" else each.name for each in found.axes]
    rows = [
        (name if name == axis.name else f"size ({name})", f"{axis.value:,}", *_limit(axis))
        for name, axis in zip(names, found.axes, strict=True)
    ]
    print_table(("axis", "value", "largest", "stopped by"), rows, right=("value", "largest"))
    for axis in {each.formula: each for each in found.axes if each.formula}.values():
        place = f" ({axis.location})" if axis.location else ""
        doubt = " It is undecided whether this does harm." * (
            axis.site_verdict is Verdict.UNDECIDED
        )
        out.print(f"{axis.function}{place} needs {axis.formula}.")
        out.print(f"  Past that: {axis.failure}.{doubt}")
    if found.peak_bytes is not None:
        out.print(f"Peak memory: {format_bytes(found.peak_bytes)}, within {found.peak_error:.0%}.")
    for doubt in found.unknown:
        out.print(doubt)
    out.print(f"Verdict: {found.verdict}{_reason(found)} All figures are predicted.\n")


def _limit(axis: "Axis") -> tuple[str, str]:
    if axis.largest is None:
        ends = [f"at least {axis.at_least:,}"] if axis.at_least else []
        ends += [] if axis.at_most is None else [f"at most {axis.at_most:,}"]
        return (", ".join(ends) or "unknown", "unknown") if axis.stopped_by else ("any", "nothing")
    figure = f"{axis.largest:,}" if axis.largest else "none"
    cause = f"overflow in {axis.function}" if axis.function else "memory"
    return f"{'about ' * (not axis.exact and axis.largest > 0)}{figure}", cause


def _reason(found: "Headroom") -> str:
    if found.exceeded:
        return f", as {found.exceeded[0]}."
    if found.verdict == "oom" and (found.peak_bytes or 0) <= found.memory_bytes:
        return ", as the peak is too near the memory to be called safe."
    is_unsure = found.unknown and found.verdict == "fits"
    return ", but only in what could be judged: it is not known to be safe." if is_unsure else "."
