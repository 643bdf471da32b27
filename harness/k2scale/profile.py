"""One probe under memray, or on a card with torch's snapshot: who holds the memory at the peak."""

from __future__ import annotations

import itertools
import json
import pickle
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from k2scale.builds.env.provision import with_tools
from k2scale.builds.process import run_quietly
from k2scale.errors import BadInputError, K2ScaleError, UnavailableError
from k2scale.probe.catalog import PACKAGE_FOLDER
from k2scale.probe.experiment import Build, Experiment
from k2scale.probe.prober import Prober
from k2scale.progress import Progress
from k2scale.records import Conditions, Outcome, Phase, Probe
from k2scale.symbols import Frame, find_caller

_READER = PACKAGE_FOLDER / "worker" / "capture.py"
_METER = "k2scale/worker/meter.py"
_PYTHON_FILE = re.compile(r".*\.py|<.*>")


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
    """On a card, those of torch's blocks. The host's heap is then mostly the driver's mappings."""
    unknown: str | None = None
    """Why there are no sites."""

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
    stacks, unknown = _read(build, capture, page, experiment.progress), None
    if experiment.device != "cpu":
        stacks = read_snapshot(snapshot)
        unknown = None if stacks else _why_no_holders(probe, snapshot)
    saved = snapshot if snapshot.exists() else None
    return Profile(probe, capture, page, saved, find_sites(stacks), unknown)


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
    command = build.python, "-E", "-B", _READER, capture.absolute(), page.absolute()
    done = run_quietly(command, build.env)
    if done.returncode:
        last_words = done.stderr.strip().rpartition("\n")[2]
        raise UnavailableError(
            f"memray could not read {capture}: {last_words or f'status {done.returncode}'}. "
            "The capture is kept. Try a smaller --size."
        )
    found = json.loads(done.stdout.splitlines()[-1])
    if not found["offline"]:
        progress.note("This build's memray is old, so its flame graph needs the network.")
    return [AllocationStack(**stack) for stack in found["stacks"]]


def read_snapshot(path: Path) -> list[AllocationStack]:
    """The blocks that are in use when torch's history is at its peak."""
    snapshot = pickle.loads(path.read_bytes()) if path.exists() else None
    # torch 1.13 gives a list of segments, and 2.0 a history without stacks.
    traces = snapshot.get("device_traces", ()) if isinstance(snapshot, dict) else ()
    blocks: dict[int, dict[str, Any]] = {}
    at_peak: list[dict[str, Any]] = []
    held = most = 0
    for event in itertools.chain.from_iterable(traces):
        if event["action"] == "alloc" and event.get("frames"):
            blocks[event["addr"]] = event
            held += event["size"]
        elif event["action"] == "free_requested" and event["addr"] in blocks:
            if held > most:
                most, at_peak = held, list(blocks.values())
            held -= blocks.pop(event["addr"])["size"]
    return list(map(_stack_of, blocks.values() if held > most else at_peak))


def _stack_of(block: dict[str, Any]) -> AllocationStack:
    """torch puts each Python frame among the native ones, where the interpreter ran it."""
    frames = [(frame["name"], frame["filename"], frame["line"]) for frame in block["frames"]]
    python = [frame for frame in frames if _PYTHON_FILE.fullmatch(frame[1])]
    native = list(itertools.takewhile(lambda frame: frame not in python, frames))
    return AllocationStack(block["size"], 1, native, python)


def _why_no_holders(probe: Probe, snapshot: Path) -> str:
    if probe.signal and not snapshot.exists():
        return "Not known: the probe died before torch's snapshot was saved. Try a smaller --size."
    torch = probe.conditions.build.torch
    own = f" (this build has {torch})" if torch else ""
    return (
        "Not known: no allocation on the card was recorded. torch records them from version 2.1"
        f"{own}, and CuPy does not. Use a build with a newer torch, or --device cpu."
    )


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
