"""Memory across builds, from their replays: compared, and bisected."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

from k2scale import predict
from k2scale.errors import UnavailableError
from k2scale.findings.change import Change, Changes
from k2scale.findings.memory import MemoryModel
from k2scale.findings.missing import Missing, Remedy
from k2scale.findings.standing import Standing
from k2scale.findings.terms import Reach, ReplayComparison
from k2scale.formulas import differs_only_in
from k2scale.history.bisector import Blame
from k2scale.history.boundary import Bracket
from k2scale.history.costs import FailedSampleError, SampledMemoryBisector
from k2scale.history.span import try_out
from k2scale.predict.memory import model_memory
from k2scale.probe.experiment import Experiment
from k2scale.probe.prober import Prober
from k2scale.records import Replay, Trace
from k2scale.search.find import resolve_range
from k2scale.search.plan import DEFAULT_LARGEST_COUNT


def stored_like(model: MemoryModel, build_key: str, experiment: Experiment) -> MemoryModel | str:
    """The same workload's replay, of a build that can no longer be had."""
    like, store = model.replay, experiment.store
    for replay in reversed(store.read(Replay, containing=build_key) if store else []):
        was = replay.conditions
        wanted = build_key, like.conditions.workload.key, like.method
        has_same_axes = differs_only_in(like.size_name, replay.aim, like.aim)
        is_like = (was.build.key, was.workload.key, replay.method) == wanted
        if is_like and has_same_axes and not replay.along:
            stored = MemoryModel(replay)
            return stored.blind_spot or stored
    return "The store has none of the earlier build."


def default_reach(prober: Prober) -> Reach:
    """Whatever --from and --to are."""
    memory_bytes = prober.experiment.limits.memory_bytes
    return Reach(*resolve_range(prober, None, None), DEFAULT_LARGEST_COUNT, memory_bytes)


def compare_replays(
    pair: ReplayComparison,
    reaches: tuple[Reach, Reach],
    sizes: Sequence[int],
    accept: Collection[str] = (),
) -> Changes:
    """At most one regression and one improvement. `reaches` are the base's and the head's."""
    found, backward = Changes(), replace(pair, base=pair.head, head=pair.base)
    plain = list(filter(None, map(pair.change_at, sizes)))
    found.regressions += [change for change in plain if change.is_rise][:1]
    found.improvements += [change for change in plain if not change.is_rise][:1]
    rise, fall = pair.find_rise(*reaches, accept), backward.find_rise(reaches[1], reaches[0])
    if rise and not rise.is_shown:
        found.missing.append(pair.as_missing(rise))
    elif rise and (rise.is_new or not found.regressions):
        found.regressions = [pair.as_regression(rise)]
    if fall and fall.is_shown and (fall.is_new or not found.improvements):
        found.improvements = [pair.as_improvement(fall)]
    if accept and (excused := pair.find_rise(*reaches)) and excused.place != (rise and rise.place):
        found.accepted.append(pair.as_regression(excused))
    return found


class MemoryBisector(SampledMemoryBisector):
    """By replays where those of the ends show a rise, and else by samples."""

    def compare_ends(self) -> Blame | None:
        span = self.span
        self._models: dict[int, MemoryModel | str] = {}
        self._rise = None
        try:
            pair = self._pair(span.good_end, span.bad_end, self.request.min_effect)
        except UnavailableError as error:
            span.progress.note(f"Memory is sampled, so a new term may go unseen. {error}")
            return super().compare_ends()
        with span.open_prober(span.good_end) as prober:
            self._reach = default_reach(prober)
        self._near = self.size or min(pair.probed_size, self.request.largest or pair.probed_size)
        ends = self._compare(pair)
        if ends.missing or any(change.term for change in ends.regressions):
            self._reach = self._before_overflow(self._reach)
            ends = self._compare(pair)
        # A size that was asked about goes before a term that matters only elsewhere.
        asked = pair.change_at(self.size) if self.size else None
        self._rise = asked if asked and asked.is_rise else next(iter(ends.regressions), None)
        if self._rise:
            span.progress.note(_describe(self._rise, "end"))
            return None
        try:
            alike = super().compare_ends()
        except FailedSampleError as error:
            if not (error.undecided.is_excused and pair.is_settled_at(self.size)):
                raise
            alike = Blame(f"At size {self.size:,}, the replays rule out a rise.", self.size)
        unsure = (replace(gap, remedy=Remedy.MEND) for gap in ends.missing)
        return alike and replace(alike, missing=[*alike.missing, *unsure])

    def is_bad(self, position: int, again: bool) -> bool:
        if self._rise is None:
            return super().is_bad(position, again)
        halfway = math.sqrt(self._rise.ratio or 1) - 1
        effect = self.request.min_effect if self._rise.term else halfway
        is_bad = self._like_rise(self._pair(self.span.good_end, position, effect))
        if is_bad is None:
            raise UnavailableError("The fit of its memory is too rough to tell.")
        return is_bad

    def blame(self, neighbours: Bracket) -> Blame:
        if self._rise is None:
            return super().blame(neighbours)
        pair = self._pair(neighbours.good, neighbours.bad, self.request.min_effect / 2)
        whole = self._compare(replace(pair, min_effect=self.request.min_effect))
        steps = whole.regressions or self._compare(pair).regressions
        if not (steps and self._like_rise(pair)):
            gradual = (
                "But the rise is gradual: no neighbours clearly differ by half of --min-effect."
            )
            reason = Missing(f"{_describe(self._rise, 'end')} {gradual}", Remedy.GRADUAL)
            return Blame(size=self._rise.size, missing=[reason])
        size = () if self._rise.term else ("--size", str(self._rise.size))
        flags = *size, "--min-effect", f"{self.request.min_effect:.2g}"
        text = _describe(steps[0], "side")
        return Blame(text, self._rise.size, self.span.part(neighbours), next_flags=flags)

    def _like_rise(self, pair: ReplayComparison) -> bool | None:
        """Whether a pair shows the rise that the ends do. None if its fits leave that open."""
        assert self._rise
        if not self._rise.term:
            change = pair.change_at(self._rise.size)
            return bool(change and change.is_rise)
        rise = pair.find_rise(self._reach, self._reach)
        if not (rise and (rise.is_new or not self._rise.steeper)):
            return False
        return True if rise.is_shown else None

    def _compare(self, pair: ReplayComparison) -> Changes:
        return compare_replays(pair, (self._reach, self._reach), [self._near])

    def _pair(self, good: int, bad: int, min_effect: float) -> ReplayComparison:
        return ReplayComparison(self._model(good), self._model(bad), min_effect)

    def _model(self, position: int) -> MemoryModel:
        build, experiment = self.span.provision(position), self.span.experiment
        try_out(build, experiment)
        if position not in self._models:
            self._models[position] = model_memory(build, experiment)
        model = self._models[position]
        if isinstance(model, str):
            raise UnavailableError(f"{build.info.label} has no replay. {model}")
        return model

    def _before_overflow(self, reach: Reach) -> Reach:
        build, experiment = self.span.provision(self.span.good_end), self.span.experiment
        (trace,) = predict.try_tracing(build, [experiment])
        if not isinstance(trace, Trace):
            return reach
        return reach.before_overflow(Standing.of_trace(trace, build, experiment))


def _describe(change: Change, role: str) -> str:
    holder = f", in {change.function}" if change.function else ""
    return f"The good {role} needs {change.before}, and the bad {role} {change.after}{holder}."
