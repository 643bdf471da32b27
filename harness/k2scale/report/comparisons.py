"""Two variants of a workload side by side: k2 and OpenFst, two topologies, or two devices."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np

from k2scale.findings.cards import source_key
from k2scale.findings.curves import Curve, make_curve
from k2scale.findings.results import Platform, Results, WorkloadHistory, group_by, name_machine
from k2scale.report import words

_FEWEST_TIMES = 3


@dataclass(frozen=True)
class _Choice:
    option: str
    alternative: str
    usual_name: str
    alternative_name: str


_CHOICES = (
    _Choice("engine", "openfst", "k2", "OpenFst"),
    _Choice("topo", "modified", "the standard topology", "the modified topology"),
)


@dataclass(frozen=True)
class Comparison:
    """Two histories that differ in one option or in their device, on builds of one source."""

    usual: Curve
    alternative: Curve
    usual_name: str
    alternative_name: str
    option: str

    @property
    def of_devices(self) -> bool:
        return self.usual.history.platform is not self.alternative.history.platform

    @property
    def subject(self) -> str:
        return self.usual.history.label if self.of_devices else self.usual.history.title

    @property
    def title(self) -> str:
        if self.of_devices:
            return f"{self.subject} on {self.alternative_name} and on {self.usual_name}"
        return f"{self.subject} with {self.alternative_name}"

    @property
    def size(self) -> int | None:
        """The largest size that both ran, or else that lies within both ranges."""
        ours, theirs = ([at.size for at in curve.timed] for curve in (self.usual, self.alternative))
        top = min(ours[-1], theirs[-1])
        shared = max(set(ours) & set(theirs), default=0)
        if shared * 4 >= top:
            return shared
        return top if top >= max(ours[0], theirs[0]) else None

    @property
    def statement(self) -> str:
        size, curves = self.size, (self.usual, self.alternative)
        if size is None:
            return "The two ran at sizes too far apart to compare."
        # A ratio of times from a busy machine is one of loads.
        is_busy = any(curve.contended for curve in curves)
        ratios = {
            "time": None if is_busy else self._ratio(size, "seconds"),
            "memory": self._ratio(size, "peak_bytes"),
        }
        costs = [f"{_times(ratio)} the {name}" for name, ratio in ratios.items() if ratio]
        if not costs:
            return "The two were timed on a busy machine, so their times are not compared."
        exact = all(any(at.size == size for at in curve.timed) for curve in curves)
        return (
            f"At {size:,} {self.usual.history.unit}, {self.alternative_name} takes "
            f"{' and '.join(costs)} of {self.usual_name} "
            f"({'measured' if exact else 'interpolated'} on {self.usual.build.label})."
        )

    def _ratio(self, size: int, quantity: str) -> float | None:
        usual, alternative = _at(self.usual, size, quantity), _at(self.alternative, size, quantity)
        return alternative / usual if usual and alternative else None


def find_comparisons(platform: Platform) -> Iterator[Comparison]:
    for choice in _CHOICES:
        usual: dict[Hashable, WorkloadHistory] = {}
        alternatives: list[WorkloadHistory] = []
        for history in platform.histories:
            if history.workload.options.get(choice.option) == choice.alternative:
                alternatives.append(history)
            elif choice.option in history.workload.options:
                usual.setdefault(_apart_from(history, choice.option), history)
        for history in alternatives:
            partner = usual.get(_apart_from(history, choice.option))
            if partner and (curves := _newest_pair(partner, history)):
                yield Comparison(*curves, choice.usual_name, choice.alternative_name, choice.option)


def compare_devices(results: Results) -> Iterator[Comparison]:
    """Each workload that was timed on a card, beside a CPU, and best its own."""
    on_cpu = group_by(
        (history for history in results.histories if history.platform.device == "cpu"),
        lambda history: history.workload.key,
    )
    for history in (history for history in results.histories if history.platform.device != "cpu"):
        card = make_curve(history, history.newest)
        if not card or len(card.timed) < _FEWEST_TIMES:
            continue
        where = card.standing.conditions
        curves = [
            curve
            for other in on_cpu.get(history.workload.key, ())
            for build, standing in other.standings.items()
            if source_key(standing.conditions) == source_key(where)
            and (curve := make_curve(other, build))
            and len(curve.timed) >= _FEWEST_TIMES
        ]
        curves.sort(key=lambda curve: (curve.build.info.key == where.build.key, curve.quality))
        name = f"the {name_machine(where.machine)}"
        pairs = (Comparison(cpu, card, "the CPU", name, "device") for cpu in curves)
        yield from [pair for pair in pairs if pair.size][-1:]


def _apart_from(history: WorkloadHistory, option: str) -> Hashable:
    options = {key: value for key, value in history.workload.options.items() if key != option}
    return dataclasses.replace(history.workload, options=options).key


def _newest_pair(
    usual: WorkloadHistory, alternative: WorkloadHistory
) -> tuple[Curve, Curve] | None:
    pairs = [
        (first, second)
        for build in reversed(usual.standings)
        if build in alternative.standings
        and (first := make_curve(usual, build))
        and (second := make_curve(alternative, build))
        and first.huge_pages == second.huge_pages
        and first.timed
        and second.timed
    ]
    return max(pairs, key=lambda pair: min(curve.quality for curve in pair), default=None)


def _at(curve: Curve, size: int, quantity: str) -> float | None:
    known = [(at.size, value) for at in curve.points if (value := getattr(at, quantity))]
    if not known or not known[0][0] <= size <= known[-1][0]:
        return None
    sizes, values = np.log(np.array(known, dtype=float)).T
    return math.exp(np.interp(math.log(size), sizes, values))


def _times(ratio: float) -> str:
    return f"{ratio:.2g}×" if ratio < 9.95 else f"{words.rounded(round(ratio))}×"
