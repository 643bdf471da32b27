"""Regressions and fixes, in words."""

from __future__ import annotations

from dataclasses import dataclass

from k2scale.findings.regressions import describe_other_changes
from k2scale.findings.results import Results, WorkloadHistory, name_machine
from k2scale.findings.transitions import REGRESSION, Disagreement, Transition
from k2scale.findings.wording import clip, describe_revision
from k2scale.records import Bisection, Outcome
from k2scale.report import words

_COSTLIER = {"time": "is slower", "memory": "takes more memory", "instructions": "does more work"}


@dataclass(frozen=True)
class ChangeText:
    subject: str
    before: str
    after: str
    statement: str
    provenance: str = ""
    """Empty unless it was bisected."""
    history: WorkloadHistory | None = None


def tag(transition: Transition) -> str:
    """Beside an overflow, a bare `fix` for a smaller use of memory would mislead."""
    if transition.predicted:
        return f"predicted {transition.kind}"
    if transition.of_budget:
        return f"{'memory' if transition.outcome is Outcome.OOM else 'time'} {transition.kind}"
    return f"slight {transition.kind}" if transition.slight else transition.kind


def describe_transition(transition: Transition, results: Results) -> ChangeText:
    seen, found = transition.seen, transition.bisection
    if not found:
        assert seen
        before, after = (build.label for build in seen.builds)
        return ChangeText(seen.history.title, before, after, _disagreement(seen), "", seen.history)
    names = (f"{found.package} {describe_revision(side)}" for side in transition.sides)
    before, after = (clip(name, 100) for name in names)
    skipped = clip(", ".join(revision.version for revision in found.skipped), 200)
    untested = f" Between them, these could not be tested: {skipped}." if skipped else ""
    provenance = f"Bisected to the step from {before} to {after}.{untested}"
    if seen:
        subject, statement = seen.history.title, _disagreement(seen)
        return ChangeText(subject, before, after, statement, provenance, seen.history)
    subject = found.workload.label
    places = {(other.device, other.machine.id) for other in results.bisections}
    if len(places) > 1 or len(results.platforms) > 1:
        subject += f" [{found.device}, {name_machine(found.machine)}]"
    good, bad = (before, after) if found.change == REGRESSION else (after, before)
    statement = clip(_bisection(found, good, bad), 400)
    if others := transition.other_changes:
        statement += f" {others} Nothing shows that {found.package} moved the wall."
    return ChangeText(clip(subject, 160), before, after, statement, provenance)


def _disagreement(seen: Disagreement) -> str:
    """In the words that `compare` has for it."""
    history, change, failure = seen.history, seen.change, seen.failure
    (before, after), newest = seen.builds, next(reversed(history.standings))
    place = f", in {clip(change.function, 120)}" if change.function else ""
    sentences = [
        f"{words.ran_in(history, seen.worse)}{place}: {change.after}{words.under(failure)}.",
        f"{seen.better.name}: {change.before}.",
    ]
    later = history.standings[seen.better].fault
    if failure.outcome.is_wall:
        sentences.append(describe_other_changes(before.info, after.info))
    else:
        if later and later.size > change.size and not change.counterpart:
            sentences.append(f"It {words.describe(later, history.unit)}.")
        lasts = history.standings[newest].outcome_at(change.size) is change.outcome
        if lasts and after is seen.worse and after is not newest:
            sentences.append(f"It is still there in {newest.name}.")
    return clip(" ".join(filter(None, sentences)), 600)


def _bisection(found: Bisection, good: str, bad: str) -> str:
    outcome, costlier = found.bad_outcome or Outcome.OK, _COSTLIER.get(found.metric)
    otherwise = "is predicted to overflow" if found.metric == "overflow" else "fails"
    statement = f"{bad} {costlier or words.VERBS.get(outcome, otherwise)}"
    if found.size is not None:
        statement += f" at {found.size:,} {found.workload.unit}"
    if budget := words.budget(outcome, found.limits):
        statement += f" under {budget}"
    return f"{statement} than {good}." if costlier else f"{statement}; {good} does not."
