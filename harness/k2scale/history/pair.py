"""What differs between two builds on one workload. `compare` and `watch` share it."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace

from k2scale.errors import UnavailableError
from k2scale.findings.change import Change, Changes, Kind
from k2scale.findings.missing import (
    Missing,
    Remedy,
    Undecided,
    describe_left_out,
)
from k2scale.findings.regressions import (
    find_earlier_site,
    find_random_failure,
    find_regressions,
    first_new_size,
    is_accepted,
    missing_in_sites,
)
from k2scale.findings.rises import may_cost_more
from k2scale.findings.terms import ReplayComparison
from k2scale.history.costs import measure_costs
from k2scale.history.later_sites import compare_later_sites
from k2scale.history.memory import compare_replays, stored_like
from k2scale.history.searcher import Searcher, Side
from k2scale.history.variants import Costs
from k2scale.predict.memory import NO_MEMRAY
from k2scale.records import Trace


def compare_limits(base: Side, head: Side, accept: Collection[str] = ()) -> Changes:
    """Measured and predicted limits. Only a suspected change costs probes."""
    worse = _worse_limits(base, head, ())
    accepted = [change for change in worse if is_accepted(change.function, accept)]
    if accept:  # Another site may lie behind an accepted one.
        worse = _worse_limits(base, head, accept)
    better = _worse_limits(head, base, ())
    return Changes(
        regressions=[change for change in worse if not is_accepted(change.function, accept)],
        improvements=[
            replace(change, before=change.after, after=change.before) for change in better
        ],
        accepted=accepted,
    )


def compare_sides(base: Side, head: Side, searcher: Searcher) -> Changes:
    """Limits, instructions, memory and time. What only the base lacks is left to the caller."""
    rules, variant = searcher.rules, searcher.variant(head.experiment)
    found = compare_limits(base, head, rules.accept)
    if not found.regressions:
        found.extend(compare_later_sites(base, head, searcher))
    found.missing += head.missing(base)
    found.missing += missing_in_sites(base.standing, head.standing, rules.accept)
    if isinstance(head.trace, Trace):
        found.notes += filter(None, [describe_left_out(head.trace)])
    if not rules.trace:
        found.notes.append("Predicted limits and instructions were not compared, for --no-trace.")
    if variant.costs is Costs.NONE:
        return found
    label = head.limit.conditions.workload.label
    largest = min(base.limit.largest_ok or 0, head.limit.largest_ok or 0)
    if not largest:
        found.notes.append(f"{label}: no size passes on both, so no cost was compared.")
        return found
    replayed, memory_up_to = _compare_replays(base, head, searcher, largest)
    found.extend(replayed)
    try:
        base.provision()
    except UnavailableError as error:
        lacking = "no cost was" if memory_up_to else "its time and instructions were not"
        found.missing.append(Missing(f"{label}: {lacking} compared. {error}", Remedy.COMPARE))
        return found
    instructions = searcher.compare_instructions(base, head, largest)
    # Beside a count and a replay, samples only have to show what those cannot, such as a wait.
    is_known = variant.is_default and not isinstance(instructions, Undecided) and not memory_up_to
    memory = time = None
    if not is_known or may_cost_more(base.last_passes, head.last_passes, rules.min_effect):
        head.experiment.progress.doing(f"Comparing the memory and time of {label}")
        openers = base.open_sampler, head.open_sampler
        sizes = head.limit.smallest, largest
        memory, time = measure_costs(openers, *sizes, rules.min_effect, memory_up_to)
    is_fall = isinstance(memory, Change) and not memory.is_rise
    if not (replayed.improvements if is_fall else replayed.regressions):
        found.add_cost(label, memory)
    found.add_work(label, instructions if rules.trace else None, time)
    return found


def _compare_replays(
    base: Side, head: Side, searcher: Searcher, passing: int
) -> tuple[Changes, int | None]:
    """What the replays show and, if they leave a rise open, the size up to which to sample."""
    experiment, rules = head.experiment, searcher.rules
    new = searcher.replay(head.provision(), experiment)
    try:
        old = searcher.replay(base.provision(), experiment)
    except UnavailableError:
        key = base.limit.conditions.build.key
        old = new if isinstance(new, str) else stored_like(new, key, experiment)
    if isinstance(old, str) or isinstance(new, str):
        label, why = head.limit.conditions.workload.label, new if isinstance(new, str) else old
        note = f"{label}: with no replay of its memory, a new term may go unseen. {why}"
        # Where the workload itself allows no replay, nothing that the user could mend is missing.
        is_lost = isinstance(new, str) and (new.startswith(NO_MEMRAY) or not isinstance(old, str))
        if is_lost and rules.trace:
            return Changes(missing=[Missing(note, Remedy.TRACE)]), passing
        return Changes(notes=[note]), passing
    assert head.reach
    pair = ReplayComparison(old, new, rules.min_effect)
    reaches = head.reach.before_overflow(base.standing), head.reach.before_overflow(head.standing)
    sizes = min(passing, pair.probed_size), pair.probed_size
    found = compare_replays(pair, reaches, sizes, rules.accept)
    is_settled = found.regressions or all(map(pair.is_settled_at, sizes))
    return found, None if is_settled else max(passing, pair.probed_size)


def _worse_limits(old: Side, new: Side, accept: Collection[str]) -> list[Change]:
    try:
        return list(_judge(old, new, accept, probing=True))
    except UnavailableError:
        # One of the builds can no longer be had, so only its records are compared.
        return list(_judge(old, new, accept, probing=False))


def _judge(old: Side, new: Side, accept: Collection[str], probing: bool) -> Iterator[Change]:
    before, after = old.standing, new.standing
    measured = find_regressions(
        before, after, (old.probe_afresh, new.probe_afresh) if probing else None
    )
    yield from measured
    yield from _other_failures(old, new, probing)
    if probing and (size := first_new_size(before, after)):
        # A site that both builds have may yet prove harmless, and must not hide the new one.
        before, after = old.probe_sites(before, below=size), new.probe_sites(after, below=size)
    if probing and find_earlier_site(before, after, accept):
        after = new.probe_sites(after)
    predicted = find_earlier_site(before, after, accept)
    if predicted and not any(change.size == predicted.size for change in measured):
        yield predicted


def _other_failures(old: Side, new: Side, probing: bool) -> Iterator[Change]:
    """Those that are no onset: at random, or while the library makes the inputs."""
    workload, passed = new.limit.conditions.workload, old.limit.largest_ok or 0
    if random := find_random_failure(old.limit, new.limit):
        yield random
    size = new.limit.setup_fails_at
    if probing and size and size <= passed:
        outcome = new.probe_afresh(size).outcome
        if outcome.is_fault:
            after = f"{outcome} in set-up at {size:,} {workload.unit}"
            texts = f"passes {passed:,}", after
            yield Change(workload.label, workload.unit, size, Kind.LIMIT, *texts, outcome)
