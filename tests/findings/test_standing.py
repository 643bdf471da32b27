"""Which onsets stand after several searches of one build."""

from dataclasses import replace

import pytest
from report.made_up import failed, on, passed, searched, traced

from k2scale.findings.standing import Standing, gather
from k2scale.records import Limit, Outcome, Probe


def standing(*records):
    probes, searches = ([r for r in records if isinstance(r, kind)] for kind in (Probe, Limit))
    return [(o.outcome.value, o.size) for o in Standing(on(), probes, searches).onsets]


def search(outcome, size, largest=4096, gib=4):
    """As a real one, it also tries the powers of two."""
    *probes, limit = searched(on(gib=gib), size - 1, **{outcome: size})
    for probed in (2**power for power in range(largest.bit_length())):
        where = on(gib=gib)
        probes.append(
            passed(where, probed) if probed < size else failed(where, probed, Outcome(outcome))
        )
    return [*probes, replace(limit, tried=[probe.size for probe in probes], time=probes[-1].time)]


@pytest.mark.parametrize("outcome", ["overflow", "oom"])
@pytest.mark.parametrize(("old", "new"), [(1000, 500), (500, 1000)])
def test_a_newer_search_replaces_the_limit(outcome, old, new):
    assert standing(*search(outcome, old), *search(outcome, new)) == [(outcome, new)]


def test_a_newer_search_replaces_the_outcome():
    assert standing(*search("overflow", 1000), *search("wrong", 900)) == [("wrong", 900)]


def test_a_search_erases_nothing_where_it_did_not_look():
    assert standing(*search("overflow", 1000), *searched(on(), 500)) == [("overflow", 1000)]
    window = searched(on(), 99, overflow=100, until=200)
    assert standing(*window, *searched(on(), 5000)) == [("overflow", 100)]
    found = standing(*search("overflow", 1000), *search("oom", 100, gib=1))
    assert found == [("oom", 100), ("overflow", 1000)]


def test_an_onset_behind_a_failure_confirms_no_site_that_another_explains_better():
    trace = traced(on(), 500, 501, 1001)
    first, second, better = trace.sites
    sites = [first, replace(second, bound=501, other_size=1001), replace(better, rehearsal=None)]
    probes = passed(on(), 499), failed(on(), 500), failed(on(), 1000)
    records = [replace(trace, sites=sites), *probes, failed(on(), 1001, Outcome.CRASH)]
    (found,) = gather(records).values()
    assert [site.fails_from for site in found.sites] == [500, 501, 1001]
