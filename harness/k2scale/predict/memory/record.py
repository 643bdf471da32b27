"""Makes the replay of one workload on one build, and holds it against plain probes."""

from __future__ import annotations

import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from k2scale.builds.env.provision import with_tools
from k2scale.errors import K2ScaleError, UnavailableError
from k2scale.formulas import Point, evaluate
from k2scale.growth import MEMORY_NOISE
from k2scale.predict.axes.fits import Reals
from k2scale.predict.axes.space import Space
from k2scale.predict.memory import METHOD, NO_MEMRAY
from k2scale.predict.memory.blocks import Blocks, Timeline, match_blocks, read_blocks
from k2scale.predict.memory.growth import fit_growths
from k2scale.predict.memory.recorder import Recorder, RecordingHost, Run
from k2scale.predict.memory.runs import (
    AMPLE_BYTES,
    AMPLE_SECONDS,
    PART_SECONDS,
    Runs,
    Sampler,
    run_parts,
)
from k2scale.probe.catalog import find_workload
from k2scale.probe.experiment import Build, Experiment
from k2scale.probe.prober import Prober
from k2scale.probe.python_lines import FileLine, name_line
from k2scale.probe.reuse import Dependencies
from k2scale.probe.transcript import anonymize
from k2scale.records import (
    Allocation,
    Conditions,
    FailedRun,
    Outcome,
    Peak,
    PythonLine,
    Replay,
    Span,
)
from k2scale.symbols import find_array_maker, find_caller
from k2scale.units import KIB, MAX_SIZE
from k2scale.worker.allocations import LARGE_BLOCK_BYTES

_ENVIRONMENT = {
    "MALLOC_MMAP_THRESHOLD_": str(LARGE_BLOCK_BYTES),
    # Threads that spin would take most of a small run's time on a busy machine.
    "OMP_WAIT_POLICY": "passive",
}
_LEAST_FIXED_BLOCK = 64 * KIB
_MANY_BLOCKS, _MOST_BLOCKS = 32, 1024
_PROBES = _FEWEST_VALUES = 3
# The fields of an allocation, before and after its spans.
_Site = tuple[str, str | None, str, int]
_Details = tuple[int | None, str, int | None]


def record_replay(
    build: Build, experiment: Experiment, space: Space, along: str | None = None
) -> Replay:
    """From small runs, or from large parts of the space's point that are cut `along` one axis.

    Raises UnavailableError where memray cannot be had, or the runs fail.
    """
    began, progress = time.monotonic(), experiment.progress
    try:
        tooled = with_tools(build, ["memray"], progress)
    except K2ScaleError as error:
        raise UnavailableError(f"{NO_MEMRAY} {error}") from error
    tooled = replace(tooled, env={**tooled.env, **_ENVIRONMENT})
    options = space.options
    limits = experiment.limits
    if along:  # Nothing tells how long even the least part takes.
        limits = replace(limits, timeout_seconds=min(limits.timeout_seconds, 5 * PART_SECONDS))
    quiet = Experiment(experiment.workload, limits, options)
    host = RecordingHost(tooled, find_workload(quiet.workload), quiet.limits)
    with Prober(tooled, quiet, host) as prober:
        with tempfile.TemporaryDirectory(prefix="k2scale-") as folder:
            recorder = Recorder(prober, host, space, Path(folder), progress)
            runs = run_parts(recorder, space, along) if along else Sampler(recorder, space).run()
            blocks = read_blocks(recorder.read_blocks())
            progress.doing("Fitting the laws of its memory")
            name = partial(host.opening.python_line, folders=[prober.workload.path.parent])
            assembly = _Assembly(blocks, runs, space.point, [along] if along else space.varied)
            replay = assembly.replay(prober.conditions, recorder, name)
        progress.doing("Holding the laws of its memory against probes")
        probes = list(_calibrating_probes(prober, space, runs))
        read = Dependencies(build, prober.workload, space.fixed).record(host.opening, *host.probes)
    folders = [prober.workload.path.parent]
    return replace(
        replay,
        along=along,
        preloaded_bytes=runs.ladder[-1].preloaded_bytes,
        probes=probes,
        shapes=[Peak(dict(run.point), blocks[run.number].peak) for run in runs.other_shapes],
        stretched=[dict(run.point) for run in runs.stretched],
        failures=[FailedRun(dict(point), anonymize(how, folders)) for point, how in runs.failures],
        dependencies=read,
        wall_seconds=time.monotonic() - began,
    )


class _Assembly:
    def __init__(
        self, blocks: Sequence[Blocks], runs: Runs, aim: Point, varied: Sequence[str]
    ) -> None:
        self._runs, self._aim = runs, aim
        fitted = [blocks[run.number] for run in runs.fitted]
        columns: dict[bytes, int] = {}

        def number_of(column: Reals) -> int:
            return columns.setdefault(column.tobytes(), len(columns))

        most_blocks = _MANY_BLOCKS if runs.are_parts else _MOST_BLOCKS
        self._growth_of = {
            source: number_of(column)
            for source, column in match_blocks(fitted, len(runs.ladder), most_blocks)
            # Small blocks that never grow are part of the fixed cost.
            if np.nanmax(column) > np.nanmin(column) or np.nanmax(column) >= _LEAST_FIXED_BLOCK
        }
        self._piece_of = {
            source: number_of(np.array([run.largest(source.stack) for run in fitted]))
            for source in self._growth_of
            if source.place is None
        }
        top = blocks[runs.ladder[-1].number]
        self._count_of = {
            source: number_of(
                np.array([r.most_blocks.get(source.stack, np.nan) for r in fitted], float)
            )
            for source in self._piece_of
            if top.most_blocks[source.stack] > _MANY_BLOCKS
        }
        self._growths = fit_growths([*map(np.frombuffer, columns)], runs, varied)
        sizes = [max(0, evaluate(growth.terms, aim)) for growth in self._growths]
        self._timeline = Timeline(
            top,
            blocks[runs.with_pages.number] if runs.with_pages else None,
            {source: sizes[number] for source, number in self._growth_of.items()},
        )

    def replay(
        self,
        conditions: Conditions,
        recorder: Recorder,
        name: Callable[[Iterable[FileLine]], PythonLine],
    ) -> Replay:
        stacks = recorder.read_stacks(sorted({source.stack for source in self._growth_of}))
        places = {number: _place(stack) for number, stack in stacks.items()}
        lines = {n: name(frame[1:] for frame in stack["caller"]) for n, stack in stacks.items()}
        distinct = list(dict.fromkeys(lines.values()))
        makers = {number: find_array_maker(stack["native"]) for number, stack in stacks.items()}
        spans: dict[tuple[_Site, _Details], list[Span]] = defaultdict(list)
        for source, number in self._growth_of.items():
            details = self._piece_of.get(source), makers[source.stack], self._count_of.get(source)
            key = (*places[source.stack], number), details
            line = distinct.index(lines[source.stack])
            spans[key] += (replace(span, line=line) for span in self._timeline.spans(source))
        return Replay(
            conditions,
            dict(self._aim),
            dict(self._runs.ladder[-1].point),
            self._growths,
            [Allocation(*site, own, *details) for (site, details), own in spans.items() if own],
            self._timeline.operation_start,
            unvaried=[
                name
                for name in self._aim
                if len({run.point[name] for run in self._runs.fitted}) < _FEWEST_VALUES
            ],
            runs=len(self._runs.fitted),
            method=METHOD,
            python_lines=distinct,
        )


def _place(stack: Mapping[str, Any]) -> tuple[str, str | None, str]:
    caller = find_caller(stack["native"], stack["python"])
    location = caller.native_line or (name_line(*caller.python[1:]) if caller.python else None)
    return caller.function, location, stack["allocator"]


def _calibrating_probes(prober: Prober, space: Space, runs: Runs) -> Iterator[Peak]:
    """Without memray's cost, they may go on past the top of the ladder."""
    rungs, size_name = _halving_rungs(runs.ladder), space.size_name
    points, first = [rung.point for rung in rungs], None
    for point in points:
        probe = space.prober_at(prober, point).probe(point[size_name])
        if probe.outcome is not Outcome.OK:
            if first:
                return
            raise UnavailableError(f"A small probe gave {probe.outcome}. {probe.evidence.summary}")
        first = first or probe
        yield Peak(dict(point), probe.resident_bytes or 0)
        grown = (probe.resident_bytes or 0) - (first.resident_bytes or 0) + rungs[0].peak_bytes
        slowed = probe.busy_seconds - first.busy_seconds
        is_cheap = 2 * grown <= AMPLE_BYTES and slowed <= AMPLE_SECONDS
        if point is points[-1] and is_cheap and 2 * point[size_name] <= MAX_SIZE:
            points.append({**point, size_name: 2 * point[size_name]})


def _halving_rungs(ladder: Sequence[Run]) -> Sequence[Run]:
    """The top, after others that each add about half as much memory as the next."""

    def grown(rung: Run) -> int:
        return rung.peak_bytes - ladder[0].peak_bytes

    rungs = [ladder[-1]]
    for rung in reversed(ladder):
        if len(rungs) < _PROBES and 0 <= grown(rung) < 0.6 * grown(rungs[0]):
            rungs.insert(0, rung)
    # Where the runs hardly grew, the memory may lie in another process, which only a probe sees.
    return (
        rungs if len(rungs) == _PROBES and grown(ladder[-1]) >= MEMORY_NOISE else ladder[-_PROBES:]
    )
