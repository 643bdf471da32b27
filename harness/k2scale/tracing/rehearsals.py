"""Whether a wrap does harm: small runs in which a value's uses see it wrapped (docs/trace.md)."""

from __future__ import annotations

import contextlib
import functools
import math
from dataclasses import dataclass, replace
from typing import Callable, Iterator, Mapping, Sequence, TypeVar

from k2scale.progress import Progress
from k2scale.records import Guard, KillReason, Outcome, Phase, Probe, Rehearsal, Site, Verdict
from k2scale.tracing.exchange import Cue, Effect, Log, Script, Use
from k2scale.tracing.fits import Growth, Turn, surely_past
from k2scale.tracing.ladder import RUN_BLOCKS, is_cheap
from k2scale.tracing.process import Runs, TracedHost
from k2scale.tracing.sites import Cohort, by_function, make_site, unblamed_sites

T = TypeVar("T")

# A larger size is safer, as fewer constants lie near the armed values. This much of it is free.
_FREE_BLOCKS = 2_000_000
_FORK_BLOCKS, _BLOCKS_A_POINT = 1_000_000, 10_000
"""What a rehearsal costs besides its work, in blocks that take as long."""
_SPARE_BLOCKS = 100_000_000
"""For the sites behind the first failure, which cannot end the operation."""
_FEW_MAKERS = 4
_STAGES_TRIED = 8
_MOST_BLOCKS = 10_000_000_000
_HANG_FACTOR = 10
_SPREAD = 1 / 16


class _FailsUnarmedError(Exception):
    """The workload fails at this size anyway, so no rehearsal there can tell anything."""


@dataclass(frozen=True)
class _Wrap:
    """One way to make a value look wrapped: an effect for each use, and one for leaving."""

    effects: Mapping[Use, Effect]
    on_leaving: Effect = Effect.WITNESS


_NEGATIVE = _Wrap(
    {Use.SIGNED: Effect.NEGATE, Use.HELD: Effect.LEAVE, Use.STORED: Effect.LEAVE}, Effect.NEGATE
)
# No one change is true to an unsigned wrap. The first lets wraps cancel, but gives a widened value
# that no uint32 has, which breaks a hash. The second is the reverse. Only harm fails in both.
_ZERO_WHERE_SHOWN = _Wrap(
    {
        Use.SIGNED: Effect.ZERO,
        Use.UNSIGNED: Effect.ZERO,
        Use.HELD: Effect.WIDEN,
        Use.STORED: Effect.LEAVE,
    },
    Effect.ZERO,
)
_ZERO_EVERYWHERE = _Wrap(dict.fromkeys(Use, Effect.ZERO))


@dataclass(frozen=True)
class _Scene:
    """A cohort at one traced size, past its signed or its unsigned bound."""

    cohort: Cohort
    size: int
    signed: bool

    def bound(self, member: Growth) -> int:
        return member.signed_size if self.signed else member.unsigned_size or 0

    def script(self, wrap: _Wrap, armed: Cohort, most_blocks: int) -> Script:
        """All points get one range, as all will wrap at one value. The unarmed only take note."""
        ranges = [each for member in armed if (each := self._range(member))]
        ranges = ranges or [each for member in self.cohort if (each := self._range(member))]
        low, high = min(ranges)[0], max(each for _, each in ranges)
        if self.cohort[0].falls:
            low, high = -high, -low
        cues = [
            Cue(each.point.key, wrap.effects.get(each.point.use, Effect.WITNESS), low, high)
            for each in armed
        ]
        others = (each for each in self.cohort if each not in armed)
        cues += (Cue(each.point.key, Effect.WITNESS, low, high) for each in others)
        return Script(most_blocks, cues, wrap.on_leaving)

    def _range(self, member: Growth) -> tuple[int, int] | None:
        peak = member.peaks.get(self.size)
        if not peak:
            return None
        # An estimate may vary from run to run. One wrapped use may add a little to the next.
        spread = int(peak * _SPREAD)
        return peak - spread * (not member.law.exact), peak + spread + 1


@dataclass(frozen=True)
class _Take:
    """One rehearsal."""

    armed: Cohort
    probe: Probe
    log: Log

    @property
    def failed(self) -> bool:
        return self.probe.outcome is not Outcome.OK

    @property
    def is_refused(self) -> bool:
        return self.probe.phase is Phase.RUN and self.probe.evidence.exception is not None

    @property
    def changed(self) -> list[Growth]:
        """The armed points that saw a wrapped value, in that order."""
        by_key = {each.point.key: each for each in self.armed}
        return [by_key[key] for key in self.log.changed if key in by_key]

    def record(self, use: Growth | None = None) -> Rehearsal:
        probe, stack = self.probe, self.log.stacks.get(use.point.key, []) if use else []
        # Its numbers are those of the small run, and say nothing of the real size.
        evidence = replace(probe.evidence, decoded_size=None, overshoot=None)
        functions, locations = [each.function for each in stack], [each.location for each in stack]
        return Rehearsal(
            probe.size, probe.outcome, evidence, functions, locations, probe.signal, probe.checked
        )


class Rehearser:
    def __init__(
        self,
        prober: Runs,
        host: TracedHost,
        costs: Mapping[int, int],
        turns: Sequence[Turn],
        progress: Progress,
    ) -> None:
        self._prober, self._host, self._progress = prober, host, progress
        self._costs, self._turns = costs, turns
        self._passes: dict[tuple[int, bool], bool] = {}
        """For a size, with its check or without: whether a run can pass there."""
        self._at_real_size = functools.lru_cache(maxsize=None)(self._run_at_real_size)
        self._twins: dict[int, list[int]] = {each.point.key: [] for each in turns}
        self._first_failure, self._spent = math.inf, 0
        self._harmless: list[Cohort] = []
        self._refusal: Guard | None = None
        self.met_budget = False
        self.unarmed_failures: list[Probe] = []

    def settle(self, cohorts: Sequence[Cohort]) -> Iterator[Site]:
        """The sites, rehearsed up to the first that fails, and beyond it while that is cheap."""
        for cohort in cohorts:
            if self._refusal and self._refusal.size <= cohort[0].signed_size:
                yield from (site.judged(guard=self._refusal) for site in unblamed_sites(cohort))
                continue
            may_rehearse = self._may_rehearse(cohort[0].signed_size)
            for site in self.rehearse(cohort) if may_rehearse else unblamed_sites(cohort):
                if site.guard and site.guard.held:
                    self._refusal = site.guard
                elif site.failed_rehearsal:
                    self._first_failure = min(self._first_failure, site.fails_from or math.inf)
                yield site.judged()

    def _may_rehearse(self, size: int) -> bool:
        return self._spent < (_MOST_BLOCKS if size < self._first_failure else _SPARE_BLOCKS)

    def rehearse(self, cohort: Cohort) -> list[Site]:
        for size in self._stage_sizes(cohort)[:_STAGES_TRIED]:
            with contextlib.suppress(_FailsUnarmedError):
                return list(self._settle(cohort, size))
        return [self._unstaged(site) for site in unblamed_sites(cohort)]

    def _stage_sizes(self, cohort: Cohort) -> list[int]:
        """The traced sizes at which the cohort's laws hold, the best first."""
        leads = [each for each in cohort if each.own] or cohort
        free = max(_FREE_BLOCKS, 1.5 * min(self._costs.values()))

        def merit(size: int) -> tuple[int, int]:
            is_free = self._costs[size] <= free
            return sum(size in each.peaks for each in leads), size if is_free else -size

        # Past an earlier failure, the workload fails whatever is armed.
        sizes = {size for each in leads for size in each.peaks if size < self._first_failure}
        return sorted(sizes, key=merit, reverse=True)

    def _unstaged(self, site: Site) -> Site:
        """No run has its value unwrapped and its result right, so only its real size can tell."""
        size = surely_past(max(site.open_bounds), site.exact)
        take = self._at_real_size(size) if is_cheap(size, self._costs) else None
        if take is None or take.probe.outcome.is_wall:
            return site
        # A failure there is this site's only if nothing fails below it.
        below = max((each for each in self._costs if each < site.bounds[0]), default=None)
        if take.failed and not (
            below and size < self._first_failure and self._passes_unarmed(below, True)
        ):
            return site
        return replace(site, rehearsal=take.record())

    def _settle(self, cohort: Cohort, size: int) -> Iterator[Site]:
        """Each function that does harm gets a site. What is then left passed at both bounds."""
        left, blamed, passed = cohort, set(), None
        for signed in _bounds_to_rehearse(cohort):
            scene, cleared = _Scene(cohort, size, signed), None
            while (take := self._attempt(scene, left)).failed and take.changed:
                site, take, culprit, maker = self._blame(scene, take)
                cleared = self._passes_at_real_size(scene, culprit)
                if cleared := cleared or self._passes_after_wraps(scene, take, culprit):
                    take = cleared
                    break
                if maker.point.code.scope not in blamed:
                    site = self._behind_guards(scene, take, culprit, site)
                    yield site
                blamed |= {culprit.point.code.scope, maker.point.code.scope}
                left = [each for each in left if each.point.code.scope not in blamed]
                if site.verdict is Verdict.REHEARSED:
                    left = [each for each in left if scene.bound(each) >= scene.bound(culprit)]
                makers = by_function([each for each in left if each.point.made])
                # What many functions compute is one count that they share, and so one site.
                if not makers or (site.verdict is Verdict.REHEARSED and len(makers) > _FEW_MAKERS):
                    return
                if not self._may_rehearse(scene.bound(culprit)):
                    yield from unblamed_sites(left, signed)
                    return
            if take.failed or not (cleared or take.log.stacks):
                # It failed by itself, or no armed value came up: the rehearsal tells nothing.
                yield from unblamed_sites(left, None if signed else False)
                return
            passed = take.record() if passed is None or passed.checked else passed
        self._harmless.append(left)
        yield from (replace(site, rehearsal=passed) for site in unblamed_sites(left))

    def _attempt(self, scene: _Scene, armed: Cohort, turns: Sequence[Turn] = ()) -> _Take:
        if scene.signed:
            return self._play(scene, _NEGATIVE, armed, turns)
        shown = self._play(scene, _ZERO_WHERE_SHOWN, armed, turns)
        if not shown.failed:
            return shown
        everywhere = self._play(scene, _ZERO_EVERYWHERE, armed, turns)
        # The second fails as the real size will, and the first knows at which use.
        return replace(everywhere, log=shown.log)

    def _blame(self, scene: _Scene, take: _Take) -> tuple[Site, _Take, Growth, Growth]:
        """The first bound at which it fails, the first function that makes it so, and its maker."""

        def attempt(armed: Cohort) -> _Take:
            return self._attempt(scene, armed)

        def rank(member: Growth) -> float:
            return scene.bound(member) if member.law.exact else math.inf

        ranks = sorted(set(map(rank, take.armed)))
        prefixes = [[each for each in take.armed if rank(each) <= last] for last in ranks]
        take = _first_failing(prefixes, attempt, take)
        edge = max(take.armed, key=rank)
        functions = by_function(take.changed)
        scopes = [group[0].point.code.scope for group in functions]
        prefixes = [
            [each for each in take.armed if each.point.code.scope in scopes[: count + 1]]
            for count in range(len(scopes))
        ]
        take = _first_failing(prefixes, attempt, take)
        own = by_function(take.changed)[-1]
        culprit = max(own, key=rank)
        # A helper that is shared has the law of its largest value, but may fail at a lesser one.
        if rank(culprit) < rank(edge):
            culprit = replace(edge, point=culprit.point)
        maker = self._maker(scene, take, culprit)
        members = [
            maker,
            *(m for m in scene.cohort if m.point.code.scope == maker.point.code.scope),
        ]
        shows_sign = take.log.read_as_signed or culprit.point.use is Use.SIGNED
        site = make_site(culprit, members, (shows_sign or None) if scene.signed else False)
        return replace(site, rehearsal=take.record(culprit)), take, culprit, maker

    def _maker(self, scene: _Scene, take: _Take, culprit: Growth) -> Growth:
        """The first instruction to compute what the culprit used, or else to hold it."""
        by_key = {each.point.key: each for each in scene.cohort}
        seen = [by_key[key] for key in take.log.stacks if key in by_key]
        seen = seen[: seen.index(by_key[culprit.point.key]) + 1]
        makers = [each for each in seen if each.point.made] or seen
        equal = [m for m in makers if m.peaks.get(scene.size) == culprit.peaks.get(scene.size)]
        functions = by_function(equal or makers[-1:])
        # Where a value is spoilt as it is made, its use no longer sees it.
        for own in functions[:-1][:_FEW_MAKERS]:
            script = scene.script(_ZERO_EVERYWHERE, own, self._most_blocks(scene.size))
            if culprit.point.key not in self._run(scene, own, script, check=False).log.stacks:
                return own[0]
        return functions[-1][0]

    def _behind_guards(self, scene: _Scene, take: _Take, culprit: Growth, site: Site) -> Site:
        """Rehearse it again, with the branches turned that will have turned by its real size."""
        reach = surely_past(scene.bound(culprit), culprit.law.exact)
        turns = [each for each in self._turns if each.size <= reach and scene.size in each.peaks]

        def attempt(turned: Sequence[Turn]) -> _Take:
            return self._attempt(scene, take.armed, turned)

        def is_kept_away(again: _Take) -> bool:
            is_turned = any(each.point.key == culprit.point.key for each in turns)
            # A test of the carry comes after the wrap, but before its result is used.
            is_caught = take.probe.outcome is Outcome.WRONG and again.is_refused
            return (
                is_turned
                or is_caught
                or not (again.failed and culprit.point.key in again.log.changed)
            )

        if not turns or not is_kept_away(again := attempt(turns)):
            return site
        if not again.failed and again.probe.checked and culprit.point.key not in again.log.changed:
            return replace(site, rehearsal=again.record())
        prefixes = [turns[: count + 1] for count in range(len(turns))]
        count, again = _first(prefixes, attempt, is_kept_away, again)
        turn, refusal = turns[count], again.probe.evidence
        # A cap on memory is a wall like any other, and a set-up that refuses guards no operation.
        is_moot = again.probe.outcome is Outcome.OOM or not again.probe.operation_ran
        if is_moot or self._is_reached_beyond(turn, scene, culprit):
            self._turns = [each for each in self._turns if each is not turn]
            return self._behind_guards(scene, take, culprit, site)
        guard = Guard(turn.size, turn.point.code.function, refusal.exception and refusal.wording)
        real = guard.refusal and self._at_real_size(turn.surely_past)
        return replace(site, guard=replace(guard, held=bool(real and guard.refused(real.probe))))

    def _is_reached_beyond(self, turn: Turn, scene: _Scene, culprit: Growth) -> bool:
        """Whether the value still follows its law well past the turn. Turning may have misled."""
        size, law = 2 * turn.size, culprit.law
        if size >= culprit.signed_size or not is_cheap(turn.size // 2, self._costs):
            return False
        due = int(law.at(self._prober.counts(size)[law.count] if law.count else size))
        low, high = sorted(each * (-1 if culprit.falls else 1) for each in (due * 3 // 4, 2 * due))
        take = self._at_real_size(size, Cue(culprit.point.key, Effect.WITNESS, low, high))
        return bool(take.log.stacks)

    def _passes_after_wraps(self, scene: _Scene, take: _Take, culprit: Growth) -> _Take | None:
        """What is computed from a value that wraps harmlessly, as in a hash, stops growing too."""
        earlier = [
            Cue(each.point.key, Effect.ZERO, peak // 2, 2 * peak)
            for cohort in self._harmless
            if (cohort[0].unsigned_size or math.inf) < scene.bound(culprit)
            and (peak := cohort[0].peaks.get(scene.size))
            for each in cohort
        ]
        if not earlier:
            return None
        script = scene.script(_ZERO_EVERYWHERE, [], self._most_blocks(scene.size))
        script = replace(script, cues=[*script.cues, *earlier])
        if culprit.point.key in self._run(scene, take.armed, script, check=False).log.stacks:
            return None
        again = self._run(scene, take.armed, script)
        return again if again.probe.checked and not again.failed else None

    def _passes_at_real_size(self, scene: _Scene, culprit: Growth) -> _Take | None:
        """Where that size is cheap, it has the last word."""
        bound, take = scene.bound(culprit), None
        for size in [bound] * culprit.law.exact + [surely_past(bound, culprit.law.exact)]:
            take = self._at_real_size(size) if is_cheap(size, self._costs) else None
            if not take or take.failed or not take.probe.checked:
                return None
        return take

    def _play(self, scene: _Scene, wrap: _Wrap, armed: Cohort, turns: Sequence[Turn] = ()) -> _Take:
        script = scene.script(wrap, armed, self._most_blocks(scene.size))
        cues = {cue.key: cue for cue in script.cues}
        for turn in turns:
            peak = turn.peaks[scene.size]
            for key in (turn.point.key, *self._twins[turn.point.key]):
                cues[key] = Cue(key, Effect.TURN, peak, peak, turn.limit + 1, turn.point.of_set_up)
        take = self._run(scene, armed, replace(script, cues=list(cues.values())))
        twins = {key: of for key, of in take.log.twins.items() if of in self._twins}
        for key, of in twins.items():
            self._twins[of].append(key)
        return self._play(scene, wrap, armed, turns) if twins else take

    def _run(self, scene: _Scene, armed: Cohort, script: Script, check: bool = True) -> _Take:
        self._progress.doing(f"Rehearsing {armed[0].point.code.function} at size {scene.size:,}")
        self._spent += _FORK_BLOCKS + _BLOCKS_A_POINT * len(self._host.points)
        self._spent += self._costs[scene.size]
        take = _Take(armed, *self._host.rehearse(self._prober, scene.size, script, check))
        self.met_budget |= take.probe.kill_reason is KillReason.MEMORY
        if not take.failed:
            self._passes[scene.size, False] = self._passes[scene.size, take.probe.checked] = True
        elif not self._passes_unarmed(scene.size, take.probe.phase is Phase.CHECK):
            raise _FailsUnarmedError
        return take

    def _most_blocks(self, size: int) -> int:
        return RUN_BLOCKS + _HANG_FACTOR * self._costs[size]

    def _passes_unarmed(self, size: int, check: bool) -> bool:
        if (size, check) not in self._passes:
            script = Script(self._most_blocks(size))
            probe, _ = self._host.rehearse(self._prober, size, script, check)
            self.unarmed_failures += [probe] * (probe.outcome is not Outcome.OK)
            self._passes[size, check] = probe.outcome is Outcome.OK and not probe.unchecked
        return self._passes[size, check]

    def _run_at_real_size(self, size: int, *cues: Cue) -> _Take:
        self._progress.doing(f"Trying {self._prober.conditions.workload.name} at size {size:,}")
        return _Take((), *self._host.rehearse(self._prober, size, Script(2 * RUN_BLOCKS, cues)))


def _bounds_to_rehearse(cohort: Cohort) -> list[bool]:
    """True for the signed one."""
    uses = {each.point.use for each in cohort}
    has_unsigned_bound = all(each.unsigned_size for each in cohort)
    may_be_signed = Use.SIGNED in uses or Use.UNSIGNED not in uses or not has_unsigned_bound
    return [True] * may_be_signed + [False] * has_unsigned_bound


def _first_failing(choices: Sequence[T], attempt: Callable[[T], _Take], last: _Take) -> _Take:
    return _first(choices, attempt, lambda take: take.failed and bool(take.changed), last)[1]


def _first(
    choices: Sequence[T], attempt: Callable[[T], _Take], holds: Callable[[_Take], bool], last: _Take
) -> tuple[int, _Take]:
    """The first choice whose take `holds`, given that `last`, the last one's, does."""
    low, high = -1, len(choices) - 1
    while high - low > 1:
        # The first is by far the likeliest.
        middle = 0 if low < 0 else (low + high) // 2
        take = attempt(choices[middle])
        low, high, last = (low, middle, take) if holds(take) else (middle, high, last)
    return high, last
