"""Limits, windows, missing traces and failed checks, planted in records that every view reads.

The records are made up, since only then is the truth known at every size. The search is real.
"""

import random
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from report.made_up import on

from k2scale.findings.answer import Answer
from k2scale.findings.configuration import Configuration
from k2scale.findings.memory import MemoryModel
from k2scale.findings.regressions import find_regressions
from k2scale.findings.sites import judge
from k2scale.findings.standing import Standing, gather
from k2scale.formulas import Term
from k2scale.probe.experiment import Build, Experiment
from k2scale.records import (
    Allocation,
    Bound,
    Budget,
    Growth,
    Laws,
    Outcome,
    Peak,
    Phase,
    Probe,
    Rehearsal,
    Replay,
    Site,
    Span,
    Trace,
    Verdict,
)
from k2scale.search.find import find_limit
from k2scale.units import GIB, MIB

LARGEST = 2**26
IDLE_BYTES = 100 * MIB
MEMORY = 8 * GIB


@dataclass
class Library:
    """A value of `factor` times the size wraps at 2^31."""

    factor: int
    harm: Outcome
    has_window: bool
    bytes_each: int
    has_check: bool
    checks_up_to: int

    @staticmethod
    def drawn(chance):
        harms = [Outcome.OK, Outcome.OVERFLOW, Outcome.CRASH, Outcome.WRONG, Outcome.WRONG]
        return Library(
            factor=int(2 ** chance.uniform(6, 20)),
            harm=chance.choice(harms),
            has_window=chance.random() < 0.3,
            bytes_each=int(2 ** chance.uniform(3, 14)),
            has_check=chance.random() < 0.8,
            checks_up_to=int(2 ** chance.uniform(10, 32)),
        )

    @property
    def onset(self):
        return -(-(2**31) // self.factor)

    def ending(self, size):
        is_over = self.has_window and self.factor * size >= 2**32
        return self.harm if size >= self.onset and not is_over else Outcome.OK

    def peak(self, size):
        return IDLE_BYTES + size * self.bytes_each

    def works(self, size):
        return self.ending(size) is Outcome.OK and self.peak(size) <= MEMORY

    def probe(self, conditions, size):
        ending, budget = self.ending(size), conditions.limits.memory_bytes
        if self.peak(size) > budget:
            return Probe(conditions, size, Outcome.OOM, Phase.RUN, resident_bytes=budget)
        made = Probe(conditions, size, ending, Phase.RUN, resident_bytes=self.peak(size))
        if ending not in (Outcome.OK, Outcome.WRONG):
            return made
        if self.has_check and size <= self.checks_up_to:
            phase = Phase.DONE if ending is Outcome.OK else Phase.CHECK
            return replace(made, phase=phase, checked=True)
        return replace(
            made, outcome=Outcome.OK, phase=Phase.CHECK if self.has_check else Phase.DONE
        )

    def replay(self, conditions):
        block = Allocation("f", None, "malloc", 0, [Span(1, 2)])
        growth = Growth([Term(self.bytes_each, ["size"])])
        probes = [Peak({"size": size}, self.peak(size)) for size in (2**16, 2**17, 2**18)]
        return Replay(conditions, probes[-1].point, probes[-1].point, [growth], [block], 0, probes)

    def predictions(self, conditions, sight):
        """A trace and laws that saw the same: the value, its harm, or nothing."""
        laws = Laws(conditions, ["size"], {"size": 1})
        if sight == "nothing":
            doubts = ["It works in a subprocess."]
            return Trace(conditions, [2, 3, 5], [], doubts=doubts), replace(laws, doubts=doubts)
        # A rehearsal may be false, and one with no check cannot see a wrong result.
        outcome = Outcome.CRASH if self.harm is Outcome.OK else self.harm
        is_seen = sight == "harm" and (self.has_check or outcome is not Outcome.WRONG)
        rehearsal = Rehearsal(5, outcome, checked=self.has_check) if is_seen else None
        site = Site(self.onset, 32, True, "law", "f", "lib.so", other_size=2 * self.onset)
        verdict = Verdict.REHEARSED if rehearsal else Verdict.UNDECIDED
        bound = Bound([Term(self.factor, ["size"])], 2**31, "f", verdict, "", rehearsal=rehearsal)
        trace = Trace(conditions, [2, 3, 5], [judge(site, rehearsal=rehearsal)])
        return trace, replace(laws, bounds=[bound])


class PlantedProber:
    smallest, probes_run, probes_reused = 1, 0, 0

    def __init__(self, library, conditions):
        self.library, self.conditions, self.probes = library, conditions, []
        self.experiment = Experiment("index-ragged", conditions.limits)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def probe(self, size, seconds=None):
        self.probes.append(self.library.probe(self.conditions, size))
        return self.probes[-1]

    probe_again = probe_within = probe

    def synchronized(self, probe):
        return probe

    def counts(self, size):
        return {}

    def history(self, size):
        return []

    stages = history

    def search(self, trace):
        build = Build(self.conditions.build, Path("python"))
        return find_limit(build, self.experiment, 1, LARGEST, trace=trace, prober=self)


def under(gib):
    return replace(on(), limits=Budget(int(gib * GIB)))


def plant(seed):
    """A library, all that was recorded of it, and the sizes to ask about."""
    chance = random.Random(seed)
    library = Library.drawn(chance)
    trace, laws = library.predictions(on(), chance.choice(["harm", "harm", "value", "nothing"]))
    edges = library.onset, 2 * library.onset, (MEMORY - IDLE_BYTES) // library.bytes_each
    near = [
        int(edge * share) + step
        for edge in edges
        for share in (0.9, 1, 1.2)
        for step in (-1, 0, 70)
    ]
    sizes = [*chance.sample(near, 6), *(int(2 ** chance.uniform(0, 27)) for _ in range(3))]
    prober = PlantedProber(library, under(chance.choice([1, 8, 16])))
    searches = [prober.search(trace)] if chance.random() < 0.5 else []
    # `headroom` probes a configuration and its halves.
    parts = {size >> halvings for size in sizes for halvings in range(5)} - {0}
    probes = [library.probe(under(chance.choice([2, 8, 16])), size) for size in sorted(parts)]
    return library, [trace, laws, library.replay(on()), *prober.probes, *searches, *probes], sizes


def views(records, sizes):
    """What each view says of each size in `MEMORY`. A view that is silent on it is left out."""
    probes = [record for record in records if isinstance(record, Probe)]
    untraced = Laws(on(), ["size"], {"size": 1}, doubts=["It could not be traced."])
    laws = next((record for record in records if isinstance(record, Laws)), untraced)
    model = next((MemoryModel(r) for r in records if isinstance(r, Replay)), "There is none.")
    standing = next(iter(gather(records).values()), Standing(on()))
    for size in sizes:
        headroom = Configuration({"size": size}, MEMORY, laws, probes, memory_model=model)
        yield size, answers_at(size, headroom, standing)


def answers_at(size, headroom, standing):
    axis = headroom.axis("size")
    said = {"headroom": headroom.answer}
    outcome = standing.outcome_at(size)
    if outcome not in (None, Outcome.OK) and not outcome.is_wall:
        said["the report's changes"] = Answer.FAIL
    # `check` and `explain` quote this size as one that passes, whatever the memory.
    if size == standing.largest_checked and headroom.memory is Answer.PASS:
        said["the atlas's summary"] = Answer.PASS
    if axis.stopped_by is None or (axis.largest or axis.at_least or 0) >= size:
        said["headroom's axis"] = Answer.PASS
    if any(failure.measured and failure.size == size for failure in standing.overflows):
        said["the report's overflows"] = Answer.FAIL
    clean = Standing(on("0.9"), [Probe(on("0.9"), size, Outcome.OK, checked=True)])
    if any(c.size == size and not c.is_of_budget for c in find_regressions(clean, standing)):
        said["the gate"] = Answer.FAIL
    return said


@pytest.mark.parametrize("seeds", [range(start, start + 30) for start in (0, 30, 60)], ids=str)
def test_no_view_calls_safe_what_fails_or_what_another_calls_failing(seeds):
    for seed in seeds:
        library, records, sizes = plant(seed)
        chance = random.Random(seed)
        for share_kept in (1, 0.9, 0.6, 0.3, 0):
            kept = [record for record in records if chance.random() < share_kept]
            for size, said in views(kept, sizes):
                case = f"seed {seed}, size {size}, {share_kept:.0%} kept, {library}: {said}"
                if Answer.PASS in said.values():
                    assert library.works(size), case
                    assert Answer.FAIL not in said.values(), case


def test_the_planted_cases_get_all_three_answers_and_both_kinds_of_pass():
    answers = set()
    for seed in range(20):
        _, records, sizes = plant(seed)
        probes = [record for record in records if isinstance(record, Probe)]
        known = (Configuration({"size": size}, MEMORY, records[1], probes) for size in sizes)
        answers |= {(str(one.answer), str(one.basis)) for one in known}
    definite = {
        (answer, basis) for answer in ("pass", "fail") for basis in ("measured", "predicted")
    }
    assert answers == {*definite, ("unknown", "predicted")}
