"""One worker for several of k2's workloads."""

import k2scale
from k2scale.probe.catalog import find_workload
from k2scale.probe.connection import SharedHost
from k2scale.probe.prober import Prober


def test_each_workload_runs_its_own_code_in_the_one_process(newest_k2):
    settings = {"memory": "1GiB", "results": None}
    first, second = (k2scale.make_experiment(n, **settings) for n in ("ctc-topo", "serialize"))
    host = SharedHost(newest_k2, find_workload(first.workload), "cpu", first.limits)
    seen, servers = [], set()
    try:
        for own in (first, second, first):
            with Prober(newest_k2, own, host.turned_to(find_workload(own.workload))) as prober:
                probe = prober.probe(10)
                prober.counts(11)  # It leaves a child that waits for further questions.
            seen.append((probe.outcome, probe.checked, probe.counts["arcs"]))
            servers.add(host.opening.last["ready"]["pid"])
    finally:
        host.hang_up()
    assert seen == [("ok", True, 132), ("ok", True, 10), ("ok", True, 132)]
    assert len(servers) == 1
