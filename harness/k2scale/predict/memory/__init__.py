"""Predict memory from the allocations of small runs (docs/memory.md).

A peak is the largest of many sums, so no one formula fits it. But each block's size is a simple
polynomial. So small runs are chosen (runs.py) and recorded, their blocks are matched (blocks.py)
and fitted (growth.py), and `findings/memory.py` replays the largest run at another size.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from k2scale.errors import UnavailableError
from k2scale.findings.card_memory import CardModel
from k2scale.findings.memory import MemoryModel, describe_memory
from k2scale.formulas import differs_only_in
from k2scale.predict.axes.space import Space, load_declaration
from k2scale.predict.stand_in import stand_in, why_no_stand_in
from k2scale.probe.catalog import describe_workload
from k2scale.probe.declaration import Declaration
from k2scale.probe.experiment import Build, Experiment
from k2scale.probe.machine import this_machine
from k2scale.probe.reuse import Dependencies
from k2scale.probe.transcript import anonymize
from k2scale.records import Outcome, Replay, Trace
from k2scale.records.replays import FAR_SIZE

METHOD = 4
"""It rises whenever stored replays should be made again."""
NO_MEMRAY = "memray cannot be installed."
_LARGEST_PART = 16
"""As a multiple of the largest small run."""


def model_memory(
    build: Build, experiment: Experiment, every_axis: bool = True
) -> MemoryModel | str:
    """For any size, with the other axes around their values in `experiment`. Or why there is none.

    Without `every_axis` it is quicker, and holds only for those values.
    """
    workload, options = load_declaration(build, experiment)
    space = Space.along_size(workload, options, FAR_SIZE, every_axis)
    return model_space(build, experiment, workload, space)


def model_space(
    build: Build, experiment: Experiment, workload: Declaration, space: Space
) -> MemoryModel | str:
    """The stored model if one serves the space's point, and else a new one."""
    if experiment.device != "cpu":
        return "It is not predicted for a GPU."
    model = _model(build, experiment, workload, space)
    return model if isinstance(model, str) else model.blind_spot or model


def model_card(
    build: Build, experiment: Experiment, workload: Declaration, space: Space
) -> CardModel | str:
    """What the experiment's card must hold, from runs on the CPU. Or why that is not known."""
    model = why_no_stand_in(workload) or _card_model(build, experiment, workload, space)
    if isinstance(model, str):
        return model
    if not (model.blind_spot or model.is_tight(space.point)):
        axes = _axes_to_cut(model.replay, space)
        model = with_parts(build, experiment, workload, space, model, axes)
    return model.blind_spot or model


def with_parts(
    build: Build,
    experiment: Experiment,
    workload: Declaration,
    space: Space,
    model: CardModel,
    axes: Sequence[str],
) -> CardModel:
    """With large parts of the space's point, along the first of `axes` that allows them."""
    for axis in axes:
        parts = _card_model(build, experiment, workload, space, axis)
        if not isinstance(parts, str):
            return CardModel(model.host.replay, space.point, parts)
    return model


def _card_model(
    build: Build,
    experiment: Experiment,
    workload: Declaration,
    space: Space,
    along: str | None = None,
) -> CardModel | str:
    on_cpu = stand_in(workload, replace(experiment, options=space.fixed))
    model = _model(build, on_cpu, workload, replace(space, fixed=dict(on_cpu.options)), along)
    return model if isinstance(model, str) else CardModel(model.replay, space.point)


def _axes_to_cut(small: Replay, space: Space) -> list[str]:
    """Parts along the size are most like the whole, unless even the least is far too large."""
    shortfalls = {name: space.point[name] / small.reached[name] for name in space.varied}
    size_name, farthest = small.size_name, max(shortfalls, key=shortfalls.__getitem__)
    least_part = math.prod(shortfalls.values()) / space.point[size_name]
    return list(dict.fromkeys([size_name, farthest] if least_part < _LARGEST_PART else [farthest]))


def _model(
    build: Build,
    experiment: Experiment,
    workload: Declaration,
    space: Space,
    along: str | None = None,
) -> MemoryModel | str:
    model = _stored(build, experiment, workload, space, along)
    if model is None:
        from k2scale.predict.memory.record import record_replay  # Only now, as it imports scipy.

        try:
            model = MemoryModel(record_replay(build, experiment, space, along))
        except UnavailableError as error:
            return " ".join(anonymize(str(error), [workload.path.parent]).split())
        if experiment.store:
            experiment.store.append(model.replay)
    return model


def with_formula(trace: Trace, build: Build, experiment: Experiment) -> Trace:
    """With the memory at the largest size that the workload should reach."""
    if trace.outcome is not Outcome.OK or experiment.device != "cpu":
        return trace
    return describe_memory(trace, model_memory(build, experiment), experiment.limits.memory_bytes)


def _stored(
    build: Build, experiment: Experiment, workload: Declaration, space: Space, along: str | None
) -> MemoryModel | None:
    if experiment.fresh or not experiment.store:
        return None
    inputs, size_name = Dependencies(build, workload, space.fixed), space.size_name
    for replay in reversed(experiment.store.read(Replay, containing=build.info.key)):
        was, model = replay.conditions, MemoryModel(replay)
        varied = {name: replay.aim[name] for name in space.varied if replay.aim.get(name)}
        options = {**space.held, **varied, size_name: was.workload.options.get(size_name)}
        asked = describe_workload(workload, {k: v for k, v in options.items() if v is not None})
        if (
            (was.build.key, was.machine.id) == (build.info.key, this_machine().id)
            and (replay.method, replay.along, was.workload.key) == (METHOD, along, asked.key)
            and list(varied) == space.varied
            and inputs.unchanged(replay.dependencies)
        ):
            point = {**replay.aim, **space.point}
            has_no_aim = point[size_name] == FAR_SIZE
            if differs_only_in(size_name, point, replay.aim) if has_no_aim else model.serves(point):
                return model
    return None
