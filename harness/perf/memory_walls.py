"""Time `limit` on memory walls: one run of this checkout, and one of an earlier commit.

python harness/perf/memory_walls.py [WORKLOAD...] [--memory 8GiB] [--no-trace]

The target is a wall of 8 GiB, placed to 2%, in a third of the time that 04cf377 takes.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import sys
from pathlib import Path

from releases import THIS_PYTHON, exported, run_command

WORKLOADS = ("rnnt-loss", "ctc-loss", "total-scores")
TARGET = 3


def time_limit(name: str, python: Path, workload: str, flags: list[str]) -> float:
    # The command runs in another folder.
    place = str(Path(workload).resolve()) if Path(workload).is_file() else workload
    run = run_command(python, "limit", place, *flags, "--json")
    if run.status:
        sys.exit(f"{name} exited with {run.status} on {workload}.")
    limit = json.loads(run.output)
    onsets = ", ".join(
        f"{onset['outcome']} between {onset['below']:,} and {onset['size']:,}"
        for onset in limit["onsets"]
    )
    found = onsets or f"passes up to {limit['largest_ok'] or 0:,}"
    print(f"{workload}, {name}: {run.seconds:.1f} s, {limit['probes']} probes, {found}", flush=True)
    return run.seconds


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS)
    parser.add_argument("--memory", default="8GiB")
    parser.add_argument("--k2", default="1.23.4")
    parser.add_argument("--no-trace", action="store_true")
    parser.add_argument("--against", default="04cf377", help="the commit to compare with")
    parser.add_argument("--against-python", type=Path, help="a Python that has it installed")
    given = parser.parse_args()
    flags = ["--k2", given.k2, "--memory", given.memory, *["--no-trace"] * given.no_trace]
    ratios = []
    with contextlib.ExitStack() as stack:
        earlier = given.against_python or stack.enter_context(exported(given.against))
        for workload in given.workloads:
            now = time_limit("this checkout", THIS_PYTHON, workload, flags)
            ratios.append(time_limit(given.against, earlier.absolute(), workload, flags) / now)
            print(f"{workload}: {ratios[-1]:.1f} times as fast", flush=True)
    return min(ratios) >= TARGET


if __name__ == "__main__":
    sys.exit(not main())
