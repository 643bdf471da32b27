"""How long `k2scale explain` takes on a 1 GB log, and how much memory it needs.

Each log is piped in, with one real failure in its middle that must be found.
"""

from __future__ import annotations

import argparse
import itertools
import json
import os
import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

from k2scale.units import KIB, MIB, format_bytes, parse_size

FAILURE = b"""
[F] /k2/csrc/tensor.cu:147:Tensor Check failed: byte_offset >= 0 (-1894967296 vs. 0)

Traceback (most recent call last):
  File "/env/k2/fsa_algo.py", line 490, in compose
RuntimeError: Some bad things happened.

"""
FAILURE_SIZE = 600_000_000
REPEAT = """[rank{rank}]: Traceback (most recent call last):
[rank{rank}]:   File "/asr/train.py", line 61, in main
[rank{rank}]:     loss = step(batch)
[rank{rank}]: RuntimeError: CUDA out of memory. Tried to allocate {amount:.2f} GiB
"""
PROGRESS = "2024-03-01 10:00:00,000 INFO [train.py:80] Epoch 1, batch {batch}, loss={loss:.4f}\n"
# Generating every byte would cost more than reading it, so the pieces come round again.
PIECES = 16
ALLOWED_GROWTH = 32 * MIB

Text = Callable[[random.Random], str]


def training(rng: random.Random) -> str:
    return PROGRESS.format(batch=rng.randrange(10**6), loss=rng.random())


def repeats(rng: random.Random) -> str:
    return REPEAT.format(rank=rng.randrange(64), amount=20 * rng.random())


def transcripts(rng: random.Random) -> str:
    """Words that look like a failure's, among words that are always new."""
    words = ["".join(rng.choices("ghijklmnopqrstuvwxyz", k=7)) for _ in range(10)]
    return f"INFO hyp: {' '.join(words)}{' killed him' if rng.random() < 0.02 else ''}\n"


LOGS: dict[str, Text] = {
    "training": training,
    "repeated failures": repeats,
    "one line": lambda rng: training(rng).replace("\n", " "),
    "repeats in one line": lambda rng: repeats(rng).replace("\n", " "),
    "transcripts": transcripts,
}


def pieces(text: Text, size: int) -> Iterator[bytes]:
    rng = random.Random(0)
    count = MIB // len(text(rng))
    made = ["".join(text(rng) for _ in range(count)).encode() for _ in range(PIECES)]
    half = list(itertools.islice(itertools.cycle(made), size // 2 // len(made[0])))
    return iter([*half, FAILURE, *half])


def measure(log: Iterator[bytes]) -> tuple[float, float, int]:
    """Return the wall seconds, CPU seconds and peak resident bytes of the command."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "k2scale", "explain", "-", "--json"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdin and child.stdout
        child.stdin.writelines(log)
        child.stdin.close()
        sizes = [json.loads(line)["size"] for line in child.stdout]
        usage = os.wait4(child.pid, 0)[2]
    if FAILURE_SIZE not in sizes:
        sys.exit("The failure in the middle of the log was not found.")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * KIB


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bytes", type=parse_size, default="1G", help="size of each log")
    size = parser.parse_args().bytes
    wall, _, floor = measure(iter([FAILURE]))
    print(f"{'a few lines':<20} {wall:6.1f} s, peak {format_bytes(floor)}")
    print(f"{size:,} bytes; target: a peak within {format_bytes(ALLOWED_GROWTH)} of that")
    for name, text in LOGS.items():
        wall, cpu, peak = measure(pieces(text, size))
        verdict = "met" if peak - floor <= ALLOWED_GROWTH else "MISSED"
        print(
            f"{name:<20} {wall:6.1f} s ({cpu:.1f} s of CPU), peak {format_bytes(peak)}: {verdict}"
        )


if __name__ == "__main__":
    main()
