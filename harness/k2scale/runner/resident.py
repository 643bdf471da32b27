"""The resident memory of a running probe, seen from outside."""

from __future__ import annotations

from dataclasses import dataclass

from k2scale.runner.machine import kernel_bytes, read_text
from k2scale.worker.processes import descendants


@dataclass(frozen=True)
class Sample:
    bytes: int
    processes: int


def sample_below(root: int) -> Sample:
    """The memory of all the processes below `root`.

    Each one's own high-water mark counts, so a spike between two samples is not missed.
    """
    pids = descendants(root)
    peaks = [kernel_bytes(read_text(f"/proc/{pid}/status"), "VmHWM") for pid in pids]
    if len(pids) < 2:
        return Sample(sum(peaks), len(pids))
    # Forks share pages, which a plain sum would count once for each of them.
    shares = [kernel_bytes(read_text(f"/proc/{pid}/smaps_rollup"), "Pss") for pid in pids]
    return Sample(max(sum(shares) or sum(peaks), *peaks), len(pids))
