from dataclasses import replace

from report.made_up import on, passed, traced

from k2scale.findings.bounds import holds
from k2scale.findings.configuration import Configuration
from k2scale.formulas import Term
from k2scale.records import Bound, Laws, Verdict


def test_a_last_index_that_fits_does_not_pass_a_count_that_wraps_to_0():
    index = Bound([Term(1, ["size"]), Term(-1, [])], 2**32, "loop", Verdict.REHEARSED, "")
    answers = [holds(index, {"size": 2**32 + step}) for step in (-1, 0, 1)]
    assert answers == ["pass", "unknown", "fail"]


def test_a_ceiling_gives_way_to_a_trace_that_could_have_seen_its_value():
    def correctness(bound, trace=None, probes=()):
        laws = Laws(on(), ["size"], {"size": 1}, [bound])
        return Configuration({"size": 10**7}, 2**40, laws, probes, trace).correctness

    rough = Bound([Term(1000, ["size"])], 2**31, "Sum", Verdict.REHEARSED, "", 0.1)
    ceiling, trace = replace(rough, is_ceiling=True), traced(on(), 10**8)
    assert [correctness(ceiling), correctness(ceiling, trace)] == ["unknown", "pass"]
    assert correctness(rough, trace) == "fail"
    wrapped = replace(ceiling, limit=2**7)
    assert correctness(wrapped, trace) == "unknown"
    assert correctness(wrapped, trace, [passed(on(), 2)]) == "pass"
