"""The nouns of k2scale: what is run, and what is recorded about it (docs/result-format.md)."""

from __future__ import annotations

import math
import re
import uuid
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from enum import Enum
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Dict,
    Hashable,
    Iterable,
    List,
    Mapping,
    Optional,
    Sequence,
    Union,
)

from k2scale.aliases import released_names
from k2scale.formulas import Term, axes_of, describe, describe_limit, evaluate, evaluate_peak

# The annotations here are evaluated when records are read, also on Python 3.8.
# ruff: noqa: UP006, UP045

Options = Dict[str, Any]
Counts = Dict[str, int]


class _Word(str, Enum):
    def __str__(self) -> str:
        return str(self.value)


class Outcome(_Word):
    OK = "ok"
    OVERFLOW = "overflow"
    OOM = "oom"
    TIMEOUT = "timeout"
    WRONG = "wrong"
    CRASH = "crash"
    ERROR = "error"
    UNSUPPORTED = "unsupported"

    @property
    def is_wall(self) -> bool:
        """It depends on the budget. Every other failure belongs to the library."""
        return self in WALLS

    @property
    def noise(self) -> float:
        """Onsets of this outcome that differ by a smaller factor are the same."""
        return WALLS.get(self, 1)


WALLS = {Outcome.OOM: 1.1, Outcome.TIMEOUT: 1.5}
"""The outcomes of a budget that ran out, each with how far its onset moves from run to run."""


class Basis(_Word):
    MEASURED = "measured"
    DERIVED = "derived"
    PREDICTED = "predicted"


class Phase(_Word):
    IMPORT = "import"
    SETUP = "setup"
    RUN = "run"
    CHECK = "check"
    DONE = "done"


class KillReason(_Word):
    MEMORY = "memory"
    DEADLINE = "deadline"
    KERNEL_OOM = "kernel-oom"


class SiteStatus(_Word):
    PREDICTED = "predicted"
    CONFIRMED = "confirmed"
    REFUTED = "refuted"


class Verdict(_Word):
    """What is known of a site, the surest harm first."""

    CONFIRMED = "confirmed"
    REHEARSED = "rehearsed"
    UNDECIDED = "undecided"
    HARMLESS = "harmless"


_STATUS = {Verdict.CONFIRMED: SiteStatus.CONFIRMED, Verdict.HARMLESS: SiteStatus.REFUTED}


def _new_id() -> str:
    return uuid.uuid4().hex[:16]


def now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="milliseconds")


@dataclass(frozen=True)
class BuildInfo:
    """One version of the library under test, with the environment that it ran in."""

    package: str
    version: str
    key: str
    """Equal only for the same wheel, Python, torch and further packages."""
    source: str = "release"
    """`release` (an index or --find-links), `commit` (--repo) or `python` (--python)."""
    commit: Optional[str] = None
    date: Optional[str] = None
    """ISO date or time of the release or commit. It orders builds."""
    python: Optional[str] = None
    torch: Optional[str] = None
    wheel_sha256: Optional[str] = None
    notes: List[str] = field(default_factory=list)
    """Whatever was done to make it run."""
    flags: Optional[List[str]] = None
    """Those that choose it on any machine. Empty if it takes a file of the user's."""

    @property
    def label(self) -> str:
        name = self.commit[:8] if self.source == "commit" and self.commit else self.version
        return f"{self.package} {name}"


@dataclass(frozen=True)
class WorkloadInfo:
    name: str
    """A built-in workload's name, or the name of the user's file."""
    version: str
    unit: str = "elements"
    options: Options = field(default_factory=dict)
    """Every option, defaults included."""
    changed: List[str] = field(default_factory=list)
    """The options that differ from their defaults."""
    files: Dict[str, str] = field(default_factory=dict)
    """A fingerprint for each option that names a file or folder."""

    @property
    def settings(self) -> List[str]:
        return [f"{key}={self.options[key]}" for key in self.changed]

    @property
    def label(self) -> str:
        return " ".join([self.name, *self.settings])

    @property
    def key(self) -> Hashable:
        """Equal for the same workload with the same options and files.

        A built-in workload keeps its defaults for a version, but may gain options.
        """
        is_file = self.name.endswith(".py")
        options = sorted((k, v) for k, v in self.options.items() if is_file or k in self.changed)
        files = sorted(self.files.items())
        return self.name, self.version, repr(options), tuple(files)


@dataclass(frozen=True)
class Budget:
    """What one probe may use. Records store it under `limits`."""

    memory_bytes: int
    timeout_seconds: float = 600.0
    gpu_memory_bytes: Optional[int] = None

    def allowance(self, outcome: Outcome) -> tuple[float, ...]:
        """The part of the budget that must be equal for two such outcomes to be compared."""
        if outcome is Outcome.OOM:
            return self.memory_bytes, self.gpu_memory_bytes or math.inf
        return (self.timeout_seconds,) if outcome is Outcome.TIMEOUT else ()


@dataclass(frozen=True)
class Machine:
    id: str
    """A hash that tells machines apart without naming them."""
    cpu: str = ""
    cores: int = 0
    memory_bytes: int = 0
    os: str = ""
    gpu: Optional[str] = None


@dataclass(frozen=True)
class Conditions:
    """All that must match for two probes of one size to be the same experiment."""

    build: BuildInfo
    workload: WorkloadInfo
    device: str
    limits: Budget
    machine: Machine
    huge_pages: bool = True
    """`malloc` asked for huge pages, as a user's process does not. So did every probe that was
    stored without this field. Times, memory and walls with and without are never compared."""

    @property
    def subject(self) -> Hashable:
        """What an overflow depends on. The machine and the budget are no part of it."""
        return self.build.key, self.workload.key, self.device


@dataclass(frozen=True)
class Evidence:
    """Why a probe got its outcome."""

    summary: str = ""
    rule: Optional[str] = None
    line: Optional[str] = None
    """The line of output that the rule matched."""
    decoded_size: Optional[int] = None
    """The true count that overflowed, where the message determines it."""
    overshoot: Optional[float] = None
    """The failing quantity over its limit, if it wrapped once. Only ever a guess."""
    exception: Optional[str] = None
    stdout: str = ""
    stderr: str = ""

    @property
    def output(self) -> str:
        """All that the failure printed or raised."""
        return "\n".join(filter(None, (self.line, self.stdout, self.stderr, self.exception)))

    @property
    def wording(self) -> str:
        """The failure's message, less its numbers."""
        return re.sub(r"-?[0-9][0-9,]*", "", self.line or "")


@dataclass(frozen=True)
class Step:
    """One named part of an operation, such as `determinize` in the pipeline."""

    name: str
    seconds: Optional[float] = None
    """None when the probe ended inside this step."""
    peak_bytes: Optional[int] = None
    resident_bytes: Optional[int] = None
    counts: Counts = field(default_factory=dict)


@dataclass(frozen=True)
class Probe:
    KIND: ClassVar[str] = "probe"

    conditions: Conditions
    size: int
    outcome: Outcome
    phase: Phase = Phase.DONE
    """Where the child was when it ended."""
    exit_status: Optional[int] = None
    signal: Optional[str] = None
    kill_reason: Optional[KillReason] = None
    checked: bool = False
    seconds: Optional[float] = None
    """The operation alone; None unless it finished."""
    waited_seconds: float = 0.0
    """How much of that the operation spent waiting for a busy CPU."""
    setup_seconds: Optional[float] = None
    wall_seconds: float = 0.0
    """What the whole probe cost."""
    peak_bytes: Optional[int] = None
    """Resident memory that the operation added to its inputs, at its peak."""
    resident_bytes: Optional[int] = None
    """The whole process's peak over set-up and operation: what the budget is held against."""
    setup_bytes: Optional[int] = None
    """The whole process's peak over set-up."""
    counts: Counts = field(default_factory=dict)
    """Read from the result."""
    expected_counts: Counts = field(default_factory=dict)
    """From the workload's `counts`, so known for a failed probe too."""
    steps: List[Step] = field(default_factory=list)
    gpu: Dict[str, Any] = field(default_factory=dict)
    evidence: Evidence = field(default_factory=Evidence)
    import_bytes: Optional[int] = None
    """What a fresh process holds once it has imported the libraries. A probe is a fork of one,
    and its own figures leave out the libraries' code that it never runs. None on a GPU."""
    peak_sampled: bool = False
    """The memory figures come from samples, which can miss a brief peak."""
    dependencies: List[str] = field(default_factory=list)
    """Digests of the files and variables that it read. Without any, it is never reused."""
    replaces_before: Optional[str] = None
    """Under --fresh, the time at which the command began."""
    id: str = field(default_factory=_new_id)
    time: str = field(default_factory=now)

    @property
    def contended(self) -> bool:
        """Other work held the operation up, so its time is no measure of the operation."""
        return self.waited_seconds > max(0.005, 0.1 * (self.seconds or 0))

    @property
    def unchecked(self) -> bool:
        """The operation finished, but its check ran out of memory or time: it may be wrong."""
        return self.outcome is Outcome.OK and self.phase is Phase.CHECK

    @property
    def workload_loaded(self) -> bool:
        """False where the build cannot run the workload at any size."""
        return self.outcome is not Outcome.UNSUPPORTED and not self._failed_in(Phase.IMPORT)

    @property
    def operation_ran(self) -> bool:
        """False where the probe ended before the operation, and so says nothing about it."""
        return self.workload_loaded and not self._failed_in(Phase.SETUP)

    @property
    def is_refused_in_setup(self) -> bool:
        """The inputs cannot be made at this size, with any budget."""
        return self.phase is Phase.SETUP and self.outcome in (Outcome.ERROR, Outcome.OVERFLOW)

    @property
    def device_peak_bytes(self) -> int | None:
        """The operation's peak memory on the device that it ran on: the card's, on a GPU."""
        peak = self.peak_bytes if self.conditions.device == "cpu" else self.gpu.get("peak_bytes")
        return peak if isinstance(peak, int) else None

    @property
    def device_held_bytes(self) -> int | None:
        """The most that the process held on its device: what `device_budget_bytes` limits."""
        held = (
            self.resident_bytes if self.conditions.device == "cpu" else self.gpu.get("held_bytes")
        )
        return held if isinstance(held, int) else None

    @property
    def device_budget_bytes(self) -> int | None:
        """--memory on the CPU. On a GPU, the card's memory, or --gpu-memory if that is less."""
        budget = self.conditions.limits
        if self.conditions.device == "cpu":
            return budget.memory_bytes
        bounds = budget.gpu_memory_bytes, self.gpu.get("total_bytes")
        return min((bound for bound in bounds if bound), default=None)

    def _failed_in(self, phase: Phase) -> bool:
        return self.outcome is not Outcome.OK and self.phase is phase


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
    """The first size at which the value reaches 2^31; for fewer bits, 2^16 or 2^8."""
    bits: int
    exact: bool
    """False where the law, and so the size, is an estimate."""
    law: str
    function: str
    """In a stripped library, its first place."""
    library: str
    status: SiteStatus = SiteStatus.PREDICTED
    other_size: Optional[int] = None
    """The same at the other signedness: 2^32, 2^15 or 2^7."""
    location: Optional[str] = None
    """`file:line`, where the library has them."""
    places: List[str] = field(default_factory=list)
    """Its instructions, as `library+offset`. In one build, they are alike for every workload."""
    count: Optional[str] = None
    """The workload's count that the law depends on; None for the size."""
    coefficients: List[float] = field(default_factory=list)
    exponent: float = 1.0
    """The law in numbers: c0 + c1 x + c2 x^2, where x is the size or count to this power."""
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
    def verdict(self) -> Verdict:
        """A probe outranks a rehearsal. `Standing` fills in what the probes say."""
        rehearsal = self.rehearsal
        if self.failed_at:
            return Verdict.CONFIRMED
        if not self.open_bounds or (self.guard and self.guard.held):
            return Verdict.HARMLESS
        if rehearsal and rehearsal.outcome is Outcome.OK:
            return Verdict.HARMLESS if rehearsal.checked else Verdict.UNDECIDED
        return Verdict.REHEARSED if rehearsal and not self.guard else Verdict.UNDECIDED

    @property
    def fails_from(self) -> int | None:
        """Where it fails, or is expected to. None if it is harmless."""
        if self.verdict is Verdict.HARMLESS:
            return None
        return self.failed_at or self.open_bounds[0]

    limit_size = fails_from  # as it was released

    @property
    def limit(self) -> int:
        """The value at which it fails: a power of two, with the sign that its failure implies."""
        nearest = min(self.bounds, key=lambda bound: abs(bound - (self.fails_from or self.size)))
        is_signed = nearest == self.bounds[0]
        return 1 << (self.bits - is_signed)

    def judged(self, **facts: Any) -> Site:
        """The site with these fields replaced, and the `status` that follows."""
        site = replace(self, **facts)
        return replace(site, status=_STATUS.get(site.verdict, SiteStatus.PREDICTED))


def limiting(sites: Iterable[Site]) -> list[Site]:
    """The sites that are not harmless, the first to fail first. Of equals, the surest leads."""
    left = [site for site in sites if site.fails_from]
    return sorted(left, key=lambda site: (site.fails_from, list(Verdict).index(site.verdict)))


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
    """The traced files whose integer code the operation ran."""
    added_libraries: List[str] = field(default_factory=list)
    """What --library named."""
    method: int = 0
    """The version of the tracer."""
    met_budget: bool = False
    """Memory or time ran out at some size, so another budget may give another trace."""
    dependencies: List[str] = field(default_factory=list)
    """As for a probe."""
    id: str = field(default_factory=_new_id)
    time: str = field(default_factory=now)

    @property
    def manner(self) -> tuple[int, tuple[str, ...]]:
        """Another method, or other libraries, would show other sites in the very same build."""
        return self.method, tuple(self.added_libraries)


def standing_trace(traces: Sequence[Trace]) -> Trace | None:
    """Of one subject's traces, oldest first, the newest good one of the newest method."""
    good = (each for each in reversed(traces) if each.outcome is Outcome.OK)
    return max(good, key=lambda each: each.method, default=None)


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
    id: str = field(default_factory=_new_id)
    time: str = field(default_factory=now)

    @property
    def finished(self) -> bool:
        return self.outcome is Outcome.OK

    @property
    def met_budget(self) -> bool:
        return self.outcome.is_wall


@dataclass(frozen=True)
class Bound:
    """A site's law in all the axes of a workload, which must stay below `limit`."""

    terms: List[Term]
    limit: int
    function: str
    verdict: Verdict
    failure: str
    """What happens past it, in words."""
    error: float = 0.0
    """For an estimate, how far the traced values lay from it, as a share."""
    location: Optional[str] = None
    rehearsal: Optional[Rehearsal] = None
    falls_short: bool = False
    """Some inputs keep the value below the law, so it may fail only later."""
    is_ceiling: bool = False
    """Past it, nothing is known: the value only stays below this law, or a probe passed there."""

    @property
    def exact(self) -> bool:
        return not (self.error or self.falls_short or self.is_ceiling)

    @property
    def safe_limit(self) -> float:
        return self.limit / (1 + self.error)

    @property
    def axes(self) -> list[str]:
        return axes_of(self.terms)

    @property
    def formula(self) -> str:
        return f"{'about ' * (not self.exact)}{describe(self.terms)} < {describe_limit(self.limit)}"

    def value(self, axes: Mapping[str, int]) -> float:
        return float(evaluate(self.terms, axes))


LEAST_MEMORY_ERROR = 0.15
"""Small probes cannot vouch for more than this at a thousand times their size."""


@dataclass(frozen=True)
class MemoryLaws:
    idle_bytes: int
    whole: List[List[Term]]
    """What the set-up and the operation add to that, as `evaluate_peak` reads it."""
    operation: List[List[Term]]
    error: float
    """How far off `whole` was in nine tests of ten, as a share."""
    ceiling: List[List[Term]] = field(default_factory=list)
    """`whole`, with each part raised so far that no probe took more."""

    def peak(self, axes: Mapping[str, int]) -> float:
        return self.idle_bytes + evaluate_peak(self.whole, axes)

    def most(self, axes: Mapping[str, int]) -> float:
        return self.idle_bytes + evaluate_peak(self.ceiling, axes) * (1 + LEAST_MEMORY_ERROR)

    def error_at(self, axes: Mapping[str, int]) -> float:
        return round(max(self.error, self.most(axes) / self.peak(axes) - 1), 2)


@dataclass(frozen=True)
class Laws:
    """What `headroom` has learnt of one workload on one build, for any values of its axes."""

    KIND: ClassVar[str] = "laws"

    conditions: Conditions
    axes: List[str]
    smallest: Dict[str, int]
    """The least of each option that was varied. An axis without one was held at 0."""
    bounds: List[Bound] = field(default_factory=list)
    """Those that are not harmless, and are the first to fail somewhere."""
    memory: Optional[MemoryLaws] = None
    doubts: List[str] = field(default_factory=list)
    """What could not be judged."""
    method: int = 0
    added_libraries: List[str] = field(default_factory=list)
    dependencies: List[str] = field(default_factory=list)
    wall_seconds: float = 0.0
    id: str = field(default_factory=_new_id)
    time: str = field(default_factory=now)

    @property
    def identity(self) -> tuple[object, ...]:
        own = self.conditions
        return own.build.key, own.workload.key, own.machine.id, self.method, self.added_libraries


@dataclass(frozen=True)
class Onset:
    """The smallest size found with one failing outcome."""

    outcome: Outcome
    size: int
    basis: Basis = Basis.MEASURED
    below: Optional[int] = None
    """The nearest smaller size that did not fail this way: `size - 1` unless it is a bracket."""
    until: Optional[int] = None
    """The last size of the window, when the size above it passes again."""
    stage: Optional[str] = None
    """For a derived onset, the stage whose measured limit it follows from."""
    counts: Counts = field(default_factory=dict)
    note: str = ""
    probe_id: Optional[str] = None
    """The failing probe; for a derived onset, the stage's."""
    function: Optional[str] = None
    """That of the traced site which explains it."""

    def beyond_noise(self) -> int:
        """The size that another build must pass to be surely better than this onset."""
        return math.ceil(self.size * self.outcome.noise) if self.outcome.is_wall else self.size


@dataclass(frozen=True)
class Limit:
    """The result of one search for onsets."""

    KIND: ClassVar[str] = "limit"

    conditions: Conditions
    smallest: int
    largest: int
    """The range that was asked for."""
    largest_ok: Optional[int]
    onsets: List[Onset]
    tried: List[int]
    probes: int
    outcome: Outcome = Outcome.OK
    """`ok` when the search ran; otherwise why the smallest size already failed."""
    reused: int = 0
    flaky: List[int] = field(default_factory=list)
    setup_fails_at: Optional[int] = None
    """Where the climb stopped because the inputs could not be made."""
    summary: str = ""
    wall_seconds: float = 0.0
    failure_rate: Optional[float] = None
    """The share of runs that fail at random, whatever their size."""
    unchecked_from: Optional[int] = None
    """The first size at which the result's check did not finish. A pass from here may be wrong."""
    predicted: List[Site] = field(default_factory=list)
    """The sites in the range that probes could not test, the first expected to fail first."""
    sites: List[Site] = field(default_factory=list)
    """All of the trace's sites in the range, each with its status."""
    id: str = field(default_factory=_new_id)
    time: str = field(default_factory=now)

    @property
    def failures(self) -> list[Onset]:
        """The onsets, counting a failure at the very first size as one."""
        return self.onsets if self.outcome is Outcome.OK else [Onset(self.outcome, self.smallest)]


@dataclass(frozen=True)
class Revision:
    """A release or commit, whether or not it could be installed."""

    version: str
    commit: Optional[str] = None
    date: Optional[str] = None
    note: str = ""


@dataclass(frozen=True)
class BisectionStep:
    """Two neighbours between which a workload's behaviour changed."""

    good: Revision
    bad: Revision
    skipped: List[Revision]
    size: Optional[int]
    bad_outcome: Optional[Outcome]
    summary: str


@dataclass(frozen=True)
class Bisection:
    """Where in a history a workload's behaviour changed."""

    KIND: ClassVar[str] = "bisection"

    package: str
    workload: WorkloadInfo
    device: str
    limits: Budget
    machine: Machine
    metric: str
    """`limit`, `overflow`, `time`, `memory` or `instructions`."""
    size: Optional[int]
    change: Optional[str]
    """`regression`, `fix`, or None for no difference."""
    good: Optional[Revision]
    bad: Optional[Revision]
    skipped: List[Revision] = field(default_factory=list)
    bad_outcome: Optional[Outcome] = None
    builds: int = 0
    probes: int = 0
    summary: str = ""
    next_command: Optional[str] = None
    steps: List[BisectionStep] = field(default_factory=list)
    """Every step, the largest first. The fields above repeat that one."""
    id: str = field(default_factory=_new_id)
    time: str = field(default_factory=now)


Record = Union[Probe, Limit, Bisection, Trace, InstructionCount, Laws]

if not TYPE_CHECKING:
    __getattr__ = released_names(__name__)
