"""Traces of published k2 builds. The expected sizes are k2's real limits."""

from k2scale.records import Budget
from k2scale.runner.experiment import Experiment
from k2scale.tracing import trace_workloads
from k2scale.units import GIB


def experiment(workload, device="cpu", **options):
    return Experiment(workload, Budget(2 * GIB), options, device)


def first_site(trace):
    site = trace.sites[0]
    assert site.exact
    return site.size, site.bits, site.law, site.function


def test_the_limits_of_the_newest_release_are_predicted_to_the_element(newest_k2):
    two_axes, three_axes, copies, on_card, host_only = trace_workloads(
        newest_k2,
        [
            experiment("index-ragged"),
            experiment("index-ragged", axes=3),
            experiment("index-fsa", arcs=1000),
            experiment("compose-hlg", "cuda:0", tokens=20),
            experiment("determinize", "cuda:0"),
        ],
    )
    assert first_site(two_axes) == (536_870_911, 32, "4n + 4", "k2::Array2<int>::Row")
    assert two_axes.sites[1].size == 1_073_741_824
    assert first_site(three_axes) == (268_435_455, 32, "8n + 8", "k2::Array2<int>::Row")
    assert first_site(copies)[::3] == (2_136_800, "k2::RaggedShapeFromTotSizes")
    assert any("DeviceIntersector" in site.function for site in on_card.sites)
    assert host_only.outcome == "unsupported"


def test_a_16_bit_limit_is_predicted_in_the_oldest_release(oldest_k2):
    (trace,) = trace_workloads(oldest_k2, [experiment("index-skewed")])
    assert first_site(trace) == (65_535, 16, "n + 1", "k2::GetTaskRedirect")
