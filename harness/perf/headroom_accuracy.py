"""`headroom` on random configurations, held against probes there and at the end of an axis."""

from __future__ import annotations

import argparse
import math
import random
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest import mock

import k2scale
from k2scale.findings.answer import Answer
from k2scale.headroom import Headroom, runs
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
CLOSE = 0.05


class Tally:
    def __init__(self, build: k2scale.Build, memory: int, small_memory: int, results: str) -> None:
        self.build, self.memory, self.results = build, memory, Path(results)
        self.small_memory = small_memory
        self.counts: Counter[str] = Counter()

    def probe(self, workload: str, point: dict[str, int]) -> Probe:
        size, options = _split(point)
        return k2scale.run_probe(
            workload, size, build=self.build, options=options, memory=self.memory, results=None
        )

    def ask(self, workload: str, point: dict[str, int]) -> Headroom:
        size, options = _split(point)
        found = k2scale.find_headroom(
            workload,
            size,
            build=self.build,
            options=options,
            memory=self.memory,
            results=self.results,
        )
        # The laws stay, but no answer may lean on the probes of another.
        for path in self.results.rglob("*.jsonl"):
            lines = path.read_text().splitlines(keepends=True)
            path.write_text("".join(line for line in lines if '"kind":"probe"' not in line))
        return found

    def count(self, kind: str, found: Headroom, truth: Probe) -> str:
        if found.answer is Answer.UNKNOWN:
            words = "unknown"
        elif (found.answer is Answer.PASS) == (truth.outcome is Outcome.OK):
            words = f"right, {found.basis}"
        else:
            words = "FALSE PASS" if found.answer is Answer.PASS else "FALSE ALARM"
        self.counts[f"{kind}: {words}"] += 1
        return f"{found.verdict} ({words})"

    def judge(self, workload: str, point: dict[str, int], chance: random.Random) -> str:
        """Ask about the point, and then about one near the end of an axis, on a smaller machine."""
        found = self.ask(workload, point)
        words = self.count("drawn configurations", found, self.probe(workload, point))
        axes = [axis for axis in found.axes if axis.largest]
        if not axes:
            self.counts["axes: no figure"] += 1
            return words
        # An overflow that fits in the memory is rare, so it is taken when it comes up.
        axis = chance.choice([axis for axis in axes if axis.stopped_by == "overflow"] or axes)
        assert axis.largest
        end = {**point, axis.name: axis.largest}
        truth = self.probe(workload, end)
        self.counts[
            f"axes: {'passed' if truth.outcome is Outcome.OK else 'FAILED'} at the figure"
        ] += 1
        if axis.exact:
            past = self.probe(workload, {**point, axis.name: axis.largest + 1}).outcome
            came = past is not Outcome.OK and not past.is_wall
            self.counts[f"axes: an exact overflow {'came' if came else 'DID NOT come'} next"] += 1
        near = {**point, axis.name: max(1, round(axis.largest * 2 ** chance.uniform(-1, 1)))}
        truth = self.probe(workload, near)
        with mock.patch.object(runs, "default_memory", return_value=self.small_memory):
            there = self.ask(workload, near)
        far = self.count("near that figure, on a small machine", there, truth)
        if there.peak_bytes and there.peak_error and truth.outcome is Outcome.OK:
            error = there.peak_bytes / (truth.resident_bytes or 1) - 1
            side = "within" if abs(error) <= CLOSE else "off by over"
            self.counts[f"predicted peaks {side} {CLOSE:.0%}"] += 1
            far += f", peak off by {error:+.0%}"
        moved = f"{axis.name} ends at {axis.largest:,}, and {near[axis.name]:,}"
        return f"{words}; {moved} gives {truth.outcome}: {far}"

    def try_out(self, workload: str, configurations: int, chance: random.Random) -> None:
        ranges, began = SPACES[workload], time.perf_counter()
        self.ask(workload, {name: low for name, (low, _) in ranges.items()})
        print(f"{workload}: the first question took {time.perf_counter() - began:.1f} s")
        for _ in range(configurations):
            point = {
                name: round(math.exp(chance.uniform(math.log(low), math.log(high))))
                for name, (low, high) in ranges.items()
            }
            print(f"  {point}: {self.judge(workload, point, chance)}", flush=True)


def _split(point: dict[str, int]) -> tuple[int, dict[str, int]]:
    return point["size"], {name: value for name, value in point.items() if name != "size"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(SPACES))
    parser.add_argument("--k2", default="1.23.4")
    parser.add_argument("--each", type=int, default=6, help="configurations for each workload")
    parser.add_argument("--memory", type=parse_bytes, default="2GiB")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--small-memory", type=parse_bytes, default="640MiB")
    flags = parser.parse_args()
    build, chance = k2scale.get_build(flags.k2), random.Random(flags.seed)
    with tempfile.TemporaryDirectory() as empty:
        tally = Tally(build, flags.memory, flags.small_memory, empty)
        for workload in flags.workloads:
            tally.try_out(workload, flags.each, chance)
    for finding, count in sorted(tally.counts.items()):
        print(f"{count:3} {finding}")


if __name__ == "__main__":
    main()
