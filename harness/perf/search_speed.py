"""index-ragged's limit by `trace` and by `limit`, beside plain doubling and bisection.

All three run with huge pages in malloc or, with --no-huge-pages, as a user's process does. It needs
12 GiB.
"""

from __future__ import annotations

import argparse
import tempfile
import time
from collections.abc import Callable

from k2scale import api
from k2scale.findings.sites import limiting
from k2scale.probe.connection import with_huge_pages
from k2scale.records import Outcome
from k2scale.units import parse_size


def plain_search(passes: Callable[[int], bool], largest: int) -> int:
    low, high = 0, 1
    while passes(high):
        if high == largest:
            raise SystemExit(f"Nothing fails up to {largest:,}.")
        low, high = high, min(2 * high, largest)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if passes(middle) else (low, middle)
    return high


def timed(name: str, search: Callable[[], int]) -> tuple[int, float]:
    start = time.perf_counter()
    size = search()
    seconds = time.perf_counter() - start
    print(f"{name}: {size:,} in {seconds:.1f} s", flush=True)
    return size, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", default="index-ragged")
    parser.add_argument("--k2", default="1.23.4")
    parser.add_argument("--to", type=parse_size, default=600_000_000)
    parser.add_argument("--huge-pages", action=argparse.BooleanOptionalAction, default=True)
    flags = parser.parse_args()
    build, probes = api.get_build(flags.k2), []
    build = with_huge_pages(build) if flags.huge_pages else build
    api.trace_workload(
        "serialize", build=build, results=None, formula=False
    )  # It compiles the tracer.
    # A virtual machine is slow to give memory for the first time, which would cost the first.
    api.run_probe(flags.workload, flags.to, build=build, memory="12GiB", results=None)

    def passes(size: int) -> bool:
        """In a new process, as a script of one's own would."""
        probe = api.run_probe(flags.workload, size, build=build, memory="12GiB", results=None)
        probes.append(probe)
        return probe.outcome is Outcome.OK

    with tempfile.TemporaryDirectory() as empty:
        settings = api.RunSettings(memory="12GiB", results=empty)

        def trace() -> int:
            found = api.trace_workload(flags.workload, build=build, formula=False, **settings)
            return limiting(found.sites)[0].fails_from or 0

        def limit() -> int:
            found = api.find_limit(flags.workload, build=build, largest=flags.to, **settings)
            print(f"  {found.probes} probes")
            return found.onsets[0].size

        ours = {
            "trace": timed("trace", trace),
            "limit": timed("limit, with the trace stored", limit),
        }
    onset, plain_seconds = timed("plain", lambda: plain_search(passes, flags.to))
    floor = sum(probe.wall_seconds for probe in probes if probe.size in (onset - 1, onset))
    print(f"  {len(probes)} probes; the two at the onset alone take {floor:.1f} s")
    for name, (size, seconds) in ours.items():
        print(f"{name} is {plain_seconds / seconds:.1f} times faster (measured)")
        if size != onset:
            raise SystemExit(f"{name} disagrees with the plain search.")


if __name__ == "__main__":
    main()
