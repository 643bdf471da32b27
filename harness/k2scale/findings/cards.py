"""What a card's records mean beside those of the CPU.

A card's build is compiled for its machine, and a trace is made on any other. So the two meet by
the commit of their source, and not by the build's key.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from k2scale.chronology import parse_date
from k2scale.findings.failure import Failure
from k2scale.findings.standing import Standing
from k2scale.records import Conditions, Limit, Outcome, Probe, Record, Site, Trace


def device_kind(conditions: Conditions) -> str:
    """`cpu` or `cuda`, whichever card it was."""
    return conditions.device.partition(":")[0]


def source_key(conditions: Conditions) -> Hashable:
    """Equal for builds of one source, whatever they were compiled for."""
    build = conditions.build
    return (build.package, build.commit) if build.commit else build.key


def card_probes(records: Iterable[Record]) -> list[Probe]:
    return [r for r in records if isinstance(r, Probe) and r.conditions.device != "cpu"]


def without_shared_times(records: Sequence[Record]) -> list[Record]:
    """Probes that shared their card lose their times, and searches the deadlines that those met."""
    shared = set(_shared(card_probes(records)))

    def judged(record: Record) -> Record:
        if isinstance(record, Probe) and record.id in shared:
            gpu = {**record.gpu, "shared": True}
            return replace(record, seconds=None, setup_seconds=None, gpu=gpu)
        if isinstance(record, Limit) and shared:
            late = [o for o in record.onsets if o.outcome is Outcome.TIMEOUT]
            kept = [o for o in record.onsets if o not in late or o.probe_id not in shared]
            return replace(record, onsets=kept)
        return record

    return list(map(judged, records))


def _shared(probes: Sequence[Probe]) -> Iterator[str]:
    """Their ids; `probes` are oldest first. A probe looks for others as it ends, so the last of
    several sees none, and one that was killed never looks."""
    last_shared: dict[Hashable, datetime] = {}
    for probe in probes:
        card, end = (probe.conditions.machine.id, probe.conditions.device), parse_date(probe.time)
        if probe.shared_card:
            last_shared[card] = end
            yield probe.id
        elif card in last_shared and (end - last_shared[card]).total_seconds() < probe.wall_seconds:
            yield probe.id


def with_traces_on_cards(records: Sequence[Record], known: Iterable[Record]) -> Iterator[Record]:
    """Each trace for a card goes to the cards that ran its commit. Those among `known` go only to
    the workloads that ran there."""
    ran = [probe.conditions for probe in card_probes(records)]
    cards = {(where.build.key, where.device, where.machine.id): where for where in ran}
    subjects = {where.subject for where in ran}

    def moved(record: Record) -> Iterator[Trace]:
        if isinstance(record, Trace) and record.conditions.device != "cpu":
            own = record.conditions
            for card in cards.values():
                if source_key(card) == source_key(own):
                    yield replace(record, conditions=replace(card, workload=own.workload))

    for record in known:
        yield from (trace for trace in moved(record) if trace.conditions.subject in subjects)
    for record in records:
        on_cards: list[Record] = [*moved(record)]
        yield from on_cards or [record]


@dataclass(eq=False)
class CardStanding(Standing):
    """A card meets the limits of the CPU too, so those name the causes that its own sites don't."""

    on_cpu: Sequence[Standing] = ()
    """Of the same workload and source."""

    def expected_before(self, failure: Failure) -> dict[int, Site | None]:
        """What is due after the last pass and no later than `failure`, by the size."""
        expected = [(site.fails_from or 0, site) for site in self.limiting if _is_harmful(site)]
        on_cpu = (f for f in self._cpu_failures if f.measured or (f.site and _is_harmful(f.site)))
        passed = self.pass_below(failure.size) or 0
        due: dict[int, Site | None] = {}
        for size, site in (*expected, *((other.size, other.site) for other in on_cpu)):
            is_over = site and site.until and site.until < failure.size
            began = [self._has_begun(size, site, at) for at in (passed, failure.size)]
            if began == [False, True] and not is_over:
                due.setdefault(size, site)
        return due

    def _blamed(self, failure: Failure) -> Failure:
        failure = super()._blamed(failure)
        if not failure.measured:
            return failure
        own = failure.site
        # Behind an earlier failure, the code that the CPU traced may never be reached.
        if own and not own.card_limit and self.is_behind_failure(failure.size):
            own = None
        site = own or self._at_same_size(failure) or self._only_expected(failure)
        # The onset may name the function that only launched the kernel.
        onset = replace(failure.onset, function=site.function) if site else failure.onset
        return replace(failure, site=site, onset=onset)

    def _at_same_size(self, failure: Failure) -> Site | None:
        """A wild access ends otherwise on a card. But where a smaller size may fail too, only a
        like ending shows that the cause is the same."""
        alike = (
            other.site
            for other in self._cpu_failures
            if other.size == failure.size
            and (failure.follows_pass or other.expected_outcome is failure.outcome)
        )
        return next(alike, None)

    def _only_expected(self, failure: Failure) -> Site | None:
        expected = self.expected_before(failure)
        if len(expected) != 1 or self.is_behind_failure(failure.size):
            return None
        ((size, site),) = expected.items()
        # Without a trace for the card, one of its own limits may lie anywhere after the last pass.
        is_next = failure.follows_pass or self.pass_below(failure.size) == size - 1
        return site if self.traced or is_next else None

    def _has_begun(self, first: int, site: Site | None, size: int) -> bool:
        """Whether `size` meets what fails from `first`. A card's algorithm may make a few more
        arcs than the CPU's, so a law in a count is held against the probe's own."""
        probe = self.by_size.newest.get(size)
        count = probe.expected_counts.get(site.count or "") if probe and site else None
        if not (count and site and site.exact and site.fails_from == first):
            return size >= first
        x, terms = count**site.exponent, enumerate(site.coefficients)
        return bool(sum(factor * x**power for power, factor in terms) >= site.limit)

    @cached_property
    def _cpu_failures(self) -> list[Failure]:
        """Those with a source line first."""
        found = (failure for standing in self.on_cpu for failure in standing.overflows)
        return sorted(found, key=lambda failure: not (failure.site and failure.site.location))


def _is_harmful(site: Site) -> bool:
    return bool(site.failed_at or site.failed_rehearsal or site.card_limit)


def beside_cpu(standings: Iterable[Standing], known: Iterable[Standing]) -> list[Standing]:
    """The same standings, of which those of a card know the CPU's, also among `known`."""

    def key(standing: Standing) -> Hashable:
        return source_key(standing.conditions), standing.conditions.workload.key

    standings = list(standings)
    on_cpu: dict[Hashable, list[Standing]] = {}
    for standing in (*standings, *known):
        if standing.conditions.device == "cpu":
            on_cpu.setdefault(key(standing), []).append(standing)
    return [
        standing
        if standing.conditions.device == "cpu"
        else CardStanding(**vars(standing), on_cpu=on_cpu.get(key(standing), ()))
        for standing in standings
    ]
