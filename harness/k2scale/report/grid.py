"""The operation-by-version table: what first stops each operation, on every build."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from k2scale.findings.failure import Failure
from k2scale.findings.results import NamedBuild, Platform, WorkloadHistory
from k2scale.findings.standing import Standing
from k2scale.findings.transitions import Transition
from k2scale.records import Basis, Outcome
from k2scale.report import words
from k2scale.report.changes import tag
from k2scale.report.failures import obstacle_headline

_MOST_COLUMNS = 80


@dataclass(frozen=True)
class GridCell:
    """What one build shows: its first overflow, or else how far its probes got."""

    build: NamedBuild
    text: str
    outcome: Outcome
    size: int | None = None
    basis: Basis | None = None
    """None where nothing is known."""
    anchor: str = ""
    failure: Failure | None = None

    @property
    def function(self) -> str:
        return words.function(self.failure) if self.failure else ""

    def looks_like(self, other: GridCell) -> bool:
        if not (self.failure and other.failure):
            return (self.size, self.text) == (other.size, other.text)
        # A prediction says where, and leaves open how.
        is_guess = not (self.failure.measured and other.failure.measured)
        return (is_guess or self.text == other.text) and self.failure.is_near(other.failure)


@dataclass
class Band:
    """Neighbouring builds that agree, and those between them that were not run."""

    start: int
    """The place of its first column."""
    changes: list[str]
    cells: dict[int, GridCell] = field(default_factory=dict)
    """By the place of their column."""

    @property
    def width(self) -> int:
        return max(self.cells) - self.start + 1

    @property
    def best(self) -> GridCell:
        """The newest of those that are known best."""
        order = [*Basis, None]
        return min(reversed(self.cells.values()), key=lambda cell: order.index(cell.basis))

    @property
    def sizes(self) -> str:
        cells, best = self.cells.values(), self.best
        if best.failure and not best.failure.exact:
            return words.figure(best.failure)
        known = [
            c.size
            for c in cells
            if c.size and (c.basis is Basis.MEASURED) == (best.basis is Basis.MEASURED)
        ]
        return words.span(known) if known else ""

    @property
    def builds(self) -> str:
        return words.builds([cell.build for cell in self.cells.values()])

    @property
    def bases(self) -> str:
        """`measured`, or `measured on 2, predicted on 30`."""
        counts = Counter(cell.basis for cell in self.cells.values() if cell.basis)
        known = [basis for basis in Basis if basis in counts]
        return ", ".join(f"{b} on {counts[b]}" if len(known) > 1 else str(b) for b in known)


def choose_columns(
    platform: Platform, histories: Sequence[WorkloadHistory], transitions: Sequence[Transition]
) -> list[NamedBuild]:
    """As many builds as can be read: both ends, both sides of each change, then the fullest."""
    filled = Counter(build for history in histories for build in history.standings)
    present = [build for build in platform.builds if build in filled]
    sides = [build for step in transitions if step.seen for build in step.seen.builds[::-1]]
    fullest = sorted(present, key=lambda build: (-filled[build], -build.age))
    chosen = set(list(dict.fromkeys([present[-1], present[0], *sides, *fullest]))[:_MOST_COLUMNS])
    return [build for build in present if build in chosen]


def make_bands(
    history: WorkloadHistory,
    columns: Sequence[NamedBuild],
    transitions: Sequence[Transition],
    anchors: Mapping[int, str],
) -> list[Band]:
    """`anchors` leads from the `id` of a failure or probe to its evidence on the page."""
    bands: list[Band] = []
    for place, build in enumerate(columns):
        if build not in history.standings:
            continue
        cell = _cell(build, history.standings[build], anchors)
        if not bands or not bands[-1].best.looks_like(cell):
            own = (step for step in transitions if step.seen and step.seen.builds[1] is build)
            bands.append(Band(place, sorted({tag(step) for step in own if not step.slight})))
        bands[-1].cells[place] = cell
    return bands


def _cell(build: NamedBuild, standing: Standing, anchors: Mapping[int, str]) -> GridCell:
    if failure := standing.first_overflow or next(iter(standing.ends), None):
        text = words.noun(failure)
        if failure.outcome.is_wall:
            text = ", ".join([text + words.under(failure), *words.doubts(standing)])
        anchor = anchors.get(id(failure), "")
        return GridCell(build, text, failure.outcome, failure.size, failure.basis, anchor, failure)
    probe = standing.obstacle
    anchor = anchors.get(id(probe), "")
    if standing.largest_ok is not None:
        # A failure outside the operation is not its limit.
        text = f"ran; {obstacle_headline(probe)}" if probe else "largest tried"
        text = ", ".join([text, *words.doubts(standing)])
        return GridCell(build, text, Outcome.OK, standing.largest_ok, Basis.MEASURED, anchor)
    if not standing.trace_doubts:
        return GridCell(build, "no overflow predicted", Outcome.OK, basis=Basis.PREDICTED)
    if standing.traced:
        return GridCell(build, f"unknown: {words.INCOMPLETE}", Outcome.UNSUPPORTED)
    text = obstacle_headline(probe) if probe else "did not run" if standing.traces else "not probed"
    return GridCell(build, text, Outcome.UNSUPPORTED, anchor=anchor)
