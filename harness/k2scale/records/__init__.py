"""What was run and what was seen (docs/result-format.md). `findings/` says what it means."""

from typing import Union

from k2scale.records.conditions import (
    Budget,
    BuildInfo,
    Conditions,
    Counts,
    Machine,
    Options,
    WorkloadInfo,
    now,
)
from k2scale.records.laws import Bound, Laws
from k2scale.records.outcomes import Basis, KillReason, Outcome, Phase
from k2scale.records.probes import Evidence, Probe, PythonLine, Step
from k2scale.records.replays import Allocation, FailedRun, Growth, Holder, Peak, Replay, Span
from k2scale.records.searches import Bisection, BisectionStep, Limit, Onset, Revision
from k2scale.records.traces import (
    Guard,
    InstructionCount,
    Rehearsal,
    Site,
    SiteStatus,
    Trace,
    Verdict,
)

Record = Union[Probe, Limit, Bisection, Trace, InstructionCount, Laws, Replay]
