"""Whether one configuration passes on a card: the CPU's overflows, and the card's own limits."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from k2scale.findings import bounds
from k2scale.findings.answer import Answer
from k2scale.findings.card_limits import BY_NAME, chance_in_windows, describe_chance
from k2scale.findings.card_memory import CardModel
from k2scale.findings.configuration import Configuration, has_finished
from k2scale.findings.deciding import Estimate, decide
from k2scale.findings.margins import LEAST_ERROR
from k2scale.findings.memory import MemoryModel, Prediction
from k2scale.formulas import Point, covers, differs_only_in
from k2scale.probe.diagnose.rules import GPU_MEMORY
from k2scale.records import Bound, Outcome, Probe
from k2scale.units import MIB, format_bytes

ANY_CARD = 2**62
"""Stands for the memory of a card whose size was not given."""
_LIBRARY_BYTES = 32 * MIB
"""Importing torch and k2 leaves less than this in large blocks."""
_TOUCHED_SHARE = 0.8
"""A probe on the CPU may fall this far short of a replay by pages that it leaves untouched."""
_WORST_CHANCE = 1e-3
"""A window is at most a millionth of its counts, so only a very narrow interval comes to this."""


@dataclass(frozen=True)
class Chance:
    """A count that depends on the data, and may be one of the few that fail."""

    function: str
    quantity: str
    interval: tuple[int, int]
    windows: list[tuple[int, int]]
    chance: float
    summary: str


@dataclass(frozen=True)
class CardConfiguration(Configuration):
    """Its probes and its memory are those of a card."""

    host: Configuration = field(kw_only=True)
    """The same on the CPU, with the card's algorithms and no limit to its memory."""
    has_varied_lengths: bool = field(kw_only=True, default=False)
    """It stands for real batches, whose counts are not exactly those of the workload."""

    def at(self, point: Point) -> CardConfiguration:
        return replace(self, point=point, probes=(), trace=None, host=self.host.at(point))

    @property
    def verdict(self) -> str:
        is_silent = self.broken and all(map(bounds.is_silent_on_a_card, self.broken))
        return Outcome.WRONG.value if is_silent and not self.failure else super().verdict

    # ---- Overflows and wrong results ----

    @cached_property
    def failure(self) -> Probe | None:
        return super().failure or (None if self.is_checked else self.host.failure)

    @cached_property
    def _line(self) -> list[Probe]:
        """A failure in a window says nothing of the sizes behind it."""
        line = super()._line
        return [own for own in line if own in self.own_probes or not self._is_in_window(own)]

    def _is_in_window(self, probe: Probe) -> bool:
        point = bounds.point_of(probe, self.laws)
        return any(bound.until and bounds.is_past(bound, point) for bound in self._own_bounds)

    @cached_property
    def _card_laws(self) -> list[Bound]:
        def blurred(bound: Bound) -> Bound:
            return replace(bound, error=max(bound.error, LEAST_ERROR)) if bound.until else bound

        laws = self.laws.card_bounds
        return list(map(blurred, laws) if self.has_varied_lengths else laws)

    @cached_property
    def _own_bounds(self) -> list[Bound]:
        """One for each window. Only an exact law can say whether its count lies in one."""
        found = [bound for bound in self._card_laws if not bound.until]
        for bound in (bound for bound in self._card_laws if bound.until and bound.exact):
            windows = BY_NAME[bound.card_limit or ""].windows
            found += (
                replace(bound, limit=first, failing_count=first, until=int(last))
                for first, last in windows
            )
        return found

    def _after_probes(self, found: Sequence[Bound]) -> list[Bound]:
        judged = (bounds.after_probes(own, self.laws, self.point, self.probes) for own in found)
        return list(filter(None, judged))

    @cached_property
    def bounds(self) -> list[Bound]:
        return self._after_probes([*self.host.bounds, *self._own_bounds])

    @cached_property
    def size_bounds(self) -> list[Bound]:
        sites = self.trace.sites if self.trace else []
        traced = [
            bounds.bound_of_site(site, self.laws.axes[0])
            for site in sites
            if site.card_limit and not (site.until and self.has_varied_lengths)
        ]
        kept = (bound for bound in self._own_bounds if not self._is_traced_better(bound))
        return self._after_probes([*self.host.size_bounds, *kept, *traced])

    def _bounds_that(self, answer: Answer) -> list[Bound]:
        """The others are the host's to judge, as its probes can settle them."""
        return [bound for bound in super()._bounds_that(answer) if bound.card_limit]

    @cached_property
    def broken(self) -> list[Bound]:
        return [] if self.is_checked else self._worst_first([*super().broken, *self.host.broken])

    @cached_property
    def correctness(self) -> Answer:
        return decide(self.failure or self.broken, list(self._doubts_of_correctness()))

    def _doubts_of_correctness(self) -> Iterator[str]:
        if not self.is_checked:
            yield from self.host._doubts_of_correctness()
            likely = (own for own in self.chances if own.chance > _WORST_CHANCE)
            yield from (own.summary for own in likely)
        yield from super()._doubts_of_correctness()

    @property
    def _faults(self) -> list[Probe]:
        return [probe for probe in super()._faults if not self._is_in_window(probe)]

    @cached_property
    def chances(self) -> list[Chance]:
        """For each limit with windows, of the call that is the likeliest to meet one."""
        found = [self._chance(own) for own in self._card_laws if own.until and not own.exact]
        ordered = sorted(filter(None, found), key=lambda own: own.chance)
        return list({own.function: own for own in ordered}.values())

    def _chance(self, bound: Bound) -> Chance | None:
        limit = BY_NAME[bound.card_limit or ""]
        count = Estimate.around(bound.value(self.point), bound.error)
        low = 1 if bound.is_ceiling or bound.falls_short else math.floor(count.low)
        high = math.ceil(count.high) if bound.terms else 2**31
        if not (chance := chance_in_windows(limit, low, high)):
            return None
        windows = [(first, int(last)) for first, last in limit.windows_within(low, high)]
        summary = f"Here {describe_chance(limit, low, high)}"
        return Chance(bound.function, limit.quantity, (low, high), windows, chance, summary)

    # ---- Memory ----

    @cached_property
    def replayed(self) -> Prediction | None:
        """Probes on the CPU test it too. Only parts along the size can account for their misses."""
        tested = self._parts_along_size or self.memory_model
        return None if self._is_missed_on_host(tested, _TOUCHED_SHARE) else super().replayed

    @property
    def wants_parts(self) -> bool:
        """Their blocks would tell a branch or a cap from what only the host holds."""
        is_answered = self._parts_along_size or self.own_probes
        return not is_answered and self._is_missed_on_host(self.memory_model)

    @property
    def _parts_along_size(self) -> CardModel | None:
        model, size_name = self.memory_model, self.laws.axes[0]
        parts = model.parts if isinstance(model, CardModel) else None
        is_in_line = parts and differs_only_in(size_name, self.point, parts.replay.reached)
        return parts if parts and is_in_line and parts.replay.along == size_name else None

    def _is_missed_on_host(self, model: MemoryModel | str, touched_share: float = 1) -> bool:
        """By a probe that is larger than the replay's own runs."""
        if not isinstance(model, CardModel):
            return False
        larger = [
            probe
            for probe in self.host.probes
            if not covers(model.replay.reached, bounds.point_of(probe, self.laws))
        ]
        return self.host.refutes(model.host, larger, touched_share)

    @property
    def doubts_of_shapes(self) -> list[str]:
        model, found = self.memory_model, super().doubts_of_shapes
        is_refuted = isinstance(model, CardModel) and model.is_refuted_by_parts(self.point)
        if is_refuted and self._is_missed_on_host(model):
            found.append("Large parts of it contradict the law of memory that small runs found.")
        return found

    @cached_property
    def peak(self) -> Estimate | None:
        """With room to spare, torch holds more than it needs."""
        ended = [probe.device_held_bytes or 0 for probe in self.own_probes if has_finished(probe)]
        if not ended:
            return self.replayed.peak if self.replayed else None
        held = min(ended)
        least = held if held <= self.memory_bytes else self._least_needed(self.own_probes)
        return Estimate(min(least, held), held, held)

    @property
    def memory(self) -> Answer:
        return Answer.UNKNOWN if self.memory_bytes == ANY_CARD else super().memory

    @property
    def operation_bytes(self) -> int | None:
        replayed = int(self.replayed.operation_bytes) if self.replayed else None
        return self.finished.device_peak_bytes if self.finished else replayed

    @property
    def preloaded_note(self) -> str | None:
        """The formulas leave those bytes out."""
        held = self.replayed.model.replay.preloaded_bytes if self.replayed else 0
        if held <= _LIBRARY_BYTES:
            return None
        return (
            f"It loads {format_bytes(held)} before it runs, such as a graph or a model. That is "
            "taken to lie on the card too, except at the low end."
        )

    @property
    def missing(self) -> list[str]:
        if self.memory_bytes != ANY_CARD or self.answer is not Answer.UNKNOWN:
            return super().missing
        doubts = dict.fromkeys(self._doubts_of_correctness())
        return [*doubts, "There is no card here, so give the size of yours with --gpu-memory."]

    @staticmethod
    def _needed(probe: Probe) -> int:
        if has_finished(probe):
            reserved, allocated = (
                probe.gpu.get(f"torch_{kind}_bytes") or 0 for kind in ("reserved", "allocated")
            )
            return int((probe.device_held_bytes or 0) - (reserved - allocated))
        is_full = probe.evidence.rule == GPU_MEMORY.name or probe.gpu.get("over_budget")
        return (probe.device_budget_bytes or 0) + 1 if is_full else 0
