"""How often does `compare` find a difference between a build and itself?"""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
import time

import k2scale


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help="default: those of compare")
    parser.add_argument("--build", default="1.23.4", help="as for --base")
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--to", help="the largest size")
    parser.add_argument("--no-trace", action="store_true")
    flags = parser.parse_args()
    passed = 0
    # Traces are slow and do not vary, so runs that trace share a store. Times are always new.
    with tempfile.TemporaryDirectory() as results:
        for run in range(flags.runs):
            start = time.monotonic()
            found = k2scale.compare(
                flags.build,
                flags.build,
                flags.workloads,
                largest=flags.to,
                trace=not flags.no_trace,
                fresh=flags.no_trace,
                memory="2GiB",
                results=results,
            )
            passed += not found.regressions
            print(
                f"run {run + 1}: {len(found.regressions)} regressions, {len(found.improvements)} "
                f"improvements, {time.monotonic() - start:.0f} s, load {os.getloadavg()[0]:.1f}.",
                *found.notes,
                flush=True,
            )
    print(f"{passed} of {flags.runs} runs passed.")
    sys.exit(passed < flags.runs)


if __name__ == "__main__":
    main()
