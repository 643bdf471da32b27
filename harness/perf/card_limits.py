"""Holds `headroom --device cuda` against every failure that the H100 showed in a built-in workload.

It must fail each, and pass 2% below each checked pass that lies just under a failure. The store is
a scratch one, so no probe of a card is at hand.

    python harness/perf/card_limits.py --python PATH_OF_K2_OF_JULY_2025 [WORKLOAD]...
"""

from __future__ import annotations

import argparse
import tempfile
import time
from collections.abc import Iterator, Sequence

import k2scale
from k2scale.atlas import ATLAS
from k2scale.findings.answer import Answer
from k2scale.findings.results import group_by
from k2scale.records import Outcome, Probe
from k2scale.records.store import Store

_JUST_BELOW = 0.98


def list_cases(probes: Sequence[Probe]) -> Iterator[tuple[int, Answer]]:
    """Of one configuration's probes: the sizes to ask about, each with the right answer."""
    failed = sorted({p.size for p in probes if p.outcome.is_fault and p.operation_ran})
    passed = {p.size for p in probes if p.outcome is Outcome.OK and p.checked}
    if failed and (
        below := [size for size in passed if _JUST_BELOW * failed[0] <= size < failed[0]]
    ):
        yield int(max(below) * _JUST_BELOW), Answer.PASS
    yield from ((size, Answer.FAIL) for size in failed)
    yield from ((size + 1, Answer.PASS) for size in failed if size + 1 in passed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--python", help="Default: k2 1.23.4.")
    parser.add_argument("--results", default=tempfile.mkdtemp(prefix="k2scale-"))
    flags = parser.parse_args()
    build = k2scale.get_build(python=flags.python) if flags.python else k2scale.get_build("1.23.4")
    on_card = (p for p in Store(ATLAS / "cards").read(Probe) if p.conditions.device != "cpu")
    misses = asked = 0
    for label, probes in sorted(group_by(on_card, lambda p: p.conditions.workload.label).items()):
        workload = probes[0].conditions.workload
        if workload.name.endswith(".py") or workload.name not in (flags.workloads or workload.name):
            continue
        for size, right in list_cases(probes):
            began = time.monotonic()
            found = k2scale.find_headroom(
                workload.name,
                size,
                build=build,
                options=workload.changed_options,
                device="cuda",
                gpu_memory="80GiB",
                results=flags.results,
            )
            is_miss = found.answer is not right or found.verdict == Outcome.OOM
            asked, misses = asked + 1, misses + is_miss
            seconds = f"{time.monotonic() - began:.0f} s"
            print("MISS" if is_miss else "ok  ", label, size, found.verdict, found.basis, seconds)
            print("     ", found.reason[:150], *(found.unknown if is_miss else ()), flush=True)
    print(f"{asked - misses} of {asked} answers are right.")


if __name__ == "__main__":
    main()
