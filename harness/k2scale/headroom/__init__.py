"""`headroom`: whether a configuration is safe, and how far each axis can grow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from k2scale.errors import BadInputError
from k2scale.formulas import evaluate, evaluate_peak, largest_below
from k2scale.predict import open_tracer
from k2scale.predict.axes.space import SIZE, Space, list_axes
from k2scale.predict.runs import METHOD
from k2scale.probe.catalog import convert_options, describe_workload, find_workload, is_shipped
from k2scale.probe.declaration import Declaration
from k2scale.probe.experiment import Build, Experiment
from k2scale.probe.machine import this_machine
from k2scale.probe.prober import Prober
from k2scale.probe.reuse import Dependencies
from k2scale.records import Bound, BuildInfo, Laws, Options, Outcome, Verdict, WorkloadInfo

FITS, UNKNOWN = "fits", "unknown"


@dataclass(frozen=True)
class Axis:
    name: str
    value: int
    largest: int | None = None
    """The most that passes while the others keep their values: 0 if none does. None if nothing
    stops it, or if that is unknown."""
    stopped_by: str | None = None
    """`overflow`, `oom` or `unknown`."""
    function: str | None = None
    location: str | None = None
    formula: str | None = None
    failure: str | None = None
    exact: bool = False
    site_verdict: Verdict | None = None
    at_least: int | None = None
    at_most: int | None = None
    """For an unknown axis: how far it is known to pass, and where the known limits stop it."""


@dataclass(frozen=True)
class Headroom:
    """Every figure is predicted."""

    build: BuildInfo
    workload: WorkloadInfo
    size_name: str
    """What the formulas call the size."""
    memory_bytes: int
    verdict: str
    """`fits`, `oom` or `overflow`."""
    peak_bytes: int | None
    """The whole process's, over the set-up and the operation."""
    operation_bytes: int | None
    """What the operation adds to its inputs."""
    peak_error: float | None
    axes: list[Axis]
    exceeded: list[str]
    """The formulas that the configuration breaks, each with its function. The worst is first."""
    unknown: list[str]
    """What could not be judged. With any, `fits` is no promise."""


def find_headroom(
    build: Build, experiment: Experiment, size: int, libraries: tuple[str, ...] = ()
) -> Headroom:
    workload, options = _declared(build, experiment)
    space = Space.of(workload, options, size)
    # Above 0, an axis that is now at 0 has other laws.
    spaces = {name: space if space.point[name] else space.moved(name, 1) for name in space.axes}
    found = dict(_laws(build, experiment, workload, [space, *spaces.values()], libraries))
    laws, budget = found[repr(space.held)], experiment.limits.memory_bytes
    for name, least in laws.smallest.items():
        if space.point[name] < least:
            raise BadInputError(
                f"{name} is {space.point[name]:,}, but {workload.name} needs at least {least:,}. "
                + list_axes(workload, options)
            )
    sure = [each for each in laws.bounds if not each.is_ceiling]
    shares = [(evaluate(each.terms, space.point) / each.safe_limit, each) for each in sure]
    broken = [bound for share, bound in sorted(shares, key=lambda each: -each[0]) if share >= 1]
    memory = laws.memory
    is_oom = memory is not None and memory.most(space.point) > budget
    axes = [_axis(name, own, found[repr(own.held)], budget) for name, own in spaces.items()]
    doubts = [doubt for each in found.values() for doubt in each.doubts]
    doubts += (_doubt(each) for each in axes if each.at_least is not None)
    return Headroom(
        build.info,
        describe_workload(workload, options),
        space.size_name,
        budget,
        Outcome.OVERFLOW.value if broken else Outcome.OOM.value if is_oom else FITS,
        int(memory.peak(space.point)) if memory else None,
        int(evaluate_peak(memory.operation, space.point)) if memory else None,
        memory.error_at(space.point) if memory else None,
        [
            replace(each, name=SIZE if n == 0 else each.name, value=space.point[each.name])
            for n, each in enumerate(axes)
        ],
        [f"{each.function} needs {each.formula} ({each.verdict})" for each in broken],
        list(dict.fromkeys(doubts)),
    )


def _axis(name: str, space: Space, laws: Laws, budget: int) -> Axis:
    axis, stops, doubts = Axis(name, space.point[name]), list[Axis](), list[Axis]()
    along = space.point, name, laws.smallest[name]
    for bound in laws.bounds:
        largest = largest_below(bound.value, bound.safe_limit, *along)
        (doubts if bound.is_ceiling else stops).append(
            _stopped(replace(axis, largest=largest), bound)
        )
    if laws.memory:
        largest = largest_below(laws.memory.most, budget + 1, *along)
        stops.append(replace(axis, largest=largest, stopped_by=Outcome.OOM.value))
    first, safe = _first(stops, axis), _first([*stops, *doubts], axis)
    if laws.doubts:
        return replace(first, largest=None, stopped_by=UNKNOWN, at_most=first.largest)
    if safe is first:
        return first
    unsure = replace(safe, largest=None, stopped_by=UNKNOWN, formula=None)
    return replace(unsure, at_least=safe.largest, at_most=first.largest)


def _first(stops: Sequence[Axis], otherwise: Axis) -> Axis:
    found = (each for each in stops if each.largest is not None)
    return min(found, key=lambda each: each.largest or 0, default=otherwise)


def _doubt(axis: Axis) -> str:
    beyond = f"with {axis.name} above {axis.at_least:,}" if axis.at_least else "here"
    return f"It could not be told whether {axis.function} overflows {beyond}."


def _stopped(axis: Axis, bound: Bound) -> Axis:
    return replace(
        axis,
        stopped_by=Outcome.OVERFLOW.value,
        function=bound.function,
        location=bound.location,
        formula=bound.formula,
        failure=bound.failure,
        exact=bound.exact,
        site_verdict=bound.verdict,
    )


def _declared(build: Build, experiment: Experiment) -> tuple[Declaration, Options]:
    """A stored answer should need no run, so only a user's own rules for options are loaded."""
    workload = find_workload(experiment.workload)
    has_own_rules = "check_options" in workload.functions and not is_shipped(workload)
    if has_own_rules or not workload.states_its_options:
        with Prober(build, replace(experiment, store=None)) as prober:
            workload = prober.workload
    return workload, convert_options(workload, experiment.options)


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
        for key, space in {repr(each.held): each for each in reversed(spaces)}.items():
            held, inputs = (
                describe_workload(workload, space.held),
                Dependencies(build, workload, {}),
            )
            wanted = build.info.key, held.key, this_machine().id, METHOD, sorted(libraries)
            alike = (
                each
                for each in reversed(stored)
                if each.identity == wanted and set(each.smallest) == set(space.varied)
            )
            laws = next((each for each in alike if inputs.unchanged(each.dependencies)), None)
            if laws is None:
                # Only now, as it imports scipy.
                from k2scale.predict.axes.study import Studies

                laws = Studies(process, experiment, libraries).run(space)
            yield key, laws
