"""`headroom` on random configurations, held against probes at each answer and just past it."""

from __future__ import annotations

import argparse
import math
import random
import tempfile
import time
from collections import Counter
from typing import Any

import k2scale
from k2scale.headroom import Axis, Headroom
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
    def __init__(self, build: k2scale.Build, memory: int) -> None:
        self.build, self.memory = build, memory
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

    def judge(self, workload: str, point: dict[str, int], axis: Axis, answer: Headroom) -> str:
        """`answer` is for the point at which that axis has its largest value."""
        assert axis.largest and answer.peak_bytes
        at = self.probe(workload, {**point, axis.name: axis.largest})
        if at.outcome is not Outcome.OK:
            self.counts["called safe, but failed"] += 1
            return f"CALLED SAFE, but gave {at.outcome}"
        self.errors.append(answer.peak_bytes / (at.resident_bytes or 1) - 1)
        # Memory is promised only to within its error, on either side of the prediction.
        margin = 1 if axis.stopped_by == "overflow" else (1 + (answer.peak_error or 0)) ** 2
        past = self.probe(workload, {**point, axis.name: int(axis.largest * margin) + 1})
        stops = past.outcome is not Outcome.OK and past.outcome.is_wall == (
            axis.stopped_by == "oom"
        )
        self.counts[f"{axis.stopped_by} {'came' if stops else 'DID NOT come'} just past it"] += 1
        return f"peak off by {self.errors[-1]:+.0%}; past it: {past.outcome}"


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
    tally = Tally(build, flags.memory)
    with tempfile.TemporaryDirectory() as empty:
        settings: dict[str, Any] = {"memory": flags.memory, "results": flags.results or empty}

        def ask(workload: str, point: dict[str, int]) -> Headroom:
            options = {name: value for name, value in point.items() if name != "size"}
            return k2scale.find_headroom(
                workload, point["size"], build=build, options=options, **settings
            )

        for workload in flags.workloads:
            ranges, done = SPACES[workload], 0
            for question in ("first", "second"):
                began = time.perf_counter()
                ask(workload, {name: high for name, (_, high) in ranges.items()})
                print(
                    f"{workload}: the {question} question took {time.perf_counter() - began:.1f} s"
                )
            while done < flags.each:
                point = {
                    name: round(math.exp(chance.uniform(math.log(low), math.log(high))))
                    for name, (low, high) in ranges.items()
                }
                axes = [each for each in ask(workload, point).axes if each.largest]
                # An overflow that fits in the memory is rare, so it is taken when it comes up.
                axes = [each for each in axes if each.stopped_by == "overflow"] or axes
                for axis in chance.sample(axes, min(1, len(axes))):
                    answer = ask(workload, {**point, axis.name: axis.largest or 0})
                    words = tally.judge(workload, point, axis, answer)
                    print(
                        f"  {point}: {axis.name} to {axis.largest:,}, {axis.stopped_by}; {words}",
                        flush=True,
                    )
                    done += 1
    near = sum(abs(each) <= TARGET_ERROR for each in tally.errors)
    print(f"The peak is within {TARGET_ERROR:.0%} in {near} of {len(tally.errors)} (measured).")
    for finding, count in sorted(tally.counts.items()):
        print(f"{count:3} {finding}")


if __name__ == "__main__":
    main()
