"""Does `bisect --metric time` find a planted 30% slowdown, and blame nothing without one?"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))
from toy_repo import ToyRepo  # type: ignore[import-not-found]

COMMITS, FIRST_SLOW, SLOWDOWN = 64, 41, 1.3
# Work for the CPU, and not a sleep, so that it suffers the machine's noise.
WORKLOAD = """
import toylib

def setup(size, device):
    return size

def run(size):
    return sum(n * n for n in range(int(size * toylib.WORK)))
"""


def bisect(repo: Any, folder: Path, good: int, bad: int) -> dict[str, Any]:
    ends = ["--good", repo.commits[good], "--bad", repo.commits[bad]]
    command = ["k2scale", "bisect", "workload.py", *repo.flags, *ends, "--metric", "time", "--json"]
    done = subprocess.run(
        [sys.executable, "-m", *command, "--memory", "1GiB"],
        cwd=folder,
        env={**os.environ, "K2SCALE_CACHE": str(folder / "cache")},
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode > 1:
        sys.exit(done.stderr)
    result: dict[str, Any] = json.loads(done.stdout)
    return result


def report(what: str, hits: int, results: list[dict[str, Any]], seconds: float) -> bool:
    runs = len(results)
    probes = sum(result["probes"] for result in results) / runs
    print(
        f"{what}: {hits} of {runs} runs (target: all); "
        f"{probes:.0f} probes and {seconds / runs:.1f} s a run; load {os.getloadavg()[0]:.1f}"
    )
    return hits == runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--planted", type=int, default=3, help="runs across the slowdown")
    parser.add_argument("--unchanged", type=int, default=20, help="runs across no change")
    runs = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "workload.py").write_text(WORKLOAD)
        repo = ToyRepo(folder / "repo")
        for number in range(COMMITS):
            repo.commit(WORK=SLOWDOWN if number >= FIRST_SLOW else 1.0)

        start = time.monotonic()
        results = [bisect(repo, folder, 0, COMMITS - 1) for _ in range(runs.planted)]
        hits = sum((r["bad"] or {}).get("commit") == repo.commits[FIRST_SLOW] for r in results)
        found = report("30% slowdown named", hits, results, time.monotonic() - start)

        start = time.monotonic()
        results = [bisect(repo, folder, 0, FIRST_SLOW - 1) for _ in range(runs.unchanged)]
        hits = sum(result["change"] is None for result in results)
        quiet = report("no change, nothing blamed", hits, results, time.monotonic() - start)
    sys.exit(0 if found and quiet else 1)


if __name__ == "__main__":
    main()
