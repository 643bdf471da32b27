"""Small runs under memray: a ladder that grows toward a configuration, and other shapes around it.

Each rung has a half, a quarter and so on of the configuration's axes. A table or a vector that
doubles is then as full as it will be there.
"""

from __future__ import annotations

import itertools
import math
import random
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from k2scale.errors import UnavailableError
from k2scale.formulas import Point, covers, evaluate
from k2scale.predict.axes import fits
from k2scale.predict.axes.space import Space
from k2scale.predict.memory.recorder import Recorder, Run
from k2scale.records.replays import LEAST_USUAL_VALUE
from k2scale.units import GIB, MAX_SIZE, MIB
from k2scale.worker.script import Script

# The most that a run may add to the cost of the smallest. Beside torch, that stays under 256 MiB.
AMPLE_BYTES, AMPLE_SECONDS = 96 * MIB, 0.8
PART_BYTES, PART_SECONDS = GIB, 6
"""The most that a large part of a configuration may take."""
_SHAPE_LOAD = 1 / 16
"""The share of that which the axes may take before the size grows, and a run of another shape."""
_GRAINS = (1, 2, 4, 8, 16)
_LITTLE_MORE = 1.25
_OTHER_SIZES = (0.3, 0.35, 0.42)
_SHAPES_AN_AXIS, _SHAPES_SECONDS = 7, 30
_FEWEST_RUNGS, _FITTED_PARTS = 3, 4
_RAISES = (4, 16, 64, 256, 1024)
_LONGEST_AXIS = 2**15 - 1
"""Past this, a run may meet a silent overflow, and then allocate anything."""


@dataclass
class Runs:
    ladder: list[Run] = field(default_factory=list)
    other_sizes: list[Run] = field(default_factory=list)
    other_shapes: list[Run] = field(default_factory=list)
    stretched: list[Run] = field(default_factory=list)
    """Far along one axis. They show a power that is still small, but are unlike any real input."""
    with_pages: Run | None = None
    """A rung again, which shows how much of each block is touched."""
    failures: list[tuple[Point, str]] = field(default_factory=list)
    """Among the shapes near the aim, each with its cause. No rule of the workload explains them."""
    are_parts: bool = False
    """They are few, and their blocks may depend on the data, so a finer law would fit noise."""

    @property
    def fitted(self) -> list[Run]:
        return [*self.ladder, *self.other_sizes, *self.other_shapes, *self.stretched]


def run_parts(recorder: Recorder, space: Space, along: str) -> Runs:
    """Halves, quarters and so on of one axis, up to the configuration itself if that is cheap.

    What a beam keeps depends on all the other axes, so those stay as they are.
    """
    whole, runs = space.point[along], Runs(are_parts=True)
    values = sorted({math.ceil(whole / 2**count) for count in range(whole.bit_length() + 1)})
    for value in values:
        point = {**space.point, along: value}
        if not runs.ladder and not recorder.explore(point):  # It warms the libraries up.
            if recorder.deaths:
                break
            continue
        run = recorder.explore(point)
        runs.ladder += filter(None, [run])
        if not run or 2 * run.peak_bytes > PART_BYTES or 2 * run.seconds > PART_SECONDS:
            break
    if len(runs.ladder) < _FEWEST_RUNGS and space.point not in (run.point for run in runs.ladder):
        raise UnavailableError(f"Its parts along {along} are too costly.")
    # The least parts are mostly fixed costs, such as the smallest size of a table.
    runs.ladder = runs.ladder[-_FITTED_PARTS:]
    top = runs.ladder[-1].point
    for share in _OTHER_SIZES:
        run = recorder.explore({**top, along: math.ceil(top[along] * share)})
        runs.other_sizes += filter(None, [run])
    return runs


class Sampler:
    def __init__(self, recorder: Recorder, space: Space) -> None:
        self._recorder, self._aim, self._size_name = recorder, space.point, space.size_name
        self._varied, self._runs = space.varied, Runs()

    def run(self) -> Runs:
        runs, recorder = self._runs, self._recorder
        self._climb()
        if len(runs.ladder) < _FEWEST_RUNGS:
            how = recorder.failures[-1][1] if recorder.failures else "they are too costly"
            raise UnavailableError(f"It has too few small runs: {how.rstrip('.')}.")
        top = runs.ladder[-1].point
        for share in _OTHER_SIZES:
            point = {**top, self._size_name: round(top[self._size_name] * share)}
            runs.other_sizes += filter(None, [self._run_near(point)])
        shaping = self._varied if len(self._varied) > 1 else []
        self._vary_shapes(_SHAPES_AN_AXIS * len(shaping))
        failures = list(recorder.failures)
        for name in shaping:
            self._stretch(name)
        runs.failures = [failure for failure in failures if not self._is_rule(*failure)]
        # No page is given back in this run, so it holds all that it ever touched.
        allowed = runs.ladder[0].touched_bytes + AMPLE_BYTES
        rung = [rung for rung in runs.ladder if rung.touched_bytes <= allowed][-1]
        runs.with_pages = recorder.run(rung.point, keep_pages=True)
        return runs

    def _is_rule(self, failed: Point, cause: str) -> bool:
        """A failure with a pass above it is a rule, such as no more symbols than frames."""
        if any(covers(run.point, failed) for run in self._runs.fitted):
            return True
        if cause.partition(":")[0] not in (kind.__name__ for kind in Script.refusals):
            return False
        names = sorted(self._varied, key=failed.__getitem__)
        raised = ({**failed, name: factor * failed[name]} for factor in _RAISES for name in names)
        return any(map(self._recorder.explore, raised))

    def _run_near(self, point: Point) -> Run | None:
        deaths = self._recorder.deaths
        for rounded in self._roundings(point):
            run = self._recorder.explore(rounded)
            if run or self._recorder.deaths > deaths:
                return run
        return None

    def _roundings(self, point: Point) -> Iterator[Point]:
        """The point, and then rounder ones: a width may have to be a multiple of the heads."""
        earlier = None
        for grain in _GRAINS:
            steps = {name: math.gcd(grain, self._aim[name]) for name in self._varied}
            rounded = {**point, **{n: math.ceil(point[n] / own) * own for n, own in steps.items()}}
            if rounded != earlier and all(rounded[name] <= 2 * point[name] for name in steps):
                yield (earlier := rounded)

    def _halved(self, halvings: dict[str, int]) -> Point:
        halves = {name: math.ceil(self._aim[name] / 2**count) for name, count in halvings.items()}
        return {**self._aim, **halves}

    def _most_halvings(self) -> dict[str, int]:
        halvings = dict.fromkeys(self._varied, 0)
        while True:
            point = self._halved(halvings)
            for name in sorted(halvings, key=point.__getitem__, reverse=True):
                fewer = {**halvings, name: halvings[name] + 1}
                smaller = self._halved(fewer)
                accepted = map(self._recorder.accepts, self._roundings(smaller))
                if smaller[name] >= LEAST_USUAL_VALUE and any(accepted):
                    halvings = fewer
                    break
            else:
                return halvings

    def _climb(self) -> None:
        """Double one axis at a time, while that is cheap. The size may pass the aim."""
        recorder, halvings = self._recorder, self._most_halvings()
        # The first run that works only warms the libraries up.
        while not (self._run_near(self._halved(halvings)) and self._add_rung(halvings)):
            if not any(halvings.values()) or not recorder.failures:
                how = recorder.failures[0][1] if recorder.failures else "they exceed the budget"
                raise UnavailableError(f"Its small runs fail: {how.rstrip('.')}.")
            halvings = {name: max(0, count - 1) for name, count in halvings.items()}
        failed: set[str] = set()
        while True:
            for name in self._doubling_order(halvings):
                more = {**halvings, name: halvings[name] - 1}
                accepted = map(recorder.accepts, self._roundings(self._halved(more)))
                is_needed = len(self._runs.ladder) < _FEWEST_RUNGS
                is_due = is_needed or self._load_after_doubling(name) <= 1
                if name not in failed and is_due and any(accepted):
                    if self._add_rung(more):
                        halvings = more
                        break
                    failed.add(name)
            else:
                return

    def _add_rung(self, halvings: dict[str, int]) -> bool:
        run = self._run_near(self._halved(halvings))
        self._runs.ladder += filter(None, [run])
        return bool(run)

    def _doubling_order(self, halvings: dict[str, int]) -> Iterator[str]:
        """The other axes go first, so that the largest rungs differ from the aim in size alone."""
        point, size_name = self._halved(halvings), self._size_name
        short = (name for name, count in halvings.items() if count and name != size_name)
        others = sorted(short, key=point.__getitem__)
        if halvings[size_name] > 0 and self._load(self._runs.ladder[-1]) > _SHAPE_LOAD:
            yield from filter(self._is_cheap_axis, others)
            yield size_name
        yield from others
        if point[size_name] <= MAX_SIZE // 2:
            yield size_name

    def _is_cheap_axis(self, name: str) -> bool:
        """Its last doubling added little. A cap is such an axis, and is best run as it is."""
        has_room = self._load(self._runs.ladder[-1]) <= 2 * _SHAPE_LOAD
        return has_room and self._last_rise(name) < _LITTLE_MORE

    def _load_after_doubling(self, name: str) -> float:
        return self._load(self._runs.ladder[-1]) * min(max(2, self._last_rise(name)), 8)

    def _last_rise(self, name: str) -> float:
        """The factor by which the load rose when this axis last doubled."""
        steps = itertools.pairwise(self._runs.ladder)
        own = [(low, high) for low, high in steps if low.point[name] != high.point[name]]
        rises = (
            self._load(high) / max(self._load(low), _SHAPE_LOAD / 4) for low, high in own[::-1]
        )
        return next(rises, 1)

    def _load(self, run: Run) -> float:
        first = self._runs.ladder[0]
        seconds, grown = run.seconds - first.seconds, run.peak_bytes - first.peak_bytes
        # Where even the smallest run is slow, its time varies by more than an ample run adds.
        return max(seconds / max(AMPLE_SECONDS, first.seconds), grown / AMPLE_BYTES, 0)

    def _vary_shapes(self, wanted: int) -> None:
        runs, chance = self._runs, random.Random(0)
        end = time.monotonic() + _SHAPES_SECONDS
        for _ in range(4 * wanted):
            if len(runs.other_shapes) == wanted or time.monotonic() > end:
                return
            runs.other_shapes += filter(None, [self._run_near(self._draw(chance))])

    def _stretch(self, name: str) -> None:
        """One axis far beyond the ladder, with the others at their least."""
        runs = self._runs
        point = {**runs.ladder[0].point, name: runs.ladder[-1].point[name]}
        longest = MAX_SIZE if name == self._size_name else _LONGEST_AXIS
        run = None
        while not run or self._load(run) < 2 * _SHAPE_LOAD:
            point = {**point, name: 2 * point[name] + 1}
            run = self._run_near(point) if point[name] <= longest else None
            if not run:
                return
            runs.stretched.append(run)

    def _draw(self, chance: random.Random) -> Point:
        """A point that should be cheap, going by the runs so far."""
        runs, names = self._runs.fitted, self._varied
        seen, loads = fits.by_axis([run.point for run in runs]), np.array([*map(self._load, runs)])
        basis = [*fits.multilinear(names, 4), *((name, name) for name in names)]
        load = fits.estimate(seen, basis, loads, _SHAPE_LOAD / 2, 0)
        least = {name: max(LEAST_USUAL_VALUE // 2, seen[name].min()) for name in names}
        most = {name: 2 * max(2 * least[name], seen[name].max()) for name in names}
        for name in names[1:]:
            most[name] = min(most[name], 4 * max(self._aim[name], 4 * least[name]))
        point = {
            name: least[name] * (most[name] / least[name]) ** chance.random() for name in names
        }
        # Tiny runs take other branches: numpy, for one, reuses only large temporaries.
        while evaluate(load, point) < _SHAPE_LOAD / 4 and all(point[n] < most[n] for n in names):
            point[chance.choice(names)] *= chance.uniform(1, 1.5)
        while evaluate(load, point) > _SHAPE_LOAD and point != least:
            name = chance.choice(names)
            point[name] = max(least[name], point[name] / chance.uniform(1, 2))
        return {**self._aim, **{name: math.ceil(point[name]) for name in names}}
