"""Each failure's evidence, and the commands that repeat it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from k2scale.findings.failure import Failure
from k2scale.findings.results import NamedBuild, WorkloadHistory
from k2scale.findings.wording import clip
from k2scale.probe.experiment import command_line
from k2scale.records import Outcome, Phase, Probe
from k2scale.report import words

_LATER_ONSETS_PER_BUILD = 6
_MOST_COMMANDS = 12
_LOG_LENGTH = 1600
_LINE_LENGTH = 500


@dataclass(eq=False)
class EvidenceBlock:
    """One way to fail, at one size or under one budget, and the builds that share it."""

    unit: str
    probe: Probe | None
    """That of the first source."""
    builds: list[NamedBuild] = field(default_factory=list)
    sources: list[Failure | Probe] = field(default_factory=list)
    """A probe stands for a build on which the operation was never reached."""
    anchor: str = ""

    @property
    def outcome(self) -> Outcome:
        return self.sources[0].outcome

    @property
    def headline(self) -> str:
        first = self.sources[0]
        if isinstance(first, Probe):
            return obstacle_headline(first)
        sizes = f"at {words.span([source.size for source in self.sources])}"
        if first.until:
            sizes = f"from {first.size:,} to {first.until:,}"
        noun = words.NOUNS.get(first.outcome, "failure")
        return f"{noun} {sizes} {self.unit}{words.under(first)}{words.caveat(first)}"

    @property
    def facts(self) -> list[tuple[str, str]]:
        facts = _onset_facts(self.sources[0]) if isinstance(self.sources[0], Failure) else []
        if self.probe:
            facts += _probe_facts(self.probe)
        # An onset's note often repeats its probe's cause.
        names = {text: name for name, text in facts if text}
        return [(name, clip(text, _LINE_LENGTH)) for text, name in names.items()]

    @property
    def line(self) -> str:
        return clip((self.probe and self.probe.evidence.line) or "", _LINE_LENGTH)

    @property
    def logs(self) -> list[tuple[str, str]]:
        names = ("exception", "stdout", "stderr")
        texts = {name: getattr(self.probe.evidence, name) or "" for name in names if self.probe}
        return [
            (name, clip(text.strip(), _LOG_LENGTH)) for name, text in texts.items() if text.strip()
        ]

    @property
    def commands(self) -> list[str]:
        return words.runnable(map(_command, words.spread(self.sources, _MOST_COMMANDS)))


def gather_evidence(
    history: WorkloadHistory, builds: Sequence[NamedBuild], probes: Mapping[str | None, Probe]
) -> list[EvidenceBlock]:
    """The failures on `builds`: those that end a build's passes first, and the newest first."""
    ending: list[tuple[NamedBuild, Failure | Probe]] = []
    later: list[tuple[NamedBuild, Failure | Probe]] = []
    for build in reversed(builds):
        standing = history.standings[build]
        ending += [(build, standing.obstacle)] if standing.obstacle else []
        ending += [(build, failure) for failure in reversed(standing.ends)]
        others = [failure for failure in standing.onsets if failure not in standing.ends]
        later += [(build, failure) for failure in others[:_LATER_ONSETS_PER_BUILD]]
    blocks: dict[Hashable, EvidenceBlock] = {}
    for build, source in ending + later:
        key: Hashable
        if isinstance(source, Failure):
            probe = probes.get(source.onset.probe_id)
            place = source.size, source.until, probe and probe.evidence.rule
            key = source.outcome, source.basis, words.budget_of(source) or place
        else:
            probe, key = source, (obstacle_headline(source), source.evidence.summary)
        block = blocks.setdefault(key, EvidenceBlock(history.unit, probe))
        block.builds.append(build)
        block.sources.append(source)
    return list(blocks.values())


def obstacle_headline(probe: Probe) -> str:
    if probe.outcome is Outcome.UNSUPPORTED:
        return "unsupported"
    budget = words.budget(probe.outcome, probe.conditions.limits)
    stage = "set-up" if probe.phase is Phase.SETUP else "import"
    under = f" under {budget}" if budget else ""
    return f"{words.NOUNS[probe.outcome]} in {stage} at {probe.size:,}{under}"


def _onset_facts(failure: Failure) -> list[tuple[str, str]]:
    onset = failure.onset
    if not failure.search and failure.follows_pass:
        basis = "measured; the size below it passed"
    elif not failure.search:
        basis = "measured by a single probe; a smaller size may fail too"
    elif onset.stage:
        basis = f"{onset.basis} from the limit of its stage {onset.stage}"
    elif failure.measured and onset.below is not None and onset.below < onset.size - 1:
        basis = f"measured; it begins somewhere above {onset.below:,}"
    else:
        basis = str(onset.basis)
    counts = ", ".join(
        f"{count:,} {name}" for name, count in onset.counts.items() if isinstance(count, int)
    )
    return [
        ("Basis", basis),
        ("Function", onset.function or ""),
        ("Counts at this size", counts),
        ("Note", onset.note),
    ]


def _probe_facts(probe: Probe) -> list[tuple[str, str]]:
    where, decoded = probe.conditions, probe.evidence.decoded_size
    ending = [
        f"in {probe.phase}",
        probe.signal or (probe.exit_status is not None and f"exit status {probe.exit_status}"),
        probe.kill_reason and f"killed ({probe.kill_reason})",
        probe.resident_bytes and f"{words.amount(probe.resident_bytes)} resident",
    ]
    return [
        ("Cause", probe.evidence.summary),
        ("Decoded count", f"{decoded:,}" if decoded is not None else ""),
        ("Probe", f"{where.workload.label} at {probe.size:,} on {where.build.label}"),
        ("Ended", ", ".join(part for part in ending if part)),
    ]


def _command(source: Failure | Probe) -> str:
    if isinstance(source, Failure) and source.search and not source.measured:
        bounds = "--from", str(source.search.smallest), "--to", str(source.search.largest)
        return command_line("limit", source.conditions, *bounds)
    return command_line("probe", source.conditions, "--size", str(source.size))
