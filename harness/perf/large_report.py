"""Time `k2scale report` on made-up stores of 100,000 probes, spread in several ways."""

from __future__ import annotations

import random
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from k2scale.records import (
    Budget,
    BuildInfo,
    Conditions,
    Evidence,
    Machine,
    Outcome,
    Phase,
    Probe,
    WorkloadInfo,
)
from k2scale.records.store import Store
from k2scale.units import GIB

PROBES = 100_000
TARGET_SECONDS, TARGET_MEGABYTES = 60, 10


@dataclass(frozen=True)
class Spread:
    name: str
    workloads: int
    builds: int
    machines: int
    failing: float
    """The share of probes that fail."""


SPREADS = (
    Spread("like the atlas", 20, 12, 1, 0.2),
    Spread("one series", 1, 1, 1, 0.5),
    Spread("nearly all failures", 100, 20, 1, 0.95),
    Spread("many machines", 20, 10, 100, 0.2),
    Spread("one probe a cell", 1000, 100, 1, 0.5),
)


def make_probe(number: int, spread: Spread, chance: random.Random) -> Probe:
    rest, workload = divmod(number, spread.workloads)
    rest, build = divmod(rest, spread.builds)
    conditions = Conditions(
        BuildInfo("k2", f"1.{build}", f"{build:016x}", commit=f"{build:040x}", python="3.8.20"),
        WorkloadInfo(f"workload-{workload}", "1", "arcs", {"tokens": 500, "topo": "standard"}),
        "cpu",
        Budget(6 * GIB),
        Machine(f"machine{rest % spread.machines}", "Some CPU", 2, 24 * GIB, "Linux"),
    )
    if chance.random() < spread.failing:
        size = chance.randrange(2**26, 2**31)
        line = f"[F] array.h:176 Check failed: byte_offset >= 0 ({-size} vs. 0)"
        evidence = Evidence("An offset wrapped.", "offset", line, stdout=f"{line}\n" * 30)
        outcome = chance.choice((Outcome.OVERFLOW, Outcome.OOM, Outcome.CRASH))
        return Probe(conditions, size, outcome, Phase.RUN, signal="SIGABRT", evidence=evidence)
    size = int(2 ** chance.uniform(10, 28))
    seconds = size * chance.uniform(2e-7, 3e-7)
    return Probe(
        conditions, size, Outcome.OK, seconds=seconds, peak_bytes=size * 60, counts={"arcs": size}
    )


def measure(spread: Spread, folder: Path) -> bool:
    store, out, chance = Store(folder / "results"), folder / "report", random.Random(0)
    for number in range(PROBES):
        store.append(make_probe(number, spread, chance))
    command = ["-m", "k2scale", "report", "--results", str(store.root), "--out", str(out)]
    start = time.perf_counter()
    subprocess.run([sys.executable, *command], check=True, stdout=subprocess.DEVNULL)
    seconds = time.perf_counter() - start
    page = (out / "index.html").stat().st_size / 1e6
    whole = sum(path.stat().st_size for path in out.rglob("*")) / 1e6
    print(
        f"{spread.name:<20} {seconds:5.1f} s   page {page:4.1f} MB   with exports {whole:4.1f} MB"
    )
    return seconds < TARGET_SECONDS and page < TARGET_MEGABYTES


def main() -> None:
    print(f"{PROBES:,} probes. Target: under {TARGET_SECONDS} s, and {TARGET_MEGABYTES} MB a page.")
    met = []
    for spread in SPREADS:
        with tempfile.TemporaryDirectory() as folder:
            met.append(measure(spread, Path(folder)))
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
