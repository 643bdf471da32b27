"""The replay's peak for random configurations of 1 to 16 GiB, held against a probe of each.

It needs 20 GiB, and takes about 45 minutes.
"""

from __future__ import annotations

import argparse
import math
import random
import statistics
import sys
from dataclasses import dataclass

import k2scale
from k2scale.findings.memory import MemoryModel, Prediction
from k2scale.formulas import describe_point
from k2scale.predict.axes.space import Space, load_declaration
from k2scale.predict.memory import model_memory, model_space
from k2scale.probe.experiment import Build, Experiment, parse_settings
from k2scale.probe.prober import Prober
from k2scale.records import Budget, Outcome
from k2scale.units import GIB, MIB, format_bytes, parse_bytes

CLOSE, CLOSE_SHARE, LARGEST_RUN = 0.05, 0.9, 256 * MIB
SPEECH = {"frames": (100, 1000), "symbols": (20, 100), "tokens": (300, 4000)}
LATTICE = {"frames": (100, 800), "states": (10, 60), "arcs": (2, 8)}
# Each workload with its settings, and the range of each axis besides the size.
SPACES: dict[str, dict[str, tuple[int, int]]] = {
    "rnnt-loss joiner=512": {**SPEECH, "joiner": (256, 768)},
    "compose-hlg": {"tokens": (200, 2000)},
    "compose-hlg algorithm=device": {"tokens": (200, 2000)},
    "ctc-loss": SPEECH,
    "index-fsa": {"arcs": (10**5, 10**6), "states": (10**3, 10**5)},
    "total-scores": LATTICE,
    "shortest-path": LATTICE,
    "determinize": {},
    "remove-epsilon": {},
    "intersect-device": {"words": (300, 5000)},
}


@dataclass(frozen=True)
class Trial:
    predicted: Prediction
    resident_bytes: int

    @property
    def error(self) -> float:
        return self.predicted.peak.typical / self.resident_bytes - 1

    @property
    def largest_run(self) -> int:
        return max(probe.bytes for probe in self.predicted.model.replay.probes)


def log_uniform(chance: random.Random, low: float, high: float) -> int:
    return round(math.exp(chance.uniform(math.log(low), math.log(high))))


def require(model: MemoryModel | str) -> MemoryModel:
    if isinstance(model, str):
        sys.exit(model)
    return model


def try_out(build: Build, name: str, count: int, most: int, chance: random.Random) -> list[Trial]:
    workload, *settings = name.split()
    budget, fixed, trials = Budget(most * 5 // 4, 1800), parse_settings(settings), list[Trial]()
    # This model only chooses sizes. Each configuration gets its own, as with an empty store.
    guide = require(model_memory(build, Experiment(workload, budget, fixed)))
    size_name = guide.replay.size_name
    while len(trials) < count:
        shape = {axis: log_uniform(chance, *ends) for axis, ends in SPACES[name].items()}
        wanted = log_uniform(chance, GIB, most)
        size = guide.at({**shape, size_name: 1}).largest(size_name, 1, wanted, "typical")
        if not size:
            continue
        experiment = Experiment(workload, budget, {**fixed, **shape})
        declaration, options = load_declaration(build, experiment)
        space = Space.of(declaration, options, size)
        predicted = require(model_space(build, experiment, declaration, space)).at(space.point)
        with Prober(build, experiment) as prober:
            probe = prober.with_options({}).probe(size)
        line = f"{name}, {describe_point({size_name: size, **shape})}:"
        if probe.outcome is Outcome.OVERFLOW or (probe.resident_bytes or 0) < GIB:
            print(
                line, f"{probe.outcome} in {format_bytes(probe.resident_bytes or 0)}, drawn again"
            )
            continue
        trials.append(trial := Trial(predicted, probe.resident_bytes or 0))
        low, high = (
            end / trial.resident_bytes - 1 for end in (predicted.peak.low, predicted.peak.high)
        )
        print(
            f"{line} {probe.outcome} in {format_bytes(trial.resident_bytes)}, predicted "
            f"{trial.error:+.1%} ({low:+.1%} to {high:+.1%}) in "
            f"{predicted.model.replay.wall_seconds:.0f} s and {format_bytes(trial.largest_run)}",
            flush=True,
        )
    return trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(SPACES))
    parser.add_argument("--k2", default="1.23.4")
    parser.add_argument("--each", type=int, default=4, help="configurations for each workload")
    parser.add_argument("--most", type=parse_bytes, default="16GiB")
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    build = k2scale.get_build(flags.k2)
    trials = [
        trial
        for name in flags.workloads
        for trial in try_out(
            build, name, flags.each, flags.most, random.Random(f"{flags.seed} {name}")
        )
    ]
    close = sum(abs(trial.error) <= CLOSE for trial in trials)
    # On a machine with the high end's memory, such a configuration would be called safe and fail.
    above = sum(trial.resident_bytes > trial.predicted.peak.high for trial in trials)
    below = sum(trial.resident_bytes < trial.predicted.peak.low for trial in trials)
    largest = max(trial.largest_run for trial in trials)
    seconds = [trial.predicted.model.replay.wall_seconds for trial in trials]
    print(
        f"{close} of {len(trials)} peaks are within {CLOSE:.0%}, and the median error is "
        f"{statistics.median(abs(trial.error) for trial in trials):.1%}.\n"
        f"{above} lie above their interval, and {below} below.\n"
        f"The largest small run took {format_bytes(largest)}. The laws took "
        f"{statistics.median(seconds):.0f} s in the median, and {max(seconds):.0f} s at most."
    )
    sys.exit(close < CLOSE_SHARE * len(trials) or above > 0 or largest >= LARGEST_RUN)


if __name__ == "__main__":
    main()
