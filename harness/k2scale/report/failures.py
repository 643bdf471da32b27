"""Each failure's evidence, and the commands that repeat it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from k2scale.findings.failure import Failure
from k2scale.findings.standing import Standing
from k2scale.probe.experiment import command_line
from k2scale.records import Outcome, Phase, Probe
from k2scale.report import words
from k2scale.report.curves import spread
from k2scale.report.survey import Column, Row

_WALLS_PER_CELL = 6
_MOST_COMMANDS = 12
_LOG_LENGTH = 1600
_LINE_LENGTH = 500


@dataclass(eq=False)
class FailureReport:
    """One way to fail, at one size or under one budget, and the builds that share it."""

    outcome: Outcome
    unit: str
    wall: Failure | None
    """None when the operation was never reached."""
    probe: Probe | None
    adjoins: bool = False
    """The size just below it passed."""
    columns: list[Column] = field(default_factory=list)
    """The evidence is that of the first."""
    sources: list[Failure | Probe] = field(default_factory=list)
    anchor: str = ""

    @property
    def headline(self) -> str:
        wall, first = self.wall, self.sources[0]
        if wall is None:
            assert isinstance(first, Probe)
            return obstacle_headline(first)
        sizes = f"at {words.span([source.size for source in self.sources])}"
        if wall.onset.until:
            sizes = f"from {wall.size:,} to {wall.onset.until:,}"
        noun = words.NOUNS.get(wall.outcome, "failure")
        return f"{noun} {sizes} {self.unit}{words.under(wall)}{words.caveat(wall)}"

    @property
    def builds(self) -> str:
        return words.builds([each.name for each in sorted(self.columns, key=lambda c: c.age)])

    @property
    def facts(self) -> list[tuple[str, str]]:
        facts = _wall_facts(self.wall, self.adjoins) if self.wall else []
        if self.probe:
            facts += _probe_facts(self.probe)
        # An onset's note often repeats its probe's cause.
        names = {text: name for name, text in facts if text}
        return [(name, words.clip(text, _LINE_LENGTH)) for text, name in names.items()]

    @property
    def line(self) -> str:
        return words.clip((self.probe and self.probe.evidence.line) or "", _LINE_LENGTH)

    @property
    def logs(self) -> list[tuple[str, str]]:
        if not self.probe:
            return []
        evidence = self.probe.evidence
        logs = {
            "exception": evidence.exception,
            "stdout": evidence.stdout,
            "stderr": evidence.stderr,
        }
        return [
            (name, words.clip(text.strip(), _LOG_LENGTH))
            for name, text in logs.items()
            if text and text.strip()
        ]

    @property
    def commands(self) -> list[str]:
        return words.runnable(map(_command, spread(self.sources, _MOST_COMMANDS)))


def find_failures(
    row: Row, columns: list[Column], probes: Mapping[str, Probe]
) -> list[FailureReport]:
    """The failures of `row` on `columns`: those that end a cell first, and newest first."""
    found: dict[Hashable, FailureReport] = {}
    cells = [(column, row.cells[column]) for column in reversed(columns) if column in row.cells]
    sources = [(column, each) for column, cell in cells for each in _endings(cell)]
    for column, cell in cells:
        others = [wall for wall in cell.onsets if all(wall is not end for end in cell.ends)]
        sources += [(column, wall) for wall in others[:_WALLS_PER_CELL]]
    for column, source in sources:
        key: Hashable
        if isinstance(source, Failure):
            probe = probes.get(source.onset.probe_id or "")
            adjoins = row.cells[column].pass_below(source.size) == source.size - 1
            failure = FailureReport(source.outcome, row.unit, source, probe, adjoins)
            onset, rule = source.onset, probe and probe.evidence.rule
            key = (
                onset.outcome,
                onset.basis,
                words.budget_of(source) or (onset.size, onset.until, rule),
            )
        else:
            failure = FailureReport(source.outcome, row.unit, None, source)
            key = obstacle_headline(source), source.evidence.summary
        failure = found.setdefault(key, failure)
        failure.columns.append(column)
        failure.sources.append(source)
    return list(found.values())


def obstacle_headline(probe: Probe) -> str:
    if probe.outcome is Outcome.UNSUPPORTED:
        return "unsupported"
    budget = words.budget(probe.outcome, probe.conditions.limits)
    stage = "set-up" if probe.phase is Phase.SETUP else "import"
    under = f" under {budget}" if budget else ""
    return f"{words.NOUNS[probe.outcome]} in {stage} at {probe.size:,}{under}"


def _endings(cell: Standing) -> list[Failure | Probe]:
    return [cell.obstacle] if cell.obstacle else [*reversed(cell.ends)]


def _wall_facts(wall: Failure, adjoins: bool) -> list[tuple[str, str]]:
    onset = wall.onset
    if not wall.search and adjoins:
        basis = "measured; the size below it passed"
    elif not wall.search:
        basis = "measured by a single probe; a smaller size may fail too"
    elif onset.stage:
        basis = f"{onset.basis} from the limit of its stage {onset.stage}"
    elif wall.measured and onset.below is not None and onset.below < onset.size - 1:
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
