"""Times the default `compare` of two builds, beside an earlier release of k2scale."""

from __future__ import annotations

import argparse
import json
import resource
from pathlib import Path

from releases import THIS_PYTHON, exported, run_command

from k2scale.units import format_bytes

AIM_SECONDS, BUDGET = 240, "2GiB"


def processor_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def time_gate(name: str, python: Path, base: str, head: str) -> float:
    for version in {base, head}:  # These install the builds and the tool.
        run_command(python, "trace", "index-ragged", "--k2", version, "--memory", BUDGET)
    start = processor_seconds()
    flags = "--base", base, "--head", head, "--memory", BUDGET, "--json"
    run = run_command(python, "compare", *flags)
    print(
        f"{name}: {run.seconds:.0f} s, {processor_seconds() - start:.0f} s of the processors, "
        f"and {format_bytes(run.peak_bytes)} (measured); exit status {run.status}"
    )
    for regression in json.loads(run.output)["regressions"]:
        print(f"  {regression['workload']}, {regression['kind']}: {regression['head']}", flush=True)
    return run.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", default="04cf377", help="a commit of k2scale")
    parser.add_argument("--base", default="1.23.4", help="a release of k2")
    parser.add_argument("--head", default="1.23.4", help="a release of k2")
    flags = parser.parse_args()
    now = time_gate("this checkout", THIS_PYTHON, flags.base, flags.head)
    with exported(flags.against) as release:
        before = time_gate(flags.against, release, flags.base, flags.head)
    print(f"ratio: {now / before:.2f}; aim: {AIM_SECONDS} s, with --memory {BUDGET}")


if __name__ == "__main__":
    main()
