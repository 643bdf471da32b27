"""Failures in words, the same in every command."""

from __future__ import annotations

import re
from typing import Protocol

from k2scale.findings.card_limits import BY_NAME, MEASURED_ON
from k2scale.records import Bound, BuildInfo, Evidence, Onset, Outcome, Revision, Site, Verdict

_FAILED_CHECK = re.compile(r"Check failed:? (.+?)(?:\(\s*\S+ vs\.|$)")
_SILENT_FAILURES = {
    Outcome.WRONG: "a silently wrong result",
    Outcome.OOM: "it asks for far too much memory",
    Outcome.TIMEOUT: "it hangs",
}


class Located(Protocol):
    @property
    def python_line(self) -> str | None: ...

    @property
    def python_call(self) -> str | None: ...


def clip(text: str, length: int) -> str:
    """Shorten by leaving out the middle: both ends of a name or a log say the most."""
    if len(text) <= length:
        return text
    half = (length - 1) // 2
    return f"{text[:half]}…{text[-half:]}"


def describe_revision(revision: Revision | BuildInfo) -> str:
    commit = (revision.commit or "")[:8]
    return revision.version if commit in revision.version else f"{revision.version} ({commit})"


def describe_onset(onset: Onset) -> str:
    place = f" in {onset.function}" if onset.function else ""
    return f"{onset.outcome} {describe_sizes(onset)}{place} ({onset.basis})"


def describe_sizes(onset: Onset) -> str:
    exact = onset.below in (None, onset.size - 1)
    start = f"at {onset.size:,}" if exact else f"between {onset.below:,} and {onset.size:,}"
    return f"{start}, until {onset.until:,}" if onset.until else start


def describe_prediction(site: Site) -> str:
    until = f", until {site.until:,}" if site.until else ""
    return f"at {'' if site.exact else 'about '}{site.fails_from:,}{until}"


def describe_failure(site: Site) -> str:
    """What happens at a site, as far as a probe or its rehearsal showed."""
    rehearsal = site.failed_rehearsal
    if site.guard and site.guard.held:
        return f"none, as inputs are refused from {site.guard.size:,}"
    if site.verdict is Verdict.HARMLESS:
        return "none"
    if site.card_limit:
        return BY_NAME[site.card_limit].failure
    if site.failed_with and not (rehearsal and rehearsal.outcome is site.failed_with):
        return _SILENT_FAILURES.get(site.failed_with, str(site.failed_with))
    if rehearsal is None:
        return "not rehearsed" if site.rehearsal is None else "unknown, as no check saw the result"
    return describe_ending(rehearsal.outcome, rehearsal.evidence, rehearsal.signal)


def describe_value(site: Site) -> str:
    if site.card_limit:
        return f"The count is {site.law}. {describe_card_limit(site)}"
    return f"The value is {site.law}, in {site.bits} bits."


def describe_card_limit(found: Site | Bound) -> str:
    limit = BY_NAME[found.card_limit or ""]
    fails = f"On {MEASURED_ON}, {found.function} ({found.location}) fails"
    if not found.until:
        return f"{fails} from {found.failing_count:,} {limit.quantity}. {limit.cause}"
    sentence = f"{fails} with {limit.first:,} {limit.quantity}. {limit.cause}"
    later = f" So it should fail with {found.failing_count:,} too, which no card has run (derived)."
    return sentence if found.failing_count == limit.first else sentence + later


def describe_ending(outcome: Outcome, evidence: Evidence, signal: str | None) -> str:
    """A check comes without its numbers, as a rehearsal's are those of a small run."""
    if check := _FAILED_CHECK.search(evidence.line or ""):
        return f"Check failed: {check[1].strip()}"
    if signal and not outcome.is_wall:
        return signal
    return _SILENT_FAILURES.get(outcome) or evidence.line or "an early exit"


def describe_python_line(found: Located) -> str:
    """Empty where no line of the user's is known."""
    return ": ".join(filter(None, (found.python_line, found.python_call)))


def describe_doubt(site: Site) -> str:
    """Empty unless a branch may keep the operation away from the site."""
    if not site.guard or site.verdict is not Verdict.UNDECIDED:
        return ""
    return f"A branch in {site.guard.function} turns at {site.guard.size:,}, and may prevent it."
