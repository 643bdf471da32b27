"""What a trace did not see, and so cannot vouch for."""

from __future__ import annotations

from k2scale.records import Outcome, Trace


def gaps(trace: Trace) -> list[str]:
    """A sentence for each reason that an overflow may have been missed. Any makes it unknown."""
    return [] if trace.outcome is Outcome.OK else [trace.summary]
