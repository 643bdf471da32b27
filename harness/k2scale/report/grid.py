"""The operation-by-version table: what first stops each operation, on every build."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from k2scale.findings.margins import likely_error
from k2scale.findings.standing import Standing
from k2scale.records import Basis, Outcome
from k2scale.report import words
from k2scale.report.changes import Entry
from k2scale.report.failures import obstacle_headline
from k2scale.report.survey import Column, Row, Setting

_MOST_COLUMNS = 80


@dataclass(frozen=True)
class Stop:
    """What one build says: its first overflow, or else how far its probes got."""

    column: Column
    outcome: Outcome
    size: int | None
    text: str
    basis: Basis | None = Basis.MEASURED
    """None where the operation did not run."""
    noise: float = 1
    function: str = ""
    anchor: str = ""

    def agrees_with(self, other: Stop) -> bool:
        if self.size is None or other.size is None:
            return (self.size, self.outcome) == (other.size, other.outcome)
        smaller, larger = sorted((self.size, other.size))
        # A prediction says where, and leaves open how.
        alike = self.text == other.text or any(
            guess.basis is not Basis.MEASURED and _is_fault(seen.outcome)
            for guess, seen in ((self, other), (other, self))
        )
        return alike and larger <= smaller * max(self.noise, other.noise)


@dataclass
class Stretch:
    """Neighbouring builds that agree, and those between them that were not run."""

    start: int
    """The place of its first column."""
    places: dict[int, Stop] = field(default_factory=dict)
    changes: list[str] = field(default_factory=list)

    @property
    def width(self) -> int:
        return max(self.places) - self.start + 1

    @property
    def best(self) -> Stop:
        """The newest of those that are known best."""
        order = [*Basis, None]
        return min(reversed(self.places.values()), key=lambda stop: order.index(stop.basis))

    @property
    def sizes(self) -> str:
        known = [stop.size for stop in self.places.values() if stop.size is not None]
        if self.best.basis is Basis.MEASURED:
            known = [s.size for s in self.places.values() if s.size and s.basis is Basis.MEASURED]
        elif known and self.best.noise > 1:
            return words.about(known[-1])
        return words.span(known) if known else ""

    @property
    def builds(self) -> str:
        return words.builds([stop.column.name for stop in self.places.values()])

    @property
    def bases(self) -> str:
        """`measured`, or `measured on 2, predicted on 30`."""
        counts = Counter(stop.basis for stop in self.places.values() if stop.basis)
        known = [basis for basis in Basis if basis in counts]
        return ", ".join(f"{b} on {counts[b]}" if len(known) > 1 else str(b) for b in known)


@dataclass(frozen=True)
class GridRow:
    row: Row
    stretches: list[Stretch]


def choose_columns(setting: Setting, rows: Sequence[Row], changes: Sequence[Entry]) -> list[Column]:
    """As many builds as can be read: both ends, both sides of each change, then the fullest."""
    filled = Counter(column for row in rows for column in row.cells)
    present = [column for column in setting.columns if column in filled]
    sides = [side for each in changes for side in (each.column, each.previous) if side in filled]
    fullest = sorted(present, key=lambda column: (-filled[column], -column.age))
    chosen = set(list(dict.fromkeys([present[-1], present[0], *sides, *fullest]))[:_MOST_COLUMNS])
    return [column for column in present if column in chosen]


def make_line(
    row: Row, columns: Sequence[Column], changes: Sequence[Entry], anchors: Mapping[int, str]
) -> GridRow:
    """`anchors` leads from the `id` of a wall or probe to its evidence on the page."""
    stretches: list[Stretch] = []
    for place, column in enumerate(columns):
        if column not in row.cells:
            continue
        stop = _stop(column, row.cells[column], anchors)
        if not stretches or not stretches[-1].best.agrees_with(stop):
            tags = {each.tag for each in changes if each.column is column and not each.slight}
            stretches.append(Stretch(place, changes=sorted(tags)))
        stretches[-1].places[place] = stop
    return GridRow(row, stretches)


def _stop(column: Column, cell: Standing, anchors: Mapping[int, str]) -> Stop:
    if first := cell.first_overflow:
        noise = 1 + likely_error(first.site) if first.site and not first.exact else 1
        anchor = anchors.get(id(first), "")
        return Stop(
            column,
            first.outcome,
            first.size,
            words.noun(first),
            first.basis,
            noise,
            words.function(first),
            anchor,
        )
    unchecked = f", unchecked from {cell.unchecked_from:,}" if cell.unchecked_from else ""
    if cell.ends:
        wall = cell.ends[0]
        text = f"{words.NOUNS[wall.outcome]}{words.under(wall)}{unchecked}"
        anchor = anchors.get(id(wall), "")
        return Stop(column, wall.outcome, wall.size, text, noise=wall.outcome.noise, anchor=anchor)
    probe = cell.obstacle
    anchor = anchors.get(id(probe), "")
    if cell.largest_ok is not None:
        # A failure outside the operation is not its limit.
        text = f"passed; {obstacle_headline(probe)}" if probe else "largest tried"
        return Stop(column, Outcome.OK, cell.largest_ok, text + unchecked, anchor=anchor)
    if cell.traced:
        return Stop(column, Outcome.OK, None, "no overflow predicted", Basis.PREDICTED)
    text = obstacle_headline(probe) if probe else "did not run"
    return Stop(column, Outcome.UNSUPPORTED, None, text, None, anchor=anchor)


def _is_fault(outcome: Outcome) -> bool:
    return outcome is not Outcome.OK and not outcome.is_wall
