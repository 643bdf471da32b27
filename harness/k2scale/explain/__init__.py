"""`explain`: what a crash log means, and what to do about it."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from k2scale.atlas.known import Summary
from k2scale.atlas.summary import load_summary
from k2scale.explain.advice import advise
from k2scale.explain.card import with_card_limit
from k2scale.explain.log import LogFinding, read_log
from k2scale.probe.diagnose.rules import Cause


@dataclass(frozen=True)
class Explanation:
    """One finding, with the fields of `explain --json` (docs/explain.md)."""

    cause: Cause
    size: int | None
    limit: int | None
    overshoot: float | None
    probable: bool
    rule: str
    operation: str | None
    summary: str
    advice: list[str]
    line: str | None
    line_number: int | None
    messages: int
    function: str | None = None


def explain_log(
    log: str | os.PathLike[str] | BinaryIO, summary: Summary | None = None
) -> list[Explanation]:
    """One for each failure, and at least one. `summary` stands in for the shipped records."""
    findings = read_log(Path(log) if isinstance(log, str | os.PathLike) else log)
    summary = summary or load_summary()
    return [_explain(with_card_limit(finding), summary) for finding in findings]


def _explain(finding: LogFinding, summary: Summary) -> Explanation:
    diagnosis, operation = finding.diagnosis, finding.stack.operation
    return Explanation(
        cause=diagnosis.cause,
        size=diagnosis.size,
        limit=diagnosis.limit,
        overshoot=diagnosis.overshoot,
        probable=diagnosis.rule.probable or diagnosis.is_at_limit,
        rule=diagnosis.rule.name,
        operation=operation,
        summary=diagnosis.summary,
        advice=list(advise(finding, summary)),
        line=finding.line,
        line_number=finding.first_line or None,
        messages=finding.messages,
        function=finding.stack.checked_in or None,
    )
