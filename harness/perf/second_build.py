"""How soon a build is ready: a second one on the same torch, and a cached one.

It works in a cache of its own, so it first installs torch 1.7.1 and CUDA 10.1 (about 3 GB).
"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from k2scale.builds.index.files import CACHE_ONLY
from k2scale.builds.index.releases import Catalog
from k2scale.builds.select import select_builds
from k2scale.builds.sources import Sources
from k2scale.progress import Progress

FIRST, SECOND = "0.3.3.dev20210421", "0.3.3.dev20210425"
REPEATS = 9
# In a new process and with the imports, as a command pays for them.
SELECT = """
import time
start = time.perf_counter()
from k2scale.builds.select import Progress, Sources, select_builds
next(select_builds({sources!r}, Progress()))
print(time.perf_counter() - start)
"""


def seconds_to_provision(sources: Sources) -> float:
    start = time.perf_counter()
    next(select_builds(sources, Progress()))
    return time.perf_counter() - start


def seconds_to_select(sources: Sources) -> float:
    command = [sys.executable, "-c", SELECT.format(sources=sources)]
    return statistics.median(float(subprocess.check_output(command)) for _ in range(REPEATS))


def download(version: str, folder: Path) -> None:
    catalog = Catalog.read(Sources(), "k2", CACHE_ONLY)
    release = catalog.named(version)
    assert release is not None and release.wheel is not None
    release.wheel.fetch(folder, catalog.settings)


def report(what: str, seconds: float, target: float | None = None) -> None:
    verdict = f"target {target} s: {'met' if seconds < target else 'MISSED'}" if target else ""
    print(f"{what:<48}{seconds:8.2f} s  {verdict}", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["K2SCALE_CACHE"] = f"{folder}/cache"
        first = Sources(k2=(FIRST,))
        report("first build, empty cache, with downloads", seconds_to_provision(first))
        download(SECOND, Path(folder))
        second = Sources(k2=(SECOND,), find_links=(folder,))
        report("second build on that torch, download aside", seconds_to_provision(second), 10)
        report(f"cached --k2, median of {REPEATS}", seconds_to_select(first), 0.3)
        own = Sources(pythons=(str(next(select_builds(first, Progress())).python),))
        report(f"cached --python, median of {REPEATS}", seconds_to_select(own), 0.3)


if __name__ == "__main__":
    main()
