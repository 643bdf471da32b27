"""Kills the harness at random moments, and checks that no probe is lost and no process is left."""

from __future__ import annotations

import contextlib
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

from k2scale.records import Probe
from k2scale.records.store import Store

PROBES = 2000
KILLS = 50
WORKLOADS = ("first.py", "second.py", "third.py")
CLEAN_UP_SECONDS = 10

# A witness apart from the harness: each probe notes that it began, and prints the same name,
# which its record keeps. It also leaves a daemon behind.
WORKLOAD = """
import os, time

def setup(size, device, lap=0):
    return size

def run(size):
    name = os.urandom(8).hex()
    print(name)
    with open(__file__ + ".began", "a") as began:
        began.write(name + "\\n")
    if os.fork() == 0:
        os.setsid()
        time.sleep(600)
        os._exit(0)
    if size >= 987_654_321_987:
        raise OverflowError("not an int32")
"""


@dataclass
class Tally:
    kills: int = 0
    laps: int = 0
    probes: int = 0
    lost: int = 0
    left: int = 0
    slowest_clean_up: float = 0.0


def began(folder: Path) -> list[list[str]]:
    """For each workload, the names of this run's probes in their order."""
    return [path.read_text().split() for path in folder.glob("*.began")]


def marked_processes(mark: str) -> list[int]:
    found = []
    for environ in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            if mark.encode() in environ.read_bytes():
                found.append(int(environ.parent.name))
    return found


def run_and_kill(folder: Path, lap: int, mark: str, chance: random.Random) -> int:
    """Start or resume a lap's sweep. Returns its exit status, which is 0 if it won the race."""
    command = [
        *(sys.executable, "-m", "k2scale", "limit", *WORKLOADS, "--python", sys.executable),
        *("--memory", "256MiB", "--to", "2^50", "--set", f"lap={lap}"),
        *("--jobs", chance.choice("12")),
    ]
    with (folder / "log").open("wb") as log:
        env = {**os.environ, "K2SCALE_SOAK": mark}
        harness = subprocess.Popen(command, cwd=folder, env=env, stdout=log, stderr=log)
    # One kill in ten falls into the start-up, and the rest around a random probe.
    probes = 0 if chance.random() < 0.1 else chance.randrange(1, 3 * PROBES // KILLS)
    while harness.poll() is None and sum(map(len, began(folder))) < probes:
        time.sleep(0.01)
    time.sleep(chance.uniform(0, 0.05 if probes else 1))
    harness.kill()
    return harness.wait()


def count_survivors(mark: str, tally: Tally) -> None:
    start = time.monotonic()
    while (pids := marked_processes(mark)) and time.monotonic() - start < CLEAN_UP_SECONDS:
        time.sleep(0.01)
    tally.slowest_clean_up = max(tally.slowest_clean_up, time.monotonic() - start)
    tally.left += len(pids)
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def soak(folder: Path, chance: random.Random) -> Tally:
    for name in WORKLOADS:
        (folder / name).write_text(WORKLOAD)
    tally, mark, store = Tally(), uuid.uuid4().hex, Store(folder / "results")
    finished: set[str] = set()
    while tally.kills < KILLS or tally.probes < PROBES:
        status = run_and_kill(folder, tally.laps, mark, chance)
        if status not in (0, -signal.SIGKILL):
            sys.exit(f"The harness failed by itself:\n{(folder / 'log').read_text()}")
        tally.kills += status != 0
        tally.laps += status == 0
        count_survivors(mark, tally)
        # A probe is finished once its search has gone on to the next.
        finished.update(name for names in began(folder) for name in names[: -1 if status else None])
        for path in folder.glob("*.began"):
            path.unlink()
        saved = {probe.evidence.stdout.strip() for probe in store.read(Probe)}
        tally.probes, tally.lost = len(saved), len(finished - saved)
    return tally


def main() -> None:
    seed = int(sys.argv[1]) if sys.argv[1:] else random.randrange(2**32)
    with tempfile.TemporaryDirectory() as folder:
        tally = soak(Path(folder), random.Random(seed))
    print(f"{tally.probes:,} probes and {tally.kills} SIGKILLs (seed {seed}), measured:")
    print(f"  finished probes lost  {tally.lost:6}     target: 0")
    print(f"  processes left        {tally.left:6}     target: 0")
    print(f"  slowest clean-up      {tally.slowest_clean_up:6.2f} s")
    sys.exit(bool(tally.lost or tally.left))


if __name__ == "__main__":
    main()
