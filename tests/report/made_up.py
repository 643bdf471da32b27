"""Made-up records, for the stores that real runs would take hours to fill."""

from k2scale.findings.sites import judge
from k2scale.formulas import evaluate
from k2scale.records import (
    Allocation,
    Basis,
    Budget,
    BuildInfo,
    Conditions,
    Evidence,
    Growth,
    Limit,
    Machine,
    Onset,
    Outcome,
    Peak,
    Phase,
    Probe,
    Rehearsal,
    Replay,
    Site,
    Span,
    Trace,
    WorkloadInfo,
)
from k2scale.records.store import Store
from k2scale.units import GIB


def on(version="1.0", *, name="index", gib=4, machine="m1", device="cpu", revision="1", **options):
    return Conditions(
        BuildInfo("k2", version, key=version),
        WorkloadInfo(name, revision, "arcs", options, sorted(options)),
        device,
        Budget(gib * GIB),
        Machine(machine, "Some CPU", 2, 24 * GIB, "Linux"),
    )


def passed(conditions, size, **fields):
    costs = {"seconds": size * 1e-6, "peak_bytes": size * 64, **fields}
    return Probe(conditions, size, Outcome.OK, checked=True, **costs)


def failed(conditions, size, outcome=Outcome.OVERFLOW, phase=Phase.RUN, **evidence):
    return Probe(conditions, size, outcome, phase, evidence=Evidence(**evidence))


def ladder(conditions, **fields):
    return [passed(conditions, 2**power, **fields) for power in range(10, 20)]


def searched(conditions, largest_ok, *, smallest=1, until=None, derived=None, **onsets):
    """A search with its deciding probes. `onsets` gives a size for each outcome."""
    probes = [failed(conditions, size, Outcome(name)) for name, size in onsets.items()]
    found = [
        Onset(probe.outcome, probe.size, below=probe.size - 1, until=until, probe_id=probe.id)
        for probe in probes
    ]
    if derived:
        found.append(Onset(Outcome.OVERFLOW, derived, Basis.DERIVED, stage="index"))
    probes.append(passed(conditions, largest_ok))
    tried = sorted(probe.size for probe in probes)
    return [*probes, Limit(conditions, smallest, 2**33, largest_ok, found, tried, len(tried))]


def traced(conditions, *sizes, harmless=()):
    def site(place, size):
        rehearsal = Rehearsal(5, Outcome.OK if size in harmless else Outcome.WRONG, checked=True)
        known = {"places": [f"lib.so+{place}"], "rehearsal": rehearsal}
        return judge(Site(size, 32, True, f"{place}n", f"Function{place}", "lib.so", **known))

    sites = [site(place, size) for place, size in enumerate(sizes, 1)]
    return Trace(conditions, [2, 3, 5], sites)


def store_of(folder, records):
    store = Store(folder)
    store.prepare()
    for record in records:
        store.append(record)
    return store


def replayed(conditions, terms, *, scatter=0, name="size", **axes):
    """One block of `terms` bytes. With `scatter` its law is a fit, which may be that far off."""
    aim, sizes = {name: 2**30, **axes}, (2**18, 2**19, 2**20)
    points = [{**aim, name: size} for size in sizes]
    seen = evaluate(terms, points[-1]) if scatter else 0
    growth = Growth(terms, terms, terms, seen, above=scatter, below=scatter)
    block = Allocation("Fill", "fill.cc:7", "malloc", 0, [Span(1, 2)])
    probes = [Peak(point, GIB + evaluate(terms, point)) for point in points]
    return Replay(conditions, aim, points[-1], [growth], [block], 0, probes)
