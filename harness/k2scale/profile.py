"""One probe under memray: its capture, its flame graph, and who holds the memory at the peak."""

from __future__ import annotations

import json
import os
import re
import subprocess
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from k2scale.builds.env.provision import with_tools
from k2scale.errors import BadInputError, K2ScaleError, UnavailableError
from k2scale.probe.catalog import PACKAGE_FOLDER
from k2scale.probe.experiment import Build, Experiment
from k2scale.probe.prober import Prober
from k2scale.progress import Progress
from k2scale.records import Conditions, Outcome, Phase, Probe
from k2scale.symbols import Frame, find_caller

_READER = PACKAGE_FOLDER / "worker" / "capture.py"
_METER = "k2scale/worker/meter.py"


@dataclass(frozen=True)
class AllocationStack:
    """Memory that one call stack holds at the peak. Frames are innermost first."""

    bytes: int
    allocations: int
    native: Sequence[Frame]
    python: Sequence[Frame]
    allocator: str = ""


@dataclass(frozen=True)
class AllocationSite:
    function: str
    caller: str
    """The Python line that led to it."""
    bytes: int
    allocations: int


@dataclass(frozen=True)
class SiteChange:
    function: str
    before_bytes: int
    after_bytes: int

    @property
    def growth(self) -> int:
        return self.after_bytes - self.before_bytes


@dataclass(frozen=True)
class Profile:
    probe: Probe
    capture: Path
    flame_graph: Path
    cuda_snapshot: Path | None
    sites: list[AllocationSite]

    @property
    def heap_peak_bytes(self) -> int:
        return sum(site.bytes for site in self.sites)


def profile_probe(
    build: Build, experiment: Experiment, size: int, out: Path, earlier: Collection[Profile] = ()
) -> Profile:
    """Profile into the folder `out`, keeping clear of the files of `earlier` profiles."""
    build = with_tools(build, ["memray"], experiment.progress)
    with Prober(build, replace(experiment, store=None)) as prober:
        capture = _capture_path(
            out, prober.conditions, size, [profile.capture for profile in earlier]
        )
        page, snapshot = capture.with_suffix(".html"), Path(f"{capture}.cuda.pickle")
        for stale in (capture, page, snapshot):
            stale.unlink(missing_ok=True)
        probe = prober.probe(size, capture=capture)
    if not capture.exists():
        raise _nothing_captured(probe)
    sites = find_sites(_read(build, capture, page, experiment.progress))
    return Profile(probe, capture, page, snapshot if snapshot.exists() else None, sites)


def _capture_path(out: Path, conditions: Conditions, size: int, taken: Collection[Path]) -> Path:
    words = f"{conditions.workload.label[:100]} {size} {conditions.build.label[:80]}"
    stem = re.sub(r"[^A-Za-z0-9.]+", "-", words).strip("-.")
    path = out / f"{stem}.bin"
    return out / f"{stem}-{len(taken) + 1}.bin" if path in taken else path


def _nothing_captured(probe: Probe) -> K2ScaleError:
    where = probe.conditions.label
    cause = f"{where} ended as {probe.outcome} in {probe.phase}, with nothing to profile."
    cause = f"{cause} {probe.evidence.summary}".strip()
    if probe.phase is Phase.SETUP and probe.outcome is not Outcome.UNSUPPORTED:
        fix = {Outcome.OOM: " or a larger --memory", Outcome.TIMEOUT: " or a longer --timeout"}
        return BadInputError(f"{cause} Try a smaller --size{fix.get(probe.outcome, '')}.")
    return UnavailableError(cause)


def _read(build: Build, capture: Path, page: Path, progress: Progress) -> list[AllocationStack]:
    progress.doing("Reading the capture")
    done = subprocess.run(
        [build.python, "-E", "-B", _READER, capture.absolute(), page.absolute()],
        env={**os.environ, **build.env},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    )
    if done.returncode:
        last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise UnavailableError(
            f"memray could not read {capture}: {last_words or f'status {done.returncode}'}. "
            "The capture is kept. Try a smaller --size."
        )
    found = json.loads(done.stdout.splitlines()[-1])
    if not found["offline"]:
        progress.note("This build's memray is old, so its flame graph needs the network.")
    return [AllocationStack(**stack) for stack in found["stacks"]]


def find_sites(stacks: Iterable[AllocationStack]) -> list[AllocationSite]:
    """The largest first, without what the meter allocates for its own readings."""
    sizes: Counter[tuple[str, str]] = Counter()
    allocations: Counter[tuple[str, str]] = Counter()
    for stack in stacks:
        if any(file.endswith(_METER) for _, file, _ in stack.python):
            continue
        caller = find_caller(stack.native, stack.python)
        function, file, line = caller.python or ("", "", 0)
        place = caller.function, file and f"{Path(file).name}:{line} {function}"
        sizes[place] += stack.bytes
        allocations[place] += stack.allocations
    return [AllocationSite(*place, size, allocations[place]) for place, size in sizes.most_common()]


def compare_sites(
    before: Iterable[AllocationSite], after: Iterable[AllocationSite]
) -> list[SiteChange]:
    """By function alone, as lines move between builds. The largest change first."""
    old, new = _by_function(before), _by_function(after)
    changes = [SiteChange(name, old[name], new[name]) for name in old | new]
    return sorted(
        (change for change in changes if change.growth), key=lambda change: -abs(change.growth)
    )


def _by_function(sites: Iterable[AllocationSite]) -> Counter[str]:
    sizes: Counter[str] = Counter()
    for site in sites:
        sizes[site.function] += site.bytes
    return sizes
