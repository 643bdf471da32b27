"""Does the default `compare` pass a build against itself, and fail 3% more work, every time?

Keep another core busy meanwhile. Every run begins with an empty store.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import k2scale
from k2scale.findings.change import Change, Kind
from k2scale.probe.experiment import Build

PLANTED_IN = "index-ragged"
PLANT = """
import k2

def index(self, indexes, *others, _index=k2.RaggedTensor.index, **named):
    if not isinstance(indexes, k2.RaggedTensor):
        _index(self, indexes[: len(indexes) * 3 // 100 + 1], *others, **named)
    return _index(self, indexes, *others, **named)

k2.RaggedTensor.index = index
"""


def with_more_work(build: Build, folder: Path) -> Build:
    """It indexes 3% of the indexes twice."""
    (folder / "sitecustomize.py").write_text(PLANT)
    info = replace(build.info, version=f"{build.info.version}+planted", key="planted")
    return replace(build, info=info, env={**build.env, "PYTHONPATH": str(folder)})


def idle_and_all_ticks() -> tuple[int, int]:
    ticks = [int(field) for field in Path("/proc/stat").read_text().split()[1:9]]
    return ticks[3], sum(ticks)


def run_gate(base: Build, head: Build) -> list[Change]:
    start, before = time.monotonic(), idle_and_all_ticks()
    with tempfile.TemporaryDirectory() as results:
        found = k2scale.compare(base, head, memory="2GiB", results=results)
    idle, whole = (now - was for now, was in zip(idle_and_all_ticks(), before, strict=True))
    print(f"{head.info.label}: {time.monotonic() - start:.0f} s, cores {idle / whole:.0%} idle")
    for word, changes in (("worse", found.regressions), ("better", found.improvements)):
        for change in changes:
            print(f"  {word}: {change.workload}, {change.kind.value}: {change.after}")
    sys.stdout.flush()
    return found.regressions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10, help="of each kind")
    runs, build = parser.parse_args().runs, k2scale.get_build("1.23.4")
    passed = caught = 0
    with tempfile.TemporaryDirectory() as folder:
        planted = with_more_work(build, Path(folder))
        for _ in range(runs):
            worse = run_gate(build, planted)
            caught += any((c.workload, c.kind) == (PLANTED_IN, Kind.INSTRUCTIONS) for c in worse)
            passed += not run_gate(build, build)
    print(f"Against itself, {passed} of {runs} passed. With 3% more, {caught} of {runs} failed.")
    sys.exit(min(passed, caught) < runs)


if __name__ == "__main__":
    main()
