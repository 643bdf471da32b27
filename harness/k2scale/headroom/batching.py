"""icefall's terms, `--max-duration` and `--longest`, as values of a workload's axes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from k2scale.errors import BadInputError
from k2scale.findings.batches import BATCH, FRAMES, SYMBOLS, Batching, Shapes
from k2scale.predict.axes.space import SIZE, Space, list_axes
from k2scale.probe.declaration import Declaration
from k2scale.records import Options

_SHORTEST_SECONDS = 1.0
"""icefall's recipes drop shorter utterances."""
_SYMBOLS_PER_SECOND = 5.0
_MOST = 10**9


def check_batching(
    batching: Batching, workload: Declaration, given: Mapping[str, Any]
) -> tuple[Batching, Options]:
    """With its defaults filled in, and the options with a value for each of its placeholders."""
    for name, value in vars(batching).items():
        has_default = value is None and name in ("shortest", "symbols_per_second")
        if not has_default and not (isinstance(value, int | float) and 0 < value <= _MOST):
            flag = f"--{name.replace('_', '-')}"
            raise BadInputError(f"{flag} is {value!r}. Give a number above 0, and up to 10^9.")
    shortest = batching.shortest or min(_SHORTEST_SECONDS, batching.longest)
    if shortest > batching.longest:
        raise BadInputError("--shortest is above --longest. Swap them, or correct one.")
    if shortest * batching.frame_rate < 1:
        raise BadInputError(
            f"An utterance of {shortest:g} s has no frame at {batching.frame_rate:g} frames a "
            "second. Raise --shortest or --frame-rate."
        )
    if axis := next((name for name in (BATCH, FRAMES) if name in given), None):
        raise BadInputError(f"--max-duration and --longest set {axis}, so drop --set {axis}.")
    if batching.symbols_per_second and SYMBOLS in given:
        raise BadInputError("Give either --symbols-per-second or --set symbols, not both.")
    known = workload.option_names if workload.states_its_options else None
    if batching.symbols_per_second and known is not None and SYMBOLS not in known:
        raise BadInputError(f"{workload.name} has no axis symbols, so drop --symbols-per-second.")
    rate = None if SYMBOLS in given else batching.symbols_per_second or _SYMBOLS_PER_SECOND
    placeholders = {BATCH, FRAMES, SYMBOLS}.intersection(known or ()).difference(workload.options)
    options = {**dict.fromkeys(sorted(placeholders), 1), **given}
    return replace(batching, shortest=shortest, symbols_per_second=rate), options


def find_shapes(
    batching: Batching, workload: Declaration, options: Options, size: int | None
) -> Shapes:
    """Where no axis has the name, the size is the batch. Its unit may say that it is frames."""
    space = Space.of(workload, options, size or 1)
    size_role = FRAMES if workload.unit_with(options) == FRAMES else BATCH
    batch, frames = (
        role if role in space.axes else SIZE if role == size_role and SIZE in space.axes else None
        for role in (BATCH, FRAMES)
    )
    if not (batch and frames):
        raise BadInputError(
            "--max-duration needs the axes batch and frames, of which one may be the size. "
            + list_axes(workload, options)
        )
    if size and space.size_name in (batch, frames):
        raise BadInputError("--max-duration and --longest set the size, so drop --size.")
    if not size and space.size_name not in (batch, frames):
        raise BadInputError(
            f"The size of {workload.name} is neither its batch nor its frames, so add --size N."
        )
    if SYMBOLS not in space.axes[1:]:
        batching = replace(batching, symbols_per_second=None)
    return Shapes(batching, space.point, batch, frames)


def describe_assumptions(shapes: Shapes) -> list[str]:
    batching, rate = shapes.batching, shapes.batching.symbols_per_second
    symbols = f", {rate:g} symbols a second (--symbols-per-second)" if rate else ""
    found = [
        f"Assumed: {batching.frame_rate:g} frames a second (--frame-rate){symbols}, "
        f"and no utterance under {batching.shortest:g} s (--shortest).",
        "A batch is padded to its longest utterance, and max-duration counts the padding, as in "
        "lhotse. Its dynamic samplers go over that where a batch's last utterance is its longest.",
    ]
    if shapes.batch == SIZE:
        found.append("The size is taken to be the number of utterances in a batch.")
    if batching.longest > batching.max_duration:
        found.append("An utterance that is longer than max-duration makes a batch of its own.")
    return found
