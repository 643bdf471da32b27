"""Runs probes that need no timing side by side, as far as memory allows."""

from __future__ import annotations

import os
import queue
import threading
import time
from dataclasses import dataclass, field, replace
from typing import Sequence

from k2scale.errors import BadInputError
from k2scale.probe.catalog import is_shipped
from k2scale.probe.experiment import Build, Experiment, OutOfTimeError
from k2scale.probe.machine import available_memory, find_gpu
from k2scale.probe.prober import Prober, stored_probes
from k2scale.probe.reuse import may_be_crowded_out
from k2scale.records import Probe
from k2scale.search.plan import size_with_count
from k2scale.units import GIB, MAX_SIZE
from k2scale.worker import nvidia

_MOST_AT_ONCE = 12
_WORKER_BYTES = GIB
# An allocator reserves more than it hands out.
_SLACK = 1.25
_SMALL_COUNT = 2**16


@dataclass(eq=False)
class Job:
    """Some probes of one configuration, which share the loading of its libraries."""

    experiment: Experiment
    sizes: Sequence[int] = ()
    """With none, any one probe will do."""
    needs_bytes: int = GIB
    """About what a probe holds on the device."""
    largest: int | None = None
    """Of the size that it chooses itself."""
    probes: dict[int, Probe] = field(default_factory=dict)
    error: str = ""
    """Why the workload does not load."""

    @property
    def is_done(self) -> bool:
        return bool(self.error or (self.probes and self.probes.keys() >= set(self.sizes)))


@dataclass(frozen=True)
class Room:
    """What is free."""

    cores: int
    host_bytes: int
    card_bytes: int | None = None

    @staticmethod
    def of(device: str) -> Room:
        room = Room(len(os.sched_getaffinity(0)), available_memory())
        if device == "cpu":
            return room
        gpu = find_gpu(device)
        usage = nvidia.usage(gpu)
        return replace(room, card_bytes=gpu.total_bytes - (usage.used_bytes if usage else 0))

    def holds(self, jobs: Sequence[Job]) -> bool:
        """A check copies its result from the card, so the host needs room for that too."""
        needed = _SLACK * sum(job.needs_bytes for job in jobs)
        return (
            len(jobs) <= min(self.cores, _MOST_AT_ONCE)
            and needed + _WORKER_BYTES * len(jobs) <= self.host_bytes
            and (self.card_bytes is None or needed <= self.card_bytes)
        )


def run_side_by_side(build: Build, jobs: Sequence[Job], room: Room) -> None:
    """Start each job once it fits. A probe that its neighbours may have ended runs again alone."""
    waiting = [job for job in jobs if not _take_stored(build, job)]
    running: list[Job] = []
    ended: queue.SimpleQueue[tuple[Job, Exception | None]] = queue.SimpleQueue()

    def work(job: Job) -> None:
        try:
            _run(build, job, beside_others=True)
        except Exception as error:
            ended.put((job, error))
        else:
            ended.put((job, None))

    while waiting or running:
        fitting = (job for job in waiting if not running or room.holds([*running, job]))
        if job := next(fitting, None):
            waiting.remove(job)
            running.append(job)
            # An executor's threads would hold up Ctrl-C. A worker ends when its pipe closes.
            threading.Thread(target=work, args=[job], daemon=True).start()
            continue
        job, error = ended.get()
        running.remove(job)
        if error:
            raise error
    for job in jobs:
        if not job.is_done:
            _run(build, job, beside_others=False)


def _take_stored(build: Build, job: Job) -> bool:
    """Loading the libraries would take seconds, only to find that nothing is left to do."""
    stored = stored_probes(build, replace(job.experiment, beside_others=True))
    for size in stored.keys() & (job.sizes or sorted(stored)[:1]):
        job.probes[size] = stored[size][-1]
        job.experiment.progress.probed(job.probes[size], reused=True)
    return job.is_done


def _run(build: Build, job: Job, beside_others: bool) -> None:
    if time.monotonic() >= job.experiment.stop_at:
        return
    try:
        with Prober(build, replace(job.experiment, beside_others=beside_others)) as prober:
            for size in job.sizes or [_small_size(prober, job.largest)]:
                if size not in job.probes and not may_be_crowded_out(probe := prober.probe(size)):
                    job.probes[size] = probe
    except OutOfTimeError:
        pass
    except BadInputError as error:
        job.error = str(error)


def _small_size(prober: Prober, largest: int | None) -> int:
    """Nothing says what a size costs in a user's file."""
    if not is_shipped(prober.workload):
        return prober.smallest
    size = size_with_count(prober.counts, _SMALL_COUNT, prober.smallest)
    return max(prober.smallest, min(size, largest or MAX_SIZE))
