"""Whether a wrap does harm: small runs in which a value's uses see it wrapped (docs/trace.md)."""

from __future__ import annotations

import contextlib
import functools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from k2scale.findings.margins import error_of, interval
from k2scale.findings.sites import judge
from k2scale.predict.exchange import Effect, Injection, RehearsalLog, RehearsalPlan, Report, Use
from k2scale.predict.fits import (
    END_OF_ADDRESSES,
    GrowingValue,
    TracedRun,
    TurningBranch,
    turns_by_bits,
)
from k2scale.predict.ladder import RUN_BLOCKS, is_cheap, size_preference
from k2scale.predict.outputs import Output, find_difference, shows_result
from k2scale.predict.process import Runs, TracedHost
from k2scale.predict.sites import ValueGroup, by_function, make_site, unblamed_sites
from k2scale.progress import Progress
from k2scale.records import (
    Evidence,
    Guard,
    KillReason,
    Outcome,
    Phase,
    Probe,
    Rehearsal,
    Site,
    Verdict,
)

T = TypeVar("T")

_FORK_BLOCKS, _BLOCKS_A_POINT = 1_000_000, 10_000
"""What a rehearsal costs besides its work, in blocks that take as long."""
_SPARE_BLOCKS = 100_000_000
"""For the sites behind the first failure, which cannot end the operation."""
_FEW_MAKERS = 4
_SIZES_TRIED, _SPLIT_PASSES = 8, 3
_MOST_BLOCKS = 10_000_000_000
_HANG_FACTOR = 10
_SPREAD = 1 / 16
# A check that fails one time in four gets past these once in 10,000 rehearsals.
_REPEATS, _UNARMED_REPEATS = 5, 3
_LATER_REPEATS = 2
"""For the sites behind the first failure."""
_SAMPLE = 24
"""Runs of each kind, once two have disagreed."""
_FLAKY_TRIES = 16
_FEWEST_OUTPUTS, _ENOUGH_OUTPUTS = 2, 5


class _FailsUnarmedError(Exception):
    """The workload fails at this size anyway, so no rehearsal there can tell anything."""


class _FlakyError(Exception):
    """The workload fails now and then by itself, so one failed run means nothing."""


class _BlockedError(Exception):
    """The rehearsal was ended before it could change a file of the user's."""


@dataclass(frozen=True)
class _Wrap:
    """One way to make a value look wrapped: an effect for each use, and one for leaving."""

    effects: Mapping[Use, Effect]
    on_leaving: Effect = Effect.OBSERVE


_NEGATIVE = _Wrap(
    {Use.SIGNED: Effect.NEGATE, Use.HELD: Effect.ON_LEAVING, Use.STORED: Effect.ON_LEAVING},
    Effect.NEGATE,
)
# An unsigned wrap can't be simulated exactly, so try two approximations. The first lets wraps
# cancel, but gives a widened value that no uint32 has, which breaks a hash. The second is the
# reverse. Only a harmful wrap fails in both.
_ZERO_WHERE_SHOWN = _Wrap(
    {
        Use.SIGNED: Effect.ZERO,
        Use.UNSIGNED: Effect.ZERO,
        Use.HELD: Effect.WIDEN,
        Use.STORED: Effect.ON_LEAVING,
    },
    Effect.ZERO,
)
_ZERO_EVERYWHERE = _Wrap(dict.fromkeys(Use, Effect.ZERO))


@dataclass(frozen=True)
class _WrapTest:
    """A group of values at one traced size, past its signed or its unsigned bound."""

    value_group: ValueGroup
    size: int
    signed: bool

    def bound(self, member: GrowingValue) -> int:
        return member.signed_size if self.signed else member.unsigned_size or 0

    def plan(self, wrap: _Wrap, armed: ValueGroup, most_blocks: int) -> RehearsalPlan:
        """All points get one range, as all will wrap at one value. The others only observe."""
        ranges = [*filter(None, map(self._range, armed))]
        ranges = ranges or [*filter(None, map(self._range, self.value_group))]
        low, high = min(start for start, _ in ranges), max(end for _, end in ranges)
        if self.value_group[0].falls:
            low, high = -high, -low
        injections = [
            Injection(
                growth.point.key,
                wrap.effects.get(growth.point.use, Effect.OBSERVE),
                low,
                high,
                # Where its peak lies in the range, only the wrap can take it further.
                beyond=self.size in growth.peaks,
            )
            for growth in armed
        ]
        others = (growth for growth in self.value_group if growth not in armed)
        injections += (Injection(growth.point.key, Effect.OBSERVE, low, high) for growth in others)
        is_wide = self.value_group[0].point.is_wide
        return RehearsalPlan(most_blocks, injections, wrap.on_leaving, is_wide=is_wide)

    def _range(self, member: GrowingValue) -> tuple[int, int] | None:
        peak = member.peaks.get(self.size)
        if not peak:
            return None
        # An estimate may vary from run to run. One wrapped use may add a little to the next.
        spread = int(peak * _SPREAD)
        return peak if member.law.exact else peak - spread, peak + spread + 1


@dataclass(frozen=True)
class _TestRun:
    """One rehearsal."""

    armed: ValueGroup
    probe: Probe
    log: RehearsalLog
    output: Output | None

    @property
    def failed(self) -> bool:
        return self.probe.outcome is not Outcome.OK

    @property
    def is_refused(self) -> bool:
        return self.probe.phase is Phase.RUN and self.probe.evidence.exception is not None

    @property
    def changed(self) -> list[GrowingValue]:
        """The armed points that saw a wrapped value, in that order."""
        by_key = {growth.point.key: growth for growth in self.armed}
        return [by_key[key] for key in self.log.changed if key in by_key]

    def record(self, use: GrowingValue | None = None) -> Rehearsal:
        probe, stack = self.probe, self.log.stacks.get(use.point.key, []) if use else []
        # Its numbers are those of the small run, and say nothing of the real size.
        evidence = replace(probe.evidence, decoded_size=None, overshoot=None)
        functions = [frame.function for frame in stack]
        locations = [frame.location for frame in stack]
        return Rehearsal(
            probe.size, probe.outcome, evidence, functions, locations, probe.signal, probe.checked
        )


class Rehearser:
    def __init__(
        self,
        prober: Runs,
        host: TracedHost,
        runs: Mapping[int, Report | TracedRun],
        turns: Sequence[TurningBranch],
        progress: Progress,
    ) -> None:
        self._prober, self._host, self._progress = prober, host, progress
        self.costs, self._turns = {size: run.blocks for size, run in runs.items()}, turns
        self._ranges = {size: run.ranges for size, run in runs.items()}
        self._passes: dict[tuple[int, bool], bool] = {}
        """For a size, with its check or without: whether a run can pass there."""
        self._at_real_size = functools.lru_cache(maxsize=None)(self._run_at_real_size)
        self._same_tests: dict[int, list[int]] = {}
        """For each turn, the other comparisons of its value with its limit."""
        self._first_failure, self._spent = math.inf, 0
        self._harmless: list[ValueGroup] = []
        self._refusal: Guard | None = None
        self.met_budget = False
        self._is_flaky = self._is_wanted = False
        self._was_split = False
        """One approximation of an unsigned wrap failed, and the other passed."""
        self._unarmed_passes: Counter[tuple[int, bool]] = Counter()
        self._outputs: dict[int, list[Output]] = defaultdict(list)
        """By size, those of unarmed runs. Only a workload with no `check` has any."""

    def settle(
        self, value_groups: Sequence[ValueGroup], wanted: Collection[int] = ()
    ) -> Iterator[Site]:
        """The sites, rehearsed up to the first that fails, and beyond it while that is cheap.

        So are those whose signed bound is `wanted`, however far behind they lie.
        """
        for value_group in value_groups:
            if self._refusal and self._refusal.size <= value_group[0].signed_size:
                yield from (
                    judge(site, guard=self._refusal) for site in unblamed_sites(value_group)
                )
                continue
            self._is_wanted = any(value.signed_size in wanted for value in value_group)
            may_rehearse = self._may_rehearse(value_group[0].signed_size)
            for site in self.rehearse(value_group) if may_rehearse else unblamed_sites(value_group):
                if site.guard and site.guard.held:
                    self._refusal = site.guard
                elif site.failed_rehearsal:
                    self._first_failure = min(self._first_failure, site.fails_from or math.inf)
                yield judge(site)

    def _may_rehearse(self, size: int) -> bool:
        is_needed = self._is_wanted or size < self._first_failure
        return self._spent < (_MOST_BLOCKS if is_needed else _SPARE_BLOCKS)

    def rehearse(self, value_group: ValueGroup) -> list[Site]:
        try:
            passes: list[list[Site]] = []
            for size in self._rehearsal_sizes(value_group)[:_SIZES_TRIED]:
                with contextlib.suppress(_FailsUnarmedError):
                    self._was_split = False
                    sites = list(self._settle(value_group, size))
                    if any(site.failed_rehearsal for site in sites):
                        return sites
                    passes.append(sites)
                    # A wrap that reads stray memory may pass by luck, so try further sizes.
                    # So may a key that depends on the data, if the result does not use the largest.
                    is_key = value_group[0].point.is_wide and not value_group[0].law.exact
                    if not (self._was_split or is_key) or len(passes) == _SPLIT_PASSES:
                        break
            if passes:
                return passes[0]
            return [self._try_real_size(site, value_group) for site in unblamed_sites(value_group)]
        except _BlockedError:
            return unblamed_sites(value_group)
        except _FlakyError:
            self._is_flaky = True
            self._passes.clear()
            self._at_real_size.cache_clear()
            self._host.coverage.unarmed_failures.clear()
            return self.rehearse(value_group)

    def _rehearsal_sizes(self, value_group: ValueGroup) -> list[int]:
        """The traced sizes at which the group's laws hold, the best first."""
        leads = [growth for growth in value_group if growth.own] or value_group

        def preference(size: int) -> tuple[int, ...]:
            # A wide value is known by its range alone, so it should lie above all others.
            height = leads[0].peaks.get(size, 0) if leads[0].point.is_wide else 0
            count = sum(size in lead.peaks for lead in leads)
            return count, min(height, END_OF_ADDRESSES), size_preference(size, self.costs)

        # Past an earlier failure, the workload fails whatever is armed.
        sizes = {size for lead in leads for size in lead.peaks if size < self._first_failure}
        return sorted(sizes, key=preference, reverse=True)

    def _try_real_size(self, site: Site, value_group: ValueGroup) -> Site:
        """The workload fails unarmed at every traced size of this value, so run its real size."""
        bound = max(site.open_bounds)
        size = interval(bound, error_of(site)).high
        if not is_cheap(size, self.costs):
            return site
        observers = [] if site.exact else _observers(value_group, bound == site.bounds[0])
        run = self._at_real_size(size, *observers)
        if run.probe.outcome.is_wall or (observers and not (run.failed or run.log.stacks)):
            return site
        # A failure there is this site's only if nothing fails below it.
        below = max((traced for traced in self.costs if traced < site.bounds[0]), default=None)
        if run.failed and not (
            below and size < self._first_failure and self._passes_unarmed(below, True)
        ):
            return site
        return judge(site, rehearsal=run.record())

    def _settle(self, value_group: ValueGroup, size: int) -> Iterator[Site]:
        """A site for each function that does harm, and harmless ones for the other functions."""
        left, blamed, passed = value_group, set(), None
        for signed in _bounds_to_rehearse(value_group):
            test, cleared = _WrapTest(value_group, size, signed), None
            while (run := self._attempt(test, left)).failed and run.changed:
                site, run, culprit, maker = self._blame(test, run)
                cleared = self._passes_at_real_size(test, culprit)
                if cleared := cleared or self._passes_after_wraps(test, run, culprit):
                    run = cleared
                    break
                if maker.point.code.scope not in blamed:
                    self._confirm(test, run, test.bound(culprit) < self._first_failure)
                    site = self._behind_guards(test, run, culprit, site)
                    yield site
                blamed |= {culprit.point.code.scope, maker.point.code.scope}
                left = [growth for growth in left if growth.point.code.scope not in blamed]
                if site.verdict is Verdict.REHEARSED:
                    left = [growth for growth in left if test.bound(growth) >= test.bound(culprit)]
                makers = by_function([growth for growth in left if growth.point.made])
                # What many functions compute is one count that they share, and so one site.
                if not makers or (site.verdict is Verdict.REHEARSED and len(makers) > _FEW_MAKERS):
                    return
                if not self._may_rehearse(test.bound(culprit)):
                    yield from unblamed_sites(left, signed)
                    return
            if run.failed:
                self._confirm(test, run, is_first=False)
            if run.failed or not (cleared or run.log.stacks):
                # It failed by itself, or no armed value came up: the rehearsal tells nothing.
                yield from unblamed_sites(left, None if signed else False)
                return
            passed = run.record() if passed is None or passed.checked else passed
        self._harmless.append(left)
        yield from (judge(site, rehearsal=passed) for site in unblamed_sites(left))

    def _confirm(self, test: _WrapTest, run: _TestRun, is_first: bool) -> None:
        """Raises _FlakyError unless the failure comes again, and unarmed runs keep passing."""
        if self._is_flaky:  # Every failure has been repeated already.
            return
        spent, check = self._spent, run.probe.phase is Phase.CHECK

        def fails_again() -> bool:
            return self._attempt(test, run.armed).failed

        def require_unarmed_passes(count: int) -> None:
            if any(self._run_unarmed(test.size, check).failed for _ in range(count)):
                raise _FlakyError

        repeats, unarmed = _REPEATS if is_first else _LATER_REPEATS, _UNARMED_REPEATS
        if self._host.is_deterministic or run.probe.outcome.is_wall:
            repeats = unarmed = 1
        if not all(fails_again() for _ in range(repeats)):
            # A wrap may do harm only at times, as when it reads memory that was never written.
            require_unarmed_passes(_SAMPLE)
            if sum(fails_again() for _ in range(_SAMPLE)) < _SAMPLE / 3:
                raise _FlakyError
        else:
            require_unarmed_passes(unarmed - self._unarmed_passes[test.size, check])
        self._spent = spent

    def _attempt(
        self, test: _WrapTest, armed: ValueGroup, turns: Sequence[TurningBranch] = ()
    ) -> _TestRun:
        if test.signed:
            return self._run_wrapped(test, _NEGATIVE, armed, turns)
        shown = self._run_wrapped(test, _ZERO_WHERE_SHOWN, armed, turns)
        if not shown.failed:
            return shown
        everywhere = self._run_wrapped(test, _ZERO_EVERYWHERE, armed, turns)
        self._was_split |= not everywhere.failed
        # The second fails as the real size will, and the first knows at which use.
        return replace(everywhere, log=shown.log)

    def _blame(
        self, test: _WrapTest, run: _TestRun
    ) -> tuple[Site, _TestRun, GrowingValue, GrowingValue]:
        """Bisect for the first bound and the first use that fail, and find who computes it."""

        def attempt(armed: ValueGroup) -> _TestRun:
            return self._attempt(test, armed)

        def rank(member: GrowingValue) -> float:
            return test.bound(member) if member.law.exact else math.inf

        ranks = sorted(set(map(rank, run.armed)))
        prefixes = [[growth for growth in run.armed if rank(growth) <= last] for last in ranks]
        run = _first_failing(prefixes, attempt, run)
        edge = max(run.armed, key=rank)
        functions = by_function(run.changed)
        scopes = [group[0].point.code.scope for group in functions]
        prefixes = [
            [growth for growth in run.armed if growth.point.code.scope in scopes[: count + 1]]
            for count in range(len(scopes))
        ]
        run = _first_failing(prefixes, attempt, run)
        own = by_function(run.changed)[-1]
        culprit = max(own, key=rank)
        # A helper that is shared has the law of its largest value, but may fail at a lesser one.
        if rank(culprit) < rank(edge):
            culprit = replace(edge, point=culprit.point)
        maker = self._maker(test, run, culprit)
        scope = maker.point.code.scope
        members = [maker, *(other for other in test.value_group if other.point.code.scope == scope)]
        shows_sign = run.log.read_as_signed or culprit.point.use is Use.SIGNED
        site = make_site(culprit, members, (shows_sign or None) if test.signed else False)
        return judge(site, rehearsal=run.record(culprit)), run, culprit, maker

    def _maker(self, test: _WrapTest, run: _TestRun, culprit: GrowingValue) -> GrowingValue:
        """The first instruction to compute what the culprit used, or else to hold it."""
        by_key = {growth.point.key: growth for growth in test.value_group}
        seen = [by_key[key] for key in run.log.stacks if key in by_key]
        seen = seen[: seen.index(by_key[culprit.point.key]) + 1]
        makers = [growth for growth in seen if growth.point.made] or seen
        peak = culprit.peaks.get(test.size)
        equal = [maker for maker in makers if maker.peaks.get(test.size) == peak]
        functions = by_function(equal or makers[-1:])
        # Change the value where it is computed. If the use no longer sees it, it came from there.
        for own in functions[:-1][:_FEW_MAKERS]:
            plan = test.plan(_ZERO_EVERYWHERE, own, self._most_blocks(test.size))
            if culprit.point.key not in self._run(test, own, plan, check=False).log.stacks:
                return own[0]
        return functions[-1][0]

    def _behind_guards(
        self, test: _WrapTest, run: _TestRun, culprit: GrowingValue, site: Site
    ) -> Site:
        """Rehearse it again, with the branches turned that will have turned by its real size."""
        reach = interval(test.bound(culprit), culprit.error).high
        by_bits = turns_by_bits(
            culprit, test.bound(culprit), self._host.points.values(), self._ranges
        )
        turns = [
            turn
            for turn in (*self._turns, *by_bits)
            if turn.size <= reach and test.size in turn.peaks
        ]

        def attempt(turned: Sequence[TurningBranch]) -> _TestRun:
            return self._attempt(test, run.armed, turned)

        def is_kept_away(again: _TestRun) -> bool:
            is_turned = any(turn.point.key == culprit.point.key for turn in turns)
            # A test of the carry comes after the wrap, but before its result is used.
            is_caught = run.probe.outcome is Outcome.WRONG and again.is_refused
            return (
                is_turned
                or is_caught
                or not (again.failed and culprit.point.key in again.log.changed)
            )

        if not turns or not is_kept_away(again := attempt(turns)):
            return site
        if not again.failed and again.probe.checked and culprit.point.key not in again.log.changed:
            return judge(site, rehearsal=again.record())
        prefixes = [turns[: count + 1] for count in range(len(turns))]
        count, again = _first(prefixes, attempt, is_kept_away, again)
        turn, refusal = turns[count], again.probe.evidence
        # A cap on memory is a wall like any other, and a set-up that refuses guards no operation.
        is_moot = again.probe.outcome is Outcome.OOM or not again.probe.operation_ran
        if turn in self._turns and (is_moot or self._is_reached_beyond(turn, test, culprit)):
            self._turns = [other for other in self._turns if other is not turn]
            return self._behind_guards(test, run, culprit, site)
        guard = Guard(turn.size, turn.point.code.function, refusal.exception and refusal.wording)
        real = guard.refusal and self._at_real_size(turn.surely_past)
        return judge(site, guard=replace(guard, held=bool(real and guard.refused(real.probe))))

    def _is_reached_beyond(
        self, turn: TurningBranch, test: _WrapTest, culprit: GrowingValue
    ) -> bool:
        """Whether the value still follows its law well past the turn. Turning may have misled."""
        size, law = 2 * turn.size, culprit.law
        if size >= culprit.signed_size or not is_cheap(turn.size // 2, self.costs):
            return False
        due = int(law.at(self._prober.counts(size)[law.count] if law.count else size))
        low, high = sorted(-end if culprit.falls else end for end in (due * 3 // 4, 2 * due))
        run = self._at_real_size(size, Injection(culprit.point.key, Effect.OBSERVE, low, high))
        return bool(run.log.stacks)

    def _passes_after_wraps(
        self, test: _WrapTest, run: _TestRun, culprit: GrowingValue
    ) -> _TestRun | None:
        """What is computed from a value that wraps harmlessly, as in a hash, stops growing too."""
        earlier = [
            Injection(growth.point.key, Effect.ZERO, peak // 2, 2 * peak)
            for value_group in self._harmless
            if (value_group[0].unsigned_size or math.inf) < test.bound(culprit)
            and (peak := value_group[0].peaks.get(test.size))
            for growth in value_group
        ]
        if not earlier:
            return None
        plan = test.plan(_ZERO_EVERYWHERE, [], self._most_blocks(test.size))
        plan = replace(plan, injections=[*plan.injections, *earlier])
        if culprit.point.key in self._run(test, run.armed, plan, check=False).log.stacks:
            return None
        again = self._run(test, run.armed, plan)
        return again if again.probe.checked and not again.failed else None

    def _passes_at_real_size(self, test: _WrapTest, culprit: GrowingValue) -> _TestRun | None:
        """Where the real size is cheap, a checked pass there overrules the rehearsal."""
        bound, run = test.bound(culprit), None
        past = interval(bound, culprit.error).high
        observers = [] if culprit.law.exact else _observers([culprit], test.signed)
        for size in [bound, past] if culprit.law.exact else [past]:
            run = self._at_real_size(size, *observers) if is_cheap(size, self.costs) else None
            if not run or run.failed or not run.probe.checked or (observers and not run.log.stacks):
                return None
        return run

    def _run_wrapped(
        self, test: _WrapTest, wrap: _Wrap, armed: ValueGroup, turns: Sequence[TurningBranch] = ()
    ) -> _TestRun:
        plan = test.plan(wrap, armed, self._most_blocks(test.size))
        injections = {injection.key: injection for injection in plan.injections}
        for turn in turns:
            peak = turn.peaks[test.size]
            for key in (turn.point.key, *self._same_tests.setdefault(turn.point.key, [])):
                injections[key] = Injection(
                    key, Effect.TURN, peak, peak, turn.limit + 1, turn.point.of_set_up
                )
        plan = replace(plan, injections=list(injections.values()))
        run = self._run(test, armed, plan)
        if plan.is_wide and not run.failed:
            run = self._run(
                test, armed, replace(plan, injections=[*map(_lowered, plan.injections)])
            )
        # Behind a turned branch all code is new, and has laws of its own.
        if run.log.reached_new_code and not run.failed and not turns:
            further = self._run(test, armed, replace(plan, arms_new_code=True))
            # A fork that has traced nothing takes all code for new, and wraps unrelated values.
            if self._host.points.keys().isdisjoint(set(further.log.changed) - set(injections)):
                run = further
        same_tests = {key: of for key, of in run.log.same_tests.items() if of in self._same_tests}
        for key, of in same_tests.items():
            self._same_tests[of].append(key)
        return self._run_wrapped(test, wrap, armed, turns) if same_tests else run

    def _run(
        self, test: _WrapTest, armed: ValueGroup, plan: RehearsalPlan, check: bool = True
    ) -> _TestRun:
        self._progress.doing(f"Rehearsing {armed[0].point.code.function} at size {test.size:,}")
        self._spent += _FORK_BLOCKS + _BLOCKS_A_POINT * len(self._host.points)
        self._spent += self.costs[test.size]
        run = self._execute(armed, test.size, plan, check)
        if run.output is not None and not run.failed:
            run = self._judged_by_output(run, test.size, plan)
        self.met_budget |= run.probe.kill_reason is KillReason.MEMORY
        if not run.failed:
            self._passes[test.size, False] = self._passes[test.size, run.probe.checked] = True
        elif not self._passes_unarmed(test.size, run.probe.phase is Phase.CHECK):
            raise _FailsUnarmedError
        return run

    def _judged_by_output(self, run: _TestRun, size: int, plan: RehearsalPlan) -> _TestRun:
        """Unarmed runs take the place of a check, if their output shows a result."""
        unarmed = self._unarmed_outputs(size, _FEWEST_OUTPUTS)
        if find_difference(run.output or {}, unarmed) and len(unarmed) < _ENOUGH_OUTPUTS:
            # Between two unarmed runs, an armed one cannot differ by a date alone.
            run = self._execute(run.armed, size, plan, check=True)
            unarmed = self._unarmed_outputs(size, len(unarmed) + 1)
        if run.output is None or run.failed:
            return run
        if difference := find_difference(run.output, unarmed):
            evidence = Evidence(f"Its output differs: {difference}.", "wrong-result")
            wrong = replace(run.probe, outcome=Outcome.WRONG, phase=Phase.CHECK, evidence=evidence)
            return replace(run, probe=replace(wrong, checked=True))
        other = min((traced for traced in self.costs if traced != size), default=size)
        if not shows_result(
            unarmed, self._unarmed_outputs(other, 1)[0], self._prober.axes_at(size)
        ):
            return run
        self._host.coverage.compared_output = True
        return replace(run, probe=replace(run.probe, checked=True))

    def _unarmed_outputs(self, size: int, count: int) -> list[Output]:
        while len(self._outputs[size]) < count:
            if self._run_unarmed(size, check=True).output is None:
                raise _FailsUnarmedError
        return self._outputs[size]

    def _most_blocks(self, size: int) -> int:
        return RUN_BLOCKS + _HANG_FACTOR * self.costs[size]

    def _passes_unarmed(self, size: int, check: bool) -> bool:
        if (size, check) not in self._passes:
            run = self._repeated_if_failed(functools.partial(self._run_unarmed, size, check))
            if run.failed:
                self._host.coverage.unarmed_failures.append(run.probe)
            self._passes[size, check] = not run.failed and not run.probe.unchecked
        return self._passes[size, check]

    def _run_unarmed(self, size: int, check: bool) -> _TestRun:
        plan, outputs = RehearsalPlan(self._most_blocks(size)), self._outputs[size]
        run = self._execute((), size, plan, check, skews_clocks=len(outputs) == 1)
        outputs += [] if run.output is None else [run.output]
        self._unarmed_passes[size, check] += not run.failed
        return run

    def _run_at_real_size(self, size: int, *injections: Injection) -> _TestRun:
        self._progress.doing(f"Trying {self._prober.conditions.workload.name} at size {size:,}")
        plan = RehearsalPlan(2 * RUN_BLOCKS, injections)
        return self._repeated_if_failed(functools.partial(self._execute, (), size, plan, True))

    def _repeated_if_failed(self, execute: Callable[[], _TestRun]) -> _TestRun:
        run = execute()
        is_doubtful = run.failed and not run.probe.outcome.is_wall and not self._is_flaky
        if is_doubtful and not all(execute().failed for _ in range(_LATER_REPEATS)):
            raise _FlakyError
        return run

    def _execute(
        self,
        armed: ValueGroup,
        size: int,
        plan: RehearsalPlan,
        check: bool,
        skews_clocks: bool = False,
    ) -> _TestRun:
        """A flaky workload fails only if it fails every time. A hang is tried only twice."""
        for tries in range(1, _FLAKY_TRIES + 1):
            run = _TestRun(
                armed, *self._host.rehearse(self._prober, size, plan, check, skews_clocks)
            )
            if run.log.obstacle:
                raise _BlockedError
            if not (run.failed and self._is_flaky) or (run.probe.outcome.is_wall and tries > 1):
                break
        return run


def _lowered(injection: Injection) -> Injection:
    """A running sum ends a whole stride past the last value that is used, so wrap lesser ones."""
    if injection.effect is Effect.TURN:
        return injection
    low, high = injection.low, injection.high
    return injection._replace(low=min(low, low * 3 // 4), high=max(high, high * 3 // 4))


def _observers(value_group: ValueGroup, signed: bool) -> list[Injection]:
    """They report a value at its bound. An estimate may not get there by the size that it gives."""
    half = 2 ** (value_group[0].point.bits - 1)
    # Read with a sign, a value is least just past the signed bound, and -1 at the unsigned one.
    low, high = (-half, -half // 4) if signed else (-half // 8, -2)
    if value_group[0].falls:
        low, high = -high, -low
    return [Injection(growth.point.key, Effect.OBSERVE, low, high) for growth in value_group]


def _bounds_to_rehearse(value_group: ValueGroup) -> list[bool]:
    """True for the signed one."""
    uses = {growth.point.use for growth in value_group}
    has_unsigned_bound = all(growth.unsigned_size for growth in value_group)
    may_be_signed = Use.SIGNED in uses or Use.UNSIGNED not in uses
    if not has_unsigned_bound:
        return [True]
    return [True, False] if may_be_signed else [False]


def _first_failing(
    choices: Sequence[T], attempt: Callable[[T], _TestRun], last: _TestRun
) -> _TestRun:
    return _first(choices, attempt, lambda run: run.failed and bool(run.changed), last)[1]


def _first(
    choices: Sequence[T],
    attempt: Callable[[T], _TestRun],
    holds: Callable[[_TestRun], bool],
    last: _TestRun,
) -> tuple[int, _TestRun]:
    """The first choice whose run `holds`, given that `last`, the last one's, does."""
    low, high = -1, len(choices) - 1
    while high - low > 1:
        # The first is by far the likeliest.
        middle = 0 if low < 0 else (low + high) // 2
        run = attempt(choices[middle])
        low, high, last = (low, middle, run) if holds(run) else (middle, high, last)
    return high, last
