"""What the tracer saw of one workload along its size."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar, List, Optional

from k2scale.records.conditions import Conditions, new_id, now
from k2scale.records.outcomes import Outcome, Word
from k2scale.records.probes import Evidence, Probe
from k2scale.records.replays import Holder


class SiteStatus(Word):
    PREDICTED = "predicted"
    CONFIRMED = "confirmed"
    REFUTED = "refuted"


class Verdict(Word):
    """What is known of a site, the surest harm first."""

    CONFIRMED = "confirmed"
    REHEARSED = "rehearsed"
    KNOWN = "known"
    """It is a limit that was measured on another card."""
    UNDECIDED = "undecided"
    HARMLESS = "harmless"


@dataclass(frozen=True)
class Rehearsal:
    """A small run in which a site's uses saw its value wrapped, judged as a probe is."""

    size: int
    outcome: Outcome
    evidence: Evidence = field(default_factory=Evidence)
    stack: List[str] = field(default_factory=list)
    """The function with the use that did the harm, and then its callers."""
    locations: List[Optional[str]] = field(default_factory=list)
    """The `file:line` of each, where the library has them."""
    signal: Optional[str] = None
    checked: bool = False


@dataclass(frozen=True)
class Guard:
    """A branch that turns before a site fails, and may keep larger sizes away from it."""

    size: int
    function: str
    refusal: Optional[str] = None
    """The `wording` of the exception that a rehearsal raised with the branch turned."""
    held: bool = False
    """A run at its real size raised that exception too, so the site is never reached."""

    def refused(self, probe: Probe) -> bool:
        return probe.size >= self.size and probe.evidence.wording == self.refusal


@dataclass(frozen=True)
class Site:
    """The instructions of one function whose value grows by one law, and so will overflow."""

    size: int
    """The first size at which the value reaches 2^63 or 2^31; for fewer bits, 2^16 or 2^8."""
    bits: int
    exact: bool
    """False where the law, and so the size, is an estimate."""
    law: str
    function: str
    """In a stripped library, its first place."""
    library: str
    status: SiteStatus = SiteStatus.PREDICTED
    other_size: Optional[int] = None
    """The same at the other signedness: 2^64, 2^32, 2^15 or 2^7."""
    location: Optional[str] = None
    """`file:line`, where the library has them."""
    places: List[str] = field(default_factory=list)
    """Its instructions, as `library+offset`. In one build, they are alike for every workload."""
    count: Optional[str] = None
    """The workload's count that the law depends on; None for the size."""
    coefficients: List[float] = field(default_factory=list)
    exponent: float = 1.0
    """The law in numbers: c0 + c1 x + c2 x^2 + ..., where x is the size or count to this power."""
    library_digest: Optional[str] = None
    """It tells a library from a rebuilt one, in which the same place holds other code."""
    failed_at: Optional[int] = None
    """The onset that confirmed it."""
    passed: List[int] = field(default_factory=list)
    """Those of its bounds that probes have passed."""
    bound: Optional[int] = None
    """`size` or `other_size`, where its uses show whether it is signed."""
    rehearsal: Optional[Rehearsal] = None
    guard: Optional[Guard] = None
    failed_with: Optional[Outcome] = None
    """The outcome at `failed_at`."""
    verdict: Verdict = Verdict.UNDECIDED
    fails_from: Optional[int] = None
    """None if it is harmless. `findings.sites.judge` sets these two and `status` from the rest."""
    error: Optional[float] = None
    """For an estimate: it fails between `size / (1 + error)` and `size * (1 + error)`."""
    observed_count: Optional[str] = None
    per_observed: float = 0.0
    """For an estimate: its value is this multiple of a count that probes read from the result."""
    moved_by: float = 1.0
    """For an estimate: passing probes put its bounds at this multiple of the traced ones."""
    python_line: Optional[str] = None
    python_call: Optional[str] = None
    """Where the user's own code was when the value was largest."""
    card_limit: Optional[str] = None
    """The name of a limit that only a card has. The value is then a count that k2 is given."""
    failing_count: Optional[int] = None
    until: Optional[int] = None
    """For such a limit: the count at `size`, at least, and the last size of a window."""

    @property
    def bounds(self) -> list[int]:
        """The sizes at which it may fail, as its value is signed or unsigned."""
        return sorted(size for size in (self.size, self.other_size) if size)

    @property
    def open_bounds(self) -> list[int]:
        """Those that neither its uses nor probes have ruled out, the likelier first."""
        likely = (self.bound,) if self.bound else (self.size, self.other_size)
        return [size for size in likely if size and size not in self.passed]

    @property
    def failed_rehearsal(self) -> Rehearsal | None:
        failed = self.rehearsal and self.rehearsal.outcome is not Outcome.OK
        return self.rehearsal if failed else None

    @property
    def limit(self) -> int:
        """The value at which it fails: a power of two, with the sign that its failure implies."""
        if self.failing_count:
            return self.failing_count
        failing = self.fails_from / self.moved_by if self.fails_from else self.size
        nearest = min(self.bounds, key=lambda bound: abs(bound - failing))
        is_signed = nearest == self.bounds[0]
        return 1 << (self.bits - is_signed)


@dataclass(frozen=True)
class Trace:
    """The overflows that small runs predict. They ran on the CPU, whatever the device."""

    KIND: ClassVar[str] = "trace"

    conditions: Conditions
    traced_sizes: List[int]
    sites: List[Site]
    """Smallest size first."""
    outcome: Outcome = Outcome.OK
    """`ok` when laws could be fitted; otherwise why too few sizes ran."""
    summary: str = ""
    wall_seconds: float = 0.0
    libraries: List[str] = field(default_factory=list)
    """The native libraries that worked during `run`, and were traced."""
    added_libraries: List[str] = field(default_factory=list)
    """What --library named."""
    method: int = 0
    """The version of the tracer."""
    met_budget: bool = False
    """Memory or time ran out at some size, so another budget may give another trace."""
    dependencies: List[str] = field(default_factory=list)
    """As for a probe."""
    id: str = field(default_factory=new_id)
    time: str = field(default_factory=now)
    untraced: List[str] = field(default_factory=list)
    """Those that worked during `run` and were not, such as the interpreter."""
    doubts: List[str] = field(default_factory=list)
    """What else the tracer could not see or rehearse, and what would settle it."""
    traced_blocks: List[int] = field(default_factory=list)
    """The blocks of code that ran at each traced size: its cost, alike on any machine."""
    untraced_from: Optional[int] = None
    """The size at which a branch turns to code that no traced run reached."""
    memory_summary: str = ""
    peak_formula: Optional[str] = None
    holders: List[Holder] = field(default_factory=list)
    """`trace` adds these three from a replay, which is a record of its own."""
    compared_output: bool = False
    """There is no `check`, so a rehearsal passed by having the output of an unarmed run."""
    sources: List[str] = field(default_factory=list)
    """The source files whose code ran during `run`, where the libraries have line numbers."""

    @property
    def tracer_settings(self) -> tuple[int, tuple[str, ...]]:
        """Another method, or other libraries, would show other sites in the very same build."""
        return self.method, tuple(self.added_libraries)


@dataclass(frozen=True)
class InstructionCount:
    """What the operation alone executed at one size, under the tracer."""

    KIND: ClassVar[str] = "instructions"

    conditions: Conditions
    size: int
    outcome: Outcome
    instructions: int = 0
    """0 unless the operation finished."""
    summary: str = ""
    blocks: int = 0
    """The blocks of code that the set-up and the operation ran: what counting them costs."""
    wall_seconds: float = 0.0
    method: int = 0
    dependencies: List[str] = field(default_factory=list)
    id: str = field(default_factory=new_id)
    time: str = field(default_factory=now)

    @property
    def finished(self) -> bool:
        return self.outcome is Outcome.OK

    @property
    def met_budget(self) -> bool:
        return self.outcome.is_wall
