"""What a trace did not see, and so cannot vouch for."""

from __future__ import annotations

from k2scale.findings.answer import Answer
from k2scale.findings.deciding import decide
from k2scale.records import Laws, Outcome, Trace


def gaps(trace: Trace) -> list[str]:
    """A sentence for each reason that an overflow may have been missed. Any makes it unknown."""
    return list(trace.doubts) if trace.outcome is Outcome.OK else [trace.summary]


def answer_of_trace(trace: Trace, overflows: bool) -> Answer:
    """An overflow stands whatever the trace missed. A safe value does not."""
    return decide(overflows, gaps(trace))


def describe_left_out(record: Trace | Laws) -> str:
    """What worked, but may stay out of a trace and so is no gap. Empty if nothing is recorded."""
    if any(name.startswith(("libtorch", "libc10")) for name in record.untraced):
        return (
            "The interpreter, the C and C++ runtime and torch were not traced; "
            "--library torch adds torch."
        )
    return "The interpreter and the C and C++ runtime were not traced." if record.untraced else ""
