"""`headroom`: whether a configuration is safe, and how far each axis can grow."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from k2scale.arguments import results_flags
from k2scale.errors import UnavailableError
from k2scale.findings.answer import Answer
from k2scale.findings.batches import SYMBOLS, Batches, Shapes
from k2scale.findings.batches import Batching as Batching
from k2scale.findings.card import ANY_CARD, CardConfiguration, Chance
from k2scale.findings.card_limits import PREDICTED_NOTE
from k2scale.findings.configuration import UNKNOWN, Axis, Configuration
from k2scale.findings.missing import describe_left_out
from k2scale.findings.wording import Located, describe_card_limit, describe_python_line
from k2scale.formulas import Point
from k2scale.headroom.batching import describe_assumptions, find_shapes
from k2scale.headroom.laws import gather
from k2scale.headroom.runs import Question, settle
from k2scale.predict.axes.space import SIZE, Space, load_declaration
from k2scale.predict.stand_in import why_no_stand_in
from k2scale.probe.catalog import describe_workload
from k2scale.probe.experiment import Build, Experiment
from k2scale.records import Basis, BuildInfo, Holder, Options, Phase, PythonLine, WorkloadInfo
from k2scale.units import format_bytes


@dataclass(frozen=True)
class Batch:
    batch: int
    seconds: float
    frames: int
    symbols: int | None
    peak_bytes: int | None
    verdict: str
    basis: Basis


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
    """What was assumed, and what stayed out of the traces."""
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
    batching: Batching | None = None
    """With one, the verdict is of all its batches, and the fields above are of the worst."""
    batches: list[Batch] = field(default_factory=list)
    """Those that were judged one by one, the longest first."""
    largest_max_duration: int | None = None
    """The most seconds that are known to be safe."""
    max_duration_axis: Axis | None = None
    """What stops it there."""
    python_line: str | None = None
    python_call: str | None = None
    """Where the user's own code meets the failure that `reason` gives."""
    holders_at: dict[str, int] | None = None
    """The configuration, or the largest small run if there is no `peak_formula`."""
    device: str = "cpu"
    gpu_memory_bytes: int | None = None
    """For a card, the figures of memory above are those on it, and are held against this."""
    chances: list[Chance] = field(default_factory=list)
    """The card's windows that a count may fall in, as it depends on the data."""


def find_headroom(
    build: Build,
    experiment: Experiment,
    size: int | None,
    libraries: tuple[str, ...] = (),
    batching: Batching | None = None,
) -> Headroom:
    workload, options = load_declaration(build, replace(experiment, device="cpu"))
    if obstacle := experiment.device != "cpu" and why_no_stand_in(workload):
        raise UnavailableError(f"Nothing can be predicted of {workload.name}. {obstacle}")
    question = Question(build, experiment, workload, libraries)
    if batching:
        return _judge_batches(question, options, find_shapes(batching, workload, options, size))
    assert size
    space = Space.of(workload, options, size)
    # Above 0, an axis that is now at 0 has other laws.
    raised = {name: space.moved(name, 1) for name in space.axes if not space.point[name]}
    first, *others = gather(question, [space, *raised.values()])
    above_zero = dict(zip(raised, others, strict=True))
    return _describe(settle(first, question, space), above_zero, question, options)


def _judge_batches(question: Question, options: Options, shapes: Shapes) -> Headroom:
    size_name = next(iter(shapes.others))

    def space_at(point: Point) -> Space:
        return Space.of(question.workload, options_at(point), point[size_name])

    def options_at(point: Point) -> Options:
        own = {**options, **{name: point[name] for name in shapes.axes}}
        return {name: value for name, value in own.items() if name != size_name}

    def question_at(point: Point) -> Question:
        return replace(question, experiment=replace(question.experiment, options=options_at(point)))

    def settled(known: Configuration) -> Configuration:
        space = space_at(known.point)
        known = replace(known, probes=question.stored_probes(space))
        if isinstance(known, CardConfiguration):
            known = replace(known, has_varied_lengths=True)
        # A trace takes a minute, and those of the two ends reach the largest batch and length.
        return settle(known, question_at(known.point), space, may_trace=known.point in shapes.ends)

    ends = gather(question_at(shapes.ends[0]), list(map(space_at, shapes.ends)))
    batches = Batches(shapes, list(map(settled, ends)))
    while point := batches.wanted:
        known = batches.nearest_end(point).at(point)
        batches = replace(batches, others=[*batches.others, settled(known)])
    worst, axis = batches.worst, batches.axis
    untraced = filter(None, (end.untraced_note for end in batches.ends))
    found = _describe(worst, {}, question_at(worst.point), options_at(worst.point))
    chances = max(map(_chances, batches.judged), key=lambda own: sum(c.chance for c in own))
    return replace(
        found,
        verdict=batches.verdict,
        answer=batches.answer,
        basis=batches.basis,
        reason=" ".join(batches.missing) or found.reason,
        unknown=list(dict.fromkeys([*found.unknown, *batches.doubts])),
        notes=list(dict.fromkeys([*describe_assumptions(shapes), *found.notes, *untraced])),
        chances=chances,
        batching=shapes.batching,
        batches=[_describe_batch(known, shapes) for known in batches.judged],
        largest_max_duration=axis.at_least if axis.stopped_by == UNKNOWN else axis.largest,
        max_duration_axis=axis,
    )


def _describe_batch(known: Configuration, shapes: Shapes) -> Batch:
    frames = known.point[shapes.frames]
    return Batch(
        batch=known.point[shapes.batch],
        seconds=frames / shapes.batching.frame_rate,
        frames=frames,
        symbols=known.point.get(SYMBOLS),
        peak_bytes=int(known.peak.typical) if known.peak else None,
        verdict=known.verdict,
        basis=known.basis,
    )


def _describe(
    known: Configuration,
    above_zero: Mapping[str, Configuration],
    question: Question,
    options: Options,
) -> Headroom:
    build, experiment, workload = question.build, question.experiment, question.workload
    names = [name for name in known.laws.axes if known.point[name] or name in above_zero]
    axes = [known.axis(name, above_zero.get(name)) for name in names]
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
    if needs_check and workload.command:
        unknown.append(
            "Nothing checks the script's result. If it prints a checksum, that may help."
        )
    elif needs_check:
        unknown.append("The workload has no `check`. Add one, so that a probe can test its result.")
    exceeded = [f"{b.function} needs {b.formula} ({b.verdict})" for b in known.broken]
    replayed, peak, culprit = known.prediction, known.peak, _culprit(known)
    held = replayed or known.largest_small_run
    is_card = isinstance(known, CardConfiguration)
    notes = [describe_left_out(known.laws), known.untraced_note]
    if isinstance(known, CardConfiguration) and known.basis is Basis.PREDICTED:
        notes += known.preloaded_note, f"{PREDICTED_NOTE} The host's memory was not judged."
    return Headroom(
        build=build.info,
        workload=describe_workload(workload, options),
        size_name=names[0],
        memory_bytes=experiment.limits.memory_bytes,
        device=experiment.device,
        gpu_memory_bytes=known.memory_bytes if is_card and known.memory_bytes != ANY_CARD else None,
        chances=_chances(known),
        verdict=known.verdict,
        answer=known.answer,
        basis=known.basis,
        reason=_reason(known, exceeded) + _your_line(culprit),
        python_line=culprit.python_line,
        python_call=culprit.python_call,
        peak_bytes=int(peak.typical) if peak else None,
        peak_interval=(int(peak.low), int(peak.high)) if peak else None,
        peak_formula=replayed.formula if replayed else None,
        holders=held.holders if held else [],
        holders_at=dict(held.point) if held else None,
        input_formula=replayed.input_formula if replayed else None,
        setup_formula=replayed.setup_formula if replayed else None,
        operation_bytes=known.operation_bytes,
        peak_error=round(peak.error, 2) if peak else None,
        axes=[replace(axes[0], name=SIZE), *axes[1:]],
        exceeded=exceeded,
        unknown=list(dict.fromkeys(unknown)),
        notes=list(filter(None, notes)),
        next_command=_settling_command(known, build, experiment) if can_be_probed else None,
    )


def _chances(known: Configuration) -> list[Chance]:
    return known.chances if isinstance(known, CardConfiguration) else []


def _culprit(known: Configuration) -> Located:
    """A wrong result shows only in the check, so there the broken law knows better."""
    probe, replayed = known.failure, known.prediction
    suspects: list[Located] = [*known.broken[:1]]
    if probe:
        suspects.insert(len(suspects) if probe.phase is Phase.CHECK else 0, probe.evidence)
    elif not suspects and known.answer is Answer.FAIL and replayed and not replayed.setup_formula:
        suspects += replayed.holders[:1]
    return next((suspect for suspect in suspects if suspect.python_line), PythonLine())


def _your_line(culprit: Located) -> str:
    line = describe_python_line(culprit)
    return line and f" In your code, see {line}"


def _reason(known: Configuration, exceeded: Sequence[str]) -> str:
    if probe := known.failure:
        where = "" if probe in known.probes else " on the CPU"
        return f"A probe of size {probe.size:,} failed{where}. {probe.evidence.summary}".strip()
    if exceeded:
        worst = known.broken[0]
        return f"{exceeded[0]}. {describe_card_limit(worst) if worst.card_limit else ''}".strip()
    if known.answer is Answer.FAIL:
        return f"It needs more than {format_bytes(known.memory_bytes)}."
    if known.is_checked and known.answer is Answer.PASS:
        return "A probe passed, and its result was checked."
    if known.finished:
        run = "A probe finished" + ("." if known.is_checked else ", but its result is unchecked.")
    elif known.is_too_slow:
        run = "A probe did not end within --timeout."
    elif isinstance(known, CardConfiguration):
        run = "No card ran it."
    else:
        run = "It is too large for a probe on this machine."
    return f"Its laws hold with their whole error. {run}" if known.answer is Answer.PASS else run


def _settling_command(known: Configuration, build: Build, experiment: Experiment) -> str:
    limits = experiment.limits
    if known.is_too_slow:
        limits = replace(limits, timeout_seconds=10 * limits.timeout_seconds)
    size = str(known.point[known.laws.axes[0]])
    words = experiment.workload, "--size", size, *build.flags, *results_flags(experiment.store)
    return replace(experiment, limits=limits).command("probe", *words)
