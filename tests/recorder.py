from k2scale.findings.sites import judge
from k2scale.records import (
    Budget,
    BuildInfo,
    Conditions,
    Evidence,
    Limit,
    Machine,
    Onset,
    Outcome,
    Probe,
    Site,
    Trace,
    WorkloadInfo,
)
from k2scale.records.store import Store

MIB = 2**20
DATES = {"1.0": "2021-06-17"}


class Recorder:
    """Writes records of an imaginary k2, newer than any real one, so that they overrule."""

    def __init__(self, root):
        self.root = root
        self.store = Store(root)

    def conditions(self, workload, version, options):
        info = WorkloadInfo(workload, "1", options.pop("unit", "elements"), options, [*options])
        build = BuildInfo("k2", version, key=version, date=DATES.get(version))
        return Conditions(build, info, "cpu", Budget(2**30), Machine("test"))

    def limit(self, workload, size=None, counts=None, *, to=10**10, version="99.0", **options):
        onsets = [Onset(Outcome.OVERFLOW, size, counts=counts or {})] if size else []
        conditions = self.conditions(workload, version, options)
        self.store.append(
            Limit(conditions, 1, to, size - 1 if size else to, onsets, [size or to], 1)
        )

    def probe(self, workload, arcs, bytes_per_arc, *, version="99.0", waited=0.0, **options):
        peak = arcs * bytes_per_arc
        probe = Probe(
            self.conditions(workload, version, options),
            arcs,
            Outcome.OK,
            seconds=arcs * 1e-6 + waited,
            waited_seconds=waited,
            peak_bytes=peak,
            resident_bytes=100 * MIB + peak,
            import_bytes=100 * MIB,
            counts={"arcs": arcs},
        )
        self.store.append(probe)

    def ending(self, workload, size, log=None, counts=None, *, version="99.0", **options):
        """A probe that passed, or failed with `log` as its output."""
        outcome = Outcome.OVERFLOW if log else Outcome.OK
        conditions = self.conditions(workload, version, options)
        facts = {"evidence": Evidence(stdout=log or ""), "expected_counts": counts or {}}
        self.store.append(Probe(conditions, size, outcome, checked=True, **facts))

    def onset(self, workload, size, log, **more):
        self.ending(workload, size - 1, **more)
        self.ending(workload, size, log, **more)

    def trace(self, workload, sizes, function="k2::Step", *, version="99.0", **options):
        sites = [
            judge(Site(size, 32, True, "law", function, "lib", other_size=2 * size))
            for size in sizes
        ]
        self.store.append(Trace(self.conditions(workload, version, options), [1, 2], sites))
