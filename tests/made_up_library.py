"""Libraries that exist only as a function of the size, for testing the search."""

from k2scale.records import Budget, Outcome
from k2scale.search.observations import Observation
from k2scale.search.plan import Plan, find_crossings
from k2scale.search.search import search_onsets
from k2scale.units import GIB

OK, OVERFLOW, OOM = Outcome.OK, Outcome.OVERFLOW, Outcome.OOM


class Library:
    """A made-up library: `behaviour` gives a size's outcome, or its whole observation."""

    def __init__(self, behaviour):
        self.behaviour = behaviour
        self.log = []

    def probe(self, size):
        found = self.behaviour(size)
        self.log.append(found if isinstance(found, Observation) else Observation(size, found))
        return self.log[-1]

    probe_again = probe

    def probe_briefly(self, size, seconds):
        slow = getattr(self.behaviour(size), "seconds", 0) > seconds
        return None if slow else self.probe(size)

    def search(self, largest=2**33, counts=lambda size: {}, memory=GIB, **fields):
        plan = Plan(1, largest, find_crossings(counts, 1, largest), Budget(memory), **fields)
        return search_onsets(plan, self)


def failing_from(threshold):
    return lambda size: OVERFLOW if size >= threshold else OK


def memory_hungry(bytes_each, overflow_from=2**62, seconds=0.0):
    def behaviour(size):
        used = 200 * 2**20 + bytes_each * size
        if size >= overflow_from:
            return OVERFLOW
        return Observation(size, OOM if used > GIB else OK, False, seconds, min(used, GIB))

    return behaviour


def slow_to_fill(overflow_from):
    """The wall lies just above a crossing, and a probe there takes four minutes."""

    def behaviour(size):
        share = min(size, 1050) / 1049
        if size >= overflow_from:
            return OVERFLOW
        return Observation(size, OOM if share > 1 else OK, False, 240 * share, int(GIB * share))

    return behaviour
