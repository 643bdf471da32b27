"""`headroom`: whether a configuration is safe, and how far each axis can grow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from k2scale.arguments import results_flags
from k2scale.errors import BadInputError
from k2scale.findings.answer import Answer
from k2scale.findings.configuration import UNKNOWN, Axis, Configuration
from k2scale.findings.memory import MemoryModel
from k2scale.findings.missing import describe_left_out
from k2scale.headroom.runs import settle, stored_probes
from k2scale.predict import open_tracer
from k2scale.predict.axes.space import SIZE, Space, list_axes, load_declaration
from k2scale.predict.background import beside
from k2scale.predict.memory import model_space
from k2scale.predict.runs import METHOD
from k2scale.probe.catalog import describe_workload
from k2scale.probe.declaration import Declaration
from k2scale.probe.experiment import Build, Experiment, default_memory
from k2scale.probe.machine import this_machine
from k2scale.probe.reuse import Dependencies
from k2scale.records import Basis, Budget, BuildInfo, Holder, Laws, WorkloadInfo
from k2scale.units import GIB, format_bytes

_REPLAY_BYTES = 4 * GIB


@dataclass(frozen=True)
class Headroom:
    """The fields of `headroom --json` (docs/headroom.md)."""

    build: BuildInfo
    workload: WorkloadInfo
    size_name: str
    """What the formulas call the size."""
    memory_bytes: int
    verdict: str
    """`fits`, `unknown`, or the outcome with which it fails."""
    peak_bytes: int | None
    """The whole process's, over the set-up and the operation."""
    operation_bytes: int | None
    """What the operation adds to its inputs."""
    peak_error: float | None
    """0 where the peak is measured."""
    axes: list[Axis]
    exceeded: list[str]
    """The formulas that the configuration breaks, each with its function. The worst is first."""
    unknown: list[str]
    """What could not be judged, of the configuration or of an axis."""
    answer: Answer = Answer.UNKNOWN
    basis: Basis = Basis.PREDICTED
    """Of the verdict. The axes are always predicted."""
    reason: str = ""
    """Why it fails, or what a pass rests on."""
    notes: list[str] = field(default_factory=list)
    """What stayed out of the trace by default."""
    next_command: str | None = None
    """What would settle an unknown verdict."""
    peak_formula: str | None = None
    """Of `operation_bytes`, in the axes' names. None where the memory follows no law."""
    holders: list[Holder] = field(default_factory=list)
    """The lines that hold most of those bytes, the largest first."""
    input_formula: str | None = None
    setup_formula: str | None = None
    """Only where the set-up has the higher peak."""
    peak_interval: tuple[int, int] | None = None


def find_headroom(
    build: Build, experiment: Experiment, size: int, libraries: tuple[str, ...] = ()
) -> Headroom:
    workload, options = load_declaration(build, experiment)
    space, memory_bytes = Space.of(workload, options, size), experiment.limits.memory_bytes
    # Above 0, an axis that is now at 0 has other laws.
    raised = {name: space.moved(name, 1) for name in space.axes if not space.point[name]}
    spaces = [space, *raised.values()]

    def model_all(own: Experiment) -> dict[str, MemoryModel | str]:
        return {repr(one.held): model_space(build, own, workload, one) for one in spaces}

    small = Budget(min(_REPLAY_BYTES, default_memory()), experiment.limits.timeout_seconds)
    await_models = beside(model_all, replace(experiment, limits=small))
    laws = dict(_laws(build, experiment, workload, spaces, libraries))
    for name, least in laws[repr(space.held)].smallest.items():
        if space.point[name] < least:
            raise BadInputError(
                f"{name} is {space.point[name]:,}, but {workload.name} needs at least {least:,}. "
                + list_axes(workload, options)
            )
    experiment.progress.doing("Recording its allocations")
    models = await_models()

    def known_of(own: Space) -> Configuration:
        probes = stored_probes(build, experiment, workload, own)
        key = repr(own.held)
        return Configuration(own.point, memory_bytes, laws[key], probes, memory_model=models[key])

    known = settle(known_of(space), build, experiment, space, libraries)
    above_zero = {name: known_of(own) for name, own in raised.items()}
    axes = [known.axis(name, above_zero.get(name)) for name in space.axes]
    unknown = [*known.missing]
    unknown += (doubt for own in (known, *above_zero.values()) for doubt in own.doubts_of_axes)
    unknown += (
        f"It could not be told whether {axis.function} overflows with {axis.name} above "
        f"{axis.at_least:,}."
        for axis in axes
        if axis.stopped_by == UNKNOWN and axis.function and axis.at_least
    )
    needs_check = known.correctness is Answer.UNKNOWN and "check" not in workload.functions
    can_be_probed = known.answer is Answer.UNKNOWN and not (
        known.is_checked or (needs_check and known.finished)
    )
    if needs_check:
        unknown.append("The workload has no `check`. Add one, so that a probe can test its result.")
    exceeded = [f"{b.function} needs {b.formula} ({b.verdict})" for b in known.broken]
    replayed, peak = known.prediction, known.peak
    return Headroom(
        build=build.info,
        workload=describe_workload(workload, options),
        size_name=space.size_name,
        memory_bytes=memory_bytes,
        verdict=known.verdict,
        answer=known.answer,
        basis=known.basis,
        reason=_reason(known, exceeded),
        peak_bytes=int(peak.typical) if peak else None,
        peak_interval=(int(peak.low), int(peak.high)) if peak else None,
        peak_formula=replayed.formula if replayed else None,
        holders=replayed.holders if replayed else [],
        input_formula=replayed.input_formula if replayed else None,
        setup_formula=replayed.setup_formula if replayed else None,
        operation_bytes=_operation_bytes(known),
        peak_error=round(peak.error, 2) if peak else None,
        axes=[replace(axes[0], name=SIZE), *axes[1:]],
        exceeded=exceeded,
        unknown=list(dict.fromkeys(unknown)),
        notes=list(filter(None, [describe_left_out(known.laws)])),
        next_command=_settling_command(known, build, experiment) if can_be_probed else None,
    )


def _reason(known: Configuration, exceeded: Sequence[str]) -> str:
    if probe := known.failure:
        return f"A probe of size {probe.size:,} failed. {probe.evidence.summary}".strip()
    if exceeded:
        return f"{exceeded[0]}."
    if known.answer is Answer.FAIL:
        return f"It needs more than {format_bytes(known.memory_bytes)}."
    if known.is_checked and known.answer is Answer.PASS:
        return "A probe passed, and its result was checked."
    if known.finished:
        run = "A probe finished" + ("." if known.is_checked else ", but its result is unchecked.")
    elif known.is_too_slow:
        run = "A probe did not end within --timeout."
    else:
        run = "It is too large for a probe on this machine."
    return f"Its laws hold with their whole error. {run}" if known.answer is Answer.PASS else run


def _operation_bytes(known: Configuration) -> int | None:
    if known.finished:
        return known.finished.peak_bytes
    if known.prediction:
        return int(known.prediction.operation_bytes)
    return None


def _settling_command(known: Configuration, build: Build, experiment: Experiment) -> str:
    limits = experiment.limits
    if known.is_too_slow:
        limits = replace(limits, timeout_seconds=10 * limits.timeout_seconds)
    size = str(known.point[known.laws.axes[0]])
    words = experiment.workload, "--size", size, *build.flags, *results_flags(experiment.store)
    return replace(experiment, limits=limits).command("probe", *words)


def _laws(
    build: Build,
    experiment: Experiment,
    workload: Declaration,
    spaces: Sequence[Space],
    libraries: tuple[str, ...],
) -> Iterator[tuple[str, Laws]]:
    store = None if experiment.fresh else experiment.store
    stored = store.read(Laws, containing=build.info.key) if store else []
    with open_tracer(build, [experiment], libraries) as process:
        for key, space in {repr(own.held): own for own in reversed(spaces)}.items():
            held, inputs = (
                describe_workload(workload, space.held),
                Dependencies(build, workload, {}),
            )
            wanted = build.info.key, held.key, this_machine().id, METHOD, sorted(libraries)
            alike = (
                laws
                for laws in reversed(stored)
                if laws.identity == wanted and set(laws.smallest) == set(space.varied)
            )
            laws = next((laws for laws in alike if inputs.unchanged(laws.dependencies)), None)
            if laws is None:
                # Only now, as it imports scipy.
                from k2scale.predict.axes.study import study_overflows

                laws = study_overflows(process, experiment, space, libraries)
            yield key, laws
