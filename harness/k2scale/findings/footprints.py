"""What each workload's operation holds at its peak, and the builds between which that changed."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

from k2scale.chronology import build_order
from k2scale.findings.links import source_location
from k2scale.findings.memory import MemoryModel, Prediction
from k2scale.findings.memory_use import is_borne_out
from k2scale.findings.results import Platform, Results, group_by
from k2scale.findings.terms import ReplayComparison
from k2scale.formulas import Term, added, evaluate
from k2scale.records import BuildInfo, Conditions, Holder
from k2scale.records.replays import FAR_SIZE
from k2scale.units import GIB

LEAST_STEP = 0.05
_USUAL_MEMORY = 16 * GIB


@dataclass(frozen=True)
class Footprint:
    """One build's, at one point of the axes."""

    build_name: str
    prediction: Prediction

    @property
    def conditions(self) -> Conditions:
        return self.prediction.model.replay.conditions

    @property
    def bytes(self) -> int:
        return round(self.prediction.operation_bytes)

    @cached_property
    def holders(self) -> list[Holder]:
        return [
            replace(holder, location=source_location(holder.function, holder.location))
            for holder in self.prediction.holders
        ]

    def share(self, held_bytes: float) -> float:
        """Of all the blocks at the peak. Unlike `bytes`, they are not corrected by probes."""
        held = self.prediction.terms_by_place.values()
        return held_bytes / max(
            1, sum(max(0, evaluate(own, self.prediction.point)) for own in held)
        )

    def held_by(self, names: Collection[str]) -> list[Term]:
        """The bytes at the peak of some functions, or of some lines."""
        return added(
            *(
                terms
                for ((function, location), _), terms in self.prediction.terms_by_place.items()
                if function in names or source_location(function, location) in names
            )
        )


@dataclass(frozen=True)
class Step:
    """Two neighbouring builds whose intervals lie apart."""

    before: Footprint
    after: Footprint

    @property
    def ratio(self) -> float:
        return self.after.bytes / max(1, self.before.bytes)


@dataclass(frozen=True)
class FootprintHistory:
    platform: Platform
    footprints: list[Footprint]
    """Of the builds that have a formula, oldest first. All are at the same point."""

    @property
    def newest(self) -> Footprint:
        return self.footprints[-1]

    @cached_property
    def steps(self) -> list[Step]:
        return [
            Step(before, after)
            for before, after in pairwise(self.footprints)
            if _differ(before.prediction, after.prediction)
        ]


def _differ(before: Prediction, after: Prediction) -> bool:
    size = after.point[after.model.replay.size_name]
    return bool(ReplayComparison(before.model, after.model, LEAST_STEP).change_at(size))


def find_footprints(results: Results) -> list[FootprintHistory]:
    """The largest first, platform by platform."""
    return [
        history
        for platform in results.platforms
        for history in sorted(_histories(platform), key=lambda history: -history.newest.bytes)
    ]


def _histories(platform: Platform) -> Iterator[FootprintHistory]:
    names = {build.info.key: build.name for build in platform.builds}
    standings = {s.conditions.subject: s for h in platform.histories for s in h.standings.values()}

    def is_usable(model: MemoryModel) -> bool:
        standing = standings.get(model.replay.conditions.subject)
        if model.replay.along or model.blind_spot:
            return False
        return standing is None or is_borne_out(model, standing, model.replay.aim)

    def subject(model: MemoryModel) -> object:
        return model.replay.conditions.workload.key, *model.replay.aim

    for models in group_by(filter(is_usable, map(MemoryModel, platform.replays)), subject).values():
        *_, newest = ordered = sorted({_build(m).key: m for m in models}.values(), key=_age)
        size = newest.replay.aim[newest.replay.size_name]
        if size == FAR_SIZE:
            standing = standings.get(newest.replay.conditions.subject)
            overflow = standing and standing.first_overflow
            size = newest.largest_size(_USUAL_MEMORY, [overflow.size] if overflow else [])
        footprints = [
            Footprint(names.get(_build(model).key, _build(model).version), there)
            for model in ordered
            if (there := model.at({model.replay.size_name: size})).has_law
        ]
        if footprints:
            yield FootprintHistory(platform, footprints)


def _build(model: MemoryModel) -> BuildInfo:
    return model.replay.conditions.build


def _age(model: MemoryModel) -> tuple[object, ...]:
    build = _build(model)
    return build_order(build.package, build.version, build.date)
