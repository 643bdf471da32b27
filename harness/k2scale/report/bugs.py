"""A bug in words, with the commands and the script that show it."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, zip_longest

from k2scale.atlas import ATLAS
from k2scale.findings.bug_facts import Distance, Job
from k2scale.findings.bugs import Bug, Occurrence
from k2scale.findings.failure import Failure
from k2scale.findings.results import WorkloadHistory
from k2scale.findings.wording import clip, describe_ending, describe_failure
from k2scale.formulas import describe_limit
from k2scale.probe.diagnose.ending import is_cuda_error
from k2scale.probe.experiment import command_line
from k2scale.records import Probe
from k2scale.report import words
from k2scale.units import counted

WORKLOAD_FILE = "the file "
"""Among the scripts, this and its name stand for the file of a workload."""

ABOUT_JOBS = (
    "These are icefall's LibriSpeech recipes of June 2026, with the max-duration of its published "
    "results. Each batch is filled with utterances of 20 seconds, the longest that training keeps, "
    "at 25 frames and an assumed five tokens a second. A factor is derived from the bug's formula, "
    "for the one size that needs to grow least. Memory or another bug may stop a job sooner."
)

_DEVICE_NAMES = {"cpu": "CPU", "cuda": "GPU"}


@dataclass(frozen=True)
class Script:
    name: str
    text: str
    arguments: str = ""

    @property
    def command(self) -> str:
        return f"python {self.name} {self.arguments}".strip()


def ending(case: Occurrence) -> str:
    if case.card_limit:
        return case.card_limit.failure
    if probe := case.failure.probe:
        return _ending_of(probe)
    return clip(describe_failure(case.site) if case.site else words.noun(case.failure), 120)


def _ending_of(probe: Probe) -> str:
    if is_cuda_error(probe):
        # The check that noticed it is the same for all of them.
        return clip(probe.evidence.summary, 200)
    return clip(describe_ending(probe.outcome, probe.evidence, probe.signal), 120)


def function(bug: Bug) -> str:
    own = clip(bug.function or "No function is known", 120)
    return f"{own}, on a card in {bug.card_function}" if bug.card_function else own


def device(name: str) -> str:
    return _DEVICE_NAMES.get(name) or clip(name, 16)


def devices(bug: Bug) -> str:
    return " and ".join(map(device, bug.devices))


def why_no_bug(history: WorkloadHistory, failure: Failure) -> str:
    """For a failure that a probe met, and that belongs to no bug."""
    how = f": {_ending_of(failure.probe).rstrip('.')}" if failure.probe else ""
    seen = f"It fails at size {failure.size:,} (measured){how}."
    if failure.size <= 1:
        return f"{seen} No size is smaller, so that is no size limit."
    passed = history.standings[history.newest].pass_below(failure.size)
    below = f"{passed:,} passed" if passed else "No smaller size passed"
    return f"{seen} {below}, and its cause is not known."


def factor(distance: Distance) -> str:
    return f"{words.rounded(distance.factor)}×"


def growth(distance: Distance) -> str:
    start = distance.job.axes[distance.axis]
    chance = ", where a rare batch would hit the failing count" if distance.is_by_chance else ""
    return f"{distance.axis} from {start:,} to {distance.onset:,}{chance}"


def job_axes(job: Job) -> str:
    return ", ".join(f"{name}={value:,}" for name, value in job.axes.items())


def stack(case: Occurrence) -> list[str]:
    """The use that did the harm in its rehearsal, and then the callers."""
    rehearsal = case.site and case.site.failed_rehearsal
    frames = zip_longest(rehearsal.stack, rehearsal.locations) if rehearsal else ()
    return [clip(f"{name} {place or ''}".strip(), 200) for name, place in frames][:6]


def reach(bug: Bug) -> str:
    """Which workloads it ends."""
    name = clip(bug.lead.history.workload.name, 60)
    others = len({case.history.workload.name for case in bug.ended}) - 1
    if others < 0:
        return f"in {name}, behind another failure"
    return f"ends {name} and {counted(others, 'more workload')}" if others else f"ends {name}"


def formula(bug: Bug) -> str | None:
    """What must hold for the operation to pass."""
    if bug.facts:
        return bug.facts.formula
    site = bug.lead_site
    if not site:
        return None
    where = "" if site.count else f", for n {bug.lead.history.unit}"
    return f"{clip(site.law, 80)} < {describe_limit(site.limit)}{where}"


def scope(bug: Bug) -> str:
    """Its formula, or else the one input for which its size is known."""
    axes = words.axes(bug.lead.history)
    return formula(bug) or (f"no formula: the size holds only for {axes}" if axes else "")


def commands(bug: Bug) -> list[str]:
    """Of the best example whose build anyone can get. For a card, users compile their own."""
    published = (words.runnable(_commands(case)) for case in bug.examples)
    on_cards = (words.runnable(_commands_for_card(case)) for case in bug.examples)
    return next(filter(None, chain(published, on_cards)), [])


def script(bug: Bug, scripts: Mapping[str, str]) -> Script | None:
    """`scripts` are the store's. Each is named for a workload's failure, or is a workload."""
    names = (name for case in bug.occurrences for name in _script_names(case))
    if text := next(filter(None, map(scripts.get, names)), None):
        return Script("bug.py", text)
    if bug.facts:
        name, _, arguments = (bug.facts.script or f"{bug.facts.name}.py").partition(" ")
        return Script(name, (ATLAS / "reproducers" / name).read_text(encoding="utf-8"), arguments)
    return None


def workload_files(bug: Bug, scripts: Mapping[str, str]) -> dict[str, str]:
    """The text of those of its workloads that lie among the scripts, by their names."""
    shown = script(bug, scripts)
    names = {case.history.workload.name for case in bug.workloads} - {shown and shown.name}
    return {name: text for name in sorted(names) if (text := scripts.get(WORKLOAD_FILE + name))}


def _commands(case: Occurrence) -> Iterator[str]:
    if case.site and (trace := case.standing.trace):
        flags = (word for name in trace.added_libraries for word in ("--library", name))
        yield command_line("trace", trace.conditions, *flags)
    if probe := case.failure.probe:
        yield command_line("probe", probe.conditions, "--size", str(probe.size))


def _commands_for_card(case: Occurrence) -> Iterator[str]:
    workload = case.history.workload
    if case.device != "cpu" and case.failure.probe and not workload.files:
        options = (word for setting in workload.settings for word in ("--set", setting))
        size = "--size", str(case.failure.size)
        yield shlex.join(["k2scale", "probe", workload.name, *options, *size, "--device", "cuda"])


def _script_names(case: Occurrence) -> list[str]:
    label = case.history.label + ("" if case.device == "cpu" else f" on {case.device}")
    if not case.is_first:
        return [f"{label} at {case.failure.size:,}"]
    versioned = f"{label} on {case.build.info.version}"
    return [versioned, label] if case.is_newest else [versioned]
