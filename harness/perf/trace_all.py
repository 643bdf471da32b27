"""Traces and rehearses the built-in workloads, beside a release that only traced them."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from releases import THIS_PYTHON, Run, exported, run_command

from k2scale.units import format_bytes

MOST_SLOWDOWN, BUDGET = 2, "2GiB"


def trace_all(python: Path, k2: str, *workloads: str) -> Run:
    flags = "--k2", k2, "--memory", BUDGET, "--json"
    run_command(python, "trace", "serialize", *flags)  # It installs the build and the tool.
    return run_command(python, "trace", *workloads, *flags)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--k2", default="1.23.4")
    parser.add_argument("--against", default="b124b61", help="a commit of k2scale")
    flags = parser.parse_args()
    with exported(flags.against) as release:
        before = trace_all(release, flags.k2)
    shared = [json.loads(line)["workload"]["name"] for line in before.output.splitlines()]
    now = trace_all(THIS_PYTHON, flags.k2, *shared)
    for lines in zip(before.output.splitlines(), now.output.splitlines(), strict=True):
        old, new = map(json.loads, lines)
        print(
            f"{new['workload']['name']:<20} {old['wall_seconds']:5.1f} s, and now "
            f"{new['wall_seconds']:5.1f} s for {len(new['sites']):3} sites"
        )
    for name, run in ((flags.against, before), ("this checkout", now)):
        print(f"{name}: {run.seconds:.1f} s and {format_bytes(run.peak_bytes)} (measured)")
    print(f"ratio: {now.seconds / before.seconds:.2f}; target: {MOST_SLOWDOWN}, within {BUDGET}")


if __name__ == "__main__":
    main()
