"""The wall that small probes predict."""

import pytest

from k2scale.findings.cost import extend_peaks, fit_memory
from k2scale.units import GIB, MIB


@pytest.mark.parametrize(("power", "sizes"), [(1, (2**20, 2**22, 2**23)), (2, (900, 1800, 3600))])
def test_the_allocators_slack_does_not_bend_the_law(power, sizes):
    resident = {size: 150 * MIB + 64 * size**power + 30 * MIB for size in sizes}
    law = fit_memory({1: 150 * MIB, **resident})
    assert law.exponent == power
    assert law.wall(256 * GIB) == pytest.approx(2 ** (32 / power), rel=0.07)


@pytest.mark.parametrize(
    "mebibytes",
    [{}, {1: 150, 50: 160, 100: 170}, {1: 150, 100: 900}, {1: 150, 20: 900, 100: 900}],
    ids=["no probes", "hardly grown", "two sizes", "a step"],
)
def test_no_wall_is_predicted_without_evidence_of_a_law(mebibytes):
    assert fit_memory({size: amount * MIB for size, amount in mebibytes.items()}) is None


def test_a_peak_that_the_allocator_moved_widens_the_interval_and_raises_no_alarm():
    """The truth is 10 MiB for each unit. Freed blocks added 50 MiB to the last probe."""
    peak = extend_peaks([(1, 10 * MIB), (20, 200 * MIB), (40, 450 * MIB)], 160)
    assert peak.low < 1600 * MIB < peak.high


def test_a_square_that_is_still_small_lies_within_the_interval():
    def truth(size):
        return 10 * MIB * size + size**2 * MIB // 20

    peak = extend_peaks([(size, truth(size)) for size in (1, 20, 40)], 4000)
    assert peak.low < truth(4000) < peak.high
