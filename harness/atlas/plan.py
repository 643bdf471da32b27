"""What the atlas covers: which variants of which workloads, on which builds."""

from __future__ import annotations

from dataclasses import dataclass

from k2scale.atlas import ATLAS
from k2scale.probe.experiment import parse_settings
from k2scale.records import Budget, WorkloadInfo
from k2scale.units import GIB

TRACING = Budget(2 * GIB)
# Filling memory takes time, so only a probe that needs a large budget gets one.
SMALL, LARGE = Budget(GIB, 30), Budget(20 * GIB)
# The deadline ends the ladder of an operation that takes much time and little memory.
TIMED, LONG = Budget(GIB, 6), Budget(4 * GIB, 30)

# The workloads are written for k2 from this build on. Few of them run on an older one.
OLDEST = "0.3.3.dev20210409"
# The two sides of the rewrite of indexing that followed k2's issue 730.
LANDMARKS = ("0.3.3.dev20210421", "0.3.3.dev20210425")


@dataclass(frozen=True)
class PlannedWorkload:
    label: str
    """The workload, and its options as `key=value`."""
    timed: bool = False
    """Its inputs are shaped like a real recipe's, so its time is worth a whole ladder."""
    searched_to: int | None = None
    """For a limit that no trace can see."""
    probed_at: int | None = None
    """A size past another entry's limit, for a way around it, or where an estimate comes true."""

    @property
    def workload(self) -> str:
        return self.label.split()[0]

    @property
    def reference(self) -> str:
        """What a command takes. A workload's file lies among the reproducers."""
        name = self.workload
        return str(ATLAS / "reproducers" / name) if name.endswith(".py") else name

    @property
    def options(self) -> dict[str, str]:
        return parse_settings(self.label.split()[1:])

    def is_of(self, workload: WorkloadInfo) -> bool:
        options = {key: str(value).lower() for key, value in workload.options.items()}
        return (
            workload.name == self.workload
            and set(workload.changed) <= self.options.keys()
            and self.options.items() <= options.items()
        )


def _family(workload: str, *variants: str) -> list[PlannedWorkload]:
    """A workload with its default options, and then with others."""
    return [
        PlannedWorkload(workload, timed=True),
        *(PlannedWorkload(f"{workload} {options}") for options in variants),
    ]


ENTRIES = (
    # Old builds run out of memory at its first site, and fail at the next as in k2's issue 730.
    PlannedWorkload("index-ragged", timed=True, probed_at=536_870_912),
    PlannedWorkload("index-ragged axes=3"),
    *_family("index-skewed"),
    *_family(
        "index-fsa",
        "arcs=900000 states=300001",
        "grow=arcs batch=64",
        "grow=states batch=64 arcs=4",
    ),
    *_family("compose-hlg", "lg=dense", "algorithm=device topo=modified tokens=20000"),
    PlannedWorkload("compose-hlg topo=modified", timed=True),
    *_family("ctc-topo"),
    PlannedWorkload("ctc-topo topo=modified", probed_at=50_000),
    *_family("sort-ragged"),
    *_family("serialize"),
    *_family("load-graph"),
    *_family("arc-sort"),
    *_family("connect"),
    *_family("compose-lg"),
    *_family("determinize"),
    *_family("remove-epsilon"),
    PlannedWorkload("remove-epsilon graph=word-loop", probed_at=139_022),
    PlannedWorkload("intersect-device", timed=True, probed_at=4_286_393),
    PlannedWorkload("intersect-device matching=unsorted"),
    PlannedWorkload("intersect-device matching=swapped"),
    *_family("pipeline"),
    *_family(
        "intersect-dense",
        "grow=frames tokens=4 states=4",
        "grow=frames tokens=4 states=1000 batch=64",
        "grow=states frames=20 tokens=4",
        "grow=tokens frames=4 states=4",
        "grow=arcs frames=4 tokens=4 states=4",
        "pruned=true frames=4 tokens=4 states=4",
        "pruned=true grow=frames tokens=4 states=3 arcs=100000",
        "pruned=true grow=arcs frames=1000 tokens=4 states=3",
        "frames=4 tokens=4 states=4",
    ),
    PlannedWorkload("intersect-dense pruned=true", timed=True),
    *(
        PlannedWorkload(f"intersect-dense pruned=true {options}", probed_at=70_000)
        for options in (
            "frames=4 tokens=4 states=4 max_active=100",
            "grow=frames tokens=4 states=4",
            "grow=states frames=20 tokens=4",
            "grow=tokens frames=4 states=4",
        )
    ),
    *_family(
        "ctc-loss",
        "grow=frames batch=1 symbols=2 tokens=4",
        "grow=symbols batch=1 frames=1 tokens=4",
        "grow=tokens batch=1 frames=4 symbols=2",
    ),
    # Its wrap does harm only once a third of the batch has wrapped, which no rehearsal shows.
    PlannedWorkload("ctc-loss frames=4 symbols=2 tokens=5", searched_to=100_000),
    *_family(
        "rnnt-loss",
        "frames=4 symbols=2 tokens=4",
        "grow=frames batch=1 symbols=2 tokens=4",
        "grow=symbols batch=1 frames=1 tokens=4",
        "grow=tokens batch=1 frames=4 symbols=2",
    ),
    PlannedWorkload("rnnt-loss loss=simple", timed=True),
    PlannedWorkload("rnnt-loss loss=smoothed", timed=True),
    PlannedWorkload("rnnt-loss joiner=512"),
    *_family(
        "rnnt-decode",
        "frames=4 tokens=4",
        "grow=frames batch=1 tokens=4",
        "grow=frames batch=1 tokens=4 states=3 arcs=100000",
        "grow=states batch=1 frames=4 tokens=4",
        "grow=arcs batch=1 frames=100 tokens=4 states=3",
    ),
    PlannedWorkload("rnnt-decode grow=tokens batch=1 frames=30", probed_at=50_000),
    PlannedWorkload("rnnt-decode grow=tokens batch=1 frames=30 context=4"),
    *_family(
        "shortest-path",
        "frames=1 states=1 arcs=1 longest=65534",
        "grow=frames batch=1 states=2 arcs=2",
        "grow=states batch=1 frames=4 arcs=2",
        "grow=arcs batch=1 frames=4 states=2",
    ),
    *_family(
        "total-scores",
        "frames=1 states=1 arcs=1 longest=65534",
        "grow=frames batch=1 states=2 arcs=2",
        "grow=states batch=1 frames=4 arcs=2",
        "grow=arcs batch=1 frames=4 states=2",
    ),
    PlannedWorkload("total-scores semiring=tropical", timed=True),
    PlannedWorkload("total-scores direction=backward"),
    *_family(
        "nbest",
        "intersect=true",
        "grow=paths batch=1 frames=1000 states=2 arcs=2",
        "grow=frames batch=1 states=2 arcs=2",
        "grow=states batch=1 frames=4 arcs=2",
        "grow=arcs batch=1 frames=4 states=2",
    ),
    *_family("rescore-lattice", "grow=frames batch=1", "grow=ngrams batch=1 frames=4"),
    *_family("mmi-loss", "grow=tokens batch=1 frames=8 symbols=2"),
    *_family("levenshtein", "grow=symbols batch=1 paths=1", "grow=paths batch=1 symbols=4"),
    *_family("swoosh", "call=gradient", "call=derivative"),
)

# These run in other libraries, so one build of k2 is enough.
YARDSTICKS = tuple(
    PlannedWorkload(label, timed=True)
    for label in ("torch-index", "cupy-spgemm", "compose-hlg engine=openfst")
)

# A card failed in these for a cause of its own, which their traces for a card name.
FOR_CARDS = tuple(
    map(
        PlannedWorkload,
        (
            "total-scores frames=77 states=5",
            "total-scores frames=77 states=5 semiring=tropical",
            "shortest-path frames=77 states=5",
            "nbest frames=77 states=5 paths=3",
            "intersect-dense frames=10 states=387 tokens=4",
            "connect",
            "shortest-path",
            "index-fsa",
            "index-fsa arcs=900000 states=300001",
            "serialize",
            "k2_card_cases.py case=swoosh",
            "k2_card_cases.py case=swoosh-grad",
            "k2_card_cases.py case=mutual-information",
            "k2_card_cases.py case=row-ids",
            "k2_card_cases.py case=sort",
            "k2_card_cases.py case=intersect-pairs",
            "k2_card_cases.py case=state-batches",
        ),
    )
)

# `check` and `explain` read their costs, so they are timed on the landmarks too.
FORECAST = ("compose-hlg", "index-ragged", "index-fsa", "pipeline", "arc-sort")
# Their bytes per arc still fall at small sizes, so the newest builds take them further.
TIMED_LONGER = ("compose-hlg", "pipeline")

# They are bisected, from the oldest build to the newest published one.
GREW_IN_MEMORY = ("intersect-dense", "intersect-device matching=unsorted")
SHRANK_IN_MEMORY = ("arc-sort", "determinize")

# Cheap to trace, and among them they meet the commonest causes. Every build gets these.
CORE = (
    "index-ragged",
    "index-ragged axes=3",
    "index-skewed",
    "index-fsa",
    "compose-hlg",
    "ctc-topo",
    "arc-sort",
    "serialize",
    "intersect-dense grow=tokens frames=4 states=4",
    "intersect-dense pruned=true frames=4 tokens=4 states=4",
)

# Of the core entries that need a large budget, the others are derived from `index-ragged`.
LARGE_EVERYWHERE = ("index-ragged", "serialize")

# Those that have several axes.
WITH_LAWS = (
    "ctc-loss",
    "index-fsa",
    "intersect-dense",
    "intersect-dense pruned=true",
    "nbest",
    "rnnt-decode",
    "rnnt-loss",
    "shortest-path",
    "total-scores",
)
