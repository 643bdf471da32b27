"""What this machine offers to probes, and which builds run on it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from packaging.version import Version

from k2scale.builds.cache import CacheEntry, CacheSection, cache_dir
from k2scale.builds.candidate import Candidate
from k2scale.builds.select import select_candidates
from k2scale.builds.sources import Sources
from k2scale.errors import UnavailableError
from k2scale.probe.experiment import Experiment, default_memory, make_budget
from k2scale.probe.machine import available_memory, require_device, require_gpus, this_machine
from k2scale.probe.prober import probe_once
from k2scale.progress import Progress
from k2scale.records import Machine, Outcome
from k2scale.worker import nvidia

TRIAL_WORKLOADS = ("index-ragged", "torch-index", "cupy-spgemm")
"""One each for k2, torch and CuPy."""
_TRIAL_SIZE = 1000
_TRIAL_SECONDS = 120


@dataclass(frozen=True)
class CardState:
    device: str
    name: str
    capability: str
    total_bytes: int
    used_bytes: int | None


@dataclass(frozen=True)
class MachineState:
    machine: Machine
    available_bytes: int
    budget_bytes: int
    """The default of --memory."""
    cache: str
    cached_k2: list[str]
    driver: str | None
    cuda: str | None
    """The newest CUDA that the driver runs."""
    cards: list[CardState]
    gpu_problem: str | None
    """Why there are no cards."""


@dataclass(frozen=True)
class SmokeTest:
    """A tiny probe: the only sure way to learn whether a wheel has kernels for a card."""

    build: str
    workload: str
    device: str
    outcome: Outcome
    reason: str


def examine(
    sources: Sources, device: str | None, progress: Progress
) -> tuple[MachineState, list[SmokeTest]]:
    """Try the named builds; with none named, the cached k2 builds if there is a card to try."""
    state = survey()
    if sources == Sources() and (device or state.cards):
        # A flavour came from a page or folder that only its own flags would find again.
        sources = Sources(k2=tuple(version for version in state.cached_k2 if "+" not in version))
    target = require_device(device or ("cuda" if state.cards else "cpu"))
    if sources == Sources():
        return state, []
    candidates = select_candidates(replace(sources, device=target), progress)
    return state, [
        test for candidate in candidates for test in _try_build(candidate, target, progress)
    ]


def survey() -> MachineState:
    cards, cuda, problem = [], None, None
    try:
        cuda = nvidia.newest_cuda()
        cards = [_state(gpu) for gpu in require_gpus()]
    except nvidia.DriverError as error:
        problem = str(error)
    return MachineState(
        machine=this_machine(),
        available_bytes=available_memory(),
        budget_bytes=default_memory(),
        cache=str(cache_dir()),
        cached_k2=_cached_k2(),
        driver=nvidia.driver_version(),
        cuda=cuda,
        cards=cards,
        gpu_problem=problem,
    )


def _state(gpu: nvidia.Gpu) -> CardState:
    usage = nvidia.usage(gpu)
    used_bytes = usage.used_bytes if usage else None
    return CardState(gpu.device, gpu.name, gpu.capability, gpu.total_bytes, used_bytes)


def _cached_k2() -> list[str]:
    """The published k2 versions that are installed, oldest first."""
    folders = (cache_dir() / CacheSection.BUILD.value).glob("k2-*")
    manifests = (
        CacheEntry(f"{CacheSection.BUILD.value}/{folder.name}").manifest() for folder in folders
    )
    infos = (manifest.facts["info"] for manifest in manifests if manifest)
    releases = (info for info in infos if (info["package"], info["source"]) == ("k2", "release"))
    return sorted({info["version"] for info in releases}, key=Version)


def _try_build(candidate: Candidate, device: str, progress: Progress) -> Iterator[SmokeTest]:
    """Run each trial workload. A build that cannot be had is a finding, not a failure."""
    try:
        build = candidate.provision(progress)
    except UnavailableError as error:
        for name in TRIAL_WORKLOADS:
            yield SmokeTest(candidate.label, name, device, Outcome.UNSUPPORTED, str(error))
        return
    limits = make_budget(None, None, _TRIAL_SECONDS, device)
    for name in TRIAL_WORKLOADS:
        experiment = Experiment(name, limits, device=device, progress=progress)
        probe = probe_once(build, experiment, _TRIAL_SIZE)
        yield SmokeTest(build.info.label, name, device, probe.outcome, probe.evidence.summary)
