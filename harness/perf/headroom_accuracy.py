"""`headroom` on random configurations, held against probes at each answer and just past it."""

from __future__ import annotations

import argparse
import math
import random
import tempfile
import time
from collections import Counter

import k2scale
from k2scale.findings.configuration import Axis
from k2scale.headroom import Headroom
from k2scale.records import Outcome, Probe
from k2scale.units import parse_bytes

# The range of each axis. They reach far, so that overflows that need little memory come up too.
SPACES: dict[str, dict[str, tuple[int, int]]] = {
    "ctc-loss": {"size": (1, 300), "frames": (4, 3000), "symbols": (1, 300), "tokens": (4, 5000)},
    "index-fsa": {"size": (1, 10**5), "arcs": (1, 10**6), "states": (2, 10**5)},
    "intersect-dense": {
        "size": (1, 300),
        "frames": (2, 300),
        "states": (3, 300),
        "tokens": (4, 300),
    },
    "rnnt-loss": {"size": (1, 64), "frames": (8, 500), "symbols": (2, 100), "tokens": (8, 1000)},
    "shortest-path": {"size": (1, 300), "frames": (2, 500), "states": (1, 100), "arcs": (1, 30)},
    "total-scores": {"size": (1, 300), "frames": (2, 500), "states": (1, 100), "arcs": (1, 30)},
}
TARGET_ERROR = 0.15


class Tally:
    def __init__(self, build: k2scale.Build, memory: int, results: str) -> None:
        self.build, self.memory, self.results = build, memory, results
        self.counts: Counter[str] = Counter()
        self.errors: list[float] = []

    def probe(self, workload: str, point: dict[str, int]) -> Probe:
        options = {name: value for name, value in point.items() if name != "size"}
        return k2scale.run_probe(
            workload,
            point["size"],
            build=self.build,
            options=options,
            memory=self.memory,
            results=None,
        )

    def ask(self, workload: str, point: dict[str, int], memory: int) -> Headroom:
        options = {name: value for name, value in point.items() if name != "size"}
        return k2scale.find_headroom(
            workload,
            point["size"],
            build=self.build,
            options=options,
            memory=memory,
            results=self.results,
        )

    def judge(self, workload: str, point: dict[str, int], axis: Axis) -> str:
        assert axis.largest
        point = {**point, axis.name: axis.largest}
        answer, at = self.ask(workload, point, self.memory), self.probe(workload, point)
        if at.outcome is not Outcome.OK:
            self.counts["called safe, but failed"] += 1
            return f"CALLED SAFE, but gave {at.outcome}"
        assert answer.peak_bytes and answer.peak_error and at.resident_bytes
        self.errors.append(answer.peak_bytes / at.resident_bytes - 1)
        beyond = axis.largest
        if axis.stopped_by == "oom":
            # Memory is promised only to within its error, on either side of the prediction.
            wider = self.ask(workload, point, int(self.memory * (1 + answer.peak_error) ** 2))
            (beyond,) = (each.largest or 0 for each in wider.axes if each.name == axis.name)
        past = self.probe(workload, {**point, axis.name: beyond + 1})
        kind = "exact overflow" if axis.exact else f"estimated {axis.stopped_by}"
        stops = past.outcome is not Outcome.OK and not (axis.exact and past.outcome.is_wall)
        self.counts[f"{kind} {'came' if stops else 'DID NOT come'} just past it"] += 1
        return f"{kind}; peak off by {self.errors[-1]:+.0%}; past it: {past.outcome}"

    def try_out(self, workload: str, configurations: int, chance: random.Random) -> None:
        ranges = SPACES[workload]
        for question in ("first", "second"):
            began = time.perf_counter()
            self.ask(workload, {name: high for name, (_, high) in ranges.items()}, self.memory)
            print(f"{workload}: the {question} question took {time.perf_counter() - began:.1f} s")
        while configurations:
            point = {
                name: round(math.exp(chance.uniform(math.log(low), math.log(high))))
                for name, (low, high) in ranges.items()
            }
            answer = self.ask(workload, point, self.memory)
            if answer.peak_bytes is None:
                raise SystemExit(" ".join(answer.unknown))
            axes = [each for each in answer.axes if each.largest]
            # An overflow that fits in the memory is rare, so it is taken when it comes up.
            axes = [each for each in axes if each.stopped_by == "overflow"] or axes
            for axis in chance.sample(axes, min(1, len(axes))):
                words = self.judge(workload, point, axis)
                print(f"  {point}: {axis.name} to {axis.largest:,}, {words}", flush=True)
                configurations -= 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(SPACES))
    parser.add_argument("--k2", default="1.23.4")
    parser.add_argument("--each", type=int, default=6, help="configurations for each workload")
    parser.add_argument("--memory", type=parse_bytes, default="2GiB")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--results", help="a store that keeps the laws")
    flags = parser.parse_args()
    build, chance = k2scale.get_build(flags.k2), random.Random(flags.seed)
    with tempfile.TemporaryDirectory() as empty:
        tally = Tally(build, flags.memory, flags.results or empty)
        for workload in flags.workloads:
            tally.try_out(workload, flags.each, chance)
    near = sum(abs(each) <= TARGET_ERROR for each in tally.errors)
    print(f"The peak is within {TARGET_ERROR:.0%} in {near} of {len(tally.errors)} (measured).")
    for finding, count in sorted(tally.counts.items()):
        print(f"{count:3} {finding}")


if __name__ == "__main__":
    main()
