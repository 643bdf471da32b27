"""The traced runs of one workload: up the ladder, and then past each branch that turns."""

from __future__ import annotations

import math

from k2scale.predict.fits import Fitter, GrowingValue, TracedRun, TurningBranch
from k2scale.predict.ladder import RUN_BLOCKS, is_cheap, next_size, sizes_beyond
from k2scale.predict.process import TracedHost
from k2scale.probe.prober import Prober
from k2scale.progress import Progress
from k2scale.records import Outcome, Probe

_BLOCKS_BEYOND = 2 * RUN_BLOCKS
_LONGEST_BLOCKS = 2**52
"""A run of so many blocks takes over a month."""


class TraceSeries:
    def __init__(self, prober: Prober, host: TracedHost, progress: Progress) -> None:
        self._prober, self._host, self._progress = prober, host, progress
        self.runs: list[TracedRun] = []
        """Those that passed, in order of size."""
        self.failure: Probe | None = None
        """The smallest that failed."""

    @property
    def costs(self) -> dict[int, int]:
        return {run.size: run.blocks for run in self.runs}

    @property
    def _failing(self) -> float:
        return self.failure.size if self.failure else math.inf

    def climb(self, smallest: int) -> None:
        while size := next_size(smallest, self.costs, self._failing):
            self._run(size)

    def fit(self) -> tuple[list[GrowingValue], list[TurningBranch]]:
        """The values that will overflow, and the turns that no run has passed."""
        fitter = self._fitter()
        growths, turns = fitter.growths(), fitter.turns()
        budget = sum(self.costs.values()) + _BLOCKS_BEYOND
        while turns and sum(self.costs.values()) < budget and self._pass(turns[0]):
            # What wraps before the turn does so whatever code runs after it.
            growths = [growth for growth in growths if growth.signed_size < turns[0].size]
            kept, fitter = {growth.point.key for growth in growths}, self._fitter()
            growths += (growth for growth in fitter.growths() if growth.point.key not in kept)
            turns = [turn for turn in fitter.turns() if turn.size > turns[0].size]
        reached = [g for g in growths if not g.point.is_wide or self._is_in_reach(g.signed_size)]
        return reached, [turn for turn in turns if turn.size > self.runs[-1].size]

    def _is_in_reach(self, size: int) -> bool:
        """False where a wide value counts the elements that are worked on: no run gets to 2^63."""
        return is_cheap(size, self.costs, _LONGEST_BLOCKS)

    def _fitter(self) -> Fitter:
        return Fitter(self.runs, self._host.points, self._prober.counts)

    def _pass(self, turn: TurningBranch) -> bool:
        """Trace the code that runs from a turn on, if that is cheap."""
        sizes = sizes_beyond(turn.size if turn.exact else turn.surely_past, self.costs)
        if not sizes or sizes[-1] >= self._failing or not is_cheap(sizes[-1], self.costs):
            return False
        return all(map(self._run, sizes))

    def _run(self, size: int) -> bool:
        self._progress.doing(f"Tracing {self._prober.conditions.workload.name} at size {size:,}")
        probe, report = self._host.trace(self._prober, size)
        if not report or probe.outcome is not Outcome.OK:
            self.failure = probe
            return False
        counts = self._prober.counts(size)
        self.runs.append(TracedRun(size, counts, report.blocks, report.ranges, probe.counts))
        self.runs.sort(key=lambda run: run.size)
        return True
