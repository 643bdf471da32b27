"""A workload's memory at any size: by a curve through its probes or by a replay, whichever has
the narrower interval there."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from k2scale.findings.cost import fit_memory
from k2scale.findings.curves import Curve
from k2scale.findings.deciding import Estimate
from k2scale.findings.failure import Failure
from k2scale.findings.memory import MemoryModel, Prediction
from k2scale.findings.results import NamedBuild, WorkloadHistory
from k2scale.findings.standing import Standing
from k2scale.formulas import Point
from k2scale.growth import PowerLaw
from k2scale.records import Basis, Conditions, Outcome, Replay

Source = Literal["probe", "curve", "replay"]


@dataclass(frozen=True)
class Figure:
    """The whole process's peak at one size."""

    size: int
    peak: Estimate
    source: Source

    @property
    def basis(self) -> Basis:
        return Basis.MEASURED if self.source == "probe" else Basis.PREDICTED


@dataclass(frozen=True)
class MemoryUse:
    history: WorkloadHistory
    build: NamedBuild
    curve: Curve | None
    """It may be another build's."""

    def to_reach(self, failure: Failure) -> Figure | None:
        """What it takes to get as far as a failure: measured if possible."""
        size = failure.size
        probes = self.history.standings[self.build].by_size.newest
        # A wrong result, too, comes from an operation that ran to its end.
        for near, outcome in ((size - 1, Outcome.OK), (size, Outcome.WRONG)):
            probe = probes.get(near)
            if probe and probe.outcome is outcome and (held := probe.device_held_bytes):
                return Figure(near, Estimate(held, held, held), "probe")
        return self._better(self._by_curve(size), self._by_replay(size))

    def wall(self, memory_bytes: int) -> Figure | None:
        """At the largest size that fits."""
        law, by_replay = self.curve.law if self.curve else None, None
        if self._model:
            size_name, size = next(iter(self._model.replay.reached.items()))
            largest = self._predict(size).largest(size_name, 1, memory_bytes, "typical")
            by_replay = self._by_replay(largest) if largest else None
        return self._better(self._by_curve(law.wall(memory_bytes)) if law else None, by_replay)

    def law_up_to(self, figure: Figure) -> PowerLaw | None:
        """The fixed cost and that of one element, by the source of `figure`."""
        if figure.source != "replay":
            return self.curve.law if self.curve else None
        sizes = 1, figure.size // 2, figure.size
        return fit_memory({size: self._predict(size).peak.typical for size in sizes})

    def formula(self, size: int) -> str | None:
        """Of what the operation adds to its inputs."""
        return self._predict(size).formula if self._by_replay(size) else None

    def _better(self, by_curve: Figure | None, by_replay: Figure | None) -> Figure | None:
        if not (by_curve and by_replay and self.curve and self.curve.build is self.build):
            return by_replay or by_curve
        # A curve with the wrong power is far off, however narrow its interval.
        allowed = self._predict(by_curve.size).peak
        is_allowed = allowed.low <= by_curve.peak.typical <= allowed.high
        return by_curve if is_allowed and by_curve.peak.error < by_replay.peak.error else by_replay

    def _by_curve(self, size: int) -> Figure | None:
        peak = self.curve.peak_at(size) if self.curve else None
        return Figure(size, peak, "curve") if peak else None

    def _by_replay(self, size: int) -> Figure | None:
        there = self._predict(size) if self._model else None
        return Figure(size, there.peak, "replay") if there and there.has_law else None

    def _predict(self, size: int) -> Prediction:
        assert self._model
        return self._model.at(self._point(self._model, size))

    def _point(self, model: MemoryModel, size: int) -> Point:
        size_name, *others = model.replay.aim
        return {size_name: size, **{name: self.history.workload.options[name] for name in others}}

    @cached_property
    def _model(self) -> MemoryModel | None:
        """Of those that the largest probe bears out, the newest. Any that was aimed at these
        options goes first."""
        standing = self.history.standings[self.build]
        replays = [r for r in self.history.platform.replays if _is_of(r, standing.conditions)]
        replays.sort(key=lambda replay: replay.conditions.subject == standing.conditions.subject)
        for replay in reversed(replays):
            model, aimed_size = MemoryModel(replay), next(iter(replay.aim.values()))
            point = self._point(model, aimed_size)
            is_usable = not model.blind_spot and model.is_alike(point)
            if is_usable and is_borne_out(model, standing, point):
                return model
        return None


def is_borne_out(model: MemoryModel, standing: Standing, point: Point) -> bool:
    """Unless the largest passing probe lies outside its interval. `point` has its other axes."""
    largest = standing.by_size.newest.get(standing.largest_ok or 0)
    if not (largest and largest.resident_bytes):
        return True
    peak = model.at({**point, model.replay.size_name: largest.size}).peak
    return peak.low <= largest.resident_bytes <= peak.high


def _is_of(replay: Replay, conditions: Conditions) -> bool:
    """Whether they differ only in the values of the options that the replay varied."""
    _, *others = replay.aim

    def fixed(where: Conditions) -> tuple[object, ...]:
        workload = where.workload
        options = {k: v for k, v in workload.changed_options.items() if k not in replay.aim}
        # An axis at 0 is not varied, as it may turn a part of the operation off.
        values = [workload.options.get(name) for name in others]
        varied = [(type(value) is int and value > 0) or repr(value) for value in values]
        return where.build.key, workload.name, workload.version, workload.files, options, varied

    return fixed(replay.conditions) == fixed(conditions)
