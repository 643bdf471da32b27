"""torch-index and cupy-spgemm on the CPU, where they use torch and scipy."""

import pytest

from k2scale.probe.experiment import Experiment
from k2scale.probe.prober import Prober
from k2scale.records import Budget, Outcome, Phase
from k2scale.units import GIB
from k2scale.workloads import cupy_spgemm


@pytest.mark.parametrize(
    ("workload", "build", "too_large"),
    [("torch-index", "newest_k2", 2 * 10**8), ("cupy-spgemm", "plain_build", 10**7)],
)
def test_results_are_right_until_the_operation_runs_out_of_memory(
    request, workload, build, too_large
):
    with Prober(request.getfixturevalue(build), Experiment(workload, Budget(GIB))) as prober:
        for size in (1, 2, 1001, 2_500_001):
            probe = prober.probe(size)
            assert (probe.outcome, probe.checked) == (Outcome.OK, True)
            assert probe.counts
            assert probe.counts.items() <= probe.expected_counts.items()
        probe = prober.probe(too_large)
        assert (probe.outcome, probe.phase) == (Outcome.OOM, Phase.RUN)


def test_the_check_of_the_product_notices_a_wrong_entry():
    inputs = cupy_spgemm.setup(1001, "cpu")
    result = cupy_spgemm.run(inputs)
    result.data[-1] += 1
    with pytest.raises(AssertionError, match="Row 500"):
        cupy_spgemm.check(inputs, result)
