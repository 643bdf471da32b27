"""The run on the CPU that stands in for a card's takes the card's algorithms."""

from k2scale.predict.stand_in import stand_in
from k2scale.probe.catalog import find_workload
from k2scale.probe.experiment import Experiment
from k2scale.probe.prober import Prober
from k2scale.records import Budget, Outcome
from k2scale.units import GIB

LIMITS = Budget(2 * GIB, gpu_memory_bytes=11 * GIB)
# Size 1 passes only with the device's algorithms. Size 2 asks for the card itself.
SCRIPT = r"""
import sys
import torch
import k2
if sys.argv[1] == "2":
    torch.ones(1).to("cuda")
unsorted = k2.Fsa.from_str("0 1 2 0\n0 1 1 0\n1 2 -1 0\n2")
both = k2.intersect(unsorted, unsorted, treat_epsilons_specially=False)
assert len(both.shape) == 2 and sorted(both.labels.tolist()) == [-1, 1, 2]
acyclic = k2.Fsa.from_str("0 1 0 0\n1 2 0 0\n1 3 2 0\n2 3 1 0\n3 4 -1 0\n4")
on_device = sys.modules["_k2"].remove_epsilon_device(acyclic.arcs)[0]
assert torch.equal(k2.remove_epsilon(acyclic).arcs.values(), on_device.values())
"""


def for_a_card(workload):
    return stand_in(find_workload(workload), Experiment(workload, LIMITS, device="cuda"))


def test_a_script_gets_the_algorithms_of_a_card(newest_k2, tmp_path):
    (tmp_path / "graphs.py").write_text(SCRIPT)
    command = f"python {tmp_path / 'graphs.py'} {{size}}"
    with Prober(newest_k2, for_a_card(command)) as prober:
        assert prober.probe(1).outcome is Outcome.OK
        assert "torch.cuda.is_available()" in prober.probe(2).evidence.summary
        assert prober.with_options({"as_on_a_card": False}).probe(1).outcome is Outcome.ERROR


def test_a_built_in_workload_changes_only_where_a_card_would_differ():
    plain = for_a_card("index-ragged")
    assert (plain.device, plain.limits, plain.options) == ("cpu", Budget(2 * GIB), {})
    assert for_a_card("compose-hlg").options == {"algorithm": "device"}
    assert for_a_card("mmi-loss").options == {"as_on_a_card": True}
