"""What the results say, in plain sentences, most important first: `findings` in report.json."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum, auto

from k2scale.findings.failure import Failure
from k2scale.findings.results import WorkloadHistory
from k2scale.findings.transitions import REGRESSION, Transition
from k2scale.findings.wording import clip, describe_failure
from k2scale.records import Basis, Outcome
from k2scale.report import memory, words
from k2scale.report.changes import ChangeText, tag
from k2scale.report.page import Contents, Section


class Rank(IntEnum):
    WRONG = auto()
    REGRESSION = auto()
    FAULT = auto()
    UNKNOWN = auto()
    PREDICTION = auto()
    MEMORY = auto()
    FIX = auto()
    COMPARISON = auto()
    PREDICTED_CHANGE = auto()
    BUDGET_CHANGE = auto()
    BUDGET = auto()
    SLIGHT_CHANGE = auto()
    PASSED = auto()
    NOT_RUN = auto()


@dataclass(frozen=True)
class Takeaway:
    rank: Rank
    tag: str
    subject: str
    statement: str


def gather_takeaways(contents: Contents) -> list[Takeaway]:
    """Of the workloads that one bug ends, one speaks for all."""
    sections, bugs = contents.sections, [bug for bug in contents.all_bugs if bug.is_current]
    leads = [bug.lead.history for bug in bugs if bug.lead.is_first]
    others = {case.history for bug in bugs for case in bug.ended} - set(leads)
    listed = dict.fromkeys(h for h in (*leads, *sections) if h in sections and h not in others)
    found = [_of_change(group[0], contents.describe(group[0])) for group in contents.changes]
    found += (
        Takeaway(rank, kind, history.title, statement)
        for history in listed
        for rank, kind, statement in _of_workload(sections[history])
    )
    found += (
        Takeaway(Rank.MEMORY, "memory", own.facts.function, memory.statement(own.facts))
        for own in contents.avoidable
    )
    found += (
        Takeaway(Rank.COMPARISON, "comparison", pair.subject, pair.statement)
        for pair, _ in contents.comparisons
        if pair.size
    )
    return sorted(found, key=lambda takeaway: takeaway.rank)


def _of_change(transition: Transition, text: ChangeText) -> Takeaway:
    if transition.slight:
        rank = Rank.SLIGHT_CHANGE
    elif transition.predicted:
        rank = Rank.PREDICTED_CHANGE
    elif transition.of_budget:
        rank = Rank.BUDGET_CHANGE
    else:
        rank = Rank.REGRESSION if transition.kind == REGRESSION else Rank.FIX
    return Takeaway(rank, tag(transition), text.subject, text.statement)


def _of_workload(section: Section) -> Iterator[tuple[Rank, str, str]]:
    history, standing = section.history, section.capacity.standing
    library = words.ran_in(history, history.newest)
    first = standing.first_overflow or next(reversed(standing.ends), None)
    if first:
        yield _of_failure(history, first)
    elif largest := standing.largest_ok:
        curve = next((curve for curve in section.curves if curve.build is history.newest), None)
        sizes = f"up to {largest:,} {history.unit}" + (f": {words.growth(curve)}" if curve else "")
        if standing.fails_at_random:
            yield Rank.UNKNOWN, "unknown", f"{library} ran {sizes}. Some runs failed at random."
        elif standing.largest_checked < largest:
            yield (
                Rank.UNKNOWN,
                "unknown",
                f"{library} ran {sizes}. The largest was not checked.",
            )
        else:
            yield Rank.PASSED, "ok", f"{library} passed every size that ran, {sizes}."
    elif not standing.trace_doubts:
        yield Rank.PASSED, "predicted", f"A trace of {library} predicts no overflow."
    elif not standing.traced and (standing.probes or standing.searches or standing.traces):
        reasons = [standing.obstacle.evidence] if standing.obstacle else standing.traces[-1:]
        reason = clip("".join(source.summary for source in reasons), 200)
        yield Rank.NOT_RUN, "not run", f"It did not run on {history.newest.label}. {reason}".strip()
    silent = next((f for f in standing.onsets if f.outcome is Outcome.WRONG), None)
    if silent and silent is not first:
        yield _of_failure(history, silent)
    if standing.unchecked_from:
        statement = (
            f"From {standing.unchecked_from:,} {history.unit} the check did not finish within the "
            f"budget, so the results of {library} may be wrong there."
        )
        yield Rank.UNKNOWN, "unchecked", statement
    if standing.is_partly_traced:
        doubts = clip(" ".join(standing.trace_doubts), 400)
        yield (
            Rank.UNKNOWN,
            "unknown",
            f"The trace of {library} may have missed an overflow. {doubts}",
        )


def _of_failure(history: WorkloadHistory, failure: Failure) -> tuple[Rank, str, str]:
    statement = " ".join((_from_trace if failure.from_trace else _from_probes)(history, failure))
    if failure.from_trace and not failure.measured:
        return Rank.PREDICTION, str(failure.basis), statement
    rank = Rank.BUDGET if failure.outcome.is_wall else Rank.FAULT
    return Rank.WRONG if failure.outcome is Outcome.WRONG else rank, str(failure.outcome), statement


def _from_trace(history: WorkloadHistory, failure: Failure) -> Iterator[str]:
    verb = "should overflow" if failure.basis is Basis.PREDICTED else words.VERBS[failure.outcome]
    yield (
        f"{words.ran_in(history, history.newest)} {verb} at {words.figure(failure)} {history.unit} "
        f"({failure.basis}), in {words.function(failure)}."
    )
    if not failure.measured and failure.site and failure.site.failed_rehearsal:
        yield f"Its rehearsal ended with {clip(describe_failure(failure.site), 120)}."


def _from_probes(history: WorkloadHistory, failure: Failure) -> Iterator[str]:
    build = history.newest
    place = f", in {words.function(failure)}" if failure.function else ""
    happens = words.describe(failure, history.unit) + _largest_count(failure)
    yield f"{words.ran_in(history, build)} {happens}{place}."
    alike = [
        other.name
        for other, standing in history.standings.items()
        if other is not build and standing.ends and _same(standing.ends[-1], failure)
    ]
    if alike:
        yield f"So do {len(alike)} other builds." if alike[1:] else f"So does {alike[0]}."
    if failure.until:
        yield f"Sizes above {failure.until:,} pass again."
    if not (failure.search or failure.follows_pass or failure.function):
        yield "Smaller sizes were not searched."
    if history.fixed_axes and not failure.site and not failure.outcome.is_wall:
        yield f"With no formula known, that size holds only for {words.axes(history)}."


def _same(one: Failure, other: Failure) -> bool:
    return (one.outcome, one.size, one.allowance) == (other.outcome, other.size, other.allowance)


def _largest_count(failure: Failure) -> str:
    """The count that overflows is often not the size that the user chose."""
    counts = [(n, name) for name, n in failure.onset.counts.items() if isinstance(n, int)]
    count, name = max(counts, default=(0, ""))
    noun = "output arcs" if name == "arcs" else clip(name.replace("_", " "), 40)
    is_worth_saying = count > failure.size and failure.outcome is not Outcome.WRONG
    return f", which makes {count:,} {noun}" if is_worth_saying else ""
