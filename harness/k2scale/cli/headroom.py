"""`headroom`."""

import functools
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from k2scale import api
from k2scale.cli import show
from k2scale.cli.flags import BuildFlags, Json, Libraries, ProbeFlags, WorkloadArgument, panel_flag
from k2scale.cli.output import ConsoleProgress, out, print_json, print_table
from k2scale.errors import BadInputError
from k2scale.findings.answer import Answer
from k2scale.formulas import describe_point
from k2scale.units import format_bytes

if TYPE_CHECKING:
    from k2scale.findings.configuration import Axis
    from k2scale.headroom import Batching, Headroom

_flag = functools.partial(panel_flag, "Batches")


@dataclass(frozen=True)
class BatchingFlags:
    """The fields are named as in `Batching`."""

    max_duration: Annotated[
        float | None, _flag("--max-duration", "SECONDS", "Judge every batch of this much audio.")
    ] = None
    longest: Annotated[float | None, _flag("--longest", "SECONDS", "The longest utterance.")] = None
    shortest: Annotated[
        float | None, _flag("--shortest", "SECONDS", "The shortest utterance. Default: 1.")
    ] = None
    frame_rate: Annotated[
        float | None, _flag("--frame-rate", "N", "The workload's frames a second. Default: 25.")
    ] = None
    symbols_per_second: Annotated[
        float | None, _flag("--symbols-per-second", "N", "Of a transcript. Default: 5.")
    ] = None

    def batching(self) -> "Batching | None":
        from k2scale.findings.batches import Batching

        given = {name: value for name, value in vars(self).items() if value is not None}
        if given and not {"max_duration", "longest"} <= set(given):
            raise BadInputError(
                "Give both --max-duration and --longest, in seconds, as in "
                "--max-duration 1000 --longest 20."
            )
        return Batching(**given) if given else None


def headroom(
    workload: WorkloadArgument,
    batches: BatchingFlags,
    builds: BuildFlags,
    flags: ProbeFlags,
    size: Annotated[
        str | None, typer.Option(metavar="N", help="Such as 2048 or 35M. Or give --max-duration.")
    ] = None,
    libraries: Libraries = None,
    as_json: Json = False,
) -> None:
    """Say whether a configuration fits, and how far each axis can grow.

    Exits with 1 if it fails, and with 3 if that is unknown.
    """
    progress, answers = ConsoleProgress(as_json), []
    settings = flags.settings(progress)
    results = api.sweep_headroom(
        workload,
        size,
        builds.sources(),
        batching=batches.batching(),
        libraries=libraries or (),
        **settings,
    )
    for found in progress.each(results):
        print_json(asdict(found)) if as_json else _show(found)
        answers.append(found.answer)
    raise typer.Exit(Answer.gravest(answers).exit_status)


def _show(found: "Headroom") -> None:
    budget = f"{format_bytes(found.memory_bytes)} of memory"
    if found.device != "cpu":
        size = found.gpu_memory_bytes
        budget = f"a card of {format_bytes(size)}" if size else "a card"
    out.print(f"{found.workload.label} on {found.build.label} ({budget})", style="bold")
    if found.batches:
        _show_batches(found)
    rows = [(_name(axis, found), f"{axis.value:,}", *_limit(axis)) for axis in found.axes]
    columns = ("axis", "value", "largest (predicted)", "stopped by")
    print_table(columns, rows, right=columns[1:3])
    axes = [*found.axes, *filter(None, [found.max_duration_axis])]
    for axis in {axis.formula: axis for axis in axes if axis.formula}.values():
        place = f" ({axis.location})" if axis.location else ""
        out.print(f"{axis.function}{place} needs {axis.formula}.")
        show.python_lines([axis])
        out.print(f"  Past that: {axis.failure} ({axis.site_verdict}).")
        if axis.card_limit and axis.card_limit not in found.reason:
            out.print(f"  {axis.card_limit}")
    if found.peak_bytes is not None and found.peak_interval:
        low, high = map(format_bytes, found.peak_interval)
        basis = f"predicted, from {low} to {high}" if found.peak_error else "measured"
        name = "Peak memory" if found.device == "cpu" else "The card must hold"
        out.print(f"{name}: {format_bytes(found.peak_bytes)} ({basis}).")
    if found.peak_formula:
        show.memory_formula(found.peak_formula, found.holders)
        if found.input_formula != "0":
            out.print(f"Its inputs take {found.input_formula} bytes.")
    elif found.holders and found.holders_at:
        out.print(f"No formula holds this far. With {describe_point(found.holders_at)}, it held:")
        show.memory_holders(found.holders, formulas=False)
    if found.setup_formula:
        out.print(f"Making them takes the most: {found.setup_formula} bytes.")
    chances = (own.summary for own in found.chances)
    for sentence in dict.fromkeys([*found.notes, *chances, *found.unknown]):
        out.print(sentence)
    basis = "" if found.answer is Answer.UNKNOWN else f" ({found.basis})"
    out.print(f"Verdict: {found.verdict}{basis}. {found.reason}")
    if found.max_duration_axis:
        out.print(_describe_largest(found.max_duration_axis))
    if found.next_command:
        out.print(f"Where there is room, this settles it:\n  {found.next_command}")
    out.print()


def _show_batches(found: "Headroom") -> None:
    columns = ("utterances", "seconds", "frames", "symbols", "peak memory", "verdict")
    rows = [
        (
            f"{batch.batch:,}",
            f"{batch.seconds:,g}",
            f"{batch.frames:,}",
            "" if batch.symbols is None else f"{batch.symbols:,}",
            "" if batch.peak_bytes is None else format_bytes(batch.peak_bytes),
            batch.verdict + ("" if batch.verdict == "unknown" else f" ({batch.basis})"),
        )
        for batch in found.batches
    ]
    print_table(columns, rows, right=columns[:-1])
    out.print("\nThe worst of these batches:")


def _describe_largest(axis: "Axis") -> str:
    amount, cause = _limit(axis)
    if axis.stopped_by == "unknown":
        known = "" if amount == "unknown" else f" It is {amount} seconds."
        return f"The largest safe max-duration is unknown.{known}"
    if not axis.largest:
        return f"Largest safe max-duration: {amount} (predicted), stopped by {cause}."
    return f"Largest safe max-duration: {amount} seconds (predicted), stopped by {cause}."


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
