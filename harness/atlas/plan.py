"""What the atlas measures: which workloads, on which builds, within which budgets."""

from __future__ import annotations

from dataclasses import dataclass, field

from k2scale.records import Budget, Options
from k2scale.units import GIB

# Newest first: each build's onsets are the first guess for the next.
HISTORY = (
    "1.23.4",
    "1.22",
    "1.19",
    "1.15.1",
    "1.12",
    "1.11",
    "1.7",
    "1.4",
    "1.0",
    "0.3.3.dev20210425",
    "0.3.3.dev20210421",
    "0.3.3.dev20210409",
)
SAMPLE = ("1.23.4", "1.11", "0.3.3.dev20210409")
NEWEST = HISTORY[:1]

# Filling memory takes time, so only the searches that need a large budget get one.
TINY, SMALL, MEDIUM, LARGE = Budget(GIB // 2), Budget(GIB), Budget(2 * GIB), Budget(21 * GIB)


@dataclass(frozen=True)
class Entry:
    workload: str
    builds: tuple[str, ...]
    limits: Budget = SMALL
    options: Options = field(default_factory=dict)
    largest: int | None = None
    timed: bool = True

    @property
    def label(self) -> str:
        return " ".join([self.workload, *(f"{key}={value}" for key, value in self.options.items())])


# index-ragged comes first, as other workloads derive their overflow from its stored probes.
ENTRIES = (
    Entry("index-ragged", HISTORY, LARGE, largest=600_000_000),
    Entry("index-ragged", HISTORY[:-1], LARGE, {"axes": 3}, largest=2**28),
    Entry("index-skewed", HISTORY, largest=4_000_000),
    Entry("index-fsa", HISTORY),
    Entry("compose-hlg", HISTORY),
    Entry("compose-hlg", NEWEST, options={"lg": "dense"}),
    Entry("compose-hlg", NEWEST, options={"topo": "modified"}),
    Entry("compose-hlg", NEWEST, options={"engine": "openfst"}),
    Entry("ctc-topo", ("1.23.4", "1.11", "1.3"), largest=60_000),
    Entry("serialize", SAMPLE),
    Entry("arc-sort", SAMPLE),
    Entry("connect", SAMPLE),
    Entry("compose-lg", SAMPLE),
    Entry("compose-lg", NEWEST, TINY, {"engine": "openfst"}),
    Entry("determinize", SAMPLE, TINY),
    Entry("determinize", NEWEST, TINY, {"engine": "openfst"}),
    Entry("remove-epsilon", SAMPLE),
    Entry("remove-epsilon", NEWEST, options={"engine": "openfst"}),
    Entry("remove-epsilon", SAMPLE, options={"graph": "word-loop"}, largest=190_000, timed=False),
    Entry("intersect-device", SAMPLE),
    Entry("intersect-device", SAMPLE, MEDIUM, {"matching": "unsorted"}, 6_000_000, timed=False),
    Entry("intersect-dense", SAMPLE, largest=3000),
    Entry(
        "intersect-dense",
        SAMPLE,
        options={"frames": 4, "tokens": 4, "states": 4},
        largest=100_000,
        timed=False,
    ),
    Entry("pipeline", SAMPLE, TINY),
    Entry("torch-index", NEWEST, timed=False),
    Entry("cupy-spgemm", NEWEST, timed=False),
)
